"""Vectors of f16 whose operators each round once, so that a stage can be written as its formula."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan, narrow, widen
from rrlab.numerics.formats import F16, F64
from rrlab.numerics.functions import approximate
from rrlab.numerics.lanes import Value, where
from rrlab.numerics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Half:
    """A Python number beside a Half must be exact in f16."""

    value: Value

    def __add__(self, other: Half | float) -> Half:
        return Half(arithmetic.add(self.value, self._operand(other)))

    def __mul__(self, other: Half | float) -> Half:
        return Half(arithmetic.multiply(self.value, self._operand(other)))

    def __rsub__(self, other: float) -> Half:
        return Half(arithmetic.subtract(self._operand(other), self.value))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Half:
        return Half(-self.value)

    def __abs__(self) -> Half:
        return Half(abs(self.value))

    def __getitem__(self, index: slice | Sequence[int]) -> Half:
        return Half(self.value[index])

    def fma(self, factor: Half | float, addend: Half | float) -> Half:
        return Half(arithmetic.multiply_add(self.value, self._operand(factor), self._operand(addend)))

    def clamp(self, limit: float, keep_nan: bool = True) -> Half:
        """To [-limit, limit]. PTX's min and then max would turn a NaN into the limit."""
        bound = self._operand(limit).bits
        clamped = where(abs(self.value).bits > bound, self.value.bits & F16.sign_bit | bound, self.value.bits)
        return Half(where(is_nan(self.value), F16.nan if keep_nan else bound, clamped).view(F16))

    def at_least_zero(self, keep_nan: bool) -> Half:
        return Half(arithmetic.extreme(self.value, self.value.like(0), greatest=True, keep_nan=keep_nan))

    def exp2(self, profile: Profile) -> Half:
        return Half(approximate("ex2", self.value, profile))

    def through_f32(self, function: str, profile: Profile) -> Half:
        """rcp or rsqrt. Chips have them only for f32; where they are exact, rounding twice changes no f16 result."""
        return Half(narrow(approximate(function, widen(self.value), profile, ftz=True), F16))

    def _operand(self, other: Half | float) -> Value:
        if isinstance(other, Half):
            return other.value
        assert float(np.float16(other)) == other
        return self.value.like(int(np.float16(other).view(np.uint16)))


def tree_sum(parts: Sequence[Half]) -> Half:
    """Add a row, given in parts of 16, in the order that the lanes of a warp do."""
    while len(parts) > 1:
        parts = [functools.reduce(operator.add, parts[first : first + 2]) for first in range(0, len(parts), 2)]
    eight = parts[0][:8] + parts[0][8:]
    four = eight[[0, 1, 4, 5]] + eight[[2, 3, 6, 7]]
    two = four[:2] + four[2:]
    return two[:1] + two[1:]


def exact_sum(parts: Sequence[Half], squared: bool = False) -> Half:
    """Add a row, or its squares, in f64, and round once."""
    wide = [widen(part.value, F64) for part in parts]
    total = functools.reduce(operator.add, (each * each if squared else each for each in wide))
    while len(total) > 1:
        total = total[: len(total) // 2] + total[len(total) // 2 :]
    return Half(narrow(total, F16))
