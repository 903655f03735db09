"""One output as both sides hold it, and the chunks in which it is walked so that temporaries stay in the cache."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rrlab.comparison.elements import Bits, ElementType, bits_differ, channel_count, channel_type
from rrlab.comparison.spans import Indices, Mask, Spans
from rrlab.display import count_text, shape_text
from rrlab.model.images import IMAGE_DIMS, Texels
from rrlab.model.regions import Placement, Region
from rrlab.model.writes import Writes, WrittenBytes

_CHUNK_ELEMENTS = 1 << 17


class Target(NamedTuple):
    """An allocation by its id, or a surface by its argument offset."""

    kind: Literal["alloc", "surface"]
    key: int

    @staticmethod
    def named(name: str) -> "Target | None":
        """The reverse of `str`. None for any other name, such as a region's."""
        found = re.fullmatch(r"(alloc|surface) ([0-9]{1,9})", name)
        return found and Target("alloc" if found[1] == "alloc" else "surface", int(found[2]))

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"

    def written(self, writes: Writes) -> Spans:
        """Without their owners."""
        ranges = self._bytes_in(writes).extent()
        return Spans.of(ranges.start, ranges.stop)

    def owned(self, writes: Writes, low: int = 0, high: int = 1 << 48) -> Spans:
        """The written bytes among `low:high`, each with its block."""
        ranges = self._bytes_in(writes).within(low, high)
        return Spans(ranges.start, ranges.stop, ranges.block)

    def _bytes_in(self, writes: Writes) -> WrittenBytes:
        return writes.of_buffer(self.key) if self.kind == "alloc" else writes.of_surface(self.key)


@dataclass(frozen=True)
class MemoryRange:
    """Where a run of elements lies in a launch's memory."""

    target: Target
    start: int
    stop: int
    element_size: int

    def __str__(self) -> str:
        return f"{self.target} + {self.start:#x}" if self.start else str(self.target)

    def elements(self, byte_spans: Spans) -> Spans:
        return byte_spans.within(self.start, self.stop).in_units(self.element_size)

    def part(self, low: int, high: int) -> "MemoryRange":
        """Of some of its elements."""
        return replace(self, start=self.start + low * self.element_size, stop=self.start + high * self.element_size)

    def cut(self, allocation: Bits) -> Bits:
        return allocation[self.start : self.stop].view(f"u{self.element_size}")


@dataclass(frozen=True, eq=False)
class Side:
    """One side's elements in memory order, and what is known of which ones it stored."""

    bits: Bits
    written: Spans | None = None  # None when the side does not know what it wrote
    read_start: Callable[[], Bits | None] = lambda: None  # a large file need not be opened unless something differs

    @cached_property
    def start(self) -> Bits | None:
        """The elements before the launch, if they are known."""
        return self.read_start()

    def converted(self, bits: Callable[[Bits], Bits], spans: Callable[[Spans], Spans] = lambda same: same) -> "Side":
        """The same memory as other elements."""
        written = None if self.written is None else spans(self.written)
        return Side(bits(self.bits), written, lambda: None if self.start is None else bits(self.start))

    def may_have_stored(self) -> bool:
        if self.written is not None and self.written.size:
            return True
        return self.written is None if self.start is None else bits_differ(self.bits, self.start)


@dataclass(frozen=True, eq=False)
class Pair:
    """A region, a surface, or the bytes of an allocation that no region holds. Positions count elements in memory."""

    layout: Region
    element: ElementType | None  # None for bytes of unknown type
    place: MemoryRange | None  # None for two arrays, which belong to no launch
    expected: Side
    actual: Side
    scope: Spans  # the positions to compare
    channels: Mask | None = None  # the channels to compare, when some are ignored

    @property
    def name(self) -> str:
        return self.layout.name

    @cached_property
    def size(self) -> int:
        """How many elements are compared."""
        if self.channels is None:
            return self.scope.size
        below = np.append(0, self.channels.cumsum())
        texel, channel = np.divmod([self.scope.start, self.scope.stop], len(self.channels))
        before_start, before_stop = (texel * below[-1] + below[channel]).sum(axis=1)
        return int(before_stop - before_start)

    @property
    def nbytes(self) -> int:
        """How many bytes of the launch's memory are compared."""
        return self.size * (self.place.element_size if self.place else self.layout.format.size)

    def index(self, position: int) -> tuple[int, ...]:
        flat: Indices = Placement(self.layout, 0, 0).elements(position * self.layout.format.size)
        return tuple(map(int, np.unravel_index(flat, self.layout.shape)))


def type_text(layout: Region, element: ElementType | None) -> str:
    return f"{element.name} {shape_text(layout.shape)}" if element else count_text(layout.shape[0], "byte")


def image_layout(name: str, offset: int, texels: Texels) -> tuple[Region, ElementType, MemoryRange]:
    element, shape = channel_type(texels), (*texels.shape[:2], channel_count(texels))
    layout = Region(name, offset, element.format, shape, IMAGE_DIMS)
    return layout, element, MemoryRange(Target("surface", offset), 0, texels.size, texels.size // math.prod(shape))


@dataclass(frozen=True)
class Chunk:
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


def chunks(pair: Pair) -> Iterator[Chunk]:
    """Every chunk that holds something to compare."""
    numbers = pair.scope.in_units(_CHUNK_ELEMENTS)
    for first, last in zip(numbers.start.tolist(), numbers.stop.tolist(), strict=True):
        for low in range(first * _CHUNK_ELEMENTS, last * _CHUNK_ELEMENTS, _CHUNK_ELEMENTS):
            yield Chunk(pair, low, min(low + _CHUNK_ELEMENTS, len(pair.expected.bits)))


def differs(pair: Pair) -> bool:
    return any(chunk.differing() is not None for chunk in chunks(pair))


def any_stored(pairs: Sequence[Pair]) -> bool:
    """Whether either side may have stored anything that is compared. Lists of writes come first, as they are quick."""
    sides = [(pair, side) for pair in pairs for side in (pair.expected, pair.actual)]
    return any(_lists_a_store(*each) for each in sides) or any(_may_have_changed(*each) for each in sides)


def _lists_a_store(pair: Pair, side: Side) -> bool:
    if side.written is None or not side.written.size:
        return False
    return any(
        chunk.compared is None or (chunk.compared & written.mask(len(chunk))).any()
        for chunk in chunks(pair)
        if (written := chunk.written(side)) and written.size
    )


def _may_have_changed(pair: Pair, side: Side) -> bool:
    if side.start is None:
        return side.written is None
    return differs(replace(pair, expected=Side(side.start), actual=side))
