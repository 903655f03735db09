"""Matrices that a warp holds together: moving them between memory and any layout, and multiplying them.

For memory, a layout's rows are the *lines* that lie along it: a matrix's rows, or its columns if it is column major.
Lines are moved in *pieces* of up to 16 bytes.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rrlab.machine import access
from rrlab.machine.effects import Effects, Execution, Flags, Product, Undefined
from rrlab.machine.operations.warps import fragment_loaded, fragment_moved, fragment_stored, in_registers
from rrlab.machine.program import Operation
from rrlab.machine.state import LANES, Kind
from rrlab.machine.warp import Warp
from rrlab.numerics.floats import widen
from rrlab.numerics.formats import BF16, U8, U32, Format, unsigned
from rrlab.numerics.fragments import SIDE, elements_at, registers_of
from rrlab.numerics.lanes import Buffer, Value, concatenate, gather, loop, scratch, when
from rrlab.numerics.layouts import CooperativeMatrix, Layout, Position, cooperative_product_name
from rrlab.numerics.profiles import Aspect, Profile
from rrlab.numerics.tensor_core import integer_product, matrix_product

Addresses = Callable[[Value], Value]  # from each lane's byte offset in a matrix without gaps between its lines


class HeldMatrix(NamedTuple):
    registers: Sequence[Value]
    layout: Layout
    element: Format


def line_size(layout: Layout) -> int:
    return layout.extent.column * layout.bits // 8


def matrix_size(layout: Layout) -> int:
    return layout.extent.row * line_size(layout)


def piece_size(layout: Layout) -> int:
    return min(line_size(layout), 16)


def load_matrix(
    warp: Warp, space: access.Space, layout: Layout, is_aligned: Value, address_of: Addresses
) -> list[Value]:
    image = scratch(U8, matrix_size(layout))
    for size, chosen in _access_sizes(layout, is_aligned):
        with _each_access(warp, layout, size, chosen) as (first, offsets, count):
            image[first] = access.load_rows(warp, space, address_of(offsets), size, rows=count).read(0, size * count)
    unit, places = _units(layout)
    units, each = image.read(0, matrix_size(layout)).view(unit), len(places) // layout.registers
    register = unsigned(layout.bits * layout.per_register)
    return [units[places[first : first + each]].view(register) for first in range(0, len(places), each)]


def store_matrix(
    warp: Warp, space: access.Space, layout: Layout, fragment: Sequence[Value], is_aligned: Value, address_of: Addresses
) -> None:
    """Of copies, the first is stored."""
    unit, places = _units(layout)
    _, inverse = np.unique(places, return_index=True)
    image = Buffer.holding(concatenate(fragment).view(unit)[inverse.tolist()].view(U8))
    for size, chosen in _access_sizes(layout, is_aligned):
        with _each_access(warp, layout, size, chosen) as (first, offsets, count):
            access.store_rows(warp, space, address_of(offsets), image.read(first, size * count), size)


def _access_sizes(layout: Layout, is_aligned: Value) -> list[tuple[int, Value]]:
    """The languages ask for aligned pieces. Cards take less in many forms, so those go element by element."""
    return [(piece_size(layout), is_aligned), (layout.bits // 8 or 4, ~is_aligned)]


@contextmanager
def _each_access(warp: Warp, layout: Layout, size: int, chosen: Value) -> Iterator[tuple[Value, Value, int]]:
    """Loop over the accesses that cover a matrix: the offset of each, those of its lanes, and how many take part."""
    count = min(matrix_size(layout) // size, LANES)
    with when(chosen, likely=size == piece_size(layout)), loop(matrix_size(layout), size * count) as first:
        yield first, (warp.lane & count - 1) * size + first.to(U32), count


def _units(layout: Layout) -> tuple[Format, list[int]]:
    """What moves as one, a register if it can, and where each such unit of the fragment lies in the matrix."""
    whole_registers = layout.per_register == 1 or layout.element_steps[0] == "c1"
    unit, length = unsigned(layout.bits * (layout.per_register if whole_registers else 1)), layout.extent.column
    return unit, [
        (row * length + column) * layout.bits // unit.bits
        for slot, (_, row, column) in layout.positions.items()
        if slot.low_bit % unit.bits == 0
    ]


def in_memory_order(matrix: CooperativeMatrix, is_column_major: bool) -> Layout:
    return matrix.layout.transposed if is_column_major else matrix.layout


@functools.cache
def cooperative_load(space: access.Space, matrix: CooperativeMatrix, is_column_major: bool) -> Operation:
    """Lane l of item i of `a` has the address of piece 32i + l."""
    layout = in_memory_order(matrix, is_column_major)

    def meaning(warp: Warp, a: list[Value]) -> list[Value]:
        return load_matrix(warp, space, layout, *_piece_by_piece(layout, a))

    flow = functools.partial(fragment_loaded, layout=layout)
    effects = Effects(flow, ("a",), reads=True, space=space, moves_matrix=True, fragments=matrix.name)
    return Operation(meaning, effects, Kind.ALIGNED)


@functools.cache
def cooperative_store(space: access.Space, matrix: CooperativeMatrix, is_column_major: bool) -> Operation:
    layout = in_memory_order(matrix, is_column_major)

    def meaning(warp: Warp, a: list[Value], b: list[Value]) -> None:
        store_matrix(warp, space, layout, b, *_piece_by_piece(layout, a))

    flow = functools.partial(fragment_stored, layout=layout)
    effects = Effects(flow, ("a",), writes=True, space=space, moves_matrix=True, fragments=matrix.name)
    return Operation(meaning, effects, Kind.ALIGNED)


def _piece_by_piece(layout: Layout, starts: list[Value]) -> tuple[Value, Addresses]:
    size, each = piece_size(layout), Buffer.holding(*starts)
    is_aligned = (concatenate(starts) & size - 1 == 0).all()
    return is_aligned, lambda offsets: gather(each, offsets / size) + (offsets % size).to(each.format)


@functools.cache
def rearrangement(target: Layout, source: Layout) -> Operation:
    """From `a` in one layout to `d` in another."""

    def meaning(a: list[Value]) -> list[Value]:
        positions = list(target.positions.values())
        return registers_of(elements_at(a, source, a[0].format, positions), target, positions)

    return Operation(meaning, Effects(lambda run: fragment_moved(target, source), only_moves=True), Kind.ALIGNED)


@functools.cache
def cooperative_product(
    of_a: CooperativeMatrix, of_b: CooperativeMatrix, of_c: CooperativeMatrix, of_d: CooperativeMatrix, saturates: bool
) -> Operation:
    def meaning(profile: Profile, a: list[Value], b: list[Value], c: list[Value]) -> list[Value]:
        x, y, z = (HeldMatrix(words, of.layout, of.element) for words, of in ((a, of_a), (b, of_b), (c, of_c)))
        return multiplied(x, y, z, of_d.layout, of_d.element, profile, saturates=saturates)

    matrices = zip("abcd", (of_a, of_b, of_c, of_d), strict=True)
    a, b, c, d = (in_registers(role, each.layout, each.element) for role, each in matrices)
    product = Product(a, b, c, d)
    layouts = {"a": of_a.layout, "b": of_b.layout}
    effects = Effects(
        undefined=unequal_copies(layouts, "subgroup") if of_a.chip == "rdna3" else None,
        product=lambda run: product,
        fragments=cooperative_product_name(of_a, of_b, of_c, of_d.element),
    )
    return Operation(meaning, effects, Kind.ALIGNED, Aspect.SUMS if of_d.element.is_float else None)


def multiplied(
    a: HeldMatrix, b: HeldMatrix, c: HeldMatrix, layout: Layout, result: Format, profile: Profile, *, saturates: bool
) -> list[Value]:
    """The registers of D, as from mma instructions side by side, each for eight columns."""
    (_, m, k), n = a.layout.extent, b.layout.extent.column
    sums = _tiles(m, n)
    rows = elements_at(*a, _tiles(m, k))
    a_tiles = [rows[first : first + m * SIDE] for first in range(0, m * k, m * SIDE)]
    by_columns = [each._replace(row=each.row + first) for first in range(0, n, SIDE) for each in _tiles(SIDE, k)]
    columns = Buffer.holding(elements_at(b.registers, b.layout.transposed, b.element, by_columns))
    addends, results = Buffer.holding(elements_at(*c, sums)), scratch(result, m * n)
    with loop(n, SIDE) as column:
        b_tiles = [columns.read(column * k + first * SIDE, SIDE * SIDE) for first in range(0, k, SIDE)]
        addend = addends.read(column * m, m * SIDE)
        if result.is_float:
            addend = widen(addend) if addend.format is BF16 else addend  # no tensor core adds in bf16
            results[column * m] = matrix_product(a_tiles, b_tiles, addend, profile, result=result)
        else:
            results[column * m] = integer_product(a_tiles, b_tiles, addend, saturating=saturates, result=result)
    return registers_of(results.read(0, m * n), layout, sums)


def _tiles(rows: int, columns: int) -> list[Position]:
    """In tiles of eight columns, each row by row."""
    starts = range(0, columns, SIDE)
    return [Position(0, row, first + column) for first in starts for row in range(rows) for column in range(SIDE)]


def unequal_copies(layouts: dict[str, Layout], group: str) -> Undefined:
    def lanes(run: Execution) -> Flags:
        differs = np.zeros(LANES, np.bool_)
        for name, layout in layouts.items():
            originals = np.arange(LANES) % (LANES >> sum(step[1:] == "0" for step in layout.lane_steps))
            for item in range(layout.registers):
                differs |= run.values(name, item) != run.values(name, item)[originals]
        return differs

    return Undefined(f"multiplies a matrix whose copies in the two halves of the {group} differ", lanes)
