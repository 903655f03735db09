"""PTX's instructions, one family a module. Importing this package declares them all."""

from rrlab.interpreter.instructions import (
    approximate,
    async_copy,
    atomic,
    bits,
    collective,
    comparison,
    control,
    conversion,
    floating,
    integer,
    matrix,
    movement,
    ordering,
    video,
    wmma,
)

__all__ = [
    "approximate",
    "async_copy",
    "atomic",
    "bits",
    "collective",
    "comparison",
    "control",
    "conversion",
    "floating",
    "integer",
    "matrix",
    "movement",
    "ordering",
    "video",
    "wmma",
]
