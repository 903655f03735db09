"""Running tasks on a `concurrent.futures` executor or a Dask cluster, whose workers read the same files as we do."""

import os
import socket
import stat
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rrlab.errors import Error
from rrlab.options import core_count
from rrlab.progress import progress_bar

T = TypeVar("T")

_TASKS_PER_WORKER = 4  # so that a slow task does not leave the others idle
_USUAL_BLOCKS = 2048  # of a task, so that an interrupt or a lost worker wastes little
_MOST_TASKS = 4096
_POLL_SECONDS = 0.005


class DaskClient(Protocol):
    def submit(self, function: Any, /, *, pure: bool) -> Any: ...
    def nthreads(self) -> Any: ...


Executor: TypeAlias = futures.Executor | DaskClient


class WorkerError(Error):
    """The executor or a worker cannot be used. It says nothing about the launch at hand."""


class FileState(NamedTuple):
    size: int
    modified: int
    changed: int  # no program can set this time, and so no copy keeps it


@dataclass(frozen=True)
class Inputs:
    """What a task's outcome depends on, apart from its arguments: files, folders of them, and rrlab's version."""

    paths: tuple[Path, ...]
    stamps: Mapping[str, FileState]
    version: str

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Inputs":
        paths = tuple(dict.fromkeys(paths))
        return cls(paths, dict(sorted(each for path in paths for each in _stamps(str(path)))), _version())

    def __or__(self, other: "Inputs") -> "Inputs":
        return Inputs(self.paths + other.paths, {**self.stamps, **other.stamps}, self.version)

    def check(self) -> None:
        """A worker that saw other files would give other bits, or leave an allocation out."""
        here, worker = Inputs.of(self.paths), f"The worker on {socket.gethostname()}"
        if here.version != self.version:
            raise WorkerError(f"{worker} has rrlab {here.version}, and this process has {self.version}.")
        for file in sorted({*here.stamps, *self.stamps}):
            theirs, ours = here.stamps.get(file), self.stamps.get(file)
            if theirs is None or ours is None or (theirs.size, theirs.modified) != (ours.size, ours.modified):
                raise WorkerError(
                    f"{worker} {'sees another' if theirs else 'cannot find'} {file}. Workers need the same files at "
                    "the same paths, shared or copied with their times, and nothing may change them during a run."
                )


class Task(NamedTuple):
    work: Callable[[], Any]
    inputs: Inputs


class RunOptions(NamedTuple):
    """The keywords of `replay` and `reference` that say how they run, and not what they compute."""

    threads: int | None = None
    executor: Executor | None = None
    progress: bool | None = None


class Job(NamedTuple):
    """The work of one launch."""

    work: Callable[[RunOptions], Any]
    inputs: Inputs


def check_executor(executor: object) -> None:
    if not (
        executor is None
        or isinstance(executor, futures.Executor)
        or (hasattr(executor, "nthreads") and hasattr(executor, "submit"))
    ):
        raise Error(
            "executor= takes a concurrent.futures executor or a dask.distributed Client, "
            f"not a {type(executor).__name__}."
        )


def block_ranges(executor: Executor, count: int) -> list[slice]:
    """Divide `count` blocks among tasks."""
    tasks = min(count, _MOST_TASKS, max(_TASKS_PER_WORKER * _worker_count(executor), count // _USUAL_BLOCKS))
    return [slice(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]


def run_jobs(label: str, jobs: Sequence[Job], running: RunOptions, keep: Callable[[int, Any], None]) -> None:
    """Give `keep` each job's position and outcome as it finishes.

    Workers take whole launches. If there are too few of those, launches take turns and workers take ranges of blocks.
    """
    started: AbstractContextManager[Any]
    if running.executor is not None and len(jobs) >= max(_worker_count(running.executor), 2):
        on_worker = RunOptions(running.threads or 1, None, progress=False)
        started = spread(running.executor, (Task(partial(job.work, on_worker), job.inputs) for job in jobs))
    else:
        started = nullcontext(enumerate(job.work(running) for job in jobs))
    with started as outcomes, progress_bar(label, len(jobs), "launch", running.progress is not False) as report:
        for done, (position, outcome) in enumerate(outcomes, 1):
            keep(position, outcome)
            report(done)


def spread(executor: Executor, tasks: Iterable[Task]) -> "closing[Generator[tuple[int, Any]]]":
    """A context with each task's position and outcome, as they finish. Leaving it cancels what has not started."""
    return closing(_spread(executor, enumerate(tasks)))


def _spread(executor: Executor, tasks: Iterator[tuple[int, Task]]) -> "Generator[tuple[int, Any]]":
    pending: dict[futures.Future[Any], int] = {}
    most_pending = 2 * _TASKS_PER_WORKER * _worker_count(executor)
    try:
        while True:
            for position, task in islice(tasks, most_pending - len(pending)):
                pending[_submit(executor, task)] = position
            if not pending:
                return
            # Dask's futures do not work with futures.wait.
            while not (finished := [each for each in pending if each.done()]):
                time.sleep(_POLL_SECONDS)
            for future in finished:
                yield pending.pop(future), _outcome(future)
    finally:
        for future in pending:
            if not future.done():
                future.cancel()


def _submit(executor: Executor, task: Task) -> "futures.Future[Any]":
    call = partial(_perform, task)  # one object, since Dask searches and rebuilds arguments
    try:
        return executor.submit(call) if isinstance(executor, futures.Executor) else executor.submit(call, pure=False)
    except RuntimeError as error:
        raise WorkerError(f"The executor takes no more tasks: {error}") from error


def _perform(task: Task) -> Any:
    task.inputs.check()
    return task.work()


def _outcome(future: "futures.Future[T]") -> T:
    try:
        return future.result()
    except futures.CancelledError:
        raise WorkerError("The executor cancelled a task. It may have been shut down.") from None
    except Exception as error:
        if isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker":
            raise WorkerError(
                f"A worker died, perhaps for lack of memory, and the executor gave up: {error}"
            ) from error
        raise


def _worker_count(executor: Executor) -> int:
    """An estimate: the standard interface does not say, and a cluster may grow."""
    if isinstance(executor, futures.Executor):
        return getattr(executor, "_max_workers", None) or core_count()
    if getattr(executor, "status", None) in ("closing", "closed"):
        raise WorkerError("The executor takes no more tasks: the Dask client is closed.")
    return sum(executor.nthreads().values()) or core_count()


def _stamps(path: str) -> Iterator[tuple[str, FileState]]:
    """Of a file, or of the visible files directly in a folder."""
    try:
        files = [os.path.join(path, name) for name in os.listdir(path) if not name.startswith(".")]
    except OSError:
        files = [path]
    for file in files:
        try:
            status = os.stat(file)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            yield file, FileState(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _version() -> str:
    try:
        return metadata.version("rrlab")
    except metadata.PackageNotFoundError:
        return "of an unknown version"
