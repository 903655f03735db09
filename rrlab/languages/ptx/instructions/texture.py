"""tex, tld4, txq and suq. An image has one level, which every float level of detail and every gradient selects."""

from collections.abc import Callable, Sequence

from rrlab.languages.ptx.declare import Declarer, Modifiers, having, instruction
from rrlab.machine.effects import Effects
from rrlab.machine.images import call_routine, each_image
from rrlab.machine.program import require
from rrlab.machine.state import LANES, Use
from rrlab.machine.warp import Warp
from rrlab.numerics.floats import narrow
from rrlab.numerics.formats import F16, F32, S32, U32
from rrlab.numerics.lanes import Cell, Record, Value, clamp, constant, interleave, where
from rrlab.numerics.profiles import Aspect

_Read = tuple[list[Value], Value]  # four channels, and that they are resident, as every texel is
_TEX_OFFSET_BITS, _TLD4_OFFSET_BITS = 4, 6


def _tex(mipmap: str, ctype: str, more: str, *aspects: Aspect) -> Declarer:
    operands = f"{{d}}|p:pred, [a], {{c}}:{ctype}{more}, {{e}}:s32?"
    four, two = (
        instruction(f"tex{mipmap}.geometry.{vector}.type.{ctype} {operands}", *aspects, geometry="1d 2d", type=types)
        for vector, types in (("v4", "u32 s32 f16 f32"), ("v2", "f16x2"))
    )
    return lambda function: four(two(function))


@_tex("{.base}", "f32", "", Aspect.FILTERING)
@_tex(".level", "f32", ", lod:f32", Aspect.FILTERING)
@_tex(".grad", "f32", ", {dpdx}:f32, {dpdy}:f32", Aspect.FILTERING)
@having(Effects(image=Use.SAMPLE))
def sample(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None) -> _Read:
    operands = [*x_and_y(op.geometry, c), *_offsets(op.geometry, e, _TEX_OFFSET_BITS)]
    return _as_results(op, _read(warp, a, Use.SAMPLE, lambda _: operands)), warp.active


@_tex("{.base}", "s32", "")
@_tex(".level", "s32", ", lod:s32")
@having(Effects(image=Use.FETCH))
def fetch(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None, lod: Value | None) -> _Read:
    """One texel, whatever the sampler says. Outside the image it is zeros, but .level reads the nearest."""
    require(op.geometry == "2d" or (not e and lod is None), "a 1D fetch with an offset or a level is not implemented")
    (x, y), (right, down) = x_and_y(op.geometry, c), _offsets(op.geometry, e, _TEX_OFFSET_BITS)

    def place(image: Record) -> list[Value]:
        column, row, last_row = x + right, y + down, image["height"] - 1
        if lod is not None:
            column, row = clamp(column, 0, image["width"] - 1), clamp(row, 0, last_row)
        if op.geometry == "1d":
            row = where(last_row == 0, row, -1)
        return [column, row if lod is None else where(lod == 0, row, -1)]

    return _as_results(op, _read(warp, a, Use.FETCH, place)), warp.active


@instruction(
    "tld4.channel.2d.v4.type.f32 {d}|p:pred, [a], {c}:f32, {e}:s32?",
    Aspect.FILTERING,
    channel="r g b a",
    type="u32 s32 f32",
)
@having(Effects(image=Use.GATHER))
def tld4(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None) -> _Read:
    """One channel of the four texels that a bilinear sample would blend."""
    operands = [*x_and_y("2d", c), *_offsets("2d", e, _TLD4_OFFSET_BITS), constant("rgba".index(op.channel), U32)]
    return _read(warp, a, Use.GATHER, lambda _: operands), warp.active


@instruction("{txq,suq}.query.b32 d, [a]", query="width height depth")
@instruction("txq.level.query.b32 d, [a], lod:s32", query="width height depth")
@having(lambda op: Effects(image=_query(op)))
def query(op: Modifiers, warp: Warp, a: Value, lod: Value | None) -> Value:
    """A depth or a level that the image lacks gives 0."""
    answer = Cell(constant(0, S32, LANES))
    with each_image(warp, a, _query(op)) as (part, image):
        if op.query != "depth":
            answer.value = where(part.active, image[op.query], answer.value)
    return answer.value if lod is None else where(lod == 0, answer.value, 0)


def x_and_y(geometry: str, values: Sequence[Value]) -> tuple[Value, Value]:
    """A 1D instruction's y is 0."""
    require(len(values) in ((2, 4) if geometry == "2d" else (1, 2, 4)), f".{geometry} cannot take {len(values)} values")
    return values[0], values[1] if geometry == "2d" else values[0].like(0)


def _query(op: Modifiers) -> Use:
    return Use.TEXTURE_QUERY if op.mnemonic == "txq" else Use.SURFACE_QUERY


def _offsets(geometry: str, offsets: list[Value] | None, bits: int) -> list[Value]:
    """The texture unit reads a few bits of each. The assembler leaves a 1D offset's next bits in the place of y."""
    if offsets is None:
        return [constant(0, S32, LANES)] * 2
    right, down = x_and_y(geometry, offsets)
    return [offset << 32 - bits >> 32 - bits for offset in (right, down if geometry == "2d" else right >> bits)]


def _read(warp: Warp, handles: Value, use: Use, operands: Callable[[Record], Sequence[Value]]) -> list[Value]:
    results = [Cell(constant(0, U32, LANES)) for _ in range(4)]
    with each_image(warp, handles, use) as (part, image):
        slots = call_routine(part, image, use, operands(image))
        for number, result in enumerate(results):
            result.value = where(part.active, slots.read(number * LANES, LANES), result.value)
    return [result.value for result in results]


def _as_results(op: Modifiers, channels: list[Value]) -> list[Value]:
    if op.element() is F16:
        channels = [narrow(channel.view(F32), F16) for channel in channels]
    return [interleave(channels[:2]), interleave(channels[2:])] if op.v2 else channels
