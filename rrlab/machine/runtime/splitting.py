"""A replay whose ranges of blocks run on the workers of an executor.

Each range starts from the memory before the launch. If none reads what another wrote, then applying their writes in
order gives just what running all blocks in order gives. Workers note their reads, so that this is checked.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Spans
from rrlab.errors import ReplayError
from rrlab.executors import Executor, Task, block_ranges, spread
from rrlab.machine.clusters import Blocks, Clusters
from rrlab.machine.images import SURFACE_ADDRESSES
from rrlab.machine.program import Program
from rrlab.machine.runtime.diagnosis import place_of
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.reads import CannotSplit
from rrlab.machine.runtime.repeatability import first_global_atomic
from rrlab.machine.runtime.workers import Run, Totals
from rrlab.machine.runtime.writes import RangeLog
from rrlab.machine.setup import Setup
from rrlab.model.launch import launch_inputs
from rrlab.model.writes import Patch, Ranges


class _Part(NamedTuple):
    """What a worker sends back."""

    totals: Totals
    logged: list[NDArray[np.void]]
    patches: dict[int, Patch]  # by device address of the allocation or surface
    reads: Spans


def run_apart(
    setup: Setup,
    program: Program,
    memory: Memory,
    blocks: Blocks | None,
    executor: Executor,
    report: Callable[[int], None],
) -> tuple[Totals, list[NDArray[np.void]]]:
    """Bring `memory` to its state after the blocks, and return their log too. It stays if they cannot be split."""
    if (row := first_global_atomic(program)) is not None:
        raise CannotSplit(f"{program.where(row)} is atomic")
    setup, inputs = replace(setup, threads=setup.threads or 1), launch_inputs(setup.launch) | setup.code.inputs
    clusters = Clusters.of(program, setup.launch)
    firsts = clusters.firsts(blocks)
    shares = [firsts[each] for each in block_ranges(executor, len(firsts))]
    tasks = (Task(partial(_run_part, setup, share), inputs) for share in shares)
    finished: dict[int, _Part] = {}
    done = 0
    with spread(executor, tasks) as outcomes:
        for position, part in outcomes:
            if isinstance(part, CannotSplit):
                raise part
            finished[position] = part
            report(done := done + len(shares[position]) * clusters.size)

    parts = [finished[position] for position in range(len(shares))]
    if (address := _first_exchange(parts)) is not None:
        place = place_of(setup.launch, address % (1 << 64))
        where = "in a surface" if address >= SURFACE_ADDRESSES else f"at {place}"
        raise CannotSplit(f"a block reads what another writes, {where}")
    for part in parts:
        memory.apply(part.patches)
    return Totals.joined([part.totals for part in parts]), [entries for part in parts for entries in part.logged]


def _run_part(setup: Setup, blocks: Blocks) -> _Part | CannotSplit:
    """Returns an obstacle rather than raising it, which Dask would log as a failure."""
    run = Run(setup, setup.executable(), blocks, log := RangeLog(), is_apart=True)
    try:
        run.execute(lambda _: None)
    except CannotSplit as obstacle:
        return obstacle
    except ReplayError:
        return CannotSplit("a block failed, perhaps for lack of what another writes")
    return _Part(run.totals(), log.parts, run.memory.patches(log.parts), run.reads())


def _first_exchange(parts: Sequence[_Part]) -> int | None:
    """A device address that one part read and another wrote."""
    written = [np.empty((3, 0), np.int64)] + [
        np.array([base + patch.start, base + patch.stop, np.full(len(patch.start), number)])
        for number, part in enumerate(parts)
        for base, patch in part.patches.items()
    ]
    start, stop, writer = np.hstack(written)
    # A byte has a writer other than its reader if its lowest or its highest writer is another.
    for sign in (1, -1):
        writes = Ranges.merged(start, stop, sign * writer)
        changes = np.append(0, np.cumsum(writes.block[1:] != writes.block[:-1]))
        for number, (*_, reads) in enumerate(parts):
            first = writes.stop.searchsorted(reads.start, "right")
            last = writes.start.searchsorted(reads.stop) - 1
            overlapping = np.flatnonzero(first <= last)
            first, last = first[overlapping], last[overlapping]
            for at in np.flatnonzero((writes.block[first] != sign * number) | (changes[first] != changes[last]))[:1]:
                foreign = first[at] + np.argmax(writes.block[first[at] :] != sign * number)
                return int(max(writes.start[foreign], reads.start[overlapping[at]]))
    return None
