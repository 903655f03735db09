"""The builds under trial, their runs so far, and what follows from those: the verdict, and summary.json."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rrlab.comparison.comparison import Comparison, json_ready
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text, list_text
from rrlab.errors import Error
from rrlab.files import write_file
from rrlab.model.memory import Lookup
from rrlab.runners.candidates.model import BASELINE
from rrlab.runners.candidates.products import (
    ProductDifference,
    compare_products,
    is_image,
    products_of_frame,
    read_product,
    sha256_of,
)
from rrlab.runners.candidates.runs import BuildRun, Outcome, Runner

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"


@dataclass(eq=False)
class Build:
    label: str
    objects: Mapping[str, str]  # SHA-256 by file name
    runs: list[BuildRun] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        """It is then not run again, so its last run tells all."""
        return bool(self.runs) and self.runs[-1].outcome != Outcome.EXACT

    @property
    def times(self) -> list[float]:
        """The runner's median for each round, in microseconds."""
        return [run.timing.median_us for run in self.runs if run.timing]

    @property
    def median(self) -> float:
        return statistics.median(self.times)


@dataclass(frozen=True)
class InputHashes:
    """The files that the outcome depends on, as SHA-256."""

    runner: str
    case: str
    model: Mapping[str, str]
    case_files: Mapping[str, str]


@dataclass
class BuildTrial:
    folder: Path
    runner: Runner
    rounds: int
    inputs: InputHashes
    builds: Sequence[Build]  # the baseline, and then the candidates
    doubts: Sequence[str]  # reasons why an exact candidate may prove nothing
    is_finished: bool = False

    @property
    def baseline(self) -> Build:
        return self.builds[0]

    @property
    def reference(self) -> BuildRun | None:
        """The run whose products all others must repeat."""
        return next(iter(self.baseline.runs), None)

    @property
    def status(self) -> Status:
        """A build that crashes or leaves out products, where the baseline does not, has failed. A time-out is open."""
        if not self.is_finished or self.baseline.has_failed:
            return Status.UNJUDGED
        faults = set(map(self.outcome, self.builds)) - {Outcome.EXACT}
        if faults == {Outcome.TIMED_OUT}:
            return Status.UNJUDGED
        return Status.FAILED if faults else Status.PASSED

    @property
    def verdict(self) -> str:
        baseline, *others = map(self.outcome, self.builds)
        if baseline != Outcome.EXACT:
            cause = f"{baseline}: {self.detail(self.baseline)}"
            return f"{self.status}: a candidate proves nothing without a sound baseline ({cause})"
        exact = f"{others.count(Outcome.EXACT)} of {count_text(len(others), 'candidate')} exact"
        if self.status is Status.UNJUDGED:
            late = list_text(build.label for build in self.builds if build.has_failed)
            return f"{self.status}: {late} timed out after {self.runner.timeout:g} s; {exact}"
        return f"{self.status}: {exact if others else 'the baseline repeats itself'}"

    def outcome(self, build: Build) -> Outcome:
        outcome = build.runs[-1].outcome
        if build is self.baseline:
            return Outcome.NOT_DETERMINISTIC if outcome == Outcome.DIFFERENT else outcome
        is_relative = outcome in (Outcome.EXACT, Outcome.DIFFERENT)
        return Outcome.NOT_JUDGED if is_relative and self.baseline.has_failed else outcome

    def detail(self, build: Build) -> str:
        if self.outcome(build) == Outcome.NOT_JUDGED:
            return "the baseline failed"
        detail = build.runs[-1].detail
        return f"run {len(build.runs)}: {detail}" if build.has_failed and len(build.runs) > 1 else detail


class Builds(Verdict):
    """What `run_candidates` found. It shows as a table, and `rrlab.timing_plot` and `rrlab.report` take it."""

    def __init__(self, trial: BuildTrial) -> None:
        self.trial = trial

    @property
    def status(self) -> Status:
        """Passed if every run of every build was exact. It could not judge without a sound baseline, or in time."""
        return self.trial.status

    @property
    def notes(self) -> tuple[str, ...]:
        """Reasons why an exact candidate may prove little, and why there are no times."""
        trial = self.trial
        if trial.runner.repeats > 1 and not (trial.baseline.has_failed or trial.baseline.times):
            return (*trial.doubts, "The runner printed no timing line.")
        return tuple(trial.doubts)

    @property
    def outcomes(self) -> dict[str, str]:
        """By label: "exact", or a word or two for what went wrong."""
        return {build.label: self.trial.outcome(build).value for build in self.trial.builds}

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        return self.trial.verdict

    def compare(self, label: str, *, frame: int | None = None) -> Comparison:
        """Compare a build with the baseline, in those products of one frame that differ.

        Frames count from 0, as the products' names do. The default is the first that differs.
        """
        trial, case = self.trial, self.trial.runner.case
        reference, run = trial.baseline.runs[0], Lookup("build", {b.label: b.runs[-1] for b in trial.builds})[label]
        kept = {n: [name for name in products_of_frame(n) if name in run.differences] for n in range(case.frames)}
        frames = [number for number, names in kept.items() if names]
        if not frames:
            raise Error(f"{label} has no differing values to compare. Its outcome is {self.outcomes[label]!r}.")
        if frame is not None and frame not in frames:
            raise Error(f"{label} differs in these frames, and not in {frame!r}: {', '.join(map(str, frames))}.")
        names = kept[frames[0] if frame is None else frame]
        for side in (reference, run):
            _check_unchanged(side, names)
        products = {
            name: (read_product(reference.frames / name, case), read_product(run.frames / name, case)) for name in names
        }
        return compare_products(products, BASELINE, label if label != BASELINE else f"{BASELINE}, run again")

    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return summary_of(self.trial)

    def describe(self) -> Summary:
        trial, runner = self.trial, self.trial.runner
        facts = [
            ("folder", trial.folder),
            ("case", f"{runner.case.path.name}, {count_text(runner.case.frames, 'frame')}"),
            ("timing", f"{count_text(trial.rounds, 'round')} of {count_text(runner.repeats, 'repeat')}"),
        ]
        builds = Table(
            "Builds",
            ("label", "objects", "outcome", "median us", "range us", "speed-up"),
            [_build_row(trial, build) for build in trial.builds],
        )
        faults = Table(
            "Faults", ("label", "detail"), [(b.label, trial.detail(b)) for b in trial.builds if b.has_failed]
        )
        differences = Table(
            "Products that differ",
            ("label", "product", "differing", "max_abs", "max_steps", "worst at"),
            [(build.label, *row) for build in trial.builds for row in _difference_rows(build.runs[-1])],
        )
        return Summary("Builds", self.verdict, facts, [builds, faults, differences], self.notes)


def _check_unchanged(run: BuildRun, names: list[str]) -> None:
    for name in names:
        if not (path := run.frames / name).is_file() or sha256_of(path) != run.hashes[name]:
            raise Error(f"{path} has been changed or removed since the run.")


def _build_row(trial: BuildTrial, build: Build) -> tuple[str, ...]:
    outcome, times = trial.outcome(build), build.times
    return (
        build.label,
        ", ".join(build.objects) if len(build.objects) < 3 else count_text(len(build.objects), "file"),
        outcome,
        f"{build.median:,.1f}" if times else "",
        f"{min(times):,.1f} to {max(times):,.1f}" if len(times) > 1 else "",
        _speed_up(build, trial.baseline) if outcome == Outcome.EXACT else "",
    )


def _speed_up(build: Build, baseline: Build) -> str:
    own, base = build.times, baseline.times
    if build is baseline or not (own and base and build.median):
        return ""
    overlap = min(own) <= max(base) and min(base) <= max(own)
    doubt = " (one round)" if len(own) == 1 else " (ranges overlap)" if overlap else ""
    return f"{baseline.median / build.median:.2f}x{doubt}"


def _difference_rows(run: BuildRun) -> Iterator[tuple[str, ...]]:
    for name, each in run.differences.items():
        axes = ("y", "x", "channel") if len(each.worst) == 3 else ("element",)
        worst = ", ".join(f"{axis} {at}" for axis, at in zip(axes, each.worst, strict=True))
        yield name, f"{each.differing:,} of {each.elements:,}", f"{each.max_abs:.4g}", f"{each.max_ulps:,.0f}", worst
    for name, (expected, actual) in run.sizes.items():
        yield name, f"{actual:,} bytes against {expected:,}", "", "", ""


def save_summary(trial: BuildTrial) -> None:
    text = json.dumps(summary_of(trial), indent=2, allow_nan=False)
    write_file(trial.folder / SUMMARY_FILE, f"{text}\n".encode())


def summary_of(trial: BuildTrial) -> dict[str, Any]:
    """The keys that d4r's scripts read, and rrlab's own."""
    return {
        "version": FORMAT_VERSION,
        "status": trial.status.value,
        "synthetic": None,  # rrlab cannot know where a case came from, nor what a runner touches
        "gameAccessed": None,
        "exactGate": "all five frame products",
        "timingScope": "as the runner's own timing line reports it",
        "runnerSha256": trial.inputs.runner,
        "caseSha256": trial.inputs.case,
        "modelSha256": dict(trial.inputs.model),
        "caseFilesSha256": dict(trial.inputs.case_files),
        "repeats": trial.runner.repeats,
        "rounds": trial.rounds,
        "hip": trial.runner.hip,
        "notes": list(trial.doubts),
        "runs": [_entry(trial, build) for build in trial.builds if build.runs],
    } | ({"passed": trial.status is Status.PASSED} if trial.is_finished else {})


def _entry(trial: BuildTrial, build: Build) -> dict[str, Any]:
    last, outcome = build.runs[-1], trial.outcome(build)
    entry: dict[str, Any] = {
        "label": build.label,
        "objects": dict(build.objects),
        "exitCode": last.exit_code,
        "hashes": dict(last.hashes),
        "finiteNonuniformOutput": not any(map(is_image, [*last.missing, *last.nonfinite, *last.uniform])),
        "differentProducts": sorted(last.different),
        "exact": outcome == Outcome.EXACT,
        "outcome": outcome.value,
        "detail": trial.detail(build),
        "folder": last.folder.relative_to(trial.folder).as_posix(),
        "runCount": len(build.runs),
        "nonfiniteProducts": list(last.nonfinite),
        "differences": {name: _difference_entry(difference) for name, difference in last.differences.items()},
        "roundMediansUs": build.times,
    }
    if build.times:
        least = min(run.timing.min_us for run in build.runs if run.timing)
        entry |= {"measuredMedianUs": build.median, "measuredMinUs": least}
    return entry


def _difference_entry(difference: ProductDifference) -> object:
    counts = {"elements": difference.elements, "differing": difference.differing}
    return json_ready(
        counts | {"maxAbs": difference.max_abs, "maxSteps": difference.max_ulps, "worst": difference.worst}
    )
