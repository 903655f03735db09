"""mma.sync, and the instructions that move its 8 x 8 matrices.

Read across all lanes, a fragment register is a matrix of 8 rows of 16 bytes: lane 4g + t holds bytes 4t to 4t + 3 of
row g. For B the rows are its columns. So operands reach the tensor core with hardly any rearranging.
"""

import re

from rrlab.interpreter import access
from rrlab.interpreter.declare import Modifiers, instruction, require
from rrlab.interpreter.state import Kind
from rrlab.interpreter.warp import Warp
from rrlab.numerics import fragments
from rrlab.numerics.formats import U16, U32
from rrlab.numerics.lanes import Value, concatenate
from rrlab.numerics.profiles import Profile
from rrlab.numerics.tensor_core import integer_product, matrix_product

_OPERANDS = "{d}:b32, {a}:b32, {b}:b32, {c}:b32"
_MMA = f"mma.sync.aligned.shape.row.col.dtype.atype.btype.ctype {_OPERANDS}"
_INTEGER_MMA = f"mma.sync.aligned.shape.row.col{{.satfinite}}.dtype.atype.btype.ctype {_OPERANDS}"
_MATRICES = "sync.aligned.m8n8.number{.trans}{.smem}.b16"
_FP8, _BYTES = "e4m3 e5m2", "u8 s8"


@instruction(_MMA, Kind.ALIGNED, shape="m16n8k8 m16n8k16", dtype="f16 f32", atype="f16", btype="f16", ctype="f16 f32")
@instruction(_MMA, Kind.ALIGNED, shape="m16n8k8 m16n8k16", dtype="f32", atype="bf16", btype="bf16", ctype="f32")
@instruction(_MMA, Kind.ALIGNED, shape="m16n8k4 m16n8k8", dtype="f32", atype="tf32", btype="tf32", ctype="f32")
@instruction(_MMA, Kind.ALIGNED, shape="m16n8k16 m16n8k32", dtype="f16 f32", atype=_FP8, btype=_FP8, ctype="f16 f32")
@instruction(
    _INTEGER_MMA, Kind.ALIGNED, shape="m8n8k16 m16n8k16 m16n8k32", dtype="s32", atype=_BYTES, btype=_BYTES, ctype="s32"
)
def mma(op: Modifiers, profile: Profile, a: list[Value], b: list[Value], c: list[Value]) -> list[Value]:
    m, n, k = shape_of(op)
    of_a, of_b, of_c = op.element("atype"), op.element("btype"), op.element("ctype")
    require(op.dtype == op.ctype, "C and D must have the same type")
    check_fragment("A", a, m * k * of_a.bits)
    check_fragment("B", b, n * k * of_b.bits)
    check_fragment("C", c, m * n * of_c.bits)
    tiles = fragments.a_tiles(a, of_a, m), fragments.b_tiles(b, of_b), fragments.accumulator(c, of_c)
    d = matrix_product(*tiles, profile) if of_a.is_float else integer_product(*tiles, saturating=op.satfinite)
    return fragments.accumulator_registers(d)


@instruction("movmatrix.sync.aligned.m8n8.trans.b16 d:b32, a:b32", Kind.ALIGNED)
def movmatrix(a: Value) -> Value:
    return fragments.transposed(a.view(U16)).view(U32)


@instruction(f"ldmatrix.{_MATRICES} {{d}}:b32, [a]", Kind.ALIGNED, number="x1 x2 x4")
def ldmatrix(op: Modifiers, warp: Warp, a: Value) -> list[Value]:
    """Lane 8j + r gives the address of row r of matrix j."""
    count = int(op.number[1:])
    rows = access.load_rows(warp, op.smem, access.for_all_lanes(a), 16, rows=fragments.SIDE * count)
    matrices = [rows.read(128 * number, 128).view(U32) for number in range(count)]
    return [movmatrix(matrix) for matrix in matrices] if op.trans else matrices


@instruction(f"stmatrix.{_MATRICES} [a], {{b}}:b32", Kind.ALIGNED, number="x1 x2 x4")
def stmatrix(op: Modifiers, warp: Warp, a: Value, b: list[Value]) -> None:
    require(len(b) == int(op.number[1:]), f".{op.number} does not take {len(b)} registers")
    access.store_rows(warp, op.smem, a, concatenate([movmatrix(each) for each in b] if op.trans else b), 16)


def shape_of(op: Modifiers) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", op.shape))
    return m, n, k


def check_fragment(name: str, registers: list[Value], bits: int) -> None:
    wanted = bits // (len(registers[0]) * registers[0].format.bits)
    require(len(registers) == wanted, f"{name} takes {wanted} registers, not {len(registers)}")
