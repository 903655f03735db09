"""The builds under trial, the runs that each has had so far, and what follows from those."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rrlab.comparison.verdict import Status
from rrlab.display import count_text, list_text
from rrlab.runners.candidates.runs import Outcome, Run, Runner


@dataclass(eq=False)
class Build:
    label: str
    objects: Mapping[str, str]  # SHA-256 by file name
    runs: list[Run] = field(default_factory=list)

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
class Inputs:
    """The files that the outcome depends on, as SHA-256."""

    runner: str
    case: str
    model: Mapping[str, str]
    case_files: Mapping[str, str]


@dataclass
class Trial:
    folder: Path
    runner: Runner
    rounds: int
    inputs: Inputs
    builds: Sequence[Build]  # the baseline, and then the candidates
    doubts: Sequence[str]  # reasons why an exact candidate may prove nothing
    is_finished: bool = False

    @property
    def baseline(self) -> Build:
        return self.builds[0]

    @property
    def reference(self) -> Run | None:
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
        is_late = build.has_failed and len(build.runs) > 1
        return f"run {len(build.runs)}: " * is_late + build.runs[-1].detail
