"""One step of a tensor core. docs/reference/matrices.md gives the rule."""

import functools
import operator

from rrlab.numerics.factors import STRIP, Factors, Tiles
from rrlab.numerics.floats import (
    exponent_field,
    is_finite,
    magnitude,
    narrow,
    on_half_grid,
    power_of_two,
    replace_bits,
    rounded_to,
    widen,
)
from rrlab.numerics.formats import F16, F32, F64, S8, S16, S32, Format
from rrlab.numerics.fragments import SIDE, transposed
from rrlab.numerics.lanes import Buffer, Cell, Value, loop, maximum, minimum, scratch, to_integral, when, where
from rrlab.numerics.profiles import FusedSum


def fused_sum(a: Tiles, b: Tiles, c: Value, depths: range, rule: FusedSum) -> Value:
    """Every term is cut towards zero to a whole number of units, and those add exactly.

    The stages are separate loops: as one, its chain of dependent operations is too long for a processor to overlap.
    """
    working = F32 if a[0].format.bias <= F16.bias else F64  # one in which every product is exact
    is_special = Cell(_any_not_finite([*a, *b, c]))
    factors, addends = Factors(a, b, working), Buffer.holding(c)
    scalings = Buffer.holding(_scalings(a, b, c, depths, rule))
    scales, results = scratch(working, len(c)), scratch(c.format, len(c))
    fits_32_bits = len(depths) << rule.kept_bits + 2 <= 1 << 31
    sums = scratch(S32, 2 * len(c))  # over even k and over odd k, side by side

    # A scale leaves the range of f32 only where every product is zero.
    scales[0] = power_of_two(minimum(scalings.read(0, len(c)).to(S32), working.bias), working)
    with loop(len(c), SIDE) as row:
        scale = scales.read(row, SIDE).repeat(2)
        terms = ((x * y * scale).to(S32) for x, y in factors.of_row(row, depths))
        sums[2 * row] = functools.reduce(operator.add, terms)

    with loop(len(c), 2 * STRIP) as start:
        addend, (even, odd) = addends.read(start, 2 * STRIP), sums.read(2 * start, 4 * STRIP).split(2)
        if c.format is F16 and fits_32_bits:
            results[start] = _add_in_f32(even + odd, addend, scales.read(start, 2 * STRIP))
        else:
            units = (even + odd).to(F64) if fits_32_bits else even.to(F64) + odd.to(F64)
            results[start] = _add_in_f64(units, addend, scalings.read(start, 2 * STRIP).to(S32), rule)

    with when(is_special.value, likely=False), loop(len(c), STRIP) as start:
        plain = factors.plain_sums(start, depths) + widen(addends.read(start, STRIP), working)
        results[start] = where(is_finite(plain), results.read(start, STRIP), rounded_to(plain, c.format))
    return results.read(0, len(c))


def _scalings(a: Tiles, b: Tiles, c: Value, depths: range, rule: FusedSum) -> Value:
    """For each sum, the exponent of the power of two that turns its terms into units."""
    of_a = [_fields(tile) for tile in a]
    of_b = Buffer.holding(*(transposed(_fields(tile)) for tile in b))
    rows, own = len(c) // SIDE, _fields(c) - c.format.bias
    sums = (of_a[k // SIDE][k % SIDE :: SIDE].repeat(SIDE) + of_b.read(SIDE * k, SIDE).tile(rows) for k in depths)
    largest = functools.reduce(maximum, sums).to(own.format)
    lowest = rule.lowest_f16 if c.format is F16 else rule.lowest_f32
    top = where(largest < 0, lowest, largest - (a[0].format.bias + b[0].format.bias))
    return rule.kept_bits - maximum(maximum(top, own), lowest)


def _fields(x: Value) -> Value:
    """The exponent fields, in bytes if they fit. A subnormal's is 1, and a zero's makes any sum of two negative."""
    element = S8 if x.format.bias <= F16.bias else S16
    fields = maximum(exponent_field(x), minimum(magnitude(x), 1)).to(element)
    return where(fields == 0, element.lowest // 2, fields)


def _add_in_f64(units: Value, c: Value, scaling: Value, rule: FusedSum) -> Value:
    """Add C, and round: to nearest for f16, towards zero for f32. A zero is always +0."""
    own = to_integral(widen(c, F64) * power_of_two(scaling, F64), "rz")
    total = (units + own) * power_of_two(-scaling, F64)
    if c.format is F16:
        return narrow(on_half_grid(total).to(F32), F16)
    last_place = maximum(exponent_field(total) - F64.bias, 1 - F32.bias) - min(rule.kept_bits, F32.fraction_bits)
    cut = to_integral(total * power_of_two(-last_place, F64), "rz") * power_of_two(last_place, F64)
    return (cut + 0).to(F32)


def _add_in_f32(units: Value, c: Value, scale: Value) -> Value:
    """The same for f16, in half the time. The total has up to 33 bits, so a large one is rounded to odd at bit 8."""
    own = (widen(c) * scale).to(S32)
    part = units + (own & 511)
    large = (((part & 255) + 255 | part) & -256).to(F32) + (own & -512).to(F32)
    total = where(abs(large) < 2.0**23, (units + own).to(F32), large)
    result = narrow(total * (2 * F32.one - scale.bits).view(F32), F16)  # divided by the scale
    return replace_bits(magnitude(result) == 0, 0, result)


def _any_not_finite(tiles: Tiles) -> Value:
    alike: dict[tuple[Format, int], Value] = {}
    for tile in tiles:
        key = tile.format, len(tile)
        alike[key] = maximum(alike[key], magnitude(tile)) if key in alike else magnitude(tile)
    return functools.reduce(operator.or_, ((most > element.largest).any() for (element, _), most in alike.items()))
