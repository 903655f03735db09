"""Reading a file as it was when it was opened, or not at all.

A user's file is never mapped, and is open only while it is read. A map would follow a rewrite, end the process with
SIGBUS after a truncation, and lock the file on Windows. A small file is read into memory. A large one is copied to a
temporary file without a name, which nobody else can change, and that is mapped.
"""

import errno
import mmap
import os
import platform
import shutil
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import CaptureError

Bytes = NDArray[np.uint8]

_SECOND = 10**9
_FINE_TICK = 30_000_000  # file times move in steps of at most 10 ms on Linux, and 16 ms on Windows
_COARSE_TICK = 2 * _SECOND + _FINE_TICK  # FAT's
_PIECE = 1 << 20
_MOST_IN_MEMORY = 8 << 20
_IDLE_COPIES, _IDLE_BYTES = 16, 4 << 30


class Stamp(NamedTuple):
    """What tells one state of a file from the next."""

    size: int
    modified: int
    changed: int  # moves even when a writer puts the old `modified` back
    inode: int
    host: str
    taken: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(
            status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, platform.node(), time.time_ns()
        )

    def matches(self, status: os.stat_result) -> bool:
        if (self.size, self.modified) != (status.st_size, status.st_mtime_ns):
            return False
        # A worker on another machine may have a copy, made with its times.
        return (self.changed, self.inode) == (status.st_ctime_ns, status.st_ino) or self.host != platform.node()


def settled_stamp(path: Path) -> Stamp | None:
    """A stamp that any later write will spoil, or None if there is no file.

    Two writes in one tick of the file system's clock leave the same times, so this waits for the last one's to end.
    """
    try:
        stamp = Stamp.of(path.stat())
    except OSError:
        return None
    for moment in (stamp.modified, stamp.changed):
        tick = _FINE_TICK if moment % _SECOND else _COARSE_TICK
        if abs(age := time.time_ns() - moment) < tick:
            time.sleep((tick - age) / _SECOND)
    return stamp


def changed_text(path: Path) -> str:
    return f"{path} has changed since it was opened. Open it again to get what it holds now."


def read_snapshot(path: Path, stamp: Stamp, *, writable: bool) -> Bytes:
    """The bytes that the file had at `stamp`, in an array that nothing else changes."""
    with _unchanged(path, stamp) as file:
        extents = _extents(file, stamp.size)
        if sum(map(len, extents)) <= _MOST_IN_MEMORY:
            return _in_memory(file, stamp.size, extents)
    try:
        return _copies.of(path, stamp, extents).mapped(writable)
    except OSError:  # a full disk must not stop anyone from reading
        with _unchanged(path, stamp) as file:
            return _in_memory(file, stamp.size, extents)


@contextmanager
def _unchanged(path: Path, stamp: Stamp) -> Iterator[FileIO]:
    """The open file. What was read from it counts only if the block ends without an error."""
    with FileIO(path) as file:
        try:
            yield file
        except EOFError:
            raise CaptureError(changed_text(path)) from None
    if not stamp.matches(path.stat()):
        raise CaptureError(changed_text(path))


def _extents(file: FileIO, size: int) -> list[range]:
    """The parts of a file that are not holes. Of a huge arena, that is often little."""
    if size <= _PIECE or not hasattr(os, "SEEK_DATA"):
        return [range(size)]
    extents, stop = [], 0
    try:
        while (start := file.seek(stop, os.SEEK_DATA)) < size:
            stop = min(file.seek(start, os.SEEK_HOLE), size)
            extents.append(range(start, stop))
    except OSError as error:
        if error.errno != errno.ENXIO:  # which says that the rest is a hole
            return [range(size)]
    return extents


def _pieces(extents: list[range]) -> Iterator[tuple[int, int]]:
    """Ctrl-C is heard between them."""
    return ((start, min(start + _PIECE, extent.stop)) for extent in extents for start in extent[::_PIECE])


def _fill(piece: Bytes, file: FileIO, start: int) -> None:
    file.seek(start)
    while piece.size:
        if not (count := file.readinto(piece.data)):
            raise EOFError
        piece = piece[count:]


def _in_memory(file: FileIO, size: int, extents: list[range]) -> Bytes:
    data = np.zeros(size, np.uint8)  # pages that are never written take no memory
    for start, stop in _pieces(extents):
        _fill(data[start:stop], file, start)
    return data


class _Copy:
    """A temporary file with the bytes of a large one. It goes when this object and all its maps have."""

    def __init__(self, path: Path, stamp: Stamp, extents: list[range]) -> None:
        self.size = stamp.size
        # Even holes need room where the temporary folder is in memory, and a map that finds none gives SIGBUS.
        if shutil.disk_usage(tempfile.gettempdir()).free < 2 * self.size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._file = tempfile.TemporaryFile(prefix="rrlab-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(self.size)
        buffer = np.empty(_PIECE, np.uint8)
        with _unchanged(path, stamp) as source:
            for start, stop in _pieces(extents):
                _fill(piece := buffer[: stop - start], source, start)
                if piece.max():
                    self._file.seek(start)
                    self._file.write(piece.data)
        self._file.flush()

    def mapped(self, writable: bool) -> Bytes:
        """A writable map copies only the pages that are written."""
        pages = _Map(self._file.fileno(), self.size, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ)
        pages.copy = self
        return np.frombuffer(pages, np.uint8)


class _Map(mmap.mmap):
    copy: _Copy  # so that others can share it for as long as an array uses it


class _Copies:
    """Those in use, and the latest others, since a launch is often replayed many times over."""

    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[tuple[Path, Stamp], _Copy] = weakref.WeakValueDictionary()
        self._latest: deque[_Copy] = deque(maxlen=_IDLE_COPIES)
        self._lock = threading.Lock()

    def of(self, path: Path, stamp: Stamp, extents: list[range]) -> _Copy:
        with self._lock:
            if (copy := self._alive.get((path, stamp))) is None:
                while self._latest and stamp.size + sum(each.size for each in self._latest) > _IDLE_BYTES:
                    self._latest.popleft()
                copy = self._alive[path, stamp] = _Copy(path, stamp, extents)
                self._latest.append(copy)
            return copy


_copies = _Copies()
