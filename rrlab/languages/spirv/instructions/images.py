"""Sampled and storage images."""
