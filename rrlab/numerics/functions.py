"""The `.approx` functions: correctly rounded, or as NVIDIA's special-function unit computes them.

The unit interpolates a quadratic from a small table. See docs/reference/numerics.md.
"""

import functools
import json
import math
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.numerics import arithmetic
from rrlab.numerics.floats import (
    as_wide,
    canonical,
    exponent_field,
    flush,
    is_finite,
    is_nan,
    is_negative,
    is_tiny,
    narrow,
    power_of_two,
    replace_bits,
    rounded_to,
    signed_zero_where,
    widen,
    with_sign_of,
)
from rrlab.numerics.formats import BF16, F16, F32, F64, S32, U16, U32
from rrlab.numerics.lanes import Value, clamp, fused_multiply_add, library_function, lookup, minimum, to_integral, where
from rrlab.numerics.profiles import Profile

_LIBRARY_NAMES = {"ex2": "exp2", "lg2": "log2"}

INF, NAN = float("inf"), float("nan")
_FRACTION = (1 << 23) - 1
_INVERSE_TURN = float(np.uint32(0x3E22F983).view(np.float32))
# For the exponents -8 to 2, tanh's first table row, and how many low fraction bits it ignores.
_TANH_FIRST_ROW = np.array([0, 1, 2, 3, 5, 7, 11, 15, 19, 27, 43], np.int32)
_TANH_IGNORED_BITS = np.array([6, 6, 6, 5, 5, 4, 4, 4, 3, 2, 3], np.int32)


def approximate(name: str, x: Value, profile: Profile, ftz: bool = False) -> Value:
    """ex2, lg2, rcp, rsqrt, sqrt, sin, cos or tanh, in the format of `x`."""
    if x.format is F16 or (x.format is BF16 and profile.interpolated_functions):
        table = _measured_table(f"{name}.{x.format}") if profile.interpolated_functions else _exact_table(name)
        return lookup(table, x.view(U16).to(U32)).view(x.format)
    if not profile.interpolated_functions:
        return correctly_rounded(name, x, ftz)
    if x.format is F64:
        return _unit_f64(name, x) if ftz else _refined_rsqrt(x)
    return canonical(_unit_f32(name, x) if ftz else _with_subnormals(name, x))


def from_unit(name: str, a: Value, profile: Profile, ftz: bool) -> Value:
    """`approximate` in any format. An f16 that the unit has no function for goes through f32."""
    x = flush(a, ftz)
    if a.format is F32 or (a.format is F16 and name in ("ex2", "tanh")):
        return flush(approximate(name, x, profile, ftz), ftz)
    if not profile.interpolated_functions:
        return correctly_rounded(name, a, ftz)
    result = approximate(name, as_wide(x), profile)
    return flush(result if a.format is F64 else narrow(result, a.format), ftz)


def sine_of_turns(turns: Value, profile: Profile, *, cosine: bool) -> Value:
    """The sine or the cosine of an f16 or f32 that counts whole circles."""
    if profile.interpolated_functions:
        return rounded_to(_sine(flush(widen(turns)), cosine, turns_per_unit=1), turns.format)
    x = widen(turns, F64)
    part = x - to_integral(x, "rn")
    within_quarter = 0.25 - abs(part) if cosine else with_sign_of(minimum(0.5 - abs(part), abs(part)), part)
    y = library_function("sin", within_quarter * math.tau) + 0  # a zero is positive, but for the sine of -0
    return narrow(y if cosine else where(x == 0, x, y), turns.format)


def approximate_quotient(a: Value, b: Value, profile: Profile, *, full: bool, ftz: bool) -> Value:
    """div.approx, or div.full."""
    if not profile.interpolated_functions:
        return arithmetic.divide(a, b, ftz=ftz)
    return arithmetic.multiply(*quotient_factors(a, b, full=full, ftz=ftz), ftz=ftz)


def quotient_factors(a: Value, b: Value, *, full: bool, ftz: bool, folded: bool = False) -> tuple[Value, Value]:
    """The two numbers whose product the card takes for a / b. The assembler rounds a `folded` reciprocal correctly."""
    scale = b.like(1) if ftz else where(is_tiny(b), b.like(2.0**24), 1)
    if full:
        scale = where(abs(b) > 2.0**126, 0.25, scale)
    reciprocal = correctly_rounded("rcp", b * scale, ftz=True) if folded else _unit_f32("rcp", b * scale)
    return arithmetic.multiply(a, scale, ftz=ftz), reciprocal


def correctly_rounded(name: str, x: Value, ftz: bool = False) -> Value:
    """The function's f64 value, rounded to the format of `x`."""
    wide = widen(flush(x, ftz), F64)
    if name == "rcp":
        result = 1 / wide
    elif name == "rsqrt":
        result = 1 / library_function("sqrt", wide)
    else:
        result = library_function(_LIBRARY_NAMES.get(name, name), wide)
    return flush(arithmetic.with_nan_rule(result, x) if x.format is F64 else narrow(result, x.format), ftz)


def _with_subnormals(name: str, x: Value) -> Value:
    """The unit has no subnormals, so without .ftz the assembler scales around it."""
    if name == "ex2":
        low = x < -126
        y = _unit_f32(name, where(low, x * 0.5, x))
        return where(low, y * y, y)
    if name in ("sin", "cos", "tanh"):
        return _unit_f32(name, x)
    scale = where(is_tiny(x), x.like(2.0**24), 1)
    if name == "rcp":
        scale = where(abs(x) > 2.0**126, 0.25, scale)
        return _unit_f32(name, x * scale) * scale
    y = _unit_f32(name, x * scale)
    return where(is_tiny(x), y - 24 if name == "lg2" else y * (2.0**12 if name == "rsqrt" else 2.0**-12), y)


def _refined_rsqrt(x: Value) -> Value:
    """rsqrt.approx.f64 takes one correction step from the unit's value."""
    scaled = where(is_tiny(x), x * 2.0**54, x)
    y = _unit_f64("rsqrt", scaled)
    error = fused_multiply_add(scaled, -(y * y), 1)
    refined = fused_multiply_add(fused_multiply_add(error, 0.375, 0.5), y * error, y)
    result = where((x > 0) & (x < float("inf")), where(is_tiny(x), refined * 2.0**27, refined), y)
    return arithmetic.with_nan_rule(replace_bits(x < 0, arithmetic.INVALID_F64, result), x)


@functools.cache
def _exact_table(name: str) -> NDArray[np.uint16]:
    """`correctly_rounded` for every f16, which is quicker to look up than to compute."""
    with np.errstate(all="ignore"):
        operands = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)
        results = getattr(np, _LIBRARY_NAMES.get(name, name))(operands).astype(np.float16)
    return np.where(np.isnan(results), np.uint16(F16.nan), results.view(np.uint16))


@functools.cache
def _measured_table(name: str) -> NDArray[Any]:
    """What an H100 returns for each of the 65,536 operands."""
    with (resources.files(__package__) / "tables" / "half_functions.npz").open("rb") as file:
        return np.asarray(np.load(file)[name])


def _unit_f32(name: str, x: Value) -> Value:
    """The unit's result for an f32. Except in tanh, subnormal operands and results are zeros."""
    if name == "tanh":
        return _tanh(x)
    x = flush(x)
    if name in ("sin", "cos"):
        return _sine(x, cosine=name == "cos")
    if name in ("ex2", "lg2"):
        return _ex2(x) if name == "ex2" else _lg2(x)
    return _power(name, x, x.signed & _FRACTION)


def _unit_f64(name: str, x: Value) -> Value:
    """rcp or rsqrt of an f64's high word. The result's low word is zero."""
    x = flush((x.bits & -1 << 32).view(F64))
    y = _power(name, x, (x.bits >> 29).to(S32) & _FRACTION)
    return replace_bits(is_nan(y), 0x7FFFFFFF << 32, (y.bits & -1 << 32).view(F64))


def _power(name: str, x: Value, fraction: Value) -> Value:
    """rcp, rsqrt or sqrt."""
    exponent = exponent_field(x).to(S32) - x.format.bias
    if name == "rcp":
        y = with_sign_of(_scaled(_quadratic(name, fraction << 1), -40 - exponent, x), x)
        return where((x == 0) | ~is_finite(x), 1 / x, y)
    position = (exponent & 1) << 23 | fraction
    q = _quadratic(name, position)
    if name == "sqrt":
        y, at_zero, at_infinity = _scaled(q, -40 + (exponent >> 1), x), x, INF
    else:
        y = _scaled(where(position == 0, 2.0**40, q), -40 - (exponent >> 1), x)
        at_zero, at_infinity = with_sign_of(x.like(INF), x), 0
    return where(x == 0, at_zero, where(x == INF, at_infinity, where(x > 0, y, NAN)))


def _ex2(x: Value) -> Value:
    inside = abs(x) < 128
    q = (where(inside, abs(x), 0) * 2.0**23).to(S32)
    q = where(x < 0, where(q & _FRACTION == 0, -q, ~q), q)
    y = _scaled(_quadratic("ex2", q & _FRACTION), (q >> 23) - 38, x)
    return where(inside, y, where(x < 0, 0, x * INF))


def _lg2(x: Value) -> Value:
    exponent = (exponent_field(x) - F32.bias).to(F64)
    q = exponent * 2.0**36 + to_integral(_quadratic("lg2", x.signed & _FRACTION) * 0.25, "rm")
    y = where(x == 1, 0, _chop(where(q < 0, q + 1, q) * 2.0**-36))
    return where(x == 0, -INF, where(x == INF, INF, where(x > 0, y, NAN)))


def _sine(x: Value, cosine: bool, turns_per_unit: float = _INVERSE_TURN) -> Value:
    turns = _chop(where(is_finite(x), abs(x), 0).to(F64) * turns_per_unit)
    q = ((turns - to_integral(turns, "rm")) * 2.0**25).to(S32) + (cosine << 23)
    y = _chop(_quadratic("sin", where(q & 1 << 23 != 0, ~q, q) & _FRACTION) * 2.0**-37)
    negated = q & 1 << 24 != 0
    return where(is_finite(x), where(negated if cosine else negated ^ is_negative(x), -y, y), NAN)


def _tanh(x: Value) -> Value:
    segment = clamp(exponent_field(x) - F32.bias + 8, 0, len(_TANH_FIRST_ROW) - 1)
    offset = (x.signed & _FRACTION) >> lookup(_TANH_IGNORED_BITS, segment)
    y = _chop(_quadratic("tanh", (lookup(_TANH_FIRST_ROW, segment) << 17) + offset) * 2.0**-39)
    return where(abs(x) >= 2.0**-8, with_sign_of(where(abs(x) >= 8, 1, y), x), x)


def _quadratic(name: str, position: Value) -> Value:
    """The bits of `position` above the low 17 choose a row. The sum is a whole number, exact in f64."""
    constants, slopes_and_curves = _table(name)
    row, x = (position >> 17).view(U32), position & 0x1FFFF
    square = x.like(0)
    for bit in range(2, 17):  # the squarer leaves out the low partial products
        square += where(x & 1 << bit != 0, x >> 18 - bit, 0)
    slope, curve = lookup(slopes_and_curves, row).view(S32).split(2)
    return lookup(constants, row) + slope.to(F64) * x.to(F64) + curve.to(F64) * (square >> 1).to(F64)


def _scaled(q: Value, exponent: Value, like: Value) -> Value:
    """q * 2^exponent in the format of `like`, cut towards zero and flushed."""
    if like.format is F32:
        return _chop(q * power_of_two(exponent, F64))
    return flush(q * power_of_two(exponent >> 1, F64) * power_of_two(exponent - (exponent >> 1), F64))


def _chop(x: Value) -> Value:
    """An f64 cut towards zero to f32, and flushed."""
    cut = (x.bits & -1 << F64.fraction_bits - F32.fraction_bits).view(F64)
    return signed_zero_where(abs(cut) < 2.0**-126, cut).to(F32)


@functools.cache
def _table(name: str) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """A row's constant term, and its two other coefficients side by side, so that one lookup fetches both."""
    rows = np.array(json.loads((resources.files(__package__) / "tables" / "interpolator.json").read_text())[name])
    return rows[:, 0].astype(np.float64), np.ascontiguousarray(rows[:, 1:], np.int32).view(np.int64).ravel()
