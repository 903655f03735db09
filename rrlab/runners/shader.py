"""`run_shader`: a Vulkan port's Result, and the verdict on one whose arithmetic may be relaxed."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.capture.launch import Launch, Result, check_is_launch, refuse_inside_its_capture
from rrlab.comparison.advice import FIND_THE_LINE
from rrlab.comparison.comparison import NEVER_EXCUSED, Comparison
from rrlab.comparison.elements import bits_differ
from rrlab.comparison.pair import Chunk, Pair, chunks
from rrlab.comparison.pairing import targets_of
from rrlab.comparison.spans import Mask
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, existing_file
from rrlab.model.contents import bytes_of
from rrlab.options import positive, remembered
from rrlab.runners.contract import ARENA_DIMS, Contract, Sidecar, settle_contract, with_typed_arena
from rrlab.runners.dispatching import DEFAULT_TIMEOUT, DispatchReport, run_dispatch
from rrlab.runners.resources import bytes_after, bytes_before, with_assumed_starts, with_start
from rrlab.runners.work_folder import debug_words, read_memory, write_dispatch

_ACCESSES = "weight reads", "arena reads", "arena writes"
_NEVER_EXCUSED = NEVER_EXCUSED | {
    "untyped": "bytes of unknown type differ (--arena-type or --regions gives them a type)",
}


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
        self, name: str, contract: Contract, folder: Path, report: DispatchReport, rerun: Callable[[Launch], Result]
    ) -> None:
        self.rerun = rerun  # runs the shader in the same way from other start values
        memory, sidecar = read_memory(contract, folder), contract.sidecar
        notes = [f"Ran on {report.device}.", *report.notes, *contract.notes, *memory.notes]
        super().__init__(memory.launch, memory.buffers, memory.surfaces, origin=f"shader {name}", notes=notes)
        self.device, self.timing, self.probes = report.device, report.timing, sidecar.probes
        self.probe_dump = debug_words(folder, "debug").reshape(len(self.probes), -1) if self.probes else None
        self.out_of_range = _strays(debug_words(folder, "oob")) if sidecar.oob else None


@remembered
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
    bind keeps its start state, so it differs wherever the kernel changes it. A port stands for its original.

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
    - `kvk`: a runner of your own, in place of the built-in one. `device`: part of a device's name, or "rrlab"
      for the interpreter, which follows the launch's numerics.
    - `timeout`: seconds, after which the runner is stopped.
    """
    check_is_launch(launch)
    launch, shader = launch.original or launch, existing_file(shader)
    repeats, subgroup = positive("repeats", repeats, 1), positive("subgroup", subgroup, 32)
    contract = settle_contract(
        launch,
        shader,
        weights=weights,
        grid=grid,
        arena=arena,
        unified_arena=unified_arena,
        weights_arg=weights_arg,
        probe_threads=probe_threads,
    )
    if work is not None:
        refuse_inside_its_capture(launch, work)
    launch = with_assumed_starts(launch)
    if arena_type is not None:
        launch = with_typed_arena(launch, contract, arena_type)
    if poison:
        from rrlab.runners.poison import poisoned  # imports the interpreter, which is slow

        launch, notes = poisoned(launch)
        contract = replace(contract, notes=(*contract.notes, *notes))
    runner = None if kvk is None else absolute(kvk)

    def run_from(start: Launch, work: PathLike | None = None, repeats: int = 1) -> ShaderRun:
        bound = replace(contract, launch=start)
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rrlab-")) if work is None else work
                dispatch = write_dispatch(bound, absolute(folder))
            except OSError as error:
                place = error.filename or work or "The temporary folder"
                raise Error(f"{place} cannot be written: {error.strerror}.") from error
            report = run_dispatch(
                shader,
                dispatch,
                repeats=repeats,
                subgroup=subgroup,
                kvk=runner,
                device=device,
                timeout=timeout,
                numerics=start.defaults.numerics,
            )
            return ShaderRun(shader.name, bound, absolute(folder), report, run_from)

    run = run_from(launch, work, repeats)
    if not poison and (idle := _left_as_it_was(run, contract.sidecar)):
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


def _strays(words: NDArray[np.uint32]) -> dict[str, Strays]:
    counters = zip(_ACCESSES, words.reshape(-1, 3).tolist(), strict=True)
    return {name: Strays(*counter) if counter[0] else Strays(0, None, None) for name, counter in counters}


class StageVerdict(Verdict):
    """A comparison, a PSNR gate, and a search for lost stores.

    `compare` has the tolerance and what is ignored. With both a tolerance and `min_psnr`, both must hold.
    """

    def __init__(
        self, expected: Result, run: ShaderRun, compare: Callable[[Result, Result], Comparison], min_psnr: float | None
    ) -> None:
        self.comparison, self.min_psnr = compare(expected, run), min_psnr
        self._gaps = self.comparison.pairing.gaps
        unequal, outputs = self.comparison.unequal, self.comparison.outputs
        self.psnr = {pair.name: _psnr(pair, outputs[pair.name]) for pair in unequal}
        self.faults = {pair.name: fault for pair in unequal if (fault := self._fault(outputs[pair.name], pair.name))}
        doubted = [pair for pair in unequal if outputs[pair.name].figures["unchanged_in_actual"]]
        if doubted and not self.faults:
            second = run.rerun(_with_answers_where_unchanged(expected, run))
            pairs = {pair.name: pair for pair in compare(expected, second).pairing.pairs}
            counts = {pair.name: _never_stored(pair, pairs[pair.name]) for pair in doubted}
            self.faults = {name: f"{count_text(n, 'element')} never stored" for name, n in counts.items() if n}

    @property
    def status(self) -> Status:
        if self.faults:
            return Status.FAILED
        return Status.PASSED if self.comparison.pairing.pairs and not self._gaps else Status.UNJUDGED

    @property
    def verdict(self) -> str:
        if self.faults:
            return "different: " + "; ".join(f"in {name}, {fault}" for name, fault in self.faults.items())
        if self.status is Status.UNJUDGED:
            return f"{self.status}: {'; '.join(self._gaps) or 'nothing was compared'}"
        if self.comparison.identical:
            return self.comparison.verdict
        limits = self.comparison.tolerance.keywords
        return f"within {', '.join(limits if self.min_psnr is None else [*limits, f'a PSNR of {self.min_psnr:g} dB'])}"

    @property
    def notes(self) -> tuple[str, ...]:
        if any(pair.layout.dims == ARENA_DIMS for pair in self.comparison.unequal):
            return ("In the arena, this PSNR counts only the elements that either side changed.",)
        return ()

    def describe(self) -> Summary:
        rows = [(name, f"{psnr:.2f} dB") for name, psnr in self.psnr.items() if not math.isnan(psnr)]
        facts = [fact for fact in self.comparison.describe().facts if self.faults and fact[0] == FIND_THE_LINE]
        return Summary("Stage", self.verdict, facts, [Table("Outputs that differ", ("name", "psnr"), rows)], self.notes)

    def _fault(self, output: Comparison, name: str) -> str | None:
        figures, tolerance = output.figures, self.comparison.tolerance
        if reasons := [text for figure, text in _NEVER_EXCUSED.items() if figures[figure]]:
            return " and ".join(reasons)
        if figures["failing"] and (tolerance or self.min_psnr is None):
            return f"{count_text(int(figures['failing']), 'element')} beyond {tolerance or 'equal bits'}"
        if self.min_psnr is not None and not self.psnr[name] >= self.min_psnr:
            return f"the PSNR is {self.psnr[name]:.2f} dB, below {self.min_psnr:g}"
        return None


def _psnr(pair: Pair, output: Comparison) -> float:
    """A part of the arena runs on to the next pointer. What lies idle in it must not thin out the errors."""
    figures = output.figures
    if pair.layout.dims != ARENA_DIMS or not math.isfinite(figures["psnr"]):
        return float(figures["psnr"])
    assert pair.element
    count, peak = 0, 1.0
    for window in chunks(pair):
        expected, changed = window.of(pair.expected.bits), _changed(window)
        values = np.abs(pair.element.values(expected[changed], np.flatnonzero(changed)))
        count, peak = count + values.size, max(peak, values[np.isfinite(values)].max(initial=0))
    return 20 * math.log10(peak / (figures["rms"] * math.sqrt(figures["elements"] / count)))


def _changed(window: Chunk) -> Mask:
    pair = window.pair
    assert pair.actual.start is not None
    start = window.of(pair.actual.start)
    changed: Mask = (window.of(pair.expected.bits) != start) | (window.of(pair.actual.bits) != start)
    return changed if window.compared is None else changed & window.compared


def _with_answers_where_unchanged(expected: Result, run: Result) -> Launch:
    """An element that kept its start value may have been stored with that value by chance, or never stored.

    A second run tells which. It starts with the expected value there, which survives only if nothing is stored.
    """
    launch = run.launch
    for target in set(targets_of(expected)) & set(targets_of(run)):
        start, wanted, got = bytes_before(launch, target), bytes_after(expected, target), bytes_after(run, target)
        launch = with_start(launch, target, np.where(got == start, wanted, start))
    return launch


def _never_stored(first: Pair, second: Pair) -> int:
    """How many wrong elements ended as they began in both runs."""
    assert first.actual.start is not None
    assert second.actual.start is not None
    count = 0
    for window in chunks(first):
        if (differing := window.differing()) is not None:
            kept_once = window.of(first.actual.bits) == window.of(first.actual.start)
            kept_twice = window.of(second.actual.bits) == window.of(second.actual.start)
            count += int((differing & kept_once & kept_twice).sum())
    return count
