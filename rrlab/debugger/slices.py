"""Which steps make the operands and addresses of a step, and decide whether it runs."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from rrlab.debugger.masks import LaneMasks
from rrlab.debugger.names import sources_of
from rrlab.debugger.trace import Trace
from rrlab.machine.effects import Passing
from rrlab.machine.registers import Label, Register
from rrlab.machine.state import JUMPS, Kind

_PER_LINE = 0.85  # how suspicion fades
_THROUGH_MEMORY = _THROUGH_CONTROL = 0.6
_LEAST = 0.01
_FEW_WRITERS = 4  # a register with more is one that a compiler uses for one thing after another
_MOST_PARTIAL_WRITES = 16  # to look back through for the lanes of one read


class Slices:
    """`lines` has, for each row, what tells its line of source from others."""

    def __init__(self, trace: Trace, lines: Sequence[Hashable]) -> None:
        self._trace, self._steps, self._lines = trace, trace.program.steps, lines
        self._mask = trace.program.lane_mask
        self._flows: dict[Register, dict[int, list[int]]] = {}
        self._users: dict[Register, dict[int, list[int]]] = {}

    @cached_property
    def masks(self) -> LaneMasks:
        program = self._trace.program
        return LaneMasks(program, self._labels[program.start], self._successors)

    def of_address(self, row: int) -> list[int]:
        """The rows that make a step's addresses, the lanes that it reads from, and what it selects by."""
        step = self._steps[row]
        if step.form is None:
            return []
        names = {each.name for each in step.form.operands if each.passing is Passing.ADDRESS} | {*step.effects.controls}
        items = ((name, item) for name, each in sources_of(step).items() for item in each.items)
        return self._writers(row, (item for name, item in items if name in names or item.width == 1))

    def of_condition(self, row: int) -> list[int]:
        """The rows that decide whether a step runs, or whether another overwrites its result."""
        step = self._steps[row]
        writers = (each for user in self.users(row)[:8] for each in self._writers(user, step.results))
        rivals = [each for each in dict.fromkeys(writers) if each != row]
        own = [*self._writers(row, [step.predicate]), *self.deciding(row)]
        return own + [each for rival in rivals[:8] for each in self._controlling(rival)]

    def deciding(self, row: int) -> Sequence[int]:
        """The branches on which a row depends directly."""
        return self._deciders.get(self._leaders[row], ())

    def sources(self, row: int) -> list[int]:
        """The rows that write what a row reads."""
        return self._writers(row, self._steps[row].sources)

    def users(self, row: int) -> list[int]:
        """The rows that read what a row writes."""
        return [user for result in self._steps[row].results for user in self._users_of(result).get(row, ())]

    def writers(self, row: int, register: Register) -> Sequence[int]:
        """The rows whose results a row may find in a register. Of one that is reused, those that it did find."""
        writers = self._trace.rows_writing(register)
        if len(writers) <= (1 if self._mask else _FEW_WRITERS):
            return writers
        if register not in self._flows:
            self._flows[register] = self._seen_flow(register)
        return self._flows[register].get(row) or writers[: bisect_left(writers, row)][-1:]

    def guarding(self, row: int) -> list[int]:
        """All the branches and the conditions of the lane mask under which a row runs."""
        branches = [outer for _, outer in self.enclosing(row)]
        return [*branches, *(self.masks.conditions(row, self._mask) or ())]

    def enclosing(self, row: int) -> list[tuple[int, int]]:
        """All the branches on which a row depends, the nearest first, each after a row that it decides directly."""
        found, seen = [(row, row)], {row}
        for _, inner in found:
            fresh = [each for each in self.deciding(inner) if each not in seen]
            seen.update(fresh)
            found += [(inner, each) for each in fresh]
        return found[1:]

    def operands_behind(self, rows: Iterable[int]) -> set[int]:
        """Those rows, and all whose results reach them through registers."""
        found = set(pending := list(rows))
        while pending:
            fresh = set(self.sources(pending.pop())) - found
            found |= fresh
            pending += fresh
        return found

    def spread(self, starts: Iterable[int]) -> dict[int, float]:
        """Those rows and all that lead to them, each with a weight that falls with its distance."""
        found: dict[int, float] = {}
        pending = [(-1.0, row) for row in set(starts)]
        heapq.heapify(pending)
        while pending:
            negative, row = heapq.heappop(pending)
            if row in found or -negative < _LEAST:
                continue
            found[row], step = -negative, self._steps[row]
            operands = [*step.sources, None if step.predicate is self._mask else step.predicate]
            ways = [(self._writers(row, operands), 1.0), (self._controlling(row), _THROUGH_CONTROL)]
            if step.effects.reads and step.effects.space in ("shared", "local"):
                ways.append((self._stores[step.effects.space], _THROUGH_MEMORY))
            for rows, share in ways:
                for each in rows:
                    fading = 1.0 if self._lines[each] == self._lines[row] else _PER_LINE
                    heapq.heappush(pending, (negative * share * fading, each))
        return found

    def _controlling(self, row: int) -> list[int]:
        return [*self.deciding(row), *(self.masks.innermost(row, self._mask) or ())]

    def _writers(self, row: int, items: Iterable[object]) -> list[int]:
        """For a lane mask, the rows of its conditions."""
        found: list[int] = []
        for register in (each for each in items if isinstance(each, Register)):
            conditions = self.masks.innermost(row, register)
            found += self.writers(row, register) if conditions is None else conditions
        return found

    def _users_of(self, register: Register) -> dict[int, list[int]]:
        """By the row that writes it."""
        if register not in self._users:
            self._users[register] = users = defaultdict[int, list[int]](list)
            for user in dict.fromkeys(self._readers.get(register, ())):
                for writer in self.writers(user, register):
                    users[writer].append(user)
        return self._users[register]

    def _seen_flow(self, register: Register) -> dict[int, list[int]]:
        """For each row that read a register in this block, the rows that had set it for some of the lanes."""
        trace, count, readers = self._trace, len(self._steps), self._readers.get(register, ())
        rows, active, warps = (trace.entries[name] for name in ("row", "active", "warp"))
        all_reads = np.concatenate([np.zeros(0, np.int64), *map(trace.entries_of_row, readers)])
        pairs: set[int] = set()
        for warp in np.unique(warps[all_reads]).tolist():
            reads, writes = all_reads[warps[all_reads] == warp], trace.writes_to(register, warp)
            lanes = trace.entries["mask" if register.width == 1 else "active"][reads]
            at = writes.searchsorted(reads) - 1
            for _ in range(_MOST_PARTIAL_WRITES):
                if not (is_open := (at >= 0) & (lanes != 0)).any():
                    break
                reads, lanes, at = reads[is_open], lanes[is_open], at[is_open]
                both = rows[reads].astype(np.int64) * count + rows[writes[at]]
                pairs.update(np.unique(both[lanes & active[writes[at]] != 0]).tolist())
                lanes, at = lanes & ~active[writes[at]], at - 1
        flow = defaultdict(list)
        for pair in sorted(pairs):
            flow[pair // count].append(pair % count)
        return flow

    @cached_property
    def _readers(self) -> dict[object, list[int]]:
        rows: dict[object, list[int]] = defaultdict(list)
        for row, step in enumerate(self._steps):
            for item in (*step.sources, step.predicate):
                rows[item].append(row)
        return rows

    @cached_property
    def _stores(self) -> dict[str | None, list[int]]:
        rows = defaultdict(list)
        for row, step in enumerate(self._steps):
            if step.effects.writes:
                rows[step.effects.space].append(row)
        return rows

    @cached_property
    def _labels(self) -> dict[Label, int]:
        labels = [(at, each) for at, each in enumerate(self._trace.program.code) if isinstance(each, Label)]
        return {label: at - before for before, (at, label) in enumerate(labels)}

    @cached_property
    def _leaders(self) -> list[int]:
        """For each row, the first of its basic block."""
        starts, leaders = set(self._labels.values()), [0]
        for row, step in enumerate(self._steps[:-1], 1):
            leaders.append(row if row in starts or step.kind in JUMPS else leaders[-1])
        return leaders

    @cached_property
    def _deciders(self) -> dict[int, list[int]]:
        """A block depends on a branch if one way out of that must lead to it, and not all do."""
        end = len(self._steps)
        lasts = {leader: row for row, leader in enumerate(self._leaders)}
        bits = {leader: 1 << number for number, leader in enumerate([*lasts, end])}
        exits = {leader: self._successors(row) for leader, row in lasts.items()}
        after = dict.fromkeys(lasts, 2 * bits[end] - 1) | {end: bits[end]}  # the post-dominators, as bits
        is_changing = True
        while is_changing:
            is_changing = False
            for leader in reversed(lasts):
                common = -1
                for each in exits[leader]:
                    common &= after[each]
                is_changing |= after[leader] != common | bits[leader]
                after[leader] = common | bits[leader]
        deciders, leaders = defaultdict(list), list(bits)
        for leader, row in lasts.items():
            dependent = 0
            for each in exits[leader]:
                dependent |= after[each] & ~(after[leader] & ~bits[leader])
            while dependent:
                deciders[leaders[(number := dependent.bit_length() - 1)]].append(row)
                dependent ^= 1 << number
        return deciders

    def _successors(self, row: int) -> list[int]:
        step, end = self._steps[row], len(self._steps)
        if step.kind not in JUMPS:
            return [row + 1]
        labels = [each for each in (step.target, *step.sources) if isinstance(each, Label)]
        targets = [end] if step.kind is Kind.EXIT else [self._labels[each] for each in labels]
        return [*targets, row + 1] if step.guard or not targets else targets
