"""Which block wrote which bytes, and those bytes packed to travel without the rest of their allocation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.model.contents import Bytes

Integers = NDArray[np.int64]
RawRanges = tuple[ArrayLike, ArrayLike, ArrayLike]

_NOBODY = np.iinfo(np.int64).max
_DENSE = 4  # pieces for each range, up to which cutting them all is quicker than sorting

_LONG = 256  # bytes of a range that is copied more quickly as a slice than through indices
_RANGES_AT_ONCE = 1 << 12


class WrittenBytes(ABC):
    """Of one allocation or surface. Which bytes they are is always at hand, but to learn their blocks may take long."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many there are."""

    @abstractmethod
    def extent(self) -> "Ranges":
        """All of them. The blocks of these ranges mean nothing."""

    @abstractmethod
    def within(self, low: int, high: int) -> "Ranges":
        """Those at the offsets `low:high`, with their blocks."""

    def owners(self, offsets: ArrayLike) -> Integers:
        """The block that wrote the byte at each offset, or -1."""
        offsets = np.asarray(offsets, np.int64)
        if not offsets.size or not len(near := self.within(int(offsets.min()), int(offsets.max()) + 1)):
            return np.full(offsets.shape, -1, np.int64)
        found = np.searchsorted(near.start, offsets, side="right") - 1
        return np.where((found >= 0) & (offsets < near.stop[found]), near.block[found], -1)


@dataclass(frozen=True, eq=False)
class Ranges(WrittenBytes):
    """Sorted, disjoint byte ranges `start[i]:stop[i]`, each written by the block with linear number `block[i]`."""

    start: Integers
    stop: Integers
    block: Integers

    @classmethod
    def merged(cls, start: ArrayLike, stop: ArrayLike, block: ArrayLike) -> "Ranges":
        """Put ranges in order. Bytes that several blocks wrote go to the lowest."""
        ranges = cls(*(np.asarray(column, np.int64) for column in (start, stop, block)))
        ranges = ranges.only(ranges.start < ranges.stop)
        return (ranges if _in_sequence(ranges.start, ranges.stop) else ranges.disjoint()).joined()

    def __len__(self) -> int:
        return self.start.size

    @property
    def size(self) -> int:
        return int((self.stop - self.start).sum())

    def extent(self) -> "Ranges":
        return self

    def within(self, low: int, high: int) -> "Ranges":
        part = slice(self.stop.searchsorted(low, "right"), self.start.searchsorted(high))
        return Ranges(np.maximum(self.start[part], low), np.minimum(self.stop[part], high), self.block[part])

    def only(self, kept: NDArray[np.bool_]) -> "Ranges":
        return self if kept.all() else Ranges(self.start[kept], self.stop[kept], self.block[kept])

    def disjoint(self) -> "Ranges":
        """Many small ranges need no sorting: they are cut at every multiple of their common alignment."""
        low, high = self.start.min(), self.stop.max()
        bits = int(np.bitwise_or.reduce((self.start - low) | (self.stop - low)))
        unit = bits & -bits
        if (count := (high - low) // unit) <= _DENSE * len(self):
            pieces, blocks = self.owned_pieces(count, (self.start - low) // unit, (self.stop - low) // unit)
            return Ranges(low + pieces * unit, low + unit + pieces * unit, blocks)
        ordered = self.ordered()
        if _in_sequence(ordered.start, ordered.stop):
            return ordered
        edges = _distinct(np.sort(np.concatenate([_distinct(ordered.start), _distinct(ordered.stop)]), kind="stable"))
        first, last = np.searchsorted(edges, ordered.start), np.searchsorted(edges, ordered.stop)
        pieces, blocks = ordered.owned_pieces(edges.size - 1, first, last)
        return Ranges(edges[pieces], edges[1:][pieces], blocks)

    def ordered(self) -> "Ranges":
        order = np.argsort(self.start)
        return Ranges(self.start[order], self.stop[order], self.block[order])

    def owned_pieces(self, count: int, first: Integers, last: Integers) -> tuple[Integers, Integers]:
        """Range i covers `first[i]:last[i]` of `count` pieces. Returns the covered ones, and the lowest block of each.

        A run of pieces is the union of two spans whose length is a power of two. Spans pass their block down to
        their halves, so the work does not grow with the length of a range or with how many overlap.
        """
        levels = np.frexp(last - first)[1] - 1
        lowest = np.full(count, _NOBODY)
        for level in range(levels.max(), -1, -1):
            span, here = 1 << level, levels == level
            np.minimum.at(lowest, first[here], self.block[here])
            if half := span // 2:
                np.minimum.at(lowest, last[here] - span, self.block[here])
                lowest[half:] = np.minimum(lowest[half:], lowest[:-half])
        pieces = np.flatnonzero(lowest != _NOBODY)
        return pieces, lowest[pieces]

    def joined(self) -> "Ranges":
        """Make one range of neighbours that touch and have the same block."""
        apart = (self.start[1:] != self.stop[:-1]) | (self.block[1:] != self.block[:-1])
        if apart.all():
            return self
        opens, closes = np.append(True, apart), np.append(apart, True)
        return Ranges(self.start[opens], self.stop[closes], self.block[opens])


@dataclass(frozen=True, eq=False)
class Writes:
    """The written bytes of allocations, by id, and of surfaces, by argument offset.

    A surface's bytes count as in its tightly packed file. A target that nothing wrote has no entry.
    """

    buffers: Mapping[int, WrittenBytes]
    surfaces: Mapping[int, WrittenBytes] = field(default_factory=dict)

    @classmethod
    def from_ranges(cls, buffers: Mapping[int, RawRanges], surfaces: Mapping[int, RawRanges] | None = None) -> "Writes":
        """Merge (start, stop, block) arrays that may be unsorted and may overlap."""
        return cls(_merge_each(buffers), _merge_each(surfaces or {}))

    def of_buffer(self, allocation: int) -> WrittenBytes:
        return self.buffers.get(allocation, _NO_RANGES)

    def of_surface(self, offset: int) -> WrittenBytes:
        return self.surfaces.get(offset, _NO_RANGES)


def _merge_each(targets: Mapping[int, RawRanges]) -> dict[int, Ranges]:
    return {target: ranges for target, raw in targets.items() if len(ranges := Ranges.merged(*raw))}


def _in_sequence(start: Integers, stop: Integers) -> bool:
    return bool((start[1:] >= stop[:-1]).all())


def _distinct(values: Integers) -> Integers:
    """Without those that repeat the one before."""
    return np.compress(np.append(True, values[1:] != values[:-1]), values)


_NO_RANGES = Ranges.merged([], [], [])


class Patch(NamedTuple):
    start: Integers
    stop: Integers
    data: Bytes

    @classmethod
    def cut(cls, buffer: Bytes, start: Integers, stop: Integers) -> "Patch":
        """The ranges may be unsorted and may overlap."""
        ranges = Ranges.merged(start, stop, np.zeros_like(start))
        pieces = [buffer[place] for place in _places(ranges.start, ranges.stop)]
        return cls(ranges.start, ranges.stop, np.concatenate([np.empty(0, np.uint8), *pieces]))

    def apply(self, buffer: Bytes) -> None:
        used = 0
        for place in _places(self.start, self.stop):
            size = place.stop - place.start if isinstance(place, slice) else len(place)
            buffer[place] = self.data[used : used + size]
            used += size


def _places(start: Integers, stop: Integers) -> Iterator[slice | Integers]:
    is_long = stop - start >= _LONG
    yield from map(slice, start[is_long].tolist(), stop[is_long].tolist())
    start, stop = start[~is_long], stop[~is_long]
    for first in range(0, len(start), _RANGES_AT_ONCE):
        batch = slice(first, first + _RANGES_AT_ONCE)
        lengths = stop[batch] - start[batch]
        yield np.repeat(stop[batch] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
