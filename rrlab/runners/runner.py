"""Runs one dispatch in a child process: the built-in Vulkan runner, or the user's own `kvk`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from rrlab.capture.dispatch import Dispatch, InOut
from rrlab.devices.child import check_timeout, run_logged
from rrlab.devices.vulkan.client import Workspace, ask, failure_of, quotation
from rrlab.devices.vulkan.needs import check_interface
from rrlab.devices.vulkan.spirv import read_shader
from rrlab.errors import Error
from rrlab.options import positive
from rrlab.runners.dispatch_files import check_inputs, clear_outputs, publish

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class DispatchReport:
    """`timing` is the line that `kvk` prints when `repeats` is above 1."""

    device: str
    timing: str | None
    notes: tuple[str, ...]
    compile_seconds: float | None = None


def run_dispatch(
    shader: Path,
    dispatch: Dispatch,
    *,
    repeats: int = 1,
    subgroup: int = 32,
    kvk: Path | None = None,
    device: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> DispatchReport:
    """Runs `shader` and writes the dispatch's outputs: all of them whole, or none."""
    try:
        clear_outputs(shader, dispatch)
        repeats, subgroup = positive("repeats", repeats, 1), positive("subgroup", subgroup, 32)
        _check_options(subgroup, kvk, device, timeout)
        declared = read_shader(shader)
        notes = check_inputs(dispatch)
        dispatch.bound()
        with Workspace() as workspace:
            written = workspace.lay_out(shader, dispatch)
            if kvk is None:
                check_interface(declared, dispatch, shader.name)
                request: dict[str, object] = {"repeats": repeats, "subgroup": subgroup, "device": device}
                report = DispatchReport(**ask(workspace, request, timeout))
            else:
                report = _run_kvk(workspace, kvk, repeats, subgroup, timeout)
            _check_written(written, dispatch, kvk or "The Vulkan runner")
            publish(written, dispatch)
    except OSError as error:
        raise Error(f"{error.filename or 'The dispatch cannot use its files'}: {error.strerror}.") from error
    return replace(report, timing=report.timing and f"{shader}: {report.timing}", notes=(*notes, *report.notes))


def _check_options(subgroup: int, kvk: Path | None, device: str | None, timeout: float) -> None:
    if subgroup.bit_count() != 1:
        raise Error(f"subgroup must be a power of two, not {subgroup}.")
    check_timeout(timeout)
    if not isinstance(device, str | None):
        raise Error(f"device must be part of a device's name, not {device!r}.")
    if kvk is not None and device is not None:
        raise Error("A kvk chooses its own device, so give kvk or device, not both.")


def _run_kvk(workspace: Workspace, kvk: Path, repeats: int, subgroup: int, timeout: float) -> DispatchReport:
    command = [str(kvk.absolute()), "shader.spv", "manifest", str(repeats), str(subgroup)]
    child = run_logged(command, workspace.folder, timeout=timeout, cwd=workspace.folder)
    if failure := failure_of(child, timeout):
        raise Error(f"{kvk} {failure}.{quotation(child)}")
    timing = re.search(r"^.*shader\.spv: (.* us per .*)$", child.stdout, re.MULTILINE)
    compiled = re.search(r"^pipeline compile: ([0-9]+(?:\.[0-9]+)?) ms", child.stderr, re.MULTILINE)
    notes = (f"{kvk} printed no timing.",) if repeats > 1 and not timing else ()
    seconds = float(compiled[1]) / 1000 if compiled else None
    return DispatchReport(f"the device that {kvk.name} chose", timing[1] if timing else None, notes, seconds)


def _check_written(written: list[Path], dispatch: Dispatch, runner: Path | str) -> None:
    """`kvk` does not check its writes, and passes over lines that it does not know."""
    for source, (file, size) in zip(written, dispatch.outputs(), strict=True):
        if not source.is_file():
            from_inout = any(isinstance(item, InOut) and item.out == file for item in dispatch.storage)
            hint = " Older builds of kvk ignore `inout` lines." if from_inout else ""
            raise Error(f"{runner} reported success, but did not write {file}.{hint}")
        if source.stat().st_size != size:
            raise Error(f"{runner} wrote {source.stat().st_size:,} bytes for {file}, which should have {size:,}.")
