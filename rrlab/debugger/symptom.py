"""From an element of an output to the last store that wrote it. A Result knows only the lowest block that did."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import channel_count
from rrlab.comparison.pair import Target
from rrlab.comparison.tally import Difference
from rrlab.debugger.cells import Stored, shown
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.dependencies import cause_of
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.steering import Via
from rrlab.display import list_text
from rrlab.errors import Error, ReplayError
from rrlab.machine.runtime.block import Machine
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.workers import Run
from rrlab.machine.setup import Setup, announce_compiling
from rrlab.numerics.formats import U8, Format
from rrlab.progress import progress_bar

OpenBlock = Callable[[Setup, Sequence[int], bool], Debugger]  # the last is `earlier_first`
_QUICK_STEPS = 1 << 22  # a grid of so many steps runs in a moment
_MOST_RACERS = 16  # blocks that are tried for the one that won a race


class Element(NamedTuple):
    is_surface: bool
    key: int  # an allocation's id, or a surface's argument offset
    offset: int
    format: Format

    def bits_in(self, result: Result) -> int:
        return self.bits_of((result.surfaces if self.is_surface else result.buffers)[self.key])

    def bits_of(self, data: NDArray[Any]) -> int:
        own = np.ascontiguousarray(data).reshape(-1).view(np.uint8)[self.offset :][: self.format.size]
        return int.from_bytes(own.tobytes(), "little")

    def address(self, launch: Launch, memory: Memory) -> int:
        if not self.is_surface:
            return launch.allocations[self.key].base + self.offset
        store = next(each for each in memory.images.writable if self.key in each.surfaces)
        row, inside = divmod(self.offset, store.row_size)
        return store.address + row * int(store.rows.shape[1]) + inside


class Writers(NamedTuple):
    blocks: list[int]  # linear numbers, rising
    bits: int  # what the element holds in the end


def element_of(launch: Launch, output: str, index: Any) -> Element:
    indices = list(index) if isinstance(index, Sequence | np.ndarray) else [index]
    if not all(isinstance(each, Integral) for each in indices):
        raise Error(f"An index is one whole number for each dimension, not {index!r}.")
    if (target := Target.named(str(output))) is None:
        placement = launch.regions[output].place(launch)
        return Element(False, placement.allocation, int(placement.offsets(indices)), placement.region.format)
    if is_surface := target.kind == "surface":
        texels = launch.images[target.key].known_texels()
        shape: tuple[int, ...] = (*texels.shape[:2], channel_count(texels))
        element, size = texels.format.element, texels.size
    else:
        size = launch.allocations[target.key].size
        shape, element = (size,), U8
    if len(indices) != len(shape) or not all(0 <= each < length for each, length in zip(indices, shape, strict=True)):
        raise Error(f"{output} has the shape {shape}, and no element {index}.")
    # The channels of a packed texel are all in one stored element.
    offset = int(np.ravel_multi_index(indices, shape)) * size // math.prod(shape)
    return Element(is_surface, target.key, offset - offset % element.size, element)


def named_element(
    output: str | Difference | Comparison, index: int | Sequence[int] | None
) -> tuple[str, int | Sequence[int]]:
    """The output and the index. A Comparison stands for its worst element."""
    if not isinstance(output, Difference | Comparison):
        if index is None:
            raise Error('Give an output and its index, as why(launch, "out", (3, 7)), or a Difference or a Comparison.')
        return output, index
    if index is not None:
        raise Error(f"A {type(output).__name__} names the element, so give no index.")
    if isinstance(output, Comparison):
        if not (worst := output.differences(limit=1)):
            raise Error(f"The comparison has no element that differs ({output.verdict}). Name an output and an index.")
        output = worst[0]
    return output.output, output.index


def known_writers(run: Result, element: Element) -> Writers:
    """The lowest writer of each of the element's bytes."""
    if not isinstance(run, Result) or run.writes is None:
        raise Error("run= takes a Result that knows which block wrote what, such as one from rrlab.replay.")
    ranges = run.writes.of_surface(element.key) if element.is_surface else run.writes.of_buffer(element.key)
    owners = ranges.owners(element.offset + np.arange(element.format.size))
    blocks = np.unique(owners[owners >= 0]).tolist()
    return Writers(blocks, element.bits_in(run) if blocks else 0)


def all_writers(setup: Setup, element: Element, blocks: NDArray[np.int64] | None, progress: bool) -> Writers:
    """Run some blocks, or the grid. If several write the element, its bits are those that rising order gives."""
    launch, log = setup.launch, _WriterLog(element)
    run = Run(setup, setup.executable(), blocks, log, may_borrow=True)
    with progress_bar(launch.kernel, run.total, "block", progress) as report:
        run.execute(report)
    is_reduced = any(start <= log.positions.start < stop for start, stop in run.memory.reduced)  # most go unlogged
    if (len(log.writers) > 1 or is_reduced) and run.threads > 1:
        return all_writers(replace(setup, threads=1), element, blocks, progress)
    targets = run.memory.images.surfaces() if element.is_surface else run.memory.buffers
    return Writers(sorted(log.writers), element.bits_of(targets[element.key]) if element.key in targets else 0)


class _WriterLog:
    """`writers` are the blocks that write any byte of one element."""

    def __init__(self, element: Element) -> None:
        self._element = element

    def start(self, memory: Memory) -> None:
        self.writers: set[int] = set()
        self.positions, element = range(0), self._element
        for area in memory.logged_areas:
            if element.key in (area.surfaces if element.is_surface else area.allocations):
                first = area.position + area.padded(element.offset)
                self.positions = range(first, first + element.format.size)

    def add(self, entries: NDArray[np.void], machine: Machine) -> None:
        overlaps = (entries["start"] < self.positions.stop) & (entries["stop"] > self.positions.start)
        self.writers.update(entries["block"][overlaps].tolist())


def last_store(
    open_block: OpenBlock, setup: Setup, element: Element, run: Result | None, name: str = "the element"
) -> tuple[Debugger, Stored, tuple[str, ...]]:
    """The block that leaves an element as `run` has it, the element's cell there, and notes on its other writers."""
    if run is None:
        announce_compiling(setup.executable())
        blocks, bits = all_writers(setup, element, None, progress=True)
    else:
        blocks, bits = known_writers(run, element)
    if not blocks:
        raise Error(f"No block {'' if run is None or run.blocks is None else 'that ran '}writes {name}.")

    search = _WriterSearch(open_block, setup, element, bits)
    if run is not None and search.may_have_other_writers(blocks):
        with suppress(ReplayError):  # the run may have been made with options that were not passed on
            blocks = all_writers(setup, element, run.blocks, progress=False).blocks or blocks
    debugger = search.last_writer(blocks)
    if cause_of(debugger.cursor.player, cell := search.cell(debugger)) is None:
        raise Error(f"Block {debugger.block} does not write {name} when it runs by itself. {debugger.error or ''}")
    return debugger, cell, search.notes(debugger, blocks)


def explain_element(
    open_block: OpenBlock,
    setup: Setup,
    output: str,
    index: int | Sequence[int],
    run: Result | None,
    followed: frozenset[Via] = frozenset(),
) -> Explanation[Debugger]:
    """`run` has the value to explain. Without it the launch is replayed."""
    element = element_of(setup.launch, output, index)
    debugger, cell, notes = last_store(open_block, setup, element, run, f"{output} at {index}")
    explanation = Explanation(debugger, debugger.cursor.player, cell, notes, followed)
    assert explanation.step is not None
    debugger.goto(explanation.step)
    return explanation


class _WriterSearch:
    """For the run of a block that leaves an element as the replay holds it."""

    def __init__(self, open_block: OpenBlock, setup: Setup, element: Element, bits: int) -> None:
        self._open_block, self._setup, self._launch = open_block, setup, setup.launch
        self._element, self._bits = element, bits
        self._latest: tuple[tuple[int, bool], Debugger] | None = None

    def may_have_other_writers(self, known: list[int]) -> bool:
        """Finding out takes another replay, which a large grid is spared if one plain store accounts for the value."""
        if len(known) > 1:
            return True
        if math.prod(self._launch.grid) == 1:
            return False
        debugger = self._open(known[0])
        is_quick = debugger.steps * math.prod(self._launch.grid) <= _QUICK_STEPS
        return is_quick or not self._gives_value(debugger) or self._ends_with_atomic(debugger)

    def last_writer(self, blocks: list[int]) -> Debugger:
        *others, last = blocks
        if not others and (self._gives_value(debugger := self._open(last)) or last == 0):
            return debugger
        if self._gives_value(debugger := self._open_after_earlier(last)):
            return debugger
        if others and not self._ends_with_atomic(debugger):  # on several host threads, any block may have come last
            for number in reversed(blocks[-_MOST_RACERS:]):
                if self._gives_value(debugger := self._open(number)):
                    return debugger
        return self._open_after_earlier(last)

    def cell(self, debugger: Debugger) -> Stored:
        player = debugger.cursor.player
        address = self._element.address(player.setup.launch, player.memory)
        return Stored(len(player.trace), 0, 8 * address, self._element.format)

    def notes(self, debugger: Debugger, blocks: list[int]) -> tuple[str, ...]:
        notes, element, player = [], self._element, debugger.cursor.player
        if (own := element.bits_in(debugger.result)) != self._bits:
            cause = "The final value depends on the order of blocks, or the replay had other options, blocks or inputs."
            notes.append(
                f"This is not the value that is there. The replay holds {shown(self._bits, element.format)}, but block "
                f"{debugger.block} leaves {shown(own, element.format)} when it is stepped. "
                + ("It stops before its end." if debugger.error else cause)
            )
        if others := [number for number in blocks if number not in player.blocks]:
            names = list_text((str(self._block(number)) for number in others), most=8)
            notes.append(f"Other blocks write this element too: {names}. On a card their order varies.")
        if player.earlier_first:
            notes.append('The earlier blocks ran first, so a value "as the block found it" may be theirs.')
        return tuple(notes)

    def _open(self, number: int, earlier_first: bool = False) -> Debugger:
        if self._latest is None or self._latest[0] != (number, earlier_first):
            self._latest = (number, earlier_first), self._open_block(self._setup, self._block(number), earlier_first)
        return self._latest[1]

    def _open_after_earlier(self, number: int) -> Debugger:
        try:
            return self._open(number, earlier_first=True)
        except ReplayError:  # they may wait for this block, or a later one
            return self._open(number)

    def _block(self, number: int) -> tuple[int, int, int]:
        width, height, _ = self._launch.grid
        return number % width, number // width % height, number // (width * height)

    def _gives_value(self, debugger: Debugger) -> bool:
        return not debugger.error and self._element.bits_in(debugger.result) == self._bits

    def _ends_with_atomic(self, debugger: Debugger) -> bool:
        trace = debugger.cursor.trace
        stores = trace.stores_to(self.cell(debugger).address, size=self._element.format.size)
        return bool(stores) and trace.is_atomic(stores[-1][0])
