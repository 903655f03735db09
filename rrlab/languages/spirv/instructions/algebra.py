"""Formulas of sums and products: dot products, matrices, geometry and interpolation.

A float formula is lowered as if the shader had spelt it out, from left to right, so `fuse` contracts it alike.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rrlab.languages.spirv.builder import Builder, components, lowers
from rrlab.languages.spirv.instructions import arithmetic, glsl
from rrlab.languages.spirv.module import Instruction
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Execution, Flags, Undefined
from rrlab.machine.operations import integers
from rrlab.machine.program import Form, require
from rrlab.numerics.floats import as_wide, narrow, widen
from rrlab.numerics.formats import F64, PRED, Format, dtype_of, signed, unsigned
from rrlab.numerics.lanes import Value, where


@dataclass(frozen=True, eq=False)
class FloatTerm:
    """A float, or a product that takes a step only once it is needed by itself. Its operators add steps."""

    code: Builder
    contracts: bool
    factors: tuple[Scalar, ...]  # one or two

    @functools.cached_property
    def scalar(self) -> Scalar:
        return self.code.compute(arithmetic.float_product, *self.factors) if self.factors[1:] else self.factors[0]

    def apply(self, function: Callable[..., Value], *others: FloatTerm) -> FloatTerm:
        return self._with(self.code.compute(function, self.scalar, *(each.scalar for each in others)))

    def like(self, number: float) -> FloatTerm:
        element = self.factors[0].format
        return self._with(Scalar.of(np.array(number, dtype_of(element)).view(f"u{element.size}").item(), element))

    def if_negative(self, then: Vector, otherwise: Vector) -> Vector:
        test = self.code.compute(_is_below_zero, self.scalar, result=PRED)
        return [self._with(self.code.select(test, a.scalar, b.scalar)) for a, b in zip(then, otherwise, strict=True)]

    def __mul__(self, other: FloatTerm) -> FloatTerm:
        return self._with(self.scalar, other.scalar)

    def __truediv__(self, other: FloatTerm) -> FloatTerm:
        return self.apply(arithmetic.float_quotient, other)

    def __neg__(self) -> FloatTerm:
        return self._with(self.code.compute(arithmetic.float_negation, self.factors[0]), *self.factors[1:])

    def __add__(self, other: FloatTerm) -> FloatTerm:
        for product, addend in ((self, other), (other, self)):
            if product._fuses:
                return self._with(self.code.compute(arithmetic.fused, *product.factors, addend.scalar))
        return self.apply(arithmetic.float_sum, other)

    def __sub__(self, other: FloatTerm) -> FloatTerm:
        return self + -other if self._fuses or other._fuses else self.apply(arithmetic.float_difference, other)

    @property
    def _fuses(self) -> bool:
        return self.contracts and len(self.factors) == 2

    def _with(self, *factors: Scalar) -> FloatTerm:
        return FloatTerm(self.code, self.contracts, factors)


Vector: TypeAlias = Sequence[FloatTerm]
Columns: TypeAlias = Sequence[Vector]


def _is_below_zero(a: Value) -> Value:
    return as_wide(a) < 0


def _terms(code: Builder, instruction: Instruction, scalars: Iterable[Scalar]) -> Vector:
    contracts = arithmetic.may_contract(code, instruction)
    return [FloatTerm(code, contracts, (each,)) for each in scalars]


def _formula(*names: str) -> Callable[[Callable[..., Vector]], Callable[..., Vector]]:
    """Declare a function of whole operands. A matrix is its columns, one after another."""

    def declare(function: Callable[..., Vector]) -> Callable[..., Vector]:
        @lowers(*names)
        def rule(code: Builder, instruction: Instruction) -> list[Scalar]:
            operands = (_terms(code, instruction, code.scalars(each)) for each in instruction.operands)
            return [each.scalar for each in function(*operands)]

        return function

    return declare


def _in_pieces(vector: Vector, length: int) -> Columns:
    return [vector[start : start + length] for start in range(0, len(vector), length)]


def _inner(a: Vector, b: Vector) -> FloatTerm:
    return functools.reduce(operator.add, (x * y for x, y in zip(a, b, strict=True)))


# Products of vectors and matrices.


@_formula("OpDot", "OpVectorTimesMatrix")
def times_columns(vector: Vector, matrix: Vector) -> Vector:
    return [_inner(vector, column) for column in _in_pieces(matrix, len(vector))]


@_formula("OpMatrixTimesVector")
def rows_times(matrix: Vector, vector: Vector) -> Vector:
    rows = len(matrix) // len(vector)
    return [_inner(matrix[row::rows], vector) for row in range(rows)]


@lowers("OpMatrixTimesMatrix")
def matrix_product(code: Builder, instruction: Instruction) -> list[Scalar]:
    left, right = (_terms(code, instruction, code.scalars(each)) for each in instruction.operands)
    columns = _in_pieces(right, code.data(instruction.operands[0]).type.count)
    return [each.scalar for column in columns for each in rows_times(left, column)]


@_formula("OpOuterProduct")
def outer_product(column: Vector, row: Vector) -> Vector:
    return [x * y for y in row for x in column]


@lowers("OpMatrixTimesScalar")
def scaled_matrix(code: Builder, instruction: Instruction) -> list[Scalar]:
    """A cooperative matrix may hold integers."""
    if code.type(instruction.type).format.is_float:
        return [code.compute(arithmetic.float_product, *each) for each in components(code, instruction)]
    return [code.compute(integers.multiply, *each) for each in components(code, instruction, "uu")]


def _columns(matrix: Vector) -> Columns:
    size = math.isqrt(len(matrix))
    require(2 <= size <= 4 and size * size == len(matrix), "its matrix is not square, of 2 to 4 columns")
    return _in_pieces(matrix, size)


def _minor(columns: Columns, column: int, row: int) -> FloatTerm:
    return _expanded([[*each[:row], *each[row + 1 :]] for number, each in enumerate(columns) if number != column])


def _expanded(columns: Columns) -> FloatTerm:
    """The determinant, along the first column."""
    if len(columns) == 1:
        return columns[0][0]
    total, *products = (each * _minor(columns, 0, row) for row, each in enumerate(columns[0]))
    for row, product in enumerate(products, 1):
        total = total - product if row % 2 else total + product
    return total


@_formula("OpExtInst.Determinant")
def determinant(matrix: Vector) -> Vector:
    return [_expanded(_columns(matrix))]


_over_determinant = arithmetic.declared_as(
    arithmetic.undefined_where("inverts a singular matrix", lambda a, b: b == 0), arithmetic.float_quotient
)


@_formula("OpExtInst.MatrixInverse")
def inverse(matrix: Vector) -> Vector:
    columns = _columns(matrix)
    whole, indices = _expanded(columns), range(len(columns))
    divisors = whole, -whole
    return [
        _minor(columns, row, column).apply(_over_determinant, divisors[(row + column) % 2])
        for column in indices
        for row in indices
    ]


# Geometry and interpolation.


@_formula("OpExtInst.Length")
def length(x: Vector) -> Vector:
    return [_inner(x, x).apply(glsl.square_root) if len(x) > 1 else x[0].apply(glsl.float_magnitude)]


@_formula("OpExtInst.Distance")
def distance(a: Vector, b: Vector) -> Vector:
    return length([x - y for x, y in zip(a, b, strict=True)])


@_formula("OpExtInst.Normalize")
def normalised(x: Vector) -> Vector:
    scale = _inner(x, x).apply(glsl.inverse_square_root)
    return [each * scale for each in x]


@_formula("OpExtInst.Cross")
def cross(a: Vector, b: Vector) -> Vector:
    return [a[i] * b[j] - b[i] * a[j] for i, j in ((1, 2), (2, 0), (0, 1))]


@_formula("OpExtInst.FaceForward")
def face_forward(normal: Vector, incident: Vector, reference: Vector) -> Vector:
    return _inner(reference, incident).if_negative(normal, [-each for each in normal])


@_formula("OpExtInst.Reflect")
def reflect(incident: Vector, normal: Vector) -> Vector:
    twice = normal[0].like(2) * _inner(normal, incident)
    return [i - twice * n for i, n in zip(incident, normal, strict=True)]


_unchecked_root = arithmetic.declared_as(Effects(), glsl.square_root)  # Refract drops that of a negative number


@lowers("OpExtInst.Refract")
def refract(code: Builder, instruction: Instruction) -> list[Scalar]:
    """The ratio may have a width of its own."""
    incident, normal = (_terms(code, instruction, code.scalars(each)) for each in instruction.operands[:2])
    ratio, element = code.scalar(instruction.operands[2]), code.type(instruction.type).format
    if ratio.format is not element:
        ratio = arithmetic.converted(code, ratio, element)
    (eta,) = _terms(code, instruction, [ratio])
    cosine, one = _inner(normal, incident), eta.like(1)
    k = one - eta * eta * (one - cosine * cosine)
    along = eta * cosine + k.apply(_unchecked_root)
    refracted = [eta * i - along * n for i, n in zip(incident, normal, strict=True)]
    return [each.scalar for each in k.if_negative([eta.like(0)] * len(normal), refracted)]


@_formula("OpExtInst.FMix")
def mix(starts: Vector, ends: Vector, weights: Vector) -> Vector:
    return [x * (a.like(1) - a) + y * a for x, y, a in zip(starts, ends, weights, strict=True)]


_over_width = arithmetic.declared_as(
    arithmetic.undefined_where("steps between edges that do not rise", lambda a, b: b <= 0), arithmetic.float_quotient
)


@_formula("OpExtInst.SmoothStep")
def smooth_step(lows: Vector, highs: Vector, xs: Vector) -> Vector:
    shares = (
        (x - low).apply(_over_width, high - low).apply(glsl.clamped, x.like(0), x.like(1))
        for low, high, x in zip(lows, highs, xs, strict=True)
    )
    return [t * t * (t.like(3) - t.like(2) * t) for t in shares]


@_formula("OpExtInst.Radians")
def radians(angles: Vector) -> Vector:
    return [each * each.like(math.pi / 180) for each in angles]


@_formula("OpExtInst.Degrees")
def degrees(angles: Vector) -> Vector:
    return [each * each.like(180 / math.pi) for each in angles]


# Dot products that take one step.


def _mixed_dot(a: list[Value], b: list[Value], c: Value) -> Value:
    products = (widen(x, F64) * widen(y, F64) for x, y in zip(a, b, strict=True))
    return narrow(functools.reduce(operator.add, products) + widen(c, F64), c.format)


@lowers("OpFDot2MixAcc32VALVE", "OpFDot2MixAcc16VALVE", "OpFDot4MixAcc32VALVE")
def mixed_dot(code: Builder, instruction: Instruction) -> list[Scalar]:
    a, b, (c,) = (list(code.scalars(each)) for each in instruction.operands)
    require(len(a) == len(b) and c.format.bits < 64, "its operands do not fit")
    return [code.apply(operation_of(_mixed_dot), c.format, a=a, b=b, c=c)]


def _factors(operand: Sequence[Any], element: Format) -> Sequence[Any]:
    """Of Values or of arrays. A lone word holds four bytes, which are extended as its own sign says."""
    if len(operand) > 1:
        return operand
    return [operand[0] << element.bits - end >> element.bits - 8 for end in (8, 16, 24, 32)]


def _integer_dot(form: Form, a: list[Value], b: list[Value]) -> Value:
    element = form.operand("d").type.element
    pairs = zip(_factors(a, a[0].format), _factors(b, b[0].format), strict=True)
    products: list[Value] = [x.to(element) * y.to(element) for x, y in pairs]
    return functools.reduce(operator.add, products)


def _overflows_early(run: Execution) -> Flags:
    def exact(name: str) -> Any:
        element, count = run.operands[name].type.element, len(run.operands[name].widths)
        held = [run.values(name, item).astype(dtype_of(element)) for item in range(count)]
        return np.array(_factors(held, element)).astype(object)

    products, element = exact("a") * exact("b"), run.operands["d"].type.element
    steps = np.concatenate([products, products.cumsum(axis=0)])
    return np.asarray(((steps < element.lowest) | (steps > element.highest)).any(axis=0), np.bool_)


@meaning(Effects(undefined=Undefined("overflows before its saturating addition", _overflows_early)))
def _saturating_dot(form: Form, a: list[Value], b: list[Value], c: Value) -> Value:
    dot = _integer_dot(form, a, b)
    total, element = c + dot, c.format
    return where(dot < 0, where(total > c, element.lowest, total), where(total < c, element.highest, total))


def _declare_integer_dots(signs: str, first: Callable[[int], Format], second: Callable[[int], Format]) -> None:
    @lowers(f"Op{signs}Dot", f"Op{signs}DotAccSat")
    def rule(code: Builder, instruction: Instruction) -> list[Scalar]:
        a, b = (
            [each.view(view(each.format.bits)) for each in code.scalars(operand)]
            for operand, view in zip(instruction.operands, (first, second), strict=False)
        )
        require(len(a) == len(b) and (len(a) > 1 or a[0].format.bits == b[0].format.bits == 32), "its vectors differ")
        element = first(code.type(instruction.type).format.bits)
        if instruction.name.endswith("Dot"):
            return [code.apply(operation_of(_integer_dot), element, a=a, b=b)]
        start = code.scalar(instruction.operands[2]).view(element)
        return [code.apply(operation_of(_saturating_dot), element, a=a, b=b, c=start)]


_declare_integer_dots("S", signed, signed)
_declare_integer_dots("U", unsigned, unsigned)
_declare_integer_dots("SU", signed, unsigned)
