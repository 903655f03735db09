"""Atomic operations, on anything that a pointer into memory reaches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, lowers
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.instructions.memory import in_memory, place_of
from rrlab.languages.spirv.instructions.subgroups import is_within_block
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import MemoryPointer
from rrlab.machine.building import At, Scalar
from rrlab.machine.effects import Order, Strength
from rrlab.machine.operations import memory
from rrlab.machine.program import Operation, require
from rrlab.numerics.formats import PRED, Format, signed, unsigned

_RELEASES = frozenset(("Release", "AcquireRelease", "SequentiallyConsistent"))
_ACQUIRES = frozenset(("Acquire", "AcquireRelease", "SequentiallyConsistent"))

# The machine's name for each update, and what it takes the bits for if they are not a float's.
_UPDATES: dict[str, tuple[str, Callable[[int], Format] | None]] = {
    "OpAtomicExchange": ("exch", unsigned),
    "OpAtomicIAdd": ("add", unsigned),
    "OpAtomicISub": ("add", unsigned),
    "OpAtomicIIncrement": ("add", unsigned),
    "OpAtomicIDecrement": ("add", unsigned),
    "OpAtomicSMin": ("min", signed),
    "OpAtomicUMin": ("min", unsigned),
    "OpAtomicSMax": ("max", signed),
    "OpAtomicUMax": ("max", unsigned),
    "OpAtomicAnd": ("and", unsigned),
    "OpAtomicOr": ("or", unsigned),
    "OpAtomicXor": ("xor", unsigned),
    "OpAtomicFAddEXT": ("add", None),
    "OpAtomicFMinEXT": ("min", None),
    "OpAtomicFMaxEXT": ("max", None),
}
_STEPS = {"OpAtomicIIncrement": 1, "OpAtomicIDecrement": -1}

_load = functools.cache(memory.load)
_store = functools.cache(memory.store)


@functools.cache
def _atomic(space: str | None, count: int, update: str, is_for_block: bool) -> Operation:
    combine = functools.partial(memory.combine, update)
    return memory.atomic(space, count, combine, returns=True, is_for_block=is_for_block, name=update)


@contextmanager
def _access(code: Builder, instruction: Instruction) -> Iterator[tuple[MemoryPointer, At, bool]]:
    """Where the step that is added meanwhile accesses, and whether its scope is only the block.

    It stands between the fences that its semantics ask for.
    """
    number, scope, semantics = instruction.operands[:3]
    target, flags = in_memory(code, number), grammar.flags_of("MemorySemantics", code.number(semantics))
    formats = target.type.formats
    require(len(formats) in (1, 2, 4) and len(set(formats)) == 1 and PRED not in formats, "its type cannot be atomic")
    is_for_block = is_within_block(code, scope)
    if _RELEASES.intersection(flags):
        code.emit(memory.fence_of(Order.RELEASES, is_for_block))
    yield target, place_of(code, target, target.type.size), is_for_block
    if _ACQUIRES.intersection(flags):
        code.emit(memory.fence_of(Order.ACQUIRES, is_for_block))


@lowers("OpAtomicLoad")
def atomic_load(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    with _access(code, instruction) as (target, place, is_for_block):
        loaded = [code.fresh(each) for each in target.type.formats]
        code.emit(
            _load(target.space, len(loaded), Strength.COHERENT, polls=True, is_for_block=is_for_block), loaded, a=place
        )
    return loaded


@lowers("OpAtomicStore")
def atomic_store(code: Builder, instruction: Instruction) -> None:
    with _access(code, instruction) as (target, place, is_for_block):
        stored = _fitting(code.scalars(instruction.operands[3]), target)
        code.emit(_store(target.space, len(stored), Strength.COHERENT, is_for_block=is_for_block), a=place, b=stored)


@lowers(*_UPDATES)
def atomic_update(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    name, (update, view) = instruction.name, _UPDATES[instruction.name]
    with _access(code, instruction) as (target, place, is_for_block):
        element = view(target.type.format.bits) if view else target.type.format
        given = [Scalar.of(_STEPS[name], element)] if name in _STEPS else code.scalars(instruction.operands[3])
        operands = [each.view(element) for each in _fitting(given, target)]
        if name == "OpAtomicISub":
            operands = [code.compute(arithmetic.negate, each) for each in operands]
        old = [code.fresh(element) for _ in operands]
        code.emit(_atomic(target.space, len(old), update, is_for_block), old, a=place, b=operands)
    return old


@lowers("OpAtomicCompareExchange", "OpAtomicCompareExchangeWeak")
def compare_and_swap(code: Builder, instruction: Instruction) -> list[Scalar]:
    with _access(code, instruction) as (target, place, is_for_block):
        (new,), (expected,) = (_fitting(code.scalars(each), target) for each in instruction.operands[4:])
        operation = _atomic(target.space, 1, "cas", is_for_block)
        old = code.apply(operation, new.unsigned.format, a=place, b=[expected.unsigned], c=new.unsigned)
    return [old]


def _fitting(scalars: Sequence[Scalar], target: MemoryPointer) -> list[Scalar]:
    """So that no more bytes are accessed than were found to be in range."""
    return [each.view(element) for each, element in zip(scalars, target.type.formats, strict=True)]
