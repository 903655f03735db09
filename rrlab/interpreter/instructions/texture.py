"""tex, tld4 and txq. An image has one level, which every level of detail and every gradient selects."""

from collections.abc import Sequence

from rrlab.interpreter.declare import Declarer, Modifiers, instruction
from rrlab.interpreter.images import Use, call_routine, each_image, use_of, x_and_y
from rrlab.interpreter.state import LANES
from rrlab.interpreter.warp import Warp
from rrlab.numerics.floats import narrow
from rrlab.numerics.formats import F16, F32, S32, U32
from rrlab.numerics.lanes import Cell, Value, constant, interleave, where
from rrlab.numerics.profiles import Aspect


def _tex(mipmap: str, operands: str, ctype: str, *aspects: Aspect) -> Declarer:
    operands = f"{{d}}|p:pred, [a], {{c}}:ctype{operands}, {{e}}:s32?"
    choices = {"geometry": "1d 2d", "ctype": ctype}
    four = instruction(f"tex{mipmap}.geometry.v4.type.ctype {operands}", *aspects, type="u32 s32 f16 f32", **choices)
    two = instruction(f"tex{mipmap}.geometry.v2.type.ctype {operands}", *aspects, type="f16x2", **choices)
    return lambda function: four(two(function))


@_tex("{.base}", "", "f32", Aspect.FILTERING)
@_tex("{.base}", "", "s32")
@_tex(".level", ", lod:ctype", "f32", Aspect.FILTERING)
@_tex(".level", ", lod:ctype", "s32")
@_tex(".grad", ", {dpdx}:f32, {dpdy}:f32", "f32", Aspect.FILTERING)
def tex(
    op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None, lod: Value | None
) -> tuple[list[Value], Value]:
    """Sample at float coordinates, or fetch the texel at integer ones. Every texel is resident."""
    (x, y), (right, down) = x_and_y(op.geometry, c), _offsets(op.geometry, e, 4)
    if op.ctype == "s32":
        values = _read(warp, a, Use.FETCH, [x + right, y + down])
    else:
        values = _read(warp, a, Use.SAMPLE, [x, y, right, down])
    if op.element() is F16:
        values = [narrow(value.view(F32), F16) for value in values]
    return [interleave(values[:2]), interleave(values[2:])] if op.v2 else values, warp.active


@instruction(
    "tld4.channel.2d.v4.type.f32 {d}|p:pred, [a], {c}:f32, {e}:s32?",
    Aspect.FILTERING,
    channel="r g b a",
    type="u32 s32 f32",
)
def tld4(op: Modifiers, warp: Warp, a: Value, c: list[Value], e: list[Value] | None) -> tuple[list[Value], Value]:
    """One channel of the four texels that a bilinear sample would blend."""
    channel = constant("rgba".index(op.channel), U32)
    return _read(warp, a, Use.GATHER, [*x_and_y("2d", c), *_offsets("2d", e, 6), channel]), warp.active


@instruction("txq.query.b32 d, [a]", query="width height depth normalized_coords num_mipmap_levels")
@instruction("txq.level.query.b32 d, [a], lod:s32", query="width height depth")
@instruction("suq.query.b32 d, [a]", query="width height depth")
def query(op: Modifiers, warp: Warp, a: Value) -> Value:
    answer, use = Cell(constant(0, S32, LANES)), use_of(op)
    assert use is not None
    with each_image(warp, a, use) as (part, image):
        answer.value = where(part.active, image[op.query] if op.query in image.layout.names else 1, answer.value)
    return answer.value


def _offsets(geometry: str, offsets: list[Value] | None, bits: int) -> list[Value]:
    """Only their low bits reach the texture unit."""
    if offsets is None:
        return [constant(0, S32, LANES)] * 2
    return [offset << 32 - bits >> 32 - bits for offset in x_and_y(geometry, offsets)]


def _read(warp: Warp, handles: Value, use: Use, operands: Sequence[Value]) -> list[Value]:
    results = [Cell(constant(0, U32, LANES)) for _ in range(4)]
    with each_image(warp, handles, use) as (part, image):
        slots = call_routine(part, image, use, operands)
        for number, result in enumerate(results):
            result.value = where(part.active, slots.read(number * LANES, LANES), result.value)
    return [result.value for result in results]
