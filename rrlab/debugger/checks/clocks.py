"""Which accesses of a block's threads are sure to come before which: vector clocks, whose times are trace entries."""

from collections.abc import Hashable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.state import LANES

Threads: TypeAlias = NDArray[np.intp]
Clock: TypeAlias = NDArray[np.int32]  # for each thread, its last entry that is known to be over


class Clocks:
    """Threads that have met share one clock. Whole warps meet so often that only the time of that is kept."""

    def __init__(self, warps: int) -> None:
        self.all: list[Clock] = [np.full(warps * LANES, -1, np.int32)]
        self.held = np.zeros(warps * LANES, np.int32)  # each thread's index into `all`
        self.warp_met = np.full(warps, -1, np.int32)
        self._posted: dict[Hashable, Clock] = {}

    def release(self, threads: Threads, entry: int) -> Clock:
        """All that these threads know to be over, with their own past."""
        clock: Clock = np.max([self.all[index] for index in set(self.held[threads].tolist())], axis=0)
        by_warp, warps = clock.reshape(-1, LANES), np.unique(threads // LANES)
        by_warp[warps] = np.maximum(by_warp[warps], self.warp_met[warps, None])
        clock[threads] = entry
        return clock

    def acquire(self, threads: Threads, clock: Clock) -> None:
        held = self.held[threads]
        for index in set(held.tolist()):
            if (clock > self.all[index]).any():
                self.held[threads[held == index]] = len(self.all)
                self.all.append(np.maximum(self.all[index], clock))

    def share(self, threads: Threads, clock: Clock) -> None:
        """Like `acquire`, for a clock that covers what each of the threads knows."""
        self.held[threads] = len(self.all)
        self.all.append(clock)

    def meet(self, threads: Threads, entry: int, is_whole_warp: bool) -> None:
        held = self.held[threads]
        if not is_whole_warp or (held != held[0]).any():
            self.share(threads, self.release(threads, entry))
        if is_whole_warp:
            self.warp_met[threads[0] // LANES] = entry

    def post(self, places: Iterable[Hashable], threads: Threads, entry: int) -> None:
        """Leave the threads' past at some places, such as mbarriers, for others to collect."""
        clock = self.release(threads, entry)
        for place in places:
            self._posted[place] = np.maximum(self._posted.get(place, clock), clock)

    def collect(self, places: Iterable[Hashable], threads: Threads) -> None:
        if posted := [self._posted[place] for place in places if place in self._posted]:
            self.acquire(threads, np.max(posted, axis=0))
