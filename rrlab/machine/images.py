"""Textures and surfaces, as the handler of an instruction sees them.

A handle leads to an IMAGE record. What depends on the image's format and sampler is in routines that are compiled for
them, so that a handler serves every image and stays small. The two trade operands and results through a buffer of
slots, each with a word for every lane.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rrlab.machine import access
from rrlab.machine.state import LANES, Fault, Use
from rrlab.machine.warp import Warp, for_all_lanes, mask_of
from rrlab.model.images import GEOMETRIES
from rrlab.numerics import lanes
from rrlab.numerics.formats import F32, F64, S32, U32, U64, Format, unsigned
from rrlab.numerics.lanes import (
    Buffer,
    Cell,
    Record,
    Routine,
    Value,
    constant,
    loop,
    minimum,
    repeat,
    trailing_zeros,
    when,
    where,
)
from rrlab.numerics.profiles import Profile
from rrlab.numerics.sampler import Sampler
from rrlab.numerics.texels import Axis, Blend, Channel, coordinate_steps, decode, encode, extract, gathered

SURFACE_ADDRESSES = 1 << 62  # surfaces are segments from here on, so that their accesses are checked and logged


SLOTS = 7
IMAGE = np.dtype(
    [
        *((name, np.uint64) for name in ("handle", "host", "address", "pitch")),
        ("routines", np.uint64, Use.RAW),
        ("allows", np.int32),  # a bit for each Use
        *((name, np.int32) for name in ("width", "height", "depth", "geometry", "texel_size", "is_signed")),
    ],
    align=True,
)
Channels = tuple[Channel, ...]  # of a texel, from its low bits up
_GATHER_ORDER = (2, 3, 1, 0)


def geometry_number(geometry: str) -> int:
    """Of an image or an instruction. Those without a depth count as one."""
    return list(GEOMETRIES).index("2d" if geometry in ("1d", "linear") else geometry)


@contextmanager
def each_image(warp: Warp, handles: Value, use: Use, geometry: str | None = None) -> Iterator[tuple[Warp, Record]]:
    """Loop over the images of the running lanes, with the part of the warp that names each. Handle 0 is skipped.

    An image that lacks the `geometry` is a fault.
    """
    handles = for_all_lanes(handles.to(U64))
    each, left = Buffer.holding(handles), Cell(warp.mask & mask_of(handles != 0))
    with repeat(lambda: left.value != 0):
        lane = trailing_zeros(left.value)
        part = warp.only(mask_of(handles == each[lane]) & left.value)
        at = Cell(warp.field("images"))  # the table ends with a record that allows nothing
        with repeat(lambda: _is_another(Record(at.value, IMAGE), each[lane], use)):
            at.value += IMAGE.itemsize
        image = Record(at.value, IMAGE)
        with when(image["allows"] == 0, likely=False):
            warp.describe_fault(Fault.BAD_IMAGE, lane, each[lane], use)
            warp.fail()
        if geometry:
            with when(image["geometry"] != geometry_number(geometry), likely=False):
                warp.describe_fault(Fault.WRONG_GEOMETRY, lane, each[lane], geometry_number(geometry))
                warp.fail()
        yield part, image
        left.value &= ~part.mask


def call_routine(warp: Warp, image: Record, use: Use, operands: Sequence[Value]) -> Buffer:
    """The slots afterwards."""
    slots = _slots_with(operands)
    routine = Buffer(image.at("routines"), U64)[use]
    warp.events.value |= lanes.call(routine, warp.block.address, image.address, slots.address, warp.mask)
    return slots


def read_texels(
    image: Record,
    use: Use,
    geometry: str,
    channels: Channels,
    sampler: Sampler | None,
    profile: Profile,
    operands: Sequence[Value],
) -> list[Value]:
    """The four results of a routine, computed in place by an instruction that knows the format and the sampler."""
    slots = _slots_with(operands)
    _Texels(image, slots, channels, profile, geometry).read(use, sampler)
    return [slots.read(number * LANES, LANES) for number in range(4)]


def load_texels(warp: Warp, addresses: Value, channels: Channels) -> list[Value]:
    """The channels of a surface's texels, through an access that is checked and logged."""
    widths = [channel.element.bits for channel in channels]
    words = access.load(warp, None, addresses, unsigned(min(sum(widths), 32)), -(-sum(widths) // 32))
    starts = zip(channels, itertools.accumulate(widths, initial=0), strict=False)
    return [decode(extract(words[bit // 32].to(U32), bit % 32, channel), channel) for channel, bit in starts]


def store_texels(
    warp: Warp, addresses: Value, image: Record, channels: Channels, profile: Profile, values: Sequence[Value]
) -> None:
    padding = [constant(0, U32, LANES)] * (4 - len(values))
    _Texels(image, _slots_with([*values, *padding, addresses]), channels, profile).store(warp)


def _slots_with(operands: Sequence[Value]) -> Buffer:
    slots = lanes.scratch(U32, SLOTS * LANES)
    for number, operand in enumerate(operands):
        slots[number * LANES] = operand
    return slots


def _is_another(image: Record, handle: Value, use: Use) -> Value:
    return (image["allows"] != 0) & ((image["handle"] != handle) | (image["allows"] & 1 << use == 0))


@functools.lru_cache(maxsize=1024)
def image_routine(use: Use, geometry: str, channels: Channels, sampler: Sampler | None, profile: Profile) -> Routine:
    """Only sampling and gathering have a sampler."""

    def routine(block: Value, image: Value, slots: Value, mask: Value) -> Value:
        warp = Warp(block, constant(0, U64), mask, mask)
        texels = _Texels(Record(image, IMAGE), Buffer(slots, U32), channels, profile, geometry)
        if use is Use.STORE:
            texels.store(warp)
        else:
            texels.read(use, sampler)
        return warp.events.value

    return Routine(routine, [U64, U64, U64, U32])


@dataclass(frozen=True, eq=False)
class _Texels:
    image: Record
    slots: Buffer
    channels: Channels
    profile: Profile
    geometry: str = "2d"  # a store needs none

    def store(self, warp: Warp) -> None:
        word = unsigned(min(8 * self._size, 32))
        words = self._packed(self._encoded([self._slot(number, U32) for number in range(4)]))
        access.store(warp, None, lanes.load(self.slots.at(4 * LANES), U64, LANES), [each.to(word) for each in words])

    def read(self, use: Use, sampler: Sampler | None) -> None:
        if sampler is None:
            self.fetch()
        elif use is Use.SAMPLE and sampler.filter == "point":
            self.sample_nearest(sampler)
        else:
            self.sample_around(sampler, gather=use is Use.GATHER)

    def fetch(self) -> None:
        x, y, z = (self._slot(number, U32) for number in range(3))
        outside = (x >= self.image["width"].bits) | (y >= self.image["height"].bits) | (z >= self.image["depth"].bits)
        self._decode(self._load([where(outside, 0, x)], [where(outside, 0, self._row(y, z))], [outside], None))

    def sample_nearest(self, sampler: Sampler) -> None:
        indices = [[axis.texel(axis.nearest(*operands))] for axis, *operands in self._axes(sampler)]
        self._decode(self._load_grid(indices, sampler))

    def sample_around(self, sampler: Sampler, gather: bool) -> None:
        indices, fractions = [], []
        for axis, coordinate, offset in self._axes(sampler):
            first, fraction = axis.between(coordinate, offset, gather)
            indices.append([axis.texel(first), axis.texel(first + 1)])
            fractions.append(fraction)
        words = self._load_grid(indices, sampler)
        blend = Blend(fractions, self.profile)
        self._clear_results()
        for channel, numbers in self._alike():
            with loop(len(numbers)) as step:
                number = step.to(U32) + numbers.start
                codes = self._codes(words, 1 << len(fractions), number, channel)
                if not gather:
                    self.slots[number * LANES] = blend.of(codes, channel)
                    continue
                with when(number == self.slots[6 * LANES]):
                    for slot, corner in enumerate(_GATHER_ORDER):
                        self.slots[slot * LANES] = gathered(codes[corner], channel, self.profile)

    @property
    def _size(self) -> int:
        return sum(channel.element.bits for channel in self.channels) // 8

    def _slot(self, number: int, element: Format) -> Value:
        return self.slots.read(number * LANES, LANES).view(element)

    def _row(self, y: Value, z: Value) -> Value:
        return y.bits if geometry_number(self.geometry) == 0 else z.bits * self.image["height"].bits + y.bits

    def _axes(self, sampler: Sampler) -> Iterator[tuple[Axis, Value, Value]]:
        """Each with its coordinates and their offsets. Layers are no axis."""
        sides = [self.image[side].to(F64) for side in ("width", "height", "depth")]
        sizes, steps = sides if self.geometry == "3d" else sides[:2], coordinate_steps(self.geometry, *sides)
        modes = (sampler.address[0], "clamp") if self.geometry == "a1d" else sampler.address_by_axis
        for number, (size, address) in enumerate(zip(sizes, modes, strict=False)):
            axis = Axis(size, steps, address, sampler.normalized_coordinates, self.profile)
            yield axis, self._slot(number, F32), self._slot(number + 3, S32).to(F64)

    def _load_grid(self, indices: Sequence[Sequence[tuple[Value, Value | None]]], sampler: Sampler) -> Buffer:
        if self.geometry != "3d":
            indices = [*indices, [(minimum(self._slot(2, U32), self.image["depth"].bits - 1), None)]]
        columns, rows, borders = [], [], []
        for (z, beyond_z), (y, beyond_y), (x, beyond_x) in itertools.product(*reversed(indices)):
            columns.append(x)
            rows.append(self._row(y, z))
            if beyond := [each for each in (beyond_x, beyond_y, beyond_z) if each is not None]:
                borders.append(functools.reduce(operator.or_, beyond))
        return self._load(columns, rows, borders, sampler.border)

    def _load(
        self, columns: list[Value], rows: list[Value], borders: list[Value], colour: Sequence[float] | None
    ) -> Buffer:
        """[word of a texel][tap][lane]. Every column and row is inside the image, in idle lanes too."""
        host, pitch, size = self.image["host"], self.image["pitch"], self._size
        hosts = [host + y.bits.to(U64) * pitch + x.bits.to(U64) * size for x, y in zip(columns, rows, strict=True)]
        if borders:
            values = [constant(each, F32, 1).bits for each in colour or (0,) * 4]
            is_integer = self.channels[0].is_integer  # then the low bits count, and nothing is clamped
            border = Buffer.holding(*self._packed(values if is_integer else self._encoded(values)))
            hosts = [where(beyond, border.address, each) for beyond, each in zip(borders, hosts, strict=True)]
        count, word = len(hosts) * LANES, unsigned(min(8 * size, 32))
        each, words = Buffer.holding(*hosts), lanes.scratch(U32, count * size // word.size)
        with loop(count, 4) as first:
            for index in (first + step for step in range(4)):
                texel = Buffer(each[index], word)
                for number in range(size // word.size):
                    words[index + number * count] = texel[number].to(U32)
        return words

    def _alike(self) -> Iterator[tuple[Channel, range]]:
        """Runs of channels that one loop can serve."""
        start = 0
        for channel, run in itertools.groupby(self.channels):
            yield channel, (numbers := range(start, start + len(list(run))))
            start = numbers.stop

    def _codes(self, words: Buffer, taps: int, number: Value, channel: Channel) -> list[Value]:
        bit = number * self.channels[0].element.bits  # only a last channel can have another width
        first = (bit >> 5) * taps
        return [extract(words.read((first + tap) * LANES, LANES), bit & 31, channel) for tap in range(taps)]

    def _decode(self, words: Buffer) -> None:
        self._clear_results()
        for channel, numbers in self._alike():
            with loop(len(numbers)) as step:
                number = step.to(U32) + numbers.start
                self.slots[number * LANES] = decode(self._codes(words, 1, number, channel)[0], channel)

    def _clear_results(self) -> None:
        for number in range(4):
            self.slots[number * LANES] = constant(0, U32, LANES)

    def _encoded(self, values: Sequence[Value]) -> list[Value]:
        return [encode(value, each, self.profile).bits for each, value in zip(self.channels, values, strict=False)]

    def _packed(self, codes: Sequence[Value]) -> list[Value]:
        """The u32 words of texels with these codes."""
        words, bit = [codes[0].like(0)] * -(-self._size // 4), 0
        for channel, code in zip(self.channels, codes, strict=False):
            words[bit // 32] |= (code & (1 << channel.element.bits) - 1) << bit % 32
            bit += channel.element.bits
        return words
