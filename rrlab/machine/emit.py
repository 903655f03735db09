"""Emit handlers, which fetch a form's operands, apply its operation's meaning, and write the results back."""

import ctypes
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rrlab.machine.access import RegisterList
from rrlab.machine.effects import Operand, Passing
from rrlab.machine.program import Form, require
from rrlab.machine.registers import Type
from rrlab.machine.state import ALL_LANES, LANES, Fault, Kind
from rrlab.machine.warp import Warp, lanes_of, mask_of
from rrlab.numerics.formats import PRED, S32, U32, U64, signed, unsigned
from rrlab.numerics.lanes import Buffer, Cell, Routine, Value, constant, load, repeat, store, when
from rrlab.numerics.profiles import Profile

# How Python calls a handler: with a block, a register file, the row's operands, the lanes that run, and their partners.
HANDLER = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p] * 3, ctypes.c_uint32, ctypes.c_uint32)


class MemberStep(NamedTuple):
    """One step of a superinstruction. Its registers and constants are numbers in the superinstruction's operands."""

    form: Form
    results: tuple[int, ...]
    sources: tuple[int, ...]
    kept: tuple[int, ...]  # those of its results that are needed afterwards


class Superinstruction(NamedTuple):
    """For the body of a loop, `repeats_if` has a predicate that it writes, and the mask that takes all lanes round."""

    members: tuple[MemberStep, ...]
    repeats_if: tuple[int, int] | None


def emit_handler(form: Form, profile: Profile) -> Routine:
    def handler(block: Value, registers: Value, row: Value, mask: Value, members: Value) -> Value:
        warp, operation = Warp(block, registers, mask, members), form.operation
        if operation.kind is Kind.ALIGNED:
            warp.fail_in(~mask, Fault.PARTIAL_WARP)
        available: dict[str, Any] = {"form": form, "warp": warp, "profile": profile}
        operands, first_item = form.operands, 0
        if operation.in_place:
            count = len(operands[0].widths)
            available["d"] = RegisterList(warp, Buffer(row, U32), count)
            operands, first_item = operands[1:], 2 * count  # the list is there as results, and again as sources
        items = (Buffer(row, S32)[index] for index in itertools.count(first_item))
        slots = [next(items) for operand in operands if operand.is_written for _ in operand.widths]

        for operand in operands:
            if operand.is_read:
                is_remote = operation.effects.reads_other_half and operand.name == "other"
                available[operand.name] = _fetch(warp.other_half() if is_remote else warp, operand, items)
        if operation.polls:
            warp.last_poll = _address(warp, next(items))
        writes = list(zip(slots, _results(form, operands, available), strict=False))
        _write_back(warp, writes, whole_warp=operation.kind is Kind.ALIGNED)
        return warp.events.value

    return Routine(handler, [U64, U64, U64, U32, U32])


def emit_superinstruction(body: Superinstruction, profile: Profile) -> Routine:
    """For all 32 lanes. Values go from one step to the next in the processor's registers.

    A loop goes round while all lanes take its branch, and there are rows left in the budget and branches in the turn.
    The routine returns how often it took that branch, and leaves the last one to the scheduler.
    """

    def routine(block: Value, registers: Value, row: Value, budget: Value, turn: Value) -> Value:
        slots, taken = Buffer(row, U32), Cell(constant(0, U32))

        def place(number: int) -> Value:
            return registers + slots[number].to(U64)

        if body.repeats_if is None:
            _emit_members(body.members, profile, place, {})
            return taken.value
        carried = {number: Cell(_read(place(number), width)) for number, width in _carried(body.members).items()}
        goes_on, rows = Cell(constant(1, PRED)), len(body.members) + 1
        with repeat(lambda: goes_on.value):
            held = {number: cell.value for number, cell in carried.items()}
            _emit_members(body.members, profile, place, held)
            for number, cell in carried.items():
                cell.value = held[number]
            predicate, lanes = body.repeats_if
            has_room = ((taken.value + 2) * rows <= budget) & (taken.value < turn)
            goes_on.value = (mask_of(held[predicate]) == lanes) & has_room
            taken.value += goes_on.value.to(U32)
        return taken.value

    return Routine(routine, [U64, U64, U64, U32, U32])


def _emit_members(
    members: Sequence[MemberStep], profile: Profile, place: Callable[[int], Value], held: dict[int, Value]
) -> None:
    """`held` has the registers that need not be loaded, and gets those that are read or written."""

    def read(numbers: Iterator[int], width: int) -> Value:
        if (number := next(numbers)) not in held:
            held[number] = _read(place(number), width)
        return held[number]

    for form, results, sources, kept in members:
        next_source = functools.partial(read, iter(sources))
        available = {each.name: _passed(each, next_source) for each in form.operands if each.is_read}
        values = _results(form, form.operands, available | {"form": form, "profile": profile})
        held.update(zip(results, values, strict=True))
        for number in kept:
            store(place(number), mask_of(held[number]) if held[number].format is PRED else held[number])


def _carried(members: Sequence[MemberStep]) -> dict[int, int]:
    """The width of each register that a loop reads before it writes it."""
    read_first, written = dict[int, int](), set[int]()
    for form, results, sources, _ in members:
        widths = (width for each in form.operands if each.is_read for width in each.widths)
        read_first |= {number: width for number, width in zip(sources, widths, strict=True) if number not in written}
        written.update(results)
    return {number: width for number, width in read_first.items() if number in written}


def _address(warp: Warp, slot: Value) -> Value:
    return warp.registers + slot.view(U32).to(U64)


def _fetch(warp: Warp, operand: Operand, items: Iterator[Value]) -> Value | list[Value] | int | None:
    if operand.passing is Passing.ADDRESS and operand.widths:
        element = unsigned(operand.widths[0])
        base = load(_address(warp, next(items)), element, 1 if operand.value else LANES)
        return base + next(items).to(element)
    return _passed(operand, lambda width: _read(_address(warp, next(items)), width))


def _read(register: Value, width: int) -> Value:
    return lanes_of(load(register, U32)) if width == 1 else load(register, unsigned(width), LANES)


def _passed(operand: Operand, next_source: Callable[[int], Value]) -> Value | list[Value] | int | None:
    """As a meaning takes it. `next_source` gives the bits of a register of some width."""
    if operand.passing is Passing.IMMEDIATE or not operand.widths:
        return operand.value
    values = [_typed(next_source(width), operand.type) for width in operand.widths]
    return values if operand.passing is Passing.LIST else values[0]


def _typed(bits: Value, kind: Type) -> Value:
    return bits if kind.element is PRED else bits.to(unsigned(kind.bits)).view(kind.element)


def _results(form: Form, operands: Sequence[Operand], available: dict[str, Any]) -> list[Value]:
    """Apply the meaning. Returns the bits for each register that the operands write."""
    meaning = form.operation.meaning
    parameters = inspect.signature(meaning).parameters.values()
    returned = meaning(**{each.name: available.get(each.name) for each in parameters if each.default is each.empty})
    written = (each for each in operands if each.is_written)
    pairs = zip(written, returned if isinstance(returned, tuple) else (returned,), strict=False)
    return [bits for operand, result in pairs if operand.widths for bits in _as_stored(operand, result)]


def _as_stored(operand: Operand, result: Value | list[Value]) -> Iterator[Value]:
    """A wider register is extended as the type's sign says."""
    values, widths = result if isinstance(result, list) else [result], operand.widths
    require(len(values) == len(widths), f"its result takes {len(values)} registers, not {len(widths)}")
    for width, value in zip(widths, values, strict=True):
        if value.count is None:
            value = value.tile(LANES)
        assert len(value) * value.format.bits == LANES * operand.type.bits, (operand, value.format, len(value))
        if operand.type.element is not PRED:
            integer = signed if operand.type.element.is_signed else unsigned
            value = value.view(integer(operand.type.bits)).to(unsigned(width))
        yield value


def _write_back(warp: Warp, writes: list[tuple[Value, Value]], whole_warp: bool) -> None:
    """LLVM would turn a select into a masked store, which is slow, so lanes are blended with bit operations."""
    vectors = [(_address(warp, slot), value) for slot, value in writes if value.format is not PRED]
    for slot, value in writes:
        if value.format is PRED:
            _blend(_address(warp, slot), mask_of(value), warp.mask)
    if not vectors:
        return
    with when(warp.mask == ALL_LANES, likely=True):
        for register, value in vectors:
            store(register, value)
    if not whole_warp:
        with when(warp.mask != ALL_LANES):
            for register, value in vectors:
                _blend(register, value, warp.ones(value.format))


def _blend(register: Value, new: Value, ones: Value) -> None:
    old = load(register, new.format, new.count)
    store(register, old ^ (old ^ new) & ones)
