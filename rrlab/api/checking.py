"""`check`, for a launch in any language, and the quicker look that a failed comparison takes."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.debugger.checks.check import check_blocks, sweep_blocks
from rrlab.debugger.checks.findings import Findings
from rrlab.debugger.names import Sources
from rrlab.errors import Error
from rrlab.languages.replaying import ReplayOptions
from rrlab.machine.replay import Replay
from rrlab.machine.state import LANES
from rrlab.model.defaults import PtxSource
from rrlab.model.images import Samplers
from rrlab.options import call_of

_STEPS_FOR_A_NOTE = 30_000_000  # which take about two seconds
_HAZARDS = ("race", "missing fence", "out of range")
_LISTED_HAZARDS = 2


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
    unwritten: Iterable[int] = (),
    sources: Sources = (),
    progress: bool | None = None,
) -> Findings:
    """Run the launch, and list what it does that is undefined or that a port must mind.

    - `blocks`: (x, y) or (x, y, z) tuples; by default the whole grid. Undefined values are followed in those that are
      named, or with "all" in every block; by default in the first, a middle one, the last, and where they first arise.
    - `unwritten`: the ids of the allocations that nothing has written before the launch, which a capture cannot tell.

    The other options are those of `replay` and `debug`.
    """
    setup = ReplayOptions(ptx, numerics, fuse, samplers, "zero", max_steps).set_up(launch)
    ids = list(unwritten) if isinstance(unwritten, Iterable) else [unwritten]
    if not all(each in list(launch.allocations) for each in ids):
        raise Error(f"unwritten= takes a list of ids of allocations, from {list(launch.allocations)}.")
    return check_blocks(setup, blocks, earlier_first, sources, progress is not False, ids)


def hazards_of(replayed: Replay) -> list[str]:
    """Notes on why a replay may differ from a device's run, whatever the arithmetic. Of a long one, only the start."""
    call = call_of(replayed, "replay")
    assert call
    launch, given = replayed.launch, call.arguments
    blocks = np.arange(math.prod(launch.grid)) if replayed.blocks is None else replayed.blocks
    most = _STEPS_FOR_A_NOTE // max(replayed.statements * -(-math.prod(launch.block) // LANES), 1)
    try:
        options = ReplayOptions(given["ptx"], given["numerics"], given["fuse"], given["samplers"], "zero")
        found = (
            sweep_blocks(options.set_up(launch), blocks[:most], shown=given["progress"] is not False) if most else []
        )
    except Error:  # its files have gone since
        found, most = [], 0
    notes = [
        f"Look at this before the arithmetic: {each.kind} on {each.where()}. {each.message}"
        for each in found
        if each.kind in _HAZARDS
    ]
    if notes:
        return [
            *notes[:_LISTED_HAZARDS],
            "A device's bytes may then vary from run to run. rrlab.check(launch) has all.",
        ]
    if most < len(blocks):
        return [f"Races were looked for in only {most:,} of {len(blocks):,} blocks. rrlab.check(launch) takes all."]
    return []
