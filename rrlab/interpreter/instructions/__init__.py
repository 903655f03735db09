"""PTX's instructions, one family a module. Importing this package declares them all."""

from rrlab.interpreter.instructions import (
    approximate,
    atomic,
    bits,
    collective,
    comparison,
    control,
    conversion,
    async_copy,
    floating,
    integer,
    matrix,
    movement,
    ordering,
    wmma,
)

__all__ = [
    "approximate",
    "atomic",
    "bits",
    "collective",
    "comparison",
    "control",
    "conversion",
    "async_copy",
    "floating",
    "integer",
    "matrix",
    "movement",
    "ordering",
    "wmma",
]
