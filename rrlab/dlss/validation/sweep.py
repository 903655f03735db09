"""Doing one job for each launch of a capture, here or on an executor."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from rrlab.executors import Executor, Inputs, Task, is_kept_busy, spread
from rrlab.progress import progress_bar


class Means(NamedTuple):
    """The keywords of `replay` and `reference` that say how they run, and not what they compute."""

    threads: int | None = None
    executor: Executor | None = None
    progress: bool | None = None


class Job(NamedTuple):
    work: Callable[[Means], Any]
    inputs: Inputs


def sweep(label: str, jobs: Sequence[Job], means: Means, keep: Callable[[int, Any], None]) -> None:
    """Give `keep` each job's position and outcome as it finishes.

    Workers take whole launches. If there are too few of those, launches take turns and workers take ranges of blocks.
    """
    running: AbstractContextManager[Any]
    if means.executor is not None and is_kept_busy(means.executor, len(jobs)):
        on_worker = Means(means.threads or 1, None, progress=False)
        running = spread(means.executor, (Task(partial(job.work, on_worker), job.inputs) for job in jobs))
    else:
        running = nullcontext(enumerate(job.work(means) for job in jobs))
    with running as outcomes, progress_bar(label, len(jobs), "launch", means.progress is not False) as report:
        for done, (position, outcome) in enumerate(outcomes, 1):
            keep(position, outcome)
            report(done)
