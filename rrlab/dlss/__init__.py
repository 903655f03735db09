"""The layers of DLSS's K and M networks: what they are, what they compute, and whether a port of one is right.

`layers` is their table, and `call` reads a launch as a call of one. `networks` has their arithmetic, written as a
`plan`, which `reference` runs and `stages` looks inside. `validation` holds a port to the limits of `checks`.
"""
