"""For loads that go to the wrong place: which one variable, with another value, would steer each to the right place?

The arithmetic of an address is run again by its own handlers, with another value in each lane.
"""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.blame.edits import only_computes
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
    is_narrow = step.form is not None and all(width <= 64 for each in step.form.operands for width in each.widths)
    return bool(step.form and is_narrow and only_computes(step.form) and len(step.results) == 1)


class _Address:
    """The steps behind one thread's address, each with a slot of its own. The last gives the address."""

    def __init__(self, block: BlockValues, thread: int) -> None:
        self._block, self._thread = block, thread
        self._slots: dict[object, int] = {}
        self._start: list[bytes] = []
        self._steps: list[tuple[int, int, list[int]]] = []  # the entry, its slot, and those of its sources

    @classmethod
    def of(cls, block: BlockValues, load: Moment) -> "_Address | None":
        step = block.trace.step_of(load.entry)
        names = [each.name for each in step.form.operands if each.passing is Passing.ADDRESS] if step.form else []
        if len(names) != 1:
            return None
        address = cls(block, load.thread)
        address._slot(sources_of(step)[names[0]].items[0], load.entry, _MOST_STEPS)
        return address if address._steps else None

    def steerings(self, distance: int, lines: Sequence[Hashable]) -> dict[Hashable, Correction]:
        block, steps = self._block, self._steps
        line_of = {slot: lines[block.row(entry)] for entry, slot, _ in steps}
        handed_on = {
            each for _, slot, sources in steps for each in sources if line_of.get(each, line_of[slot]) != line_of[slot]
        }
        start = np.frombuffer(b"".join(self._start), np.uint8).reshape(-1, _SLOT)
        calls = [self._call(*each) for each in steps]
        wanted = int(self._lanes(start, len(steps) - 1)[0]) + distance
        found: dict[Hashable, Correction] = {}
        for number, (entry, slot, _) in enumerate(steps):
            (register,) = block.trace.step_of(entry).results
            if slot not in handed_on or register.width < 16:
                continue
            has = int(self._lanes(start, number)[0])
            for changes in _CHANGES:
                registers = start.copy()
                self._lanes(registers, number)[:] = has + changes
                for handler, operands in calls[number + 1 :]:
                    handler(None, registers.ctypes.data, operands, ALL_LANES, ALL_LANES)
                if len(hits := changes[self._lanes(registers, len(steps) - 1) == wanted]):
                    steering = Correction(Moment(entry, self._thread), has, has + int(hits[0]), abs(int(hits[0])))
                    found[line_of[slot]] = min(
                        steering, found.get(line_of[slot], steering), key=lambda each: each.change
                    )
                    break
        return found

    def _slot(self, item: Register | Constant, time: int, depth: int) -> int:
        trace, player = self._block.trace, self._block.player
        entry = trace.last_write(item, self._thread, time) if isinstance(item, Register) else None
        if (key := (item, entry)) in self._slots:
            return self._slots[key]
        step = None if entry is None else trace.step_of(entry)
        sources = None
        if entry is not None and step and depth and len(self._slots) < _MOST_STEPS and _can_run_alone(step):
            items = (item for each in sources_of(step).values() for item in each.items)
            sources = [self._slot(each, entry, depth - 1) for each in items]
        held = player.register_bytes(item, time, self._thread // LANES)[self._thread % LANES].tobytes()
        self._slots[key] = len(self._start)
        self._start.append(
            ((b"\xff" if held[0] else b"\0") * 4 if item.width == 1 else held[:8] * LANES).ljust(_SLOT, b"\0")
        )
        if entry is not None and sources is not None:
            self._steps.append((entry, self._slots[key], sources))
        return self._slots[key]

    def _call(self, entry: int, slot: int, sources: list[int]) -> tuple[Callable[..., int], object]:
        handler = int(self._block.player.executable.rows["handler"][self._block.row(entry)])
        return HANDLER(handler), (ctypes.c_int32 * (1 + len(sources)))(*(_SLOT * each for each in (slot, *sources)))

    def _lanes(self, registers: NDArray[np.uint8], number: int) -> NDArray[np.signedinteger]:
        entry, slot, _ = self._steps[number]
        size = self._block.trace.step_of(entry).results[0].size
        return np.asarray(registers[slot].view(f"i{size}")[:LANES])
