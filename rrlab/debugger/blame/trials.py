"""Run a few blocks of the port again and again, each time with a small change, and see which elements come right."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Spans
from rrlab.debugger.blame import forms
from rrlab.debugger.blame.symptoms import ElementStates, Outputs, Watch
from rrlab.debugger.cells import Held
from rrlab.machine.assemble import Executable, assemble, handler_of
from rrlab.machine.clusters import Clusters
from rrlab.machine.program import Form, Item, Program, Role, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.runtime.block import build_machine, register_lanes
from rrlab.machine.runtime.image_table import ImageTable
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.scheduler import run_blocks
from rrlab.machine.setup import Setup
from rrlab.machine.state import ALL_LANES, ALWAYS, LANES, Kind, Pause
from rrlab.numerics.native import native_entry

_WIDTHS = (8, 16, 32, 64)
NEW_CONSTANTS = 16  # of each width, in one edit
_PATIENCE = 64
_GOES_ON = (Pause.FIRST_STRAY, Pause.LOG_FULL, Pause.PRINT)
_PER_PRODUCT, _PER_ACCESS, _PER_PAUSE = 200, 4, 3000  # what these cost, in plain steps


class Derived(NamedTuple):
    """What a spare step makes."""

    form: Form
    sources: Sequence["Item | Derived"]


class Change(NamedTuple):
    """Of one step: other sources by their positions, another form, guard or result, or a barrier before it.

    A step has one spare before it and one after, so one of the sources in a change may be derived.
    """

    step: Step
    sources: Mapping[int, Item | Derived] = {}
    form: Form | None = None
    guard: Register | Not | bool | None = None
    result: Derived | None = None
    waits: bool = False


class TrialResult:
    """`contents` are those of the watched elements, and `written` is the write log."""

    def __init__(self, watch: Watch | None, is_stray: bool, written: list[NDArray[np.void]]) -> None:
        self._watch, self.contents = watch, watch.contents() if watch else []
        self.is_stray, self.written = is_stray, written  # the former if an access was out of range

    @cached_property
    def reading(self) -> ElementStates:
        assert self._watch
        return self._watch.reading(self.contents)

    @cached_property
    def fingerprint(self) -> int:
        """Many edits have one and the same effect."""
        return hash((self.is_stray, *(each.tobytes() for each in self.contents)))


class Bench:
    """A machine on memory of its own, which is as before the launch at the start of every trial.

    `cost` counts the steps of all trials. Unlike time, that makes a search come out the same on every machine.
    """

    def __init__(self, setup: Setup, executable: Executable, outputs: Outputs) -> None:
        launch, program = setup.launch, executable.program
        self._executable, self._outputs, self._clusters = executable, outputs, Clusters.of(program, launch)
        self._memory, self._start = (
            Memory(launch, program.memory, ImageTable(launch, program, setup.profile)) for _ in range(2)
        )
        machine = build_machine(executable, launch, self._memory, tolerant=True)
        self._machine = machine._replace(rows=machine.rows.copy(), operands=machine.operands.copy())
        self._state: Any = machine.block[0]
        self._state["patience"] = _PATIENCE
        self._queue = np.zeros(2, np.int64)
        run_blocks(self._machine, self._queue, np.zeros(0, np.int64), 0, 0)
        self._run = run_blocks.get_overload(run_blocks.signatures[0])  # type: ignore[attr-defined]
        self._extra_costs = np.zeros(len(program.steps), np.int64)
        self._extra_costs[program.rows_where(lambda effects: effects.reads or effects.writes)] = _PER_ACCESS
        self._extra_costs[program.rows_where(lambda effects: effects.product)] = _PER_PRODUCT
        self._areas = list(zip(self._memory.writable(), self._start.writable(), strict=True))
        self.cost = 0

    def watch(self, written: Sequence[NDArray[np.void]], others: Mapping[str, Spans]) -> Watch:
        """The elements in a write log, and some others."""
        return self._outputs.watch(self._memory, self._memory.writes(list(written)), others)

    def trial(self, blocks: NDArray[np.int64], watch: Watch | None, most_steps: int) -> TrialResult | None:
        """None if the blocks fault, or do not finish."""
        blocks = np.asarray(self._clusters.firsts(blocks))
        with self._started(blocks) as log:
            if self._advance(blocks, most_steps, log) != Pause.FINISHED:
                return None
            return TrialResult(watch, bool(self._machine.strays.any()), log)

    def trial_with_values(
        self, block: int, watch: Watch, values: Iterable[tuple[Held, int]], steps: int
    ) -> TrialResult | None:
        """Put other bits in registers on the way. The times are those of a trace of the same Executable."""
        blocks = self._clusters.first_of([block])
        with self._started(blocks) as log:
            self._run(self._machine, self._queue, blocks, 0, 1)
            for cell, bits in sorted(values, key=lambda each: each[0].time):
                if self._advance(blocks, cell.time - int(self._state["steps"]), log) != Pause.OUT_OF_BUDGET:
                    return None
                lanes = register_lanes(self._machine, self._executable, cell.thread // LANES, cell.register)
                kept = int(lanes[cell.thread % LANES]) & ~((1 << cell.format.bits) - 1 << cell.bit)
                lanes[cell.thread % LANES] = kept | bits << cell.bit
            if self._advance(blocks, steps, log) != Pause.FINISHED:
                return None
            return TrialResult(watch, bool(self._machine.strays.any()), log)

    @contextmanager
    def _started(self, blocks: NDArray[np.int64]) -> Iterator[list[NDArray[np.void]]]:
        machine = self._machine
        log: list[NDArray[np.void]] = []
        self._queue[:], self._state["number"] = (0, len(blocks)), -1
        machine.strays[:] = machine.runs[:] = 0
        self._memory.lock[:] = 0
        try:
            yield log
        finally:
            self.cost += int(machine.runs @ self._extra_costs) + _PER_PAUSE * len(log)
            for (position, now), (_, before) in self._areas:
                if position < 0:
                    now[:] = before
                for part in log if position >= 0 else ():
                    _restore(part, position, now, before)

    def _advance(self, blocks: NDArray[np.int64], steps: int, log: list[NDArray[np.void]]) -> int:
        machine, state = self._machine, self._state
        while True:
            state["log_count"] = 0
            pause: int = self._run(machine, self._queue, blocks, steps, len(blocks))
            log.append(machine.log[: state["log_count"]].copy())
            self.cost += steps - int(state["budget"])
            steps = int(state["budget"])
            if pause not in _GOES_ON:
                return pause


class EditingBench(Bench):
    """Around each of some steps it has two spare ones, which do nothing until a change needs them.

    `kept` has further registers for changes to use, each with the step and the result that it is then a copy of.
    """

    def __init__(
        self,
        setup: Setup,
        program: Program,
        steps: Iterable[Step],
        kept: Mapping[Register, tuple[Step, Register]],
        outputs: Outputs,
    ) -> None:
        taken = {item for step in program.steps for item in step.sources if isinstance(item, Constant)}
        self._scratch = {width: Register("scratch", f"b{width}") for width in _WIDTHS}
        # Slots for new constants. A program that has all the values of a byte gets none for bytes.
        self._constants = {
            width: [each for bits in range(255, 127, -1) if (each := Constant(bits, width)) not in taken][
                : 2 * NEW_CONSTANTS
            ]
            for width in _WIDTHS
        }
        self._never = Register("never", "pred")

        def spare(step: Step, sources: Sequence[Item] = (0,) * 4) -> Step:
            return Step(Kind.COMPUTE, step.origin, self._never, (), sources, role=Role.FRAME)

        before = {step: spare(step) for step in steps}
        after = {step: spare(step) for step in before if len(step.results) == 1}
        copying = {copy: spare(step) for copy, (step, _) in kept.items()}
        following = defaultdict(list, {step: [each] for step, each in after.items()})
        for copy, (step, _) in kept.items():
            following[step].append(copying[copy])
        code: list[Step | Label] = []
        for item in program.code:
            code += [item] if isinstance(item, Label) else filter(None, [before.get(item), item, *following[item]])
        code.append(spare(program.steps[-1], [*chain(*self._constants.values())]))
        spared = replace(program, code=code, zeroed=[*program.zeroed, self._never, *self._scratch.values(), *kept])
        super().__init__(setup, assemble(spared, setup.profile, True), outputs)
        self._rows = {step: row for row, step in enumerate(self._executable.program.steps)}
        self._before, self._after = ({step: self._rows[each[step]] for step in each} for each in (before, after))
        self._kept = {copy: (self._rows[copying[copy]], *each) for copy, each in kept.items()}
        self._columns = {name: self._machine.rows[name] for name in ("handler", "guard", "flip", "kind")}
        self._first_operands: list[int] = self._machine.rows["operands"].tolist()
        self._handlers: dict[Form, int] = {}
        self._holders = {each for constants in self._constants.values() for each in constants}
        self._undo: list[tuple[NDArray[Any], int, Any]] = []
        self._filled: dict[Constant, int] = {}

    def has_run(self, step: Step) -> bool:
        """In the last trial."""
        return bool(self._machine.runs[self._rows[step]])

    @contextmanager
    def changed(self, changes: Sequence[Change]) -> Iterator[None]:
        try:
            for change in changes:
                self._apply(change)
            yield
        finally:
            for array, at, value in reversed(self._undo):
                array[at] = value
            self._undo, self._filled = [], {}

    def _apply(self, change: Change) -> None:
        step, row = change.step, self._rows[change.step]
        for position, source in change.sources.items():
            self._set_operands(row, [self._made_before(step, source)], len(step.results) + position)
        if change.form:
            self._put(self._columns["handler"], row, self._handler(change.form))
        if change.guard is not None:
            self._set_guard(row, change.guard)
        if change.result:
            sources = [self._made_before(step, each) for each in change.result.sources]
            self._start_spare(self._after[step], change.result.form, [*step.results, *sources], step.guard or True)
        if change.waits:
            self._set_operands(self._before[step], [Constant(0, 32), Constant(0, 32), self._never])
            self._put(self._columns["kind"], self._before[step], Kind.SYNC)
            self._set_guard(self._before[step], True)

    def _made_before(self, step: Step, source: Item | Derived) -> Item:
        if not isinstance(source, Derived):
            return source
        scratch = self._scratch[source.form.operands[0].widths[0]]
        self._start_spare(self._before[step], source.form, [scratch, *source.sources], True)  # type: ignore[list-item]
        return scratch

    def _start_spare(self, row: int, form: Form, items: Sequence[Item], guard: Register | Not | bool) -> None:
        self._set_operands(row, items)
        self._put(self._columns["handler"], row, self._handler(form))
        self._set_guard(row, guard)

    def _set_operands(self, row: int, items: Sequence[Item], first: int = 0) -> None:
        for at, item in enumerate(items, self._first_operands[row] + first):
            self._put(self._machine.operands, at, self._slot(item))

    def _set_guard(self, row: int, guard: Register | Not | bool) -> None:
        predicate = guard.predicate if isinstance(guard, Not) else guard
        self._put(self._columns["guard"], row, self._slot(predicate) if isinstance(predicate, Register) else ALWAYS)
        self._put(self._columns["flip"], row, ALL_LANES if guard is False or isinstance(guard, Not) else 0)

    def _put(self, array: NDArray[Any], at: int, value: int) -> None:
        self._undo.append((array, at, array[at]))
        array[at] = value

    def _handler(self, form: Form) -> int:
        if form not in self._handlers:
            self._handlers[form] = handler_of(form, self._executable.profile).address
        return self._handlers[form]

    def _slot(self, item: Item) -> int:
        offsets, filled = self._executable.slots.offsets, self._filled
        if isinstance(item, int):
            return item
        assert not isinstance(item, Label)
        if isinstance(item, Register) and item in self._kept:
            row, step, result = self._kept[item]
            self._start_spare(row, forms.move(item.width), [offsets[item], result], step.guard or True)
        if isinstance(item, Register) or (item in offsets and item not in self._holders):
            return offsets[item]
        if item not in filled:
            holder = self._constants[item.width][sum(each.width == item.width for each in filled)]
            filled[item] = start = offsets[holder]
            lanes = self._machine.registers.view(np.uint8)[:, start : start + LANES * item.size]
            lanes.view(f"u{item.size}")[:] = item.bits
        return filled[item]


@native_entry
def _restore(log: Any, position: int, now: Any, before: Any) -> None:
    for number in range(len(log)):
        start, stop = log[number].start - position, log[number].stop - position
        if start >= 0 and stop <= len(now):
            for at in range(start, stop):
                now[at] = before[at]
