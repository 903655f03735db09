"""Atomic operations, on anything that a pointer into memory reaches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, lowers
from rrlab.languages.spirv.instructions import arithmetic
from rrlab.languages.spirv.instructions.memory import in_memory, place_of
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.values import MemoryPointer
from rrlab.machine.building import At, Scalar
from rrlab.machine.effects import Order, Scope, Strength
from rrlab.machine.operations import memory
from rrlab.machine.program import Operation, require
from rrlab.numerics.formats import PRED, Format, signed, unsigned

_RELEASES = frozenset(("Release", "AcquireRelease", "SequentiallyConsistent"))
_ACQUIRES = frozenset(("Acquire", "AcquireRelease", "SequentiallyConsistent"))
_WITHIN_BLOCK = ("Workgroup", "Subgroup", "Invocation")
_GLOBAL_MEMORY = frozenset(("UniformMemory", "ImageMemory"))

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


@functools.cache
def _atomic(space: str | None, count: int, update: str, scope: Scope) -> Operation:
    combine = functools.partial(memory.combine, update)
    return memory.atomic(space, count, combine, returns=True, scope=scope, name=update)


def _scope_of(code: Builder, operand: int) -> Scope:
    return Scope.BLOCK if grammar.name_of("Scope", code.number(operand)) in _WITHIN_BLOCK else Scope.DEVICE


def names_global_memory(code: Builder, semantics: int) -> bool:
    return not _GLOBAL_MEMORY.isdisjoint(grammar.flags_of("MemorySemantics", code.number(semantics)))


def fence(code: Builder, order: Order, scope: int, semantics: int) -> Operation:
    """One for shared memory alone reaches no other workgroup, though glslang gives it the device's scope."""
    if names_global_memory(code, semantics):
        return memory.fence_of(order, _scope_of(code, scope))
    return memory.fence_of(order, Scope.BLOCK, "shared")


@contextmanager
def _access(code: Builder, instruction: Instruction) -> Iterator[tuple[MemoryPointer, At, Scope]]:
    """Where the step that is added meanwhile accesses, and its scope.

    It stands between the fences that its semantics ask for.
    """
    number, scope, semantics = instruction.operands[:3]
    target, flags = in_memory(code, number), grammar.flags_of("MemorySemantics", code.number(semantics))
    formats = target.type.formats
    require(len(formats) in (1, 2, 4) and len(set(formats)) == 1 and PRED not in formats, "its type cannot be atomic")
    if _RELEASES.intersection(flags):
        code.emit(fence(code, Order.RELEASES, scope, semantics))
    yield target, place_of(code, target, target.type.size), _scope_of(code, scope)
    if _ACQUIRES.intersection(flags):
        code.emit(fence(code, Order.ACQUIRES, scope, semantics))


@lowers("OpAtomicLoad")
def atomic_load(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    with _access(code, instruction) as (target, place, scope):
        loaded = [code.fresh(each) for each in target.type.formats]
        code.emit(memory.load(target.space, len(loaded), Strength.COHERENT, polls=True, scope=scope), loaded, a=place)
    return loaded


@lowers("OpAtomicStore")
def atomic_store(code: Builder, instruction: Instruction) -> None:
    with _access(code, instruction) as (target, place, scope):
        stored = _fitting(code.scalars(instruction.operands[3]), target)
        code.emit(memory.store(target.space, len(stored), Strength.COHERENT, scope=scope), a=place, b=stored)


@lowers(*_UPDATES)
def atomic_update(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    name, (update, view) = instruction.name, _UPDATES[instruction.name]
    with _access(code, instruction) as (target, place, scope):
        element = view(target.type.format.bits) if view else target.type.format
        given = [Scalar.of(_STEPS[name], element)] if name in _STEPS else code.scalars(instruction.operands[3])
        operands = [each.view(element) for each in _fitting(given, target)]
        if name == "OpAtomicISub":
            operands = [code.compute(arithmetic.negate, each) for each in operands]
        old = [code.fresh(element) for _ in operands]
        code.emit(_atomic(target.space, len(old), update, scope), old, a=place, b=operands)
    return old


@lowers("OpAtomicCompareExchange", "OpAtomicCompareExchangeWeak")
def compare_and_swap(code: Builder, instruction: Instruction) -> list[Scalar]:
    with _access(code, instruction) as (target, place, scope):
        (new,), (expected,) = (_fitting(code.scalars(each), target) for each in instruction.operands[4:])
        operation = _atomic(target.space, 1, "cas", scope)
        old = code.apply(operation, new.unsigned.format, a=place, b=[expected.unsigned], c=new.unsigned)
    return [old]


def _fitting(scalars: Sequence[Scalar], target: MemoryPointer) -> list[Scalar]:
    """So that no more bytes are accessed than were found to be in range."""
    return [each.view(element) for each, element in zip(scalars, target.type.formats, strict=True)]
