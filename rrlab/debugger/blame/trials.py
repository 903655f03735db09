"""Run a few blocks of the port again and again, each time with a small change, and see which elements come right."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Spans
from rrlab.debugger.blame.symptoms import Outputs, Watch
from rrlab.debugger.cells import Held
from rrlab.machine.assemble import Executable, assemble, handler_of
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
_PATIENCE = 64
_GOES_ON = (Pause.FIRST_STRAY, Pause.LOG_FULL, Pause.PRINT)
_STEPS_PER_PRODUCT = 200  # what a matrix product costs, in plain steps


class Derived(NamedTuple):
    """A source that another step makes just before."""

    form: Form
    sources: tuple[Register | Constant, ...]


class Change(NamedTuple):
    """Of one step: other sources by their positions, another form, or another guard."""

    step: Step
    sources: Mapping[int, Item | Derived] = {}
    form: Form | None = None
    guard: Register | Not | bool | None = None


class TrialResult(NamedTuple):
    wrong: NDArray[np.bool_]  # of the watched elements
    is_stray: bool  # an access was out of range
    written: list[NDArray[np.void]]  # the write log


class Bench:
    """A machine on memory of its own, which is as before the launch at the start of every trial.

    `cost` counts the steps of all trials. Unlike time, that makes a search come out the same on every machine.
    """

    def __init__(self, setup: Setup, executable: Executable, outputs: Outputs) -> None:
        launch, program = setup.launch, executable.program
        self._executable, self._outputs = executable, outputs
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
        self._products = np.array(program.rows_where(lambda effects: effects.product), np.intp)
        self._areas = list(zip(self._memory.writable(), self._start.writable(), strict=True))
        self.cost = self.steps = 0  # the latter of the last trial

    def watch(self, written: Sequence[NDArray[np.void]], others: Mapping[str, Spans]) -> Watch:
        """The elements in a write log, and some others."""
        return self._outputs.watch(self._memory, self._memory.writes(list(written)), others)

    def trial(self, blocks: NDArray[np.int64], watch: Watch | None, most_steps: int) -> TrialResult | None:
        """None if the blocks fault, or do not finish."""
        with self._started(blocks) as log:
            if self._advance(blocks, most_steps, log) != Pause.FINISHED:
                return None
            return TrialResult(watch.wrong() if watch else np.zeros(0, np.bool_), bool(self._machine.strays.any()), log)

    def trial_with_values(
        self, block: int, watch: Watch, values: Iterable[tuple[Held, int]], steps: int
    ) -> TrialResult | None:
        """Put other bits in registers on the way. The times are those of a trace of the same Executable."""
        blocks = np.array([block], np.int64)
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
            return TrialResult(watch.wrong(), bool(self._machine.strays.any()), log)

    @contextmanager
    def _started(self, blocks: NDArray[np.int64]) -> Iterator[list[NDArray[np.void]]]:
        machine = self._machine
        log: list[NDArray[np.void]] = []
        self._queue[:], self._state["number"], self.steps = (0, len(blocks)), -1, 0
        machine.strays[:] = machine.runs[self._products] = 0
        self._memory.lock[:] = 0
        try:
            yield log
        finally:
            self.cost += self.steps + _STEPS_PER_PRODUCT * int(machine.runs[self._products].sum())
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
            self.steps += steps - int(state["budget"])
            steps = int(state["budget"])
            if pause not in _GOES_ON:
                return pause


class EditingBench(Bench):
    """Before each of some steps it has a spare one, which does nothing until a change needs it."""

    def __init__(self, setup: Setup, program: Program, steps: Iterable[Step], outputs: Outputs) -> None:
        taken = {item for step in program.steps for item in step.sources if isinstance(item, Constant)}
        self._scratch = {width: Register("scratch", f"b{width}") for width in _WIDTHS}
        # Slots for new constants. A program that has all the values of a byte gets none for bytes.
        self._constants = {
            width: [each for bits in range(255, 127, -1) if (each := Constant(bits, width)) not in taken][:2]
            for width in _WIDTHS
        }
        never = Register("never", "pred")
        self._spares = {step: Step(Kind.COMPUTE, step.origin, never, (), [0] * 3, role=Role.FRAME) for step in steps}
        holder = Step(Kind.COMPUTE, program.steps[-1].origin, never, (), [*chain(*self._constants.values())])
        code: list[Step | Label] = []
        for item in program.code:
            code += [self._spares[item], item] if isinstance(item, Step) and item in self._spares else [item]
        spared = replace(program, code=[*code, holder], zeroed=[*program.zeroed, never, *self._scratch.values()])
        super().__init__(setup, assemble(spared, setup.profile, True), outputs)
        self._rows = {step: row for row, step in enumerate(self._executable.program.steps)}
        self._handlers: dict[Form, int] = {}

    @contextmanager
    def changed(self, changes: Sequence[Change]) -> Iterator[None]:
        rows, operands = self._machine.rows, self._machine.operands
        columns = {name: rows[name] for name in ("handler", "guard", "flip", "operands")}
        undo: list[tuple[NDArray[Any], int, Any]] = []
        filled: dict[Constant, int] = {}

        def put(array: NDArray[Any], at: int, value: int) -> None:
            undo.append((array, at, array[at]))
            array[at] = value

        def guard(row: int, by: Register | Not | bool | None) -> None:
            predicate = by.predicate if isinstance(by, Not) else by
            put(columns["guard"], row, self._slot(predicate, filled) if isinstance(predicate, Register) else ALWAYS)
            put(columns["flip"], row, ALL_LANES if by is False or isinstance(by, Not) else 0)

        try:
            for step, sources, form, new_guard in changes:
                row = self._rows[step]
                for position, source in sources.items():
                    if isinstance(source, Derived):
                        spare, scratch = self._rows[self._spares[step]], self._scratch[source.sources[0].width]
                        for at, item in enumerate((scratch, *source.sources), columns["operands"][spare]):
                            put(operands, at, self._slot(item, filled))
                        put(columns["handler"], spare, self._handler(source.form))
                        guard(spare, True)
                        source = scratch
                    put(operands, columns["operands"][row] + len(step.results) + position, self._slot(source, filled))
                if form:
                    put(columns["handler"], row, self._handler(form))
                if new_guard is not None:
                    guard(row, new_guard)
            yield
        finally:
            for array, at, value in reversed(undo):
                array[at] = value

    def _handler(self, form: Form) -> int:
        if form not in self._handlers:
            self._handlers[form] = handler_of(form, self._executable.profile).address
        return self._handlers[form]

    def _slot(self, item: Item, filled: dict[Constant, int]) -> int:
        offsets = self._executable.slots.offsets
        if isinstance(item, int):
            return item
        assert not isinstance(item, Label)
        if isinstance(item, Register) or (item in offsets and item not in self._constants.get(item.width, ())):
            return offsets[item]
        if item not in filled:
            holder = self._constants[item.width][sum(each.width == item.width for each in filled)]
            filled[item] = start = offsets[holder]
            self._machine.registers.view(np.uint8)[:, start : start + LANES * item.size].view(f"u{item.size}")[:] = (
                item.bits
            )
        return filled[item]


@native_entry
def _restore(log: Any, position: int, now: Any, before: Any) -> None:
    for number in range(len(log)):
        start, stop = log[number].start - position, log[number].stop - position
        if start >= 0 and stop <= len(now):
            for at in range(start, stop):
                now[at] = before[at]
