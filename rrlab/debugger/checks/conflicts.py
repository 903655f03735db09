"""Find the pairs of accesses to shared memory that nothing orders.

The accesses of each cell are put in the order in which they ran, and cut into *generations* where a write changes the
value. If each generation is ordered before the next, and each read after some write of its own generation, then every
schedule gives the same values. So only neighbours need be compared, and stores of the same value do no harm.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.state import LANES

WIDEST = 16  # longer accesses are cut up
NEVER = np.iinfo(np.int32).max
_CELLS_AT_ONCE = 1 << 20

# One thread's access.
TOUCH = np.dtype(
    [
        ("entry", np.int32),
        ("finish", np.int32),  # the entry by which it is over: a later one for an asynchronous copy
        ("clock", np.int32),  # the thread's, and when its warp had last met
        ("warp_met", np.int32),
        ("offset", np.int32),
        ("thread", np.int16),
        ("size", np.int8),
        ("writes", np.bool_),
        ("strong", np.bool_),  # atomic or volatile
        ("data", np.uint8, WIDEST),
    ],
    align=True,
)

_Indices: TypeAlias = NDArray[np.intp]


def unordered_pairs(touches: NDArray[np.void], clocks: NDArray[np.int32]) -> NDArray[np.intp]:
    """Rows of (earlier, later), as indices of touches, which are in the order in which they ran."""
    size = min(int(touches["size"].min()), 8)
    stripes = int(touches["size"].sum(dtype=np.int64)) // size // _CELLS_AT_ONCE + 1
    stripe_of = touches["offset"] // WIDEST % stripes
    pairs = [np.empty((0, 2), np.intp)]
    for stripe in np.unique(stripe_of):
        cells = _Cells(touches, np.flatnonzero(stripe_of == stripe), size, clocks)
        pairs += cells.races(cells.writes)
        if cells.strong.any():  # they hide the plain write before them from each other
            pairs += cells.races(cells.writes & ~cells.strong)
    return np.unique(np.concatenate(pairs), axis=0)


class _Cells:
    """Touches cut into cells of one size, and sorted by address and then by time."""

    def __init__(self, touches: NDArray[np.void], chosen: _Indices, size: int, clocks: NDArray[np.int32]) -> None:
        counts = touches["size"][chosen].astype(np.intp) // size
        owners = np.repeat(chosen, counts)
        parts = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
        addresses = touches["offset"][owners] // size + parts
        order = np.argsort(addresses, kind="stable")
        self._touches, self._clocks, self._owners, self._addresses = touches, clocks, owners[order], addresses[order]
        self._values = touches["data"].view(f"u{size}")[self._owners, parts[order]]
        self.writes, self.strong = touches["writes"][self._owners], touches["strong"][self._owners]

    def races(self, is_write: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
        writes, every = np.flatnonzero(is_write), np.arange(len(is_write))
        if not len(writes):
            return
        is_new = self.strong[writes]
        is_new = is_new | np.append(True, is_new[:-1])
        for column in (self._addresses[writes], self._values[writes]):
            is_new[1:] |= column[1:] != column[:-1]
        starts = writes[is_new]
        generations = np.searchsorted(starts, every, side="right") - 1

        followed = every[generations + 1 < len(starts)]
        yield self._pairs(followed, starts[generations[followed] + 1])
        repeats = writes[~is_new & (generations[writes] >= 0) & (starts[generations[writes]] > 0)]
        yield self._pairs(starts[generations[repeats]] - 1, repeats)

        reads = every[~is_write & (generations >= 0)]
        reads = reads[self._addresses[reads] == self._addresses[starts[generations[reads]]]]
        candidates = np.searchsorted(writes, reads) - 1
        while len(reads):  # try the writes of each read's generation, from the last to the first
            in_doubt = ~self._is_ordered(writes[candidates], reads)
            is_last_chance = is_new[candidates]
            yield self._pairs(writes[candidates[in_doubt & is_last_chance]], reads[in_doubt & is_last_chance])
            reads, candidates = reads[in_doubt & ~is_last_chance], candidates[in_doubt & ~is_last_chance] - 1

    def _pairs(self, earlier: _Indices, later: _Indices) -> NDArray[np.intp]:
        clash = (self._addresses[earlier] == self._addresses[later]) & ~(self.strong[earlier] & self.strong[later])
        earlier, later = earlier[clash], later[clash]
        is_race = ~self._is_ordered(earlier, later)
        return np.column_stack([self._owners[earlier[is_race]], self._owners[later[is_race]]])

    def _is_ordered(self, earlier: _Indices, later: _Indices) -> NDArray[np.bool_]:
        touches, first, second = self._touches, self._owners[earlier], self._owners[later]
        one, other = touches["thread"][first], touches["thread"][second]
        known = self._clocks[touches["clock"][second], one]
        known = np.where(one // LANES == other // LANES, np.maximum(known, touches["warp_met"][second]), known)
        known = np.where(one == other, touches["entry"][second], known)
        is_ordered: NDArray[np.bool_] = touches["finish"][first] <= known
        return is_ordered
