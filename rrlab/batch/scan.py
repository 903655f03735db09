"""`scan`: replay and validate every launch of a capture into one table, and the file from which a scan resumes."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import Literal

import xarray as xr

from rrlab.api.comparing import compare
from rrlab.batch.report import Report
from rrlab.batch.table import Cells, build_table, port_cells, replay_cells
from rrlab.capture.capture import Capture, launch_labels
from rrlab.capture.launch import Launch, Result
from rrlab.capture.layout import refuse_inside_capture
from rrlab.capture.manifest import BrokenLaunch
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pairing import IgnoreLike, ignored_items
from rrlab.dlss.layers import LAYERS_BY_KERNEL
from rrlab.dlss.validate import Row, port_folders, port_inputs, validation_row
from rrlab.dlss.validation import ValidationOptions
from rrlab.errors import Error, PtxError
from rrlab.executors import Executor, Inputs, Job, RunOptions, WorkerError, check_executor, run_jobs
from rrlab.files import PathLike, absolute, opened
from rrlab.languages.replaying import ReplayOptions
from rrlab.model.defaults import ModuleText, ptx_inputs
from rrlab.model.launch import launch_inputs
from rrlab.numerics.profiles import IDEAL, profile_named
from rrlab.options import positive
from rrlab.progress import announce

_FORMAT, _VERSION = "rrlab scan state", 1
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION}).encode()
_LONGEST_HEADER = 4096
_RULES = 2  # raised when a verdict can change. Under 1, a recording that was cut short could be "identical"


@dataclass(frozen=True)
class _Options:
    """All that decides a row, apart from the launch and its files."""

    tolerance: Tolerance
    ignore: IgnoreLike
    replay: ReplayOptions
    request: ValidationOptions
    threads: int | None  # they can change the order of atomic operations

    def compare(self, expected: Result, actual: Result) -> Comparison:
        return compare(expected, actual, ignore=self.ignore, **asdict(self.tolerance))


class ScanState:
    """A header, and a line of JSON for each finished launch. An interrupt or a full disk loses at most the last.

    A row is filed under a digest of all that it depends on, so one whose inputs, options or rules changed is not found.
    """

    def __init__(self, path: PathLike, capture_folders: Iterable[Path]) -> None:
        self._path = absolute(path)
        refuse_inside_capture(self._path, capture_folders)
        self.rows: dict[str, Cells] = {}
        header = b""
        if os.path.lexists(self._path):
            with opened(self._path, None) as file:
                header = file.readline(_LONGEST_HEADER)
                if not _HEADER.startswith(header):
                    self._check_header(_parsed(header))
                self.rows = dict(filter(None, map(_entry, file)))
        # Writing at once shows a bad path before any work is done, and completes a header that was cut short.
        self._append(_HEADER[len(header) :] if _HEADER.startswith(header) else b"")

    def add(self, key: str, row: Cells) -> None:
        entry = {"key": key, "row": row, "digest": _digest(json.dumps([key, row]))}
        self._append(b"\n" + json.dumps(entry).encode())

    def _append(self, data: bytes) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise Error(f"{self._path} cannot be written: {error.strerror}.") from error

    def _check_header(self, header: Mapping[str, object]) -> None:
        if header.get("format") != _FORMAT:
            raise Error(f"{self._path} is not the state of a scan, and is left as it is. Name another file.")
        if header.get("version") != _VERSION:
            raise Error(
                f"{self._path} has version {header.get('version')!r}, but this rrlab reads version {_VERSION}. "
                "Delete it, or name another file."
            )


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
    replay = ReplayOptions(out_of_range=out_of_range, max_steps=max_steps)
    positive("threads", threads, 1)
    check_executor(executor)
    _check_has_work(capture, port, (variant, port_numerics, real_capture))
    profile = IDEAL if port_numerics is None else profile_named(port_numerics)
    request = ValidationOptions(variant=variant, numerics=profile.name, real_capture=real_capture)
    options = _Options(Tolerance(atol, rtol, steps), ignored_items(ignore), replay, request, threads)

    launches = list(capture.launches)
    folders = [None] * len(launches) if port is None else port_folders(capture, launches, port)
    of_ptx, jobs, keys = cache(ptx_inputs), [], []
    for launch, folder in zip(launches, folders, strict=True):
        inputs = launch_inputs(launch, recording=True) | of_ptx(launch.defaults.ptx)
        if folder:
            inputs |= port_inputs(launch, folder)
        jobs.append(Job(partial(_row, launch, folder, options), inputs))
        keys.append(_row_key(launch, inputs, (options, folder)))
    stored = None if state is None else ScanState(state, launches[0].capture_folders)
    rows = _run(capture.path.name, jobs, keys, stored, RunOptions(threads, executor, progress))

    by_folder = {launch.path: row for launch, row in zip(launches, rows, strict=True)}
    by_folder |= {each.path: _broken_row(each, port is not None) for each in capture.broken}
    attrs = {"capture": str(capture.path), "tolerance": str(options.tolerance)}
    attrs |= {} if port is None else {"port": str(absolute(port))}
    return build_table(launch_labels(capture), [by_folder[entry.path] for entry in capture.entries], attrs)


def _check_has_work(capture: Capture, port: PathLike | None, port_options: tuple[object, ...]) -> None:
    if port is None and any(port_options):
        raise Error("variant, port_numerics and real_capture are for validating a port, and none is given.")
    if port is None and all(launch.defaults.ptx is None for launch in capture.launches):
        raise PtxError(f"{capture.path} has no PTX to replay. Open it with ptx= (--ptx), or give a port to validate.")
    if port is not None and not any(launch.kernel in LAYERS_BY_KERNEL for launch in capture.launches):
        raise Error(f"{capture.path} has no launch of a K or M layer, so there is no port to validate.")


def _run(label: str, jobs: list[Job], keys: list[str], state: ScanState | None, running: RunOptions) -> list[Cells]:
    rows = {key: state.rows[key] for key in keys if key in state.rows} if state else {}
    if state and state.rows and running.progress is not False:
        announce(f"The state has {len(rows):,} of {len(keys):,} launches with the same files, options and rrlab.")
    left = [position for position, key in enumerate(keys) if key not in rows]

    def keep(position: int, row: Cells) -> None:
        rows[key := keys[left[position]]] = row
        if state and "error" not in (row["replay"], row.get("port")):  # its cause may pass, as a lack of memory does
            state.add(key, row)

    run_jobs(label, [jobs[position] for position in left], running, keep)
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
        result = report.replay(launch, **vars(options.replay), **running._asdict())
        report.judge(result, options.compare)
    except WorkerError:
        raise
    except (Error, OSError, MemoryError) as error:
        report.outcome, report.error = "error", str(error) or type(error).__name__
    return report


def _broken_row(broken: BrokenLaunch, has_port: bool) -> Cells:
    cells = replay_cells(Report(str(broken.path), broken.kernel, error=broken.reason))
    return cells | port_cells(Row(str(broken.path), broken.kernel, "error", broken.reason)) if has_port else cells


def _row_key(launch: Launch, inputs: Inputs, options: object) -> str:
    # A function's repr differs from one process to the next.
    values = [value for field in fields(launch) if not callable(value := getattr(launch, field.name))]
    module = launch.defaults.ptx.data if isinstance(launch.defaults.ptx, ModuleText) else None  # its repr has no text
    return _digest(ascii((_RULES, values, module, inputs, options)))


def _entry(line: bytes) -> tuple[str, Cells] | None:
    """None for a line that was cut short or damaged."""
    entry = _parsed(line)
    key, row = entry.get("key"), entry.get("row")
    if isinstance(key, str) and isinstance(row, dict) and entry.get("digest") == _digest(json.dumps([key, row])):
        return key, row
    return None


def _parsed(line: bytes) -> Mapping[str, object]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
