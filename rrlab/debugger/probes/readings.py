"""What a probe should hold, and `propose_probes`: which registers a port should dump."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation, Link
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.errors import Error
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES
from rrlab.numerics.formats import U32, Format
from rrlab.options import positive


class Reading(NamedTuple):
    """What one probe should hold. The arrays are over threads."""

    register: Register
    format: Format
    times: NDArray[np.int64]  # just after the line last ran, or 0
    bits: NDArray[np.uint32]
    block: int
    first_thread: int  # of that block, in its cluster

    def compared(self, words: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """What counts of a port's words: a narrow register's own bits, and of a predicate only whether it is zero."""
        width = self.register.width
        return np.asarray(words != 0 if width == 1 else words & (1 << min(width, 32)) - 1, np.uint32)


class Lines:
    """A block's trace by the lines of its listing."""

    def __init__(self, player: Player, rank: int) -> None:
        self._player, self._trace, self._rank = player, player.trace, rank
        self._rows: dict[int, list[int]] = {}
        for row, step in enumerate(self._trace.program.steps):
            if step.role.is_the_users:
                self._rows.setdefault(step.origin.line, []).append(row)

    def entries(self, line: int) -> NDArray[np.int64]:
        if line not in self._rows:
            raise Error(f"No statement of the kernel starts on line {line}. Lines count from 1, in the whole module.")
        return np.sort(np.concatenate([self._trace.entries_of_row(row) for row in self._rows[line]]))

    def text(self, line: int) -> str:
        return self._player.instruction(self._trace.program.steps[self._rows[line][-1]].origin)

    def read(self, line: int, name: str, lanes: str = "mask") -> Reading:
        trace, entries, threads = self._trace, self.entries(line), math.prod(self._player.setup.launch.block)
        register, element = self._player.names.find(name, int(entries[-1]) if len(entries) else 0)
        records, last = trace.entries[entries], np.full(-(-threads // LANES) * LANES, -1)
        first = self._player.first_thread(self._rank)
        for warp, by_lane in enumerate(last.reshape(-1, LANES), first // LANES):
            own = records["warp"] == warp
            by_lane[:] = np.where(lane_flags(records[lanes][own]), entries[own, None], -1).max(axis=0, initial=-1)
        times, bits = np.zeros(threads, np.int64), np.zeros(threads, np.uint32)
        for entry in np.unique(last[last >= 0]).tolist():
            chosen = np.flatnonzero(last == entry)
            times[chosen] = time = trace.completion(entry, first + int(chosen[0])) + 1
            held = self._player.register(register, time)
            bits[chosen] = held.reshape(len(held) * LANES, -1)[first + chosen, 0]
        return Reading(
            register, element if element.bits <= 32 else U32, times, bits, self._player.blocks[self._rank], first
        )


def propose_probes(explanation: Explanation[Debugger], count: int = 32) -> list[list[int | str]]:
    """Up to `count` probes for the values behind an element, earliest first, as a shader's sidecar lists them.

    Half are spread along its chain, and the rest are its nearest inputs. A value that a later turn of a loop
    overwrites cannot be probed; the last turn's stands in for it if there is room.
    """
    if not isinstance(explanation, Explanation):
        raise Error(f"propose_probes takes an Explanation from rrlab.why, not a {type(explanation).__name__}.")
    count, player = positive("count", count, 32), explanation.debugger.cursor.player
    lines, trace, starts = Lines(player, explanation.debugger.cursor.rank), player.trace, player.trace.starts

    def fits(link: Link) -> bool:
        if link.step is None or link.register is None or link.block != explanation.block:
            return False
        register = player.names.find(link.register, starts[link.step])[0]
        return register.is_visible and register.width <= 32

    def lasts(link: Link) -> bool:
        """Whether the probe would hold this very value."""
        assert link.line is not None
        assert link.step is not None
        thread, entries = player.cluster_thread(link.block, link.thread), lines.entries(link.line)
        later = entries[entries >= starts[link.step + 1]]
        own = trace.step_of(starts[link.step]).origin
        return not any(trace.step_of(entry).origin is own for entry in later[trace.involves(later, thread)])

    chain, nearest = (list(filter(fits, links)) for links in (explanation.chain, explanation.links))
    lasting = list(filter(lasts, chain))
    spread = [
        lasting[index] for index in np.linspace(0, len(lasting) - 1, min(len(lasting), -(-count // 2)), dtype=int)
    ]
    chosen: dict[tuple[Any, Any], int] = {}
    for link in (*spread, *filter(lasts, nearest), *lasting, *chain, *nearest):
        if len(chosen) < count:
            chosen.setdefault((link.line, link.register), link.step or 0)
    return [list(probe) for probe in sorted(chosen, key=chosen.__getitem__)]
