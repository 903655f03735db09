"""The whole history of one block, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.effects import Access, Strength
from rrlab.machine.program import Program, Step
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS, Kind

Indices = NDArray[np.int64]

_SEARCHED_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Trace:
    """An entry is one row run by one group of lanes. "Time t" is just before entry t.

    - `entries`: TRACED records. `mask` is the group, and `active` those of it whose guard held. `met` has the lanes
      whose collective had waited, and ran at the end of the entry; a collective of a whole warp runs at once.
    - `accesses`: ACCESSED records in order, with generic addresses. `mask` leaves out lanes that were out of range. An
      atomic operation is one write.
    """

    program: Program
    entries: NDArray[np.void]
    accesses: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.entries)

    def step_of(self, entry: int) -> Step:
        return self.program.steps[int(self.entries["row"][entry])]

    def warp_of(self, entry: int) -> int:
        return int(self.entries["warp"][entry])

    @cached_property
    def starts(self) -> Indices:
        """The entry at which each of the user's steps begins, and then the number of entries."""
        origins = [id(step.origin) for step in self.program.steps]
        continues = np.append(False, np.diff(origins) == 0)
        rows, warps = self.entries["row"].astype(np.int64), self.entries["warp"]
        follows = continues[rows[1:]] & (np.diff(rows) == 1) & (warps[1:] == warps[:-1])
        return np.flatnonzero(np.concatenate([[True], ~follows, [True]])[: len(self) + 1])

    def entries_of_step(self, step: int) -> range:
        return range(*self.starts[step : step + 2].tolist())

    def step_number(self, entry: int) -> int:
        return int(np.searchsorted(self.starts, entry, side="right")) - 1

    def accesses_of(self, entry: int) -> NDArray[np.void]:
        return self.accesses[slice(*np.searchsorted(self._access_entries, [entry, entry + 1]))]

    def accesses_by(self, entry: int) -> list[Access]:
        return [
            Access(_flags(mask), addresses.view(np.int64), size, bool(is_write))
            for _, size, mask, is_write, _, addresses in self.accesses_of(entry).tolist()
        ]

    def number_in_entry(self, access: int) -> int:
        """Which of its entry's accesses one is."""
        return access - int(np.searchsorted(self._access_entries, self._access_entries[access]))

    def entries_of_row(self, row: int) -> Indices:
        order, bounds = self._by_row
        return order[bounds[row] : bounds[row + 1]]

    def rows_writing(self, register: Register) -> Sequence[int]:
        return self._writing_rows.get(register, ())

    def writes_to(self, register: Register, warp: int) -> Indices:
        """The entries of a warp that write a register, in order."""
        if (key := (register, warp)) not in self._writes:
            entries = np.concatenate([np.zeros(0, np.int64), *map(self.entries_of_row, self.rows_writing(register))])
            self._writes[key] = np.sort(entries[self.entries["warp"][entries] == warp])
        return self._writes[key]

    def last_write(self, register: Register, thread: int, time: int) -> int | None:
        """The entry that gave a thread's register its value."""
        writes, active = self.writes_to(register, thread // LANES), self.entries["active"]
        for stop in range(int(writes.searchsorted(time)), 0, -_SEARCHED_AT_ONCE):
            recent = writes[max(stop - _SEARCHED_AT_ONCE, 0) : stop]
            if len(own := recent[active[recent] & 1 << thread % LANES != 0]):
                return int(own[-1])
        return None

    def involves(self, entries: Indices, thread: int) -> NDArray[np.bool_]:
        chosen = self.entries[entries]
        return np.asarray((chosen["warp"] == thread // LANES) & (chosen["active"] >> thread % LANES & 1 == 1))

    def completion(self, entry: int, thread: int) -> int:
        """The entry at whose end a statement takes effect: itself, unless it is a collective that had to wait."""
        warp, bit = thread // LANES, 1 << thread % LANES
        if self.step_of(entry).kind is not Kind.COLLECTIVE:
            return entry
        for later in range(entry, len(self)):
            record = self.entries[later]
            if record["warp"] == warp and later > entry and record["mask"] & bit:
                break
            if record["warp"] == warp and record["met"] & bit:
                return later
        return entry

    def stores_to(self, address: int, thread: int = 0, size: int = 1) -> list[tuple[int, int]]:
        """The (access, lane) of every store to any of some bytes, in order. Local memory is that of the thread.

        Of one statement's lanes the lowest wins, but atomic operations take effect from the lowest up.
        """
        starts, sizes, accesses, lanes = self._stores
        nearest = max(address - self._widest_store + 1, 0)
        near = slice(*np.searchsorted(starts, np.array([nearest, address + size], np.uint64)))
        covers = starts[near] + sizes[near] > np.uint64(address)
        pairs = list(zip(accesses[near][covers].tolist(), lanes[near][covers].tolist(), strict=True))
        if 0 <= address - WINDOWS["local"] < WINDOW_SIZE:
            return sorted(pair for pair in pairs if self.thread_of(*pair) == thread)
        return sorted(pairs, key=lambda pair: (pair[0], pair[1] if self.is_atomic(pair[0]) else -pair[1]))

    def is_atomic(self, access: int) -> bool:
        """Whether a store combines its operand with what was there."""
        return bool(self._atomic_accesses[access])

    def thread_of(self, access: int, lane: int) -> int:
        return LANES * self.warp_of(self.accesses["entry"][access]) + lane

    @cached_property
    def _atomic_accesses(self) -> NDArray[np.bool_]:
        rows = np.array([step.effects.strength is Strength.ATOMIC for step in self.program.steps])
        return np.asarray(rows[self.entries["row"][self._access_entries]])

    @cached_property
    def _widest_store(self) -> int:
        return int(self._stores[1].max(initial=1))

    @cached_property
    def _access_entries(self) -> Indices:
        return self.accesses["entry"].copy()

    @cached_property
    def _by_row(self) -> tuple[Indices, Indices]:
        order = np.argsort(self.entries["row"], kind="stable")
        return order, np.searchsorted(self.entries["row"][order], np.arange(len(self.program.steps) + 1))

    @cached_property
    def _writes(self) -> dict[tuple[Register, int], Indices]:
        return {}

    @cached_property
    def _writing_rows(self) -> dict[Register, list[int]]:
        rows: dict[Register, list[int]] = {}
        for row, step in enumerate(self.program.steps):
            for register in step.results:
                rows.setdefault(register, []).append(row)
        return rows

    @cached_property
    def _stores(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[np.uint32], NDArray[np.uint8]]:
        """Every lane's store, by address."""
        accesses, lanes = np.nonzero(lane_flags(writing_masks(self.accesses)))
        starts = self.accesses["addresses"][accesses, lanes]
        order = np.argsort(starts)
        numbers = accesses.astype(np.uint32)[order]
        return starts[order], self.accesses["size"].astype(np.uint32)[numbers], numbers, lanes.astype(np.uint8)[order]


def lane_flags(masks: NDArray[np.integer] | int) -> NDArray[np.bool_]:
    """A last axis of 32 flags in place of each mask."""
    bytes_ = np.array(masks, "<u4")[..., None].view(np.uint8)
    return np.unpackbits(bytes_, axis=-1, bitorder="little").view(np.bool_)


def writing_masks(accesses: NDArray[np.void]) -> NDArray[np.int64]:
    """The lanes that write, for each access."""
    return np.where(accesses["is_write"], accesses["mask"], 0)


_flags = lru_cache(maxsize=1024)(lane_flags)
