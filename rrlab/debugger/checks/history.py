"""A block's trace as the checks read it: event by event, with the values of registers on request."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.findings import Finding, FindingLog, Severity
from rrlab.debugger.names import place_name
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.machine.effects import Access
from rrlab.machine.program import Step
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS

_MOST_OF_UNFINISHED = 100_000  # entries; most such blocks only spin
_MOST_ACCESSES_OF_ENDLESS = 10_000  # one product of a warpgroup makes 33
_BYTES_PER_ACCESS = 512  # so that a bulk copy counts as several


class Event(NamedTuple):
    """An entry of the trace."""

    entry: int
    step: Step
    row: int
    warp: int
    mask: int
    active: int
    accesses: Sequence[Access] = ()

    @property
    def lanes(self) -> NDArray[np.intp]:
        return lanes_in(self.active)

    @property
    def threads(self) -> NDArray[np.intp]:
        return self.warp * LANES + self.lanes


class History:
    def __init__(self, player: Player, log: FindingLog) -> None:
        self.log, launch = log, player.setup.launch
        self.player, self.trace, self.program = player, player.trace, player.program
        self.warps = len(player.machine.warps)
        self.ranks = player.clusters.size
        self.shared_size = self.program.memory.shared.stop + launch.shared
        self.place, self.conventions = player.place, self.program.listing.conventions
        self.length = len(self.trace) - 1 if player.error else len(self.trace)
        most = _MOST_OF_UNFINISHED
        if player.is_at_a_limit:
            accesses = self.trace.accesses
            beyond = np.cumsum(1 + accesses["size"] // _BYTES_PER_ACCESS) > _MOST_ACCESSES_OF_ENDLESS
            most = int(accesses["entry"][beyond].min(initial=most))
        if self.player.error and self.length > most:
            self.length = most

    def events(self, rows: NDArray[np.bool_] | None = None) -> Iterator[Event]:
        """Of all rows or of some, up to the entry at which the block failed."""
        entries = self.trace.entries[: self.length]
        chosen = np.arange(len(entries)) if rows is None else np.flatnonzero(rows[entries["row"]])
        accessing, steps = set(self.trace.accesses["entry"].tolist()), self.program.steps
        for part in np.array_split(chosen, len(chosen) // 4096 + 1):
            for entry, (row, warp, mask, active, _) in zip(part.tolist(), entries[part].tolist(), strict=True):
                accesses = self.trace.accesses_by(entry) if entry in accessing else ()
                yield Event(entry, steps[row], row, warp, mask, active, accesses)

    def cited(self, event: Event) -> str:
        return self.player.source_map.cited(event.step.origin)

    def name_at(self, address: int) -> str:
        return place_name(self.program.listing, self.place(address), address)

    def report(
        self, kind: str, severity: Severity, event: Event, thread: Any, message: str, cause: Hashable, **rest: Any
    ) -> None:
        origin, step = event.step.origin, self.trace.step_number(event.entry)
        where = (origin.line, self.player.instruction(origin), *self.player.thread_at(thread), step)
        source = self.player.source_map.line_of(origin)
        self.log.add(Finding(kind, severity, *where, message, source, **rest), cause)


@functools.lru_cache(maxsize=1024)
def lanes_in(mask: int) -> NDArray[np.intp]:
    return np.flatnonzero(lane_flags(mask))


def shared_offsets(access: Access) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The lanes whose access is to shared memory, and their addresses in that of the cluster."""
    offsets = access.addresses - WINDOWS["shared"]
    lanes = np.flatnonzero(access.lanes & (offsets >= 0) & (offsets < WINDOW_SIZE))
    return lanes, offsets[lanes]
