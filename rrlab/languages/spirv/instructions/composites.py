"""Vectors, arrays and structures. Their values are lists of scalars, so building them mostly takes no step."""

from collections.abc import Sequence

from rrlab.languages.spirv.builder import Builder, lowers
from rrlab.languages.spirv.instructions.arithmetic import equal
from rrlab.languages.spirv.instructions.memory import as_scalars, checked_index, note_indexing
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import Data, DataType, Reference, Sort
from rrlab.machine.building import Scalar
from rrlab.machine.operations.bits import MOVE
from rrlab.machine.program import require
from rrlab.numerics.formats import PRED, Format

_UNDEFINED_COMPONENT = 0xFFFFFFFF


@lowers("OpCompositeConstruct", "OpConstantComposite", "OpSpecConstantComposite")
@lowers("OpCompositeConstructReplicateEXT", "OpConstantCompositeReplicateEXT", "OpSpecConstantCompositeReplicateEXT")
def construct(code: Builder, instruction: Instruction) -> list[Scalar]:
    """One scalar fills a cooperative matrix."""
    kind = code.type(instruction.type)
    scalars = [each for operand in instruction.operands for each in as_scalars(code, operand)]
    is_replicated = kind.sort is Sort.FRAGMENT or "Replicate" in instruction.name
    return scalars * (len(kind.formats) // len(scalars)) if is_replicated else scalars


@lowers("OpCompositeExtract")
def extract(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    composite, *indices = instruction.operands
    kind, scalars = code.data(composite)
    return scalars[_part(code, kind, indices)]


@lowers("OpCompositeInsert")
def insert(code: Builder, instruction: Instruction) -> list[Scalar]:
    part, composite, *indices = instruction.operands
    kind, scalars = code.data(composite)
    changed = list(scalars)
    changed[_part(code, kind, indices)] = as_scalars(code, part)
    return changed


@lowers("OpVectorShuffle")
def shuffle(code: Builder, instruction: Instruction) -> list[Scalar]:
    first, second, *picks = instruction.operands
    both = [*code.scalars(first), *code.scalars(second)]
    return [code.fresh(both[0].format) if pick == _UNDEFINED_COMPONENT else both[pick] for pick in picks]


@lowers("OpVectorExtractDynamic")
def extract_dynamic(code: Builder, instruction: Instruction) -> list[Scalar]:
    """An index outside the vector is undefined, and gives the first component."""
    vector, index = instruction.operands
    result = code.scalars(vector)[0]
    for is_chosen, each in zip(_choices(code, vector, index), code.scalars(vector), strict=True):
        result = code.select(is_chosen, each, result)
    return [result]


@lowers("OpVectorInsertDynamic")
def insert_dynamic(code: Builder, instruction: Instruction) -> list[Scalar]:
    vector, component, index = instruction.operands
    pairs = zip(_choices(code, vector, index), code.scalars(vector), strict=True)
    return [code.select(is_chosen, code.scalar(component), each) for is_chosen, each in pairs]


@lowers("OpTranspose")
def transpose(code: Builder, instruction: Instruction) -> list[Scalar]:
    kind, scalars = code.data(instruction.operands[0])
    return [each for row in range(kind.inner.count) for each in scalars[row :: kind.inner.count]]


@lowers("OpCopyObject", "OpCopyLogical", "OpExpectKHR")
def same(code: Builder, instruction: Instruction) -> Sequence[Scalar] | Reference:
    value = code.value(instruction.operands[0])
    return value.scalars if isinstance(value, Data) else value


@lowers("OpSelect")
def select(code: Builder, instruction: Instruction) -> list[Scalar]:
    conditions, if_true, if_false = (as_scalars(code, each) for each in instruction.operands)
    conditions = [conditions[0]] * len(if_true) if len(conditions) == 1 else conditions
    return [code.select(each.view(PRED), a, b) for each, a, b in zip(conditions, if_true, if_false, strict=True)]


@lowers("OpBitcast")
def bitcast(code: Builder, instruction: Instruction) -> list[Scalar]:
    return regrouped(code, as_scalars(code, instruction.operands[0]), code.type(instruction.type).format)


def regrouped(code: Builder, scalars: Sequence[Scalar], element: Format) -> list[Scalar]:
    """The same bits as elements of another width, the lowest first."""
    bits = scalars[0].format.bits
    if bits == element.bits:
        return [each.view(element) for each in scalars]
    require(PRED not in (scalars[0].format, element) and len(scalars) * bits % element.bits == 0, "its sizes differ")
    results = [code.fresh(element) for _ in range(len(scalars) * bits // element.bits)]
    taken, made = max(element.bits // bits, 1), max(bits // element.bits, 1)
    for group in range(len(results) // made):
        code.emit(MOVE, results[group * made :][:made], a=[each.unsigned for each in scalars[group * taken :][:taken]])
    return results


def _part(code: Builder, kind: DataType, indices: Sequence[int]) -> slice:
    first = 0
    for index in indices:
        note_indexing(code, kind)
        kind, before = kind.part(index)
        first += before
    return slice(first, first + kind.scalars)


def _choices(code: Builder, vector: int, index: int) -> list[Scalar]:
    chosen = checked_index(code, code.scalar(index), len(code.scalars(vector)))
    return [code.compute(equal, chosen, Scalar.of(each), result=PRED) for each in range(len(code.scalars(vector)))]
