"""Writing results and captures."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rrlab.capture import layout
from rrlab.capture.defaults import PTX_FOLDER, write_settings
from rrlab.capture.files import PathLike, absolute, list_folder, staged, write_array
from rrlab.capture.log import log_text
from rrlab.capture.manifest import manifest_text
from rrlab.capture.regions_file import REGIONS_FILE, write_regions
from rrlab.errors import CaptureError

if TYPE_CHECKING:
    from rrlab.capture.launch import Launch
    from rrlab.capture.result import Result


def save_result(result: Result, folder: PathLike) -> Path:
    folder = absolute(folder)
    layout.refuse_inside_capture(folder, result.launch._capture_folders)
    lacking = [layout.allocation_file(key) for key in result.launch.allocations if key not in result.buffers]
    lacking += [layout.surface_file(key) for key in result.launch.images if key not in result.surfaces]
    if stale := [name for name in lacking if os.path.exists(folder / name)]:
        raise CaptureError(f"{folder} holds {stale[0]}, which this result lacks. Saving there would mix two results.")
    with staged(folder) as staging:
        _write_buffers(result, staging)
        for offset, surface in result.surfaces.items():
            write_array(staging / layout.surface_file(offset), surface)
    return folder


def save_launch(launch: Launch, folder: PathLike, recorded: Result | None) -> Path:
    """Write a capture in the image hook's layout, the only one that holds images before and after."""
    folder = absolute(folder)
    layout.refuse_inside_capture(folder, launch._capture_folders)
    if os.path.isdir(folder) and list_folder(folder):
        raise CaptureError(f"{folder} is not empty. A capture is saved to a new or empty folder.")
    if recorded is not None:
        _check_is_whole_result(launch, recorded)
    name = re.sub(r"[^A-Za-z0-9_]", "_", launch.kernel)[:64]
    with staged(folder) as root:
        launch_folder = root / layout.REPLAY_FOLDER / f"replay-000001-{name}"
        _write_before(launch, launch_folder)
        if recorded is not None:
            _write_after(recorded, launch_folder / layout.OUTPUT_FOLDER)
        _write_ptx(launch, root / PTX_FOLDER, name)
        device = launch.defaults.device if recorded and recorded.origin == "recording" else None
        write_settings(root, launch.defaults.numerics, launch.defaults.fuse, device)
        if launch.regions:
            write_regions(root / REGIONS_FILE, launch.kernel, launch.regions.values())
        if samplers := {image.handle: image.sampler for image in launch.images.values() if image.sampler}:
            _write_text(root / layout.LOG_FILES[0], log_text(launch.kernel, samplers))
    return folder


def _check_is_whole_result(launch: Launch, recorded: Result) -> None:
    if any(getattr(recorded.launch, name) != getattr(launch, name) for name in ("kernel", "args", "grid", "block")):
        raise CaptureError(f"The {recorded.origin} is the result of another launch, of {recorded.launch.kernel}.")
    if recorded.blocks is not None:
        raise CaptureError(f"The {recorded.origin} ran only some blocks, so it cannot serve as a recording.")


def _write_before(launch: Launch, folder: Path) -> None:
    _write_text(folder / layout.MANIFEST_FILE, manifest_text(launch))
    (folder / layout.ARGS_FILE).write_bytes(launch.args)
    for allocation in launch.allocations.values():
        write_array(folder / layout.allocation_file(allocation.id), allocation.read())
    for image in launch.images.values():
        if image.texels and not image.problem:
            write_array(folder / layout.image_file(image.id), image.read())


def _write_after(result: Result, folder: Path) -> None:
    folder.mkdir()
    _write_buffers(result, folder)
    for offset, surface in result.surfaces.items():
        write_array(folder / layout.image_file(result.launch.images[offset].id), surface)


def _write_buffers(result: Result, folder: Path) -> None:
    for allocation in result.buffers:
        write_array(folder / layout.allocation_file(allocation), result.buffers[allocation])


def _write_ptx(launch: Launch, folder: Path, name: str) -> None:
    """Of a library or a folder, only the modules with this kernel: the rest is large, and seldom ours to pass on."""
    from rrlab.ptx.sources import find_modules  # imports the parser, which opening a capture does not need

    if (source := launch.defaults.ptx) is None:
        return
    modules = find_modules(source)
    if len(modules) > 1:
        modules = find_modules(source, launch.kernel)
    for number, module in enumerate(modules):
        _write_text(folder / (f"{name}-{number:04}.ptx" if modules[1:] else f"{name}.ptx"), module.text)


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")
