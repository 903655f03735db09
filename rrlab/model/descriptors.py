"""The 128 bytes of a tensor map. NVIDIA does not publish them: docs/reference/tensor-maps.md has the measurements.

Axes are in the card's order, the innermost first, unless they are a Region's.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error
from rrlab.model.contents import Bytes
from rrlab.model.memory import Allocation
from rrlab.model.regions import LaunchMemory, Region
from rrlab.numerics.formats import BF16, F16, F32, F64, S32, S64, U8, U16, U32, U64, format_of, has_format, unsigned

SIZE, ALIGNMENT = 128, 64
MOST_AXES = 5
CHUNK = 16  # bytes. Addresses, strides and the rows of a box are multiples of it, and a swizzle moves whole ones
ELEMENTS = (U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, BF16)  # by the field TYPE
FLUSHING = 8  # the TYPE whose sums flush subnormals
SWIZZLES = (0, 32, 64, 128)  # in bytes, by the field SWIZZLE, which is CUDA's and Triton's number too

_MOST_STORED = 64  # maps that are looked for behind one pointer


class Field(NamedTuple):
    """Some bits of one 64-bit word."""

    low: int
    width: int

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1


def _fields(low: int, width: int, count: int) -> tuple[Field, ...]:
    return tuple(Field(low + width * axis, width) for axis in range(count))


ADDRESS = Field(0, 64)
IS_IM2COL = Field(64, 1)
LAST_AXIS = Field(68, 3)
TYPE = Field(71, 4)
INTERLEAVE = Field(75, 2)  # in chunks
SWIZZLE = Field(77, 2)  # within 2 to this power of chunks
FILLS_NAN = Field(79, 1)
ROUNDS_TO_TF32 = Field(80, 1)
WITH_SWIZZLE = Field(86, 1)  # tensormap.replace clears it with the swizzle, and the driver never set it
STRIDES, STRIDES_ABOVE = _fields(96, 32, 4), _fields(224, 4, 4)  # in chunks, from axis 1 on: 32 bits, and 4 more
# These three hold one less than their number.
LENGTHS, STEPS, BOX = _fields(256, 32, 5), _fields(416, 3, 5), _fields(440, 8, 5)
# In im2col, these take the place of the box's outer axes.
LOWER_CORNER, UPPER_CORNER, PIXELS = Field(448, 16), Field(464, 16), Field(480, 10)
CORNER_BITS = {3: 16, 4: 8, 5: 5}  # of each axis in a corner, by rank


@dataclass(frozen=True)
class EncodedMap:
    bits: int

    @staticmethod
    def of(data: bytes | Bytes) -> "EncodedMap":
        return EncodedMap(int.from_bytes(bytes(data[:SIZE]), "little"))

    @staticmethod
    def holding(values: Mapping[Field, int]) -> "EncodedMap":
        return EncodedMap(sum((value & field.mask) << field.low for field, value in values.items()))

    def __bytes__(self) -> bytes:
        return self.bits.to_bytes(SIZE, "little")

    def __getitem__(self, field: Field) -> int:
        return self.bits >> field.low & field.mask

    @property
    def address(self) -> int:
        return self[ADDRESS]

    @property
    def element_size(self) -> int:
        return ELEMENTS[self[TYPE]].size

    @property
    def axes(self) -> list[tuple[int, int]]:
        """Each one's length, and its stride in bytes. An interleaved tensor has one more, for a group of channels."""
        size, group = self.element_size, CHUNK * self[INTERLEAVE]
        outer = [CHUNK * (self[above] << 32 | self[low]) for low, above in zip(STRIDES, STRIDES_ABOVE, strict=True)]
        axes = [(self[length] + 1, stride) for length, stride in zip(LENGTHS, [group or size, *outer], strict=True)]
        return [*([(group // size, size)] if group else []), *axes[: self[LAST_AXIS] + 1]]

    @property
    def row_size(self) -> int:
        """The bytes of the box's innermost axis, or of an interleaved group."""
        return CHUNK * self[INTERLEAVE] or (self[BOX[0]] + 1) * self.element_size

    @property
    def extent(self) -> int:
        """The bytes from the tensor's first element to the end of its last."""
        return sum((length - 1) * stride for length, stride in self.axes) + self.element_size

    @property
    def is_plausible(self) -> bool:
        """Whether the driver or tensormap.replace could have made it. Other data hardly ever pass."""
        if self[TYPE] >= len(ELEMENTS) or self[LAST_AXIS] >= MOST_AXES or self[INTERLEAVE] > 2:
            return False
        return self.address != 0 and self.address % CHUNK == self.row_size % CHUNK == 0 and self.bits & _UNUSED == 0

    @property
    def has_overlaps(self) -> bool:
        """As the axes of a broadcast or of a sliding window have."""
        return self.region("tensor", 0) is None

    def region(self, name: str, argument: int, through: int | None = None) -> Region | None:
        """Its tensor, unless its axes overlap."""
        shape, strides = zip(*reversed(self.axes), strict=True)
        steps = [stride // self.element_size for stride in strides]
        is_dense = all(step == math.prod(shape[axis + 1 :]) for axis, step in enumerate(steps))
        with suppress(Error):
            element = ELEMENTS[self[TYPE]]
            return Region(name, argument, element, shape, strides=None if is_dense else steps, through=through)
        return None


_UNUSED = EncodedMap.holding(dict.fromkeys([Field(88, 8), Field(240, 16), Field(431, 9), Field(640, 384)], -1)).bits


def tiled_fields(
    array: NDArray[Any], box: Sequence[int], steps: Sequence[int] | None, swizzle: int, fill: str, tf32: bool
) -> dict[Field, int]:
    """All but the address, as for a TensorMap. It refuses what cuTensorMapEncodeTiled does."""
    if not (1 <= array.ndim <= MOST_AXES and array.size):
        raise Error(f"it must have 1 to {MOST_AXES} dimensions, and some elements.")
    if not has_format(array.dtype):
        raise Error("its elements must be little-endian numbers.")
    element = format_of(array.dtype)
    element = element if element in ELEMENTS else unsigned(element.bits)
    *outer, inner = array.strides
    if inner != element.size or any(stride % CHUNK or stride <= 0 for stride in outer):
        raise Error(
            f"its strides are {array.strides} bytes. The last must be one element, and the others positive multiples "
            f"of {CHUNK}. Pad the rows, and pass a view without the padding."
        )
    box, steps = _per_axis("box", box, array.ndim, BOX[0]), _per_axis("steps", steps, array.ndim, STEPS[0])
    if swizzle not in SWIZZLES or fill not in ("zero", "nan"):
        raise Error(f'swizzle is one of {SWIZZLES}, and fill "zero" or "nan", not {swizzle!r} and {fill!r}.')
    if (row := box[-1] * element.size) % CHUNK or row > (swizzle or row):
        raise Error(f"a row of the box has {row} bytes. It takes a multiple of {CHUNK}, and no more than a swizzle.")
    if (fill == "nan" and not element.is_float) or (tf32 and element is not F32):
        raise Error('fill="nan" needs floats of 16 bits or more, and tf32 needs float32.')
    fields = {LAST_AXIS: array.ndim - 1, TYPE: ELEMENTS.index(element), SWIZZLE: SWIZZLES.index(swizzle)}
    fields |= {FILLS_NAN: fill == "nan", ROUNDS_TO_TF32: bool(tf32)}
    for places, numbers in ((LENGTHS, array.shape), (BOX, box), (STEPS, steps)):
        fields |= {place: number - 1 for place, number in zip(places, reversed(numbers), strict=False)}
    for low, above, stride in zip(STRIDES, STRIDES_ABOVE, reversed(outer), strict=False):
        fields[above], fields[low] = divmod(stride // CHUNK, 1 << low.width)
    return fields


def _per_axis(name: str, given: Sequence[int] | None, rank: int, field: Field) -> list[int]:
    numbers, most = [1] * rank if given is None else np.ravel(given).tolist(), field.mask + 1
    if len(numbers) != rank or not all(isinstance(each, int) and 1 <= each <= most for each in numbers):
        raise Error(f"{name} takes a whole number from 1 to {most} for each dimension, not {given!r}.")
    return numbers


def descriptors_in(data: bytes | Bytes) -> Iterator[tuple[int, EncodedMap]]:
    """What looks like a map, with its offset, which is a multiple of 16."""
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    count = max(len(words) - SIZE // 8 + 1, 0)
    likely = (words[:count:2] != 0) & (words[10:][:count:2] == 0) & (words[6:][:count:2] >> 56 != 0)
    for offset in (CHUNK * np.flatnonzero(likely)).tolist():
        if (descriptor := EncodedMap.of(data[offset : offset + SIZE])).is_plausible:
            yield offset, descriptor


def mapped_regions(launch: LaunchMemory, args: bytes, known: Sequence[Region], searches_memory: bool) -> list[Region]:
    """The tensors of the maps that are arguments, or that arguments point to, but for those that have a region."""
    found, taken = [], {region.argument for region in known}
    starts = {(each.allocation, each.start) for each in (region.place(launch) for region in known)}
    free = {offset: pointer for offset, pointer in launch.pointers.items() if offset not in taken}
    given = {offset: each for offset, each in descriptors_in(args) if offset in free}
    regions = [each.region(f"map{offset}", offset) for offset, each in given.items()]
    for offset, pointer in free.items():
        if searches_memory and offset not in given:
            regions += _stored_regions(offset, launch.allocations[pointer.allocation], pointer.delta)
    for region in filter(None, regions):
        with suppress(Error):  # a map may describe more than its kernel touches, and than there is
            placement = region.place(launch)
            if (placement.allocation, placement.start) not in starts:
                starts.add((placement.allocation, placement.start))
                found.append(region)
    return found


def _stored_regions(offset: int, allocation: Allocation, start: int) -> list[Region | None]:
    stored = b"" if allocation.problem else allocation.contents.piece(start, _MOST_STORED * SIZE)
    maps = enumerate(descriptors_in(stored))
    return [each.region(f"map{offset}_{number}", offset, through=place) for number, (place, each) in maps]
