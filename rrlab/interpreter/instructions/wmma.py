"""wmma.

PTX leaves the layout of its fragments open, but kernels rely on it, so these are the layouts of an H100: those of the
mma.sync instructions that ptxas makes of a wmma.
"""

from rrlab.interpreter import access
from rrlab.interpreter.declare import Modifiers, instruction, require
from rrlab.interpreter.instructions.matrix import check_fragment
from rrlab.interpreter.state import Kind
from rrlab.interpreter.warp import Warp
from rrlab.numerics import fragments
from rrlab.numerics.formats import F16, U32
from rrlab.numerics.lanes import Value, constant, interleave
from rrlab.numerics.profiles import Profile
from rrlab.numerics.tensor_core import matrix_product

_WORDS = {"shape": "m16n16k16", "space": "global shared shared::cta", "layout": "row col"}
_ACCESS = "sync.aligned.layout.shape{.space}.type"
_MMA = "wmma.mma.sync.aligned.{row,col}.{row,col}.shape"
_OPERANDS = "{d}:b32, {a}:b32, {b}:b32, {c}:b32"


@instruction(
    f"wmma.load.matrix.{_ACCESS} {{d}}:b32, [a], stride:u32?", Kind.ALIGNED, matrix="a b", type="f16 bf16", **_WORDS
)
@instruction(
    f"wmma.load.matrix.{_ACCESS} {{d}}:b32, [a], stride:u32?", Kind.ALIGNED, matrix="c", type="f16 f32", **_WORDS
)
def load(op: Modifiers, warp: Warp, a: Value, stride: Value | None) -> list[Value]:
    element = op.element()
    values = [access.load(warp, op.space, each, element)[0] for each in _addresses(op, a, stride)]
    packed = 32 // element.bits
    registers = [interleave(values[first : first + packed]).view(U32) for first in range(0, len(values), packed)]
    return registers * (2 if element is F16 and op.matrix != "c" else 1)


@instruction(
    f"wmma.store.matrix.{_ACCESS} [a], {{b}}:b32, stride:u32?", Kind.ALIGNED, matrix="d", type="f16 f32", **_WORDS
)
def store(op: Modifiers, warp: Warp, a: Value, b: list[Value], stride: Value | None) -> None:
    element = op.element()
    check_fragment("D", b, 256 * element.bits)
    values = [part for register in b for part in register.view(element).split(32 // element.bits)]
    for address, value in zip(_addresses(op, a, stride), values, strict=True):
        access.store(warp, op.space, address, [value])


@instruction(f"{_MMA}.dtype.ctype {_OPERANDS}", Kind.ALIGNED, dtype="f16 f32", ctype="f16 f32", **_WORDS)
@instruction(
    f"{_MMA}.dtype.atype.atype.ctype {_OPERANDS}", Kind.ALIGNED, dtype="f32", atype="bf16", ctype="f32", **_WORDS
)
def mma(op: Modifiers, profile: Profile, a: list[Value], b: list[Value], c: list[Value]) -> list[Value]:
    """Two m16n8k16 that share A. The upper four registers of an f16 fragment repeat the lower, and are not read."""
    operands, of_c = op.element("atype") if op.atype else F16, op.element("ctype")
    require(op.dtype == op.ctype, "rrlab implements it only for C and D of one type")
    for name, fragment in (("A", a), ("B", b)):
        check_fragment(name, fragment, 256 * operands.bits * (2 if operands is F16 else 1))
    check_fragment("C", c, 256 * of_c.bits)
    tiles, d = fragments.a_tiles(a[:4], operands, 16), []
    for half in (0, 1):
        addend = fragments.accumulator(c[half * len(c) // 2 :][: len(c) // 2], of_c)
        d += fragments.accumulator_registers(
            matrix_product(tiles, fragments.b_tiles(b[2 * half :][:2], operands), addend, profile)
        )
    return d


def _addresses(op: Modifiers, start: Value, stride: Value | None) -> list[Value]:
    """Of each element of a lane's fragment."""
    start, addresses = access.for_all_lanes(start), []
    for i in range(8):
        places = [(lane // 4, 2 * (lane % 4) + (i & 1)) for lane in range(32)]
        if op.matrix == "b":
            rows, columns = zip(*((t + 8 * (i >> 1 & 1), g + 8 * (i >> 2)) for g, t in places), strict=True)
        else:
            rows, columns = zip(*((g + 8 * (i >> 1 & 1), t + 8 * (i >> 2)) for g, t in places), strict=True)
        outer, inner = (
            constant(each, start.format) for each in ((rows, columns) if op.layout == "row" else (columns, rows))
        )
        addresses.append(
            start + (outer * (16 if stride is None else stride.to(start.format)) + inner) * op.element().size
        )
    return addresses
