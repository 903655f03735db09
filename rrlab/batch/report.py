"""Replaying one launch and comparing it with its recording, as `rrlab replay` and a scan do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary
from rrlab.languages.replaying import replay
from rrlab.machine.replay import Replay

_STATUSES = {"identical": Status.PASSED, "within tolerance": Status.PASSED, "different": Status.FAILED}
_ABSENCES = {"not compared": "the capture has no recording of this launch", "skipped": "there is no PTX to replay"}


@dataclass(repr=False)
class Report(Verdict):
    """What became of one launch. It is filled in as it goes, so that a late failure keeps what was learnt."""

    folder: str
    kernel: str | None
    outcome: str = "error"
    error: str | None = None
    numerics: str | None = None
    notes: tuple[str, ...] = ()
    printed: str = ""
    saved: str | None = None
    comparison: dict[str, Any] | None = None

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.outcome, Status.UNJUDGED)

    @property
    def verdict(self) -> str:
        if self.status is Status.UNJUDGED:
            return f"{Status.UNJUDGED}: {self.error or _ABSENCES[self.outcome]}"
        assert self.comparison is not None
        return str(self.comparison["verdict"])

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        return {**vars(self), "status": self.status.value, "verdict": self.verdict}

    def replay(self, launch: Launch, **keywords: Any) -> Replay:
        result = replay(launch, **keywords)
        self.numerics, self.notes, self.printed = result.numerics, result.notes, result.printed
        return result

    def judge(
        self,
        result: Result,
        compare: Callable[[Result, Result], Comparison],
        is_required: bool = False,
        expected: Result | None = None,
    ) -> Comparison | None:
        """Against `expected`, or the recording. None when the launch never had one, unless one is required."""
        if expected is None and not (result.launch.expects_recording or is_required):
            self.outcome = "not compared"
            return None
        comparison = compare(result.launch.recorded if expected is None else expected, result)
        self.comparison = comparison.summary()
        if comparison.status is Status.UNJUDGED:
            self.outcome, self.error = "error", comparison.why_unjudged
        elif comparison.passed:
            self.outcome = "identical" if comparison.identical else "within tolerance"
        else:
            self.outcome = "different"
        return comparison

    def describe(self) -> Summary:
        return Summary("Report", self.verdict, [("launch", Path(self.folder).name)], notes=self.notes)
