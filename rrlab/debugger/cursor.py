"""A position in a recorded block, its breakpoints, and the searches that move it."""

from collections.abc import Callable, Iterable, Iterator, MutableSet
from numbers import Integral
from typing import TypeAlias

import numpy as np

from rrlab.debugger.lines import SourceLines
from rrlab.debugger.names import results_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import Indices, Trace, lane_flags
from rrlab.errors import Error
from rrlab.machine.program import Origin, Step
from rrlab.machine.state import ALL_LANES, LANES
from rrlab.options import as_list

Line: TypeAlias = int | str  # of the listing, or of a source file, as in "port.comp:19"


class Breakpoints(MutableSet[Line]):
    def __init__(self, source: SourceLines) -> None:
        self._source = source
        self._lines: frozenset[Line] = frozenset()
        self.listeners: list[Callable[[], object]] = []

    def replace(self, lines: Iterable[Line]) -> None:
        wanted = as_list(lines)
        if not all(isinstance(line, Integral) or (isinstance(line, str) and ":" in line) for line in wanted):
            raise Error(
                f"A breakpoint is the number of a line of the listing, and these are {wanted!r}. "
                'A line of source is written as "port.comp:19".'
            )
        chosen = frozenset(self._source.checked(line) if isinstance(line, str) else int(line) for line in wanted)
        if self._lines != chosen:
            self._lines = chosen
            for listener in list(self.listeners):
                listener()

    def add(self, value: Line) -> None:
        self.update([value])

    def update(self, lines: Iterable[Line]) -> None:
        self.replace([*self._lines, *as_list(lines)])

    def discard(self, value: Line) -> None:
        self.replace(self._lines - {value})

    def __contains__(self, line: object) -> bool:
        return line in self._lines

    def __iter__(self) -> Iterator[Line]:
        return iter(sorted(self._lines, key=lambda line: (isinstance(line, str), line)))

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return repr(set(self._lines))

    @classmethod
    def _from_iterable(cls, lines: Iterable[Line]) -> set[Line]:  # type: ignore[override]
        """What `|` and the other operators make."""
        return set(lines)


class Cursor:
    """It stands before `step`. At the end, `entries` and what follows from them are those of the last step.

    It is on one block of the cluster, that of `rank`. Searches stay there, and `goto` takes the block of its step.
    """

    def __init__(self, player: Player) -> None:
        self.player, self.trace, self.step = player, player.trace, 0
        self.steps = len(self.trace.starts) - 1
        self.breakpoints = Breakpoints(player.lines)
        self.listeners: list[Callable[[], object]] = []  # called after each move
        self.rank = player.blocks.index(player.number)
        self.step = self.first_step

    @property
    def own_steps(self) -> Indices:
        return self.player.steps_by_rank[self.rank]

    @property
    def first_step(self) -> int:
        """The end, for a block whose cluster stopped before it ran."""
        return int(self.own_steps[0]) if len(self.own_steps) else self.steps

    @property
    def previous_step(self) -> int | None:
        position = int(self.own_steps.searchsorted(self.step))
        return int(self.own_steps[position - 1]) if position else None

    @property
    def first_thread(self) -> int:
        return self.player.first_thread(self.rank)

    @property
    def time(self) -> int:
        return int(self.trace.starts[self.step])

    @property
    def entries(self) -> range:
        if self.step < self.steps:
            return self.trace.entries_of_step(self.step)
        return self.trace.entries_of_step(int(self.own_steps[-1]) if len(self.own_steps) else self.steps - 1)

    @property
    def origin(self) -> Origin:
        return self.trace.step_of(self.entries[0]).origin

    @property
    def mask(self) -> int:
        return int(self.trace.entries["active"][self.entries[-1]])

    @property
    def is_whole_warp(self) -> bool:
        return self.mask == ALL_LANES

    def goto(self, step: int) -> None:
        if not isinstance(step, Integral) or not -self.steps <= step <= self.steps:
            raise Error(f"There is no step {step!r}: the block has {self.steps:,}.")
        self._place(int(step + self.steps if step < 0 else step))
        for listener in list(self.listeners):
            listener()

    def move(self, count: int) -> None:
        """By some steps of its own block, and no further than its start or the end."""
        own = self.own_steps
        position = max(int(own.searchsorted(self.step)) + count, 0)
        self.goto(int(own[position]) if position < len(own) else self.steps)

    def search(
        self,
        steps: Indices,
        holds: Callable[[], object],
        *,
        backwards: bool = False,
        including_this: bool = False,
        in_any_block: bool = False,
    ) -> bool:
        """Go to the next of `steps` at which something holds, or stay. Listeners hear only of where it ends."""
        start, rank, found = self.step, self.rank, None
        if not in_any_block and self.player.clusters.size > 1:
            steps = np.intersect1d(steps, self.own_steps)
        ahead = steps[steps < start][::-1] if backwards else steps[steps > start - including_this]
        try:
            for step in ahead.tolist():
                self._place(step)
                if holds():
                    found = self.step
                    break
        finally:
            self.step, self.rank = start, rank
        if found is not None:
            self.goto(found)
        return found is not None

    def _place(self, step: int) -> None:
        self.step = step
        if step < self.steps:
            self.rank = self.trace.warp_of(self.time) // self.player.clusters.warps


def steps_with(trace: Trace, holds: Callable[[Step], object], thread: int | None = None) -> Indices:
    """Those in which some lane, or that thread, runs a row of which something holds."""
    rows = np.array([bool(holds(step)) for step in trace.program.steps])
    entries = np.flatnonzero(rows[trace.entries["row"]] & (trace.entries["active"] != 0))
    return _steps_of(trace, entries if thread is None else entries[trace.involves(entries, thread)])


def matching_steps(
    player: Player, line: Line | Iterable[Line] | None, opcode: str | None, address: int | None, thread: int | None
) -> Indices:
    """Of a line of source, with nothing else to look for, only the steps that come to it."""
    is_opcode = isinstance(line, str) and ":" not in line
    if not isinstance(opcode, str | None) or not isinstance(line, Integral | Iterable | None) or is_opcode:
        raise Error(
            'run_to takes line= as a number and opcode= as text, such as run_to(opcode="mma"). '
            'A line of source is written as "port.comp:19".'
        )
    trace = player.trace
    steps = steps_with(trace, lambda step: not opcode or step.origin.matches(opcode), thread)
    if line is not None:
        lines = {each if isinstance(each, str) else player.lines.statement_at(each) for each in as_list(line)}
        on_place = player.lines.steps_on if opcode or address is not None else player.lines.arrivals
        on_lines = [steps_with(trace, lambda step: step.origin.line in lines, thread)]
        on_lines += [on_place(each, thread) for each in lines if isinstance(each, str)]
        chosen = np.unique(np.concatenate(on_lines))
        steps = np.intersect1d(steps, chosen) if opcode else chosen
    if address is None:
        return steps
    stores = [each for each in trace.stores_to(address, thread or 0) if thread in (None, trace.thread_of(*each))]
    return np.intersect1d(steps, _steps_of(trace, trace.accesses["entry"][[access for access, _ in stores]]))


def steps_making_floats(trace: Trace) -> Indices:
    """Moves are left out: they make nothing, or only a constant such as the -inf that a maximum starts from."""
    made = {form: _makes_floats(step) for form, step in {step.form: step for step in trace.program.steps}.items()}
    return steps_with(trace, lambda step: made[step.form])


def makes_nonfinite(player: Player, entries: range, infinities: bool) -> bool:
    record = player.trace.entries[entries[-1]]
    for items, element in results_of(player.trace.step_of(entries[-1])).values():
        for item in items if element.is_float else ():
            lanes = player.register(item, entries.stop)[record["warp"]].view(f"u{element.size}")
            found = lanes & element.sign_bit - 1 > (element.largest if infinities else element.infinity)
            if found.any() and found.reshape(LANES, -1)[lane_flags(record["active"])].any():
                return True
    return False


def _makes_floats(step: Step) -> bool:
    return not step.effects.only_moves and any(result.format.is_float for result in results_of(step).values())


def _steps_of(trace: Trace, entries: Indices) -> Indices:
    return np.unique(np.searchsorted(trace.starts, entries, side="right") - 1)
