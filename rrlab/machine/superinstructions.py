"""Compile hot sequences of steps as one handler each, from the meanings that their own handlers have.

A superinstruction runs only when all 32 lanes run all its steps, so it gives what those would. It finds its slots in
its operands, as any handler does, so the copies of a sequence in an unrolled kernel share their code. Compiling is put
off until it would have paid for itself, and a short replay never waits for it.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.assemble import Executable
from rrlab.machine.effects import Numbers, Passing
from rrlab.machine.emit import MemberStep, Superinstruction, emit_superinstruction
from rrlab.machine.optimiser.steps import registers_read
from rrlab.machine.program import Form, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import ALL_LANES, Kind

_LONGEST = 64  # steps. LLVM's time grows faster than the length

# What it costs to find the sequences and to compile one, in calls of a handler that could be saved.
_TO_FIND_FOR_A_STEP = 2_000
_TO_COMPILE, _TO_COMPILE_FOR_A_STEP = 2_000_000, 200_000


class RowTable(NamedTuple):
    """What a Machine runs."""

    rows: NDArray[np.void]
    operands: NDArray[np.int32]


class _Site(NamedTuple):
    row: int
    slots: list[int]


class _Candidates(NamedTuple):
    bodies: list[Superinstruction]
    numbers: Numbers  # for each site: its body, and its first row
    rows: Numbers
    lengths: Numbers  # for each body


class Superinstructions:
    """Those of one Executable. It remembers how often the rows have run, so that repeated replays get hot too."""

    def __init__(self, executable: Executable) -> None:
        self._executable, self._lock = executable, threading.Lock()
        self._past_runs = np.zeros(len(executable.program.steps), np.int64)
        self._lengths: dict[int, int] = {}  # by the first row
        self.table = RowTable(executable.rows, executable.operands)

    def remember(self, runs: Numbers) -> None:
        self._past_runs += runs

    def compile_one(self, expected_runs: NDArray[np.floating] | int = 0) -> bool:
        """The one that gains most, if any is worth it. `expected_runs` are those of a replay that is under way."""
        runs = self._past_runs + expected_runs
        if runs.sum() < _TO_COMPILE + _TO_FIND_FOR_A_STEP * len(runs):
            return False
        with self._lock:
            bodies, numbers, rows, lengths = self._candidates
            saved = (lengths - 1) * np.bincount(numbers, runs[rows], len(bodies))
            gains = saved - _TO_COMPILE - _TO_COMPILE_FOR_A_STEP * lengths
            if gains.max(initial=0) <= 0:
                return False
            best = int(gains.argmax())
            self._install(bodies[best], self._sites[bodies[best]])
            lengths[best] = 1  # so that it saves nothing more
        return True

    def all_runs(self, runs: Numbers, super_runs: Numbers) -> Numbers:
        """With those of the rows that superinstructions have stood for."""
        runs = runs.copy()
        for row in np.flatnonzero(super_runs).tolist():
            runs[row + 1 : row + self._lengths[row]] += super_runs[row]
        return runs

    def _install(self, body: Superinstruction, sites: list[_Site]) -> None:
        """In a new table, since other threads are running the old one."""
        address, length = emit_superinstruction(body, self._executable.profile).address, len(body.members)
        rows, operands = self.table.rows.copy(), self.table.operands.view(np.uint32)
        given = np.array([[length, address & 0xFFFFFFFF, address >> 32, *site.slots] for site in sites], np.uint32)
        firsts = [site.row for site in sites]
        rows["kind"][firsts] = Kind.SUPER
        rows["target"][firsts] = len(operands) + given.shape[1] * np.arange(len(sites))
        self._lengths |= dict.fromkeys(firsts, length)
        self.table = RowTable(rows, np.append(operands, given).view(np.int32))

    @functools.cached_property
    def _candidates(self) -> _Candidates:
        bodies = list(self._sites)
        sites = [(number, site.row) for number, copies in enumerate(self._sites.values()) for site in copies]
        numbers, rows = np.array(sites, np.int64).reshape(-1, 2).T
        return _Candidates(bodies, numbers, rows, np.array([len(each.members) for each in bodies], np.int64))

    @functools.cached_property
    def _sites(self) -> dict[Superinstruction, list[_Site]]:
        """The copies of each sequence."""
        steps, slots = self._executable.program.steps, self._executable.slots
        last_reads = {item: row for row, step in enumerate(steps) for item in registers_read(step)}
        found = defaultdict(list)
        for rows in _sequences(self._executable):
            own = [steps[row] for row in rows]
            results = {item for step in own for item in step.results}
            lasting = {each for each in results if slots.offsets[each] < slots.cleared.stop}
            members, items = _members(own, lasting | {each for each in results if last_reads.get(each, 0) > rows[-1]})
            branch, repeats_if = steps[min(rows[-1] + 1, len(steps) - 1)], None
            is_loop = branch.kind is Kind.BRANCH and self._executable.rows["target"][rows[-1] + 1] == rows[0]
            if is_loop and branch.predicate and branch.predicate in results and own[0].predicate not in results:
                repeats_if = items.index(branch.predicate), 0 if isinstance(branch.guard, Not) else ALL_LANES
            found[Superinstruction(members, repeats_if)].append(_Site(rows[0], [slots.offsets[each] for each in items]))
        return found


superinstructions_of = functools.lru_cache(maxsize=32)(Superinstructions)


def _members(steps: list[Step], needed: set[Register]) -> tuple[tuple[MemberStep, ...], list[Register | Constant]]:
    """Also returns the items that their numbers stand for. `needed` are the registers that are read afterwards."""
    items = [item for step in steps for item in (*step.sources, *step.results) if isinstance(item, Register | Constant)]
    numbers: dict[object, int] = {item: number for number, item in enumerate(dict.fromkeys(items))}
    members = []
    for step in reversed(steps):
        assert step.form
        kept = [each for each in step.results if each in needed]
        needed = needed.difference(kept)
        numbered = (tuple(numbers[item] for item in each) for each in (step.results, step.sources, kept))
        members.append(MemberStep(step.form, *numbered))
    return tuple(members[::-1]), list(dict.fromkeys(items))


def _sequences(executable: Executable) -> Iterator[list[int]]:
    """The rows of several steps in a line, of which the first has the only guard that any has."""
    steps, rows, row = executable.program.steps, list[int](), 0
    for item in (*executable.program.code, Label("end")):
        fits = isinstance(item, Step) and _only_computes(item)
        if rows and not (fits and len(rows) < _LONGEST and _goes_on(steps[rows[0]], steps[row - 1], steps[row])):
            if len(rows) > 1:
                yield rows
            rows = []
        if fits:
            rows.append(row)
        row += isinstance(item, Step)


def _goes_on(first: Step, last: Step, step: Step) -> bool:
    return step.guard in (None, first.guard) and first.predicate not in last.results


def _only_computes(step: Step) -> bool:
    has_slots = all(isinstance(each, Register | Constant) for each in step.sources)
    return step.kind is Kind.COMPUTE and step.form is not None and has_slots and _can_join(step.form)


@functools.cache
def _can_join(form: Form) -> bool:
    effects = form.operation.effects
    is_special = effects.reads_other_half or effects.product or effects.order
    takes_values = all(each.passing is not Passing.ADDRESS for each in form.operands)
    return takes_values and not is_special and form.operation.needs_only_registers
