"""Reads of what nothing has written, results that the language leaves open, and where those values go.

Every byte of every register and of memory is marked with the undefined values that it depends on.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import TracedExecution
from rrlab.debugger.checks.findings import Severity
from rrlab.debugger.checks.history import Event, History, lanes_in, shared_offsets
from rrlab.debugger.checks.open_results import open_results
from rrlab.debugger.checks.spread import Marked, Marks, no_marks, spread, union
from rrlab.display import count_text
from rrlab.machine.assemble import lasting_registers
from rrlab.machine.effects import LANE, MEMORY, Access, Passing, Strength, Undefined
from rrlab.machine.program import Item, Role
from rrlab.machine.registers import Register
from rrlab.machine.state import ALL_LANES, LANES, OFFSET_BITS, RANK_SHIFT, WINDOW_SIZE, WINDOWS, Kind
from rrlab.text import printable

SHARED, LOCAL, RESULT = "unwritten shared memory", "unwritten local memory", "undefined result"


@dataclass(frozen=True)
class Suspects:
    """The rows at which undefined values may arise."""

    unwritten: set[int]  # that have read something unwritten, in some block
    doubtful: set[int]  # whose result is undefined for some operands

    def __bool__(self) -> bool:
        return bool(self.unwritten or self.doubtful)


@dataclass
class _UndefinedRead:
    mark: int
    event: Event  # the first, with its first thread
    thread: int
    subjects: list[str] = field(default_factory=list)  # what that thread reads: registers, or a place; or what it does
    count: int = 0
    counted: int = -1  # the last entry in the count
    outputs: list[str] = field(default_factory=list)
    stores: list[tuple[str, str]] = field(default_factory=list)  # the memory and the line of each of those
    decisions: dict[str, None] = field(default_factory=dict)
    is_an_address: bool = False


class UndefinedReads:
    def __init__(self, history: History) -> None:
        self._history = history
        self.own = f"undefined {history.conventions.register}"  # the kind for what one thread has not written
        self._found: dict[tuple[int, str], _UndefinedRead] = {}  # by row and kind

    def __iter__(self) -> Iterator[_UndefinedRead]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def add(self, event: Event, kind: str, lanes: NDArray[np.intp], subject: str) -> int:
        """Note that some lanes read something undefined, and return its mark."""
        fresh = _UndefinedRead(1 << len(self._found), event, event.warp * LANES + int(lanes[0]))
        origin = self._found.setdefault((event.row, kind), fresh)
        is_further_register = kind == self.own and origin.event is event and origin.thread == fresh.thread
        if origin is fresh or (is_further_register and subject not in origin.subjects):
            origin.subjects.append(subject)
        if origin.counted != event.entry:
            origin.count, origin.counted = origin.count + len(lanes), event.entry
        return origin.mark

    def decide(self, event: Event, marks: Marks, what: str, is_an_address: bool = False) -> None:
        for origin in self._among(marks):
            origin.decisions[f"{what} on {self._history.cited(event)}"] = None
            origin.is_an_address |= is_an_address

    def reach_surface(self, event: Event, marks: Marks) -> None:
        output = f"a surface, stored on {self._history.cited(event)}"
        for origin in self._among(marks):
            if output not in origin.outputs:
                origin.outputs.append(output)

    def report(self) -> None:
        """Where correct code makes undefined values and drops them, those that reach nothing are left out."""
        for (_, kind), origin in self._found.items():
            is_grave = origin.outputs or (kind == RESULT and origin.is_an_address)
            severity: Severity = "error" if is_grave else "warning" if origin.decisions else "note"
            if severity == "note" and (kind in (RESULT, LOCAL) or self._history.conventions.copies_unwritten):
                continue
            who, subjects = "no thread has" if kind == SHARED else "the thread has not", ", ".join(origin.subjects)
            self._history.report(
                kind,
                severity,
                origin.event,
                origin.thread,
                f"It {subjects}." if kind == RESULT else f"It reads {subjects}, which {who} written.",
                cause=origin.stores[0] if origin.stores and kind in (SHARED, LOCAL) else None,
                count=origin.count,
                reaches=(*origin.outputs, *origin.decisions),
            )

    def _among(self, marks: Marks) -> list[_UndefinedRead]:
        mark = int(np.bitwise_or.reduce(marks, axis=None, initial=0))
        return [origin for origin in self if mark & origin.mark] if mark else []


class MarkedMemory:
    def __init__(self, history: History, origins: UndefinedReads, suspects: Suspects) -> None:
        self._history, self._origins, self._suspects = history, origins, suspects
        self._shared_is_written = np.zeros(history.ranks * history.shared_size, bool)
        self._shared = np.zeros(history.ranks * history.shared_size, object)
        self._elsewhere: dict[int, tuple[int, str]] = {}  # by address, the mark and the line that stored it
        self._local_is_written = np.zeros((history.warps, LANES, history.program.memory.stack_size), bool)
        # Where local memory holds nothing but variables, users need not know which of them are kept there.
        self._local_kind = origins.own if history.conventions.copies_unwritten else LOCAL

    def load(self, event: Event, access: Access) -> Marks | None:
        """The marks of the bytes that each lane reads, if there are any."""
        (lanes, starts), image = shared_offsets(access), None
        if len(lanes):
            offsets = self._shared_bytes(starts, access.size)
            is_unwritten = ~self._shared_is_written[offsets] & (event.row in self._suspects.unwritten)
            if self._origins or is_unwritten.any():
                marks = self._shared[offsets]
                if is_unwritten.any():
                    first, byte = np.argwhere(is_unwritten)[0]
                    place = self._history.name_at(WINDOWS["shared"] + int(starts[first] + byte))
                    marks[is_unwritten] = self._origins.add(event, SHARED, lanes[is_unwritten.any(axis=1)], place)
                image = no_marks(access.size)
                image[lanes] = marks
        if self._elsewhere:
            image = no_marks(access.size) if image is None else image
            for lane, start in _elsewhere(event, access, lanes):
                image[lane] = [self._elsewhere.get(start + byte, (0, ""))[0] for byte in range(access.size)]
        lanes, offsets = self._local_bytes(access)
        if len(lanes) and (is_unwritten := ~self._local_is_written[event.warp, lanes[:, None], offsets]).any():
            place = self._history.name_at(WINDOWS["local"] + int(offsets[is_unwritten][0]))
            mark = self._origins.add(event, self._local_kind, lanes[is_unwritten.any(axis=1)], place)
            image = no_marks(access.size) if image is None else image
            image[lanes] = np.where(is_unwritten, np.array(mark, object), image[lanes])
        return image if image is not None and image.any() else None

    def store(self, event: Event, access: Access, image: Marks | None) -> None:
        """Of several lanes at one place, the one that takes effect last counts."""
        order = slice(None, None, 1 if event.step.effects.strength is Strength.ATOMIC else -1)
        lanes, starts = shared_offsets(access)
        if len(lanes):
            offsets = self._shared_bytes(starts, access.size)
            self._shared_is_written[offsets] = True
            if self._origins:
                self._shared[offsets[order]] = 0 if image is None else image[lanes][order]
        own, offsets = self._local_bytes(access)
        self._local_is_written[event.warp, own[:, None], offsets] = True
        if image is None and not self._elsewhere:
            return
        line = self._history.cited(event)
        for lane, start in _elsewhere(event, access, lanes)[order]:
            for byte in range(access.size):
                if image is not None and image[lane, byte]:
                    self._elsewhere[start + byte] = (image[lane, byte], line)
                else:
                    self._elsewhere.pop(start + byte, None)

    def _shared_bytes(self, starts: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        """Their places in the arrays, where the memory of one block follows that of the last."""
        return np.asarray(
            ((starts >> RANK_SHIFT) * self._history.shared_size + (starts & OFFSET_BITS))[:, None] + np.arange(size)
        )

    def _local_bytes(self, access: Access) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The lanes whose access is to local memory that is watched, and the offsets of their bytes."""
        starts = access.addresses - WINDOWS["local"]
        lanes = np.flatnonzero(access.lanes & (starts >= 0) & (starts <= self._local_is_written.shape[2] - access.size))
        return lanes, starts[lanes, None] + np.arange(access.size)

    def find_outputs(self) -> None:
        """What is left in global memory and surfaces. A value that was overwritten does not count."""
        counts: Counter[tuple[int, str, str]] = Counter()
        firsts: dict[tuple[int, str, str], int] = {}
        for address, (mark, line) in sorted(self._elsewhere.items()):
            if address >= 0:
                key = (mark, self._history.place(address).memory, line)
                counts[key] += 1
                firsts.setdefault(key, address)
        for origin in self._origins:
            own = [key for key in counts if key[0] & origin.mark]
            for store in dict.fromkeys(key[1:] for key in own):
                alike = [key for key in own if key[1:] == store]
                size, place = sum(counts[key] for key in alike), self._history.name_at(firsts[alike[0]])
                origin.stores.append(store)
                origin.outputs.append(f"{count_text(size, 'byte')} from {place}, stored on {store[1]}")


def _elsewhere(event: Event, access: Access, in_shared: NDArray[np.intp]) -> list[tuple[int, int]]:
    """The other lanes, each with its address. Local ones are made negative, and different for each thread."""
    offsets = access.addresses - WINDOWS["local"]
    own = offsets - (event.warp * LANES + LANE + 1) * WINDOW_SIZE
    keys = np.where((offsets >= 0) & (offsets < WINDOW_SIZE), own, access.addresses)
    lanes = np.setdiff1d(LANE[access.lanes], in_shared, assume_unique=True)
    return list(zip(lanes.tolist(), keys[lanes].tolist(), strict=True))


def find_undefined(history: History, suspects: Suspects) -> None:
    left_open = open_results(history, suspects.doubtful)
    if not (suspects.unwritten or left_open):
        return
    follower = _Follower(history, suspects, left_open)
    for event in _as_they_take_effect(history):
        follower.see(event)
    follower.memory.find_outputs()
    follower.origins.report()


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
    def __init__(self, history: History, suspects: Suspects, left_open: dict[int, int]) -> None:
        self._history, self._left_open = history, left_open
        self.origins = UndefinedReads(history)
        self.memory = MarkedMemory(history, self.origins, suspects)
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
        elif found or event.accesses or self._in_other_half(event) is not None:
            results = self._apply(event, found)
        if step.effects.undefined and event.entry in self._left_open:
            results = self._leave_open(event, step.effects.undefined, results)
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
            name = self._history.program.listing.variable_in(item) or item.name
            marks[lanes] = self.origins.add(event, self.origins.own, lanes, printable(name))
        return marks

    def _leave_open(self, event: Event, undefined: Undefined, results: list[Marks] | None) -> list[Marks]:
        """Mark the results of the lanes for which the language defines none."""
        lanes = lanes_in(self._left_open[event.entry])
        marks = no_marks(1)
        marks[lanes] = self.origins.add(event, RESULT, lanes, f"{undefined.what}, so the result is undefined")
        return [each | marks for each in results] if results else [marks] * len(event.step.results)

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
            is_a_branch = event.step.kind is Kind.BRANCH and self._history.conventions.cites_source
            self.origins.decide(event, guard[lanes], "the branch" if is_a_branch else "the guard")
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
        if (other := self._in_other_half(event)) is not None:
            sources["other", 0] = other
        results = None
        if found or sources:
            run = TracedExecution(self._history.player, event.entry)
            for name, (items, _) in run.sources.items():
                if not (effects.reads_other_half and name == "other"):
                    sources |= {(name, number): found[item] for number, item in enumerate(items) if item in found}
            if effects.image is not None and effects.writes:
                self.origins.reach_surface(event, _by_lane(sources.values())[event.lanes])
                return None
            controls = {
                *effects.controls,
                *(name for name, each in run.operands.items() if each.passing is Passing.ADDRESS),
            }
            doubt = _by_lane(marks for (name, _), marks in sources.items() if name in controls)
            if event.accesses:
                self.origins.decide(event, doubt[event.lanes], "an address", is_an_address=True)
            targets = spread(run, sources)
            places = ((name, number) for name, (items, _) in run.results.items() for number in range(len(items)))
            results = [targets.get(place, 0) | doubt for place in places]
        for number, access in enumerate(event.accesses):
            if access.writes:
                self.memory.store(event, access, targets.get((MEMORY, number)))
        return results

    def _in_other_half(self, event: Event) -> Marks | None:
        """The marks of what it reads there, if it has any."""
        if not event.step.effects.reads_other_half or event.warp ^ 1 >= len(self._marks):
            return None
        operand = TracedExecution(self._history.player, event.entry).sources.get("other")
        return self._marks[event.warp ^ 1].get(operand.items[0]) if operand else None

    def _overwrites_sums(self, event: Event) -> bool:
        """Whether it is a product in place that does not read what its results held."""
        if not (event.step.form and event.step.form.operation.in_place):
            return False
        product = TracedExecution(self._history.player, event.entry).product
        return product is not None and not product.adds


def _by_lane(marks: Iterable[Marks]) -> Marks:
    return union(np.hstack([no_marks(1), *marks]))
