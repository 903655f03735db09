"""Writing one file whole or not at all, never into a capture, and never over a file of another kind."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from rrlab.capture.launch import Launch
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, write_file


def checked_target(path: PathLike, launches: Iterable[Launch], is_ours: Callable[[Path], bool]) -> Path:
    """`is_ours` says whether a file that is already there was written the same way, and so may be replaced."""
    file = absolute(path)
    if os.path.isdir(file):
        raise Error(f"{file} is a folder. Name a file to write.")
    if not os.path.isdir(file.parent):
        raise Error(f"{file} cannot be written: there is no folder {file.parent}.")
    refuse_inside_capture(file, {folder for launch in launches for folder in launch.capture_folders})
    if os.path.exists(file) and not _may_replace(file, is_ours):
        raise Error(
            f"{file} exists, and is not an earlier file of this kind from rrlab, so it is left as it is. "
            "Choose another name, or remove it."
        )
    return file


def save_file(path: PathLike, data: bytes, launches: Iterable[Launch], is_ours: Callable[[Path], bool]) -> Path:
    file = checked_target(path, launches, is_ours)
    write_file(file, data)
    return file


def _may_replace(file: Path, is_ours: Callable[[Path], bool]) -> bool:
    try:
        return file.is_file() and (file.stat().st_size == 0 or is_ours(file))
    except OSError as error:
        raise Error(f"{file} exists and cannot be read, so it is left as it is: {error.strerror}.") from error
