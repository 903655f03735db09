"""Pointers, loads and stores.

A pointer is worked out while lowering, and takes a step only for an index that is not a constant. Offsets into
buffers have 32 bits and wrap, as on a device.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, lowers
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import Data, DataType, MemoryPointer, Packing, Reference, RegisterPointer, Sort
from rrlab.machine.building import At, Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Strength, Undefined
from rrlab.machine.operations import integers, memory
from rrlab.machine.program import Refusal, require
from rrlab.machine.state import WINDOWS
from rrlab.numerics.formats import PRED, S64, U8, U64
from rrlab.numerics.lanes import Value, where

_WIDEST_ACCESS = 16  # bytes
_LOCAL_STORAGE = ("Function", "Private", "Workgroup")


def pointer(code: Builder, number: int) -> Reference:
    """A pointer that is a value, such as a buffer reference, is a generic address."""
    value = code.value(number)
    if not isinstance(value, Data):
        return value
    kind, (address,) = value
    require(kind.sort is Sort.POINTER, "it takes a value for a pointer")
    space = "global" if kind.storage == "PhysicalStorageBuffer" else None
    is_explicit = kind.storage not in _LOCAL_STORAGE or (kind.storage == "Workgroup" and code.has_shared_blocks)
    return MemoryPointer(kind.inner, space, address, 0, 1, Packing(is_explicit))


def in_memory(code: Builder, number: int) -> MemoryPointer:
    if not isinstance(found := pointer(code, number), MemoryPointer):
        raise Refusal("it needs a pointer into a buffer or into shared memory")
    return found


@lowers("OpAccessChain", "OpInBoundsAccessChain")
def access_chain(code: Builder, instruction: Instruction) -> Reference:
    base, *indices = instruction.operands
    return functools.reduce(functools.partial(_into, code), map(code.scalar, indices), pointer(code, base))


@lowers("OpPtrAccessChain", "OpInBoundsPtrAccessChain")
def pointer_chain(code: Builder, instruction: Instruction) -> Reference:
    base, element, *indices = instruction.operands
    start, kind = in_memory(code, base), code.type(code.definitions[base].type)
    stride = kind.decorations["ArrayStride"][0] if start.packing.is_explicit else start.type.size
    moved: Reference = advanced(code, start, code.scalar(element), stride)
    return functools.reduce(functools.partial(_into, code), map(code.scalar, indices), moved)


def _into(code: Builder, outer: Reference, index: Scalar) -> Reference:
    kind, number = outer.type, index.number
    note_indexing(code, kind)
    if isinstance(outer, RegisterPointer):
        if number is not None and (kind.sort is Sort.STRUCT or 0 <= number < kind.count):
            inner, before = kind.part(number)
            return replace(outer, type=inner, first=outer.first + before)
        choice = _indexed(code, outer.choice or Scalar.of(0), index, kind.inner.scalars, kind.count)
        return replace(outer, type=kind.inner, choice=choice)
    if outer.buffers and outer.choice is None:
        if number is not None and 0 <= number < len(outer.buffers):
            return replace(outer, type=kind.inner, buffer=outer.buffers[number], buffers=())
        return replace(outer, type=kind.inner, choice=checked_index(code, index, len(outer.buffers)))
    if kind.sort is not Sort.STRUCT:
        require(kind.is_sequence, "it indexes a scalar")
        return replace(advanced(code, outer, index, kind.stride(outer.packing), kind.count), type=kind.inner)
    require(number is not None, "a member is chosen by a constant")
    member, (offset, packing) = kind.members[number or 0], kind.member_at(number or 0, outer.packing)
    is_coherent = outer.is_coherent or not {"Coherent", "Volatile"}.isdisjoint(member.decorations)
    return replace(outer, type=member.type, offset=outer.offset + offset, packing=packing, is_coherent=is_coherent)


def advanced(code: Builder, start: MemoryPointer, index: Scalar, stride: int, count: int = 0) -> MemoryPointer:
    """`index` strides further on. With a count, an index that is not below it is undefined."""
    if index.number is not None and 0 <= index.number < (count or 1 << 24):
        return replace(start, offset=start.offset + index.number * stride)
    base = _indexed(code, start.base, index, stride, count)
    return replace(start, base=base, alignment=math.gcd(start.alignment, stride))


def checked_index(code: Builder, index: Scalar, count: int) -> Scalar:
    """As u32, from a step that is undefined unless it is below `count`."""
    return _indexed(code, Scalar.of(0), index, 1, count)


def _indexed(code: Builder, base: Scalar, index: Scalar, stride: int, count: int) -> Scalar:
    element = base.format
    operands = code.resized(index.signed, element), Scalar.of(stride, element), base
    if not count:
        return code.compute(integers.multiply_add, *operands)
    return code.compute(_element_of, *operands, Scalar.of(count, element))


_PAST_THE_END = Undefined(
    "indexes outside an array",
    lambda run: np.greater_equal(run.values("a").view(np.uint64), run.values("e")),
    is_elementwise=True,
)


@meaning(Effects(undefined=_PAST_THE_END, terms=(("a", "b"), ("c",))))
def _element_of(a: Value, b: Value, c: Value) -> Value:
    """`e` is the length of the array, for the checks."""
    return integers.multiply_add(a, b, c)


def note_indexing(code: Builder, kind: DataType) -> None:
    if kind.sort is Sort.FRAGMENT:
        code.note(
            "The shader indexes the elements of cooperative matrices, so its result may depend on their layout: "
            f'it is fragments="{code.pipeline.fragments}".'
        )


def _in_buffer(a: Value, b: Value, c: Value, e: Value, outside: Value) -> Value:
    """Offset a + b lies at the address `c` further on, if it is below `e`."""
    offset = a + b
    return offset.to(U64) + where(offset < e, c, outside)


def _in_piece(a: Value, b: Value, c: Value, e: Value, start: Value, otherwise: Value) -> Value:
    """The same for a further piece of a buffer, which lies from `start` on."""
    offset = a + b - start
    return where(offset < e, offset.to(U64) + c, otherwise)


def place_of(code: Builder, target: MemoryPointer, size: int, further: int = 0) -> At:
    """The operand for an access of `size` bytes in `target.space`, `further` bytes on from the pointer."""
    if target.choice is not None:
        return At(_of_chosen_buffer(code, target, lambda each: _whole(code, place_of(code, each, size, further))))
    base, offset = target.base, target.offset + further
    if target.buffer is None:
        if base.number is not None:
            return At(Scalar.of(base.number + offset, base.format), 0, is_common=target.space != "local")
        if offset >= 1 << 31:
            return At(code.compute(integers.add, base, Scalar.of(offset, base.format)))
        return At(base, offset)
    pieces, outside = target.buffer
    if base.number is not None:
        offset = (base.number + offset) % (1 << 32)
        inside = (each.address + offset - each.start for each in pieces if 0 <= offset - each.start <= each.size - size)
        return At(Scalar.of(next(inside, outside + offset), U64), 0, is_common=True)
    address = None
    for start, first, length in pieces if pieces and pieces[0].start == 0 else [(0, 0, 0), *pieces]:
        operands = base, Scalar.of(offset), Scalar.of(first, U64), Scalar.of(max(length - size + 1, 0))
        if address is None:
            address = code.apply(operation_of(_in_buffer), U64, *operands, outside=Scalar.of(outside, U64))
        else:
            address = code.apply(operation_of(_in_piece), U64, *operands, start=Scalar.of(start), otherwise=address)
    assert address
    return At(address)


def _whole(code: Builder, place: At) -> Scalar:
    base = code.resized(place.base.unsigned, U64)
    return code.compute(integers.add, base, Scalar.of(place.offset, U64)) if place.offset else base


def _of_chosen_buffer(code: Builder, target: MemoryPointer, of: Callable[[MemoryPointer], Scalar]) -> Scalar:
    """What `of` gives for the buffer that each lane has chosen from an array of descriptors."""
    plain = replace(target, buffers=(), choice=None)
    result = of(plain)
    for number, buffer in enumerate(target.buffers):
        if target.choice is not None and buffer.pieces:
            is_chosen = code.compute(arithmetic.equal, target.choice, Scalar.of(number), result=PRED)
            result = code.select(is_chosen, of(replace(plain, buffer=buffer)), result)
    return result


def address_of(code: Builder, target: MemoryPointer) -> Scalar:
    """As a generic address. A pointer just past the end of a buffer is good for walking back from there."""
    is_whole = target.buffer is not None and len(target.buffer.pieces) == 1
    base, offset, _ = place_of(code, target, 0 if is_whole else 1)
    window = Scalar.of(WINDOWS.get(target.space or "", 0) + offset, U64)
    return code.compute(integers.add, code.resized(base.unsigned, U64), window)


def as_scalars(code: Builder, number: int) -> Sequence[Scalar]:
    """A pointer into memory becomes its generic address."""
    value = code.value(number)
    return [address_of(code, value)] if isinstance(value, MemoryPointer) else code.scalars(number)


@lowers("OpLoad")
def load_rule(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    return load(code, _accessed(code, instruction.operands[0], instruction.operands[1:]))


@lowers("OpStore")
def store_rule(code: Builder, instruction: Instruction) -> None:
    target, number, *access = instruction.operands
    scalars = as_scalars(code, number)
    store(code, _accessed(code, target, access), scalars)


@lowers("OpCopyMemory")
def copy_memory(code: Builder, instruction: Instruction) -> None:
    target, source = (pointer(code, each) for each in instruction.operands[:2])
    store(code, target, load(code, source))


def _accessed(code: Builder, number: int, access: Sequence[int]) -> Reference:
    """With what an instruction's memory operands say of it."""
    found, flags = pointer(code, number), grammar.flags_of("MemoryAccess", access[0]) if access and access[0] else ()
    if isinstance(found, MemoryPointer) and "Volatile" in flags:
        return replace(found, is_coherent=True)
    return found


def load(code: Builder, source: Reference) -> Sequence[Scalar]:
    formats = source.type.formats
    if isinstance(source, RegisterPointer):
        if source.choice is not None:
            return _chosen(code, source, source.choice)
        held = source.scalars[source.first : source.first + len(formats)]
        return held if source.is_fixed else [code.copy(each) for each in held]
    scalars = [code.fresh(U8 if each is PRED else each) for each in formats]
    for span, place in _accesses(code, source):
        code.emit(
            memory.load(source.space, len(scalars[span]), _strength(source), polls=source.is_coherent),
            scalars[span],
            a=place,
        )
    return [
        code.compute(arithmetic.unequal, each, Scalar.of(0, U8), result=PRED) if element is PRED else each
        for each, element in zip(scalars, formats, strict=True)
    ]


def _chosen(code: Builder, source: RegisterPointer, choice: Scalar) -> list[Scalar]:
    """Only built-in inputs and handles are indexed in registers, and they are short."""
    count = source.type.scalars
    require(source.is_fixed, "it indexes outside a variable")
    result = list(source.scalars[source.first : source.first + count])
    for start in range(count, len(source.scalars) - source.first - count + 1, count):
        is_chosen = code.compute(arithmetic.equal, choice, Scalar.of(start), result=PRED)
        result = [code.select(is_chosen, source.scalars[source.first + start + at], result[at]) for at in range(count)]
    return result


def store(code: Builder, target: Reference, scalars: Sequence[Scalar]) -> None:
    """A boolean in memory is a byte."""
    scalars = [each.view(element) for each, element in zip(scalars, target.type.formats, strict=True)]
    if isinstance(target, RegisterPointer):
        require(not target.is_fixed and target.choice is None, "it writes to an input, or outside a variable")
        for register, each in zip(target.scalars[target.first :], scalars, strict=False):
            code.move(register, each)
        return
    stored = [
        code.select(each, Scalar.of(1, U8), Scalar.of(0, U8)) if each.format is PRED else each for each in scalars
    ]
    for span, place in _accesses(code, target):
        code.emit(memory.store(target.space, len(stored[span]), _strength(target)), a=place, b=stored[span])


def _strength(target: MemoryPointer) -> Strength:
    return Strength.UNCACHED if target.is_coherent else Strength.WEAK


def _accesses(code: Builder, target: MemoryPointer) -> Iterator[tuple[slice, At]]:
    """Neighbouring scalars of one format go together, where they are sure to be aligned for that."""
    formats, offsets, first = target.type.formats, list(target.type.offsets(target.packing)), 0
    while first < len(formats):
        size, start = max(formats[first].size, 1), offsets[first]
        alignment = math.gcd(target.alignment, target.offset + start, _WIDEST_ACCESS)
        count = next(
            count
            for count in (8, 4, 2, 1)
            if count == 1
            or (
                alignment % (count * size) == 0
                and formats[first : first + count] == [formats[first]] * count
                and offsets[first : first + count] == list(range(start, start + count * size, size))
            )
        )
        yield slice(first, first + count), place_of(code, target, count * size, start)
        first += count


@lowers("OpArrayLength")
def array_length(code: Builder, instruction: Instruction) -> list[Scalar]:
    block, member = in_memory(code, instruction.operands[0]), instruction.operands[1]
    require(block.buffer, "its array is not in a bound buffer")
    offset, packing = block.type.member_at(member, block.packing)
    stride, element = block.type.members[member].type.stride(packing), code.type(instruction.type).format

    def length(each: MemoryPointer) -> Scalar:
        assert each.buffer
        return Scalar.of(max(each.buffer.size - offset, 0) // stride, element)

    return [code.copy(_of_chosen_buffer(code, block, length))]


def _addresses(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [address_of(code, in_memory(code, each)) for each in instruction.operands]


@lowers("OpConvertPtrToU")
def pointer_to_integer(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [code.resized(each, code.type(instruction.type).format) for each in _addresses(code, instruction)]


@lowers("OpPtrEqual", "OpPtrNotEqual")
def compare_pointers(code: Builder, instruction: Instruction) -> list[Scalar]:
    test = arithmetic.equal if instruction.name == "OpPtrEqual" else arithmetic.unequal
    return [code.compute(test, *_addresses(code, instruction), result=PRED)]


@lowers("OpPtrDiff")
def pointer_difference(code: Builder, instruction: Instruction) -> list[Scalar]:
    kind = code.type(code.definitions[instruction.operands[0]].type)
    stride = kind.decorations.get("ArrayStride", [kind.inner.size])[0]
    apart = code.compute(integers.subtract, *_addresses(code, instruction)).signed
    return [
        code.resized(
            code.compute(arithmetic.quotient, apart, Scalar.of(stride, S64)), code.type(instruction.type).format
        )
    ]
