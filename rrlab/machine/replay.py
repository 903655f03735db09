"""Run some or all blocks of a launch, and make a Result of the memory afterwards."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.executors import Executor
from rrlab.machine.clusters import Blocks, Clusters
from rrlab.machine.program import Program
from rrlab.machine.runtime.reads import CannotSplit
from rrlab.machine.runtime.repeatability import (
    approximation_notes,
    reduction_rows,
    repeatability_notes,
    signalling_rows,
)
from rrlab.machine.runtime.splitting import run_apart
from rrlab.machine.runtime.workers import Run
from rrlab.machine.runtime.writes import MOST_OWNERS, RangeLog, ThriftyLog, WriteLog
from rrlab.machine.setup import Setup, announce_compiling
from rrlab.machine.state import JUMPS, LANES
from rrlab.model.contents import Bytes
from rrlab.model.memory import Lookup, block_numbers
from rrlab.progress import announce, progress_bar, shielded


class Replay(Result):
    """A Result of the interpreter.

    - `printed`: the output of printf, in block order.
    - `statements`: how many a block ran, not counting branches, with its warps in step.
    """

    printed: str
    statements: int
    stray_blocks: list[int]  # for each instruction that went out of range, the first block in which it did


def run_replay(setup: Setup, blocks: Iterable[Sequence[int]] | None, shown: bool, executor: Executor | None) -> Replay:
    """With `shown`, compiling is announced and a long run has a bar."""
    launch, profile = setup.launch, setup.profile
    executable = setup.executable()
    program = executable.program
    clusters = Clusters.of(program, launch)
    asked = None if blocks is None else block_numbers(launch.grid, blocks)
    numbers = None if asked is None else clusters.covering(asked)
    run_again = partial(_run_into, setup, numbers)
    is_repeatable = setup.threads in (None, 1) or len(signalling_rows(program)) == len(reduction_rows(program))
    log = ThriftyLog(run_again) if is_repeatable and math.prod(launch.grid) < MOST_OWNERS else RangeLog()
    run = Run(setup, executable, numbers, log, may_borrow=executor is None)
    totals, find_writes, may_race = None, log.writes, False
    if executor is not None and run.total > clusters.size:
        try:
            with progress_bar(launch.kernel, run.total, "block", shown) as report:
                totals, logged = run_apart(setup, program, run.memory, numbers, executor, report)
            find_writes = partial(run.memory.writes, logged)
        except CannotSplit as obstacle:
            if shown:
                announce(f"{launch.kernel} is not split among workers, and runs in this process: {obstacle}.")
    if totals is None:
        if shown:
            announce_compiling(executable)
        with progress_bar(launch.kernel, run.total, "block", shown) as report:
            run.execute(report)
        totals = run.totals()
        may_race = run.threads > 1 and isinstance(log, ThriftyLog) and log.may_be_shared()

    signals = [] if run.reductions else signalling_rows(program)
    notes = [
        *setup.code.notes,
        *run.memory.notes,
        *program.notes,
        *repeatability_notes(program, signals, totals.runs, run.threads, may_race),
    ]
    notes += [*totals.stray_notes(), *approximation_notes(program, totals.runs, profile)]
    if asked is not None and run.total > len(asked):
        notes.append(f"A cluster runs whole, so {run.total:,} blocks ran for the {len(asked):,} that were asked for.")
    if totals.printout.is_full:
        notes.append("The kernel printed more than a card's buffer holds, and the rest was dropped.")
    result = Replay(
        launch,
        Lookup("allocation", _Buffers(run)),
        run.memory.images.surfaces(),
        origin="replay",
        numerics=profile.name,
        fuse=setup.fuse,
        blocks=None if numbers is None or len(numbers) == math.prod(launch.grid) else numbers,
        writes=shielded(find_writes),
        notes=notes,
    )
    result.stray_blocks = [block for block, _ in totals.first_strays.values()]
    result.printed = totals.printout.text()
    result.statements = _statements_per_block(program, totals.runs, run.total, launch)
    return result


def _run_into(setup: Setup, blocks: Blocks | None, log: WriteLog) -> None:
    Run(setup, setup.executable(), blocks, log, may_borrow=True).execute(lambda _: None)


class _Buffers(Mapping[int, Bytes]):
    """They are the Result's own, so one that was borrowed is copied when it is first asked for."""

    def __init__(self, run: Run) -> None:
        self._buffers, self._borrowed = dict(run.memory.buffers), set(run.borrowed)

    def __getitem__(self, key: int) -> Bytes:
        if key in self._borrowed:
            self._buffers[key] = self._buffers[key].copy()
            self._borrowed.discard(key)
        return self._buffers[key]

    def __contains__(self, key: object) -> bool:
        return key in self._buffers

    def __iter__(self) -> Iterator[int]:
        return iter(self._buffers)

    def __len__(self) -> int:
        return len(self._buffers)


def _statements_per_block(program: Program, runs: NDArray[np.int64], blocks: int, launch: Launch) -> int:
    """A statement counts as often as the average warp ran it, rounded up."""
    warps = blocks * -(-math.prod(launch.block) // LANES)
    return int((-(-runs[_last_rows(program)] // warps)).sum())


@lru_cache(maxsize=32)
def _last_rows(program: Program) -> NDArray[np.intp]:
    """Of each instruction."""
    last_rows = {step.origin: row for row, step in enumerate(program.steps) if step.kind not in JUMPS}
    return np.array(list(last_rows.values()), np.intp)
