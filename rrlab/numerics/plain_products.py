"""Matrix products that are ordinary arithmetic. Operands are tiles, as in rrlab.numerics.tensor_core."""

import functools
import operator
from collections.abc import Callable

from rrlab.numerics.arithmetic import with_nan_rule
from rrlab.numerics.factors import Tiles
from rrlab.numerics.floats import canonical, narrow, widen
from rrlab.numerics.formats import F16, S32, Format
from rrlab.numerics.fragments import SIDE, transposed
from rrlab.numerics.lanes import Buffer, Value, count_ones, fused_multiply_add, loop, rounding
from rrlab.numerics.profiles import Profile
from rrlab.numerics.tensor_core import matrix_product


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
