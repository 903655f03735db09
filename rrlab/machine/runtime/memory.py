"""The memory that all blocks of a replay share, at the addresses that the device used."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.errors import CaptureError
from rrlab.machine.images import SURFACE_ADDRESSES
from rrlab.machine.program import MemoryLayout, StaticMemory
from rrlab.machine.runtime.image_table import ImageTable
from rrlab.machine.state import SEGMENT, WINDOW_SIZE, WINDOWS, WRITE, Allows
from rrlab.model.writes import Integers, Patch, Writes


class _Area(NamedTuple):
    base: int
    data: NDArray[np.uint8]
    allows: int
    position: int = -1

    @property
    def signed_base(self) -> int:
        return int(np.uint64(self.base).view(np.int64))


class Memory:
    """Private copies of a launch's allocations and surfaces, its arguments, and the module's variables.

    The write log numbers the bytes of all allocations and surfaces in one sequence, with a gap between neighbours.
    """

    def __init__(self, launch: Launch, layout: MemoryLayout, images: ImageTable) -> None:
        self.images = images
        usable = [each for each in launch.allocations.values() if not each.problem]
        _check_addresses(launch)
        copies = {each.id: each.private_copy() for each in usable}
        if layout.whole_words:
            copies |= {key: np.pad(data, (0, -data.size % 4)) for key, data in copies.items() if data.size % 4}
        self.buffers = {each.id: copies[each.id][: each.size] for each in usable}
        self.notes = [
            f"Alloc {each.id} is left out: {each.problem}" for each in launch.allocations.values() if each.problem
        ]
        self.notes += images.notes()
        everything = Allows.GLOBAL | Allows.WRITE
        logged = [_Area(each.base, copies[each.id], everything) for each in usable]
        logged += [_Area(store.address, store.rows, Allows.WRITE) for store in images.writable]
        *self._starts, self.log_span = itertools.accumulate((area.data.size + 1 for area in logged), initial=0)
        self._areas = [
            *(area._replace(position=start) for area, start in zip(logged, self._starts, strict=True)),
            _Area(WINDOWS["param"], np.frombuffer(launch.args, np.uint8), 0),
            _Area(WINDOWS["const"], _filled(layout.constants, launch), 0),
            _Area(WINDOWS["module"], _filled(layout.module, launch), everything),
        ]
        records = [
            (area.signed_base, area.data.size, area.data.ctypes.data, 0, area.position, area.allows)
            for area in self._areas
            if area.data.size
        ]
        self.segments = np.array(records, SEGMENT)
        self.lock = np.zeros(32, np.uint32)

    def writable(self) -> list[tuple[int, NDArray[np.uint8]]]:
        """All that a block can change, each with its position in the write log, or -1 if it is not logged."""
        return [
            (area.position, area.data.reshape(-1))
            for area in self._areas
            if area.allows & Allows.WRITE and area.data.size
        ]

    def writes(self, logged: list[NDArray[np.void]]) -> Writes:
        ranges = self._by_area(logged)
        surfaces = {
            offset: (store.unpadded(start), store.unpadded(stop), block)
            for store, (start, stop, block) in zip(self.images.writable, ranges[len(self.buffers) :], strict=True)
            for offset in store.surfaces
        }
        buffers = {
            key: (start.clip(max=data.size), stop.clip(max=data.size), block)
            for (key, data), (start, stop, block) in zip(self.buffers.items(), ranges, strict=False)
        }
        return Writes.from_ranges(buffers, surfaces)

    def patches(self, logged: list[NDArray[np.void]]) -> dict[int, Patch]:
        """The written bytes of each allocation and surface, by its device address."""
        return {
            area.signed_base: Patch.cut(area.data.reshape(-1), start, stop)
            for area, (start, stop, _) in zip(self._areas, self._by_area(logged), strict=False)
            if len(start)
        }

    def apply(self, patches: Mapping[int, Patch]) -> None:
        for area in self._areas:
            if area.data.size and area.signed_base in patches:
                patches[area.signed_base].apply(area.data.reshape(-1))

    def _by_area(self, logged: list[NDArray[np.void]]) -> list[tuple[Integers, Integers, Integers]]:
        entries = np.concatenate([np.empty(0, np.int64), *(each.view(np.int64) for each in logged)]).reshape(-1, 3)
        targets = np.searchsorted(self._starts, entries[:, 0], side="right") - 1
        counts = np.bincount(targets, minlength=len(self._starts))
        if np.count_nonzero(counts) > 1:
            small = targets.astype(np.min_scalar_type(len(counts)))  # which NumPy sorts in linear time
            entries = entries.take(np.argsort(small, kind="stable"), axis=0)
        return [
            (own[:, 0] - position, own[:, 1] - position, own[:, 2].copy())
            for own, position in zip(np.split(entries, np.cumsum(counts)), self._starts, strict=False)
        ]


def compact_log(entries: NDArray[np.void], span: int) -> NDArray[np.void]:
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


def _filled(window: StaticMemory, launch: Launch) -> NDArray[np.uint8]:
    data = np.zeros(window.size, np.uint8)
    variables = {each.variable: each for each in launch.allocations.values()}
    for start, contents in window.contents.items():
        initial = variables[contents].read() if isinstance(contents, str) else np.frombuffer(contents, np.uint8)
        data[start : start + len(initial)] = initial
    return data


def _check_addresses(launch: Launch) -> None:
    reserved = ("the addresses that rrlab reserves", min(WINDOWS.values()), len(WINDOWS) * WINDOW_SIZE)
    surfaces = ("the addresses that rrlab gives surfaces", SURFACE_ADDRESSES, SURFACE_ADDRESSES)
    allocations = [(f"alloc {each.id}", each.base, each.size) for each in launch.allocations.values() if each.size]
    ordered = sorted([reserved, surfaces, *allocations], key=lambda entry: entry[1])
    for (name, base, size), (next_name, next_base, _) in itertools.pairwise(ordered):
        if base + size > next_base:
            raise CaptureError(f"{launch.path or launch.kernel}: {name} overlaps {next_name} at {next_base:#x}.")
