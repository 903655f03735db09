"""Textures and surfaces.

An image has one level, which every float level of detail and every gradient selects. In a surface, the x of a .b form
counts bytes, and that of a .p form texels. A layer comes first in an instruction, and stands for z here.
"""

import functools
from collections.abc import Callable, Sequence

from rrlab.languages.ptx.declare import Declarer, Modifiers, Trait, having, instruction
from rrlab.machine import access
from rrlab.machine.effects import (
    Effects,
    Strength,
)
from rrlab.machine.images import call_routine, each_image, geometry_number
from rrlab.machine.operations.memory import combine, loaded, stored, stored_as_texel, updated
from rrlab.machine.program import require
from rrlab.machine.state import LANES, Fault, Signal, Use
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.floats import narrow
from rrlab.numerics.formats import F16, F32, PRED, S32, U32, U64
from rrlab.numerics.lanes import (
    Buffer,
    Cell,
    Record,
    Value,
    clamp,
    constant,
    interleave,
    minimum,
    trailing_zeros,
    when,
    where,
)
from rrlab.numerics.profiles import Aspect
from rrlab.numerics.texels import LAYERED

_Read = tuple[list[Value], Value]  # four channels, and that they are resident, as every texel is
_TEX_OFFSET_BITS, _TLD4_OFFSET_BITS = 4, 6
_AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2}  # by geometry; layers are no axis
_GEOMETRIES = " ".join(_AXES)
_CHOICES = {"geometry": _GEOMETRIES, "mode": "trap clamp zero", "vector": "v2 v4"}
_REDUCING = _CHOICES | {"geometry": "1d 2d 3d"}
_RAW = "b8 b16 b32 b64"


def _tex(mipmap: str, ctype: str, more: str, *aspects: Aspect) -> Declarer:
    operands = f"{{d}}|p:pred, [a], {{c}}:{ctype}{more}, {{e}}:s32?"
    four, two = (
        instruction(
            f"tex{mipmap}.geometry.{vector}.type.{ctype} {operands}", *aspects, geometry=_GEOMETRIES, type=types
        )
        for vector, types in (("v4", "u32 s32 f16 f32"), ("v2", "f16x2"))
    )
    return lambda function: four(two(function))


@_tex("{.base}", "f32", "", Aspect.FILTERING)
@_tex(".level", "f32", ", lod:f32", Aspect.FILTERING)
@_tex(".grad", "f32", ", {dpdx}:f32, {dpdy}:f32", Aspect.FILTERING)
@having(Effects(image=Use.SAMPLE))
def sample(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None) -> _Read:
    operands = [*_place(op.geometry, c), *_offsets(op.geometry, e, _TEX_OFFSET_BITS)]
    return _as_results(op, _read(op, warp, a, Use.SAMPLE, lambda _: operands)), warp.active


@_tex("{.base}", "s32", "")
@_tex(".level", "s32", ", lod:s32")
@having(Effects(image=Use.FETCH))
def fetch(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None, lod: Value | None) -> _Read:
    """One texel, whatever the sampler says. Outside the image it is zeros, but .level reads the nearest."""
    require(op.geometry != "1d" or (not e and lod is None), "a 1D fetch with an offset or a level is not implemented")
    (x, y, z), (right, down, deeper) = _place(op.geometry, c), _offsets(op.geometry, e, _TEX_OFFSET_BITS)

    def place(image: Record) -> list[Value]:
        column, row, plane, last_row = x + right, y + down, z + deeper, image["height"] - 1
        if lod is not None:
            column, row = clamp(column, 0, image["width"] - 1), clamp(row, 0, last_row)
            plane = _nearest_plane(op.geometry, image, plane)
        if op.geometry == "1d":
            row = where(last_row == 0, row, -1)
        return [column, row if lod is None else where(lod == 0, row, -1), plane]

    return _as_results(op, _read(op, warp, a, Use.FETCH, place)), warp.active


@instruction(
    "tld4.channel.geometry.v4.type.f32 {d}|p:pred, [a], {c}:f32, {e}:s32?",
    Aspect.FILTERING,
    channel="r g b a",
    geometry="2d a2d",
    type="u32 s32 f32",
)
@having(Effects(image=Use.GATHER))
def tld4(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None) -> _Read:
    """One channel of the four texels that a bilinear sample would blend."""
    operands = [
        *_place(op.geometry, c),
        *_offsets(op.geometry, e, _TLD4_OFFSET_BITS),
        constant("rgba".index(op.channel), U32),
    ]
    return _read(op, warp, a, Use.GATHER, lambda _: operands), warp.active


@instruction("{txq,suq}.query.b32 d, [a]", query="width height depth")
@instruction("txq.level.query.b32 d, [a], lod:s32", query="width height depth")
@having(lambda op: Effects(image=_query(op)))
def query(op: Modifiers, warp: Warp, a: Value, lod: Value | None) -> Value:
    """A depth or a level that the image lacks gives 0."""
    answer = Cell(constant(0, S32, LANES))
    with each_image(warp, a, _query(op)) as (part, image):
        answer.value = where(part.active, _side(image, op.query), answer.value)
    return answer.value if lod is None else where(lod == 0, answer.value, 0)


def _side(image: Record, name: str) -> Value:
    """Layers count as the side after an image's last."""
    is_flat, is_layered_1d = (image["geometry"] == geometry_number(each) for each in ("2d", "a1d"))
    if name == "depth":
        return where(is_flat | is_layered_1d, 0, image["depth"])
    return where(is_layered_1d, image["depth"], image["height"]) if name == "height" else image["width"]


def _place(geometry: str, values: Sequence[Value]) -> list[Value]:
    """x, y and z."""
    if geometry not in LAYERED:
        return _along_axes(geometry, values)
    require(len(values) in (2, 4), f".{geometry} cannot take {len(values)} values")
    x, y, _ = _along_axes(geometry, values[1 : 1 + _AXES[geometry]])
    return [x, y, values[0]]


def _along_axes(geometry: str, values: Sequence[Value]) -> list[Value]:
    """Three values, with 0 for an axis that the geometry lacks."""
    count = _AXES[geometry]
    require(len(values) in (1, 2, 4) and len(values) >= count, f".{geometry} cannot take {len(values)} values")
    return [*values[:count], *[values[0].like(0)] * (3 - count)]


def _nearest_plane(geometry: str, image: Record, z: Value) -> Value:
    """A layer has no sign."""
    last = image["depth"] - 1
    return minimum(z.bits, last.bits).signed if geometry in LAYERED else clamp(z, 0, last)


def _query(op: Modifiers) -> Use:
    return Use.TEXTURE_QUERY if op.mnemonic == "txq" else Use.SURFACE_QUERY


def _offsets(geometry: str, offsets: list[Value] | None, bits: int) -> list[Value]:
    """The texture unit reads a few bits of each. The assembler leaves a 1D offset's next bits in the place of y."""
    if offsets is None:
        return [constant(0, S32, LANES)] * 3
    right, down, deeper = _along_axes(geometry, offsets)
    moves = right, right >> bits if geometry == "1d" else down, deeper
    return [offset << 32 - bits >> 32 - bits for offset in moves]


def _read(
    op: Modifiers, warp: Warp, handles: Value, use: Use, operands: Callable[[Record], Sequence[Value]]
) -> list[Value]:
    results = [Cell(constant(0, U32, LANES)) for _ in range(4)]
    with each_image(warp, handles, use, op.geometry) as (part, image):
        slots = call_routine(part, image, use, operands(image))
        for number, result in enumerate(results):
            result.value = where(part.active, slots.read(number * LANES, LANES), result.value)
    return [result.value for result in results]


def _as_results(op: Modifiers, channels: list[Value]) -> list[Value]:
    if op.element() is F16:
        channels = [narrow(channel.view(F32), F16) for channel in channels]
    return [interleave(channels[:2]), interleave(channels[2:])] if op.v2 else channels


@instruction(
    "suld.b.geometry{.ca,.cg,.cs,.cv}{.vector}.type.mode {d}, [a], {b}:s32", Trait.LOOSE, type=_RAW, **_CHOICES
)
@having(Effects(loaded, ("b",), reads=True, image=Use.RAW))
def suld(op: Modifiers, warp: Warp, a: Value, b: list[Value]) -> list[Value]:
    element, count = op.element(), _count(op)
    results = [Cell(constant(0, element, LANES)) for _ in range(count)]
    with each_image(warp, a, Use.RAW, op.geometry) as (part, image):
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
    with each_image(warp, a, Use.RAW, op.geometry) as (part, image):
        part, address = _locate(op, part, image, b, constant(op.element().size * len(c), S32))
        access.store(part, None, address, c)


@instruction("sust.p.geometry{.wb,.cg,.cs,.wt}{.vector}.b32.mode [a], {b}:s32, {c}", Aspect.STORES, **_CHOICES)
@having(Effects(stored_as_texel, ("b",), writes=True, image=Use.STORE))
def formatted_sust(op: Modifiers, warp: Warp, a: Value, b: list[Value], c: list[Value]) -> None:
    """Convert to the surface's format, and store a whole texel."""
    require(len(c) == _count(op), f"it cannot take {len(c)} values")
    with each_image(warp, a, Use.STORE, op.geometry) as (part, image):
        part, address = _locate(op, part, image, b, image["texel_size"])
        call_routine(part, image, Use.STORE, [*c, *[constant(0, U32, LANES)] * (4 - len(c)), address])


@instruction("sured.b.operation.geometry.type.mode [a], {b}:s32, c", operation="and or", type="b32", **_REDUCING)
@instruction(
    "sured.b.operation.geometry.type.mode [a], {b}:s32, c", operation="add min max", type="u32 s32 u64 s64", **_REDUCING
)
@instruction(
    "sured.p.operation.geometry.type.mode [a], {b}:s32, c", operation="add min max and or", type="b32 b64", **_REDUCING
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

    with each_image(warp, a, Use.RAW, op.geometry) as (part, image):
        part, address = _locate(op, part, image, b, constant(c.format.size, S32))
        access.update(part, None, address, c, functools.partial(update, image))
    warp.note_progress()


def _count(op: Modifiers) -> int:
    count = op.length
    require(count * op.element().bits <= 128, "it moves more than 16 bytes")
    return count


def _locate(op: Modifiers, warp: Warp, image: Record, coordinates: list[Value], size: Value) -> tuple[Warp, Value]:
    """The lanes whose access of `size` bytes takes place, and their addresses."""
    x, y, z = _place(op.geometry, coordinates)
    if op.geometry in LAYERED:
        z &= 0xFFFF
    column = x
    if "b" in op.words:
        warp.fail_in(mask_of(x & size - 1 != 0) & warp.mask, Fault.MISALIGNED_IN_IMAGE, _joined(x, y))
        column = x >> trailing_zeros(size)
    columns = image["width"] * image["texel_size"] >> trailing_zeros(size)
    nearest_column, nearest_row = clamp(column, 0, columns - 1), clamp(y, 0, image["height"] - 1)
    is_inside = (column.bits < columns.bits) & (y == nearest_row)
    has_depth = op.geometry not in ("1d", "2d")
    if has_depth:
        nearest_plane = _nearest_plane(op.geometry, image, z)
        is_inside &= z == nearest_plane
        nearest_row += nearest_plane * image["height"]
    inside = mask_of(nearest_column >= 0 if op.clamp else is_inside)
    if op.geometry == "1d":
        inside = where(image["height"] == 1, inside, 0)
    if op.trap:
        with when(warp.mask & ~inside != 0, likely=False):
            lane = trailing_zeros(warp.mask & ~inside)
            fault = Fault.OUTSIDE_VOLUME if has_depth else Fault.OUTSIDE_IMAGE
            warp.describe_fault(fault, lane, _joined(x, y)[lane], z[lane])
            with when(warp.block["tolerant"] == 0):
                warp.fail()
            warp.signal(Signal.STRAY)
    address = image["address"] + nearest_row.to(U64) * image["pitch"] + (nearest_column * size).to(U64)
    return warp.only(inside), address


def _joined(x: Value, y: Value) -> Value:
    return y.to(U64) << 32 | x.bits.to(U64)
