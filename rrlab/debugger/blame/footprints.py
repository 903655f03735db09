"""What edits of a line do to the output, whether or not they heal it.

A line can only be the wrong one if changing it changes the wrong elements. It is likelier if that leaves the right
ones alone, and if it moves the wrong ones along their errors.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.blame.symptoms import ElementStates

_LARGEST = 1e30  # so that infinities and squares stay finite


class Footprint(NamedTuple):
    """Of one edit, or the best of each measure among a line's edits. Each measure is 1 for a repair."""

    overlap: float = 0.0  # of the changed elements with the wrong ones: Ochiai's coefficient
    bit_overlap: float = 0.0  # the same for their bits, which tells packed fields apart, and errors of rounding
    healed: float = 0.0  # the share of the wrong elements that comes right
    gain: float = 0.0  # the same, less the right ones that go wrong
    approach: float = 0.0  # how much of their errors the elements lose

    def best_with(self, other: "Footprint") -> "Footprint":
        return Footprint(*map(max, self, other))


class Baseline:
    """The watched elements as the port leaves them, and as they should be."""

    def __init__(self, before: ElementStates, expected: ElementStates) -> None:
        self._before, self._count = before, max(int(before.wrong.sum()), 1)
        self._numbers = _finite(before.numbers)
        self._wrong_bits = np.where(before.wrong, before.bits ^ expected.bits, 0)
        self._bit_count = max(_ones(self._wrong_bits), 1)
        self._errors = np.where(before.wrong, _finite(expected.numbers) - self._numbers, 0)

    def footprint(self, after: ElementStates) -> Footprint:
        flipped = after.bits ^ self._before.bits
        (changed,) = flipped.nonzero()
        was_wrong, is_wrong = self._before.wrong[changed], after.wrong[changed]
        if not (reached := np.count_nonzero(was_wrong)):
            return Footprint()
        healed, left = np.count_nonzero(was_wrong > is_wrong), np.count_nonzero(is_wrong)
        errors, moves = self._errors[changed], _finite(after.numbers[changed]) - self._numbers[changed]
        old, new = np.abs(errors), np.abs(errors - moves)
        return Footprint(
            overlap=reached / math.sqrt(len(changed) * self._count),
            bit_overlap=_ones(flipped & self._wrong_bits) / math.sqrt(_ones(flipped) * self._bit_count),
            healed=healed / self._count,
            gain=(reached - left) / self._count,
            approach=float(((old - new) / (old + new + 1 / _LARGEST))[was_wrong | is_wrong].sum()) / self._count,
        )


def _ones(bits: NDArray[np.uint64]) -> int:
    return int(np.bitwise_count(bits).sum())


def _finite(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """NaN counts as the largest number."""
    return np.fmax(np.fmin(numbers, _LARGEST), -_LARGEST)
