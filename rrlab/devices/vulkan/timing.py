"""Host wall time of a dispatch, measured and worded as `kvk` does, so that the figures can be compared."""

import os
import statistics
import time
from collections.abc import Callable

from rrlab.errors import Error

Submission = Callable[[], None]


def timing_line(submission_of: Callable[[int], Submission], repeats: int) -> str:
    """`submission_of(n)` gives a call that runs n dispatches."""
    if (gap := os.environ.get("KVK_GAP_US")) is None:
        times = [each / repeats for each in _microseconds(submission_of(repeats), warm_up=3, kept=9)]
        what, sample = "dispatch", f"{len(times)} submits of {repeats}"
    elif gap.isdecimal():
        times = _microseconds(submission_of(1), warm_up=100, kept=500, gap_seconds=int(gap) / 1e6)
        what, sample = f"submitted dispatch with {gap} us gaps", f"{len(times)}"
    else:
        raise Error(f"KVK_GAP_US must be a whole number of microseconds, not {gap!r}.")
    return f"{statistics.median(times):.1f} us per {what} (median of {sample}, min {min(times):.1f})"


def _microseconds(submit: Submission, *, warm_up: int, kept: int, gap_seconds: float = 0) -> list[float]:
    times = []
    for _ in range(warm_up + kept):
        if gap_seconds:
            time.sleep(gap_seconds)
        started = time.perf_counter()
        submit()
        times.append((time.perf_counter() - started) * 1e6)
    return times[warm_up:]
