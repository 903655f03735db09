"""What becomes of the ranges that handlers log: which bytes a run wrote, and which block wrote each.

Ranges with their blocks are cheap for nearly all kernels. For one that scatters its stores they would cost more than
the replay, so that keeps one bit for each byte, and runs again when someone asks for the blocks.
"""

import functools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rrlab.machine import limits
from rrlab.machine.runtime.block import Machine
from rrlab.machine.runtime.memory import LoggedArea, Memory
from rrlab.machine.state import LINE_SHIFT, WRITE
from rrlab.model.writes import Integers, Ranges, Writes, WrittenBytes
from rrlab.numerics.native import inlined, native, native_entry
from rrlab.progress import shielded

MOST_OWNERS = (1 << 32) - 1  # blocks of a grid
_SLACK = 4  # it merges after growing by this part of the limit, and by as much as it kept the last time
_FEW_RANGES = 1 << 15  # which cost nothing worth saving
_STEPS_A_RANGE = 2  # fewer, and putting the ranges in order takes as long as the steps
_BYTES_A_RANGE = 4 * WRITE.itemsize  # fewer, and the ranges add more than a quarter to the written memory
_WIDEST_UNIT = 64  # bytes that share an owner


class WriteLog(Protocol):
    def start(self, memory: Memory) -> None:
        """Forget all, for a run on that memory."""

    def add(self, entries: NDArray[np.void], machine: Machine) -> None:
        """Any thread may call it. The entries are overwritten afterwards."""


def empty_into(log: WriteLog | None, machine: Machine) -> None:
    count, machine.block["log_count"] = int(machine.block["log_count"][0]), 0
    if log and count:
        log.add(machine.log[:count], machine)


class TooScattered(Exception):
    """A RangeLog has passed its limit."""


class RangeLog:
    """`parts` has the ranges with their blocks, in memory that does not grow with rewriting."""

    def start(self, memory: Memory) -> None:
        self.parts: list[NDArray[np.void]] = []
        self._memory, self._kept, self._added = memory, 0, 0
        self._lock = threading.Lock()

    def add(self, entries: NDArray[np.void], machine: Machine) -> None:
        part = _joined(entries, self._memory.log_span)
        with self._lock:
            self.parts.append(part)
            self._added += len(part)
            room = limits.WRITTEN_RANGES - self._kept
            if self._added > max(limits.WRITTEN_RANGES // _SLACK, min(self._kept, room)):
                shielded(self._merge)
        if self._kept > limits.WRITTEN_RANGES:
            raise TooScattered

    def writes(self) -> Writes:
        return self._memory.writes(self.parts)

    def _merge(self) -> None:
        columns = [np.concatenate([part[name] for part in self.parts]) for name in ("start", "stop", "block")]
        self.parts.clear()
        ranges = Ranges.merged(*columns)
        merged = np.empty(len(ranges), WRITE)
        merged["start"], merged["stop"], merged["block"] = ranges.start, ranges.stop, ranges.block
        self.parts.append(merged)
        self._kept, self._added = len(merged), 0


class ThriftyLog:
    """Ranges for as long as they are cheap, and then bits. `run_again` repeats the run into another log."""

    def __init__(self, run_again: Callable[[WriteLog], object]) -> None:
        self._run_again = run_again

    def start(self, memory: Memory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._parts: list[NDArray[np.void]] = []
        self._bits: NDArray[np.uint64] | None = None
        self._logged, self._ranges, self._bytes = Counter[int](), 0, 0  # the first by id of the machine
        self._bytes_in_bits = 0  # counting each as often as it was written

    def add(self, entries: NDArray[np.void], machine: Machine) -> None:
        if self._bits is None:
            self._logged[id(machine)] += len(entries)
            is_slow = self._logged[id(machine)] > max(_FEW_RANGES, machine.runs.sum() // _STEPS_A_RANGE)
            part, repeated = entries if is_slow else _joined(entries, self._memory.log_span), 0
        else:  # without the lock, which would let only one thread at a time work on a histogram
            count, repeated = _drop_known(self._bits, entries, self._memory.reduced)
            part, is_slow = entries[:count], True
        with self._lock:
            self._parts.append(part)
            self._bytes_in_bits += repeated
            if self._bits is None and (is_slow or self._is_large_with(part)):
                self._bits = np.zeros(self._memory.log_span // 64, np.uint64)
            while self._bits is not None and self._parts:
                self._bytes_in_bits += _set_bits(self._bits, self._parts.pop(), self._memory.reduced)

    def may_be_shared(self) -> bool:
        """Whether two blocks may have written one byte, or one read what another wrote. Reductions do not count."""
        readers, reduced = self._memory.readers, self._memory.reduced
        if self._bits is not None:
            counts = np.bitwise_count(self._bits)
            written = counts.sum() - sum(counts[start // 64 : stop // 64 + 1].sum() for start, stop in reduced)
            return self._bytes_in_bits > written or bool(readers[self._bits != 0].any())
        entries = np.concatenate([np.empty(0, WRITE), *self._parts])
        entries = entries[reduced.ravel().searchsorted(entries["start"], "right") % 2 == 0]
        entries = entries[np.argsort(entries["start"], kind="stable")]
        start, stop, block = entries["start"], entries["stop"], entries["block"]
        if len(start) == 0 or ((start[1:] < np.maximum.accumulate(stop)[:-1]) & (block[1:] != block[:-1])).any():
            return len(start) > 0
        lowest = start[0] >> LINE_SHIFT
        lines = lowest + np.flatnonzero(readers[lowest : (stop.max() - 1 >> LINE_SHIFT) + 1])
        first = np.searchsorted(np.maximum.accumulate(stop), lines << LINE_SHIFT, side="right")
        last = np.searchsorted(start, lines + 1 << LINE_SHIFT) - 1
        is_written = first <= last
        return any((block[each[is_written]] + 1 != readers[lines[is_written]]).any() for each in (first, last))

    def writes(self) -> Writes:
        if (bits := self._bits) is None:
            return self._memory.writes(self._parts)
        owners = _Owners(self._run_again)
        buffers, surfaces = dict[int, WrittenBytes](), dict[int, WrittenBytes]()
        for number, area in enumerate(self._memory.logged_areas):
            if (own := bits[area.position // 64 : -(-(area.position + area.size) // 64)]).any():
                written = _Scattered(own, area, functools.partial(owners.of, number))
                buffers |= dict.fromkeys(area.allocations, written)
                surfaces |= dict.fromkeys(area.surfaces, written)
        return Writes(buffers, surfaces)

    def _is_large_with(self, part: NDArray[np.void]) -> bool:
        self._ranges += len(part)
        self._bytes = min(self._bytes + int((part["stop"] - part["start"]).sum()), self._memory.log_span)
        return self._ranges > max(8 * _FEW_RANGES, self._bytes // _BYTES_A_RANGE)


@dataclass
class _OwnerMap:
    """For each `unit` bytes of an area, MOST_OWNERS less the lowest block that wrote them, or 0."""

    unit: int
    values: NDArray[np.uint32]


class _OwnerLog:
    """`maps` has one for each area that was written, by its number."""

    def start(self, memory: Memory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self.maps: dict[int, _OwnerMap] = {}

    def add(self, entries: NDArray[np.void], machine: Machine) -> None:
        for number, (start, stop, block) in enumerate(self._memory.by_area([entries])):
            if len(start):
                edges = int(np.bitwise_or.reduce(start | stop)) | _WIDEST_UNIT
                with self._lock:
                    owners = self._as_fine_as(number, edges & -edges)
                    _set_owners(owners.values, start // owners.unit, stop // owners.unit, block)

    def _as_fine_as(self, number: int, unit: int) -> _OwnerMap:
        if (owners := self.maps.get(number)) is None:
            area = self._memory.logged_areas[number]
            self.maps[number] = _OwnerMap(unit, np.zeros(-(-area.size // unit), np.uint32))
        elif unit < owners.unit:
            self.maps[number] = _OwnerMap(unit, owners.values.repeat(owners.unit // unit))
        return self.maps[number]


@dataclass
class _Owners:
    """Those of all areas, which are found together when the first is asked for."""

    run_again: Callable[[WriteLog], object]
    maps: dict[int, _OwnerMap] | None = None

    def of(self, number: int) -> _OwnerMap:
        if self.maps is None:
            self.run_again(log := _OwnerLog())
            self.maps = log.maps
        return self.maps.get(number, _OwnerMap(1, np.zeros(0, np.uint32)))


@dataclass(frozen=True, eq=False)
class _Scattered(WrittenBytes):
    """`bits` and the owners count the area's padding, and what this hands out does not."""

    bits: NDArray[np.uint64]
    area: LoggedArea
    find_owners: Callable[[], _OwnerMap]

    @property
    def size(self) -> int:
        is_padded = self.area.pitch != self.area.row_size
        return self.extent().size if is_padded else int(np.bitwise_count(self.bits).sum())

    def extent(self) -> Ranges:
        changes = self.bits ^ (self.bits << 1 | np.append(np.uint64(0), self.bits[:-1] >> 63))
        words = np.flatnonzero(changes)
        places = np.flatnonzero(np.unpackbits(changes[words].view(np.uint8), bitorder="little"))
        edges = np.append(64 * words[places // 64] + places % 64, 64 * len(self.bits))
        return self._unpadded(edges[:-1:2], edges[1::2], np.zeros(len(edges) // 2, np.int64))

    def within(self, low: int, high: int) -> Ranges:
        owners = self.find_owners()
        first, last = (self.area.padded(each) // owners.unit for each in (low, high))
        values = owners.values[first : last + 1]
        edges = np.flatnonzero(np.diff(values, prepend=0, append=0))
        is_written = values[edges[:-1]] != 0
        start, stop = ((first + each[is_written]) * owners.unit for each in (edges[:-1], edges[1:]))
        blocks = MOST_OWNERS - values[edges[:-1]][is_written].astype(np.int64)
        return self._unpadded(start, stop, blocks).within(low, high)

    def _unpadded(self, start: Integers, stop: Integers, block: Integers) -> Ranges:
        return Ranges.merged(self.area.unpadded(start), self.area.unpadded(stop), block)


def _joined(entries: NDArray[np.void], span: int) -> NDArray[np.void]:
    """Join the ranges of each block. A block's entries follow each other, and positions lie below `span`.

    The union of intervals needs only their sorted starts and their sorted stops, and a log is mostly long sorted runs.
    """
    blocks = entries["block"]
    offsets = np.cumsum(np.diff(blocks, prepend=blocks[:1]) != 0) * span
    starts, stops = (np.sort(entries[end] + offsets, kind="stable") for end in ("start", "stop"))
    opens = np.append(True, starts[1:] > stops[:-1])[: len(starts)]
    joined = np.empty(np.count_nonzero(opens), WRITE)
    joined["start"], joined["stop"] = (starts - offsets)[opens], (stops - offsets)[np.roll(opens, -1)]
    joined["block"] = blocks[opens]
    return joined


@native_entry
def _drop_known(words: Any, entries: Any, uncounted: Any) -> tuple[int, int]:
    """Move to the front all but short entries whose bits are set. Returns how many, and the bytes of the others."""
    count = total = 0
    for number in range(len(entries)):
        start, stop = entries[number].start, entries[number].stop
        if (start & 63) + stop - start <= 64 and _bits_of(start, stop - start) & ~words[start >> 6] == 0:
            total += _counted(start, stop, uncounted)
        else:
            entries[count].start, entries[count].stop = start, stop
            count += 1
    return count, total


@native_entry
def _set_bits(words: Any, entries: Any, uncounted: Any) -> int:
    """Returns how many bytes the entries have."""
    total = 0
    for number in range(len(entries)):
        start, stop = entries[number].start, entries[number].stop
        total += _counted(start, stop, uncounted)
        while start < stop:
            count = min(stop - start, 64 - (start & 63))
            words[start >> 6] |= _bits_of(start, count)
            start += count
    return total


@native
def _bits_of(start: int, count: int) -> Any:
    """Within one word."""
    return ~np.uint64(0) >> np.uint64(64 - count) << np.uint64(start & 63)


@inlined
def _counted(start: int, stop: int, uncounted: Any) -> int:
    """The size of a range, or 0 if it lies in one of some others."""
    for other in range(len(uncounted)):
        if uncounted[other, 0] <= start < uncounted[other, 1]:
            return 0
    return stop - start


@native_entry
def _set_owners(values: Any, start: Any, stop: Any, block: Any) -> None:
    for number in range(len(start)):
        for at in range(start[number], stop[number]):
            values[at] = max(values[at], MOST_OWNERS - block[number])
