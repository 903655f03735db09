"""Logical models of kernels: the K and M layers, and those that users register."""
