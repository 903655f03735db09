"""What a comparison is divided into: blocks, or labelled tiles when nothing knows which block wrote what."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from rrlab.comparison.pair import Chunk, Pair
from rrlab.comparison.pairing import Coverage, is_of_port, is_partial
from rrlab.comparison.spans import Mask, Spans
from rrlab.errors import Error
from rrlab.model.memory import Dim3

Label: TypeAlias = Dim3 | str
_SMALLEST_SIDE = 8
_MOST_A_SIDE = 64
_STRIPS_A_ROW = 32


class Partition(ABC):
    """Parts that are numbered from 0. An element that no part owns has the number -1."""

    noun: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    source: str  # where the division comes from, for people
    knows_every_store = False  # so that an element without an owner is one that the kernel should leave alone

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def owners(self, chunk: Chunk) -> Spans:
        """Who owns the elements of a chunk, counted from the first of `parts_of` its pair."""

    @abstractmethod
    def label(self, number: int) -> Label: ...

    @abstractmethod
    def number(self, label: object) -> int: ...

    @abstractmethod
    def coordinates(self) -> dict[str, Any]:
        """The coordinates of an xarray Dataset over the parts."""

    @property
    def ran_count(self) -> int:
        return self.count

    def ran(self) -> Mask:
        return np.ones(self.count, bool)

    def parts_of(self, pair: Pair) -> slice:
        """The numbers that the pair's elements can have."""
        return slice(0, self.count)

    def restricted_to(self, pairs: Sequence[Pair]) -> "Partition":
        return self


class Blocks(Partition):
    """The grid of the first owner. Where two Results disagree on who wrote an element, the first counts."""

    noun = "block"
    dims = ("z", "y", "x")

    def __init__(self, coverage: Coverage, source: str) -> None:
        self.shape = coverage.owners[0].launch.grid[::-1]
        self.source = source
        self.knows_every_store = any(not is_partial(each) and not is_of_port(each) for each in coverage.numbered)
        self.coverage = coverage

    def owners(self, chunk: Chunk) -> Spans:
        assert chunk.pair.place
        place = chunk.pair.place.part(chunk.low, chunk.high)
        written = self.coverage.writes(place.target, place.start, place.stop)
        return reduce(Spans.overlaid_on, map(place.elements, written))

    def label(self, number: int) -> Dim3:
        z, y, x = map(int, np.unravel_index(number, self.shape))
        return x, y, z

    def number(self, label: object) -> int:
        given = list(label) if isinstance(label, tuple | list | np.ndarray) else []
        grid, point = self.shape[::-1], [*given, 0, 0][:3]
        if not 1 <= len(given) <= 3 or not all(
            isinstance(each, int | np.integer) and 0 <= each < size for each, size in zip(point, grid, strict=True)
        ):
            raise Error(f"A block is (x, y) or (x, y, z) inside the grid {grid}, not {label!r}.")
        return int(np.ravel_multi_index(point[::-1], self.shape))

    def coordinates(self) -> dict[str, Any]:
        return {dim: np.arange(size) for dim, size in zip(self.dims, self.shape, strict=True)}

    @property
    def ran_count(self) -> int:
        return self.count if self.coverage.ran is None else len(self.coverage.ran)

    def ran(self) -> Mask:
        ran = self.coverage.ran
        return super().ran() if ran is None else np.isin(np.arange(self.count), ran)


class Tiles(Partition):
    noun = "tile"
    dims = ("tile",)

    def __init__(self, pairs: Sequence[Pair], source: str) -> None:
        self._cuts = {pair: _rectangles(pair) or _Strips(pair) for pair in pairs}
        ends = list(accumulate((len(cut) for cut in self._cuts.values()), initial=0))
        self._parts = dict(zip(pairs, map(slice, ends, ends[1:]), strict=True))
        self.shape = (ends[-1],)
        self.source = source

    def owners(self, chunk: Chunk) -> Spans:
        return self._cuts[chunk.pair].spans(chunk.low, chunk.high).within(chunk.low, chunk.high)

    def label(self, number: int) -> str:
        return self._labels[number]

    def number(self, label: object) -> int:
        if label not in self._labels:
            raise Error(f"This comparison has tiles, such as {self._labels[:1]}, and {label!r} is not one of them.")
        return self._labels.index(str(label))

    def coordinates(self) -> dict[str, Any]:
        places = [(pair.name, *cut.corner(number)) for pair, cut in self._cuts.items() for number in range(len(cut))]
        names = ("output", "top", "left")
        return {"tile": self._labels} | {name: ("tile", [each[at] for each in places]) for at, name in enumerate(names)}

    def parts_of(self, pair: Pair) -> slice:
        return self._parts[pair]

    def restricted_to(self, pairs: Sequence[Pair]) -> "Tiles":
        return Tiles(pairs, self.source)

    @cached_property
    def _labels(self) -> list[str]:
        return [cut.label(number) for cut in self._cuts.values() for number in range(len(cut))]


@dataclass(frozen=True)
class _Strips:
    """Equal runs of memory, shown like lines of text."""

    pair: Pair

    @cached_property
    def _length(self) -> int:
        return _side(len(self.pair.expected.bits), _STRIPS_A_ROW**2)

    def __len__(self) -> int:
        return -(-len(self.pair.expected.bits) // self._length)

    def spans(self, low: int, high: int) -> Spans:
        numbers = np.arange(low // self._length, -(-high // self._length))
        return Spans(numbers * self._length, (numbers + 1) * self._length, numbers)

    def corner(self, number: int) -> tuple[int, int]:
        """The strip starts at the sum of these."""
        row, column = divmod(number, _STRIPS_A_ROW)
        return row * _STRIPS_A_ROW * self._length, column * self._length

    def label(self, number: int) -> str:
        layout = self.pair.layout
        is_indexed = len(layout.shape) == 1 and layout.strides is None
        name = layout.name if is_indexed else f"{layout.name}.memory"
        return f"{name}[{_slice_text(number, self._length, len(self.pair.expected.bits))}]"


@dataclass(frozen=True)
class _Rectangles:
    """Tiles over two neighbouring dimensions. In memory, each of their points is `run` elements long."""

    name: str
    axis: int
    height: int
    width: int
    run: int

    @cached_property
    def _tile(self) -> tuple[int, int]:
        return _side(self.height, _MOST_A_SIDE), _side(self.width, _MOST_A_SIDE)

    @property
    def columns(self) -> int:
        return -(-self.width // self._tile[1])

    def __len__(self) -> int:
        return -(-self.height // self._tile[0]) * self.columns

    def spans(self, low: int, high: int) -> Spans:
        pitch = self.width * self.run
        line, column = np.arange(low // pitch, -(-high // pitch))[:, None], np.arange(self.columns)
        start = line * pitch + column * self._tile[1] * self.run
        stop = np.minimum(start + self._tile[1] * self.run, (line + 1) * pitch)
        number = line % self.height // self._tile[0] * self.columns + column
        return Spans(start.ravel(), stop.ravel(), number.ravel())

    def corner(self, number: int) -> tuple[int, int]:
        row, column = divmod(number, self.columns)
        return row * self._tile[0], column * self._tile[1]

    def label(self, number: int) -> str:
        row, column = divmod(number, self.columns)
        slices = _slice_text(row, self._tile[0], self.height), _slice_text(column, self._tile[1], self.width)
        return f"{self.name}[{', '.join([*':' * self.axis, *slices])}]"


def _rectangles(pair: Pair) -> _Rectangles | None:
    """Over the dimensions named y and x, or else the first two, if the layout keeps those in rows."""
    layout = pair.layout
    neighbours = list(zip(layout.dims, layout.dims[1:], strict=False))
    axis = neighbours.index(("y", "x")) if ("y", "x") in neighbours else 0
    inner = list(layout.shape[axis + 2 :])
    if not neighbours or layout.strides is not None or (layout.planes and not inner):
        return None
    if layout.planes:
        inner[-1] = layout.planes
    return _Rectangles(layout.name, axis, layout.shape[axis], layout.shape[axis + 1], math.prod(inner))


def _side(length: int, most_tiles: int) -> int:
    """The least power of two that cuts a length into few enough tiles."""
    return max(_SMALLEST_SIDE, 1 << ((length - 1) // most_tiles).bit_length())


def _slice_text(number: int, side: int, length: int) -> str:
    return f"{number * side}:{min((number + 1) * side, length)}"
