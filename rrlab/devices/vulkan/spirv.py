"""What a SPIR-V compute shader asks of its runner. This reads declarations; it is not a validator.

It does not build on the interpreter's reader, which limits a module's size and must understand its blocks and its debug
information. A device needs none of that.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from rrlab.errors import Error

STORAGE_BUFFER, TEXTURE, STORAGE_IMAGE = "a storage buffer", "a sampler2D", "an image2D"

_MAGIC = b"\x03\x02\x23\x07"
_HEADER_WORDS = 5
_NEWEST_VERSION = 0x10600
_GL_COMPUTE = 5
_LOCAL_SIZE, _LOCAL_SIZE_ID, _WORKGROUP_SIZE = 17, 38, 25
_BLOCK, _BUFFER_BLOCK, _BUILT_IN, _BINDING, _DESCRIPTOR_SET = 2, 3, 11, 33, 34
_WORKGROUP, _PUSH_CONSTANT, _STORAGE_BUFFER = 4, 9, 12
_FLOAT_ENCODINGS = {0: "bf16", 4214: "e4m3", 4215: "e5m2"}

Words = tuple[int, ...]


class Op(IntEnum):
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeMatrix = 24
    TypeImage = 25
    TypeSampledImage = 27
    TypeArray = 28
    TypeStruct = 30
    TypePointer = 32
    Constant = 43
    ConstantComposite = 44
    SpecConstant = 50
    SpecConstantComposite = 51
    Function = 54
    FunctionEnd = 56
    Variable = 59
    Decorate = 71
    ExecutionModeId = 331
    TypeCooperativeMatrix = 4456
    CooperativeMatrixMulAdd = 4459


_TYPES = {op for op in Op if op.name.startswith("Type")}
_CONSTANTS = {op for op in Op if "Constant" in op.name}
# The operands that can name a variable: of calls, texel pointers, loads, stores, copies, access chains and lengths.
_POINTER_OPERANDS = {57: slice(3, None), 62: slice(0, 1), 63: slice(0, 2)}
_POINTER_OPERANDS |= dict.fromkeys((60, 61, 65, 66, 67, 68, 83), slice(2, 3))


class UsedDescriptor(NamedTuple):
    """A descriptor that the shader uses. `format` is SPIR-V's number for an image's, or 0 if it declares none."""

    descriptor_set: int
    binding: int
    kind: str
    format: int = 0
    integer: bool = False


@dataclass(frozen=True)
class Shader:
    """`block` is None where the size is computed from specialisation constants. `shared_bytes` is a lower bound."""

    capabilities: frozenset[int]
    block: Words | None
    resources: tuple[UsedDescriptor, ...]
    shared_bytes: int
    has_push_constants: bool
    matrix_products: frozenset[str]


def product_name(m: int, n: int, k: int, a: str, b: str, c: str, result: str) -> str:
    return f"{m}x{n}x{k} {a}*{b}+{c}->{result}"


def read_shader(path: Path) -> Shader:
    if not path.is_file():
        raise Error(f"The shader {path} is {'not a file' if path.exists() else 'missing'}.")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"The shader {path} cannot be read: {error.strerror}.") from None
    if not data.startswith(_MAGIC):
        raise Error(f"{path} is not SPIR-V. Compile GLSL with `glslangValidator --target-env vulkan1.3 -o NAME.spv`.")
    try:
        return _Module(data).shader()
    except Error as error:
        raise Error(f"{path} {error}") from None
    except (LookupError, ValueError, RecursionError):
        raise Error(f"{path} is damaged: its declarations do not fit together.") from None


def _instructions(data: bytes) -> Iterator[tuple[int, Words]]:
    if len(data) % 4 or len(data) <= 4 * _HEADER_WORDS:
        raise Error("is cut short.")
    words = struct.unpack(f"<{len(data) // 4}I", data)
    if words[1] > _NEWEST_VERSION:
        raise Error(f"is SPIR-V {words[1] >> 16}.{words[1] >> 8 & 255}, but Vulkan 1.3 takes at most 1.6.")
    at = _HEADER_WORDS
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not 0 < length <= len(words) - at:
            raise Error(f"is {'cut short' if length else 'damaged'} at byte {4 * at}.")
        yield opcode, words[at + 1 : at + length]
        at += length


class _Module:
    def __init__(self, data: bytes) -> None:
        self._operands: dict[int, list[Words]] = defaultdict(list)  # by opcode
        self._types: dict[int, tuple[int, Words]] = {}
        self._constants: dict[int, Words] = {}
        self._decorations: dict[int, dict[int, Words]] = defaultdict(dict)
        self._matrix_types: dict[int, Words] = {}  # by value
        self._used: set[int] = set()
        for opcode, operands in _instructions(data):
            self._operands[opcode].append(operands)
            if opcode in _TYPES:
                self._types[operands[0]] = opcode, operands[1:]
            elif opcode == Op.Decorate:
                self._decorations[operands[0]][operands[1]] = operands[2:]
            elif opcode in _POINTER_OPERANDS:
                self._used.update(operands[_POINTER_OPERANDS[opcode]])
            elif opcode in _CONSTANTS:
                self._constants[operands[1]] = operands[2:]
            if opcode not in _TYPES and len(operands) > 1 and self._is(operands[0], Op.TypeCooperativeMatrix):
                self._matrix_types[operands[1]] = self._type(operands[0])[1]

    def shader(self) -> Shader:
        if not 0 < len(self._operands[Op.Function]) == len(self._operands[Op.FunctionEnd]):
            raise Error("is cut short.")
        name = struct.unpack("<2I", b"main\0\0\0\0")
        entries = [each[1] for each in self._operands[Op.EntryPoint] if (each[0], *each[2:4]) == (_GL_COMPUTE, *name)]
        if not entries:
            raise Error("has no compute entry point called `main`.")
        variables = [
            (variable, storage, self._type(pointer)[1][1])
            for pointer, variable, storage, *_ in self._operands[Op.Variable]
            if variable in self._used and self._is(pointer, Op.TypePointer)
        ]
        shared = [type_id for _, storage, type_id in variables if storage == _WORKGROUP]
        overlaid = any(_BLOCK in self._decorations[type_id] for type_id in shared)
        sizes = [self._bytes(type_id) for type_id in shared]
        return Shader(
            frozenset(operands[0] for operands in self._operands[Op.Capability]),
            self._block(entries[0]),
            tuple(self._resource(*each) for each in variables if _BINDING in self._decorations[each[0]]),
            max(sizes) if overlaid else sum(sizes),
            any(storage == _PUSH_CONSTANT for _, storage, _ in variables),
            frozenset(filter(None, map(self._product, self._operands[Op.CooperativeMatrixMulAdd]))),
        )

    def _type(self, type_id: int) -> tuple[int, Words]:
        return self._types.get(type_id, (0, ()))

    def _is(self, type_id: int, op: Op) -> bool:
        return self._type(type_id)[0] == op

    def _values(self, ids: Words) -> Words | None:
        known = all(each in self._constants for each in ids)
        return tuple(self._constants[each][0] for each in ids) if known else None

    def _block(self, entry: int) -> Words | None:
        for target, decorations in self._decorations.items():
            if decorations.get(_BUILT_IN) == (_WORKGROUP_SIZE,) and target in self._constants:
                return self._values(self._constants[target])
        for target, mode, *sizes in self._operands[Op.ExecutionMode] + self._operands[Op.ExecutionModeId]:
            if target == entry and mode in (_LOCAL_SIZE, _LOCAL_SIZE_ID):
                x, y, z = sizes
                return (x, y, z) if mode == _LOCAL_SIZE else self._values((x, y, z))
        raise Error("does not give its workgroup size.")

    def _bytes(self, type_id: int) -> int:
        match self._type(type_id):
            case Op.TypeInt | Op.TypeFloat, (width, *_):
                return width // 8
            case Op.TypeVector | Op.TypeMatrix, (element, count):
                return count * self._bytes(element)
            case Op.TypeArray, (element, length):
                return self._constants.get(length, (1,))[0] * self._bytes(element)
            case Op.TypeStruct, members:
                return sum(map(self._bytes, members))
        return 0

    def _resource(self, variable: int, storage: int, type_id: int) -> UsedDescriptor:
        decorations = self._decorations[variable]
        place = decorations.get(_DESCRIPTOR_SET, (0,))[0], decorations[_BINDING][0]
        if self._is(type_id, Op.TypeStruct):
            writable = storage == _STORAGE_BUFFER or _BUFFER_BLOCK in self._decorations[type_id]
            return UsedDescriptor(*place, STORAGE_BUFFER if writable else "a uniform buffer")
        if self._is(type_id, Op.TypeArray):
            return UsedDescriptor(*place, "an array of descriptors")
        combined = self._is(type_id, Op.TypeSampledImage)
        match self._type(self._type(type_id)[1][0] if combined else type_id):
            # Two dimensions, one layer and one sample.
            case Op.TypeImage, (texel, 1, _, 0, 0, sampled, format, *_) if combined or sampled == 2:
                return UsedDescriptor(
                    *place, TEXTURE if combined else STORAGE_IMAGE, format, self._is(texel, Op.TypeInt)
                )
        return UsedDescriptor(*place, "another kind of image or sampler")

    def _product(self, operands: Words) -> str | None:
        result, a, b, c = (self._matrix_types[value] for value in operands[1:5])
        if (sizes := self._values((a[2], b[3], a[3]))) is None:
            return None
        m, n, k = sizes
        return product_name(m, n, k, *(self._element(matrix[0]) for matrix in (a, b, c, result)))

    def _element(self, type_id: int) -> str:
        match self._type(type_id):
            case Op.TypeFloat, (_, encoding):
                return _FLOAT_ENCODINGS.get(encoding, f"encoding {encoding}")
            case opcode, operands:
                return f"{'f' if opcode == Op.TypeFloat else 'i'}{operands[0]}"
