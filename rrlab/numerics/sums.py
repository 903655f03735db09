"""The two ways to add a matrix product's terms: exactly with one rounding, or fused as a tensor core does.

docs/reference/matrices.md gives the rules. Operands come as tiles: see rrlab.numerics.tensor_core. A vector holds one
row's products for eight columns and two neighbouring k, so that the row's operand is a single load repeated, and B
needs only its pairs transposed.

A sparse A comes with `picks`: tiles like its own, which say for each element which k of B it multiplies.
"""

import functools
import operator
from collections.abc import Sequence

from rrlab.numerics.floats import (
    exponent_field,
    is_finite,
    magnitude,
    narrow,
    on_half_grid,
    power_of_two,
    replace_bits,
    round_to_odd,
    rounded_to,
    two_sum,
    widen,
)
from rrlab.numerics.formats import E4M3, F16, F32, F64, PRED, S8, S16, S32, U64, Format, unsigned
from rrlab.numerics.fragments import SIDE, transposed
from rrlab.numerics.lanes import (
    Buffer,
    Cell,
    Value,
    concatenate,
    constant,
    fused_multiply_add,
    interleave,
    loop,
    maximum,
    minimum,
    repeat,
    rounding,
    scratch,
    to_integral,
    when,
    where,
)
from rrlab.numerics.profiles import FusedSum

STRIP = 2 * SIDE  # the results of two rows
_PAIRS_TRANSPOSED = [SIDE // 2 * column + pair for pair in range(SIDE // 2) for column in range(SIDE)]

Tiles = Sequence[Value]


class _Picked:
    """The rows of B, which come as tiles indexed [k][column], for a sparse A."""

    def __init__(self, b: Tiles, picks: Tiles) -> None:
        self._b, self._picks, self._tile_length = Buffer.holding(*b), Buffer.holding(*picks), len(picks[0])

    def row(self, start: Value, k: int) -> Value:
        """For stored element k of the row of A that starts at element `start`."""
        return self._b.read(SIDE * self._picks[start + (k // SIDE * self._tile_length + k % SIDE)].to(U64), SIDE)


class Factors:
    """A and B in the order in which the sums read them."""

    def __init__(self, a: Tiles, b: Tiles, element: Format, picks: Tiles = ()) -> None:
        self._tile_length = len(a[0])
        self._a = Buffer.holding(*(widen(tile, element) for tile in a))
        self._picked = _Picked([widen(transposed(tile), element) for tile in b], picks) if picks else None
        if self._picked:
            return
        pairs = (tile.view(unsigned(2 * tile.format.bits))[_PAIRS_TRANSPOSED].view(tile.format) for tile in b)
        wide = [widen(tile, element) for tile in pairs]
        self._b = [tile[first : first + STRIP] for tile in wide for first in range(0, len(tile), STRIP)]

    def of_row(self, start: Value, depths: range) -> list[tuple[Value, Value]]:
        """The factors of the row that starts at element `start`, for each pair of k."""

        def of_b(k: int) -> Value:
            if self._picked:
                return interleave([self._picked.row(start, k), self._picked.row(start, k + 1)])
            return self._b[k // 2]

        return [
            (self._a.read(start + (k // SIDE * self._tile_length + k % SIDE), 2).tile(SIDE), of_b(k))
            for k in depths[::2]
        ]

    def plain_sums(self, start: Value, depths: range, negated: bool = False) -> Value:
        """The sums of two rows in ordinary arithmetic."""

        def row_sum(row: int) -> Value:
            total = constant(0, self._a.format, STRIP)
            for a, b in self.of_row(start + SIDE * row, depths):
                total = fused_multiply_add(-a if negated else a, b, total)
            return total

        even, odd = concatenate([row_sum(0), row_sum(1)]).split(2)
        return even + odd


def exact_sum(a: Tiles, b: Tiles, c: Value, result: Format, picks: Tiles = ()) -> Value:
    """Sums rounded down and up in f64 enclose the exact one, and nearly always round to the same result."""
    factors, addends = Factors(a, b, F64, picks), Buffer.holding(widen(c, F64))
    depths = range(SIDE * len(a))
    is_always_exact = a[0].format is b[0].format is E4M3  # its products span 36 bits
    lower, negated_upper, results = scratch(F64, len(c)), scratch(F64, len(c)), scratch(result, len(c))
    with rounding("rm"), loop(len(c), STRIP) as start:
        products = factors.plain_sums(start, depths)
        lower[start] = products + addends.read(start, STRIP)
        negated = -products if is_always_exact else factors.plain_sums(start, depths, negated=True)
        negated_upper[start] = negated - addends.read(start, STRIP)
    with loop(len(c), STRIP) as start:
        low, high = lower.read(start, STRIP), -negated_upper.read(start, STRIP)
        results[start] = narrow(low + 0, result)
        with when((low < high).any(), likely=False):
            unsure = results.read(start, STRIP).bits != narrow(high + 0, result).bits
            with when(unsure.any(), likely=False):
                exact = _distil(_terms(factors, start, depths), addends.read(start, STRIP), len(depths))
                results[start] = where(unsure, narrow(exact + 0, result), results.read(start, STRIP))
    return results.read(0, len(c))


def _terms(factors: Factors, start: Value, depths: range) -> Buffer:
    """The products of two rows, one strip for each k, with room for one more."""
    terms = scratch(F64, STRIP * (len(depths) + 1))
    with loop(STRIP, SIDE) as row:
        for pair, (a, b) in enumerate(factors.of_row(start + row, depths)):
            terms[row + STRIP * 2 * pair], terms[row + STRIP * (2 * pair + 1)] = (a * b).split(2)
    return terms


def _distil(terms: Buffer, addend: Value, count: int) -> Value:
    """The exact sum, rounded to odd. Error-free additions move it into the last terms, until nothing changes."""
    terms[STRIP * count] = addend
    changed = Cell(constant(1, PRED))
    with repeat(lambda: changed.value):
        changed.value = 0
        with loop(STRIP * count, STRIP) as index:
            before = terms.read(index + STRIP, STRIP)
            total, error = two_sum(terms.read(index, STRIP), before)
            changed.value |= ((total != before) & is_finite(total)).any()
            terms[index], terms[index + STRIP] = error, total
    return round_to_odd(terms.read(STRIP * count, STRIP), terms.read(STRIP * (count - 1), STRIP))


def fused_sum(a: Tiles, b: Tiles, c: Value, depths: range, rule: FusedSum, picks: Tiles = ()) -> Value:
    """Every term is cut towards zero to a whole number of units, and those add exactly.

    The stages are separate loops: as one, its chain of dependent operations is too long for a processor to overlap.
    """
    working = F32 if a[0].format.bias <= F16.bias else F64  # one in which every product is exact
    is_special = Cell(_any_not_finite([*a, *b, c]))
    factors, addends = Factors(a, b, working, picks), Buffer.holding(c)
    scalings = Buffer.holding(_scalings(a, b, c, depths, rule, picks))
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


def _scalings(a: Tiles, b: Tiles, c: Value, depths: range, rule: FusedSum, picks: Tiles) -> Value:
    """For each sum, the exponent of the power of two that turns its terms into units."""
    of_a, of_b = [_fields(tile) for tile in a], [transposed(_fields(tile)) for tile in b]
    own = _fields(c) - c.format.bias
    largest = (_largest_picked(of_a, _Picked(of_b, picks), depths) if picks else _largest(of_a, of_b, depths)).to(
        own.format
    )
    lowest = rule.lowest_f16 if c.format is F16 else rule.lowest_f32
    top = where(largest < 0, lowest, largest - (a[0].format.bias + b[0].format.bias))
    return rule.kept_bits - maximum(maximum(top, own), lowest)


def _largest(a: Tiles, b: Tiles, depths: range) -> Value:
    """For each sum, the largest of the sums of its factors' fields."""
    of_b, rows = Buffer.holding(*b), len(a[0]) // SIDE
    sums = (a[k // SIDE][k % SIDE :: SIDE].repeat(SIDE) + of_b.read(SIDE * k, SIDE).tile(rows) for k in depths)
    return functools.reduce(maximum, sums)


def _largest_picked(a: Tiles, b: _Picked, depths: range) -> Value:
    length = len(a[0])
    of_a, largest = Buffer.holding(*a), scratch(a[0].format, length)
    with loop(length, SIDE) as start:
        sums = (of_a[start + (k // SIDE * length + k % SIDE)] + b.row(start, k) for k in depths)
        largest[start] = functools.reduce(maximum, sums)
    return largest.read(0, length)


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
