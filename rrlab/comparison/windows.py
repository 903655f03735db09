"""Walking an output in pieces, so that temporary arrays stay in the cache whatever its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rrlab.comparison.elements import Bits, bits_differ
from rrlab.comparison.pair import Pair, Side
from rrlab.comparison.spans import Mask, Spans

_ELEMENTS = 1 << 17


@dataclass(frozen=True)
class Window:
    """The positions `low:high` of a pair. What it hands out counts from `low`."""

    pair: Pair
    low: int
    high: int

    def __len__(self) -> int:
        return self.high - self.low

    def of(self, bits: Bits) -> Bits:
        return bits[self.low : self.high]

    def written(self, side: Side) -> Spans | None:
        return side.written and side.written.within(self.low, self.high)

    @cached_property
    def compared(self) -> Mask | None:
        """Which elements are compared, or None when all are."""
        length, channels = len(self), self.pair.channels
        scope = self.pair.scope.within(self.low, self.high)
        if scope.size == length and channels is None:
            return None
        mask = scope.mask(length)
        if channels is not None:
            mask &= np.tile(np.roll(channels, -self.low), length // len(channels) + 1)[:length]
        return mask

    def differing(self) -> Mask | None:
        """Which compared elements differ, or None when none does."""
        expected, actual = self.of(self.pair.expected.bits), self.of(self.pair.actual.bits)
        if not bits_differ(expected, actual):
            return None
        mask: Mask = expected != actual
        if self.compared is not None:
            mask &= self.compared
        return mask if mask.any() else None


def windows(pair: Pair) -> Iterator[Window]:
    """Every window that holds something to compare."""
    numbers = pair.scope.in_units(_ELEMENTS)
    for first, last in zip(numbers.start.tolist(), numbers.stop.tolist(), strict=True):
        for low in range(first * _ELEMENTS, last * _ELEMENTS, _ELEMENTS):
            yield Window(pair, low, min(low + _ELEMENTS, len(pair.expected.bits)))


def differs(pair: Pair) -> bool:
    return any(window.differing() is not None for window in windows(pair))


def any_stored(pairs: Sequence[Pair]) -> bool:
    """Whether either side may have stored anything that is compared. Lists of writes come first, as they are quick."""
    sides = [(pair, side) for pair in pairs for side in (pair.expected, pair.actual)]
    return any(_lists_a_store(*each) for each in sides) or any(_may_have_changed(*each) for each in sides)


def _lists_a_store(pair: Pair, side: Side) -> bool:
    if side.written is None or not side.written.size:
        return False
    return any(
        window.compared is None or (window.compared & written.mask(len(window))).any()
        for window in windows(pair)
        if (written := window.written(side)) and written.size
    )


def _may_have_changed(pair: Pair, side: Side) -> bool:
    if side.start is None:
        return side.written is None
    return differs(replace(pair, expected=Side(side.start), actual=side))
