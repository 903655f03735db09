"""Which accesses of a block's threads are sure to come before which, by its barriers and warp-wide instructions.

The order is kept in vector clocks, whose times are entries of the trace.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.history import Event, History, lanes_in
from rrlab.machine.program import Role
from rrlab.machine.state import ALL_LANES, LANES, Kind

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


@dataclass
class _Meeting:
    """One use of a barrier."""

    needed: int  # warps
    clock: Clock
    arrived: dict[int, int] = field(default_factory=dict)  # the lanes of warps that are not yet whole
    whole: list[int] = field(default_factory=list)
    waiting: dict[int, list[Event]] = field(default_factory=dict)  # by warp


class Barriers:
    def __init__(self, history: History, clocks: Clocks) -> None:
        self._history, self._clocks = history, clocks
        self._alive = [ALL_LANES >> max(LANES * (warp + 1) - history.threads, 0) for warp in range(history.warps)]
        self._exits = np.full(history.warps * LANES, -1)  # the entry of each thread's
        self._open: dict[int, _Meeting] = {}
        self._waits_at: dict[int, int] = {}  # by warp, for whole ones
        self._gathering: dict[tuple[int, int], int] = {}  # by warp and membermask, the lanes that have come

    def see(self, event: Event) -> None:
        if event.warp in self._waits_at:  # it goes on, so all that the barrier lacked have exited
            self._close(self._waits_at[event.warp])
        kind = event.step.kind
        if kind in (Kind.ALIGNED, Kind.COLLECTIVE):
            self._gather(event)
        elif kind in (Kind.SYNC, Kind.ARRIVE):
            self._arrive(event)
        elif kind is Kind.EXIT:
            self._alive[event.warp] &= ~event.active
            self._exits[event.threads] = event.entry
            for number in list(self._open):
                self._count(number, event.warp)

    def _gather(self, event: Event) -> None:
        alive, groups = self._alive[event.warp], {ALL_LANES: event.active}
        if event.step.kind is Kind.COLLECTIVE:
            masks = self._history.numbers(event, event.step.target).tolist()
            groups = {masks[lane]: 0 for lane in event.lanes}
            for lane in event.lanes.tolist():
                groups[masks[lane]] |= 1 << lane
        for members, lanes in groups.items():
            present = lanes | self._gathering.pop((event.warp, members), 0)
            self._clocks.meet(event.warp * LANES + lanes_in(present), event.entry, is_whole_warp=present == alive)
            if members & alive & ~present:
                self._gathering[event.warp, members] = present

    def _arrive(self, event: Event) -> None:
        number, count = (int(self._history.numbers(event, item)[event.lanes[0]]) for item in event.step.sources[:2])
        clock = self._clocks.release(event.threads, event.entry)
        meeting = self._open.setdefault(number, _Meeting(count // LANES or self._history.warps, clock))
        meeting.clock = np.maximum(meeting.clock, clock)
        meeting.arrived[event.warp] = meeting.arrived.get(event.warp, 0) | event.active
        if event.step.kind is Kind.SYNC:
            meeting.waiting.setdefault(event.warp, []).append(event)
        self._count(number, event.warp)

    def _count(self, number: int, warp: int) -> None:
        meeting = self._open[number]
        if warp in meeting.arrived and not self._alive[warp] & ~meeting.arrived[warp]:
            del meeting.arrived[warp]
            meeting.whole.append(warp)
            if warp in meeting.waiting:
                self._waits_at[warp] = number
            if len(meeting.whole) >= meeting.needed:
                self._close(number)

    def _close(self, number: int) -> None:
        meeting = self._open.pop(number)
        waiting = [events for warp, events in meeting.waiting.items() if warp in meeting.whole]
        if not waiting:
            return
        gone = np.flatnonzero(self._exits >= 0)
        if len(meeting.whole) >= meeting.needed:
            gone = gone[np.isin(gone // LANES, meeting.whole)]
        if len(gone):
            meeting.clock = np.maximum(meeting.clock, self._clocks.release(gone, int(self._exits[gone].max())))
            self._report_early_exit(waiting[0][0], number, gone)
        for events in waiting:
            del self._waits_at[events[0].warp]
        if self._history.conventions.needs_uniform_barriers:
            self._report_parted_block([event for events in waiting for event in events])
        else:
            for events in waiting:
                self._report_parted_warp(events)
        self._clocks.share(np.concatenate([event.threads for events in waiting for event in events]), meeting.clock)

    def _report_early_exit(self, event: Event, number: int, gone: Threads) -> None:
        history = self._history
        leaving = history.event(int(self._exits[gone[0]]))
        left = leaving.step.origin
        how = f"on {history.cited(leaving)}" if leaving.step.role.is_the_users else f"at {left.opcode}"
        if history.conventions.needs_uniform_barriers:
            message = (
                f"{len(gone):,} threads never reach this barrier; the first of them returned {how}. "
                "All threads of a workgroup must reach it, so let them stay and skip only their work."
            )
            history.report("early exit", "error", event, gone[0], message, count=len(gone), other_line=left.line)
            return
        message = (
            f"Barrier {number} opens without {len(gone):,} of its threads, the first of which exited {how}. "
            "A card allows that, but a shader's barrier does not."
        )
        self._history.report("early exit", "warning", event, gone[0], message, count=len(gone), other_line=left.line)

    def _report_parted_block(self, events: list[Event]) -> None:
        first = events[0]
        for event in events:
            if event.step.origin is not first.step.origin:
                message = (
                    f"Other threads wait at the barrier on {self._history.cited(first)}. "
                    "All threads of a workgroup must reach the same barrier, through the same calls."
                )
                others = {"count": len(event.lanes), "other_line": first.step.origin.line}
                self._history.report("divergent barrier", "error", event, event.threads[0], message, **others)

    def _report_parted_warp(self, events: list[Event]) -> None:
        first = events[0].step.origin
        for event in events:
            if event.step.origin is not first and event.step.role is Role.CONVERGENT:
                message = (
                    f"Other lanes of the warp wait on line {first.line}, but this form needs all on one statement."
                )
                where = (event, event.threads[0], message)
                self._history.report("parted warp", "warning", *where, count=len(event.lanes), other_line=first.line)
