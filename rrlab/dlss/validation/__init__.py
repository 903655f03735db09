"""Validating a port of a K or M layer.

`running` computes the model, and replays the PTX if there is any. A `Check` holds two of those sides to the `Limits`,
block by block, and a `Validation` draws the verdict from its checks. `lines` words it as d4r's scripts do.
"""
