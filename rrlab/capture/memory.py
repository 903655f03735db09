"""Device allocations, and the arguments that point into them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rrlab.capture.contents import Contents
from rrlab.capture.snapshots import Bytes


@dataclass(frozen=True)
class Allocation:
    """`size` bytes at the device address `base`, as they were before the launch."""

    id: int
    base: int
    size: int
    _contents: Contents = field(repr=False)
    variable: str | None = None  # the name of the module's .global or .const variable that it is

    def __repr__(self) -> str:
        variable = f", variable={self.variable!r}" if self.variable else ""
        return f"Allocation(id={self.id}, base={self.base:#x}, size={self.size}{variable})"

    @property
    def problem(self) -> str | None:
        """Why the bytes cannot be read, or None when they can."""
        return self._contents.problem()

    def read(self) -> Bytes:
        """The bytes, read-only."""
        return self._contents.read()

    def private_copy(self) -> Bytes:
        """The bytes, writable. Of a large file, only the pages that are written take memory."""
        return self._contents.private_copy()


class Pointer(NamedTuple):
    """An argument that holds the base of an allocation plus `delta`."""

    allocation: int
    delta: int


def word_at(args: bytes, offset: int) -> int:
    """The 64-bit address or handle at an offset of the argument block."""
    return int.from_bytes(args[offset : offset + 8], "little")
