"""Reading small files and writing folders, with failures turned into errors that name the path."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import limits
from rrlab.capture.contents import Bytes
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
    """Without the files that a desktop leaves in any folder that it shows or copies."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if entry.name not in _STRAY_FILES and not entry.name.startswith("._")]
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
    staging = (folder if existed else folder.parent) / _temporary_name()
    try:
        staging.mkdir(parents=True)
        yield staging
        if existed:
            _move_contents(staging, folder)
        else:
            staging.rename(folder)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_contents(staging: Path, folder: Path) -> None:
    """Old files go before new ones come, so that even a killed process leaves no mixture that looks whole."""
    names = [entry.name for entry in list_folder(staging)]
    existing = [name for name in names if os.path.lexists(folder / name)]
    if obstacles := [name for name in existing if os.path.isdir(folder / name)]:
        raise CaptureError(f"{folder / obstacles[0]} is a folder, and is in the way. Choose another place.")
    if len(names) == 1:
        (staging / names[0]).replace(folder / names[0])
        return
    (old := staging / _temporary_name()).mkdir()
    moves = [(folder / name, old / name) for name in existing] + [(staging / name, folder / name) for name in names]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise


def _temporary_name() -> str:
    return f".rrlab-{uuid.uuid4().hex[:8]}"
