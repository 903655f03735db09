"""A layer's work for one block, written down once as a list of calls and then repeated for every block.

A matrix is a NumPy array, or a slice of one, that holds the bits of f16 (uint16) or e4m3 (uint8) values. The methods of
a Plan compute nothing: each returns the array that its call will fill. Read-only arrays are constants. Each call is of
a compiled routine, which takes the address of a CALL record whose first matrix is the result.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan, narrow, on_half_grid, widen
from rrlab.numerics.formats import E4M3, F16, F64, U32, U64, Format, decode
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.functions import approximate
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
    where,
)
from rrlab.numerics.profiles import Profile
from rrlab.numerics.tensor_core import matrix_product

Matrix = NDArray[Any]
_FORMATS = {1: E4M3, 2: F16, 8: F64}
CALL = np.dtype(
    [*((name, np.uint64) for name in ("routine", "rows", "columns", "depth")), ("matrices", np.uint64, (4, 2))]
)
_Constants = tuple[tuple[str, Hashable], ...]
_OVERFLOW_SCALE = 2.0 ** (F64.bias - F16.bias)


@dataclass(frozen=True, eq=False)
class Half:
    """A vector of f16 whose operators each round once. A Python number beside it must be exact in f16."""

    value: Value

    def __add__(self, other: Half | float) -> Half:
        return Half(arithmetic.add(self.value, self._operand(other)))

    def __mul__(self, other: Half | float) -> Half:
        return Half(arithmetic.multiply(self.value, self._operand(other)))

    def __rsub__(self, other: float) -> Half:
        return Half(arithmetic.subtract(self._operand(other), self.value))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Half:
        return Half(-self.value)

    def __abs__(self) -> Half:
        return Half(abs(self.value))

    def __getitem__(self, index: slice | Sequence[int]) -> Half:
        return Half(self.value[index])

    def fma(self, factor: Half | float, addend: Half | float) -> Half:
        return Half(arithmetic.multiply_add(self.value, self._operand(factor), self._operand(addend)))

    def clamp(self, limit: float, keep_nan: bool = True) -> Half:
        """To [-limit, limit]. PTX's min and then max would turn a NaN into the limit."""
        bound = self._operand(limit).bits
        clamped = where(abs(self.value).bits > bound, self.value.bits & F16.sign_bit | bound, self.value.bits)
        return Half(where(is_nan(self.value), F16.nan if keep_nan else bound, clamped).view(F16))

    def at_least_zero(self, keep_nan: bool) -> Half:
        return Half(arithmetic.extreme(self.value, self.value.like(0), greatest=True, keep_nan=keep_nan))

    def exp2(self, profile: Profile) -> Half:
        return Half(approximate("ex2", self.value, profile))

    def through_f32(self, function: str, profile: Profile) -> Half:
        """rcp or rsqrt. Chips have them only for f32; where they are exact, rounding twice changes no f16 result."""
        return Half(narrow(approximate(function, widen(self.value), profile, ftz=True), F16))

    def _operand(self, other: Half | float) -> Value:
        if isinstance(other, Half):
            return other.value
        assert float(np.float16(other)) == other
        return self.value.like(int(np.float16(other).view(np.uint16)))


def tree_sum(parts: Sequence[Half]) -> Half:
    """Add a row, given in parts of 16, in the order that the lanes of a warp do."""
    while len(parts) > 1:
        parts = [functools.reduce(operator.add, parts[first : first + 2]) for first in range(0, len(parts), 2)]
    eight = parts[0][:8] + parts[0][8:]
    four = eight[[0, 1, 4, 5]] + eight[[2, 3, 6, 7]]
    two = four[:2] + four[2:]
    return two[:1] + two[1:]


def exact_sum(parts: Sequence[Half], squared: bool = False) -> Half:
    """Add a row, or its squares, in f64, and round once."""
    wide = [widen(part.value, F64) for part in parts]
    total = functools.reduce(operator.add, (each * each if squared else each for each in wide))
    while len(total) > 1:
        total = total[: len(total) // 2] + total[len(total) // 2 :]
    return Half(narrow(total, F16))


class Stage(NamedTuple):
    bits: Matrix
    dims: tuple[str, ...]


class Plan:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.stages: dict[str, Stage] = {}  # in the order of the work
        self._calls: list[tuple[Routine, int, list[Matrix]]] = []

    def name(self, name: str, matrix: Matrix, *dims: str) -> Matrix:
        self.stages[name] = Stage(matrix, dims)
        return matrix

    def map(self, formula: Callable[..., Half], *operands: Matrix, to: Format = F16, **settings: Hashable) -> Matrix:
        """Apply a formula to runs of up to 32 neighbouring elements. Rows and columns are broadcast as in NumPy."""
        result = new_matrix(np.broadcast_shapes(*(operand.shape for operand in operands)), to)
        rows = [np.broadcast_to(each, result.shape).reshape(-1, result.shape[-1]) for each in operands]
        assert all(np.shares_memory(each, operand) for each, operand in zip(rows, operands, strict=True))
        run = next(length for length in (32, 16, 1) if result.shape[-1] % length == 0)
        types = tuple(OperandType(format_of(each), is_column=each.strides[1] == 0) for each in rows)
        routine = _mapping(formula, tuple(settings.items()), types, to, run)
        self._add(routine, result.reshape(-1, result.shape[-1]), *rows)
        return result

    def reduce(self, formula: Callable[..., Half], matrix: Matrix, **settings: Hashable) -> Matrix:
        """A column, from a formula over each row in parts of 16."""
        result = new_matrix((*matrix.shape[:-1], 1), F16)
        routine = _reduction(formula, tuple(settings.items()), matrix.shape[-1])
        self._add(routine, result.reshape(-1, 1), matrix.reshape(-1, matrix.shape[-1]))
        return result

    def rearrange(self, matrix: Matrix, how: Callable[[Matrix], Matrix]) -> Matrix:
        """A copy in another order, which `how` gives with NumPy's indexing."""
        own = np.tensordot(matrix.strides, np.indices(matrix.shape), 1)
        offsets = np.ascontiguousarray(how(own), np.uint32)
        result = new_matrix(offsets.shape, format_of(matrix))
        self._add(_rearrangement(format_of(matrix)), result, matrix, offsets)
        return result

    def chain(self, a: Matrix, b: Matrix, start: Matrix | None = None, out: Matrix | None = None) -> Matrix:
        """start + a b, rounded to f16 after each matrix instruction: every 16 products of f16, or 32 of e4m3."""
        result = new_matrix((len(a), b.shape[1]), F16) if out is None else out
        addend = np.broadcast_to(np.zeros(b.shape[1], np.uint16) if start is None else start, result.shape)
        element = format_of(a)
        if self.profile.half_sum is None and (element is F16 or self.profile.fp8_mma == "native"):
            routine, a, b = _ideal_chain(32 // element.size), self._as_doubles(a), self._as_doubles(b)
        else:
            routine = _chip_chain(element, self.profile)
            b = self.rearrange(b, np.transpose) if b.flags.writeable else np.ascontiguousarray(b.T)
        self._add(routine, result, a, b, addend, depth=a.shape[1])
        return result

    @functools.cached_property
    def table(self) -> NDArray[np.void]:
        """The calls as records, once all are added. They hold addresses, so the Plan must outlive them."""
        table = np.zeros(len(self._calls), CALL)
        for record, (routine, depth, matrices) in zip(table, self._calls, strict=True):
            record["routine"], record["depth"] = routine.address, depth
            record["rows"], record["columns"] = matrices[0].shape
            record["matrices"][: len(matrices)] = [(each.ctypes.data, each.strides[0]) for each in matrices]
        return table

    def _add(self, routine: Routine, result: Matrix, *operands: Matrix, depth: int = 0) -> None:
        self._calls.append((routine, depth, [result, *operands]))

    def _as_doubles(self, matrix: Matrix) -> Matrix:
        if matrix.flags.writeable:
            return self.map(unchanged, matrix, to=F64)
        doubles = new_matrix(matrix.shape, F64)
        doubles.view(np.float64)[...] = decode(matrix, format_of(matrix))
        return doubles


def new_matrix(shape: tuple[int, ...], element: Format) -> Matrix:
    """Zeros that start at a cache line."""
    size = int(np.prod(shape)) * element.size
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(f"u{element.size}").reshape(shape)


def format_of(matrix: Matrix) -> Format:
    return _FORMATS[matrix.itemsize]


def unchanged(x: Half) -> Half:
    return x


class OperandType(NamedTuple):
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
def _mapping(
    formula: Callable[..., Half], settings: _Constants, types: tuple[OperandType, ...], to: Format, run: int
) -> Routine:
    def body(call: _Call) -> None:
        with loop(call.rows) as row, loop(call.columns, run) as column:
            operands = [
                call.row(number, row, element)[0].tile(run)
                if is_column
                else call.row(number, row, element).read(column, run)
                for number, (element, is_column) in enumerate(types, 1)
            ]
            result = formula(*(Half(widen(each, F16)) for each in operands), **dict(settings)).value
            call.row(0, row, to)[column] = narrow(result, E4M3, finite=True) if to is E4M3 else widen(result, to)

    return _routine(body)


@functools.cache
def _reduction(formula: Callable[..., Half], settings: _Constants, width: int) -> Routine:
    def body(call: _Call) -> None:
        with loop(call.rows) as row:
            parts = [Half(call.row(1, row, F16).read(first, 16)) for first in range(0, width, 16)]
            call.row(0, row, F16)[0] = formula(parts, **dict(settings)).value

    return _routine(body)


@functools.cache
def _rearrangement(element: Format) -> Routine:
    """The third matrix has, for each element of the result, its byte offset in the second."""

    def body(call: _Call) -> None:
        source = call.row(1, constant(0, U64), element).address
        with loop(call.rows) as row, loop(call.columns, 8) as first:
            for column in (first + i for i in range(8)):
                call.row(0, row, element)[column] = load(source + call.row(2, row, U32)[column].to(U64), element)

    return _routine(body)


@functools.cache
def _ideal_chain(run: int) -> Routine:
    """Sums in f64, for a tile of results that stays in the processor's registers."""
    height, width = (8, 16) if has_wide_vectors() else (4, 8)

    def body(call: _Call) -> None:
        with loop(call.columns, width) as column, loop(call.rows, height) as top:
            rows = [top + i for i in range(height)]
            totals = [Cell(widen(call.row(3, row, F16).read(column, width), F64) + 0) for row in rows]
            with loop(call.depth, run) as first:
                with when(first != 0):
                    for total in totals:  # the sign of a zero matters only after the last run
                        total.value = on_half_grid(total.value) * _OVERFLOW_SCALE * (1 / _OVERFLOW_SCALE)
                with loop(run, 4) as offset:
                    for k in (first + offset + i for i in range(4)):
                        b = call.row(2, k, F64).read(column, width)
                        for row, total in zip(rows, totals, strict=True):
                            total.value = fused_multiply_add(b, call.row(1, row, F64)[k], total.value)
            for row, total in zip(rows, totals, strict=True):
                call.row(0, row, F16)[column] = narrow(total.value, F16)

    return _routine(body)


@functools.cache
def _chip_chain(element: Format, profile: Profile) -> Routine:
    """One m16n8 instruction after another. B is given transposed."""
    run = 32 // element.size

    def body(call: _Call) -> None:
        def tile(matrix: int, top: Value, height: int, left: Value, kind: Format) -> Value:
            return concatenate([call.row(matrix, top + i, kind).read(left, SIDE) for i in range(height)])

        with loop(call.columns, SIDE) as column, loop(call.rows, 2 * SIDE) as top:
            total = Cell(tile(3, top, 2 * SIDE, column, F16))
            with loop(call.depth, run) as first:
                a = [tile(1, top, 2 * SIDE, first + k, element) for k in range(0, run, SIDE)]
                b = [tile(2, column, SIDE, first + k, element) for k in range(0, run, SIDE)]
                total.value = matrix_product(a, b, total.value, profile)
            for i in range(2 * SIDE):
                call.row(0, top + i, F16)[column] = total.value[SIDE * i : SIDE * (i + 1)]

    return _routine(body)
