"""Whole captures as xarray objects: a table of what replay and validation find, and a lazy tree of the memory."""
