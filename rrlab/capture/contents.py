"""Where a run of bytes is kept: in a file, in memory, or nowhere."""

import mmap
import stat
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import CaptureError
from rrlab.progress import shielded
from rrlab.ptx.hashing import fnv1a

Bytes = NDArray[np.uint8]

# Each map holds a file descriptor, and smaller files are read about as quickly as they are mapped.
_SMALLEST_MAPPED = 1 << 20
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
    path: Path
    size: int
    checksum: int | None = None  # given when only the bytes can prove that this is the right file

    def problem(self) -> str | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return f"{self.path} is missing."
        except OSError as error:
            return f"{self.path} cannot be read: {error.strerror}."
        if not stat.S_ISREG(status.st_mode):
            return f"{self.path} is not a file."
        if status.st_size != self.size:
            fault = "short" if status.st_size < self.size else "long"
            return f"{self.path} is too {fault}: it has {status.st_size:,} bytes, and should have {self.size:,}."
        return None

    def private_copy(self) -> Bytes:
        return self._load(mmap.ACCESS_COPY)

    def read(self) -> Bytes:
        return _read_only(self._load(mmap.ACCESS_READ))

    def _load(self, access: int) -> Bytes:
        if problem := self.problem():
            raise CaptureError(problem)
        try:
            with self.path.open("rb") as file:
                if self.size < _SMALLEST_MAPPED:
                    data = np.fromfile(file, np.uint8, self.size)
                else:
                    data = np.frombuffer(mmap.mmap(file.fileno(), self.size, access=access), np.uint8)
        except OSError as error:
            raise CaptureError(f"{self.path} cannot be read: {error.strerror}.") from error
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
