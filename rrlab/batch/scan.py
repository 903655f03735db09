"""`scan`: replay and validate every launch of a capture, into one table."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import xarray as xr

from rrlab.api.comparing import compare
from rrlab.batch.report import Report
from rrlab.batch.state import State, row_key
from rrlab.batch.table import Cells, build_table, port_cells, replay_cells
from rrlab.capture import Capture, Launch, Result
from rrlab.capture.capture import launch_labels
from rrlab.capture.entries import BrokenLaunch
from rrlab.capture.files import PathLike, absolute
from rrlab.capture.inputs import launch_inputs, ptx_inputs
from rrlab.comparison import Comparison
from rrlab.comparison.ignore import IgnoreLike
from rrlab.comparison.tolerance import Tolerance
from rrlab.dlss.layers import LAYERS_BY_KERNEL
from rrlab.dlss.validate import Job, Row, port_folders, port_inputs, sweep, validation_row
from rrlab.dlss.validation import RunOptions, ValidationOptions
from rrlab.errors import Error, PtxError
from rrlab.executors import Executor, WorkerError, check_executor
from rrlab.numerics.profiles import IDEAL, profile_named
from rrlab.options import positive
from rrlab.progress import announce


@dataclass(frozen=True)
class _Options:
    """All that decides a row, apart from the launch and its files."""

    tolerance: Tolerance
    ignore: IgnoreLike
    out_of_range: str
    max_steps: int | None
    request: ValidationOptions
    threads: int | None  # they can change the order of atomic operations

    def compare(self, expected: Result, actual: Result) -> Comparison:
        return compare(expected, actual, ignore=self.ignore, **asdict(self.tolerance))


def scan(
    capture: Capture,
    port: PathLike | None = None,
    *,
    state: PathLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    variant: str | None = None,
    port_numerics: str | None = None,
    real_capture: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Replay every launch against its recording, and return a table with a row for each. An error ends only its row.

    - `port`: a folder with an output folder named after each launch folder. Its K and M layers are validated too.
    - `state`: a file that keeps finished rows. A later scan takes from it those whose files and options are unchanged.
    - `atol`, `rtol`, `steps`, `ignore`: as for `compare`.
    - `out_of_range`, `max_steps`, `threads`, `executor`, `progress`: as for `replay`.
    - `variant`, `port_numerics`, `real_capture`: as `variant`, `numerics` and `real_capture` of `validate`.
    """
    if not isinstance(capture, Capture):
        raise Error(f"scan takes a Capture, as from rrlab.open_capture(path), not a {type(capture).__name__}.")
    if out_of_range not in ("error", "zero"):
        raise Error(f'out_of_range must be "error" or "zero", not {out_of_range!r}.')
    positive("max_steps", max_steps, 1)
    positive("threads", threads, 1)
    check_executor(executor)
    _check_has_work(capture, port, (variant, port_numerics, real_capture))
    profile = IDEAL if port_numerics is None else profile_named(port_numerics)
    request = ValidationOptions(variant=variant, numerics=profile.name, real_capture=real_capture)
    ignore = list(ignore) if isinstance(ignore, Iterator | set | frozenset) else ignore
    options = _Options(Tolerance(atol, rtol, steps), ignore, out_of_range, max_steps, request, threads)

    launches = list(capture.launches)
    folders = [None] * len(launches) if port is None else port_folders(capture, launches, port)
    of_ptx, jobs, keys = cache(ptx_inputs), [], []
    for launch, folder in zip(launches, folders, strict=True):
        inputs = launch_inputs(launch, recording=True) | of_ptx(launch.defaults.ptx)
        if folder:
            inputs |= port_inputs(launch, folder)
        jobs.append(Job(partial(_row, launch, folder, options), inputs))
        keys.append(row_key(launch, inputs, (options, folder)))
    stored = None if state is None else State(state, launches[0].capture_folders)
    rows = _run(capture.path.name, jobs, keys, stored, RunOptions(threads, executor, progress))

    by_folder = {launch.path: row for launch, row in zip(launches, rows, strict=True)}
    by_folder |= {each.path: _broken_row(each, port is not None) for each in capture.broken}
    attrs = {"capture": str(capture.path), "tolerance": str(options.tolerance)}
    attrs |= {} if port is None else {"port": str(absolute(port))}
    return build_table(launch_labels(capture), [by_folder[entry.path] for entry in capture._entries], attrs)


def _check_has_work(capture: Capture, port: PathLike | None, port_options: tuple[object, ...]) -> None:
    if port is None and any(port_options):
        raise Error("variant, port_numerics and real_capture are for validating a port, and none is given.")
    if port is None and all(launch.defaults.ptx is None for launch in capture.launches):
        raise PtxError(f"{capture.path} has no PTX to replay. Open it with ptx= (--ptx), or give a port to validate.")
    if port is not None and not any(launch.kernel in LAYERS_BY_KERNEL for launch in capture.launches):
        raise Error(f"{capture.path} has no launch of a K or M layer, so there is no port to validate.")


def _run(label: str, jobs: list[Job], keys: list[str], state: State | None, running: RunOptions) -> list[Cells]:
    rows = {key: state.rows[key] for key in keys if key in state.rows} if state else {}
    if state and state.rows and running.progress is not False:
        announce(f"The state has {len(rows):,} of {len(keys):,} launches with the same files, options and rrlab.")
    left = [position for position, key in enumerate(keys) if key not in rows]

    def keep(position: int, row: Cells) -> None:
        rows[key := keys[left[position]]] = row
        if state and "error" not in (row["replay"], row.get("port")):  # its cause may pass, as a lack of memory does
            state.add(key, row)

    sweep(label, [jobs[position] for position in left], running, keep)
    return [rows[key] for key in keys]


def _row(launch: Launch, folder: Path | None, options: _Options, running: RunOptions) -> Cells:
    cells = replay_cells(_replayed(launch, options, running))
    return cells | port_cells(validation_row(launch, folder, options.request, running)) if folder else cells


def _replayed(launch: Launch, options: _Options, running: RunOptions) -> Report:
    report = Report(str(launch.path), launch.kernel)
    if launch.defaults.ptx is None:
        report.outcome = "skipped"
        return report
    try:
        result = report.replay(
            launch, out_of_range=options.out_of_range, max_steps=options.max_steps, **running._asdict()
        )
        report.judge(result, options.compare)
    except WorkerError:
        raise
    except (Error, OSError, MemoryError) as error:
        report.outcome, report.error = "error", str(error) or type(error).__name__
    return report


def _broken_row(broken: BrokenLaunch, has_port: bool) -> Cells:
    cells = replay_cells(Report(str(broken.path), broken.kernel, error=broken.reason))
    return cells | port_cells(Row(str(broken.path), broken.kernel, "error", broken.reason)) if has_port else cells
