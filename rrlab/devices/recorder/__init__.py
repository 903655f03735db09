"""Recording the launches of a CUDA program."""
