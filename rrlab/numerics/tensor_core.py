"""Matrix products, D = A B + C, under a numerics profile. The rules are in docs/reference/matrices.md.

Operands come as tiles eight deep in k, which is how fragment registers hold them:

    a   one Value for each eight k, indexed [row][k]
    b   one Value for each eight k, indexed [column][k], for eight columns
    c   one Value indexed [row][column], as is the result

A sparse A has only its stored elements, and `picks` in tiles like its own: the k of B that each one multiplies.
"""

import functools
import operator
from collections.abc import Callable

from rrlab.errors import Error
from rrlab.numerics import arithmetic
from rrlab.numerics.arithmetic import with_nan_rule
from rrlab.numerics.floats import canonical, narrow, rounded_to, widen
from rrlab.numerics.formats import F16, F32, S32, S64, Format
from rrlab.numerics.fragments import SIDE, transposed
from rrlab.numerics.lanes import (
    Buffer,
    Value,
    clamp,
    concatenate,
    count_ones,
    fused_multiply_add,
    loop,
    rounding,
    scratch,
)
from rrlab.numerics.profiles import Profile
from rrlab.numerics.sums import STRIP, Factors, Tiles, exact_sum, fused_sum


def matrix_product(
    a: Tiles,
    b: Tiles,
    c: Value,
    profile: Profile,
    *,
    warpgroup: bool = False,
    result: Format | None = None,
    picks: Tiles = (),
) -> Value:
    """One matrix instruction. tf32 operands are given as f32. With f16 operands, `result` may differ from C's type."""
    if result and result is not c.format:
        if profile.half_sum is None:
            return exact_sum(a, b, c, result)
        return rounded_to(matrix_product(a, b, widen(c), profile), result)
    operand_bits = a[0].format.bits
    if operand_bits == 32:
        a, b = ([(tile.bits & -1 << 13).view(F32) for tile in tiles] for tiles in (a, b))
    if operand_bits == 8 and profile.fp8_mma == "absent":
        raise Error(f"the chips of the profile {profile.name} have no fp8 matrix instructions; choose a later one")
    if operand_bits == 8 and profile.fp8_mma != "native" and not warpgroup:
        if profile.fp8_mma == "through_f32":
            return _fp8_through_f32(a, b, c, picks)
        return _fp8_through_f16(a, b, c, profile, picks)
    rule = {8: profile.fp8_sum, 16: profile.half_sum, 32: profile.tf32_sum}[operand_bits]
    if rule is None:
        return exact_sum(a, b, c, c.format, picks)
    depth = SIDE * len(a)
    for first in range(0, depth, rule.length):
        c = fused_sum(a, b, c, range(first, min(first + rule.length, depth)), rule, picks)
    return c


def integer_product(
    a: Tiles, b: Tiles, c: Value, *, saturating: bool, result: Format = S32, picks: Tiles = ()
) -> Value:
    """Exact; the sum wraps, or is clamped once. The products of one instruction add up exactly even in f32."""
    factors, sums = Factors(a, b, F32, picks), scratch(S32, len(c))
    with loop(len(c), STRIP) as start:
        sums[start] = factors.plain_sums(start, range(SIDE * len(a))).to(S32)
    if saturating:
        return clamp(sums.read(0, len(c)).to(S64) + c.to(S64), result.lowest, result.highest).to(result)
    return (sums.read(0, len(c)) + c.view(S32)).view(result)


def _fp8_through_f16(a: Tiles, b: Tiles, c: Value, profile: Profile, picks: Tiles) -> Value:
    """Two f16 sums from zero, over k % 4 in {0, 1} and then the others, and an ordinary addition of C."""
    assert profile.half_sum

    def half_of(tiles: Tiles, half: int) -> list[Value]:
        length = len(tiles[0])
        taken = (2 * half, 2 * half + 1, 2 * half + 4, 2 * half + 5)
        order = [row + side + k for row in range(0, length, SIDE) for side in (0, length) for k in taken]
        return [concatenate(tiles[first : first + 2])[order] for first in range(0, len(tiles), 2)]

    total = c.like(0)
    for half in (0, 1):
        of_a, of_b = (
            [widen(tile, F16) for tile in each] for each in (half_of(a, half), b if picks else half_of(b, half))
        )
        depths = range(SIDE * len(a) // 2)
        total = fused_sum(of_a, of_b, total, depths, profile.half_sum, half_of(picks, half) if picks else ())
    return arithmetic.add(total, c)


def _fp8_through_f32(a: Tiles, b: Tiles, c: Value, picks: Tiles) -> Value:
    """Sixteen products at a time into an f32 accumulator, and then one rounding."""
    total = widen(c)
    for first in range(0, len(a), 2):
        part = slice(first, first + 2)
        total = exact_sum(a[part], b if picks else b[part], total, F32, picks[part])
    return rounded_to(total, c.format)


def double_product(a: Tiles, b: Tiles, c: Value, depth: int, mode: str) -> Value:
    """f64: a chain of fused multiply-adds that starts from C and goes up k."""
    of_a, of_b, sums = Buffer.holding(*a), Buffer.holding(*map(transposed, b)), Buffer.holding(c)
    with rounding(mode), loop(depth) as k, loop(len(c), SIDE) as row:
        x = of_a[k / SIDE * len(c) + k % SIDE + row].tile(SIDE)
        y, total = of_b.read(SIDE * k, SIDE), sums.read(row, SIDE)
        sums[row] = with_nan_rule(fused_multiply_add(x, y, total), y, total, x)
    return sums.read(0, len(c))


def bit_product(a: Tiles, b: Tiles, c: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Add to C the number of ones in a row combined with a column. The tiles hold words of 32 bits."""
    counts = (count_ones(combine(*_factors(x, y, k))) for x, y in zip(a, b, strict=True) for k in range(SIDE))
    return functools.reduce(operator.add, counts).view(S32) + c


def shallow_product(a: Value, b: Value, c: Value, result: Format, profile: Profile) -> Value:
    """One product of mma.m8n8k4 on f16. From sm_80 on no tensor core has it, and the assembler computes it in f32."""
    if profile.half_sum is None:
        return matrix_product([a], [b], c, profile, result=result)
    first, second, third, fourth = (operator.mul(*_factors(widen(a), widen(b), k)) for k in range(4))  # exact
    if result is F16:
        return narrow(widen(c) + (first + second) + (third + fourth), F16)
    return canonical(widen(c) + (first + 0 + second + third + fourth))


def _factors(a: Value, b: Value, k: int) -> tuple[Value, Value]:
    """For each element of the result."""
    return a[k::SIDE].repeat(SIDE), b[k::SIDE].tile(len(a) // SIDE)
