"""The names and places of a capture's parts."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rrlab.capture.files import list_folder
from rrlab.errors import CaptureError

MANIFEST_FILE = "manifest.txt"
ARGS_FILE = "args.bin"
REPLAY_FOLDER = "replay"
DUMP_FOLDER = "dump"
OUTPUT_FOLDER = "gpu-output"
LOG_FILES = ("run/run.log", "run.log", "cuda.log")
LAUNCH_FOLDER_NAME = re.compile(r"replay-([0-9]+)-(.+)")


def file_stem(kernel: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:64]


def launch_folder(root: Path, number: int, kernel: str) -> Path:
    return root / REPLAY_FOLDER / f"replay-{number:06}-{file_stem(kernel)}"


def allocation_file(allocation: int) -> str:
    return f"alloc-{allocation}.bin"


def image_file(image: int) -> str:
    return f"image-{image}.bin"


def surface_file(offset: int) -> str:
    return f"surface-{offset}.bin"


@dataclass(frozen=True)
class Layout:
    root: Path  # where dump/, ptx/, the log and rrlab's own files would be
    launch_folders: list[Path]


def find_layout(path: Path) -> Layout:
    """Make sense of a capture's root, a folder of launch folders, or one launch folder."""
    if not os.path.isdir(path):
        fault = "is a file" if os.path.exists(path) else "does not exist"
        raise CaptureError(f"{path} {fault}. A capture is a folder.")
    if _is_launch_folder(path):
        return Layout(path.parent.parent if path.parent.name == REPLAY_FOLDER else path, [path])
    if folders := launch_folders_in(path / REPLAY_FOLDER):
        return Layout(path, folders)
    if folders := launch_folders_in(path):
        return Layout(path.parent if path.name == REPLAY_FOLDER else path, folders)
    if _should_be_launch_folder(path):
        return Layout(path, [path])
    raise CaptureError(
        f"{path} holds no launch: there is no folder with {MANIFEST_FILE} and {ARGS_FILE} in it or in its "
        f"{REPLAY_FOLDER}/. Record with D4R_CUDA_REPLAY_DUMP_DIR set."
    )


def is_capture(path: Path) -> bool:
    """Whether `find_layout` would find launches there."""
    return _is_launch_folder(path) or _is_root(path) or bool(launch_folders_in(path))


def launch_folders_in(folder: Path) -> list[Path]:
    """The children that are launch folders, or the remains of one."""
    if not os.path.isdir(folder):
        return []
    children = (folder / entry.name for entry in list_folder(folder) if entry.is_dir() and entry.name[0] != ".")
    return [child for child in children if _should_be_launch_folder(child)]


def refuse_inside_capture(folder: Path, own_folders: Iterable[Path]) -> None:
    """Stop a write to the folders that a launch came from, or to the parts of any other capture."""
    target = Path(os.path.realpath(folder))
    protected = {Path(os.path.realpath(each)) for each in own_folders}
    for place in (target, *target.parents):
        is_part = place.name in (REPLAY_FOLDER, DUMP_FOLDER) and _is_root(place.parent)
        if place in protected or is_part or _is_launch_folder(place) or (place == target and _is_root(place)):
            raise CaptureError(f"{folder} is part of a capture, and rrlab never changes one. Choose another folder.")


def _is_root(folder: Path) -> bool:
    return bool(launch_folders_in(folder / REPLAY_FOLDER))


def _is_launch_folder(folder: Path) -> bool:
    return os.path.exists(folder / MANIFEST_FILE) and os.path.exists(folder / ARGS_FILE)


def _should_be_launch_folder(folder: Path) -> bool:
    named = LAUNCH_FOLDER_NAME.fullmatch(folder.name)
    return bool(named) or any(os.path.exists(folder / name) for name in (MANIFEST_FILE, ARGS_FILE))
