"""Textures and surfaces, as the handler of an instruction sees them.

A handle leads to an IMAGE record. What depends on the image's format and sampler is in routines that are compiled for
them, so that a handler serves every image and stays small. The two trade operands and results through a buffer of
slots, each with a word for every lane.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rrlab.machine.access import for_all_lanes
from rrlab.machine.state import LANES, Fault, Use
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics import lanes
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Record, Value, repeat, trailing_zeros, when

SURFACE_ADDRESSES = 1 << 62  # surfaces are segments from here on, so that their accesses are checked and logged


SLOTS = 6
IMAGE = np.dtype(
    [
        *((name, np.uint64) for name in ("handle", "host", "address", "pitch")),
        ("routines", np.uint64, Use.RAW),
        ("allows", np.int32),  # a bit for each Use
        *((name, np.int32) for name in ("width", "height", "texel_size", "is_signed")),
    ],
    align=True,
)


@contextmanager
def each_image(warp: Warp, handles: Value, use: Use) -> Iterator[tuple[Warp, Record]]:
    """Loop over the images of the running lanes, with the part of the warp that names each. Handle 0 is skipped."""
    handles = for_all_lanes(handles.to(U64))
    each, left = Buffer.holding(handles), Cell(warp.mask & mask_of(handles != 0))
    with repeat(lambda: left.value != 0):
        lane = trailing_zeros(left.value)
        part = with_lanes(warp, mask_of(handles == each[lane]) & left.value)
        at = Cell(warp.field("images"))  # the table ends with a record that allows nothing
        with repeat(lambda: _is_another(Record(at.value, IMAGE), each[lane], use)):
            at.value += IMAGE.itemsize
        image = Record(at.value, IMAGE)
        with when(image["allows"] == 0, likely=False):
            warp.describe_fault(Fault.BAD_IMAGE, lane, each[lane], use)
            warp.fail()
        yield part, image
        left.value &= ~part.mask


def with_lanes(warp: Warp, mask: Value) -> Warp:
    part = copy.copy(warp)
    part.mask = mask
    return part


def call_routine(warp: Warp, image: Record, use: Use, operands: Sequence[Value]) -> Buffer:
    """The slots afterwards."""
    slots = lanes.scratch(U32, SLOTS * LANES)
    for number, operand in enumerate(operands):
        slots[number * LANES] = operand
    routine = Buffer(image.at("routines"), U64)[use]
    warp.events.value |= lanes.call(routine, warp.block.address, image.address, slots.address, warp.mask)
    return slots


def _is_another(image: Record, handle: Value, use: Use) -> Value:
    return (image["allows"] != 0) & ((image["handle"] != handle) | (image["allows"] & 1 << use == 0))
