"""Where a run of bytes is kept: in a file, in memory, or nowhere. Once made, it never gives other bytes."""

import stat
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rrlab.capture.snapshots import Bytes as Bytes
from rrlab.capture.snapshots import Stamp, changed_text, read_snapshot, settled_stamp
from rrlab.errors import CaptureError
from rrlab.languages.ptx.hashing import fnv1a
from rrlab.progress import shielded

_KEPT_AT_ONCE = 64 << 20
_COPIED_UNNOTICED = 16 << 20  # Ctrl-C is not heard during a copy
_BRIDGE_HASH_START = 1469598103934665603  # the standard's, less its last digit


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


@dataclass(frozen=True)
class InFile(Contents):
    """A file as it is now. It is read on demand, and that is an error once it has changed."""

    path: Path
    size: int
    checksum: int | None = None  # given when only the bytes can prove that this is the right file
    stamp: Stamp | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(stamp=settled_stamp(self.path))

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
        return None if self.stamp and self.stamp.matches(status) else changed_text(self.path)

    def private_copy(self) -> Bytes:
        return self._load(writable=True)

    def read(self) -> Bytes:
        return _read_only(self._load(writable=False))

    def _load(self, writable: bool) -> Bytes:
        if problem := self.problem():
            raise CaptureError(problem)
        assert self.stamp
        try:
            data = read_snapshot(self.path, self.stamp, writable=writable)
        except OSError as error:
            raise CaptureError(self.problem() or f"{self.path} cannot be read: {error.strerror}.") from error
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
