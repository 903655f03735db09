"""A layer's work for one block, written down once as a list of calls and then repeated for every block.

A matrix is a NumPy array, or a slice of one, that holds the bits of f16 (uint16) or e4m3 (uint8) values. The methods of
a Plan compute nothing: each returns the array that its call will fill. Read-only arrays are constants.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.dlss.references import operations
from rrlab.dlss.references.halves import Half
from rrlab.dlss.references.operations import CALL, Shape
from rrlab.numerics.formats import E4M3, F16, F64, Format, decode
from rrlab.numerics.lanes import Routine
from rrlab.numerics.profiles import Profile

Matrix = NDArray[Any]
_FORMATS = {1: E4M3, 2: F16, 8: F64}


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
        shapes = tuple(Shape(format_of(each), is_column=each.strides[1] == 0) for each in rows)
        routine = operations.mapping(formula, tuple(settings.items()), shapes, to, run)
        self._add(routine, result.reshape(-1, result.shape[-1]), *rows)
        return result

    def reduce(self, formula: Callable[..., Half], matrix: Matrix, **settings: Hashable) -> Matrix:
        """A column, from a formula over each row in parts of 16."""
        result = new_matrix((*matrix.shape[:-1], 1), F16)
        routine = operations.reduction(formula, tuple(settings.items()), matrix.shape[-1])
        self._add(routine, result.reshape(-1, 1), matrix.reshape(-1, matrix.shape[-1]))
        return result

    def rearrange(self, matrix: Matrix, how: Callable[[Matrix], Matrix]) -> Matrix:
        """A copy in another order, which `how` gives with NumPy's indexing."""
        own = np.tensordot(matrix.strides, np.indices(matrix.shape), 1)
        offsets = np.ascontiguousarray(how(own), np.uint32)
        result = new_matrix(offsets.shape, format_of(matrix))
        self._add(operations.rearrangement(format_of(matrix)), result, matrix, offsets)
        return result

    def chain(self, a: Matrix, b: Matrix, start: Matrix | None = None, out: Matrix | None = None) -> Matrix:
        """start + a b, rounded to f16 after each matrix instruction: every 16 products of f16, or 32 of e4m3."""
        result = new_matrix((len(a), b.shape[1]), F16) if out is None else out
        addend = np.broadcast_to(np.zeros(b.shape[1], np.uint16) if start is None else start, result.shape)
        element = format_of(a)
        if self.profile.half_sum is None and (element is F16 or self.profile.fp8_mma == "native"):
            routine, a, b = operations.ideal_chain(32 // element.size), self._as_doubles(a), self._as_doubles(b)
        else:
            routine = operations.chip_chain(element, self.profile)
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
