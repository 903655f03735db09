"""Whether a dump is of the block at all. It does not say, and another block's would blame a correct line."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Held
from rrlab.debugger.dependencies import original_of
from rrlab.debugger.player import Player
from rrlab.debugger.probes.readings import Lines, Reading
from rrlab.errors import Error
from rrlab.machine.limits import BLOCK_THREADS
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES

_STEPS = 1 << 19  # that the other blocks which are tried may take together
_BYTES_PER_STEP = 1 << 10  # copying this much memory for a block takes about as long as a step
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 64

Words = NDArray[np.uint32]  # [probe][thread]


def doubt_about(
    player: Player,
    probes: Sequence[tuple[int, str]],
    readings: Sequence[Reading],
    words: Words,
    first: int,
    thread: int,
) -> str | None:
    """Why the dump may not be of this block, if it first differs in that probe and thread. If it is not, an Error."""
    expected = np.array([reading.bits for reading in readings])
    actual = np.array([reading.compared(row) for reading, row in zip(readings, words, strict=True)])
    _refuse_other_stride(readings, words)
    if doubt := _too_few_threads(expected, actual):
        return doubt

    differs, name = expected != actual, "{1} on line {0}".format(*probes[first])
    is_widespread = 4 * differs.sum(axis=1) >= np.array([np.count_nonzero(each.times) for each in readings]).clip(1)
    if not is_widespread.any():
        return None
    others = dict(_other_blocks(player, readings[0].block, probes))
    for block, theirs in sorted(others.items(), key=lambda other: np.count_nonzero(other[1] != actual)):
        if (theirs[first] == actual[first]).all() and np.count_nonzero(theirs != actual) < differs.sum():
            own = player.clusters.coordinates(readings[0].block)
            raise Error(
                f"The dump fits block {block} better than block {own}: {name} has that block's values. "
                "Compare it with the block that dumped it, or check how the port numbers its blocks."
            )
    if place := _place_in(player, readings[first], thread):
        return f"{name} is {place}, and differs. The dump is of another block, or of a block of another shape"

    advice = "Check the port's block and its size, or probe the indices that come before"
    when = readings[first].times.max()
    is_anchored = any(
        0 < reading.times.max() < when and np.ptp(reading.bits) and not unlike.any()
        for reading, unlike in zip(readings, differs, strict=True)
    )
    elsewhere = np.isin(actual[first], [expected[first], *(theirs[first] for theirs in others.values())])
    misplaced = (elsewhere & differs[first] & (actual[first] != 0)).sum()
    if is_widespread[first] and not is_anchored and 2 * misplaced > differs[first].sum():
        return f"{name} has the values of other threads, and no earlier probe shows that the threads match. {advice}"
    is_exhaustive = len(others) == math.prod(player.setup.launch.grid) - 1
    if not is_exhaustive and not all(_tells_apart(expected, theirs, actual) for theirs in others.values()):
        return f"{name} differs, but nothing in the dump shows that it is of this block. {advice}"
    return None


def _refuse_other_stride(readings: Sequence[Reading], words: Words) -> None:
    """In a buffer of the right size, a block of another size puts its second probe in another place."""
    threads, flat = words.shape[1], words.ravel()
    for size in {*range(LANES, BLOCK_THREADS + 1, LANES), threads // 2, 2 * threads} - {threads, 0}:
        if len(readings) > 1 and size + (width := min(size, threads)) <= flat.size:
            second = readings[1]
            fits = [
                (second.compared(flat[start : start + width]) == second.bits[:width]).all() for start in (size, threads)
            ]
            is_copy = any((second.bits[:width] == other.bits[:width]).all() for other in readings[2:])
            if fits == [True, False] and np.ptp(second.bits[:width]) and not is_copy:
                raise Error(
                    f"The dump is laid out for a block of {size:,} threads, and the PTX's has {threads:,}. Probes are "
                    "compared thread by thread, so the port needs the same block."
                )


def _too_few_threads(expected: Words, actual: Words) -> str | None:
    """A smaller block leaves zeros at the end of each probe or, if it packs its probes, at the end of the dump."""
    if not actual.any():
        return None
    probes, threads = actual.shape
    advice = "The port's block may be smaller than the PTX's, or those threads leave early"
    dumping = int(np.flatnonzero(actual.any(axis=0))[-1]) + 1
    if threads - dumping >= min(LANES, threads / 2) and expected[:, dumping:].any():
        return f"threads {dumping:,} to {threads - 1:,} dumped nothing. {advice}"
    used = int(np.flatnonzero(actual)[-1]) + 1
    packed = -(-used // probes)
    is_short = threads - packed >= min(LANES, threads / 2) and expected.ravel()[used:].any()
    if is_short and (expected[0, packed:] != actual[0, packed:]).any():
        return f"the dump holds only zeros after {packed:,} words for each probe, and not {threads:,}. {advice}"
    return None


def _place_in(player: Player, reading: Reading, thread: int) -> str | None:
    """The special register, of those that say where a thread is, of which a probe is a copy."""
    if not reading.times[thread]:
        return None
    held = Held(int(reading.times[thread]), reading.first_thread + thread, reading.register, 0, reading.format)
    cell, _ = original_of(player, held)
    if isinstance(cell, Held) and isinstance(cell.register, Register):
        return cell.register.name if cell.register in (*player.program.presets, *player.program.block_indices) else None
    return None


def _tells_apart(ours: Words, theirs: Words, actual: Words) -> bool:
    """Whether, where two blocks' values differ, the dump has ours more often than chance would."""
    unlike = ours != theirs
    for_us, for_them = (int((unlike & (each == actual)).sum()) for each in (ours, theirs))
    return not unlike.any() or for_us > 2 * for_them + ours.shape[1] // 8


def _other_blocks(
    player: Player, own: int, probes: Sequence[tuple[int, str]]
) -> Iterator[tuple[tuple[int, ...], Words]]:
    """What they would dump, as far as time allows. The likeliest come first."""
    grid, (x, y, z) = player.setup.launch.grid, player.clusters.coordinates(own)
    near = [(0, 0, 0), (x - 1, y, z), (x, y - 1, z), (x + 1, y, z), (x, y + 1, z), (y, x, z)]
    near += [(x, y, z - 1), (x, y, z + 1)]
    inside = (each for each in near if all(0 <= index < size for index, size in zip(each, grid, strict=True)))
    numbers = [int(np.ravel_multi_index(each, grid, order="F")) for each in inside]
    numbers += range(min(math.prod(grid), _MOST_BLOCKS + 1))
    cost = len(player.trace) + sum(each.nbytes for each in player.memory.buffers.values()) // _BYTES_PER_STEP
    others = (number for number in dict.fromkeys(numbers) if number != own)
    for number in itertools.islice(others, min(max(_STEPS // cost, _FEWEST_BLOCKS), _MOST_BLOCKS)):
        lines = Lines(Player(player.setup, number, earlier_first=False, sources=()), player.clusters.rank_of(number))
        yield player.clusters.coordinates(number), np.array([lines.read(*probe).bits for probe in probes])
