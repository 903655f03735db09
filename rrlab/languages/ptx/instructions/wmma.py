"""wmma.

PTX leaves the layout of its fragments open, but kernels rely on it, so these are the layouts of an H100: those of the
mma.sync instructions that ptxas makes of a wmma.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from rrlab.languages.ptx.declare import Modifiers, having, instruction
from rrlab.languages.ptx.fragments import layout_of, type_of
from rrlab.languages.ptx.instructions.matrix import (
    Fragment,
    check_fragments,
    declare_product,
    multiply,
    product_effects,
    shown_as,
)
from rrlab.machine.effects import (
    Effects,
)
from rrlab.machine.operations.matrices import Addresses, line_size, load_matrix, piece_size, store_matrix
from rrlab.machine.operations.warps import fragment_loaded, fragment_stored
from rrlab.machine.program import require
from rrlab.machine.state import Kind
from rrlab.machine.warp import Warp, for_all_lanes
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Value
from rrlab.numerics.layouts import Layout, Shape, wmma_layout
from rrlab.numerics.profiles import Profile

_Function = TypeVar("_Function", bound=Callable[..., object])

_SHAPES = "m16n16k16 m32n8k16 m8n32k16"
_FACTORS = {_SHAPES: "f16 bf16 s8 u8", "m16n16k8": "tf32", "m8n8k4": "f64", "m8n8k32": "s4 u4", "m8n8k128": "b1"}
_SUMS = {_SHAPES: "f16 f32 s32", "m16n16k8": "f32", "m8n8k4": "f64", "m8n8k32 m8n8k128": "s32"}
_TRANSFER = "matrix.sync.aligned.order.shape{.space}.type"
_WORDS = {"space": "global shared shared::cta", "order": "row col"}
_MMA = "wmma.mma.sync.aligned.{row,col}.{row,col}.shape"
_PACKED_MMA = "wmma.mma.sync.aligned.row.col.shape"
_TYPES = ".dtype.atype.btype.ctype"


def _transfer(syntax: str, matrix: str, types_by_shape: dict[str, str]) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        for shape, types in reversed(types_by_shape.items()):
            sized = syntax.replace("b32", "b64") if types == "f64" else syntax
            instruction(sized, Kind.ALIGNED, matrix=matrix, shape=shape, type=types, **_WORDS)(function)
        return function

    return declare


def _layout_in_memory(op: Modifiers) -> Layout:
    """With the rows that lie along memory."""
    layout = layout_of(op, op.matrix)
    return layout if op.order == "row" else layout.transposed


def _transfer_effects(op: Modifiers) -> Effects:
    stores, layout = op.matrix == "d", _layout_in_memory(op)
    return Effects(
        lambda run: (fragment_stored if stores else fragment_loaded)(run, layout),
        controls=("stride",),
        reads=not stores,
        writes=stores,
        space=op.space,
        moves_matrix=True,
        formats=shown_as(b=op.type, d=op.type),
    )


@_transfer(f"wmma.load.{_TRANSFER} {{d}}:b32, [a], stride:u32?", "a b", _FACTORS)
@_transfer(f"wmma.load.{_TRANSFER} {{d}}:b32, [a], stride:u32?", "c", _SUMS)
@having(_transfer_effects)
def load(op: Modifiers, warp: Warp, a: Value, stride: Value | None) -> Fragment:
    layout = _layout_in_memory(op)
    require(layout.bits >= 8 or layout.element_steps[0] == "c1", f"with .{op.type}, A must be .row and B must be .col")
    return load_matrix(warp, op.space, layout, *_addresses(op, a, stride))


@_transfer(f"wmma.store.{_TRANSFER} [a], {{b}}:b32, stride:u32?", "d", _SUMS)
@having(_transfer_effects)
def store(op: Modifiers, warp: Warp, a: Value, b: Fragment, stride: Value | None) -> None:
    check_fragments(op, d=b)
    store_matrix(warp, op.space, _layout_in_memory(op), b, *_addresses(op, a, stride))


@declare_product(_MMA + ".dtype.ctype", _SHAPES, "f16", "f16 f32")
@declare_product(_MMA + _TYPES, _SHAPES, "bf16", "f32")
@declare_product(_MMA + _TYPES, "m16n16k8", "tf32", "f32")
@declare_product(_MMA + "{.rnd}" + _TYPES, "m8n8k4", "f64", "f64")
@declare_product(_MMA + _TYPES + "{.satfinite}", _SHAPES, "s8 u8", "s32")
@declare_product(_PACKED_MMA + _TYPES + "{.satfinite}", "m8n8k32", "s4 u4", "s32")
@declare_product(_PACKED_MMA + ".{xor,and}.popc" + _TYPES, "m8n8k128", "b1", "s32")
@having(product_effects)
def mma(op: Modifiers, profile: Profile, a: Fragment, b: Fragment, c: Fragment) -> Fragment:
    """One or two mma.sync of eight columns. On tf32, each adds its products in two steps of four."""
    shape, factors = Shape.named(op.shape), type_of(op, "a")
    require(op.atype == op.btype, "A and B must have the same type")
    check_fragments(op, a=a, b=b, c=c)
    if shape.n > shape.m:
        shape, a, b = Shape(shape.n, shape.m, shape.k), b, a
    if profile.tf32_sum:
        profile = replace(profile, tf32_sum=profile.tf32_sum._replace(length=4))

    part = Shape(min(shape.m, 16), SIDE, shape.k)
    rows_of_a = functools.partial(_rows, a, wmma_layout(shape, "a", factors), part.m)
    columns_of_b = functools.partial(_rows, b, wmma_layout(shape, "b", factors).transposed, part.n)
    of_c, d = wmma_layout(shape, "c", op.ctype), []
    for first in range(0, of_c.count, 4):
        corner = of_c.position(0, first)
        addend = c[first // of_c.per_register : (first + 4) // of_c.per_register]
        d += multiply(op, profile, part, rows_of_a(corner.row), columns_of_b(corner.column), addend)
    return d


def _rows(fragment: Fragment, layout: Layout, count: int, first: int) -> Fragment:
    """The registers that hold `count` rows from `first` on. Copies are not read."""
    starts = [layout.position(0, number * layout.per_register) for number in range(len(fragment))]
    return [fragment[starts.index(start)] for start in dict.fromkeys(starts) if 0 <= start.row - first < count]


def _addresses(op: Modifiers, start: Value, stride: Value | None) -> tuple[Value, Addresses]:
    """Whether the lines are aligned to whole pieces, as PTX asks, and where each byte of the matrix is."""
    layout, start = _layout_in_memory(op), for_all_lanes(start)
    length = line_size(layout)
    pitch = length if stride is None else stride.to(start.format) * layout.bits >> 3

    def address_of(offset: Value) -> Value:
        offset = offset.to(start.format)
        return start + offset / length * pitch + offset % length

    return ((start | pitch) & piece_size(layout) - 1 == 0).all(), address_of
