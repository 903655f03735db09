"""A small expression language that reads like NumPy and becomes LLVM vector code.

A function over Values runs once, while a routine is being emitted. Python's `if` and `for` therefore choose what is
emitted, and `where`, `when` and `loop` choose at run time. This is the only package that imports llvmlite.
"""

from rrlab.numerics.lanes.control import Cell, call, fence, leave, loop, repeat, rounded, rounding, when
from rrlab.numerics.lanes.elementwise import (
    clamp,
    count_ones,
    fused_multiply_add,
    leading_zeros,
    library_function,
    maximum,
    minimum,
    reverse_bits,
    to_integral,
    trailing_zeros,
    where,
)
from rrlab.numerics.lanes.half import half_to_single, single_to_half
from rrlab.numerics.lanes.memory import Buffer, Record, exchange, gather, load, lookup, scratch, store
from rrlab.numerics.lanes.routines import Routine, has_half_conversions, has_wide_vectors
from rrlab.numerics.lanes.values import Value, concatenate, constant, interleave

__all__ = [
    "Buffer",
    "Cell",
    "Record",
    "Routine",
    "Value",
    "call",
    "clamp",
    "concatenate",
    "constant",
    "count_ones",
    "exchange",
    "fence",
    "fused_multiply_add",
    "gather",
    "half_to_single",
    "has_half_conversions",
    "has_wide_vectors",
    "interleave",
    "leading_zeros",
    "leave",
    "library_function",
    "load",
    "lookup",
    "loop",
    "maximum",
    "minimum",
    "repeat",
    "reverse_bits",
    "rounded",
    "rounding",
    "scratch",
    "single_to_half",
    "store",
    "to_integral",
    "trailing_zeros",
    "when",
    "where",
]
