"""Writing one file whole or not at all, and never into a capture."""

import os
from collections.abc import Iterable
from pathlib import Path

from rrlab.capture.files import PathLike, absolute, staged
from rrlab.capture.launch import Launch
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error


def checked_target(path: PathLike, launches: Iterable[Launch] = ()) -> Path:
    file = absolute(path)
    if os.path.isdir(file):
        raise Error(f"{file} is a folder. Name a file to write.")
    if not os.path.isdir(file.parent):
        raise Error(f"{file} cannot be written: there is no folder {file.parent}.")
    refuse_inside_capture(file, {folder for launch in launches for folder in launch._capture_folders})
    return file


def save_file(path: PathLike, data: bytes, launches: Iterable[Launch]) -> Path:
    file = checked_target(path, launches)
    with staged(file.parent) as staging:
        (staging / file.name).write_bytes(data)
    return file
