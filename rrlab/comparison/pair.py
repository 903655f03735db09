"""One output, as both sides hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rrlab.comparison.elements import Bits, ElementType, bits_differ
from rrlab.comparison.spans import Indices, Mask, Spans
from rrlab.display import count_text, shape_text
from rrlab.model.regions import Placement, Region
from rrlab.model.writes import Writes


class Target(NamedTuple):
    """An allocation by its id, or a surface by its argument offset."""

    kind: Literal["alloc", "surface"]
    key: int

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"

    def written(self, writes: Writes) -> Spans:
        ranges = writes.of_buffer(self.key) if self.kind == "alloc" else writes.of_surface(self.key)
        return Spans(ranges.start, ranges.stop, ranges.block)


@dataclass(frozen=True)
class Place:
    """Where a run of elements lies in a launch's memory."""

    target: Target
    start: int
    stop: int
    element_size: int

    def __str__(self) -> str:
        return f"{self.target} + {self.start:#x}" if self.start else str(self.target)

    def elements(self, byte_spans: Spans) -> Spans:
        return byte_spans.within(self.start, self.stop).in_units(self.element_size)

    def cut(self, allocation: Bits) -> Bits:
        return allocation[self.start : self.stop].view(f"u{self.element_size}")


@dataclass(frozen=True, eq=False)
class Side:
    """One side's elements in memory order, and the evidence of which ones it stored."""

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
    place: Place | None  # None for two arrays, which belong to no launch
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
