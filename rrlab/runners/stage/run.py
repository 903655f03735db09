"""`run_shader`: a Vulkan port's Result."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.capture.launch import Launch, Result, refuse_inside_its_capture
from rrlab.comparison.elements import bits_differ
from rrlab.devices.vulkan.spirv import read_shader
from rrlab.errors import Error
from rrlab.files import PathLike, absolute
from rrlab.model.contents import bytes_of
from rrlab.model.memory import checked_geometry
from rrlab.options import positive
from rrlab.runners.resources import check_is_launch, with_assumed_starts
from rrlab.runners.runner import DEFAULT_TIMEOUT, DispatchReport, run_dispatch
from rrlab.runners.stage.arena import with_typed_arena
from rrlab.runners.stage.contract import checked_weights_argument, settle_contract, usual_weights_argument
from rrlab.runners.stage.sidecar import Sidecar, sidecar_of
from rrlab.runners.stage.work import WorkFolder

_ACCESSES = "weight reads", "arena reads", "arena writes"


class Strays(NamedTuple):
    """How many accesses were out of range, and their lowest and highest byte address."""

    accesses: int
    lowest: int | None
    highest: int | None


class ShaderRun(Result):
    """A Result of a Vulkan shader.

    - `launch`: the launch as the shader got it, with assumed or poisoned start values, and the arena's regions.
    - `device`, `timing`: what ran it, and the runner's line on its speed if `repeats` was above 1.
    - `probes`, `probe_dump`: the sidecar's probes and their u32 [probe][thread], for `rrlab.compare_probes`.
    - `out_of_range`: the Strays of weight reads, arena reads and arena writes, if the sidecar asks for them.
    """

    def __init__(
        self,
        name: str,
        sidecar: Sidecar,
        files: WorkFolder,
        report: DispatchReport,
        notes: list[str],
        again: Callable[[Launch], Result],
    ) -> None:
        self._again = again  # runs the shader in the same way from other start values
        memory = files.memory()
        notes = [f"Ran on {report.device}.", *report.notes, *notes, *memory.notes]
        super().__init__(memory.launch, memory.buffers, memory.surfaces, origin=f"shader {name}", notes=notes)
        self.device, self.timing, self.probes = report.device, report.timing, sidecar.probes
        self.probe_dump = files.debug_words("debug").reshape(len(self.probes), -1) if self.probes else None
        self.out_of_range = _strays(files.debug_words("oob")) if sidecar.oob else None


def run_shader(
    launch: Launch,
    shader: PathLike,
    *,
    weights: PathLike | None = None,
    grid: Sequence[int] | None = None,
    arena: int | None = None,
    arena_type: DTypeLike | None = None,
    unified_arena: bool = False,
    weights_arg: int | None = None,
    probe_threads: int | None = None,
    poison: bool = False,
    work: PathLike | None = None,
    repeats: int = 1,
    subgroup: int = 32,
    kvk: PathLike | None = None,
    device: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> ShaderRun:
    """Run a SPIR-V compute shader in place of the launch's kernel, and return the memory afterwards.

    The shader follows the stage contract, and NAME.json beside NAME.spv says what it binds. Memory that it does not
    bind keeps its start state, so it differs wherever the kernel changes it.

    - `weights`: a file for binding 1, in place of the launch's weights.
    - `grid`: (x, y) workgroups; by default the launch's.
    - `arena`: the argument offset of a pointer into the arena, where several allocations could be it.
    - `arena_type`: the type of the arena's elements outside any region, such as "e4m3", so that tolerances apply.
    - `unified_arena`: the memory of every pointer is in binding 2. A sidecar with only "written_buffers" implies it.
    - `weights_arg`: the argument offset of the weight pointer. One past the arguments, such as 9999, means none.
    - `probe_threads`: the words of each probe in the debug buffer; by default the shader's workgroup size.
    - `poison`: first spoil what the kernel only writes, so that old values cannot hide a missing store. Needs PTX.
    - `work`: a folder in which to keep the runner's files; by default a temporary one.
    - `repeats`: above 1, also time that many dispatches. `subgroup`: the subgroup size.
    - `kvk`: a runner of your own, in place of the built-in one. `device`: part of a device's name.
    - `timeout`: seconds, after which the runner is stopped.
    """
    check_is_launch("run_shader", launch)
    shader = _file(shader)
    repeats, subgroup = positive("repeats", repeats, 1), positive("subgroup", subgroup, 32)
    sidecar = sidecar_of(shader, launch)
    declared, is_unified = read_shader(shader), bool(unified_arena or sidecar.written_in_arena)
    probe_threads = positive("probe_threads", probe_threads, math.prod(declared.block or launch.block))
    weights_argument = None if weights_arg is None else checked_weights_argument(launch, weights_arg)
    if weights is None and weights_argument is None and os.path.lexists(arrays := shader.with_suffix(".globals.bin")):
        weights = arrays
    elif weights_arg is None and (not is_unified or any(each.binding == 1 for each in declared.resources)):
        weights_argument = usual_weights_argument(launch)
    weights = None if weights is None else _file(weights)
    contract, notes = settle_contract(
        launch,
        sidecar,
        arena=arena,
        is_unified=is_unified,
        weights_argument=weights_argument,
        replaces_weights=weights is not None,
    )
    workgroups = _workgroups(launch, sidecar, grid)
    if weights:
        notes.append(f"Binding 1 is {weights.name}.")
    if work is not None:
        refuse_inside_its_capture(launch, work)
    launch = with_assumed_starts(launch)
    if arena_type is not None:
        launch = with_typed_arena(launch, contract, arena_type)
    if poison:
        from rrlab.runners.stage.poison import poisoned  # imports the interpreter, which is slow

        launch, poison_notes = poisoned(launch)
        notes += poison_notes

    runner = None if kvk is None else absolute(kvk)

    def dispatch(start: Launch, work: PathLike | None = None, repeats: int = 1) -> ShaderRun:
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rrlab-")) if work is None else work
                files = WorkFolder(
                    absolute(folder), replace(contract, launch=start), workgroups, weights, probe_threads
                )
            except OSError as error:
                place = error.filename or work or "The temporary folder"
                raise Error(f"{place} cannot be written: {error.strerror}.") from error
            report = run_dispatch(
                shader, files.dispatch, repeats=repeats, subgroup=subgroup, kvk=runner, device=device, timeout=timeout
            )
            return ShaderRun(shader.name, sidecar, files, report, notes, dispatch)

    run = dispatch(launch, work, repeats)
    if not poison and (idle := _left_as_it_was(run, sidecar)):
        run.notes += (f"The shader changed nothing in {idle}. poison= (--poison) shows whether it stores there.",)
    return run


def _left_as_it_was(run: Result, sidecar: Sidecar) -> str:
    """The bound surfaces that have not changed, or all memory. In a still scene, those are right without any store."""
    launch = run.launch
    surfaces = [offset for offset in sidecar.surfaces if offset in launch.images]
    idle = [at for at in surfaces if not bits_differ(bytes_of(run.surfaces[at]), bytes_of(launch.images[at].read()))]
    if surfaces:
        return " and ".join(f"surface {offset}" for offset in idle)
    has_changed = any(bits_differ(data, launch.allocations[key].read()) for key, data in run.buffers.items())
    return "" if has_changed else "any buffer"


def _file(path: PathLike) -> Path:
    if not os.path.isfile(file := absolute(path)):
        raise Error(f"{file} is {'not a file' if os.path.exists(file) else 'missing'}.")
    return file


def _workgroups(launch: Launch, sidecar: Sidecar, grid: Sequence[int] | None) -> tuple[int, int]:
    if grid is None and sidecar.block not in (None, launch.block):
        raise Error(
            f"{sidecar.path} is for blocks of {sidecar.block} threads, but the launch has {launch.block}. "
            "A shader that divides the work differently needs grid= (--grid)."
        )
    x, y, z = launch.grid if grid is None else checked_geometry(grid, launch.block, 0)[0]
    if z > 1:
        raise Error(f"The grid is {x}x{y}x{z}, but a stage's has two dimensions. Give the shader's as grid= (--grid).")
    return x, y


def _strays(words: NDArray[np.uint32]) -> dict[str, Strays]:
    counters = zip(_ACCESSES, words.reshape(-1, 3).tolist(), strict=True)
    return {name: Strays(*counter) if counter[0] else Strays(0, None, None) for name, counter in counters}
