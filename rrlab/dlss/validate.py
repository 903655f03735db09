"""`validate`: judge a port of a K or M layer, or of every layer of a capture, here or on an executor."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from rrlab.capture.capture import Capture
from rrlab.capture.launch import Launch, Result, load_result
from rrlab.capture.layout import allocation_file
from rrlab.comparison.verdict import Status, TruthyVerdict, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.dlss.call import LayerCall
from rrlab.dlss.layers import LAYERS_BY_KERNEL, layers_named
from rrlab.dlss.scripts import fail_line
from rrlab.dlss.validation import Validation, ValidationOptions, validate_call
from rrlab.errors import CaptureError, Error
from rrlab.executors import Executor, Inputs, Job, RunOptions, WorkerError, check_executor, run_jobs
from rrlab.files import PathLike, absolute
from rrlab.languages.rdna.files import SUFFIX, holds_code_object
from rrlab.model.defaults import PtxSource, portable_ptx, ptx_inputs
from rrlab.model.launch import launch_inputs
from rrlab.numerics.profiles import IDEAL, profile_named
from rrlab.options import positive, remembered

_STATUSES = {"passed": Status.PASSED, "failed": Status.FAILED}


@dataclass(frozen=True, repr=False)
class Row(TruthyVerdict):
    """What became of one launch. It is plain data, so that a long capture does not keep every layer in memory."""

    folder: str
    kernel: str | None
    outcome: Literal["passed", "failed", "error", "skipped"]
    error: str | None = None
    validation: dict[str, Any] | None = None
    lines: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.outcome, Status.UNJUDGED)

    @property
    def verdict(self) -> str:
        if self.validation is not None:
            return str(self.validation["verdict"])
        return f"{Status.UNJUDGED}: {self.error or f'{self.kernel} is not a K or M layer'}"

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.validation["notes"]) if self.validation else ()

    def describe(self) -> Summary:
        facts = [("launch", Path(self.folder).name), *(("fault", fault) for fault in _faults(self))]
        return Summary("Row", self.verdict, facts, notes=self.notes)


class CaptureValidation(Verdict):
    """What `rrlab.validate` found in each launch of a capture."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = tuple(rows)

    @property
    def status(self) -> Status:
        """Passed if every K and M layer passed, and no launch is broken."""
        return Status.overall(row.status for row in self._due)

    @property
    def verdict(self) -> str:
        counts: Counter[str] = Counter(row.outcome for row in self.rows)
        words = {"passed": "passed", "failed": "failed", "error": "could not be checked", "skipped": "skipped"}
        shares = ", ".join(f"{counts[outcome]:,} {text}" for outcome, text in words.items() if outcome in counts)
        verdict = f"{self.status}: of {count_text(len(self.rows), 'launch', 'launches')}, {shares}"
        cause = next((row.error for row in self.rows if row.error), None)
        return f"{verdict}. {' '.join(cause.split())}" if cause else verdict

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"{Path(row.folder).name}: {_trouble(row)}" for row in self._due if not row.passed]
        if skipped := dict.fromkeys(str(row.kernel) for row in self.rows if row.outcome == "skipped"):
            notes.append(f"Skipped, as not a K or M layer: {', '.join(skipped)}.")
        return tuple(notes)

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        launches = [asdict(row) | {"status": row.status.value} for row in self.rows]
        return {"verdict": self.verdict, "passed": self.passed, "status": self.status.value, "launches": launches}

    @property
    def _due(self) -> list[Row]:
        return [row for row in self.rows if row.outcome != "skipped"]

    def describe(self) -> Summary:
        columns = ("launch", "outcome", "against", "blocks", "failing", "not byte-identical")
        table = Table("Layers", columns, [*map(_cells, self._due)])
        return Summary("CaptureValidation", self.verdict, (), [table], self.notes)


class _Keywords(TypedDict, total=False):
    layer: str | None
    ptx: PtxSource | Literal[False] | None
    variant: str | None
    numerics: str | None
    real_capture: bool
    blocks: Iterable[Sequence[int]] | None
    sample: int | None
    worst: int | None
    threads: int | None
    architecture: str | None
    executor: Executor | None
    progress: bool | None


@overload
def validate(launch: Launch, port: Launch | Result | PathLike, **keywords: Unpack[_Keywords]) -> Validation: ...
@overload
def validate(launch: Capture, port: PathLike, **keywords: Unpack[_Keywords]) -> CaptureValidation: ...
@remembered
def validate(
    launch: Launch | Capture,
    port: Launch | Result | PathLike,
    *,
    layer: str | None = None,
    ptx: PtxSource | Literal[False] | None = None,
    variant: str | None = None,
    numerics: str | None = None,
    real_capture: bool = False,
    blocks: Iterable[Sequence[int]] | None = None,
    sample: int | None = None,
    worst: int | None = None,
    threads: int | None = None,
    architecture: str | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Validation | CaptureValidation:
    """Check a port in every block of a K or M layer. The worst block decides.

    `port` is its Result or its output folder. A code object, or a Launch from `open_port`, is replayed under
    `numerics`. Given a whole capture, it makes one table. `port` is then a folder with an output folder named after
    each launch folder, or with KERNEL.hsaco for each layer.

    - `ptx`: by default the capture's. With PTX, both the port and the model are judged against its replay. With none,
      or False, the port is judged against the model.
    - `layer`, `variant`, `threads`, `progress`: as for `reference`.
    - `numerics`: by default "ideal" whatever the capture says, since a port runs on another chip.
    - `real_capture`: the looser limits, for a game's data.
    - `blocks`: check only these.
    - `sample`, `worst`: as d4r's scripts do, check a sample of this many blocks, and replay its `worst` (default 2).
    - `architecture`: what the port ran on, such as "gfx1201". It is only printed.
    - `executor`: as for `replay`. A capture is split by launch, if it has enough of them to keep the workers busy.
    """
    profile = IDEAL if numerics is None else profile_named(numerics)
    check_executor(executor)
    positive("threads", threads, 1)
    running = RunOptions(threads, executor, progress)
    options = ValidationOptions(
        layer=layer,
        ptx=ptx,
        variant=variant,
        numerics=profile.name,
        real_capture=real_capture,
        blocks=list(blocks) if isinstance(blocks, Iterable) else blocks,
        sample=sample,
        worst=worst,
        architecture=architecture,
    )
    if not isinstance(launch, Capture):
        call = LayerCall.of(launch, layer)
        result = port if isinstance(port, Launch | Result) else _load_port(launch.original or launch, port)
        return validate_call(call, result, options, running)
    if isinstance(port, Launch | Result):
        kind = "Result" if isinstance(port, Result) else "port from open_port"
        raise Error(f"A {kind} is of one launch. Validate it with that launch, such as capture.launch(NAME).")
    return _validate_capture(launch, port, options, running)


def _trouble(row: Row) -> str:
    return row.error or " ".join([*_faults(row), *row.notes])


def _faults(row: Row) -> list[str]:
    checks = row.validation["checks"] if row.validation else {}
    return [f"{name}: {fault}." for name, check in checks.items() if check["gated"] for fault in check["faults"]]


def _cells(row: Row) -> tuple[str, ...]:
    if row.validation is None:
        return Path(row.folder).name, row.outcome, "", "", "", ""
    blocks, faulty = row.validation["blocks"], " and ".join(row.validation["at_fault"])
    return (
        Path(row.folder).name,
        f"{faulty} {row.outcome}".lstrip(),
        row.validation["against"],
        f"{blocks['checked']:,} of {blocks['total']:,}",
        f"{blocks['failed']:,}",
        f"{blocks['differing']:,}",
    )


def _validate_capture(
    capture: Capture, port: PathLike, options: ValidationOptions, running: RunOptions
) -> CaptureValidation:
    launches = capture.launches if options.layer is None else launches_of_layer(capture, options.layer)
    folders = port_folders(capture, launches, port)
    options = replace(options, ptx=options.ptx and portable_ptx(options.ptx))
    of_ptx = {source: ptx_inputs(source) for source in set(map(options.ptx_for, launches))}
    jobs = [
        Job(
            partial(validation_row, launch, folder, options),
            launch_inputs(launch) | port_inputs(launch, folder) | of_ptx[options.ptx_for(launch)],
        )
        for launch, folder in zip(launches, folders, strict=True)
    ]
    finished: dict[int, Row] = {}
    run_jobs(capture.path.name, jobs, running, finished.__setitem__)
    rows = [row for _, row in sorted(finished.items())]
    rows += [Row(str(each.path), each.kernel, "error", each.reason) for each in capture.broken]
    if all(row.outcome == "skipped" for row in rows):
        raise CaptureError(f"{capture.path} has no launch of a K or M layer. Name a renamed kernel's layer in full.")
    return CaptureValidation(rows)


def port_folders(capture: Capture, launches: Sequence[Launch], port: PathLike) -> list[Path]:
    port = absolute(port)
    is_alone = len(launches) == 1 and not capture.broken
    if holds_code_object(port):
        if len({launch.kernel for launch in launches}) > 1:
            raise CaptureError(
                f"{port.name} is a port of one layer. Choose that, or give a folder of KERNEL.hsaco files."
            )
        return [port] * len(launches)
    if not os.path.isdir(port):
        raise CaptureError(f"{port} is not a folder.")
    return [_object_in(port, launch) or (port if is_alone else port / _folder_name(launch)) for launch in launches]


def port_inputs(launch: Launch, folder: Path) -> Inputs:
    """The files from which `_load_port` would take the port."""
    if holds_code_object(folder):
        return Inputs.of([folder])
    folders = folder, folder / _folder_name(launch)
    return Inputs.of(each / allocation_file(key) for each in folders for key in launch.allocations)


def _load_port(launch: Launch, port: PathLike) -> Launch | Result:
    """A code object; or the output in the inner folder that is named after the launch, or else in the folder."""
    path = absolute(port)
    if file := path if holds_code_object(path) else _object_in(path, launch):
        from rrlab.languages.rdna.protocol import code_object_port  # slow to import

        return code_object_port(launch, file)
    inner = path / _folder_name(launch)
    return load_result(launch, inner if os.path.isdir(inner) else port)


def _object_in(folder: Path, launch: Launch) -> Path | None:
    """KERNEL.hsaco, as d4r looks for it. What a device wrote for the launch goes before that."""
    outputs = _folder_name(launch), *map(allocation_file, launch.allocations)
    file = folder / f"{launch.kernel}{SUFFIX}"
    return file if os.path.isfile(file) and not any(os.path.exists(folder / each) for each in outputs) else None


def launches_of_layer(capture: Capture, name: str) -> list[Launch]:
    """Those with the layer's kernel; or a capture's only launch, which `LayerCall` then accepts or refuses."""
    kernels = [layer.kernel for layer in layers_named(name)]
    if found := [launch for launch in capture.launches if launch.kernel in kernels]:
        return found
    if len(capture.launches) == 1:
        return list(capture.launches)
    reasons = [each.reason for each in capture.broken if each.kernel in kernels]
    raise CaptureError(" ".join([f"{capture.path} has no usable launch of {' or '.join(kernels)}.", *reasons[:1]]))


def _folder_name(launch: Launch) -> str:
    return launch.path.name if launch.path else launch.kernel


def validation_row(launch: Launch, folder: Path, options: ValidationOptions, running: RunOptions) -> Row:
    row = Row(str(launch.path), launch.kernel, "skipped")
    if (layer := LAYERS_BY_KERNEL.get(launch.kernel)) is None and options.layer is None:
        return row
    try:
        validation = validate_call(LayerCall.of(launch, options.layer), _load_port(launch, folder), options, running)
        if validation.status is Status.UNJUDGED:
            raise CaptureError(validation.gap)
        outcome: Literal["passed", "failed"] = "passed" if validation.passed else "failed"
        return replace(row, outcome=outcome, validation=validation.summary(), lines=tuple(validation.lines()))
    except WorkerError:
        raise
    except (Error, OSError) as error:
        has_ptx = options.ptx_for(launch) is not None
        lines = (fail_line(layer.network, has_ptx, str(error)),) if layer else ()
        return replace(row, outcome="error", error=str(error), lines=lines)
