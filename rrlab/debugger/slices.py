"""Which steps decide the addresses of a step, and whether it runs."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from rrlab.debugger.names import sources_of
from rrlab.debugger.trace import Trace
from rrlab.machine.effects import Passing
from rrlab.machine.program import Step
from rrlab.machine.registers import Label, Register
from rrlab.machine.state import JUMPS, Kind

_PER_LINE = 0.85  # how suspicion fades
_THROUGH_MEMORY = _THROUGH_CONTROL = 0.6
_LEAST = 0.01


class Slices:
    """`lines` has, for each row, what tells its line of source from others."""

    def __init__(self, trace: Trace, lines: Sequence[Hashable]) -> None:
        self._trace, self._steps, self._lines = trace, trace.program.steps, lines

    def of_address(self, row: int) -> list[int]:
        """The rows that make a step's addresses, the lanes that it reads from, and what it selects by."""
        step = self._steps[row]
        if step.form is None:
            return []
        names = {each.name for each in step.form.operands if each.passing is Passing.ADDRESS} | {*step.effects.controls}
        operands = sources_of(step).items()
        return self._writers(item for name, each in operands for item in each.items if name in names or item.width == 1)

    def of_condition(self, row: int) -> list[int]:
        """The rows that decide whether a step runs, or whether another overwrites its result."""
        step = self._steps[row]
        rivals = [each for each in self._writers(step.results) if each != row]
        own = [*self._writers([step.predicate]), *self.deciding(row)]
        return own + [each for rival in rivals[:8] for each in self.deciding(rival)]

    def deciding(self, row: int) -> Sequence[int]:
        """The branches on which a row depends directly."""
        return self._deciders.get(self._leaders[row], ())

    def sources(self, row: int) -> list[int]:
        """The rows that write what a row reads."""
        return self._writers(self._steps[row].sources)

    def users(self, row: int) -> list[int]:
        return [user for result in self._steps[row].results for user in self._readers.get(result, ())]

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
            ways = [(self._writers([*step.sources, step.predicate]), 1.0), (self.deciding(row), _THROUGH_CONTROL)]
            if step.effects.reads and step.effects.space in ("shared", "local"):
                ways.append((self._stores[step.effects.space], _THROUGH_MEMORY))
            for rows, share in ways:
                for each in rows:
                    fading = 1.0 if self._lines[each] == self._lines[row] else _PER_LINE
                    heapq.heappush(pending, (negative * share * fading, each))
        return found

    def _writers(self, items: Iterable[object]) -> list[int]:
        return [row for item in items if isinstance(item, Register) for row in self._trace.rows_writing(item)]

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
        exits = {leader: self._successors(self._steps[row], row, end) for leader, row in lasts.items()}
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

    def _successors(self, step: Step, row: int, end: int) -> list[int]:
        if step.kind not in JUMPS:
            return [row + 1]
        labels = [each for each in (step.target, *step.sources) if isinstance(each, Label)]
        targets = [end] if step.kind is Kind.EXIT else [self._labels[each] for each in labels]
        return [*targets, row + 1] if step.guard or not targets else targets
