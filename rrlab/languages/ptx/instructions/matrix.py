"""mma.sync, dense and sparse, and the instructions that move its 8 x 8 matrices."""

import itertools
import operator
from dataclasses import replace

from rrlab.languages.ptx import sparsity
from rrlab.languages.ptx.declare import Declarer, Modifiers, having, instruction
from rrlab.languages.ptx.fragments import layout_of, roles_of, type_of
from rrlab.machine import access
from rrlab.machine.effects import (
    Effects,
    Execution,
    Product,
)
from rrlab.machine.operations.warps import fragment_loaded, fragment_moved, fragment_stored, in_registers
from rrlab.machine.program import require
from rrlab.machine.registers import TYPES
from rrlab.machine.state import Kind
from rrlab.machine.warp import Warp, for_all_lanes
from rrlab.numerics import fragments
from rrlab.numerics.formats import S8, U8, U16, U32, Format, signed, unsigned
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Buffer, Value, concatenate, loop, scratch
from rrlab.numerics.layouts import Position, Shape
from rrlab.numerics.profiles import Aspect, Profile
from rrlab.numerics.sums import Tiles
from rrlab.numerics.tensor_core import bit_product, double_product, integer_product, matrix_product, shallow_product

Fragment = list[Value]

_MATRICES = "sync.aligned.m8n8.number{.trans}{.smem}.b16"
_NIBBLES = {"s4": S8, "u4": U8}


def declare_product(opcode: str, shape: str, factors: str, sums: str, more: str = "", **choices: str) -> Declarer:
    """`factors` are the types of A and B, and `sums` those of C and D. `more` are the operands after C."""
    register = "b64" if sums == "f64" else "b32"
    syntax = f"{opcode} " + ", ".join(f"{{{name}}}:{register}" for name in "dabc") + more
    traits = (Kind.ALIGNED,) if sums in ("s32", "f64") else (Kind.ALIGNED, Aspect.SUMS)
    return instruction(syntax, *traits, shape=shape, atype=factors, btype=factors, ctype=sums, dtype=sums, **choices)


def element_named(type_name: str) -> Format:
    """Also the integers of fewer than 8 bits."""
    if type_name in TYPES:
        return TYPES[type_name].element
    return (signed if type_name[0] == "s" else unsigned)(int(type_name[1:]))


def shown_as(**type_names: str) -> dict[str, Format]:
    """The formats of fragments, by operand. Elements of fewer than 8 bits show as their words."""
    return {name: element for name, each in type_names.items() if (element := element_named(each)).bits >= 8}


def product_effects(op: Modifiers) -> Effects:
    types = {role: type_of(op, role) for role in "abcd"}

    def product(run: Execution) -> Product:
        a, b, c, d = (in_registers(role, layout_of(op, role), element_named(name)) for role, name in types.items())
        return Product(a, b, c, d)

    return Effects(product=product, formats=shown_as(**types), is_heavy=op.mnemonic == "wmma")


def _move_effects(op: Modifiers) -> Effects:
    layout = layout_of(op, roles_of(op))
    if op.mnemonic == "ldmatrix":
        return Effects(lambda run: fragment_loaded(run, layout), reads=True, space=op.smem, moves_matrix=True)
    return Effects(lambda run: fragment_stored(run, layout), writes=True, space=op.smem, moves_matrix=True)


_TYPES = "dtype.atype.btype.ctype"
_MMA = f"mma.sync.aligned.shape.row.col.{_TYPES}"


@declare_product(_MMA, "m16n8k8 m16n8k16", "f16", "f16 f32")
@declare_product(_MMA, "m16n8k8 m16n8k16", "bf16", "f32")
@declare_product(_MMA, "m16n8k4 m16n8k8", "tf32", "f32")
@declare_product(_MMA, "m16n8k16 m16n8k32", "e4m3 e5m2", "f16 f32")
@declare_product(_MMA + "{.rnd}", "m8n8k4 m16n8k4 m16n8k8 m16n8k16", "f64", "f64")
@declare_product(_MMA + "{.satfinite}", "m8n8k16 m16n8k16 m16n8k32", "u8 s8", "s32")
@declare_product(_MMA + "{.satfinite}", "m8n8k32 m16n8k32 m16n8k64", "u4 s4", "s32")
@declare_product(_MMA + ".{xor,and}.popc", "m8n8k128 m16n8k128 m16n8k256", "b1", "s32")
@having(product_effects)
def mma(op: Modifiers, profile: Profile, a: Fragment, b: Fragment, c: Fragment) -> Fragment:
    require(op.dtype == op.ctype, "C and D must have the same type")
    check_fragments(op, a=a, b=b, c=c)
    return multiply(op, profile, Shape.named(op.shape), a, b, c)


@declare_product(
    f"mma.sync.aligned.shape.aorder.border.{_TYPES}", "m8n8k4", "f16", "f16 f32", aorder="row col", border="row col"
)
@having(product_effects)
def four_products(op: Modifiers, profile: Profile, a: Fragment, b: Fragment, c: Fragment) -> Fragment:
    """Lanes 4j to 4j + 3, with those sixteen above them, compute product j."""
    require((op.dtype, op.ctype) != ("f16", "f32"), "D must be f32 when C is")
    check_fragments(op, a=a, b=b, c=c)
    positions = list(itertools.starmap(Position, itertools.product(range(4), range(SIDE), range(SIDE))))

    def tiles(role: str, fragment: Fragment) -> Buffer:
        held = layout_of(op, role).transposed if role == "b" else layout_of(op, role)
        return Buffer.holding(fragments.elements_at(fragment, held, element_named(type_of(op, role)), positions))

    operands = tiles("a", a), tiles("b", b), tiles("c", c)
    d = scratch(op.element("dtype"), len(positions))
    with loop(len(positions), SIDE * SIDE) as first:
        of_a, of_b, of_c = (each.read(first, SIDE * SIDE) for each in operands)
        d[first] = shallow_product(of_a, of_b, of_c, d.format, profile)
    return fragments.registers_of(d.read(0, len(positions)), layout_of(op, "d"), positions)


def _sparse(shapes: str, factors: str, sums: str, modifiers: str = "") -> Declarer:
    opcode = f"mma.{{sp,sp::ordered_metadata}}.sync.aligned.shape.row.col.{_TYPES}{modifiers}"
    return declare_product(opcode, shapes, factors, sums, more=", e:b32, #selector")


def _sparse_effects(op: Modifiers) -> Effects:
    dense = product_effects(op)

    def product(run: Execution) -> Product:
        assert dense.product
        return dense.product(run)._replace(picks=sparsity.traced_picks(op, run))

    return replace(dense, product=product, controls=("e",), undefined=sparsity.undefined(op))


@_sparse("m16n8k16 m16n8k32", "f16", "f16 f32")
@_sparse("m16n8k16 m16n8k32", "bf16", "f32")
@_sparse("m16n8k8 m16n8k16", "tf32", "f32")
@_sparse("m16n8k64", "e4m3 e5m2", "f32")
@_sparse("m16n8k32 m16n8k64", "u8 s8", "s32", "{.satfinite}")
@_sparse("m16n8k64 m16n8k128", "u4 s4", "s32", "{.satfinite}")
@having(_sparse_effects)
def sparse_mma(
    op: Modifiers, profile: Profile, a: Fragment, b: Fragment, c: Fragment, e: Value, selector: int
) -> Fragment:
    """A has half of each row, and the metadata `e` say which."""
    require(op.dtype == op.ctype, "C and D must have the same type")
    check_fragments(op, a=a, b=b, c=c)
    return multiply(op, profile, Shape.named(op.shape), a, b, c, sparsity.picks(op, e, selector))


@instruction("movmatrix.sync.aligned.m8n8.trans.b16 d:b32, a:b32", Kind.ALIGNED)
@having(lambda op: Effects(lambda run: fragment_moved(layout_of(op, "d"), layout_of(op, "a")), moves_matrix=True))
def movmatrix(a: Value) -> Value:
    return fragments.transposed(a.view(U16)).view(U32)


@instruction(f"ldmatrix.{_MATRICES} {{d}}:b32, [a]", Kind.ALIGNED, number="x1 x2 x4")
@having(_move_effects)
def ldmatrix(op: Modifiers, warp: Warp, a: Value) -> list[Value]:
    """Lane 8j + r gives the address of row r of matrix j."""
    count = int(op.number[1:])
    rows = access.load_rows(warp, op.smem, for_all_lanes(a), 16, rows=SIDE * count)
    matrices = [rows.read(128 * number, 128).view(U32) for number in range(count)]
    return [movmatrix(matrix) for matrix in matrices] if op.trans else matrices


@instruction(f"stmatrix.{_MATRICES} [a], {{b}}:b32", Kind.ALIGNED, number="x1 x2 x4")
@having(_move_effects)
def stmatrix(op: Modifiers, warp: Warp, a: Value, b: list[Value]) -> None:
    require(len(b) == int(op.number[1:]), f".{op.number} does not take {len(b)} registers")
    access.store_rows(warp, op.smem, a, concatenate([movmatrix(each) for each in b] if op.trans else b), 16)


def multiply(
    op: Modifiers, profile: Profile, shape: Shape, a: Fragment, b: Fragment, c: Fragment, picks: Tiles = ()
) -> Fragment:
    """A product of eight columns, from fragments in the layouts of mma.sync."""
    atype, btype = type_of(op, "a"), type_of(op, "b")
    if atype in _NIBBLES:
        of_a, of_b = _NIBBLES[atype], _NIBBLES[btype]
        a, b = fragments.nibbles_as_bytes(a, of_a), fragments.nibbles_as_bytes(b, of_b)
        picks = [*picks, *(tile + shape.k // 2 for tile in picks)]  # the high nibbles follow the low ones
    else:
        of_a, of_b = (U32 if name == "b1" else TYPES[name].element for name in (atype, btype))
    tiles = fragments.a_tiles(a, of_a, shape.m), fragments.b_tiles(b, of_b)
    if picks and shape.stored.k < SIDE:  # for the zeros that fill A's tile up
        tiles[1].append(tiles[1][0].like(0))
    addend = fragments.accumulator(c, op.element("ctype"))
    if atype == "b1":
        d = bit_product(*tiles, addend, operator.xor if op.xor else operator.and_)
    elif atype == "f64":
        d = double_product(*tiles, addend, shape.k, op.rnd or "rn")
    elif of_a.is_float:
        d = matrix_product(*tiles, addend, profile, result=op.element("dtype"), picks=picks)
    else:
        d = integer_product(*tiles, addend, saturating=op.satfinite, picks=picks)
    return fragments.accumulator_registers(d)


def check_fragments(op: Modifiers, **by_role: Fragment) -> None:
    for role, fragment in by_role.items():
        wanted = layout_of(op, role).registers
        require(len(fragment) == wanted, f"{role.upper()} takes {wanted} registers, not {len(fragment)}")
