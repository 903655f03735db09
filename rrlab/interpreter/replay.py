"""`replay`: run a launch's PTX on the CPU."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.calls import remembered
from rrlab.capture.geometry import block_numbers
from rrlab.capture.launch import Launch
from rrlab.capture.lookup import Lookup
from rrlab.capture.result import Result
from rrlab.capture.samplers import Samplers
from rrlab.executors import Executor, check_executor
from rrlab.interpreter.compiler.assemble import Program
from rrlab.interpreter.repeatability import approximation_notes, repeatability_notes
from rrlab.interpreter.runtime.reads import CannotSplit
from rrlab.interpreter.runtime.workers import Run
from rrlab.interpreter.setup import announce_compiling, set_up
from rrlab.interpreter.splitting import run_apart
from rrlab.interpreter.state import LANES, Kind
from rrlab.progress import announce, progress_bar, shielded
from rrlab.ptx.sources import PtxSource

_JUMPS = (Kind.BRANCH, Kind.SWITCH, Kind.EXIT)
_FUSION_NOTE = (
    "fuse=True is a model of a compiler: it contracts mul and add where ptxas 13.0 was seen to. "
    "A driver may choose otherwise, above all in a loop that it unrolls."
)


class Replay(Result):
    """A Result of the interpreter.

    - `printed`: the output of printf, in block order.
    - `statements`: how many a block ran, not counting branches, with its warps in step.
    """

    printed: str
    statements: int


@remembered
def replay(
    launch: Launch,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
    threads: int | None = None,
    *,
    samplers: Samplers | None = None,
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Replay:
    """Run the launch's kernel on the CPU, and return the memory afterwards.

    - `ptx`, `numerics`, `fuse`: by default the capture's. Without one there, the profile is "ideal".
    - `blocks`: (x, y) or (x, y, z) tuples; by default the whole grid. They see memory as it was before the launch.
    - `threads`: by default every core, or one if blocks signal to each other, as with atomic operations.
    - `samplers`: those of textures, by argument offset, as {48: "linear,clamp,normalized"}; by default the log's.
    - `out_of_range`: with "zero", such a load gives zeros and such a store is dropped; the Result's notes list them.
    - `max_steps`: how many statements the warps of one block may run. By default a loop counts as endless when no
      block has finished for 25 seconds.
    - `progress`: False keeps quiet. Otherwise compiling is announced, and a run of over a second shows a bar.
    - `executor`: a concurrent.futures executor or a Dask client, whose workers run ranges of blocks, each on one thread
      unless `threads` is given. If blocks communicate through memory, that is announced and all of them run here.
    """
    check_executor(executor)
    setup = set_up(launch, ptx, numerics, fuse, samplers, out_of_range, max_steps)
    launch, program, profile, fuse = setup.launch, setup.program, setup.options.profile, setup.fuse
    numbers = None if blocks is None else block_numbers(launch.grid, blocks)
    run = Run(program, launch, numbers, replace(setup.options, threads=threads))
    shown, findings = progress is not False, None
    if executor is not None and run.total > 1:
        chosen = range(run.total) if numbers is None else numbers
        try:
            with progress_bar(launch.kernel, run.total, "block", shown) as report:
                findings = run_apart(setup, run.memory, chosen, threads or 1, executor, report)
        except CannotSplit as obstacle:
            if shown:
                announce(f"{launch.kernel} is not split among workers, and runs in this process: {obstacle}.")
    if findings is None:
        if shown:
            announce_compiling(program)
        with progress_bar(launch.kernel, run.total, "block", shown) as report:
            run.execute(report)
        findings = run.findings()

    notes = [*setup.notes, *run.memory.notes, *repeatability_notes(program, findings.runs, run.threads)]
    notes += [*findings.stray_notes(), *approximation_notes(program, findings.runs, profile)]
    if findings.printout.is_full:
        notes.append("The kernel printed more than a card's buffer holds, and the rest was dropped.")
    if fuse:
        notes.append(_FUSION_NOTE)
    result = Replay(
        launch,
        Lookup("allocation", run.memory.buffers),
        run.memory.images.surfaces(),
        origin="replay",
        numerics=profile.name,
        fuse=fuse,
        blocks=None if numbers is None or len(numbers) == math.prod(launch.grid) else numbers,
        writes=shielded(lambda: run.memory.writes(findings.logged)),
        notes=notes,
    )
    result.printed = findings.printout.text()
    result.statements = _statements_per_block(program, findings.runs, run.total, launch)
    return result


def _statements_per_block(program: Program, runs: NDArray[np.int64], blocks: int, launch: Launch) -> int:
    """A statement counts as often as the average warp ran it, rounded up."""
    warps = blocks * -(-math.prod(launch.block) // LANES)
    last_rows = {id(step.statement): row for row, step in enumerate(program.steps) if step.kind not in _JUMPS}
    return int((-(-runs[list(last_rows.values())] // warps)).sum())
