"""The instructions, by family. Importing this package declares them all."""

from rrlab.languages.rdna.instructions import (
    atomics,
    bits,
    comparison,
    control,
    conversion,
    floating,
    functions,
    indexing,
    integer,
    lanes,
    matrices,
    memory,
    mixed,
)

__all__ = [
    "atomics",
    "bits",
    "comparison",
    "control",
    "conversion",
    "floating",
    "functions",
    "indexing",
    "integer",
    "lanes",
    "matrices",
    "memory",
    "mixed",
]
