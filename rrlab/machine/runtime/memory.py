"""The memory that all blocks of a replay share, at the addresses that the device used."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.errors import CaptureError
from rrlab.machine.images import SURFACE_ADDRESSES
from rrlab.machine.program import MemoryLayout, StaticMemory
from rrlab.machine.runtime.image_table import ImageTable
from rrlab.machine.state import LINE_SHIFT, SEGMENT, WINDOW_SIZE, WINDOWS, Allows
from rrlab.model.writes import Integers, Patch, RawRanges, Writes


class _Area(NamedTuple):
    base: int
    data: NDArray[np.uint8]
    allows: int
    position: int = -1

    @property
    def signed_base(self) -> int:
        return int(np.uint64(self.base).view(np.int64))


class LoggedArea(NamedTuple):
    """An allocation, or some surfaces' memory. The write log gives it `rows` of `pitch` bytes from `position`."""

    position: int
    rows: int
    row_size: int  # without the padding
    pitch: int
    allocations: Sequence[int] = ()
    surfaces: Sequence[int] = ()

    @property
    def size(self) -> int:
        return self.rows * self.pitch

    def unpadded(self, offsets: Integers) -> Integers:
        if self.pitch == self.row_size:
            return offsets
        row, column = np.divmod(offsets, self.pitch)
        return np.asarray(row * self.row_size + np.minimum(column, self.row_size))

    def padded(self, offset: int) -> int:
        return offset + offset // self.row_size * (self.pitch - self.row_size)


class Memory:
    """Private copies of a launch's allocations and surfaces, its arguments, and the module's variables.

    The `borrowed` allocations are the launch's own bytes, and a write to one is a fault.
    The write log numbers the bytes of all allocations and surfaces in one sequence, with a gap between neighbours.
    """

    def __init__(
        self, launch: Launch, layout: MemoryLayout, images: ImageTable, borrowed: Collection[int] = ()
    ) -> None:
        self.images = images
        usable = [each for each in launch.allocations.values() if not each.problem]
        _check_addresses(launch)
        copies = {each.id: each.read() if each.id in borrowed else each.private_copy() for each in usable}
        if layout.whole_words:
            copies |= {key: np.pad(data, (0, -data.size % 4)) for key, data in copies.items() if data.size % 4}
        self.buffers = {each.id: copies[each.id][: each.size] for each in usable}
        self.notes = [
            f"Alloc {each.id} is left out: {each.problem}" for each in launch.allocations.values() if each.problem
        ]
        self.notes += images.notes()
        everything = Allows.GLOBAL | Allows.WRITE
        logged = [
            _Area(each.base, copies[each.id], Allows.GLOBAL if each.id in borrowed else everything) for each in usable
        ]
        logged += [_Area(store.address, store.rows, Allows.WRITE) for store in images.writable]
        *self._starts, self.log_span = itertools.accumulate(((area.data.size | 63) + 1 for area in logged), initial=0)
        starts = iter(self._starts)
        self.logged_areas = [
            *(LoggedArea(next(starts), 1, each.size, copies[each.id].size, allocations=[each.id]) for each in usable),
            *(
                LoggedArea(next(starts), len(each.rows), each.row_size, each.rows.shape[1], surfaces=each.surfaces)
                for each in images.writable
            ),
        ]
        arguments, allows = (layout.arguments(launch), Allows.GLOBAL) if layout.arguments else (launch.args, 0)
        self.variables = _filled(layout.module, launch)
        self._areas = [
            *(area._replace(position=start) for area, start in zip(logged, self._starts, strict=True)),
            _Area(WINDOWS["param"] + layout.arguments_start, np.frombuffer(arguments, np.uint8), allows),
            _Area(WINDOWS["const"], _filled(layout.constants, launch), 0),
            _Area(WINDOWS["module"], self.variables, everything),
        ]
        self.apply(layout.patches)
        records = [
            (area.signed_base, area.data.size, area.data.ctypes.data, 0, area.position, area.allows)
            for area in self._areas
            if area.data.size
        ]
        self.segments = np.array(records, SEGMENT)
        self.readers = np.zeros(self.log_span >> LINE_SHIFT, np.uint32)  # as a block's `readers`
        self.reduced = np.zeros((0, 2), np.int64)  # the ranges of the write log that only reductions touch, rising
        self.lock = np.zeros(32, np.uint32)

    def writable(self) -> list[tuple[int, NDArray[np.uint8]]]:
        """All that a block can change, each with its position in the write log, or -1 if it is not logged."""
        return [
            (area.position, area.data.reshape(-1))
            for area in self._areas
            if area.allows & Allows.WRITE and area.data.size
        ]

    def writes(self, logged: list[NDArray[np.void]]) -> Writes:
        buffers, surfaces = dict[int, RawRanges](), dict[int, RawRanges]()
        for area, (start, stop, block) in zip(self.logged_areas, self.by_area(logged), strict=True):
            ranges = area.unpadded(start), area.unpadded(stop), block
            buffers |= dict.fromkeys(area.allocations, ranges)
            surfaces |= dict.fromkeys(area.surfaces, ranges)
        return Writes.from_ranges(buffers, surfaces)

    def patches(self, logged: list[NDArray[np.void]]) -> dict[int, Patch]:
        """The written bytes of each allocation and surface, by its device address."""
        return {
            area.signed_base: Patch.cut(area.data.reshape(-1), start, stop)
            for area, (start, stop, _) in zip(self._areas, self.by_area(logged), strict=False)
            if len(start)
        }

    def apply(self, patches: Mapping[int, Patch]) -> None:
        for area in self._areas:
            if area.data.size and area.signed_base in patches:
                patches[area.signed_base].apply(area.data.reshape(-1))

    def by_area(self, logged: list[NDArray[np.void]]) -> list[tuple[Integers, Integers, Integers]]:
        """The start, stop and block of the ranges in each of the `logged_areas`."""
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
