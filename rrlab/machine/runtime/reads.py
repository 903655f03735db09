"""What the blocks of a run read, for the runs that ask."""

from typing import Any

import numpy as np

from rrlab.comparison.spans import Spans
from rrlab.machine.runtime.block import Machine
from rrlab.machine.runtime.scheduler import ACCESSES_ONLY
from rrlab.machine.state import ACCESSED, LANES, LOG_RESERVE, WINDOW_SIZE, WINDOWS
from rrlab.numerics.native import native_entry

_ACCESSES = 1 << 12  # that are noted before they are made into ranges
_RANGES = 1 << 18  # that are gathered before they are joined
_WINDOWS_START, _MODULE = min(WINDOWS.values()), WINDOWS["module"]
_WROTE_A_VARIABLE = -1


class CannotSplit(Exception):
    """The blocks may communicate through memory. The message says how."""


class ReadLog:
    """The device addresses that the blocks of one machine read."""

    def __init__(self, machine: Machine) -> None:
        self._block = machine.block[0]
        self._accesses = np.empty(_ACCESSES + 2 * LOG_RESERVE, ACCESSED)
        self._ranges = np.empty((2, _RANGES + LANES * len(self._accesses)), np.int64)
        self._count = 0
        self._joined: list[Spans] = []
        self._first = self._accesses.ctypes.data
        self._block["trace"], self._block["accesses"] = ACCESSES_ONLY, self._first
        self._block["accesses_end"] = self._first + _ACCESSES * ACCESSED.itemsize

    def collect(self) -> None:
        """Take the accesses over from a machine that has stopped."""
        new = self._accesses[: (self._block["accesses"] - self._first) // ACCESSED.itemsize]
        self._block["accesses"] = self._first
        self._count = _add_reads(new, self._ranges, self._count)
        if self._count == _WROTE_A_VARIABLE:
            raise CannotSplit("a block writes a variable of the module")
        if self._count > _RANGES:
            self._join()

    def spans(self) -> Spans:
        self._join()
        return Spans.union(self._joined)

    def _join(self) -> None:
        start, stop = np.sort(self._ranges[:, : self._count])
        self._joined.append(Spans.union([Spans.of(start, stop)]))
        self._count = 0
        if len(self._joined) > 1 and len(self._joined[-1].start) * len(self._joined) > len(self._joined[0].start):
            self._joined = [Spans.union(self._joined)]


def is_private(address: int) -> bool:
    """Whether only its own block or cluster can write at a generic address."""
    return _WINDOWS_START <= address < _MODULE


@native_entry
def _add_reads(accesses: Any, ranges: Any, count: int) -> int:
    """Returns the new number of ranges."""
    for number in range(len(accesses)):
        access = accesses[number]
        for lane in range(LANES):
            address = np.int64(access.addresses[lane])
            if not access.mask >> lane & 1 or _WINDOWS_START <= address < _MODULE:
                continue
            if access.is_write:
                if _MODULE <= address < _MODULE + WINDOW_SIZE:
                    return _WROTE_A_VARIABLE
            elif count and ranges[0, count - 1] <= address <= ranges[1, count - 1]:
                ranges[1, count - 1] = max(ranges[1, count - 1], address + access.size)
            else:
                ranges[0, count], ranges[1, count] = address, address + access.size
                count += 1
    return count
