"""The `.approx` functions: as NVIDIA's function unit computes them, or correctly rounded."""

import functools
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.numerics import arithmetic, interpolator
from rrlab.numerics.floats import canonical, flush, is_tiny, narrow, replace_bits, widen
from rrlab.numerics.formats import BF16, F16, F64, U16, U32
from rrlab.numerics.lanes import Value, fused_multiply_add, library_function, lookup, where
from rrlab.numerics.profiles import Profile

_LIBRARY_NAMES = {"ex2": "exp2", "lg2": "log2"}


def approximate(name: str, x: Value, profile: Profile, ftz: bool = False) -> Value:
    """ex2, lg2, rcp, rsqrt, sqrt, sin, cos or tanh, in the format of `x`."""
    if x.format is F16 or (x.format is BF16 and profile.interpolated_functions):
        table = _measured_table(f"{name}.{x.format}") if profile.interpolated_functions else _exact_table(name)
        return lookup(table, x.view(U16).to(U32)).view(x.format)
    if not profile.interpolated_functions:
        return correctly_rounded(name, x, ftz)
    if x.format is F64:
        return interpolator.double(name, x) if ftz else _refined_rsqrt(x)
    return canonical(interpolator.single(name, x) if ftz else _with_subnormals(name, x))


def approximate_quotient(a: Value, b: Value, profile: Profile, *, full: bool, ftz: bool) -> Value:
    """div.approx, or div.full."""
    if not profile.interpolated_functions:
        return arithmetic.divide(a, b, ftz=ftz)
    return arithmetic.multiply(*quotient_factors(a, b, full=full, ftz=ftz), ftz=ftz)


def quotient_factors(a: Value, b: Value, *, full: bool, ftz: bool) -> tuple[Value, Value]:
    """The two numbers whose product the card takes for a / b."""
    scale = b.like(1) if ftz else where(is_tiny(b), b.like(2.0**24), 1)
    if full:
        scale = where(abs(b) > 2.0**126, 0.25, scale)
    return arithmetic.multiply(a, scale, ftz=ftz), interpolator.single("rcp", b * scale)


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
        y = interpolator.single(name, where(low, x * 0.5, x))
        return where(low, y * y, y)
    if name in ("sin", "cos", "tanh"):
        return interpolator.single(name, x)
    scale = where(is_tiny(x), x.like(2.0**24), 1)
    if name == "rcp":
        scale = where(abs(x) > 2.0**126, 0.25, scale)
        return interpolator.single(name, x * scale) * scale
    y = interpolator.single(name, x * scale)
    return where(is_tiny(x), y - 24 if name == "lg2" else y * (2.0**12 if name == "rsqrt" else 2.0**-12), y)


def _refined_rsqrt(x: Value) -> Value:
    """rsqrt.approx.f64 takes one correction step from the unit's value."""
    scaled = where(is_tiny(x), x * 2.0**54, x)
    y = interpolator.double("rsqrt", scaled)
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
