"""Regions: the tensors inside allocations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rrlab.errors import Error
from rrlab.model.contents import Bytes
from rrlab.model.memory import Allocation, Pointer, pointer_to, word_at
from rrlab.numerics.formats import FORMATS, Format, dtype_of, format_of
from rrlab.text import printable_line

_MOST_DIMENSIONS = 16
_MOST_ELEMENTS = 1 << 56
_LONGEST_UNUSED = 1 << 24  # beside a length of 0, no allocation bounds the others


class LaunchMemory(Protocol):
    """What placing a region needs of a launch."""

    @property
    def kernel(self) -> str: ...
    @property
    def allocations(self) -> Mapping[int, Allocation]: ...
    @property
    def pointers(self) -> Mapping[int, Pointer]: ...


class _Axis(NamedTuple):
    """A dimension as it lies in memory. Planes make two of these from the last dimension."""

    length: int
    stride: int  # in bytes


@dataclass(frozen=True, init=False)
class Region:
    """A tensor that starts `offset` bytes after where the argument at offset `argument` points.

    Elements are in C order, unless one of these is given:

    - `strides`: the step of each dimension, in elements.
    - `planes`: the last dimension is cut into groups of this many, and each group is stored as a whole tensor.

    With `through`, the argument points to a table, which holds the tensor's address that many bytes on.
    """

    name: str
    argument: int
    dtype: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    offset: int
    strides: tuple[int, ...] | None
    planes: int | None
    through: int | None

    def __init__(
        self,
        name: str,
        argument: int,
        dtype: Format | DTypeLike,
        shape: int | Sequence[int],
        dims: Sequence[str] | None = None,
        *,
        offset: int = 0,
        strides: Sequence[int] | None = None,
        planes: int | None = None,
        through: int | None = None,
    ) -> None:
        try:
            lengths = _counts("shape", shape)
            vars(self).update(
                name=name,
                argument=_count("argument", argument),
                dtype=format_of(dtype).name,
                shape=lengths,
                dims=_dimension_names(dims, len(lengths)),
                offset=_count("offset", offset),
                strides=None if strides is None else _counts("strides", strides),
                planes=None if planes is None else _count("planes", planes),
                through=None if through is None else _count("through", through),
            )
            self._check_layout()
        except Error as error:
            raise Error(f"Region {name!r}: {error}") from None

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    def place(self, launch: LaunchMemory) -> Placement:
        """Find the region in a launch's memory, and check that it fits there."""
        if self.argument not in launch.pointers:
            raise Error(
                f"Region {self.name!r}: the argument at offset {self.argument} of {launch.kernel} does not point to "
                f"captured memory. The pointers are at: {', '.join(map(str, launch.pointers)) or 'none'}."
            )
        allocation, delta = launch.pointers[self.argument]
        if self.through is not None:
            allocation, delta = self._stored_pointer(launch, launch.allocations[allocation], delta + self.through)
        placement = Placement(self, allocation, delta + self.offset)
        if placement.stop > (size := launch.allocations[allocation].size):
            raise Error(
                f"Region {self.name!r}, {self.dtype} of shape {self.shape}, takes bytes {placement.start:,} to "
                f"{placement.stop:,} of alloc {allocation}, which has {size:,}."
            )
        return placement

    def _stored_pointer(self, launch: LaunchMemory, table: Allocation, start: int) -> Pointer:
        address = word_at(table.contents.piece(start, 8), 0)
        if (pointer := pointer_to(address, launch.allocations.values())) is None:
            raise Error(
                f"Region {self.name!r}: byte {start:,} of alloc {table.id} holds {address:#x}, which does not point "
                "to captured memory."
            )
        return pointer

    def _check_layout(self) -> None:
        if not self.name or not _is_text(self.name):
            raise Error("its name must be printable text.")
        if not 1 <= len(self.shape) <= _MOST_DIMENSIONS:
            raise Error(f"shape must have 1 to {_MOST_DIMENSIONS} dimensions.")
        others = [length for length in (*self.shape, self.planes) if length]
        if 0 in self.shape and (max(self.shape) > _LONGEST_UNUSED or math.prod(others) > _MOST_ELEMENTS):
            raise Error(f"the shape {self.shape} has no element, and its other lengths are too large.")
        if self.planes is not None and self.strides is not None:
            raise Error("give strides or planes, not both.")
        if self.planes is not None and (self.planes == 0 or self.shape[-1] % self.planes):
            raise Error(f"the last dimension, {self.shape[-1]}, is not a whole number of planes of {self.planes}.")
        if self.strides is None:
            return
        if len(self.strides) != len(self.shape):
            raise Error(f"there are {len(self.strides)} strides for {len(self.shape)} dimensions.")
        covered = self.format.size
        for length, stride in sorted(_axes(self), key=lambda axis: axis.stride):
            if length > 1 and stride < covered:
                raise Error(f"strides {self.strides} make dimensions overlap or interleave, which is not implemented.")
            covered += (length - 1) * stride


class RegionRule(Protocol):
    """A region whose sizes are among a launch's arguments."""

    def apply(self, args: bytes) -> Region: ...


RegionFinder: TypeAlias = Callable[[str, bytes], Sequence[Region]]  # from a kernel's name and its arguments


@dataclass(frozen=True)
class Placement:
    """A region at its place in one allocation. Byte offsets count from the start of the allocation."""

    region: Region
    allocation: int
    start: int

    @property
    def stop(self) -> int:
        """The offset after the last element."""
        if 0 in self.region.shape:
            return self.start
        return self.start + sum((length - 1) * step for length, step in _axes(self.region)) + self.region.format.size

    def read(self, buffer: Bytes) -> NDArray[Any]:
        """The stored elements, in the region's shape. Only planes need a copy."""
        return self._window(buffer).reshape(self.region.shape)

    def write(self, buffer: Bytes, stored: NDArray[Any]) -> None:
        window = self._window(buffer)
        window[...] = stored.reshape(window.shape)

    def offsets(self, index: Sequence[ArrayLike]) -> NDArray[np.int64]:
        """The byte offsets of elements, from one integer or array for each dimension."""
        axes = _axes(self.region)
        try:
            flat = np.ravel_multi_index(tuple(np.asarray(each) for each in index), self.region.shape)
        except ValueError:
            raise Error(f"Region {self.region.name!r} of shape {self.region.shape} has no element {index}.") from None
        positions = np.unravel_index(flat, [axis.length for axis in axes])
        steps = (position * axis.stride for position, axis in zip(positions, axes, strict=True))
        return np.asarray(self.start + sum(steps), np.int64)

    def elements(self, offsets: ArrayLike) -> NDArray[np.int64]:
        """The element that holds the byte at each offset, or -1. `np.unravel_index` turns these into indices."""
        axes = _axes(self.region)
        weights = [axis.stride for axis in _c_order([axis.length for axis in axes], 1)]
        rest = np.asarray(offsets, np.int64) - self.start
        inside = (rest >= 0) & (rest < self.stop - self.start)
        flat = np.zeros_like(rest)
        for (length, stride), weight in sorted(zip(axes, weights, strict=True), key=lambda pair: -pair[0].stride):
            if length > 1 and stride:
                position, rest = np.divmod(rest, stride)
                inside = inside & (position < length)
                flat = flat + position * weight
        return np.where(inside & (rest < self.region.format.size), flat, -1)

    def _window(self, buffer: Bytes) -> NDArray[Any]:
        lengths, strides = zip(*_axes(self.region), strict=True)
        return np.ndarray(lengths, dtype_of(self.region.format), buffer, self.start, strides)


def _axes(region: Region) -> list[_Axis]:
    if region.planes:
        *outer, channels = region.shape
        plane, *inner = _c_order((channels // region.planes, *outer, region.planes), region.format.size)
        return [*inner[:-1], plane, inner[-1]]
    if region.strides is None:
        return _c_order(region.shape, region.format.size)
    return [_Axis(length, step * region.format.size) for length, step in zip(region.shape, region.strides, strict=True)]


def _c_order(shape: Sequence[int], element_size: int) -> list[_Axis]:
    return [_Axis(length, math.prod(shape[axis + 1 :]) * element_size) for axis, length in enumerate(shape)]


def _count(field: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value < _MOST_ELEMENTS:
        raise Error(f"{field} takes whole numbers from 0 to 2^56, not {value!r}.")
    return int(value)


def _counts(field: str, values: object) -> tuple[int, ...]:
    return tuple(_count(field, value) for value in (values if isinstance(values, Iterable) else [values]))


def _is_text(name: object) -> bool:
    return isinstance(name, str) and printable_line(name) == name


def _dimension_names(dims: object, count: int) -> tuple[str, ...]:
    if dims is None:
        return tuple(f"dim_{axis}" for axis in range(count))
    names = tuple(dims) if isinstance(dims, list | tuple) else (dims,)
    if not all(map(_is_text, names)) or not len(set(names)) == len(names) == count:
        raise Error(f"dims must be {count} different names, not {dims!r}.")
    return names
