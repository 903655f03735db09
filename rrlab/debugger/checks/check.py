"""Check some blocks: for undefined values, races and misused barriers, and here for stray accesses and faults."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rrlab.debugger.checks.findings import FindingLog, Findings
from rrlab.debugger.checks.history import History
from rrlab.debugger.checks.races import find_races
from rrlab.debugger.checks.undefined import find_undefined
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.names import Sources
from rrlab.errors import Error
from rrlab.machine import limits
from rrlab.machine.setup import Setup
from rrlab.machine.state import LANES, Fault, Kind
from rrlab.model.memory import Dim3, block_numbers
from rrlab.progress import progress_bar

_KINDS = {Fault.MISALIGNED: "misaligned", Fault.MISALIGNED_IN_IMAGE: "misaligned"}


def check_blocks(
    setup: Setup, blocks: Iterable[Sequence[int]] | str | None, earlier_first: bool, sources: Sources, shown: bool
) -> Findings:
    """The setup must be tolerant of accesses that are out of range. With `shown`, a long check has a bar."""
    launch = setup.launch
    chosen, log = _choose(launch.grid, blocks), FindingLog()
    if blocks is None and len(chosen) < (total := math.prod(launch.grid)):
        log.note(f'{len(chosen)} of {total:,} blocks were checked. Name others with blocks=, or pass blocks="all".')
    with progress_bar(launch.kernel, len(chosen), "block", shown) as report:
        for done, block in enumerate(chosen, 1):
            debugger = Debugger(setup, block, earlier_first, sources)
            check_block(debugger, log)
            report(done)
            if debugger.cursor.player.is_at_a_limit and setup.max_steps is None and done < len(chosen):
                log.note(f"Block {block} seems endless, so the blocks after it were not checked.")
                return Findings(launch.kernel, chosen[:done], log)
    return Findings(launch.kernel, chosen, log)


def check_block(debugger: Debugger, log: FindingLog, only_faults: bool = False) -> None:
    x, y, z = debugger.block
    history = History(debugger.cursor.player, (x, y, z), log)
    for find in (find_faults,) if only_faults else (find_undefined, find_races, find_faults):
        find(history)


def _choose(grid: Dim3, blocks: Iterable[Sequence[int]] | str | None) -> list[Dim3]:
    if blocks is None:
        blocks = [(0, 0, 0), [size // 2 for size in grid], [size - 1 for size in grid]]
    if isinstance(blocks, str) and blocks != "all":
        raise Error(f'blocks takes a list of (x, y) or (x, y, z) tuples, or "all", not {blocks!r}.')
    if isinstance(blocks, str) and math.prod(grid) > limits.CHECKED_BLOCKS:
        raise Error(f"The grid has {math.prod(grid):,} blocks, and a check takes {limits.CHECKED_BLOCKS:,} at most.")
    numbers = np.arange(math.prod(grid)) if isinstance(blocks, str) else block_numbers(grid, blocks)
    return [(x, y, z) for x, y, z in np.transpose(np.unravel_index(numbers, grid, order="F")).tolist()]


def find_faults(history: History) -> None:
    """The block must have run with out_of_range="zero"."""
    if history.player.strays:
        _find_strays(history)
    if history.player.error:
        _report_stop(history, history.player.error)


def _find_strays(history: History) -> None:
    """The machine counts them by row, so run each entry of those rows by itself."""
    player, machine = history.player, history.player.machine
    player.seek(len(history.trace))
    for event in history.events(rows=machine.strays > 0):
        player.seek(event.entry)
        before = machine.strays[event.row]
        player.seek(event.entry + 1)
        if machine.strays[event.row] > before:
            if missing := _unusable_allocation(history, int(machine.block["fault_value"][0]) % (1 << 64)):
                history.log.gaps.append(f"{history.cited(event)} needs {missing}")
                continue
            is_simple = (
                event.step.kind is Kind.COMPUTE and event.step.effects.image is None and len(event.accesses) == 1
            )
            count = len(event.lanes) - int(event.accesses[0].lanes.sum()) if is_simple else 1
            thread = event.warp * LANES + machine.block["fault_lane"][0]
            message = f"It {player.diagnosis.fault(machine).what}."
            history.report("out of range", "error", event, thread, message, count=count)


def _unusable_allocation(history: History, address: int) -> str | None:
    """An access to an allocation whose file is damaged is no fault of the kernel's."""
    for each in history.player.setup.launch.allocations.values():
        if each.problem and 0 <= address - each.base < each.size:
            return f"alloc {each.id}, which is left out: {each.problem}"
    return None


def _report_stop(history: History, error: str) -> None:
    player, machine = history.player, history.player.machine
    player.seek(len(history.trace))
    block, event = machine.block[0], history.event(len(history.trace) - 1)
    thread = event.warp * LANES + (event.mask & -event.mask).bit_length() - 1
    if player.fault:
        kind, thread = _KINDS.get(Fault(block["fault"]), "fault"), event.warp * LANES + block["fault_lane"]
        history.report(kind, "error", event, thread, f"It {player.fault.what}. {player.fault.advice}".rstrip())
    elif not player.is_unfinished:
        history.report("deadlock", "error", event, thread, " ".join(error.split()))
    else:
        history.report("unfinished", "warning", event, thread, " ".join(error.split()))
        if player.is_at_a_limit:
            cause = f"reached a limit after {len(history.trace):,} steps, which max_steps= lifts"
        else:
            cause = f"waits on {history.cited(event)} for what no thread of its own does"
        history.log.gaps.append(f"block {history.block} {cause}")
    history.log.note("A block stopped early, and what it would have done afterwards is not checked.")
