"""Reading small files and writing folders, with failures turned into errors that name the path."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import limits
from rrlab.capture.snapshots import Bytes
from rrlab.capture.staging import STAGING_NAME, clear_abandoned, half_moved, move_contents, staging_name
from rrlab.errors import CaptureError, Error
from rrlab.text import decode_text

PathLike: TypeAlias = str | os.PathLike[str]

_CHUNK = 1 << 20
_STRAY_FILES = frozenset({".DS_Store", ".directory", "Thumbs.db", "desktop.ini"})


def absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path, not {type(path).__name__}.")
    if "\0" in str(path):
        raise Error(f"{path} is not a path, since it holds a NUL.")
    return Path(os.path.abspath(os.path.expanduser(path)))


@contextmanager
def opened(path: Path, limit: int | None, advice: str = "") -> Iterator[BinaryIO]:
    """A regular file of at most `limit` bytes."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise CaptureError(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}.")
    try:
        with path.open("rb") as file:
            if limit is not None and (size := os.fstat(file.fileno()).st_size) > limit:
                raise CaptureError(f"{path} has {size:,} bytes, and the limit is {limit:,}. {advice}".rstrip())
            yield file
    except OSError as error:
        raise CaptureError(f"{path} cannot be read: {error.strerror}.") from error


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    with opened(path, limit) as file:
        return file.read()


def read_text(path: Path, limit: int = limits.DOCUMENT_BYTES) -> str:
    return decode_text(read_bytes(path, limit))


def list_folder(folder: Path) -> list[os.DirEntry[str]]:
    """Without the files that a desktop leaves in any folder that it shows or copies, and those of unfinished saves."""
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be listed: {error.strerror}.") from error
    stagings = [entry.name for entry in entries if STAGING_NAME.fullmatch(entry.name)]
    hidden = {*_STRAY_FILES, *stagings, *(name for each in stagings for name in half_moved(folder / each))}
    return [entry for entry in entries if entry.name not in hidden and not entry.name.startswith("._")]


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
def staged(folder: Path, last: str | None = None) -> Iterator[Path]:
    """An empty folder to write in. What it holds appears in `folder` only once all of it is written.

    `last` names the entry that makes the rest count, and so must not appear before them.
    """
    existed = os.path.isdir(folder)
    if not existed and os.path.lexists(folder):
        raise CaptureError(f"{folder} exists and is not a folder.")
    staging = (folder if existed else folder.parent) / staging_name()
    clear_abandoned(staging.parent)
    try:
        staging.mkdir(parents=True)
        yield staging
        if existed:
            names = (entry.name for entry in list_folder(staging))
            move_contents(staging, sorted(names, key=lambda name: (name == last, name)))
        else:
            staging.rename(folder)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
