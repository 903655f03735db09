"""Writing results and captures."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from rrlab.capture import layout
from rrlab.capture.defaults import PTX_FOLDER, write_settings
from rrlab.capture.files import PathLike, absolute, list_folder, opened, staged, write_array
from rrlab.capture.log import log_text
from rrlab.capture.manifest import manifest_text
from rrlab.capture.regions_file import REGIONS_FILE, write_regions
from rrlab.errors import CaptureError

if TYPE_CHECKING:
    from rrlab.capture.launch import Launch
    from rrlab.capture.result import Result

_File: TypeAlias = tuple[str, NDArray[Any]]

# How text, and the files of NumPy, zip (npz, PyTorch), PNG, PDF, HDF5 and ELF, begin.
_OTHER_KIND = re.compile(rb"[\t\n\r -~]+\Z|\x93NUMPY|PK\x03\x04|\x89PNG|%PDF|\x89HDF|\x7fELF")
_TELLING_BYTES = 512


def save_result(result: Result, folder: PathLike) -> Path:
    folder = absolute(folder)
    layout.refuse_inside_capture(folder, result.launch.capture_folders)
    lacking = [layout.allocation_file(key) for key in result.launch.allocations if key not in result.buffers]
    lacking += [layout.surface_file(key) for key in result.launch.images if key not in result.surfaces]
    if stale := [name for name in lacking if os.path.exists(folder / name)]:
        raise CaptureError(f"{folder} holds {stale[0]}, which this result lacks. Saving there would mix two results.")
    if os.path.exists(manifest := folder / layout.MANIFEST_FILE):
        raise CaptureError(f"{manifest} marks a launch folder, which cannot hold a result. Choose another folder.")
    with staged(folder) as staging:
        surfaces = ((layout.surface_file(offset), surface) for offset, surface in result.surfaces.items())
        for name, array in chain(_buffer_files(result), surfaces):
            _refuse_other_kind(folder / name, array.nbytes)
            write_array(staging / name, array)
    return folder


def _refuse_other_kind(path: Path, size: int) -> None:
    """Raw memory has no mark, so a file of the right size may be ours whatever it holds."""
    if os.path.isfile(path) and path.stat().st_size != size:
        with opened(path, None) as file:
            if _OTHER_KIND.match(file.read(_TELLING_BYTES)):
                raise CaptureError(f"{path} exists, and is not a result's memory. Choose another folder, or remove it.")


def save_launch(launch: Launch, folder: PathLike, recorded: Result | None) -> Path:
    """Write a capture in the image hook's layout, the only one that holds images before and after."""
    folder = absolute(folder)
    layout.refuse_inside_capture(folder, launch.capture_folders)
    if os.path.isdir(folder) and list_folder(folder):
        raise CaptureError(f"{folder} is not empty. A capture is saved to a new or empty folder.")
    if recorded is not None:
        _check_is_whole_result(launch, recorded)
    name = layout.file_stem(launch.kernel)
    with staged(folder, last=layout.REPLAY_FOLDER) as root:
        launch_folder = layout.launch_folder(root, 1, launch.kernel)
        _write_before(launch, launch_folder)
        if recorded is not None:
            _write_files(launch_folder / layout.OUTPUT_FOLDER, files_after(recorded))
        _write_ptx(launch, root / PTX_FOLDER, name)
        device = launch.defaults.device if recorded and recorded.origin == "recording" else None
        write_settings(root, replace(launch.defaults, device=device))
        if launch.regions:
            write_regions(root / REGIONS_FILE, launch.kernel, launch.regions.values())
        if log := log_text(1, launch.kernel, launch.images.values()):
            _write_text(root / layout.LOG_FILES[0], log)
    return folder


def _check_is_whole_result(launch: Launch, recorded: Result) -> None:
    if any(getattr(recorded.launch, name) != getattr(launch, name) for name in ("kernel", "args", "grid", "block")):
        raise CaptureError(f"The {recorded.origin} is the result of another launch, of {recorded.launch.kernel}.")
    if recorded.blocks is not None:
        raise CaptureError(f"The {recorded.origin} ran only some blocks, so it cannot serve as a recording.")


def _write_before(launch: Launch, folder: Path) -> None:
    _write_text(folder / layout.MANIFEST_FILE, manifest_text(launch))
    (folder / layout.ARGS_FILE).write_bytes(launch.args)
    _write_files(folder, files_before(launch))


def files_before(launch: Launch) -> Iterator[_File]:
    for allocation in launch.allocations.values():
        yield layout.allocation_file(allocation.id), allocation.read()
    for image in launch.images.values():
        if image.texels and not image.problem:
            yield layout.image_file(image.id), image.read()


def files_after(result: Result) -> Iterator[_File]:
    yield from _buffer_files(result)
    for offset, surface in result.surfaces.items():
        yield layout.image_file(result.launch.images[offset].id), surface


def _buffer_files(result: Result) -> Iterator[_File]:
    return ((layout.allocation_file(key), result.buffers[key]) for key in result.buffers)


def _write_files(folder: Path, files: Iterable[_File]) -> None:
    folder.mkdir(exist_ok=True)
    for name, array in files:
        write_array(folder / name, array)


def _write_ptx(launch: Launch, folder: Path, name: str) -> None:
    """Of a library or a folder, only the modules with this kernel: the rest is large, and seldom ours to pass on."""
    from rrlab.languages.ptx.sources import find_modules  # imports the parser, which opening a capture does not need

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
