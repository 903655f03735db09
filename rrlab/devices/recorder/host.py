"""Reading the program's own memory. A bad address is an OSError here, where a plain read would end the program."""

import ctypes
import errno
import mmap
import os
from typing import TypeVar

_Structure = TypeVar("_Structure", bound=ctypes.Structure)


def read(address: int, size: int) -> bytes:
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        data = os.pread(memory.fileno(), size, address) if address < 1 << 63 else b""
    if len(data) < size:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return data


def word(address: int, index: int = 0) -> int:
    """An entry of an array of pointers."""
    return int.from_bytes(read(address + 8 * index, 8), "little")


def structure_at(kind: type[_Structure], address: int) -> _Structure:
    return kind.from_buffer_copy(read(address, ctypes.sizeof(kind)))


def text_at(address: int) -> bytes:
    """Up to the first NUL."""
    pages: list[bytes] = []
    while not pages or b"\0" not in pages[-1]:
        pages.append(read(address, mmap.PAGESIZE - address % mmap.PAGESIZE))
        address += len(pages[-1])
    return b"".join(pages).partition(b"\0")[0]
