"""Look for undefined values, stray accesses, races and misused barriers."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rrlab.debugger.checks.faults import find_faults
from rrlab.debugger.checks.findings import Findings, Tally
from rrlab.debugger.checks.history import History
from rrlab.debugger.checks.races import find_races
from rrlab.debugger.checks.undefined import find_undefined
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.source_map import Sources
from rrlab.errors import Error
from rrlab.machine import limits
from rrlab.machine.setup import Setup
from rrlab.model.memory import Dim3, block_numbers
from rrlab.progress import progress_bar


def check_blocks(
    setup: Setup, blocks: Iterable[Sequence[int]] | str | None, earlier_first: bool, sources: Sources, shown: bool
) -> Findings:
    """The setup must be tolerant of accesses that are out of range. With `shown`, a long check has a bar."""
    launch = setup.launch
    chosen, tally = _choose(launch.grid, blocks), Tally()
    if blocks is None and len(chosen) < (total := math.prod(launch.grid)):
        tally.note(f'{len(chosen)} of {total:,} blocks were checked. Name others with blocks=, or pass blocks="all".')
    with progress_bar(launch.kernel, len(chosen), "block", shown) as report:
        for done, block in enumerate(chosen, 1):
            history = History(Debugger(setup, block, earlier_first, sources).cursor.player, block, tally)
            for find in (find_undefined, find_races, find_faults):
                find(history)
            report(done)
            if history.player.is_at_a_limit and setup.max_steps is None and done < len(chosen):
                tally.note(f"Block {block} seems endless, so the blocks after it were not checked.")
                return Findings(launch.kernel, chosen[:done], tally)
    return Findings(launch.kernel, chosen, tally)


def _choose(grid: Dim3, blocks: Iterable[Sequence[int]] | str | None) -> list[Dim3]:
    if blocks is None:
        blocks = [(0, 0, 0), [size // 2 for size in grid], [size - 1 for size in grid]]
    if isinstance(blocks, str) and blocks != "all":
        raise Error(f'blocks takes a list of (x, y) or (x, y, z) tuples, or "all", not {blocks!r}.')
    if isinstance(blocks, str) and math.prod(grid) > limits.CHECKED_BLOCKS:
        raise Error(f"The grid has {math.prod(grid):,} blocks, and a check takes {limits.CHECKED_BLOCKS:,} at most.")
    numbers = np.arange(math.prod(grid)) if isinstance(blocks, str) else block_numbers(grid, blocks)
    return [(x, y, z) for x, y, z in np.transpose(np.unravel_index(numbers, grid, order="F")).tolist()]
