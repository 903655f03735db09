"""The rules for what stands outside functions: types and constants, with their specialisation."""

import contextlib
import operator
import struct
from collections.abc import Callable, Sequence

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import RULES, Builder, components, lowers
from rrlab.languages.spirv.instructions.arithmetic import ORDER_TESTS
from rrlab.languages.spirv.instructions.matrices import fragment_length
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import DataType, Member, Sort
from rrlab.machine.building import Scalar
from rrlab.machine.program import Refusal, require
from rrlab.numerics.formats import BF16, E4M3, E5M2, F16, F32, F64, PRED, U64, Format, signed, unsigned

DEEPEST_TYPE = 64

_FLOATS = {
    (16, None): F16,
    (32, None): F32,
    (64, None): F64,
    (16, "BFloat16KHR"): BF16,
    (8, "Float8E4M3EXT"): E4M3,
    (8, "Float8E5M2EXT"): E5M2,
}
_PACKS = {F16: "<e", F32: "<f", F64: "<d"}


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# What OpSpecConstantOp needs before the run, for the lengths of arrays: how operands are taken, and the function.
_FOLDED: dict[str, tuple[str, Callable[..., int]]] = {
    "OpIAdd": ("uu", operator.add),
    "OpISub": ("uu", operator.sub),
    "OpIMul": ("uu", operator.mul),
    "OpUDiv": ("uu", operator.floordiv),
    "OpSDiv": ("ss", _truncated),
    "OpUMod": ("uu", operator.mod),
    "OpSMod": ("ss", operator.mod),
    "OpSRem": ("ss", lambda a, b: a - b * _truncated(a, b)),
    "OpSNegate": ("s", operator.neg),
    "OpNot": ("u", operator.invert),
    "OpSConvert": ("s", int),
    "OpUConvert": ("u", int),
    "OpShiftLeftLogical": ("uu", lambda a, b: a << min(b, 64)),
    "OpShiftRightLogical": ("uu", operator.rshift),
    "OpShiftRightArithmetic": ("su", operator.rshift),
    **{f"OpBitwise{name}": ("uu", getattr(operator, f"__{name.lower()}__")) for name in ("And", "Or", "Xor")},
    "OpLogicalAnd": ("", operator.and_),
    "OpLogicalOr": ("", operator.or_),
    "OpLogicalNot": ("", operator.not_),
    "OpLogicalEqual": ("", operator.eq),
    "OpLogicalNotEqual": ("", operator.ne),
    "OpIEqual": ("uu", operator.eq),
    "OpINotEqual": ("uu", operator.ne),
    **{
        f"Op{sign.upper()}{name}": (2 * sign, getattr(operator, test))
        for sign in "su"
        for name, test in ORDER_TESTS.items()
    },
    "OpSelect": ("", lambda condition, a, b: a if condition else b),
}


def declare_type(code: Builder, instruction: Instruction) -> None:
    if instruction.name == "OpTypeForwardPointer":
        storage = grammar.name_of("StorageClass", instruction.operands[1])
        code.types[instruction.operands[0]] = DataType(Sort.POINTER, U64, storage=storage)
        return
    kind = _type(code, instruction)
    require(kind.depth <= DEEPEST_TYPE, f"its types are nested more than {DEEPEST_TYPE} deep, which is the limit")
    kind.decorations = code.decorations(instruction)
    if forward := code.types.get(instruction.result):
        require(forward.sort is kind.sort is Sort.POINTER, "its id is defined twice")
        forward.element, forward.decorations = kind.element, kind.decorations
    else:
        code.types[instruction.result] = kind


def _type(code: Builder, instruction: Instruction) -> DataType:
    def sequence(sort: Sort, element: int, count: int, details: Sequence[int] = ()) -> DataType:
        inner = code.type(element)
        require(count >= 0 and (sort is Sort.ARRAY or count > 0), f"it has {count} elements")
        if sort is not Sort.ARRAY:
            require(inner.sort is (Sort.VECTOR if sort is Sort.MATRIX else Sort.SCALAR), "its elements do not fit")
        return DataType(sort, inner.format, inner, count, details=details)

    match (instruction.name, *instruction.operands):
        case ("OpTypeVoid" | "OpTypeFunction", *_):
            return DataType(Sort.VOID)
        case ("OpTypeBool",):
            return DataType(Sort.SCALAR, PRED)
        case ("OpTypeInt", 8 | 16 | 32 | 64 as bits, is_signed):
            return DataType(Sort.SCALAR, (signed if is_signed else unsigned)(bits))
        case ("OpTypeFloat", int(bits), *encoding):
            name = grammar.name_of("FPEncoding", instruction.operands[1]) if encoding else None
            require((bits, name) in _FLOATS, f"rrlab does not implement {bits}-bit floats encoded as {name or 'IEEE'}")
            return DataType(Sort.SCALAR, _FLOATS[bits, name])
        case ("OpTypeVector" | "OpTypeMatrix" as name, int(element), int(count)):
            return sequence(Sort.VECTOR if name == "OpTypeVector" else Sort.MATRIX, element, count)
        case ("OpTypeVectorIdEXT", int(element), int(length)):
            return sequence(Sort.VECTOR, element, code.number(length))
        case ("OpTypeArray", int(element), int(length)):
            return sequence(Sort.ARRAY, element, code.number(length))
        case ("OpTypeRuntimeArray", int(element)):
            return sequence(Sort.ARRAY, element, 0)
        case ("OpTypeStruct", *_):
            keys = [(instruction.result, index) for index in range(len(instruction.operands))]
            members = [
                Member(code.type(each), code.module.names.get(key) or str(key[1]), code.module.decorations.get(key, {}))
                for key, each in zip(keys, instruction.operands, strict=True)
            ]
            return DataType(Sort.STRUCT, members=members)
        case ("OpTypePointer", int(storage), int(element)):
            return DataType(Sort.POINTER, U64, code.type(element), storage=grammar.name_of("StorageClass", storage))
        case ("OpTypeImage", int(sampled), *_):
            return DataType(Sort.HANDLE, U64, code.type(sampled), details=instruction.operands[1:])
        case ("OpTypeSampledImage", int(image)):
            return DataType(Sort.HANDLE, U64, code.type(image).element, details=code.type(image).details)
        case ("OpTypeSampler",):
            return DataType(Sort.HANDLE, U64)
        case ("OpTypeCooperativeMatrixKHR", int(element), *_):
            scope, *details = map(code.number, instruction.operands[1:])
            require(grammar.name_of("Scope", scope) == "Subgroup", "rrlab implements only the matrices of a subgroup")
            length = fragment_length(code.pipeline, code.type(element).format, *details)
            return sequence(Sort.FRAGMENT, element, length, details)
    raise Refusal("rrlab does not implement this type")


@lowers("OpConstant", "OpSpecConstant")
def constant(code: Builder, instruction: Instruction) -> list[Scalar]:
    bits = sum(word << 32 * number for number, word in enumerate(instruction.operands[:2]))
    return [_specialised(code, instruction, bits)]


@lowers("OpConstantTrue", "OpSpecConstantTrue")
def true(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [_specialised(code, instruction, 1)]


@lowers("OpConstantFalse", "OpSpecConstantFalse")
def false(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [_specialised(code, instruction, 0)]


@lowers("OpConstantNull")
def null(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [Scalar.of(0, each) for each in code.type(instruction.type).formats]


@lowers("OpUndef")
def undefined(code: Builder, instruction: Instruction) -> list[Scalar]:
    """Registers that nothing writes."""
    return [code.fresh(each) for each in code.type(instruction.type).formats]


@lowers("OpSpecConstantOp")
def folded(code: Builder, instruction: Instruction) -> object:
    """What is not worked out here runs at the start of the shader."""
    name = grammar.signatures(grammar.CORE)[instruction.operands[0]].name
    inner = Instruction(instruction.line, name, instruction.type, instruction.result, instruction.operands[1:], None)
    if name in _FOLDED:
        (takes, function), kind = _FOLDED[name], code.type(instruction.type)
        rows = [[each.number for each in row] for row in components(code, inner, takes)]
        if not any(None in row for row in rows) and not (
            name.endswith(("Div", "Mod", "Rem")) and any(not b for _, b in rows)
        ):
            return [Scalar.of(int(function(*row)), each) for row, each in zip(rows, kind.formats, strict=True)]
    require(name in RULES and name != instruction.name, f"rrlab does not implement {name}")
    return RULES[name](code, inner)


def _specialised(code: Builder, instruction: Instruction, default: int) -> Scalar:
    (element,), key = code.type(instruction.type).formats, code.decorations(instruction).get("SpecId")
    given = dict(code.pipeline.constants).get(key[0]) if key else None
    return Scalar.of(default if given is None else _bits(given, element), element)


def _bits(number: bool | int | float, element: Format) -> int:
    if element in _PACKS:
        with contextlib.suppress(OverflowError):
            return int.from_bytes(struct.pack(_PACKS[element], float(number)), "little")
    fits = not element.is_float and isinstance(number, int) and -element.sign_bit <= number < 1 << element.bits
    require(fits, f"its specialisation {number!r} is not a value of type {'bool' if element is PRED else element}")
    return int(number)
