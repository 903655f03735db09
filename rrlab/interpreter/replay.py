"""`replay`: run a launch's PTX on the CPU."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from rrlab.capture.geometry import block_numbers
from rrlab.capture.launch import Launch
from rrlab.capture.result import Result
from rrlab.capture.samplers import Samplers, check_offsets, checked_samplers, with_samplers
from rrlab.errors import Error, PtxError
from rrlab.interpreter import limits
from rrlab.interpreter.compiler.assemble import Program, assemble
from rrlab.interpreter.launch_checks import check_launch
from rrlab.interpreter.repeatability import approximation_notes, order_dependent_row, repeatability_notes
from rrlab.interpreter.runtime.scheduler import run_blocks
from rrlab.interpreter.runtime.workers import Options, Run
from rrlab.interpreter.state import LANES, Kind
from rrlab.numerics import native
from rrlab.numerics.profiles import choose_profile
from rrlab.options import core_count, first_given, positive
from rrlab.progress import announce, progress_bar
from rrlab.ptx.sources import PtxSource, load_kernel

_COMPILED_UNNOTICED = 50  # handlers, which take about a second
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
) -> Replay:
    """Run the launch's kernel on the CPU, and return the memory afterwards.

    - `ptx`, `numerics`, `fuse`: by default the capture's. Without one there, the profile is "ideal".
    - `blocks`: (x, y) or (x, y, z) tuples; by default the whole grid. They see memory as it was before the launch.
    - `threads`: by default every core, or one if the result depends on the order of atomic operations.
    - `samplers`: those of textures, by argument offset, as {48: "linear,clamp,normalized"}; by default the log's.
    - `out_of_range`: with "zero", such a load gives zeros and such a store is dropped; the Result's notes list them.
    - `max_steps`: how many statements the warps of one block may run before it counts as an endless loop.
    - `progress`: False keeps quiet. Otherwise compiling is announced, and a run of over a second shows a bar.
    """
    if not isinstance(launch, Launch):
        raise Error(f"replay takes a Launch, such as capture.launches[0], not a {type(launch).__name__}.")
    if out_of_range not in ("error", "zero"):
        raise Error(f'out_of_range must be "error" or "zero", not {out_of_range!r}.')
    if samplers := checked_samplers(samplers):
        check_offsets(samplers, {offset for offset, image in launch.images.items() if image.kind == "texture"})
        launch = replace(launch, images=with_samplers(launch.images, samplers))
    numbers = None if blocks is None else block_numbers(launch.grid, blocks)
    profile = choose_profile(numerics, launch.defaults.numerics)
    fuse = first_given(fuse, launch.defaults.fuse, False)
    if not isinstance(fuse, bool):
        raise Error(f"fuse must be True, False or None, not {fuse!r}.")
    if (source := first_given(ptx, launch.defaults.ptx)) is None:
        raise PtxError(f"The capture has no PTX for {launch.kernel}. Give ptx= (--ptx) a .ptx file, a DLL or a folder.")
    kernel = load_kernel(source, launch.kernel)
    program = assemble(kernel.module, kernel.entry, profile, fuse)
    check_launch(launch, program)

    ordered = order_dependent_row(program)
    threads = positive("threads", threads, core_count() if ordered is None else 1)
    options = Options(threads, out_of_range == "zero", positive("max_steps", max_steps, limits.BLOCK_STEPS), profile)
    run = Run(program, launch, numbers, options)
    if progress is not False and (program.uncompiled > _COMPILED_UNNOTICED or not native.is_compiled(run_blocks)):
        announce(
            "Compiling this kernel's instructions for your processor. It takes a few seconds, only the first time."
        )
    with progress_bar(launch.kernel, run.total, "block", shown=progress is not False) as report:
        run.execute(report)

    notes = [*kernel.notes, *run.memory.notes, *repeatability_notes(program, run.runs, threads), *run.stray_notes()]
    notes += approximation_notes(program, run.runs, profile)
    if run.printer.is_full:
        notes.append("The kernel printed more than a card's buffer holds, and the rest was dropped.")
    if fuse:
        notes.append(_FUSION_NOTE)
    result = Replay(
        launch,
        run.memory.buffers,
        run.memory.images.surfaces(),
        origin="replay",
        numerics=profile.name,
        fuse=fuse,
        blocks=None if numbers is None or len(numbers) == np.prod(launch.grid, dtype=object) else numbers,
        writes=run.memory.writes(run.logged),
        notes=notes,
    )
    result.printed = run.printer.text()
    result.statements = _statements_per_block(program, run, launch)
    return result


def _statements_per_block(program: Program, run: Run, launch: Launch) -> int:
    """A statement counts as often as the average warp ran it, rounded up."""
    warps = run.total * -(-math.prod(launch.block) // LANES)
    last_rows = {id(step.statement): row for row, step in enumerate(program.steps) if step.kind not in _JUMPS}
    return int((-(-run.runs[list(last_rows.values())] // warps)).sum())
