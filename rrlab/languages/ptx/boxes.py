"""The box that a tensor copy moves: a map as native code reads it, and the walk over the box's rows.

A *row* is a run of bytes in global memory: the box's innermost axis, the channels of a pixel, or an interleaved group.
In shared memory the rows follow each other, each `pitch` bytes, and then the swizzle moves their chunks.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from rrlab.model import descriptors as layout
from rrlab.model.descriptors import CHUNK, Field
from rrlab.numerics.formats import PRED, S64, U64
from rrlab.numerics.lanes import Buffer, Cell, Value, clamp, constant, lookup, loop, maximum, where

Number = TypeVar("Number", int, Value)

_SIZES = np.resize(np.array([each.size for each in layout.ELEMENTS], np.uint8), layout.TYPE.mask + 1)


class MapFields:
    """Each field is an s64."""

    def __init__(self, stored: Buffer) -> None:
        self._words = stored.read(0, layout.SIZE // 2).view(U64)

    def __getitem__(self, field: Field) -> Value:
        return (self._words[field.low // 64] >> field.low % 64 & field.mask).signed

    def stride(self, axis: int) -> Value:
        return CHUNK * (self[layout.STRIDES_ABOVE[axis - 1]] << 32 | self[layout.STRIDES[axis - 1]])

    def corner(self, field: Field, axis: int, rank: int) -> Value:
        bits = layout.CORNER_BITS[rank]
        return self[field] << 64 - bits * (axis + 1) >> 64 - bits


class _Course(NamedTuple):
    """How the walk goes along one axis. On reaching `stop` it goes back to `restart`, and the next axis steps on."""

    start: Value
    restart: Value
    stop: Value
    step: Value
    shift: Value  # from a position to its coordinate


class BoxRow(NamedTuple):
    """Its bytes from `first` on, `size` of them, are inside the tensor, and start at `address`. All are u64."""

    number: Value
    address: Value
    first: Value
    size: Value


class Box:
    """`at` are the coordinates of its first element. Only im2col has `offsets`, one for each spatial axis.

    An interleaved tensor, such as NC/8HWC8, has its channels in the last axis but one, and a box takes one group.
    """

    def __init__(self, fields: MapFields, at: Sequence[Value], offsets: Sequence[Value] | None) -> None:
        self.fields, self._at = fields, at
        element_size, group = lookup(_SIZES, fields[layout.TYPE]).to(S64), CHUNK * fields[layout.INTERLEAVE]
        self._is_interleaved = group != 0
        self._strides = [group, *map(fields.stride, range(1, len(at)))]
        self._lengths = [fields[each] + 1 for each in layout.LENGTHS[: len(at)]]
        # In bytes: where a row of the box starts in one of the tensor, and the sizes of both.
        self.start = where(self._is_interleaved, 0, at[0] * element_size)
        self.row_size = where(self._is_interleaved, group, (fields[layout.BOX[0]] + 1) * element_size).bits
        self._width = where(self._is_interleaved, group, self._lengths[0] * element_size)
        self._last_chunk = ((1 << fields[layout.SWIZZLE]) - 1).bits  # of a swizzled span
        span = CHUNK * (self._last_chunk + 1)
        self.pitch = where(self._is_interleaved | (span == CHUNK), self.row_size, span)
        self.starts_outside = self.has_padding = constant(0, PRED)
        if offsets is None:
            self._courses = [self._tiled(axis) for axis in range(len(at))]
            counts = ((each.stop - each.start - 1) / each.step + 1 for each in self._courses)
            self.rows = functools.reduce(operator.mul, counts).bits
        else:
            self._courses = [self._im2col(axis, offsets) for axis in range(len(at))]
            self.rows = (fields[layout.PIXELS] + 1).bits
        self.tile_size = self.rows * self.pitch + (span - 1) & -span

    @property
    def is_malformed(self) -> Value:
        fields = self.fields
        is_unknown = (fields[layout.TYPE] >= len(layout.ELEMENTS)) | (fields[layout.INTERLEAVE] > 2)
        is_unaligned = (fields[layout.ADDRESS].bits | self.row_size) % CHUNK != 0
        lacks_axes = self._is_interleaved & (fields[layout.LAST_AXIS] < 2)
        return is_unknown | is_unaligned | lacks_axes | (self.row_size > self.pitch)

    @property
    def longest(self) -> Value:
        return functools.reduce(maximum, self._lengths)

    def swizzled(self, address: Value) -> Value:
        return swizzled(address, self._last_chunk)

    @contextmanager
    def each_row(self) -> Iterator[BoxRow]:
        """Addresses wrap around, which Triton's ragged tensors count on."""
        size = self.row_size.signed
        first, last = clamp(-self.start, 0, size), clamp(self._width - self.start, 0, size)
        positions = [Cell(each.start) for each in self._courses]
        with loop(self.rows) as number:
            address, is_inside = self.fields[layout.ADDRESS] + self.start + first, constant(1, PRED)
            for axis, (course, position) in enumerate(zip(self._courses, positions, strict=True)):
                coordinate = position.value + course.shift
                address += coordinate * self._strides[axis]
                is_inside &= coordinate.bits < self._lengths[axis].bits
            yield BoxRow(number, address.bits, first.bits, where(is_inside, last - first, 0).bits)
            moves = constant(1, PRED)
            for course, position in zip(self._courses, positions, strict=True):
                following = where(moves, position.value + course.step, position.value)
                moves &= following >= course.stop
                position.value = where(moves, course.restart, following)

    def _tiled(self, axis: int) -> _Course:
        start, step = self._at[axis], self.fields[layout.STEPS[axis]] + 1
        course = _Course(start, start, start + self.fields[layout.BOX[axis]] + 1, step, start.like(0))
        if axis == 0:
            return self._either(course, _staying(start.like(0)))
        return self._either(_staying(start), course) if axis == len(self._at) - 2 else course

    def _im2col(self, axis: int, offsets: Sequence[Value]) -> _Course:
        """The spatial axes go round within the corners, and the images go on without end."""
        start, step, rank = self._at[axis], self.fields[layout.STEPS[axis]] + 1, len(self._at)
        if axis == rank - 1:
            return _Course(start, start, start.like(S64.highest), step, start.like(0))

        def spatial(number: int, applies: Value) -> _Course:
            lower, upper = (
                self.fields.corner(each, number, rank) for each in (layout.LOWER_CORNER, layout.UPPER_CORNER)
            )
            stop = self._lengths[axis] + upper
            self.starts_outside |= applies & ((start < lower) | (start >= stop))
            self.has_padding |= (lower < 0) | (upper > 0)
            return _Course(start, lower, stop, step, offsets[number])

        interleaved = spatial(axis, self._is_interleaved) if axis < rank - 2 else _staying(start)
        return self._either(interleaved, spatial(axis - 1, ~self._is_interleaved) if axis else _staying(start.like(0)))

    def _either(self, interleaved: _Course, plain: _Course) -> _Course:
        return _Course(*(where(self._is_interleaved, *pair) for pair in zip(interleaved, plain, strict=True)))


def _staying(position: Value) -> _Course:
    return _Course(position, position, position + 1, position.like(1), position.like(0))


def swizzled(address: Number, last_chunk: Number) -> Number:
    """Where a byte of shared memory goes: its chunk is exchanged within its row, by which 128 bytes it is in."""
    return address ^ (address >> 7 & last_chunk) * CHUNK
