"""The machine that runs a Program. It knows no language: front ends lower to `program`, and `runtime` runs that."""
