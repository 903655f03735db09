"""Number formats, rounding, and the models of tensor cores and approximate functions."""
