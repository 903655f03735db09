"""IEEE arithmetic as a Radeon does it: under a mode, and with its own NaNs.

The first operand that is NaN comes through, and an invalid operation gives the negative quiet NaN. Both are rare, so
they are put right after the common case, and only in a wave that has one.
"""

import functools
import operator
from collections.abc import Callable

from rrlab.languages.rdna.mode import FormatMode
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import (
    carried_nan,
    flush,
    is_finite,
    is_infinite,
    is_nan,
    is_zero,
    narrow,
    quieted,
    replace_bits,
    widen,
)
from rrlab.numerics.formats import F32, F64, Format
from rrlab.numerics.lanes import Cell, Value, constant, when, where


def add(a: Value, b: Value, mode: FormatMode) -> Value:
    return settled(arithmetic.add(a, b, mode.rounding, mode.ftz), mode, a, b)


def multiply(a: Value, b: Value, mode: FormatMode) -> Value:
    return settled(arithmetic.multiply(a, b, mode.rounding, mode.ftz), mode, a, b)


def multiply_add(a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    fused = arithmetic.multiply_add(a, b, c, mode.rounding, mode.ftz)
    return settled_sum(fused, mode, a, b, c)


def settled(result: Value, mode: FormatMode, *operands: Value) -> Value:
    """A result of those operands, with a Radeon's NaN where it has any, and saturated if the mode says so."""
    return amended(saturated(result, mode, *operands), is_nan(result), lambda: _nan(result, mode, *operands))


def settled_sum(result: Value, mode: FormatMode, a: Value, b: Value, c: Value) -> Value:
    """`settled` for a * b + c, where zero times infinity comes before a NaN in `c`."""

    def nan() -> Value:
        x, y = flush(a, mode.ftz), flush(b, mode.ftz)
        is_invalid = is_zero(x) & is_infinite(y) | is_infinite(x) & is_zero(y)
        return where(is_invalid, invalid(result), _nan(result, mode, a, b, c))

    return amended(saturated(result, mode, a, b, c), is_nan(result), nan)


def amended(usual: Value, is_rare: Value, rare: Callable[[], Value]) -> Value:
    """`where(is_rare, rare(), usual)`, which costs little if no element is rare."""
    result = Cell(usual)
    with when(is_rare.any(), likely=False):
        result.value = where(is_rare, rare(), usual)
    return result.value


def saturated(result: Value, mode: FormatMode, *operands: Value) -> Value:
    """An infinity that was in an operand stays."""
    if not mode.saturates:
        return result
    overflowed = functools.reduce(operator.and_, map(is_finite, operands), is_infinite(result))
    return replace_bits(overflowed, result.bits - 1, result)


def in_format(x: Value, element: Format, mode: FormatMode) -> Value:
    """Widened or rounded, and then flushed. A NaN stays some NaN."""
    return flush(widen(x, element) if element.bits >= x.format.bits else narrow(x, element, mode.rounding), mode.ftz)


def number(value: float, like: Value) -> Value:
    """A constant in any float format."""
    return like.like(value) if like.format in (F32, F64) else narrow(constant(value, F32, len(like)), like.format)


def invalid(like: Value) -> Value:
    element = like.format
    return quieted(like.bits.like(element.sign_bit | element.infinity).view(element))


def is_signalling(x: Value) -> Value:
    return is_nan(x) & (x.bits != quieted(x).bits)


def _nan(like: Value, mode: FormatMode, *operands: Value) -> Value:
    nan = invalid(like)
    for operand in reversed(operands):
        is_kept = operand.format is like.format and not mode.is_ieee
        nan = where(is_nan(operand), operand if is_kept else carried_nan(operand, like.format), nan)
    return nan
