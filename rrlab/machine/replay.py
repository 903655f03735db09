"""Run some or all blocks of a launch, and make a Result of the memory afterwards."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.executors import Executor
from rrlab.machine.program import Program
from rrlab.machine.runtime.logs import CannotSplit
from rrlab.machine.runtime.repeatability import approximation_notes, repeatability_notes
from rrlab.machine.runtime.splitting import run_apart
from rrlab.machine.runtime.workers import Run
from rrlab.machine.setup import Setup, announce_compiling
from rrlab.machine.state import JUMPS, LANES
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
    numbers = None if blocks is None else block_numbers(launch.grid, blocks)
    run = Run(setup, executable, numbers)
    totals = None
    if executor is not None and run.total > 1:
        chosen = range(run.total) if numbers is None else numbers
        try:
            with progress_bar(launch.kernel, run.total, "block", shown) as report:
                totals = run_apart(setup, program, run.memory, chosen, executor, report)
        except CannotSplit as obstacle:
            if shown:
                announce(f"{launch.kernel} is not split among workers, and runs in this process: {obstacle}.")
    if totals is None:
        if shown:
            announce_compiling(executable)
        with progress_bar(launch.kernel, run.total, "block", shown) as report:
            run.execute(report)
        totals = run.totals()

    notes = [
        *setup.code.notes,
        *run.memory.notes,
        *program.notes,
        *repeatability_notes(program, totals.runs, run.threads),
    ]
    notes += [*totals.stray_notes(), *approximation_notes(program, totals.runs, profile)]
    if totals.printout.is_full:
        notes.append("The kernel printed more than a card's buffer holds, and the rest was dropped.")
    result = Replay(
        launch,
        Lookup("allocation", run.memory.buffers),
        run.memory.images.surfaces(),
        origin="replay",
        numerics=profile.name,
        fuse=setup.fuse,
        blocks=None if numbers is None or len(numbers) == math.prod(launch.grid) else numbers,
        writes=shielded(lambda: run.memory.writes(totals.logged)),
        notes=notes,
    )
    result.stray_blocks = [block for block, _ in totals.first_strays.values()]
    result.printed = totals.printout.text()
    result.statements = _statements_per_block(program, totals.runs, run.total, launch)
    return result


def _statements_per_block(program: Program, runs: NDArray[np.int64], blocks: int, launch: Launch) -> int:
    """A statement counts as often as the average warp ran it, rounded up."""
    warps = blocks * -(-math.prod(launch.block) // LANES)
    last_rows = {step.origin: row for row, step in enumerate(program.steps) if step.kind not in JUMPS}
    return int((-(-runs[list(last_rows.values())] // warps)).sum())
