"""`Launch` and `Result` as users get them: the model's pure classes, with the means to save and to load them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from numpy.typing import NDArray

from rrlab.capture.documents import PTX_FOLDER, REGIONS_FILE, write_regions, write_settings
from rrlab.capture.layout import (
    ARGS_FILE,
    CUBIN_FILE,
    LOG_FILES,
    MANIFEST_FILE,
    OUTPUT_FOLDER,
    REPLAY_FOLDER,
    allocation_file,
    file_stem,
    image_file,
    launch_folder,
    refuse_inside_capture,
    surface_file,
)
from rrlab.capture.log import log_text
from rrlab.capture.manifest import manifest_text
from rrlab.capture.ptx import find_modules, parameter_alignments
from rrlab.errors import CaptureError, Error
from rrlab.files import PathLike, absolute, atomic_folder, list_folder, other_kind
from rrlab.model.arguments import pack_arguments
from rrlab.model.contents import Absent, Contents, InFile, bytes_of, kept
from rrlab.model.defaults import Defaults, PtxSource, resolve_ptx
from rrlab.model.launch import PureLaunch, Recording, checked_name
from rrlab.model.memory import checked_cluster, checked_geometry
from rrlab.model.regions import RegionFinder
from rrlab.model.result import PureResult
from rrlab.options import remembered

_File: TypeAlias = tuple[str, NDArray[Any]]

_CHUNK = 1 << 20


class Launch(PureLaunch):
    """A kernel call with its memory before the call. It holds paths and sizes, and reads data only on request."""

    original: Launch | None  # type: ignore[assignment]  # mypy leaves a dataclass's Self unbound in its subclass
    # For `from_arrays`. It is set by api/opening.py, since what is known of particular kernels lies above this layer.
    region_finder: ClassVar[RegionFinder | None] = None

    @classmethod
    def from_arrays(
        cls,
        ptx: PtxSource | None,
        kernel: str,
        args: Sequence[object],
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
        *,
        cluster: int | Sequence[int] | None = None,
    ) -> Launch:
        """A launch of `kernel` with one value for each of its parameters.

        An array is copied and passed as a pointer, and becomes a region named `arg0`, `arg1`... after its position.
        NumPy scalars, structured scalars and bytes are passed by value. None is a null pointer or handle.
        A `Texture` or a `Surface` is copied and passed as a handle, and a `TensorMap` by value.
        `grid` counts blocks, with a `cluster` too.
        """
        code = None if ptx is None else resolve_ptx(ptx)
        packed = pack_arguments(args, lambda: [] if code is None else parameter_alignments(code, kernel))
        return cls(
            checked_name(kernel),
            *checked_geometry(grid, block, shared),
            bytes(packed.block),
            packed.allocations,
            packed.pointers,
            packed.images,
            defaults=Defaults(code),
            declared_regions=tuple(packed.regions),
            find_regions=cls.region_finder,
            cluster=checked_cluster(cluster),
            code_folder=code.parent if isinstance(code, Path) else None,
        )

    @property
    def recorded(self) -> Result:
        """The memory after the launch, as the capture holds it."""
        if self.original:
            return self.original.recorded
        if not isinstance(recording := self.recording, Recording):
            raise CaptureError(f"This launch of {self.kernel} has no recorded result. {recording}")
        notes = [*recording.notes, *([f"Recorded on {device}."] if (device := self.defaults.device) else [])]
        return Result.from_contents(self, recording.buffers, recording.surfaces, "recording", notes)

    def save(self, folder: PathLike, recorded: Result | None = None) -> Path:
        """Write a capture of this launch to a new or empty folder. `recorded` takes the place of its own recording.

        That of a port has the port's code and geometry, and the original's recording.
        """
        if self.code:
            raise Error(
                f"A capture holds only PTX, and this launch runs {self.code.name}. Save its original or its Result."
            )
        if not isinstance(recorded, Result | None):
            raise Error(f"recorded= takes a Result, such as one from rrlab.replay, not a {type(recorded).__name__}.")
        return _save_launch(self, folder, self.recorded if recorded is None and self.has_recording else recorded)


class Result(PureResult[Launch]):
    """The memory after a launch.

    - `buffers[id]`: a whole allocation, as bytes. A recording may lack some, and then its notes say why.
    - `surfaces[offset]`: the surface at an argument offset, as (H, W, C) stored elements.
    - `origin`, `numerics`, `fuse`: what made it. The last two are None unless rrlab did.
    - `blocks`: the linear numbers, x + gx * (y + gy * z), of the blocks that ran; None for the whole grid.
    - `writes`: which block wrote which bytes; None when that is unknown.
    """

    def save(self, folder: PathLike) -> Path:
        """Write `alloc-ID.bin` and `surface-OFFSET.bin` files, which `load_result` reads."""
        folder = absolute(folder)
        refuse_inside_capture(folder, self.launch.capture_folders)
        lacking = [allocation_file(key) for key in self.launch.allocations if key not in self.buffers]
        lacking += [surface_file(key) for key in self.launch.images if key not in self.surfaces]
        if stale := [name for name in lacking if os.path.exists(folder / name)]:
            raise CaptureError(
                f"{folder} holds {stale[0]}, which this result lacks. Saving there would mix two results."
            )
        if os.path.exists(manifest := folder / MANIFEST_FILE):
            raise CaptureError(f"{manifest} marks a launch folder, which cannot hold a result. Choose another folder.")
        with atomic_folder(folder) as draft:
            surfaces = ((surface_file(offset), surface) for offset, surface in self.surfaces.items())
            for name, array in chain(_buffer_files(self), surfaces):
                _refuse_other_kind(folder / name, array.nbytes)
                write_array(draft / name, array)
        return folder


def check_is_launch(given: object, caller: str = "This") -> None:
    if not isinstance(given, Launch):
        raise Error(f"{caller} takes a Launch first, such as capture.launches[0], not a {type(given).__name__}.")


def refuse_inside_its_capture(launch: Launch, path: PathLike) -> None:
    """Stop a write to the capture that the launch came from, or to the parts of any other."""
    refuse_inside_capture(absolute(path), launch.capture_folders)


@remembered
def load_result(launch: Launch, folder: PathLike) -> Result:
    """Open the output folder of a port: an `alloc-ID.bin` for every allocation of the launch."""
    check_is_launch(launch, "load_result")
    folder = absolute(folder)
    if not os.path.isdir(folder):
        raise CaptureError(f"{folder} is not a folder. A port's runner may need it made before the run.")
    if os.path.exists(folder / MANIFEST_FILE):
        raise CaptureError(f"{folder} is a launch folder: it holds the memory before the launch, not a result.")
    buffers = {each.id: InFile(folder / allocation_file(each.id), each.size) for each in launch.allocations.values()}
    surfaces: dict[int, Contents] = {}
    for offset, image in launch.images.items():
        if image.kind == "surface" and image.texels:
            paths = filter(os.path.exists, (folder / surface_file(offset), folder / image_file(image.id)))
            path = next(paths, None)
            absent = Absent(f"{folder} has no {surface_file(offset)}.")
            surfaces[offset] = InFile(path, image.texels.size) if path else absent
    files = [each for each in (*buffers.values(), *surfaces.values()) if isinstance(each, InFile)]
    if problems := [problem for file in files if (problem := file.problem())]:
        raise CaptureError("\n  ".join([f"{folder} is not a complete result of {launch.kernel}:", *problems]))
    kept_buffers, kept_surfaces = kept(buffers, surfaces)
    return Result.from_contents(launch, kept_buffers, kept_surfaces, f"folder {folder.name}")


def _refuse_other_kind(path: Path, size: int) -> None:
    """Raw memory has no mark, so a file of the right size may be ours whatever it holds."""
    if os.path.isfile(path) and path.stat().st_size != size and (kind := other_kind(path)):
        raise CaptureError(f"{path} exists and is {kind}, not a result's memory. Choose another folder, or remove it.")


def _save_launch(launch: Launch, folder: PathLike, recorded: Result | None) -> Path:
    """Write a capture in the image hook's layout, the only one that holds images before and after."""
    folder = absolute(folder)
    refuse_inside_capture(folder, launch.capture_folders)
    if os.path.isdir(folder) and list_folder(folder):
        raise CaptureError(f"{folder} is not empty. A capture is saved to a new or empty folder.")
    if recorded is not None:
        _check_is_whole_result(launch, recorded)
    name = file_stem(launch.kernel)
    with atomic_folder(folder, last=REPLAY_FOLDER) as root:
        inner = launch_folder(root, 1, launch.kernel)
        _write_before(launch, inner)
        if recorded is not None:
            _write_files(inner / OUTPUT_FOLDER, files_after(recorded))
        _write_ptx(launch, root / PTX_FOLDER, name)
        device = launch.defaults.device if recorded and recorded.origin == "recording" else None
        notes = launch.defaults.notes
        if (original := launch.original) and recorded and not _is_result_of(launch, recorded):
            notes += (f"This is a port of {original.kernel}. The recording is the original's.",)
        write_settings(root, replace(launch.defaults, device=device, notes=notes))
        if launch.regions:
            write_regions(root / REGIONS_FILE, launch.kernel, launch.regions.values())
        if log := log_text(1, launch.kernel, launch.images.values()):
            _write_text(root / LOG_FILES[0], log)
    return folder


def _is_result_of(launch: Launch, result: Result) -> bool:
    names = ("kernel", "args", "grid", "block")
    is_same_call = all(getattr(result.launch, name) == getattr(launch, name) for name in names)
    return is_same_call and (launch.original is None or result.launch.original is not None)


def _check_is_whole_result(launch: Launch, recorded: Result) -> None:
    if not any(_is_result_of(each, recorded) for each in (launch, launch.original) if each):
        raise CaptureError(f"The {recorded.origin} is the result of another launch, of {recorded.launch.kernel}.")
    if recorded.blocks is not None:
        raise CaptureError(f"The {recorded.origin} ran only some blocks, so it cannot serve as a recording.")


def _write_before(launch: Launch, folder: Path) -> None:
    _write_text(folder / MANIFEST_FILE, manifest_text(launch))
    (folder / ARGS_FILE).write_bytes(launch.args)
    _write_files(folder, files_before(launch))
    if launch.defaults.is_machine_code and launch.path and os.path.isfile(cubin := launch.path / CUBIN_FILE):
        shutil.copyfile(cubin, folder / CUBIN_FILE)


def files_before(launch: Launch) -> Iterator[_File]:
    for allocation in launch.allocations.values():
        yield allocation_file(allocation.id), allocation.read()
    for image in launch.images.values():
        if image.texels and not image.problem:
            yield image_file(image.id), image.read()


def files_after(result: Result) -> Iterator[_File]:
    yield from _buffer_files(result)
    for offset, surface in result.surfaces.items():
        yield image_file(result.launch.images[offset].id), surface


def _buffer_files(result: Result) -> Iterator[_File]:
    return ((allocation_file(key), result.buffers[key]) for key in result.buffers)


def _write_files(folder: Path, files: Iterable[_File]) -> None:
    folder.mkdir(exist_ok=True)
    for name, array in files:
        write_array(folder / name, array)


def _write_ptx(launch: Launch, folder: Path, name: str) -> None:
    """Of a library or a folder, only the modules with this kernel: the rest is large, and seldom ours to pass on."""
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


def write_array(path: Path, array: NDArray[Any]) -> None:
    """Write an array's bytes, leaving holes for long runs of zeros."""
    data = bytes_of(array)
    with path.open("wb") as file:
        for start in range(0, data.size, _CHUNK):
            if (chunk := data[start : start + _CHUNK]).max():
                file.seek(start)
                file.write(chunk.data)
        file.truncate(data.size)
