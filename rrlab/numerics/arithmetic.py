"""IEEE arithmetic as an H100 does it: one rounding, its NaNs, and its way of flushing subnormals."""

import operator
from collections.abc import Callable

from rrlab.numerics.floats import (
    canonical,
    flush,
    integer_halves,
    integer_to_odd_double,
    is_nan,
    narrow,
    ordered,
    power_of_two,
    quieted,
    replace_bits,
    round_to_odd,
    signed_zero_where,
    split_exponent,
    two_sum,
    widen,
)
from rrlab.numerics.formats import F16, F32, F64, S32, S64, Format
from rrlab.numerics.lanes import (
    Value,
    clamp,
    fused_multiply_add,
    library_function,
    maximum,
    rounded,
    to_integral,
    where,
)

INVALID_F64 = 0xFFF8 << 48


def add(a: Value, b: Value, mode: str = "rn", ftz: bool = False) -> Value:
    return _operate(operator.add, (a, b), mode, ftz, nan_order=(b, a))


def subtract(a: Value, b: Value, mode: str = "rn", ftz: bool = False) -> Value:
    return _operate(operator.sub, (a, b), mode, ftz, nan_order=(b, a))


def multiply(a: Value, b: Value, mode: str = "rn", ftz: bool = False) -> Value:
    return _operate(operator.mul, (a, b), mode, ftz, nan_order=(b, a), scaled_by=(0,))


def multiply_add(a: Value, b: Value, c: Value, mode: str = "rn", ftz: bool = False) -> Value:
    function = fused_multiply_add if a.format in (F32, F64) or mode != "rn" else _multiply_add_to_odd
    return _operate(function, (a, b, c), mode, ftz, nan_order=(b, c, a), scaled_by=(0, 2))


def divide(a: Value, b: Value, mode: str = "rn", ftz: bool = False) -> Value:
    return _operate(operator.truediv, (a, b), mode, ftz, nan_order=(a, b), scaled_by=(0,))


def square_root(a: Value, mode: str = "rn", ftz: bool = False) -> Value:
    return _operate(lambda x: library_function("sqrt", x), (a,), mode, ftz, nan_order=(a,))


def times_power_of_two(a: Value, exponent: Value, mode: str = "rn") -> Value:
    """As f64. It is applied in two factors, of which only the second can round."""
    significand, power = split_exponent(a)
    power = clamp(power + clamp(exponent.to(S64), -4096, 4096), -1100, 1100)
    first, second = (power_of_two(each, F64) for each in (power >> 1, power - (power >> 1)))
    return multiply(significand * first, second, mode)


def with_nan_rule(result: Value, *operands: Value) -> Value:
    """The card's NaN: one fixed pattern, except in f64, where the first operand that is NaN comes through."""
    if result.format is not F64:
        return canonical(result)
    result = replace_bits(is_nan(result), INVALID_F64, result)
    for operand in reversed(operands):
        result = where(is_nan(operand), quieted(operand), result)
    return result


def extreme(a: Value, b: Value, *, greatest: bool, keep_nan: bool = False) -> Value:
    """The lesser or the greater, with -0 below +0. One NaN gives the other operand, unless `keep_nan`."""
    x, y = ordered(a.signed), ordered(b.signed)
    a_wins = x > y if greatest else x < y
    if keep_nan:
        return canonical(where(is_nan(a) | (a_wins & ~is_nan(b)), a, b))
    result = where(~is_nan(a) & (a_wins | is_nan(b)), a, b)
    return with_nan_rule(result, result)


def integer_division(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient and the remainder. Division by zero gives all ones for both.

    The host would trap on that, and on the least value over -1. It divides vectors only as floats, and f64 is exact
    enough for 32 bits.
    """
    negates = b == (-1 if a.format.is_signed else 0)
    divisor = where((b == 0) | negates, 1, b)
    quotient = where(negates, -a, a / divisor if a.format.bits == 64 else (a.to(F64) / divisor.to(F64)).to(a.format))
    return where(b == 0, -1, quotient), where(b == 0, -1, a - quotient * b)


def integer_as_float(a: Value, target: Format, mode: str, *, finite: bool = False) -> Value:
    if target in (F32, F64) and (mode == "rn" or a.format.bits <= target.fraction_bits):
        return a.to(target)
    if target is F64:
        return rounded(mode, operator.add, *integer_halves(a))
    return narrow(integer_to_odd_double(a), target, mode, finite=finite)


def clamped_to_integer(whole: Value, target: Format, nan: int) -> Value:
    """Of an f32 or f64 that is a whole number, or else infinite or NaN."""
    inside = maximum(whole, target.lowest).to(target if target.bits >= 32 else S32).to(target)
    return where(is_nan(whole), nan, where(whole >= target.highest + 1, target.highest, inside))


def normalised(x: Value, target: Format) -> Value:
    """The nearest snorm or unorm code of an f32 or f64, which is scaled in its own format. NaN gives 0."""
    return clamped_to_integer(to_integral(where(x < -1, -1, x) * target.highest, "rn"), target, nan=0)


def _multiply_add_to_odd(a: Value, b: Value, c: Value) -> Value:
    """For widened operands, whose product is exact."""
    return round_to_odd(*two_sum(a * b, c))


def _operate(
    function: Callable[..., Value],
    operands: tuple[Value, ...],
    mode: str,
    ftz: bool,
    nan_order: tuple[Value, ...],
    scaled_by: tuple[int, ...] = (),
) -> Value:
    """With `ftz`, a result is flushed if it is subnormal when rounded with an unbounded exponent.

    Doubling the operands numbered in `scaled_by` doubles the result, which shows that rounding.
    """
    element = operands[0].format
    inputs = [flush(operand, ftz) for operand in operands]
    least_normal = 2.0 ** (1 - element.bias)
    if element not in (F32, F64):
        # The wide format has over twice the precision, so that its rounding cannot change the final one.
        wide = rounded(mode, function, *(widen(operand, F32 if element is F16 else F64) for operand in inputs))
        if ftz:
            rounds_up = 2.0 ** -(element.fraction_bits + 2) if mode == "rn" else 0
            wide = signed_zero_where(abs(wide) < least_normal * (1 - rounds_up), wide)
        return narrow(wide, element, mode)
    result = rounded(mode, function, *inputs)
    if ftz and scaled_by:
        doubled = [_doubled(operand) if number in scaled_by else operand for number, operand in enumerate(inputs)]
        result = signed_zero_where(abs(rounded(mode, function, *doubled)) < 2 * least_normal, result)
    return with_nan_rule(flush(result, ftz), *nan_order)


def _doubled(x: Value) -> Value:
    """Overflow must give infinity under any rounding mode, so values that would overflow are set to it."""
    return where(abs(x) < 2.0**x.format.bias, x + x, x * float("inf"))
