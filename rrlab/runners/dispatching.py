"""Run one dispatch: in the built-in Vulkan runner or the user's own `kvk`, each a child process, or on the interpreter.

Its inputs are checked to fit their use, and its outputs are all new and whole, or absent.
"""

import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rrlab.capture.dispatch import BoundSurface, BoundTexture, Dispatch, InOut, image_bytes
from rrlab.capture.layout import refuse_inside_capture
from rrlab.devices.child import check_timeout, run_logged
from rrlab.devices.vulkan.client import Workspace, ask, failure_of, quotation
from rrlab.devices.vulkan.needs import NoDeviceError, check_interface
from rrlab.devices.vulkan.spirv import read_shader
from rrlab.errors import Error
from rrlab.files import other_kind
from rrlab.options import positive

DEFAULT_TIMEOUT = 120.0
INTERPRETER = "rrlab"  # as the name of a device
_NOWHERE = Path(os.devnull)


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
    numerics: str | None = None,
) -> DispatchReport:
    """Runs `shader` and writes the dispatch's outputs: all of them whole, or none. `numerics` is the interpreter's."""
    try:
        _clear_outputs(shader, dispatch)
        repeats, subgroup = positive("repeats", repeats, 1), positive("subgroup", subgroup, 32)
        _check_options(subgroup, kvk, device, timeout)
        declared = read_shader(shader)
        notes = check_inputs(dispatch)
        dispatch.bound()
        with Workspace() as workspace:
            written = workspace.lay_out(shader, dispatch)
            if (device or "").strip().casefold() == INTERPRETER:
                report = _run_interpreter(shader, dispatch, written, repeats, subgroup, numerics)
            elif kvk is None:
                check_interface(declared, dispatch, shader.name)
                report = _run_vulkan(workspace, {"repeats": repeats, "subgroup": subgroup, "device": device}, timeout)
            else:
                report = _run_kvk(workspace, kvk, repeats, subgroup, timeout)
            _check_written(written, dispatch, kvk or "The Vulkan runner")
            _publish(written, dispatch)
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


def _run_vulkan(workspace: Workspace, request: dict[str, object], timeout: float) -> DispatchReport:
    try:
        return DispatchReport(**ask(workspace, request, timeout))
    except NoDeviceError as error:
        raise NoDeviceError(
            f"{error}\nrrlab's interpreter needs no device: give device={INTERPRETER!r} (--device {INTERPRETER})."
        ) from None


def _run_interpreter(
    shader: Path, dispatch: Dispatch, outputs: list[Path], repeats: int, subgroup: int, numerics: str | None
) -> DispatchReport:
    from rrlab.runners.manifests import interpret  # slow to import

    notes = interpret(shader, dispatch, outputs, subgroup, numerics)
    untimed = ("The interpreter's speed says nothing of a device's, so it is not timed.",) if repeats > 1 else ()
    return DispatchReport("rrlab's interpreter", None, (*notes, *untimed))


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


def _clear_outputs(shader: Path, dispatch: Dispatch) -> None:
    """Remove what an earlier run wrote, which would pass for this run's if it failed. An input is never removed."""
    outputs = [file for file in dispatch.output_files() if file != _NOWHERE]
    places = Counter(os.path.normcase(os.path.join(os.path.realpath(file.parent), file.name)) for file in outputs)
    if repeated := [place for place, count in places.items() if count > 1]:
        raise Error(f"Two outputs go to {repeated[0]}.")
    for file in outputs:
        refuse_inside_capture(Path(os.path.abspath(file)), ())
        if file.exists() and not file.is_file():
            raise Error(f"The output {file} exists and is not a file.")
        if _is_among(file, [shader]):
            raise Error(f"The output {file} is the shader.")
    old = [file for file in outputs if not _is_among(file, dispatch.inputs())]
    sizes: dict[Path, int] = {}
    with suppress(OSError, Error):  # check_inputs names the fault
        sizes = dict(dispatch.outputs())
    for file in old:
        if file.exists() and file.stat().st_size != sizes.get(file) and (kind := other_kind(file)):
            raise Error(f"The output {file} exists and is {kind}, so it is left as it is. Rename it, or remove it.")
    for file in old:
        file.unlink(missing_ok=True)


def check_inputs(dispatch: Dispatch) -> list[str]:
    """Returns notes on what `kvk` would do without a word."""
    for file in dispatch.inputs():
        if not file.is_file():
            raise Error(f"The input {file} is {'not a file' if file.exists() else 'missing'}.")
        file.open("rb").close()
    if min(dispatch.grid) < 1:
        raise Error(f"The grid is {dispatch.grid[0]} by {dispatch.grid[1]}, so nothing would run.")
    return [*_check_images(dispatch), *_check_addresses(dispatch)]


def _publish(written: Sequence[Path], dispatch: Dispatch) -> None:
    """Move the runner's files to the outputs. All are first brought beside them, where a rename needs no room."""
    moves = [(source, file) for source, file in zip(written, dispatch.output_files(), strict=True) if file != _NOWHERE]
    beside = {file: file.with_name(f".rrlab-{uuid.uuid4().hex[:8]}") for _, file in moves}
    try:
        for source, file in moves:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, beside[file])
        for file, whole in beside.items():
            whole.replace(file)
    except OSError as error:
        raise Error(f"The output {file} cannot be written: {error.strerror}.") from None
    finally:
        for whole in filter(os.path.lexists, beside.values()):
            whole.unlink()


def _is_among(file: Path, others: Sequence[Path]) -> bool:
    return file.exists() and any(other.exists() and file.samefile(other) for other in others)


def _check_images(dispatch: Dispatch) -> list[str]:
    notes = []
    images: list[tuple[BoundTexture | BoundSurface, Path | None]] = [
        (texture, texture.file) for texture in dispatch.textures
    ]
    for image, file in images + [(surface, surface.init) for surface in dispatch.surfaces]:
        if not (needed := image_bytes(image)):
            raise Error(f"The image at offset {image.offset} is {image.width} by {image.height}, which is empty.")
        if file and (size := file.stat().st_size) != needed:
            remedy = "padded with zeros" if size < needed else "cut"
            notes.append(f"{file} has {size:,} bytes and its image {needed:,}, so it was {remedy}.")
    return notes


def _check_addresses(dispatch: Dispatch) -> list[str]:
    size, free_from = dispatch.param.stat().st_size, 0
    for buffer in sorted(dispatch.buffers, key=lambda buffer: buffer.offset):
        if buffer.offset + 8 > size:
            raise Error(f"`buf {buffer.offset}` puts an address outside the parameter block, which has {size} bytes.")
        if buffer.offset < free_from:
            raise Error(f"`buf {buffer.offset}` puts its address over that of `buf {free_from - 8}`.")
        if buffer.delta > buffer.file.stat().st_size:
            raise Error(f"`buf {buffer.offset}` points {buffer.delta:,} bytes into {buffer.file}, past its end.")
        free_from = buffer.offset + 8
    copies = Counter(buffer.file for buffer in dispatch.buffers)
    return [
        f"{count} `buf` lines each have their own copy of {file}: a store through one is not seen through another."
        for file, count in copies.items()
        if count > 1
    ]
