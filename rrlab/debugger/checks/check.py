"""Check a launch: sweep its blocks in compiled code, and follow in a few of them the values that are undefined."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.findings import Finding, FindingLog, Findings
from rrlab.debugger.checks.history import History
from rrlab.debugger.checks.reports import Reporter
from rrlab.debugger.checks.sweep.records import Hazard
from rrlab.debugger.checks.sweep.run import Sweep
from rrlab.debugger.checks.undefined import Suspects, find_undefined
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.names import SourceMap, Sources
from rrlab.debugger.player import Player
from rrlab.display import count_text
from rrlab.errors import Error, ReplayError
from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Blocks, Clusters
from rrlab.machine.setup import Setup, announce_compiling
from rrlab.machine.state import Kind, window_of
from rrlab.model.memory import Dim3, block_numbers
from rrlab.progress import progress_bar
from rrlab.text import printable

_MOST_SUSPECT_BLOCKS = 4  # that are followed besides the first, a middle one and the last
_RACES = (Hazard.RACE, Hazard.IN_FLIGHT, Hazard.VOLATILE)


def check_blocks(
    setup: Setup,
    blocks: Iterable[Sequence[int]] | str | None,
    earlier_first: bool,
    sources: Sources,
    shown: bool,
    unwritten: Collection[int] = (),
) -> Findings:
    """The setup must be tolerant of accesses that are out of range. With `shown`, a long check has a bar."""
    launch, log, executable = setup.launch, FindingLog(), setup.executable()
    clusters = Clusters.of(executable.program, launch)
    source_map = SourceMap(executable.program.listing, sources, launch.code_folder)
    chosen = _choose(launch.grid, blocks)
    followed = clusters.firsts(_sample(launch.grid) if blocks is None else chosen)
    if chosen is not None and earlier_first:
        chosen = range(int(np.max(chosen, initial=-1)) + 1)

    sweep = detailed = _swept(setup, executable, chosen, shown, unwritten)
    if executable.is_optimised:  # only the steps that the debugger shows can be named, and only they have variables
        executable = setup.executable(keep_registers=True)
        is_elsewhere = not np.isin(sweep.sightings["cluster"], followed).all()
        if sweep.has_findings or sweep.blocks_may_talk or is_elsewhere:
            sweep = detailed = _swept(setup, executable, chosen, shown, unwritten)
        else:
            detailed = _swept(setup, executable, followed, shown, unwritten)
    numbers = np.add.outer(clusters.firsts(chosen)[: sweep.started], clusters.distances).ravel()
    log.note(_coverage(len(numbers), math.prod(launch.grid), is_sampled=blocks is None and chosen is not None))
    for text in _not_judged(sweep):
        log.note(text)
    if suspects := _suspects(detailed):
        _follow(setup, detailed, suspects, followed, earlier_first, sources, log)
    Reporter(setup, sweep, source_map, log).report()
    return Findings(launch.kernel, launch.grid, numbers, log)


def check_block(debugger: Debugger, log: FindingLog, only_faults: bool = False, follows_values: bool = True) -> None:
    """One that is recorded already. With `only_faults`, only for what is out of range or stops it.

    To follow undefined values takes far longer than the other checks.
    """
    player = debugger.cursor.player
    setup = replace(player.setup, max_steps=len(player.trace)) if player.is_at_a_limit else player.setup
    if only_faults and not (player.strays or player.error):
        return
    blocks = range(0 if player.earlier_first else player.blocks[0], player.blocks[0] + 1)
    sweep, own = _swept(setup, player.executable, blocks, shown=False), FindingLog()
    if follows_values and not only_faults and (suspects := _suspects(sweep)):
        find_undefined(History(player, own), suspects)
    Reporter(setup, sweep, player.source_map, own).report(only_faults)
    for finding in own.ranked():
        if finding.block in map(player.clusters.coordinates, player.blocks):
            log.add(finding)


def sweep_blocks(setup: Setup, blocks: Blocks | None, shown: bool = False) -> list[Finding]:
    """Only the compiled checks. The steps that they name in a shader are not the debugger's."""
    executable, log = setup.executable(), FindingLog()
    source_map = SourceMap(executable.program.listing, (), setup.launch.code_folder)
    Reporter(setup, _swept(setup, executable, blocks, shown), source_map, log).report()
    return log.ranked()


def _swept(
    setup: Setup, executable: Executable, blocks: Blocks | None, shown: bool, unwritten: Collection[int] = ()
) -> Sweep:
    sweep = Sweep(setup, executable, blocks, unwritten)
    if shown:
        announce_compiling(executable)
    with progress_bar(setup.launch.kernel, sweep.total, "block", shown) as report:
        sweep.watch(report, shown)
    return sweep


def _choose(grid: Dim3, blocks: Iterable[Sequence[int]] | str | None) -> Blocks | None:
    """None for the whole grid."""
    is_too_large = math.prod(grid) > limits.CHECKED_BLOCKS
    if blocks is None:
        return _sample(grid) if is_too_large else None
    if not isinstance(blocks, str):
        return block_numbers(grid, blocks)
    if blocks != "all":
        raise Error(f'blocks takes a list of (x, y) or (x, y, z) tuples, or "all", not {blocks!r}.')
    if is_too_large:
        raise Error(f"The grid has {math.prod(grid):,} blocks, and a check takes {limits.CHECKED_BLOCKS:,} at most.")
    return None


def _sample(grid: Dim3) -> NDArray[np.int64]:
    return block_numbers(grid, [(0, 0, 0), [size // 2 for size in grid], [size - 1 for size in grid]])


def _coverage(checked: int, total: int, is_sampled: bool) -> str:
    what = "Races, barriers and bounds were checked in"
    if checked == total:
        return f"{what} the whole grid, on the paths that these inputs take."
    why = f" A check takes {limits.CHECKED_BLOCKS:,} at most; name others with blocks=." if is_sampled else ""
    return f"{what} {checked:,} of {total:,} blocks, so a race with another is not found.{why}"


def _not_judged(sweep: Sweep) -> list[str]:
    """What this kernel does that the checks take on trust."""
    program, unwatched = sweep.executable.program, ", ".join(printable(each.name) for each in sweep.unwatched)
    effects, conventions = [form.operation.effects for form in program.forms], program.listing.conventions
    has_shared_arrays = any(window_of(each.start) == "shared" for each in program.listing.variables_in_memory())
    matters = {
        "whether a texture shows what the launch writes": any(each.image is not None for each in effects)
        and any(each.image is not None and each.writes for each in effects),
        "waits for the counters of memory instructions": conventions.runs_in_step,
        "the bounds of shared arrays, whose places are not known": conventions.hides_arrays
        and program.memory.shared
        and not has_shared_arrays,
        f"an index that runs into or out of {unwatched}, as there are too many arrays and regions": unwatched,
    }
    listed = "; ".join(what for what, applies in matters.items() if applies)
    return [f"Not judged: {listed}."] if listed else []


def _suspects(sweep: Sweep) -> Suspects:
    """A race in shared memory also makes reads come before writes, which is no further fault."""
    seen, steps = sweep.sightings, sweep.executable.program.steps
    races = seen[np.isin(seen["kind"], _RACES)]
    ran = sweep.totals().runs
    doubtful = sweep.executable.program.rows_where(lambda effects: effects.undefined)
    partial = set(seen["row"][seen["kind"] == Hazard.PARTIAL_COLLECTIVE].tolist())
    kinds = [Hazard.UNWRITTEN]
    if not any(window_of(address) == "shared" for address in races["address"].tolist()):
        kinds.append(Hazard.UNWRITTEN_SHARED)
    return Suspects(
        unwritten=set(seen["row"][np.isin(seen["kind"], kinds)].tolist()),
        doubtful={row for row in doubtful if ran[row] and (steps[row].kind is not Kind.COLLECTIVE or row in partial)},
    )


def _follow(
    setup: Setup,
    sweep: Sweep,
    suspects: Suspects,
    firsts: Blocks,
    earlier_first: bool,
    sources: Sources,
    log: FindingLog,
) -> None:
    """In the clusters that begin with these blocks, and in those where a suspect was first seen."""
    seen = sweep.sightings
    seen = seen[np.isin(seen["row"], [*suspects.unwritten, *suspects.doubtful]) & (seen["kind"] >= Hazard.UNWRITTEN)]
    further = [each for each in dict.fromkeys(seen["cluster"].tolist()) if each not in firsts]
    if len(further) > _MOST_SUSPECT_BLOCKS:
        log.gaps.append("undefined values arise in more blocks than are followed by default; name those with blocks=")
    numbers = sorted(
        each for each in (*firsts, *further[:_MOST_SUSPECT_BLOCKS]) if not sweep.stop or each <= sweep.stop.cluster
    )
    clusters = Clusters.of(sweep.executable.program, setup.launch)
    for number in numbers:
        block = clusters.coordinates(int(number))
        try:
            player = Player(setup, int(number), earlier_first or sweep.blocks_may_talk, sources)
        except ReplayError:
            log.gaps.append(
                f"undefined values cannot be followed in block {block}, which cannot run without later ones"
            )
            continue
        history = History(player, log)
        find_undefined(history, suspects)
        if player.is_unfinished and not sweep.stop:
            log.gaps.append(f"undefined values are followed for only {history.length:,} steps of block {block}")
            break
    log.note(f"Undefined values were looked for and followed in {count_text(len(numbers) * clusters.size, 'block')}.")
