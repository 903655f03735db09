"""The PTX interpreter: `instructions` defines PTX, `compiler` makes a table of a kernel, and `runtime` runs it."""
