"""The sizes of a launch's grid and blocks."""

from collections.abc import Iterable
from typing import Any

import numpy as np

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
