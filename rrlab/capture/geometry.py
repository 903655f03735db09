"""The sizes of a launch's grid and blocks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error

Dim3 = tuple[int, int, int]

_LIMIT = 1 << 32  # the driver takes each as an unsigned int


def checked_geometry(grid: object, block: object, shared: object) -> tuple[Dim3, Dim3, int]:
    """The grid and the block padded to three dimensions, and the bytes of dynamic shared memory."""
    if not isinstance(shared, int | np.integer) or not 0 <= shared < _LIMIT:
        raise Error(f"shared must be a number of bytes, not {shared!r}.")
    return _dim3("grid", grid), _dim3("block", block), int(shared)


def _dim3(name: str, value: object) -> Dim3:
    sizes: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, int | np.integer) and 0 < size < _LIMIT for size in sizes):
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
