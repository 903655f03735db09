"""Reads of registers and shared memory that nothing has written, and where those values go.

Each statement that makes such a read is an *origin*. Every byte of every register and of memory is marked with the
origins that it depends on.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from rrlab.debugger.checks.history import Event, History, lanes_in
from rrlab.debugger.checks.marked_memory import MarkedMemory
from rrlab.debugger.checks.origins import REGISTER, Origins
from rrlab.debugger.checks.spread import Marked, Marks, no_marks, spread, union
from rrlab.debugger.execution import TracedExecution
from rrlab.machine.allocate import lasting_registers
from rrlab.machine.effects import MEMORY, Shape, Strength
from rrlab.machine.program import Item, Role
from rrlab.machine.registers import Register
from rrlab.machine.state import ALL_LANES, Kind


def find_undefined(history: History) -> None:
    follower = _Follower(history)
    for event in _as_they_take_effect(history):
        follower.see(event)
    follower.memory.find_outputs()
    follower.origins.report(history)


def _as_they_take_effect(history: History) -> Iterator[Event]:
    """Lanes that wait for others run their statement when the last has come."""
    waiting: dict[int, list[Event]] = {}
    for event in history.events():
        if event.active in (0, ALL_LANES) or event.step.kind not in (Kind.COLLECTIVE, Kind.ALIGNED):
            yield event
        elif event.step.kind is Kind.COLLECTIVE:
            waiting.setdefault(history.trace.completion(event.entry, int(event.threads[0])), []).append(event)
        if waiting:
            yield from waiting.pop(event.entry, ())


class _Follower:
    def __init__(self, history: History) -> None:
        self._history = history
        self.origins = Origins()
        self.memory = MarkedMemory(history, self.origins)
        exposed = set(lasting_registers(history.program.code)) - history.program.predefined
        self._unwritten = [dict.fromkeys(exposed, ALL_LANES) for _ in range(history.warps)]
        self._marks: list[dict[Item, Marks]] = [{} for _ in range(history.warps)]

    def see(self, event: Event) -> None:
        step, marks, unwritten = event.step, self._marks[event.warp], self._unwritten[event.warp]
        doubt = self._read(event, step.predicate, event.mask) if step.predicate else None
        found, sources = {}, step.sources if event.active else ()
        if event.accesses and self._overwrites_sums(event):
            sources = sources[len(step.results) :]
        for item in sources:
            if (item in marks or item in unwritten) and (each := self._read(event, item, event.active)) is not None:
                found[item] = each
        results = None
        if step.form is None:
            for each in found.values():
                self.origins.decide(event, each[event.lanes], "the course of the threads")
        elif found or event.accesses:
            results = self._apply(event, found)
        if step.results:
            self._write(event, results)
        if doubt is not None:
            self._doubt(event, doubt)

    def _read(self, event: Event, item: Item, mask: int) -> Marks | None:
        """The marks of a register, if it has any."""
        if not isinstance(item, Register):
            return None
        marks = self._marks[event.warp].get(item)
        missing = self._unwritten[event.warp].get(item, 0) & mask
        if missing and event.step.role.is_the_users:
            lanes = lanes_in(missing)
            marks = no_marks(item.size) if marks is None else marks.copy()
            marks[lanes] = self.origins.add(event, REGISTER, lanes, item.name)
        return marks

    def _write(self, event: Event, results: list[Marks] | None) -> None:
        marks, unwritten = self._marks[event.warp], self._unwritten[event.warp]
        for number, register in enumerate(event.step.results):
            if event.step.role is Role.UNDEFINES:
                unwritten[register] = unwritten.get(register, 0) | event.active
            elif register in unwritten and (left := unwritten.pop(register) & ~event.active):
                unwritten[register] = left
            if results is None and (register not in marks or event.active == ALL_LANES):
                marks.pop(register, None)
                continue
            new = marks.pop(register).copy() if register in marks else no_marks(register.size)
            new[event.lanes] = 0 if results is None else np.broadcast_to(results[number], new.shape)[event.lanes]
            if new.any():
                marks[register] = new

    def _doubt(self, event: Event, guard: Marks) -> None:
        """An undefined guard leaves open whether the statement runs."""
        lanes, marks = lanes_in(event.mask), self._marks[event.warp]
        if not event.step.results:
            self.origins.decide(event, guard[lanes], "the guard")
        for register in event.step.results:
            marks[register] = marks.get(register, no_marks(register.size)).copy()
            marks[register][lanes] |= guard[lanes]

    def _apply(self, event: Event, found: dict[Item, Marks]) -> list[Marks] | None:
        """Store the marks of what it writes to memory, and return those of its results."""
        effects, sources, targets = event.step.effects, Marked(), Marked()
        for number, access in enumerate(event.accesses):
            is_read = not access.writes or effects.strength is Strength.ATOMIC
            if is_read and (marks := self.memory.load(event, access)) is not None:
                sources[MEMORY, number] = marks
        results = None
        if found or sources:
            run = TracedExecution(self._history.player, event.entry)
            for name, (items, _) in run.sources.items():
                sources |= {(name, number): found[item] for number, item in enumerate(items) if item in found}
            if effects.image is not None and effects.writes:
                self.origins.reach_surface(event, _by_lane(sources.values())[event.lanes])
                return None
            controls = {
                *effects.controls,
                *(name for name, each in run.operands.items() if each.shape is Shape.ADDRESS),
            }
            doubt = _by_lane(marks for (name, _), marks in sources.items() if name in controls)
            if event.accesses:
                self.origins.decide(event, doubt[event.lanes], "an address")
            targets = spread(run, sources)
            places = ((name, number) for name, (items, _) in run.results.items() for number in range(len(items)))
            results = [targets.get(place, 0) | doubt for place in places]
        for number, access in enumerate(event.accesses):
            if access.writes:
                self.memory.store(event, access, targets.get((MEMORY, number)))
        return results

    def _overwrites_sums(self, event: Event) -> bool:
        """Whether it is a product in place that does not read what its results held."""
        if not (event.step.form and event.step.form.operation.in_place):
            return False
        product = TracedExecution(self._history.player, event.entry).product
        return product is not None and not product.adds


def _by_lane(marks: Iterable[Marks]) -> Marks:
    return union(np.hstack([no_marks(1), *marks]))
