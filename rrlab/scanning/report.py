"""Replaying one launch and comparing it with its recording, as `rrlab replay` and a scan do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rrlab.capture import Launch, Result
from rrlab.comparison import Comparison
from rrlab.interpreter.replay import Replay, replay


@dataclass
class Report:
    """What became of one launch. The fields are the keys of its JSON.

    It is filled in step by step, so that a late failure keeps what was learnt.
    """

    folder: str
    kernel: str | None
    outcome: str = "error"
    error: str | None = None
    numerics: str | None = None
    notes: tuple[str, ...] = ()
    printed: str = ""
    saved: str | None = None
    comparison: dict[str, Any] | None = None

    def replay(self, launch: Launch, **keywords: Any) -> Replay:
        result = replay(launch, **keywords)
        self.numerics, self.notes, self.printed = result.numerics, result.notes, result.printed
        return result

    def judge(
        self, result: Result, compare: Callable[[Result, Result], Comparison], is_required: bool = False
    ) -> Comparison | None:
        """None when there is no recording, unless one is required."""
        if not result.launch.has_recording and not is_required:
            self.outcome = "not compared"
            return None
        comparison = compare(result.launch.recorded, result)
        self.comparison = comparison.summary()
        self.outcome = (
            "different" if not comparison.passed else "identical" if comparison.identical else "within tolerance"
        )
        return comparison
