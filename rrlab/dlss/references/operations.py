"""The routines that a Plan calls. Each takes the address of a CALL record, whose first matrix is the result."""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from rrlab.dlss.references.halves import Half
from rrlab.numerics.floats import narrow, on_half_grid, widen
from rrlab.numerics.formats import E4M3, F16, F64, U32, U64, Format
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import (
    Buffer,
    Cell,
    Record,
    Routine,
    Value,
    concatenate,
    constant,
    fused_multiply_add,
    has_wide_vectors,
    load,
    loop,
    when,
)
from rrlab.numerics.profiles import Profile
from rrlab.numerics.tensor_core import matrix_product

CALL = np.dtype(
    [*((name, np.uint64) for name in ("routine", "rows", "columns", "depth")), ("matrices", np.uint64, (4, 2))]
)
_Settings = tuple[tuple[str, Hashable], ...]
_OVERFLOW_SCALE = 2.0 ** (F64.bias - F16.bias)


class Shape(NamedTuple):
    format: Format
    is_column: bool  # one element stands for the whole row


class _Call:
    def __init__(self, address: Value) -> None:
        record = Record(address, CALL)
        self.rows, self.columns, self.depth = record["rows"], record["columns"], record["depth"]
        words = Buffer(record.at("matrices"), U64)
        self._matrices = [(words[2 * number], words[2 * number + 1]) for number in range(4)]

    def row(self, matrix: int, row: Value, element: Format) -> Buffer:
        address, stride = self._matrices[matrix]
        return Buffer(address + row * stride, element)


def _routine(body: Callable[[_Call], None]) -> Routine:
    def whole(address: Value) -> Value:
        body(_Call(address))
        return constant(0, U32)

    return Routine(whole, [U64])


@functools.cache
def mapping(
    formula: Callable[..., Half], settings: _Settings, shapes: tuple[Shape, ...], to: Format, run: int
) -> Routine:
    def body(call: _Call) -> None:
        with loop(call.rows) as row, loop(call.columns, run) as column:
            operands = [
                call.row(number, row, element)[0].tile(run)
                if is_column
                else call.row(number, row, element).read(column, run)
                for number, (element, is_column) in enumerate(shapes, 1)
            ]
            result = formula(*(Half(widen(each, F16)) for each in operands), **dict(settings)).value
            call.row(0, row, to)[column] = narrow(result, E4M3, finite=True) if to is E4M3 else widen(result, to)

    return _routine(body)


@functools.cache
def reduction(formula: Callable[..., Half], settings: _Settings, width: int) -> Routine:
    def body(call: _Call) -> None:
        with loop(call.rows) as row:
            parts = [Half(call.row(1, row, F16).read(first, 16)) for first in range(0, width, 16)]
            call.row(0, row, F16)[0] = formula(parts, **dict(settings)).value

    return _routine(body)


@functools.cache
def rearrangement(element: Format) -> Routine:
    """The third matrix has, for each element of the result, its byte offset in the second."""

    def body(call: _Call) -> None:
        source = call.row(1, constant(0, U64), element).address
        with loop(call.rows) as row, loop(call.columns, 8) as first:
            for column in (first + step for step in range(8)):
                call.row(0, row, element)[column] = load(source + call.row(2, row, U32)[column].to(U64), element)

    return _routine(body)


@functools.cache
def ideal_chain(run: int) -> Routine:
    """Sums in f64, for a tile of results that stays in the processor's registers."""
    height, width = (8, 16) if has_wide_vectors() else (4, 8)

    def body(call: _Call) -> None:
        with loop(call.columns, width) as column, loop(call.rows, height) as top:
            rows = [top + step for step in range(height)]
            totals = [Cell(widen(call.row(3, row, F16).read(column, width), F64) + 0) for row in rows]
            with loop(call.depth, run) as first:
                with when(first != 0):
                    for total in totals:  # the sign of a zero matters only after the last run
                        total.value = on_half_grid(total.value) * _OVERFLOW_SCALE * (1 / _OVERFLOW_SCALE)
                with loop(run, 4) as offset:
                    for k in (first + offset + step for step in range(4)):
                        b = call.row(2, k, F64).read(column, width)
                        for row, total in zip(rows, totals, strict=True):
                            total.value = fused_multiply_add(b, call.row(1, row, F64)[k], total.value)
            for row, total in zip(rows, totals, strict=True):
                call.row(0, row, F16)[column] = narrow(total.value, F16)

    return _routine(body)


@functools.cache
def chip_chain(element: Format, profile: Profile) -> Routine:
    """One m16n8 instruction after another. B is given transposed."""
    run = 32 // element.size

    def body(call: _Call) -> None:
        def tile(matrix: int, top: Value, height: int, left: Value, kind: Format) -> Value:
            return concatenate([call.row(matrix, top + step, kind).read(left, SIDE) for step in range(height)])

        with loop(call.columns, SIDE) as column, loop(call.rows, 2 * SIDE) as top:
            total = Cell(tile(3, top, 2 * SIDE, column, F16))
            with loop(call.depth, run) as first:
                a = [tile(1, top, 2 * SIDE, first + k, element) for k in range(0, run, SIDE)]
                b = [tile(2, column, SIDE, first + k, element) for k in range(0, run, SIDE)]
                total.value = matrix_product(a, b, total.value, profile)
            for step in range(2 * SIDE):
                call.row(0, top + step, F16)[column] = total.value[SIDE * step : SIDE * (step + 1)]

    return _routine(body)
