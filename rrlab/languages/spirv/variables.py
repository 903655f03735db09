"""Where variables live: in registers, in local or shared memory, or in what the pipeline binds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.instructions.memory import store
from rrlab.languages.spirv.module import Instruction, SpirvModule
from rrlab.languages.spirv.pipeline import Bound, Descriptor, ImageArgument
from rrlab.languages.spirv.values import (
    BufferPiece,
    DataType,
    MemoryPointer,
    Packing,
    Reference,
    RegisterPointer,
    Scalar,
    ShaderBuffer,
    Sort,
)
from rrlab.machine import limits
from rrlab.machine.program import Geometry, MemoryLayout, Preset, Refusal, StaticMemory, require
from rrlab.machine.registers import Register
from rrlab.machine.state import UNBOUND, WINDOWS
from rrlab.numerics.formats import U32, U64

_MOST_IN_REGISTERS = 256  # scalars of one variable
_CHAINS = ("OpAccessChain", "OpInBoundsAccessChain", "OpCopyObject")
_MASKS = {"Eq": (0, 1), "Ge": (0, None), "Gt": (1, None), "Le": (None, 1), "Lt": (None, 0)}  # from a lane, and up to it


class Variables:
    """`addresses` has the launch's allocations by id, and `handles` its images by argument offset."""

    def __init__(self, code: Builder, addresses: Mapping[int, int], handles: Mapping[int, int]) -> None:
        self._code, self._addresses, self._handles = code, addresses, handles
        self._bound = dict(code.pipeline.bindings)
        self._indexed = _indexed_variables(code.module)
        self._shared_size = self._local_size = self._module_size = 0
        self._module_bytes: dict[int, bytes] = {}
        self._buffers: dict[Descriptor, ShaderBuffer] = {}
        self.block_indices = {Register(f"gl_WorkGroupID.{name}", "u32", True): axis for axis, name in enumerate("xyz")}

    @property
    def layout(self) -> MemoryLayout:
        push, local = self._code.pipeline.push_constants, self._local_size + -self._local_size % 16
        return MemoryLayout(
            shared=range(self._shared_size),
            stack_size=local,
            stack_start=local,
            constants=StaticMemory(len(push), {0: push}),
            module=StaticMemory(self._module_size, self._module_bytes),
            buffers=[(str(descriptor), buffer.size) for descriptor, buffer in self._buffers.items()],
        )

    def declare(self, instruction: Instruction) -> Reference:
        code = self._code
        kind, storage = code.type(instruction.type).inner, grammar.name_of("StorageClass", instruction.operands[0])
        name = code.module.names.get(instruction.result) or f"%{instruction.result}"
        decorations = code.decorations(instruction)
        match storage:
            case "Function" | "Private":
                variable = self._of_thread(instruction, kind, name)
            case "Workgroup":
                variable = self._of_block(kind)
            case "Input":
                built_in = grammar.name_of("BuiltIn", decorations["BuiltIn"][0])
                scalars = zip(self._built_in(built_in), kind.formats, strict=True)
                return RegisterPointer(kind, [code.resized(each, element) for each, element in scalars], is_fixed=True)
            case "PushConstant":
                require(code.pipeline.push_constants, "the shader has push constants. Give them with push=")
                return MemoryPointer(kind, "const", Scalar.of(0), packing=Packing(is_explicit=True))
            case "StorageBuffer" | "Uniform" | "UniformConstant":
                descriptor = Descriptor(decorations.get("DescriptorSet", [0])[0], decorations["Binding"][0])
                if storage == "UniformConstant":
                    return self._images(kind, descriptor, name)
                return self._buffer(kind, descriptor, name, not {"Coherent", "Volatile"}.isdisjoint(decorations))
            case _:
                raise Refusal(f"rrlab does not implement the storage class {storage}")
        if len(instruction.operands) > 1:
            self._initialise(variable, instruction.operands[1])
        return variable

    def _of_thread(self, instruction: Instruction, kind: DataType, name: str) -> Reference:
        if instruction.result not in self._indexed and kind.scalars <= _MOST_IN_REGISTERS:
            paths = zip(kind.formats, kind.paths(name), strict=True)
            return RegisterPointer(kind, [self._code.fresh(element, path) for element, path in paths])
        start = self._local_size + -self._local_size % kind.alignment
        self._local_size = start + kind.size
        require(self._local_size <= limits.LOCAL_BYTES, f"a thread's variables pass {limits.LOCAL_BYTES:,} bytes")
        return MemoryPointer(kind, "local", Scalar.of(0), start, alignment=16)

    def _of_block(self, kind: DataType) -> MemoryPointer:
        """Blocks with a layout of their own all start at 0, and overlap."""
        packing = Packing(is_explicit="Block" in kind.decorations)
        if packing.is_explicit:
            start, size = 0, _explicit_size(kind, packing)
        else:
            start, size = self._shared_size + -self._shared_size % 16, kind.size
        self._shared_size = max(self._shared_size, start + size)
        require(self._shared_size <= limits.SHARED_BYTES, f"the shared variables pass {limits.SHARED_BYTES:,} bytes")
        return MemoryPointer(kind, "shared", Scalar.of(0), start, packing=packing)

    def _initialise(self, variable: Reference, initialiser: int) -> None:
        store(self._code, variable, self._code.scalars(initialiser))

    def _resource(self, descriptor: Descriptor, name: str) -> Bound:
        require(descriptor in self._bound, f"nothing is bound to {descriptor} ({name}). Say what is with bindings=")
        return self._bound[descriptor]

    def _images(self, kind: DataType, descriptor: Descriptor, name: str) -> RegisterPointer:
        """A sampler by itself needs no binding: a texture is sampled as the launch says."""
        handles = []
        for element in range(len(kind.formats)):
            if (kind.inner if kind.sort is Sort.ARRAY else kind).element is None:
                handles.append(Scalar.of(0, U64))
                continue
            resource = self._resource(descriptor._replace(element=element), name)
            if not isinstance(resource, ImageArgument):
                raise Refusal(f"{descriptor} ({name}) is an image, but a buffer is bound to it")
            handles.append(Scalar.of(self._handles.get(resource.offset, 0), U64))
        return RegisterPointer(kind, handles, is_fixed=True)

    def _buffer(self, kind: DataType, descriptor: Descriptor, name: str, is_coherent: bool) -> MemoryPointer:
        require(kind.sort is Sort.STRUCT, "rrlab does not implement arrays of buffers")
        resource = self._resource(descriptor, name)
        if isinstance(resource, ImageArgument):
            raise Refusal(f"{descriptor} ({name}) is a buffer, but an image is bound to it")
        if descriptor not in self._buffers:
            if isinstance(resource, bytes):
                start = self._module_size + -self._module_size % 256
                self._module_bytes[start], self._module_size = resource, start + len(resource)
                pieces = [BufferPiece(0, WINDOWS["module"] + start, len(resource))]
            else:
                pieces = [
                    BufferPiece(each.start, self._addresses[each.allocation] + each.offset, each.size)
                    for each in resource
                ]
            self._buffers[descriptor] = ShaderBuffer(pieces, UNBOUND + (len(self._buffers) << 32))
        buffer = self._buffers[descriptor]
        require(buffer.size < 1 << 32, f"{descriptor} has {buffer.size:,} bytes, and a buffer must have under 4 GiB")
        alignment = math.gcd(1 << 30, *(piece.address - piece.start for piece in buffer.pieces))
        return MemoryPointer(kind, "global", Scalar.of(0), 0, alignment, Packing(is_explicit=True), buffer, is_coherent)

    def _built_in(self, name: str) -> Sequence[Scalar]:
        code, size = self._code, self._code.pipeline.subgroup

        def by_axis(label: str, preset: Preset | None, axis: int) -> Scalar:
            return code.preset(f"{label}.{'xyz'[axis]}", preset or (lambda geometry: geometry.thread_index(axis)))

        match name:
            case "LocalInvocationId":
                return [by_axis("gl_LocalInvocationID", None, axis) for axis in range(3)]
            case "NumWorkgroups":
                return [by_axis("gl_NumWorkGroups", _grid_size(axis), axis) for axis in range(3)]
            case "WorkgroupId":
                return [Scalar(register, U32) for register in self.block_indices]
            case "GlobalInvocationId":
                axes = zip(self._built_in("WorkgroupId"), code.block, self._built_in("LocalInvocationId"), strict=True)
                starts = ((code.compute(arithmetic.multiply, block, Scalar.of(n)), own) for block, n, own in axes)
                return [code.compute(arithmetic.add, *each) for each in starts]
            case "LocalInvocationIndex":
                return [code.preset("gl_LocalInvocationIndex", lambda geometry: geometry.thread)]
            case "SubgroupLocalInvocationId":
                return [code.preset("gl_SubgroupInvocationID", lambda geometry: geometry.thread % size)]
            case "SubgroupId":
                return [code.preset("gl_SubgroupID", lambda geometry: geometry.thread // size)]
            case "SubgroupSize":
                return [Scalar.of(size)]
            case "NumSubgroups":
                return [Scalar.of(-(-math.prod(code.block) // size))]
            case "DeviceIndex":
                return [Scalar.of(0)]
        if (bounds := _MASKS.get(name.removeprefix("Subgroup").removesuffix("Mask"))) is None:
            raise Refusal(f"rrlab does not implement the built-in {name}")
        return [code.preset(f"gl_{name}.{axis}", _mask_word(size, word, *bounds)) for word, axis in enumerate("xyzw")]


def _grid_size(axis: int) -> Preset:
    return lambda geometry: geometry.grid[axis]


def _mask_word(size: int, word: int, start: int | None, stop: int | None) -> Preset:
    """32 bits of the mask of the lanes from `start` after the own lane to `stop` after it, or to either end."""

    def below(geometry: Geometry, distance: int) -> Any:
        return (1 << (geometry.thread % size + distance - 32 * word).clip(0, 32)) - 1

    whole = (1 << min(max(size - 32 * word, 0), 32)) - 1
    return lambda geometry: (
        (whole if stop is None else below(geometry, stop)) & ~(0 if start is None else below(geometry, start))
    )


def _explicit_size(kind: DataType, packing: Packing) -> int:
    if kind.sort is Sort.STRUCT:
        places = (kind.member_at(index, packing) for index in range(len(kind.members)))
        ends = (at + _explicit_size(each.type, own) for each, (at, own) in zip(kind.members, places, strict=True))
        return max(ends, default=0)
    if kind.is_sequence:
        return (kind.count - 1) * kind.stride(packing) + _explicit_size(kind.inner, packing)
    return kind.size


def _indexed_variables(module: SpirvModule) -> set[int]:
    """The variables that must be in memory, as some index into them is not a constant, perhaps in a callee."""
    sources: dict[int, list[int]] = defaultdict(list)  # of a pointer, those that it may be made from
    pending = []
    for function in module.functions.values():
        for each in (instruction for block in function.blocks.values() for instruction in block):
            if each.name in _CHAINS and each.operands:
                sources[each.result].append(each.operands[0])
                if any(index not in module.declarations for index in each.operands[1:]):
                    pending.append(each.result)
            elif each.name == "OpFunctionCall" and each.operands and each.operands[0] in module.functions:
                for parameter, argument in zip(
                    module.functions[each.operands[0]].parameters, each.operands[1:], strict=False
                ):
                    sources[parameter.result].append(argument)
    indexed = set(pending)
    while pending:
        fresh = [each for each in sources.get(pending.pop(), ()) if each not in indexed]
        indexed.update(fresh)
        pending += fresh
    return indexed
