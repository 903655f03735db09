"""Subgroup operations."""
