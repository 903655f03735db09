"""The verdict on a shader whose arithmetic may be relaxed: a comparison, a PSNR gate, and a search for lost stores."""

import math
from collections.abc import Callable

import numpy as np

from rrlab.capture import Launch, Result
from rrlab.capture.files import bytes_of
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.pair import Chunk, Pair, chunks
from rrlab.comparison.pairing import targets_of
from rrlab.comparison.spans import Mask
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.runners.resources import with_start
from rrlab.runners.stage.arena import ARENA_DIMS
from rrlab.runners.stage.run import ShaderRun

_NEVER_EXCUSED = {
    "nonfinite_differing": "a NaN or an infinity differs",
    "missing": "stores are missing",
    "stray": "there are stray stores",
    "untyped": "bytes of unknown type differ (--arena-type or --regions gives them a type)",
}


class StageVerdict(Verdict):
    """`compare` has the tolerance and what is ignored. With both a tolerance and `min_psnr`, both must hold."""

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
            second = run._again(_with_answers_where_unchanged(expected, run))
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
        return Summary("Stage", self.verdict, (), [Table("Outputs that differ", ("name", "psnr"), rows)], self.notes)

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
        holder = launch.allocations[target.key] if target.kind == "alloc" else launch.images[target.key]
        start = bytes_of(holder.read())
        wanted, got = (
            bytes_of((side.buffers if target.kind == "alloc" else side.surfaces)[target.key])
            for side in (expected, run)
        )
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
