"""`propose_probes`: which registers a port should dump."""

from typing import Any

import numpy as np

from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.links import Link
from rrlab.debugger.probes.lines import Lines
from rrlab.errors import Error
from rrlab.options import positive


def propose_probes(explanation: Explanation[Debugger], count: int = 32) -> list[list[int | str]]:
    """Up to `count` probes for the values behind an element, earliest first, as a shader's sidecar lists them.

    Half are spread along its chain, and the rest are its nearest inputs. A value that a later turn of a loop
    overwrites cannot be probed; the last turn's stands in for it if there is room.
    """
    if not isinstance(explanation, Explanation):
        raise Error(f"propose_probes takes an Explanation from rrlab.why, not a {type(explanation).__name__}.")
    count, player = positive("count", count, 32), explanation.debugger.cursor.player
    lines, trace, starts = Lines(player), player.trace, player.trace.starts

    def fits(link: Link) -> bool:
        if link.step is None or link.register is None:
            return False
        register = player.names.find(link.register, starts[link.step])[0]
        return register.is_visible and register.width <= 32

    def lasts(link: Link) -> bool:
        """Whether the probe would hold this very value."""
        assert link.line is not None
        assert link.step is not None
        thread, entries = link.thread, lines.entries(link.line)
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
