"""wgmma. A warp computes its 16 rows at once, and wait_group waits for the other three warps to have done so.

Shared memory is read in core matrices of 8 rows of 16 bytes, each of which is a fragment register of mma.sync.
"""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from rrlab.languages.ptx import sparsity
from rrlab.languages.ptx.declare import Declarer, Emitter, Modifiers, Trait, expansion, having, instruction
from rrlab.languages.ptx.fragments import layout_of
from rrlab.languages.ptx.instructions.matrix import element_named, shown_as
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine import access
from rrlab.machine.effects import MEMORY, Effects, Execution, Flight, Matrix, Order, Product
from rrlab.machine.operations.warps import in_registers
from rrlab.machine.program import require
from rrlab.machine.state import LANES, Kind
from rrlab.machine.warp import Warp
from rrlab.numerics import fragments
from rrlab.numerics.formats import S32, U16, U32, Format
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Value, concatenate, count_ones, loop, where
from rrlab.numerics.layouts import Shape
from rrlab.numerics.profiles import Aspect, Profile
from rrlab.numerics.sums import Tiles
from rrlab.numerics.tensor_core import integer_product, matrix_product

_WARPS = 4  # of a warpgroup
_ROWS = 16  # of each warp
_FENCES = Effects(order=Order.FENCES_REGISTERS)
_FP8, _BYTES = "e4m3 e5m2", "u8 s8"


def _wgmma(modifiers: str, k: int, *traits: Aspect, transposes: bool = False, **types: str) -> Declarer:
    """A comes from a descriptor or from registers. Only the floating-point forms, with an Aspect, can negate.

    All but b1 have a sparse form, whose K is twice as large.
    """

    def declare(is_sparse: bool, a: str, *flags: str) -> Declarer:
        variant, metadata, depth = (".sp", ("e:b32", "#selector"), 2 * k) if is_sparse else ("", (), k)
        shapes = " ".join(f"m64n{n}k{depth}" for n in range(SIDE, 257, SIDE))
        scales = ("#scale_a", "#scale_b") if traits else ()
        operands = ", ".join(
            ["+{d}:b32", a, "b_descriptor:b64", *metadata, "scale_d:pred", *scales, *(flags if transposes else ())]
        )
        syntax = f"wgmma.mma_async{variant}.sync.aligned.shape.dtype.atype.btype{modifiers} {operands}"
        return instruction(syntax, Kind.ALIGNED, Trait.IN_PLACE, *traits, shape=shapes, **types)

    def declare_all(function: Any) -> Any:
        for is_sparse in (False,) if types["atype"] == "b1" else (True, False):
            declare(is_sparse, "{a}:b32", "#trans_b")(function)
            declare(is_sparse, "a_descriptor:b64", "#trans_a", "#trans_b")(function)
        return function

    return declare_all


def _effects(op: Modifiers) -> Effects:
    return Effects(
        controls=("a_descriptor", "b_descriptor", "scale_d", "e"),
        undefined=sparsity.undefined(op) if op.sp else None,
        reads=True,
        space="shared",
        flight=Flight.PRODUCT,
        product=functools.partial(_matrices, op),
        formats=shown_as(a=op.atype, d=op.dtype),
        is_heavy=True,
    )


def _matrices(op: Modifiers, run: Execution) -> Product:
    """Of one warp's rows. It reads A in one access, unless that is in registers, and B in one for each 8 columns."""
    shape = Shape.named(op.shape)
    of_a = shape.stored if op.sp else shape

    def held(role: str, type_name: str) -> Matrix:
        layout = layout_of(op, role)
        return in_registers(role, replace(layout, lane_steps=layout.lane_steps[:5]), element_named(type_name))

    def in_shared(role: str, first_access: int, count: int, each: int, element: Format) -> Matrix:
        """Over `count` rows of A or columns of B, and k. A lane reads 16 bytes, and K's parts come in turn."""
        _, line, k = np.indices((1, count, (of_a if role == "a" else shape).k))
        (access, line), (part, inner) = np.divmod(line, each), np.divmod(k, of_a.k // 2)
        flag = run.operands.get(f"trans_{role}")
        row, column = (inner, line % SIDE) if flag and flag.value else (line % SIDE, inner)
        places = first_access + access, part * each + line // SIDE * SIDE + row, column * element.bits
        item, lane, low = (each.swapaxes(1, 2) if role == "b" else each for each in places)
        return Matrix(MEMORY, item, lane, low, element)

    a = held("a", op.atype) if "a" in run.operands else in_shared("a", 0, _ROWS, _ROWS, element_named(op.atype))
    b = in_shared("b", 0 if "a" in run.operands else 1, shape.n, SIDE, element_named(op.btype))
    d = held("d", op.dtype)
    return Product(
        a, b, d, d, adds=bool(run.values("scale_d").any()), picks=sparsity.traced_picks(op, run) if op.sp else None
    )


@_wgmma("", 16, Aspect.SUMS, transposes=True, dtype="f16 f32", atype="f16", btype="f16")
@_wgmma("", 16, Aspect.SUMS, transposes=True, dtype="f32", atype="bf16", btype="bf16")
@_wgmma("", 8, Aspect.SUMS, dtype="f32", atype="tf32", btype="tf32")
@_wgmma("", 32, Aspect.SUMS, dtype="f16 f32", atype=_FP8, btype=_FP8)
@_wgmma("{.satfinite}", 32, dtype="s32", atype=_BYTES, btype=_BYTES)
@_wgmma(".and.popc", 256, dtype="s32", atype="b1", btype="b1")
@having(_effects)
def wgmma(
    op: Modifiers,
    warp: Warp,
    profile: Profile,
    d: access.RegisterList,
    a: list[Value] | None,
    a_descriptor: Value | None,
    b_descriptor: Value,
    e: Value | None,
    selector: int,
    scale_d: Value,
    scale_a: int | None,
    scale_b: int | None,
    trans_a: int | None,
    trans_b: int | None,
) -> None:
    """D = A B + D, eight columns at a time."""
    of_d, column_tiles = op.element("dtype"), int(op.shape[len("m64n") :].partition("k")[0]) // SIDE
    per_tile = _ROWS * SIDE * of_d.size // (4 * LANES)
    require(len(d) == column_tiles * per_tile, f"D takes {column_tiles * per_tile} registers, not {len(d)}")
    require({scale_a, scale_b} <= {None, 1, -1}, "the scales of A and B are 1 or -1")
    require({trans_a, trans_b} <= {None, 0, 1}, "the flags that transpose are 0 or 1")
    if a_descriptor is not None:
        first = warp.number.to(U32) % _WARPS * (_ROWS // SIDE)
        a = _core_matrices(warp, a_descriptor[0], first, _ROWS // SIDE, 2, bool(trans_a))
    require(a and len(a) == 4, "A takes 4 registers")
    assert a
    if scale_a != scale_b:
        of_a = op.element("atype")
        a = [(-register.view(of_a)).view(U32) for register in a]

    picks = () if e is None else sparsity.picks(op, e, selector)
    with loop(column_tiles) as tile:
        b = _core_matrices(warp, b_descriptor[0], tile.to(U32), 1, 4 if picks else 2, bool(trans_b))
        places = [tile * per_tile + number for number in range(per_tile)]
        c = fragments.accumulator([where(scale_d, d[place], 0) for place in places], of_d)
        for place, register in zip(
            places, fragments.accumulator_registers(_product(op, a, b, c, profile, picks)), strict=True
        ):
            d[place] = register
    warp.products()[warp.number] += 1
    warp.note_progress()


@instruction("wgmma.{fence,commit_group}.sync.aligned", Kind.ALIGNED)
@having(lambda op: Effects(order=Order.COMMITS, flight=Flight.PRODUCT) if op.commit_group else _FENCES)
def order_products() -> None:
    """None of the warp's own products is ever pending."""


@expansion("wgmma.wait_group.sync.aligned pending")
def wait_group(code: Emitter, op: Modifiers, pending: Operand) -> None:
    """Pipelines let one thread release shared memory for its warpgroup, so all four warps must have read it."""
    require(isinstance(pending, int), "its operand must be an integer literal")
    code.repeat_until("rrlab.warpgroup_caught_up.u32")
    code.emit("rrlab.products_are_over", pending)


@instruction("rrlab.products_are_over #pending")
@having(Effects(order=Order.AWAITS, flight=Flight.PRODUCT))
def products_are_over() -> None:
    """Only for the checks."""


@instruction("rrlab.warpgroup_caught_up.u32 d", Kind.ALIGNED)
def warpgroup_caught_up(warp: Warp) -> Value:
    products, own = warp.products(), warp.number
    return warp.wait_unless((products.read(own & -_WARPS, _WARPS) >= products[own]).all())


def _product(op: Modifiers, a: list[Value], b: list[Value], c: Value, profile: Profile, picks: Tiles) -> Value:
    if op.atype == "b1":
        return c + concatenate([_common_bits(a[band::2], b) for band in (0, 1)])
    tiles = fragments.a_tiles(a, op.element("atype"), _ROWS), fragments.b_tiles(b, op.element("btype"))
    if c.format is S32:
        return integer_product(*tiles, c, saturating=op.satfinite, picks=picks)
    return matrix_product(*tiles, c, profile, warpgroup=True, picks=picks)


def _common_bits(a: list[Value], b: list[Value]) -> Value:
    """For 8 rows and 8 columns, each four words of a register."""
    counts = (
        count_ones(rows[word::4].repeat(SIDE) & columns[word::4].tile(SIDE))
        for rows, columns in zip(a, b, strict=True)
        for word in range(4)
    )
    return functools.reduce(operator.add, counts).view(S32)


def _core_matrices(
    warp: Warp, descriptor: Value, first: Value, bands: int, parts: int, transposed: bool
) -> list[Value]:
    """Bands of eight rows of A or columns of B, from band `first` on, for one part of K after the other."""
    start, leading, stride = (((descriptor >> shift & 0x3FFF) << 4).to(U32) for shift in (0, 16, 32))
    base_offset, mode = (descriptor >> 49 & 7).to(U32), (descriptor >> 62).to(U32)
    log_chunks = -mode & 3  # a swizzled row has 8, 4 or 2 chunks of 16 bytes, and a plain one has 1
    last_chunk = (1 << log_chunks) - 1

    row = warp.lane % SIDE
    band, part = first + warp.lane / SIDE % bands, warp.lane / (SIDE * bands) % parts
    if transposed:
        swizzled = (band & last_chunk) * 16 + (band >> log_chunks) * leading + part * stride
    else:
        swizzled = band * stride + (part & last_chunk) * 16 + (part >> log_chunks) * leading
    address = start + (row * 16 << log_chunks) + where(mode == 0, band * stride + part * leading, swizzled)
    address ^= ((address >> 7) - base_offset & last_chunk) << 4

    rows = access.load_rows(warp, "shared", address, 16, rows=parts * SIDE * bands)
    matrices = [rows.read(128 * number, 128).view(U32) for number in range(parts * bands)]
    return [fragments.transposed(each.view(U16)).view(U32) for each in matrices] if transposed else matrices
