"""Replay captured CUDA launches on a CPU, bit for bit, and find where a port goes wrong."""
