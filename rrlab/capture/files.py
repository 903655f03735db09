"""Reading small files and writing folders, with failures turned into errors that name the path."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.contents import Bytes
from rrlab.errors import CaptureError, Error
from rrlab.text import decode_text

PathLike: TypeAlias = str | os.PathLike[str]

_CHUNK = 1 << 20


def absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path, not {type(path).__name__}.")
    return Path(os.path.abspath(os.path.expanduser(path)))


def read_bytes(path: Path) -> bytes:
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise CaptureError(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise CaptureError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path))


def list_folder(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be listed: {error.strerror}.") from error


def bytes_of(array: NDArray[Any]) -> Bytes:
    """An array's bytes in C order, without a copy where they already lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def write_array(path: Path, array: NDArray[Any]) -> None:
    """Write an array's bytes, leaving holes for long runs of zeros."""
    data = bytes_of(array)
    with path.open("wb") as file:
        for start in range(0, data.size, _CHUNK):
            if (chunk := data[start : start + _CHUNK]).max():
                file.seek(start)
                file.write(chunk.data)
        file.truncate(data.size)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder to write in. What it holds appears in `folder` only once all of it is written."""
    existed = os.path.isdir(folder)
    if not existed and os.path.lexists(folder):
        raise CaptureError(f"{folder} exists and is not a folder.")
    staging = (folder if existed else folder.parent) / f".rrlab-{uuid.uuid4().hex[:8]}"
    try:
        staging.mkdir(parents=True)
        yield staging
        if existed:
            for entry in list(staging.iterdir()):
                entry.replace(folder / entry.name)
        else:
            staging.rename(folder)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
