"""NVIDIA's special-function unit, which interpolates a quadratic from a small table. See docs/reference/numerics.md."""

import functools
import json
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.numerics.floats import (
    exponent_field,
    flush,
    is_finite,
    is_nan,
    is_negative,
    power_of_two,
    replace_bits,
    signed_zero_where,
    with_sign_of,
)
from rrlab.numerics.formats import F32, F64, S32, U32
from rrlab.numerics.lanes import Value, clamp, lookup, to_integral, where

INF, NAN = float("inf"), float("nan")
_FRACTION = (1 << 23) - 1
_INVERSE_TURN = float(np.uint32(0x3E22F983).view(np.float32))
# For the exponents -8 to 2, tanh's first table row, and how many low fraction bits it ignores.
_TANH_FIRST_ROW = np.array([0, 1, 2, 3, 5, 7, 11, 15, 19, 27, 43], np.int32)
_TANH_IGNORED_BITS = np.array([6, 6, 6, 5, 5, 4, 4, 4, 3, 2, 3], np.int32)


def single(name: str, x: Value) -> Value:
    """The unit's result for an f32. Except in tanh, subnormal operands and results are zeros."""
    if name == "tanh":
        return _tanh(x)
    x = flush(x)
    if name in ("sin", "cos"):
        return _sine(x, cosine=name == "cos")
    if name in ("ex2", "lg2"):
        return _ex2(x) if name == "ex2" else _lg2(x)
    return _power(name, x, x.signed & _FRACTION)


def double(name: str, x: Value) -> Value:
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


def _sine(x: Value, cosine: bool) -> Value:
    turns = _chop(where(is_finite(x), abs(x), 0).to(F64) * _INVERSE_TURN)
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
