"""Cooperative matrices. A lane's part of one is a list of scalars, so componentwise instructions need no rules here.

The machine's matrices belong to a warp. In a subgroup of 64, each half gathers the whole matrix, works on that, and
keeps its own part of the result.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import RULES, Builder, Rule, lowers
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.instructions.memory import in_memory, place_of
from rrlab.languages.spirv.instructions.subgroups import invocation_in_subgroup
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.pipeline import Pipeline
from rrlab.languages.spirv.values import Data, DataType, Reference, Sort
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Execution, Flags, Undefined
from rrlab.machine.operations import integers, matrices, subgroups
from rrlab.machine.program import require
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES
from rrlab.numerics.formats import BF16, E4M3, E5M2, F16, F32, PRED, U32, Format, signed, unsigned
from rrlab.numerics.lanes import Value
from rrlab.numerics.layouts import COOPERATIVE_SIDES, CooperativeMatrix, Layout

_USES = "abc"  # by the value of CooperativeMatrixUse
_SUMS = {F16: (F16, F32), BF16: (BF16, F32), E4M3: (F16, F32), E5M2: (F16, F32)}  # by the type of a factor
_SIGNED = [f"Matrix{role}SignedComponentsKHR" for role in ("A", "B", "C", "Result")]


def fragment_length(pipeline: Pipeline, element: Format, rows: int, columns: int, use: int) -> int:
    require(
        rows in COOPERATIVE_SIDES and columns in COOPERATIVE_SIDES,
        f"its matrix is {rows}x{columns}, and rrlab implements only sides of 8, 16 and 32",
    )
    require(element is not PRED, "its elements are not numbers")
    matrix = CooperativeMatrix(pipeline.fragments, _USES[use], rows, columns, element)
    return matrix.layout.count if pipeline.subgroup == LANES else len(matrix.halves[0])


def _matrix(code: Builder, kind: DataType) -> CooperativeMatrix:
    require(kind.sort is Sort.FRAGMENT, "it takes another value for a cooperative matrix")
    rows, columns, use = kind.details
    return CooperativeMatrix(code.pipeline.fragments, _USES[use], rows, columns, kind.format)


def _whole(code: Builder, value: Data) -> list[Scalar]:
    """The fragment of a subgroup of 32."""
    lower, upper = _matrix(code, value.type).halves
    if code.pipeline.subgroup == LANES or lower == upper:
        return list(value.scalars)
    lane, others = invocation_in_subgroup(code), code.apply(subgroups.OTHERS, U32)
    sources = _lane(code), code.compute(integers.add, _lane(code), Scalar.of(LANES))
    gathered = {
        number: code.apply(subgroups.SHUFFLE, each.format, each, source, lane=lane, others=others, other=each)
        for half, source in zip((lower, upper), sources, strict=True)
        for number, each in zip(half, value.scalars, strict=True)
    }
    return [gathered[number] for number in sorted(gathered)]


def _own_part(code: Builder, kind: DataType, whole: list[Scalar]) -> list[Scalar]:
    """The inverse of `_whole`."""
    lower, upper = _matrix(code, kind).halves
    if code.pipeline.subgroup == LANES or lower == upper:
        return whole
    is_lower = _is_in_lower_half(code)
    return [code.select(is_lower, whole[low], whole[high]) for low, high in zip(lower, upper, strict=True)]


def _is_in_lower_half(code: Builder) -> Scalar:
    return code.compute(arithmetic.equal, invocation_in_subgroup(code), _lane(code), result=PRED)


def _lane(code: Builder) -> Scalar:
    return code.preset("lane", lambda geometry: geometry.lane)


def _new_fragment(code: Builder, layout: Layout, element: Format) -> list[Scalar]:
    return [code.fresh(element) for _ in range(layout.count)]


@lowers("OpCooperativeMatrixLengthKHR")
def length(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [Scalar.of(code.type(instruction.operands[0]).count)]


@lowers("OpCooperativeMatrixLoadKHR")
def load(code: Builder, instruction: Instruction) -> list[Scalar]:
    pointer, order, *rest = instruction.operands
    kind, space = code.type(instruction.type), in_memory(code, pointer).space
    matrix, is_column_major = _matrix(code, kind), _is_column_major(code, order)
    pieces = _pieces(code, pointer, rest, matrices.in_memory_order(matrix, is_column_major))
    fragment = _new_fragment(code, matrix.layout, kind.format)
    code.emit(matrices.cooperative_load(space, matrix, is_column_major), fragment, a=pieces)
    return _own_part(code, kind, fragment)


@lowers("OpCooperativeMatrixStoreKHR")
def store(code: Builder, instruction: Instruction) -> None:
    pointer, number, order, *rest = instruction.operands
    value, space = code.data(number), in_memory(code, pointer).space
    matrix, is_column_major = _matrix(code, value.type), _is_column_major(code, order)
    pieces = _pieces(code, pointer, rest, matrices.in_memory_order(matrix, is_column_major))
    fragment = _whole(code, value)
    if code.pipeline.subgroup > LANES:
        is_lower = _is_in_lower_half(code).item
        assert isinstance(is_lower, Register)
        code.guard = is_lower
    code.emit(matrices.cooperative_store(space, matrix, is_column_major), a=pieces, b=fragment)


def _is_column_major(code: Builder, order: int) -> bool:
    name = grammar.name_of("CooperativeMatrixLayout", code.number(order))
    require(name in ("RowMajorKHR", "ColumnMajorKHR"), f"rrlab does not implement the layout {name}")
    return name == "ColumnMajorKHR"


def _pieces(code: Builder, pointer: int, rest: Sequence[int], layout: Layout) -> list[Scalar]:
    """The addresses of a matrix's pieces, one for each lane. The stride counts whatever the pointer points at."""
    require(rest, "it has no stride")
    start, size, total = in_memory(code, pointer), matrices.piece_size(layout), matrices.matrix_size(layout)
    element = start.base.format
    stride = code.resized(code.scalar(rest[0]).unsigned, element)
    addresses = []
    for first in range(0, total, size * LANES):
        shape = {"line": matrices.line_size(layout), "total": total, "first": first}
        operands = start.base, Scalar.of(start.offset, element), stride, _lane(code)
        base = code.apply(
            operation_of(_piece, **shape), element, *operands, size=Scalar.of(size), unit=Scalar.of(start.type.size)
        )
        place = place_of(code, replace(start, base=base, offset=0, alignment=1), size)
        addresses.append(place.base)
    return addresses


def _is_misaligned(run: Execution) -> Flags:
    start, pitch = run.values("a") + run.values("b"), run.values("c") * run.values("unit")
    return np.not_equal((start | pitch) % run.values("size"), 0)


@meaning(Effects(undefined=Undefined("has a start or a stride that is not aligned as Vulkan asks", _is_misaligned)))
def _piece(
    a: Value, b: Value, c: Value, e: Value, size: Value, unit: Value, line: int, total: int, first: int
) -> Value:
    """The matrix starts at a + b, and has the stride `c`. Lanes `e` that have no piece of their own repeat others."""
    offset = ((e * size + first) % total).to(a.format)
    return a + b + offset / line * c * unit.to(a.format) + offset % line


@lowers("OpCooperativeMatrixMulAddKHR")
def multiply_add(code: Builder, instruction: Instruction) -> list[Scalar]:
    """Whether integers are signed is said by the instruction, and not by their types."""
    values, kind = [code.data(each) for each in instruction.operands[:3]], code.type(instruction.type)
    flags = grammar.flags_of("CooperativeMatrixOperands", sum(instruction.operands[3:4]))
    kinds = [*(each.type for each in values), kind]
    a, b, c, d = (_with_sign(_matrix(code, each), flag in flags) for each, flag in zip(kinds, _SIGNED, strict=True))
    shapes = [(each.use, each.rows, each.columns) for each in (a, b, c, d)]
    m, n, k = a.rows, b.columns, a.columns
    require(shapes == [("a", m, k), ("b", k, n), ("c", m, n), ("c", m, n)], "the shapes of its matrices do not fit")
    saturates = "SaturatingAccumulationKHR" in flags
    require(
        _is_implemented(a.element, b.element, c.element, d.element),
        f"rrlab does not implement {a.element} times {b.element} plus {c.element} into {d.element}",
    )
    require(not (saturates and d.element.is_float), "it saturates a sum of floats")
    of_a, of_b, of_c = (
        [scalar.view(each.element) for scalar in _whole(code, value)]
        for value, each in zip(values, (a, b, c), strict=True)
    )
    result = _new_fragment(code, d.layout, d.element)
    code.emit(matrices.cooperative_product(a, b, c, d, saturates), result, a=of_a, b=of_b, c=of_c)
    return _own_part(code, kind, result)


def _with_sign(matrix: CooperativeMatrix, is_signed: bool) -> CooperativeMatrix:
    element = matrix.element
    return matrix if element.is_float else matrix._replace(element=(signed if is_signed else unsigned)(element.bits))


def _is_implemented(a: Format, b: Format, c: Format, d: Format) -> bool:
    if not any(each.is_float for each in (a, b, c, d)):
        return (a.bits, b.bits, c.bits, d.bits) == (8, 8, 32, 32)
    return a.bits == b.bits and (a is b or a.bits == 8) and all({c, d} <= set(_SUMS.get(each, ())) for each in (a, b))


def _rearranged(code: Builder, value: Data, kind: DataType, *, transposes: bool = False) -> Sequence[Scalar]:
    """The elements of a matrix, where those of another type of matrix are."""
    source, target = _matrix(code, value.type).layout, _matrix(code, kind).layout
    source, target = source.transposed if transposes else source, replace(target, bits=source.bits)
    require(source.extent == target.extent, "the shapes of its matrices do not fit")
    if source == target:
        return value.scalars
    result = _new_fragment(code, target, value.type.format)
    code.emit(matrices.rearrangement(target, source), result, a=_whole(code, value))
    return _own_part(code, kind, result)


@lowers("OpCooperativeMatrixConvertNV", "OpCooperativeMatrixTransposeNV")
def change_use(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    transposes = instruction.name == "OpCooperativeMatrixTransposeNV"
    return _rearranged(code, code.data(instruction.operands[0]), code.type(instruction.type), transposes=transposes)


def _convert(code: Builder, instruction: Instruction) -> Sequence[Scalar] | Reference | None:
    """Layouts may differ by type. While the usual rule runs, the result's id stands for the rearranged operand."""
    value, key = code.data(instruction.operands[0]), instruction.result
    code.values[key] = value._replace(scalars=_rearranged(code, value, code.type(instruction.type)))
    return RULES[instruction.name](code, replace(instruction, operands=(key,)))


# These take the place of the usual rules where the result is a cooperative matrix.
MATRIX_RULES: dict[str, Rule] = {
    **{f"Op{kind}Convert": _convert for kind in "FSU"},
    **{f"OpConvert{kinds}": _convert for kinds in ("FToS", "FToU", "SToF", "UToF")},
}
