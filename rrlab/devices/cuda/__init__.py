"""A local NVIDIA GPU, through its driver."""
