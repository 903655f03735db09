"""Where a run of bytes is kept: in a file, in memory, or nowhere. Once made, it never gives other bytes.

A user's file is never mapped, and is open only while it is read. A map would follow a rewrite, end the process with
SIGBUS after a truncation, and lock the file on Windows. A small file is read into memory. A large one is copied to a
temporary file without a name, which nobody else can change, and that is mapped.
"""

import errno
import mmap
import os
import platform
import shutil
import stat
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import CaptureError
from rrlab.files import seconds_to_settle
from rrlab.progress import shielded

Bytes = NDArray[np.uint8]

_KEPT_AT_ONCE = 64 << 20
_COPIED_UNNOTICED = 16 << 20  # Ctrl-C is not heard during a copy
_BRIDGE_HASH_START = 1469598103934665603  # the standard's, less its last digit

_PIECE = 1 << 20
_MOST_IN_MEMORY = 8 << 20
_IDLE_COPIES, _IDLE_BYTES = 16, 4 << 30

_FNV_START = 0xCBF29CE484222325
_FNV_PRIME = 1099511628211
_HASHED_AT_ONCE = 1 << 16


class Stamp(NamedTuple):
    """What tells one state of a file from the next."""

    size: int
    modified: int
    changed: int  # moves even when a writer puts the old `modified` back
    inode: int
    host: str
    taken: int  # so that a large file that is opened again is copied again

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(
            status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, platform.node(), time.time_ns()
        )

    def matches(self, status: os.stat_result) -> bool:
        if (self.size, self.modified) != (status.st_size, status.st_mtime_ns):
            return False
        # A worker on another machine may have a copy, made with its times.
        return (self.changed, self.inode) == (status.st_ctime_ns, status.st_ino) or self.host != platform.node()


class Contents(ABC):
    def problem(self) -> str | None:
        """Why the bytes cannot be read, as far as that shows without reading them."""
        return None

    @abstractmethod
    def private_copy(self) -> Bytes:
        """The bytes in an array that the caller may change."""

    def read(self) -> Bytes:
        """The bytes in a read-only array."""
        return _read_only(self.private_copy())

    def piece(self, start: int, most: int) -> bytes:
        """A few of the bytes, without reading a whole file."""
        return self.read()[start : start + most].tobytes()


@dataclass(frozen=True)
class InFile(Contents):
    """A file as it is now. It is read on demand, and that is an error once it has changed."""

    path: Path
    size: int
    checksum: int | None = None  # given when only the bytes can prove that this is the right file
    stamp: Stamp | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(stamp=_settled_stamp(self.path))

    def problem(self) -> str | None:
        was_whole = self.stamp is not None and self.stamp.size == self.size
        since = " It has changed since it was opened." if was_whole else ""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return f"{self.path} is missing.{since}"
        except OSError as error:
            return f"{self.path} cannot be read: {error.strerror}."
        if not stat.S_ISREG(status.st_mode):
            return f"{self.path} is not a file."
        if status.st_size != self.size:
            fault = "short" if status.st_size < self.size else "long"
            return f"{self.path} is too {fault}: it has {status.st_size:,} bytes, and should have {self.size:,}.{since}"
        return None if self.stamp and self.stamp.matches(status) else _changed_text(self.path)

    def private_copy(self) -> Bytes:
        return self._load(writable=True)

    def read(self) -> Bytes:
        return _read_only(self._load(writable=False))

    def piece(self, start: int, most: int) -> bytes:
        with self._reading() as stamp, _unchanged(self.path, stamp) as file:
            file.seek(start)
            return file.read(most)

    @contextmanager
    def _reading(self) -> Iterator[Stamp]:
        if problem := self.problem():
            raise CaptureError(problem)
        assert self.stamp
        try:
            yield self.stamp
        except OSError as error:
            raise CaptureError(self.problem() or f"{self.path} cannot be read: {error.strerror}.") from error

    def _load(self, writable: bool) -> Bytes:
        with self._reading() as stamp:
            data = _read_snapshot(self.path, stamp, writable=writable)
        if self.checksum is not None and fnv1a(data, _BRIDGE_HASH_START) != self.checksum:
            raise CaptureError(f"{self.path} has a truncated name, and its bytes lack the hash that the log gives.")
        return data


@dataclass(frozen=True, eq=False)
class InMemory(Contents):
    data: Bytes = field(repr=False)

    def private_copy(self) -> Bytes:
        return shielded(self.data.copy) if self.data.size > _COPIED_UNNOTICED else self.data.copy()

    def read(self) -> Bytes:
        return _read_only(self.data.view())


@dataclass(eq=False)
class _Kept(Contents):
    """Contents that outlive their file, once they have been read."""

    source: Contents

    def problem(self) -> str | None:
        return self.source.problem()

    def private_copy(self) -> Bytes:
        return self.source.private_copy()

    def read(self) -> Bytes:
        if not isinstance(self.source, InMemory):
            self.source = InMemory(self.source.read())
        return self.source.read()


def kept(*groups: Mapping[int, Contents]) -> list[dict[int, Contents]]:
    """For outputs that the next run of a port overwrites: small files are read now, and others when first used."""
    room = _KEPT_AT_ONCE
    holders: list[dict[int, Contents]] = [dict(group) for group in groups]
    files = [(each, holder, key) for holder in holders for key, each in holder.items() if isinstance(each, InFile)]
    for file, holder, key in sorted(files, key=lambda entry: entry[0].size):
        room -= file.size
        holder[key] = InMemory(file.read()) if room >= 0 and not file.problem() else _Kept(file)
    return holders


@dataclass(frozen=True)
class Zeros(Contents):
    size: int

    def private_copy(self) -> Bytes:
        try:
            return np.zeros(self.size, np.uint8)
        except MemoryError:
            raise CaptureError(f"There is no room in memory for an image of {self.size:,} bytes.") from None


@dataclass(frozen=True)
class Absent(Contents):
    reason: str

    def problem(self) -> str:
        return self.reason

    def private_copy(self) -> Bytes:
        raise CaptureError(self.reason)


def _read_only(data: Bytes) -> Bytes:
    data.flags.writeable = False
    return data


def bytes_of(array: NDArray[Any]) -> Bytes:
    """An array's bytes in C order, without a copy where they already lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _settled_stamp(path: Path) -> Stamp | None:
    """A stamp that any later write will spoil, or None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    if wait := seconds_to_settle(status):
        time.sleep(wait)
    return Stamp.of(status)


def _changed_text(path: Path) -> str:
    return f"{path} has changed since it was opened. Open it again to get what it holds now."


def _read_snapshot(path: Path, stamp: Stamp, *, writable: bool) -> Bytes:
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
            raise CaptureError(_changed_text(path)) from None
    if not stamp.matches(path.stat()):
        raise CaptureError(_changed_text(path))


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


def fnv1a(data: NDArray[np.uint8], state: int = _FNV_START) -> int:
    """64-bit FNV-1a, by which d4r identifies PTX modules and dump files: `state = (state ^ byte) * PRIME`.

    The xor only adds a small number that depends on the state's low byte. Once those are known, the rest is a
    polynomial in the prime, and needs no Python loop over bytes.
    """
    powers = np.cumprod(np.full(min(data.size, _HASHED_AT_ONCE), _FNV_PRIME, np.uint64))[::-1].copy()
    for start in range(0, data.size, _HASHED_AT_ONCE):
        chunk = data[start : start + _HASHED_AT_ONCE]
        low = _low_bytes(state & 0xFF, chunk)
        added = ((low ^ chunk).astype(np.int64) - low).view(np.uint64)
        weights = powers[-chunk.size :]
        state = (state * int(weights[0]) + int(added @ weights)) % (1 << 64)
    return state


def _low_bytes(first: int, chunk: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The state's low byte before each step. The prime is odd, so each bit is a running xor of the bits below it."""
    low = np.zeros_like(chunk)
    for bit in (1 << position for position in range(8)):
        flips = (low ^ chunk) * np.uint8(_FNV_PRIME & 0xFF)
        low[1:] |= np.bitwise_xor.accumulate(flips[:-1]) & bit
        low ^= np.uint8(first & bit)
    return low
