"""Emit the handler of a form: fetch the operands, apply the operation's meaning, and write its results back."""

import ctypes
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from rrlab.machine.access import RegisterList
from rrlab.machine.effects import Operand, Passing
from rrlab.machine.program import Form, require
from rrlab.machine.registers import Type
from rrlab.machine.state import ALL_LANES, LANES, Fault, Kind
from rrlab.machine.warp import Warp, lanes_of, mask_of
from rrlab.numerics.formats import PRED, S32, U32, U64, signed, unsigned
from rrlab.numerics.lanes import Buffer, Routine, Value, load, store, when
from rrlab.numerics.profiles import Profile

# How Python calls a handler: with a block, a register file, the row's operands, the lanes that run, and their partners.
HANDLER = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p] * 3, ctypes.c_uint32, ctypes.c_uint32)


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
        written = [operand for operand in operands if operand.is_written]
        slots = [[next(items) for _ in operand.widths] for operand in written]

        for operand in operands:
            if operand.is_read:
                is_remote = operation.effects.reads_other_half and operand.name == "other"
                available[operand.name] = _fetch(warp.other_half() if is_remote else warp, operand, items)
        if operation.polls:
            warp.last_poll = _address(warp, next(items))
        parameters = inspect.signature(operation.meaning).parameters.values()
        returned = operation.meaning(
            **{each.name: available.get(each.name) for each in parameters if each.default is each.empty}
        )

        results = returned if isinstance(returned, tuple) else (returned,)
        writes = [each for entry in zip(written, slots, results, strict=False) for each in _as_stored(*entry)]
        _write_back(warp, writes, whole_warp=operation.kind is Kind.ALIGNED)
        return warp.events.value

    return Routine(handler, [U64, U64, U64, U32, U32])


def _address(warp: Warp, slot: Value) -> Value:
    return warp.registers + slot.view(U32).to(U64)


def _fetch(warp: Warp, operand: Operand, items: Iterator[Value]) -> Value | list[Value] | int | None:
    passing = operand.passing
    if passing is Passing.IMMEDIATE or not operand.widths:
        return operand.value
    if passing is Passing.ADDRESS:
        element = unsigned(operand.widths[0])
        base = load(_address(warp, next(items)), element, 1 if operand.value else LANES)
        return base + next(items).to(element)
    values = [_read(_address(warp, next(items)), width, operand.type) for width in operand.widths]
    return values if passing is Passing.LIST else values[0]


def _read(register: Value, width: int, kind: Type) -> Value:
    if kind.element is PRED:
        return lanes_of(load(register, U32))
    return load(register, unsigned(width), LANES).to(unsigned(kind.bits)).view(kind.element)


def _as_stored(operand: Operand, slots: list[Value], result: Value | list[Value]) -> list[tuple[Value, Value]]:
    """Each slot with the bits to put there. A wider register is extended as the type's sign says."""
    if not slots:
        return []
    values = result if isinstance(result, list) else [result]
    require(len(values) == len(slots), f"its result takes {len(values)} registers, not {len(slots)}")
    stored = []
    for slot, width, value in zip(slots, operand.widths, values, strict=True):
        if value.count is None:
            value = value.tile(LANES)
        assert len(value) * value.format.bits == LANES * operand.type.bits, (operand, value.format, len(value))
        if operand.type.element is not PRED:
            integer = signed if operand.type.element.is_signed else unsigned
            value = value.view(integer(operand.type.bits)).to(unsigned(width))
        stored.append((slot, value))
    return stored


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
