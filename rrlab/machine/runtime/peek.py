"""Read a stopped block's registers and memory from Python."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.assemble import Executable
from rrlab.machine.program import Item
from rrlab.machine.registers import Constant, Register
from rrlab.machine.runtime.block import Machine
from rrlab.machine.state import LANES

_LONGEST_STRING = 1 << 16


def register_lanes(machine: Machine, executable: Executable, warp: int, item: Item) -> NDArray[Any]:
    """A writable view of a register that is no predicate."""
    assert isinstance(item, Register | Constant)
    start, size = executable.slots.offsets[item], item.width // 8
    return machine.registers.view(np.uint8)[warp, start : start + LANES * size].view(f"u{size}")


def view_of(segment: np.void, thread: int = 0) -> NDArray[np.uint8]:
    """A segment's bytes, for as long as its machine and Memory live."""
    host = int(segment["host"]) + thread * int(segment["stride"])
    return np.asarray((ctypes.c_uint8 * int(segment["size"])).from_address(host), np.uint8)


def read_bytes(machine: Machine, thread: int, address: int, most: int) -> bytes:
    """Up to `most` bytes at a generic address: fewer, or none, where the memory ends."""
    for segment in machine.segments:
        offset = address - int(segment["base"]) % (1 << 64)
        if 0 <= offset < segment["size"]:
            return view_of(segment, thread)[offset : offset + most].tobytes()
    return b""


def read_string(machine: Machine, thread: int, address: int) -> str:
    if not address:
        return "(null)"
    return read_bytes(machine, thread, address, _LONGEST_STRING).partition(b"\0")[0].decode(errors="replace")
