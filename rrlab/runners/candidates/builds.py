"""What `run_candidates` returns."""

from collections.abc import Iterator
from typing import Any

from rrlab.capture.lookup import Lookup
from rrlab.comparison.comparison import Comparison, SideNames
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.runners.candidates.differences import compare_products
from rrlab.runners.candidates.hashing import sha256_of
from rrlab.runners.candidates.model import BASELINE
from rrlab.runners.candidates.products import products_of_frame
from rrlab.runners.candidates.runs import Outcome, Run
from rrlab.runners.candidates.summary_file import summary_of
from rrlab.runners.candidates.trial import Build, Trial


class Builds(Verdict):
    """What `run_candidates` found. It shows as a table, and `rrlab.timing_plot` and `rrlab.report` take it."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    @property
    def status(self) -> Status:
        """Passed if every run of every build was exact. It could not judge without a sound baseline, or in time."""
        return self._trial.status

    @property
    def notes(self) -> tuple[str, ...]:
        """Reasons why an exact candidate may prove little, and why there are no times."""
        trial = self._trial
        if trial.runner.repeats > 1 and not (trial.baseline.has_failed or trial.baseline.times):
            return (*trial.doubts, "The runner printed no timing line.")
        return tuple(trial.doubts)

    @property
    def outcomes(self) -> dict[str, str]:
        """By label: "exact", or a word or two for what went wrong."""
        return {build.label: self._trial.outcome(build).value for build in self._trial.builds}

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        return self._trial.verdict

    def compare(self, label: str, *, frame: int | None = None) -> Comparison:
        """Compare a build with the baseline, in those products of one frame that differ.

        Frames count from 0, as the products' names do. The default is the first that differs.
        """
        trial, case = self._trial, self._trial.runner.case
        reference, run = trial.baseline.runs[0], Lookup("build", {b.label: b.runs[-1] for b in trial.builds})[label]
        kept = {n: [name for name in products_of_frame(n) if name in run.extents] for n in range(case.frames)}
        frames = [number for number, names in kept.items() if names]
        if not frames:
            raise Error(f"{label} has no differing values to compare. Its outcome is {self.outcomes[label]!r}.")
        if frame is not None and frame not in frames:
            raise Error(f"{label} differs in these frames, and not in {frame!r}: {', '.join(map(str, frames))}.")
        names = kept[frames[0] if frame is None else frame]
        for side in (reference, run):
            _check_unchanged(side, names)
        parties = SideNames(None, BASELINE, label if label != BASELINE else f"{BASELINE}, run again")
        return compare_products(names, reference.frames, run.frames, case, parties)

    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return summary_of(self._trial)

    def describe(self) -> Summary:
        trial, runner = self._trial, self._trial.runner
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


def _check_unchanged(run: Run, names: list[str]) -> None:
    for name in names:
        if not (path := run.frames / name).is_file() or sha256_of(path) != run.hashes[name]:
            raise Error(f"{path} has been changed or removed since the run.")


def _build_row(trial: Trial, build: Build) -> tuple[str, ...]:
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
    doubt = " (one round)" if len(own) == 1 else " (ranges overlap)" * overlap
    return f"{baseline.median / build.median:.2f}x{doubt}"


def _difference_rows(run: Run) -> Iterator[tuple[str, ...]]:
    for name, each in run.extents.items():
        axes = ("y", "x", "channel") if len(each.worst) == 3 else ("element",)
        worst = ", ".join(f"{axis} {at}" for axis, at in zip(axes, each.worst, strict=True))
        yield name, f"{each.differing:,} of {each.elements:,}", f"{each.max_abs:.4g}", f"{each.max_steps:,.0f}", worst
    for name, (expected, actual) in run.sizes.items():
        yield name, f"{actual:,} bytes against {expected:,}", "", "", ""
