"""suld, sust and sured. The x of a .b form counts bytes, and that of a .p form texels."""

import functools

from rrlab.languages.ptx.declare import Modifiers, Trait, having, instruction
from rrlab.languages.ptx.instructions.atomic import combine
from rrlab.languages.ptx.instructions.texture import x_and_y
from rrlab.machine import access
from rrlab.machine.effects import (
    Effects,
    Strength,
)
from rrlab.machine.images import call_routine, each_image, with_lanes
from rrlab.machine.operations.memory import loaded, stored, stored_as_texel, updated
from rrlab.machine.program import require
from rrlab.machine.state import LANES, Event, Fault, Use
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import PRED, S32, U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Record, Value, clamp, constant, trailing_zeros, when, where
from rrlab.numerics.profiles import Aspect

_CHOICES = {"geometry": "1d 2d", "mode": "trap clamp zero", "vector": "v2 v4"}
_RAW = "b8 b16 b32 b64"


@instruction(
    "suld.b.geometry{.ca,.cg,.cs,.cv}{.vector}.type.mode {d}, [a], {b}:s32", Trait.LOOSE, type=_RAW, **_CHOICES
)
@having(Effects(loaded, ("b",), reads=True, image=Use.RAW))
def suld(op: Modifiers, warp: Warp, a: Value, b: list[Value]) -> list[Value]:
    element, count = op.element(), _count(op)
    results = [Cell(constant(0, element, LANES)) for _ in range(count)]
    with each_image(warp, a, Use.RAW) as (part, image):
        part, address = _locate(op, part, image, b, constant(element.size * count, S32))
        for result, value in zip(results, access.load(part, None, address, element, count), strict=True):
            result.value |= value
    return [result.value for result in results]


@instruction(
    "sust.b.geometry{.wb,.cg,.cs,.wt}{.vector}.type.mode [a], {b}:s32, {c}", Trait.LOOSE, type=_RAW, **_CHOICES
)
@having(Effects(lambda run: stored(run, "c"), ("b",), writes=True, image=Use.RAW))
def sust(op: Modifiers, warp: Warp, a: Value, b: list[Value], c: list[Value]) -> None:
    require(len(c) == _count(op), f"it cannot take {len(c)} values")
    with each_image(warp, a, Use.RAW) as (part, image):
        part, address = _locate(op, part, image, b, constant(op.element().size * len(c), S32))
        access.store(part, None, address, c)


@instruction("sust.p.geometry{.wb,.cg,.cs,.wt}{.vector}.b32.mode [a], {b}:s32, {c}", Aspect.STORES, **_CHOICES)
@having(Effects(stored_as_texel, ("b",), writes=True, image=Use.STORE))
def formatted_sust(op: Modifiers, warp: Warp, a: Value, b: list[Value], c: list[Value]) -> None:
    """Convert to the surface's format, and store a whole texel."""
    require(len(c) == _count(op), f"it cannot take {len(c)} values")
    with each_image(warp, a, Use.STORE) as (part, image):
        part, address = _locate(op, part, image, b, image["texel_size"])
        call_routine(part, image, Use.STORE, [*c, *[constant(0, U32, LANES)] * (4 - len(c)), address])


@instruction("sured.b.operation.geometry.type.mode [a], {b}:s32, c", operation="and or", type="b32", **_CHOICES)
@instruction(
    "sured.b.operation.geometry.type.mode [a], {b}:s32, c", operation="add min max", type="u32 s32 u64 s64", **_CHOICES
)
@instruction(
    "sured.p.operation.geometry.type.mode [a], {b}:s32, c", operation="add min max and or", type="b32 b64", **_CHOICES
)
@having(Effects(updated, ("b",), reads=True, writes=True, strength=Strength.ATOMIC, image=Use.RAW))
def sured(op: Modifiers, warp: Warp, a: Value, b: list[Value], c: Value) -> None:
    """In a .p form, the surface's format says whether values are signed."""
    operands = Buffer.holding(c)

    def update(image: Record, old: Value, lane: Value) -> Value:
        operand, in_shared = operands.read(lane, 1), constant(0, PRED)
        new = combine(op.operation, old, operand, in_shared)
        if "b" in op.words:
            return new
        return where(image["is_signed"] != 0, combine(op.operation, old.signed, operand.signed, in_shared).bits, new)

    with each_image(warp, a, Use.RAW) as (part, image):
        part, address = _locate(op, part, image, b, constant(c.format.size, S32))
        access.update(part, None, address, c, functools.partial(update, image))
    warp.note_progress()


def _count(op: Modifiers) -> int:
    count = op.length
    require(count * op.element().bits <= 128, "it moves more than 16 bytes")
    return count


def _locate(op: Modifiers, warp: Warp, image: Record, coordinates: list[Value], size: Value) -> tuple[Warp, Value]:
    """The lanes whose access of `size` bytes takes place, and their addresses."""
    x, y = x_and_y(op.geometry, coordinates)
    column = x
    if "b" in op.words:
        warp.fail_in(mask_of(x & size - 1 != 0) & warp.mask, Fault.MISALIGNED_IN_IMAGE, _joined(x, y))
        column = x >> trailing_zeros(size)
    columns = image["width"] * image["texel_size"] >> trailing_zeros(size)
    nearest_column, nearest_row = clamp(column, 0, columns - 1), clamp(y, 0, image["height"] - 1)
    inside = mask_of(nearest_column >= 0 if op.clamp else (column.bits < columns.bits) & (y == nearest_row))
    if op.geometry == "1d":
        inside = where(image["height"] == 1, inside, 0)
    if op.trap:
        with when(warp.mask & ~inside != 0, likely=False):
            lane = trailing_zeros(warp.mask & ~inside)
            warp.describe_fault(Fault.OUTSIDE_IMAGE, lane, _joined(x, y)[lane])
            with when(warp.block["tolerant"] == 0):
                warp.fail()
            warp.signal(Event.STRAY)
    address = image["address"] + nearest_row.to(U64) * image["pitch"] + (nearest_column * size).to(U64)
    return with_lanes(warp, warp.mask & inside), address


def _joined(x: Value, y: Value) -> Value:
    return y.to(U64) << 32 | x.bits.to(U64)
