"""For loads that go to the wrong place: which one variable, with another value, would steer each to the right place?

The arithmetic of an address is run again by its own handlers, with another value in each lane.
"""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.blame.forms import is_pure
from rrlab.debugger.blame.values import BlockValue, BlockValues, Moment
from rrlab.debugger.cells import Stored
from rrlab.debugger.names import sources_of
from rrlab.machine.effects import Passing
from rrlab.machine.emit import HANDLER
from rrlab.machine.program import Step
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import ALL_LANES, LANES

_MOST_STEPS = 200
_MOST_LOADS = 8
_SLOT = 8 * LANES
_CHANGES = np.array([sign * size for size in range(1, 33) for sign in (1, -1)]).reshape(-1, LANES)


class Correction(NamedTuple):
    """A step makes `has`, and `needs` would do. `change` is how far apart those are, on average over the loads."""

    moment: Moment
    has: int
    needs: int
    change: float


def steerings(pairs: Sequence[tuple[BlockValue, BlockValue]], lines: Sequence[Hashable]) -> list[Correction]:
    """One for each line that can steer all the loads, the smallest change first. The pairs are loaded values."""
    if not (pairs := [each for each in pairs if each[0].is_loaded and each[0].moves]):
        return []
    block, found = pairs[0][0].block, []
    row = block.row(pairs[0][0].moves[-1].entry)
    alike = [each for each in pairs if lines[block.row(each[0].moves[-1].entry)] == lines[row]]
    for port, original in alike[:: -(-len(alike) // _MOST_LOADS)]:
        if (distance := _distance(port, original)) and (address := _Address.of(block, port.moves[-1])):
            found.append(address.steerings(distance, lines))
    common = [line for line in found[0] if all(line in each for each in found)] if found else []
    averaged = [
        found[0][line]._replace(change=sum(each[line].change for each in found) / len(found)) for line in common
    ]
    return sorted(averaged, key=lambda each: each.change)


def _distance(port: BlockValue, original: BlockValue) -> int | None:
    """In bytes, from where the port loads to where it should, if both are in one allocation."""
    cells = [each.origin for each in (port, original) if each.is_loaded]
    places = [
        each.block.player.place(cell.address)
        for each, cell in zip((port, original), cells, strict=False)
        if isinstance(cell, Stored)
    ]
    if len(places) < 2 or places[0].allocation is None or places[0].allocation != places[1].allocation:
        return None
    return places[1].offset - places[0].offset


def _can_run_alone(step: Step) -> bool:
    if step.form is None or any(width > 64 for each in step.form.operands for width in each.widths):
        return False
    return is_pure(step.form)


class _AddressStep(NamedTuple):
    """A step behind an address, with the slots of its results and sources."""

    entry: int
    results: list[int]
    sources: list[int]


class _Address:
    """The steps behind one thread's address, each of whose values has a slot of its own."""

    def __init__(self, block: BlockValues, thread: int) -> None:
        self._block, self._thread = block, thread
        self._slots: dict[object, int] = {}
        self._start: list[bytes] = []
        self._sizes: list[int] = []
        self._calls: list[_AddressStep] = []
        self._address = 0  # its slot

    @classmethod
    def of(cls, block: BlockValues, load: Moment) -> "_Address | None":
        step = block.trace.step_of(load.entry)
        names = [each.name for each in step.form.operands if each.passing is Passing.ADDRESS] if step.form else []
        if len(names) != 1:
            return None
        address = cls(block, load.thread)
        address._address = address._slot(sources_of(step)[names[0]].items[0], load.entry, _MOST_STEPS)
        return address if address._calls else None

    def steerings(self, distance: int, lines: Sequence[Hashable]) -> dict[Hashable, Correction]:
        """The smallest change of each line's values that moves the address by that distance."""
        line_of = {slot: lines[self._block.row(call.entry)] for call in self._calls for slot in call.results}
        reads = ((slot, line_of[call.results[0]]) for call in self._calls for slot in call.sources)
        handed_on = {slot for slot, line in reads if line_of.get(slot, line) != line and self._sizes[slot] > 1}
        start = np.frombuffer(b"".join(self._start), np.uint8).reshape(-1, _SLOT)
        handlers = [self._handler(each) for each in self._calls]
        wanted = int(self._lanes(start, self._address)[0]) + distance

        def change_of(slot: int, number: int) -> int | None:
            for changes in _CHANGES:
                registers = start.copy()
                self._lanes(registers, slot)[:] += changes
                for handler, operands in handlers[number + 1 :]:
                    handler(None, registers.ctypes.data, operands, ALL_LANES, ALL_LANES)
                if len(hits := changes[self._lanes(registers, self._address) == wanted]):
                    return int(hits[0])
            return None

        found = []
        for number, call in enumerate(self._calls):
            for slot in handed_on.intersection(call.results):
                if change := change_of(slot, number):
                    has, moment = int(self._lanes(start, slot)[0]), Moment(call.entry, self._thread)
                    found.append((line_of[slot], Correction(moment, has, has + change, abs(change))))
        return dict(sorted(found, key=lambda each: -each[1].change))

    def _slot(self, item: Register | Constant, time: int, depth: int) -> int:
        trace = self._block.trace
        entry = trace.last_write(item, self._thread, time) if isinstance(item, Register) else None
        if (item, entry) not in self._slots:
            has_room = depth and len(self._slots) < _MOST_STEPS
            if entry is not None and has_room and _can_run_alone(step := trace.step_of(entry)):
                items = (item for each in sources_of(step).values() for item in each.items)
                sources = [self._slot(each, entry, depth - 1) for each in items]
                results = [self._add(each, entry, entry + 1) for each in step.results]
                self._calls.append(_AddressStep(entry, results, sources))
            else:
                self._add(item, entry, time)
        return self._slots[item, entry]

    def _add(self, item: Register | Constant, entry: int | None, time: int) -> int:
        """A slot that has the thread's value in all lanes."""
        held = self._block.player.register_bytes(item, time, self._thread // LANES)[self._thread % LANES].tobytes()
        lanes = (b"\xff" if held[0] else b"\0") * 4 if item.width == 1 else held[:8] * LANES
        self._slots[item, entry] = len(self._start)
        self._start.append(lanes.ljust(_SLOT, b"\0"))
        self._sizes.append(item.size)
        return self._slots[item, entry]

    def _handler(self, call: _AddressStep) -> tuple[Callable[..., int], object]:
        address = int(self._block.player.executable.rows["handler"][self._block.row(call.entry)])
        offsets = [_SLOT * each for each in (*call.results, *call.sources)]
        return HANDLER(address), (ctypes.c_int32 * len(offsets))(*offsets)

    def _lanes(self, registers: NDArray[np.uint8], slot: int) -> NDArray[np.signedinteger]:
        return np.asarray(registers[slot].view(f"i{self._sizes[slot]}")[:LANES])
