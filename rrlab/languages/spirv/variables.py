"""Where variables live: in registers, in local or shared memory, or in what the pipeline binds."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder
from rrlab.languages.spirv.instructions.images import handle_of
from rrlab.languages.spirv.instructions.memory import advanced, as_scalars, store
from rrlab.languages.spirv.instructions.subgroups import invocation_in_subgroup
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.pipeline import Bound, Descriptor, ImageArgument, LaunchImage
from rrlab.languages.spirv.values import (
    BufferPiece,
    Data,
    DataType,
    MemoryPointer,
    Packing,
    Reference,
    RegisterPointer,
    ShaderBuffer,
    Sort,
)
from rrlab.machine import limits
from rrlab.machine.building import Scalar
from rrlab.machine.operations import integers
from rrlab.machine.program import Geometry, MemoryLayout, Preset, Refusal, StaticMemory, require
from rrlab.machine.registers import Register
from rrlab.machine.state import UNBOUND, WINDOWS
from rrlab.numerics.formats import PRED, U32
from rrlab.numerics.lanes import Value
from rrlab.numerics.sampler import Sampler

MOST_DESCRIPTORS = 1 << 12  # of buffers

_MOST_IN_REGISTERS = 256  # scalars of one variable
_CHAINS = ("OpAccessChain", "OpInBoundsAccessChain", "OpCopyObject")
_ZEROED_AT_ONCE = DataType(Sort.VECTOR, U32, DataType(Sort.SCALAR), 4)
_MASKS = {"Eq": (0, 1), "Ge": (0, None), "Gt": (1, None), "Le": (None, 1), "Lt": (None, 0)}  # from a lane, and up to it


class Variables:
    """`addresses` has the launch's allocations by id, and `images` its images by argument offset."""

    def __init__(self, code: Builder, addresses: Mapping[int, int], images: Mapping[int, LaunchImage]) -> None:
        self._code, self._addresses, self._launch_images = code, addresses, images
        self._bound = dict(code.pipeline.bindings)
        self.zeroes_shared_memory = False  # then a barrier must come before the shader's own code
        self._shared_size = self._local_size = self._module_size = 0
        self._module_bytes: dict[int, bytes] = {}
        self._buffers: dict[str, ShaderBuffer] = {}  # by what messages call them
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
            whole_words=self._code.pipeline.whole_words,
            buffers=[(name, buffer.size) for name, buffer in self._buffers.items()],
        )

    def declare(self, instruction: Instruction) -> Reference:
        code = self._code
        kind, storage = code.type(instruction.type).inner, grammar.name_of("StorageClass", instruction.operands[0])
        name = code.module.names.get(instruction.result) or f"%{instruction.result}"
        decorations = code.decorations(instruction)
        match storage:
            case "Function" | "Private":
                variable = self._of_thread(instruction, kind, name)
                if len(instruction.operands) > 1:
                    store(code, variable, as_scalars(code, instruction.operands[1]))
                return variable
            case "Workgroup":
                return self._of_block(kind, is_zeroed=len(instruction.operands) > 1)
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
        raise Refusal(f"rrlab does not implement the storage class {storage}")

    @functools.cached_property
    def _indexed(self) -> set[int]:
        return _indexed_variables(self._code)

    def _of_thread(self, instruction: Instruction, kind: DataType, name: str) -> Reference:
        if instruction.result not in self._indexed and kind.scalars <= _MOST_IN_REGISTERS:
            paths = zip(kind.formats, kind.paths(name), strict=True)
            return RegisterPointer(kind, [self._code.fresh(element, path) for element, path in paths])
        return self.in_local_memory(kind)

    def in_local_memory(self, kind: DataType) -> MemoryPointer:
        start = self._local_size + -self._local_size % kind.alignment
        self._local_size = start + kind.size
        require(self._local_size <= limits.LOCAL_BYTES, f"a thread's variables pass {limits.LOCAL_BYTES:,} bytes")
        return MemoryPointer(kind, "local", Scalar.of(0), start, alignment=16)

    def in_module_memory(self, data: bytes) -> int:
        """The generic address of a copy."""
        start = self._module_size + -self._module_size % 256
        self._module_bytes[start], self._module_size = data, start + len(data)
        return WINDOWS["module"] + start

    def _of_block(self, kind: DataType, is_zeroed: bool) -> MemoryPointer:
        """Blocks with a layout of their own all start at 0, and overlap."""
        packing = Packing(is_explicit="Block" in kind.decorations)
        if packing.is_explicit:
            kind.require_few_parts()
            self._code.spend(kind.parts)
            self._code.has_shared_blocks = True
            start, size = 0, _explicit_size(kind, packing)
        else:
            start, size = self._shared_size + -self._shared_size % 16, kind.size
        if is_zeroed:
            size += -size % _ZEROED_AT_ONCE.size
        self._shared_size = max(self._shared_size, start + size)
        require(self._shared_size <= limits.SHARED_BYTES, f"the shared variables pass {limits.SHARED_BYTES:,} bytes")
        if is_zeroed:
            self._zero(start, size // _ZEROED_AT_ONCE.size)
        return MemoryPointer(kind, "shared", Scalar.of(0), start, packing=packing)

    def _zero(self, start: int, count: int) -> None:
        """The threads share the work. Vulkan allows shared memory no other initial value."""
        code, threads = self._code, math.prod(self._code.block)
        (thread,) = self._built_in("LocalInvocationIndex")
        own = advanced(code, MemoryPointer(_ZEROED_AT_ONCE, "shared", Scalar.of(0)), thread, _ZEROED_AT_ONCE.size)
        for first in range(0, count, threads):
            takes_part = code.compute(_is_below, thread, Scalar.of(count - first), result=PRED).item
            assert isinstance(takes_part, Register)
            code.guard = takes_part
            store(code, replace(own, offset=start + first * _ZEROED_AT_ONCE.size), [Scalar.of(0)] * 4)
            code.guard = None
        self.zeroes_shared_memory = True

    def _resource(self, descriptor: Descriptor, name: str) -> Bound:
        require(descriptor in self._bound, f"nothing is bound to {descriptor} ({name}). Say what is with bindings=")
        return self._bound[descriptor]

    def _images(self, kind: DataType, descriptor: Descriptor, name: str) -> RegisterPointer:
        handles, each = [], kind.inner if kind.sort is Sort.ARRAY else kind
        require(each.sort is Sort.HANDLE, "it is neither an image nor a sampler, nor an array of them")
        require(kind.formats, "rrlab does not implement arrays of images without a length")
        for place in (descriptor._replace(element=element) for element in range(len(kind.formats))):
            resource = self._bound.get(place)
            image = self._launch_images.get(resource.offset) if isinstance(resource, ImageArgument) else None
            handles.append(handle_of(self._code, each, resource, image, f"{place} ({name})"))
        return RegisterPointer(kind, handles, is_fixed=True)

    def _buffer(self, kind: DataType, descriptor: Descriptor, name: str, is_coherent: bool) -> MemoryPointer:
        """Of an array of descriptors, not all need be bound. The others are empty."""
        array = []
        if kind.sort is Sort.ARRAY:
            bound = [each.element for each in self._bound if each._replace(element=0) == descriptor]
            if not bound:
                self._resource(descriptor, name)
            length = min(kind.count or MOST_DESCRIPTORS, max(bound) + 1)
            array = [self._shown(descriptor._replace(element=element), name) for element in range(length)]
            self._code.spend(length)
            buffer = self._window(f"an unbound element of {descriptor}", [])
        else:
            self._resource(descriptor, name)
            buffer = self._shown(descriptor, name)
        pieces = [piece for each in (buffer, *array) for piece in each.pieces]
        alignment = math.gcd(1 << 30, *(piece.address - piece.start for piece in pieces))
        packing = Packing(is_explicit=True)
        return MemoryPointer(kind, "global", Scalar.of(0), 0, alignment, packing, buffer, is_coherent, buffers=array)

    def _shown(self, descriptor: Descriptor, name: str) -> ShaderBuffer:
        resource = self._bound.get(descriptor, ())
        if isinstance(resource, ImageArgument | Sampler):
            raise Refusal(f"{descriptor} ({name}) is a buffer, but an image or a sampler is bound to it")
        if str(descriptor) in self._buffers:
            return self._buffers[str(descriptor)]
        if isinstance(resource, bytes):
            return self._window(str(descriptor), [BufferPiece(0, self.in_module_memory(resource), len(resource))])
        pieces = [
            BufferPiece(part.start, self._addresses[part.allocation] + part.offset, part.size) for part in resource
        ]
        return self._window(str(descriptor), pieces)

    def _window(self, name: str, pieces: Sequence[BufferPiece]) -> ShaderBuffer:
        require(len(self._buffers) < MOST_DESCRIPTORS, f"it passes the limit of {MOST_DESCRIPTORS:,} buffers")
        buffer = self._buffers.setdefault(name, ShaderBuffer(pieces, UNBOUND + (len(self._buffers) << 32)))
        require(buffer.size < 1 << 32, f"{name} has {buffer.size:,} bytes, and a buffer must have under 4 GiB")
        return buffer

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
                starts = ((code.compute(integers.multiply, block, Scalar.of(n)), own) for block, n, own in axes)
                return [code.compute(integers.add, *each) for each in starts]
            case "LocalInvocationIndex":
                return [code.preset("gl_LocalInvocationIndex", lambda geometry: geometry.thread)]
            case "SubgroupLocalInvocationId":
                return [invocation_in_subgroup(code)]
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


def _is_below(a: Value, b: Value) -> Value:
    return a < b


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


def _stays_inside(code: Builder, pointer_type: int, indices: Sequence[int]) -> bool:
    """Whether all indices are constants within their arrays. Specialisation leaves others in code that never runs."""
    kind = code.types[pointer_type].element if pointer_type in code.types else None
    for index in indices:
        value = code.values.get(index) if index in code.module.declarations else None
        number = value.scalars[0].number if isinstance(value, Data) and value.scalars else None
        if kind is None or number is None or not 0 <= number < (len(kind.members) or kind.count):
            return False
        kind = kind.part(number)[0]
    return True


def _indexed_variables(code: Builder) -> set[int]:
    """The variables that must be in memory, as only the run tells where some index leads, perhaps in a callee."""
    module = code.module
    sources: dict[int, list[int]] = defaultdict(list)  # of a pointer, those that it may be made from
    pending = []
    for function in module.functions.values():
        for each in (instruction for block in function.blocks.values() for instruction in block):
            if each.name in _CHAINS and each.operands:
                sources[each.result].append(each.operands[0])
                if not _stays_inside(code, module.types_of.get(each.operands[0], 0), each.operands[1:]):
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
