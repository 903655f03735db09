"""A launch's allocations, pointers and grid, and mappings whose failed lookups explain themselves."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import CaptureError, Error, suggestion
from rrlab.model.contents import Bytes, Contents

Dim3 = tuple[int, int, int]

_SIZE_LIMIT = 1 << 32  # the driver takes each as an unsigned int

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class Allocation:
    """`size` bytes at the device address `base`, as they were before the launch."""

    id: int
    base: int
    size: int
    contents: Contents = field(repr=False)
    variable: str | None = None  # the name of the module's .global or .const variable that it is
    is_part: bool = False  # of one that was too large to record whole

    def __repr__(self) -> str:
        variable = f", variable={self.variable!r}" if self.variable else ""
        return f"Allocation(id={self.id}, base={self.base:#x}, size={self.size}{variable})"

    @property
    def problem(self) -> str | None:
        """Why the bytes cannot be read, or None when they can."""
        return self.contents.problem()

    def read(self) -> Bytes:
        """The bytes, read-only."""
        return self.contents.read()

    def private_copy(self) -> Bytes:
        """The bytes, writable. Of a large file, only the pages that are written take memory."""
        return self.contents.private_copy()


class Pointer(NamedTuple):
    """An argument that holds the base of an allocation plus `delta`."""

    allocation: int
    delta: int


def allocation_at(address: int, allocations: Iterable[Allocation]) -> Allocation | None:
    """An empty one is at its base, where the pointer to an empty array leads."""
    return next((each for each in allocations if 0 <= address - each.base < max(each.size, 1)), None)


def pointer_to(address: int, allocations: Iterable[Allocation]) -> Pointer | None:
    found = allocation_at(address, allocations)
    return Pointer(found.id, address - found.base) if found else None


def word_at(args: bytes, offset: int) -> int:
    """The 64-bit address or handle at an offset of the argument block."""
    return int.from_bytes(args[offset : offset + 8], "little")


def checked_geometry(grid: object, block: object, shared: object) -> tuple[Dim3, Dim3, int]:
    """The grid and the block padded to three dimensions, and the bytes of dynamic shared memory."""
    if not isinstance(shared, int | np.integer) or not 0 <= shared < _SIZE_LIMIT:
        raise Error(f"shared must be a number of bytes, not {shared!r}.")
    return _dim3("grid", grid), _dim3("block", block), int(shared)


def checked_cluster(cluster: object) -> Dim3 | None:
    """The blocks of a cluster, padded to three dimensions."""
    return None if cluster is None else _dim3("cluster", cluster)


def _dim3(name: str, value: object) -> Dim3:
    sizes: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, int | np.integer) and 0 < size < _SIZE_LIMIT for size in sizes
    ):
        raise Error(f"{name} must be 1 to 3 positive 32-bit integers, not {value!r}.")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z


def block_numbers(grid: Dim3, blocks: Iterable[Sequence[int]]) -> NDArray[np.int64]:
    """The linear numbers of blocks given by their coordinates, in rising order and each once."""
    numbers = set()
    for block in blocks if isinstance(blocks, Iterable) else [blocks]:
        indices: list[Any] = list(block) if isinstance(block, Iterable) else []
        if not 1 <= len(indices) <= 3 or not all(isinstance(index, int | np.integer) for index in indices):
            raise Error(f"blocks takes a list of (x, y) or (x, y, z) tuples, and {block!r} is not one.")
        x, y, z = (*map(int, indices), 0, 0)[:3]
        if not all(0 <= index < size for index, size in zip((x, y, z), grid, strict=True)):
            raise Error(f"Block {(x, y, z)} is outside the grid of {' x '.join(map(str, grid))} blocks.")
        numbers.add(x + grid[0] * (y + grid[1] * z))
    if not numbers:
        raise Error("blocks is empty. Leave it out to take the whole grid.")
    return np.array(sorted(numbers), np.int64)


class NotFoundError(CaptureError, KeyError):
    """A failed lookup. It is a KeyError too, so that `get` works."""


class Lookup(Mapping[K, V]):
    """A mapping of `noun`s. `absent` gives the reason for keys that one would expect and that are not there."""

    def __init__(self, noun: str, items: Mapping[K, V], absent: Mapping[K, str] | None = None) -> None:
        self._noun = noun
        self._items = items
        self._absent = absent or {}

    def __getitem__(self, key: K) -> V:
        if key in self._items:
            return self._items[key]
        if key in self._absent:
            raise NotFoundError(self._absent[key])
        near = suggestion(key, map(str, self)) if isinstance(key, str) else ""
        known = ", ".join(map(repr, self)) or "none"
        raise NotFoundError(f"There is no {self._noun} {key!r}.{near} There are: {known}.")

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


class OnDemand(Mapping[K, V]):
    """A mapping that calls a reader at each lookup, so that it keeps no data and no open file."""

    def __init__(self, readers: Mapping[K, Callable[[], V]]) -> None:
        self._readers = readers

    def __getitem__(self, key: K) -> V:
        return self._readers[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._readers

    def __iter__(self) -> Iterator[K]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: <read on demand>" for key in self) + "}"
