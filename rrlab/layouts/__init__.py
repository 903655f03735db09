"""Which lane, register and bits hold each element of a matrix: for NVIDIA's instructions, AMD's, and stored weights."""
