"""`check`: look for undefined values, stray accesses, races and misused barriers."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from rrlab.capture.geometry import Dim3, block_numbers
from rrlab.capture.launch import Launch
from rrlab.capture.samplers import Samplers
from rrlab.debugger.checks.faults import find_faults
from rrlab.debugger.checks.findings import Findings, Tally
from rrlab.debugger.checks.history import History
from rrlab.debugger.checks.races import find_races
from rrlab.debugger.checks.undefined import find_undefined
from rrlab.debugger.debugger import Debugger, cursor_of
from rrlab.debugger.source_map import Sources
from rrlab.errors import Error
from rrlab.languages.ptx.module_text import PtxSource
from rrlab.machine import limits
from rrlab.progress import progress_bar


def check(
    launch: Launch,
    blocks: Iterable[Sequence[int]] | Literal["all"] | None = None,
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    samplers: Samplers | None = None,
    max_steps: int | None = None,
    earlier_first: bool = False,
    sources: Sources = (),
    progress: bool | None = None,
) -> Findings:
    """Run some blocks, each by itself, and list what they do that PTX leaves undefined or that a port must mind.

    `blocks` is a list of (x, y) or (x, y, z) tuples, or "all"; by default the first, a middle one and the last.
    The other options are those of `replay` and `debug`.
    """
    if not isinstance(launch, Launch):
        raise Error(f"check takes a Launch, such as capture.launches[0], not a {type(launch).__name__}.")
    chosen, tally = _choose(launch.grid, blocks), Tally()
    if blocks is None and len(chosen) < (total := math.prod(launch.grid)):
        tally.note(f'{len(chosen)} of {total:,} blocks were checked. Name others with blocks=, or pass blocks="all".')
    with progress_bar(launch.kernel, len(chosen), "block", shown=progress is not False) as report:
        for done, block in enumerate(chosen, 1):
            debugger = Debugger(
                launch,
                block,
                ptx=ptx,
                numerics=numerics,
                fuse=fuse,
                samplers=samplers,
                out_of_range="zero",
                max_steps=max_steps,
                earlier_first=earlier_first,
                sources=sources,
            )
            history = History(cursor_of(debugger).player, block, tally)
            for find in (find_undefined, find_races, find_faults):
                find(history)
            report(done)
            if history.player.is_at_a_limit and max_steps is None and done < len(chosen):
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
