"""From a wrong element, or from the checks of a block, to clues."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Result
from rrlab.debugger.blame.frontier import frontier_clues
from rrlab.debugger.blame.symptoms import Outputs, Symptom
from rrlab.debugger.blame.tracing import Clue, Tracer
from rrlab.debugger.blame.values import BlockValue, BlockValues, Line, Moment
from rrlab.debugger.cells import Held, Stored, bits_of
from rrlab.debugger.checks.check import check_block
from rrlab.debugger.checks.findings import FindingLog
from rrlab.debugger.names import SourceLine, results_of
from rrlab.debugger.player import Player
from rrlab.debugger.slices import Slices
from rrlab.debugger.symptom import Element, OpenBlock, last_store
from rrlab.debugger.trace import lane_flags
from rrlab.machine.setup import Setup
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS
from rrlab.numerics.formats import U8, Format, unsigned

MOST_FOLLOWED = 100_000  # entries of a trace, in which to follow undefined values takes some seconds
_MOST_TESTS = 64  # executions of a condition
_IF_PACKED = 0.6  # for the clues of a whole word, beside those of one field
_IF_MISPLACED = 0.9
_KINDS_OF_FINDINGS = {"race": "race", "unfinished": "condition", "deadlock": "condition"}


@dataclass(frozen=True, eq=False)
class Trail:
    """The clues behind one element, or from one check."""

    element: str | None
    port: BlockValues
    original: BlockValues | None
    clues: list[Clue]
    store: Moment | None = None  # of an element that has the wrong value


class RecordedBlocks:
    """Those of one program. Each is recorded when it is first wanted."""

    def __init__(self, setup: Setup, open_block: OpenBlock) -> None:
        self.setup, self._open_block = setup, open_block
        self._blocks: dict[tuple[tuple[int, ...], bool], BlockValues] = {}

    def block(self, number: int) -> BlockValues:
        place = np.unravel_index(number, self.setup.launch.grid, order="F")
        return self._recorded([int(each) for each in place], earlier_first=False)

    def stored(self, run: Result, element: Element) -> BlockValue:
        debugger, cell, _ = last_store(lambda _, *place: self._recorded(*place).debugger, self.setup, element, run)
        return next(each for each in self._blocks.values() if each.debugger is debugger).at(cell)

    def _recorded(self, block: Sequence[int], earlier_first: bool) -> BlockValues:
        if (key := (tuple(block), earlier_first)) not in self._blocks:
            self._blocks[key] = BlockValues(self._open_block(self.setup, block, earlier_first))
        return self._blocks[key]


def source_lines(player: Player) -> list[Line]:
    """For each row. One that a compiler has moved may have no line, and then gets that of what uses its result.

    A load of arguments that is there for other lines has none: a compiler gives it whichever line is near.
    """
    steps, arguments = player.program.steps, argument_loads(player)
    places = {origin: player.source_map.line_of(origin) for origin in {step.origin for step in steps}}
    lines: list[Line] = []
    users: dict[object, SourceLine] = {}
    for row, step in reversed(list(enumerate(steps))):
        source, uses = places[step.origin], [users[each] for each in step.results if each in users]
        if row in arguments:
            source = source if uses == [source] else None
        elif source is None and uses and step.role.is_the_users:
            source = uses[0]
        if source:
            users |= dict.fromkeys([*step.sources, step.predicate], source)
        lines.append(source or step.origin.line)
    return lines[::-1]


def argument_loads(player: Player) -> set[int]:
    """Their rows."""
    accesses = player.trace.accesses
    reads = accesses["addresses"][:, 0] - np.uint64(WINDOWS["param"]) < WINDOW_SIZE
    reads &= accesses["mask"] & 1 == 1
    return set(player.trace.entries["row"][accesses["entry"][reads]].tolist())


def cited(player: Player, line: Line) -> str:
    """As one line of the port names another."""
    return f"line {line.line}" if isinstance(line, SourceLine) else f"{player.program.listing.name}:{line}"


def trail_of(symptom: Symptom, outputs: Outputs, original: RecordedBlocks, port: RecordedBlocks, noise: float) -> Trail:
    """`noise` is the relative error that the port's arithmetic may have without being wrong."""
    if symptom.kind == "missing":
        return _never_stored(symptom, outputs, original.stored(outputs.expected, symptom.element), port)
    ours = port.stored(outputs.actual, symptom.element)
    store = _store_of(ours)
    if symptom.kind == "stray":
        text = f"stores {symptom}, which the original leaves alone"
        return Trail(str(symptom), ours.block, None, [Clue("stray store", text, 1.0, store, None, [store], [store])])
    theirs = original.stored(outputs.expected, symptom.element)
    if not ours.format.is_float:
        ours, theirs = _as_computed(ours, theirs, is_typed=symptom.pair.element is not None)
    clues = Tracer(noise).clues(ours, theirs, store, _store_of(theirs))
    if not noise and all(each.kind != "order" for each in clues):
        clues += frontier_clues(ours, theirs)
    if fields := _wrong_field(ours, theirs):
        clues = [replace(each, weight=each.weight * _IF_PACKED) for each in clues]
        clues += Tracer(noise).clues(*fields, store, _store_of(theirs))
    if other := outputs.rightful_place(symptom):
        text = f"stores in {symptom} what the original stores in {other}"
        clues.append(Clue("address", text, _IF_MISPLACED, store, _store_of(theirs), [store]))
    return Trail(str(symptom), ours.block, theirs.block, clues, store)


def checked_trail(block: BlockValues, may_stray: bool, only_faults: bool = False) -> Trail:
    """With `may_stray`, the user has allowed accesses out of range."""
    check_block(block.debugger, log := FindingLog(), only_faults, follows_values=len(block.trace) <= MOST_FOLLOWED)
    clues = []
    for finding in log.ranked():
        is_fault = finding.severity == "error" or finding.kind in ("unfinished", "race")
        if is_fault and not (may_stray and finding.kind == "out of range"):
            entry = block.trace.entries_of_step(min(finding.step, block.debugger.steps - 1))[-1]
            thread = block.player.cluster_thread(finding.block, finding.thread)
            moment, kind = Moment(entry, thread), _KINDS_OF_FINDINGS.get(finding.kind, "address")
            text = f"fails the check ({finding.kind}): {finding.message.rstrip('.')}"
            clues.append(Clue(kind, text, 1.0 if kind == "race" else 0.8, moment, None, [moment], [moment]))
    return Trail(None, block, None, clues)


def with_findings(trails: list[Trail], checked: Trail) -> list[Trail]:
    """A race or a stray access bears on every element of its block."""
    return [replace(each, clues=each.clues + checked.clues) if each.port is checked.port else each for each in trails]


def _never_stored(symptom: Symptom, outputs: Outputs, original: BlockValue, port: RecordedBlocks) -> Trail:
    """The store that fills the nearest element should most likely have filled this one."""
    there, clues = _store_of(original), []
    if near := outputs.blocks_near(symptom):
        neighbour = port.stored(outputs.actual, symptom.element._replace(offset=near[0][1], format=U8))
        block, store = neighbour.block, _store_of(neighbour)
        rows, text = [block.row(store.entry)], f"stores the elements beside {symptom}, but never that one"
        clues.append(Clue("missing store", text, 1.0, store, there, [store], [store]))
    else:
        block = port.block(0)
        rows = block.trace.program.rows_where(lambda each: each.writes and each.space in (None, "global"))
    slices = Slices(block.trace, lines := source_lines(block.player))
    for row in rows:
        text = f"keeps threads from the store on {cited(block.player, lines[row])}, and {symptom} is never stored"
        for rank, moment in enumerate(_refusals(block, slices, row)):
            clues.append(Clue("missing store", text, 0.9 * 0.8**rank, moment, there, conditions=[moment]))
    return Trail(str(symptom), block, original.block, clues)


def _refusals(block: BlockValues, slices: Slices, row: int) -> Iterator[Moment]:
    """Of each condition that a row runs under, the nearest first: a time when it kept a thread from that row."""
    trace = block.trace
    own = trace.entries[entries := trace.entries_of_row(row)]
    if (conditions := slices.masks.conditions(row, trace.program.lane_mask)) is not None:
        yield from filter(None, (_masking(block, slices, row, each) for each in conditions))
    elif (held := own["mask"] & ~own["active"]).any():
        at = int(held.argmax())
        yield block.first_thread(int(entries[at]), int(held[at]))
    for inner, outer in slices.enclosing(row):
        come = trace.entries[entries := trace.entries_of_row(outer)]
        if _threads(come["mask"]) > _threads(trace.entries["mask"][trace.entries_of_row(inner)]):
            at = int(np.argmax((come["active"] != 0) & (come["active"] != come["mask"])))
            yield block.first_thread(int(entries[at]), int(come["active"][at] or come["mask"][at]))


def _masking(block: BlockValues, slices: Slices, row: int, condition: int) -> Moment | None:
    """A time when one condition of the lane mask kept a thread from a row."""
    trace = block.trace
    result, entries = trace.program.steps[condition].results[0], trace.entries_of_row(condition)
    barring = [outcome for outcome in (False, True) if slices.masks.bars(row, condition, outcome)]
    for entry in entries[:_MOST_TESTS].tolist() if result.width == 1 else ():
        outcomes = block.player.register(result, entry + 1)[trace.warp_of(entry)]
        if (barred := np.isin(outcomes, barring) & lane_flags(trace.entries["active"][entry])).any():
            return Moment(entry, LANES * trace.warp_of(entry) + int(barred.argmax()))
    return None


def _threads(masks: NDArray[np.uint32]) -> int:
    return int(lane_flags(masks).sum())


def _store_of(value: BlockValue) -> Moment:
    cause = value.block.cause(value.cell)
    assert cause
    return Moment(cause.entry, cause.thread)


def _format_as_made(value: BlockValue) -> Format | None:
    """That of the whole result of which a value may be only some bits."""
    if not (value.made and isinstance(cell := value.origin, Held)):
        return None
    results = results_of(value.block.trace.step_of(value.made.entry)).values()
    return next((each.format for each in results if cell.register in each.items), None)


def _wrong_field(port: BlockValue, original: BlockValue) -> tuple[BlockValue, BlockValue] | None:
    """If both words are packed from narrower numbers: two of those that differ, as they were before that."""
    if port.format.is_float:
        return None
    wrong = bits_of(port.block.player, port.cell) ^ bits_of(original.block.player, original.cell)
    fields = ((low, width) for width in (16, 8, 4, 2) for low in range(width, port.format.bits, width))
    for low, width in fields:
        if wrong >> low & (1 << width) - 1:
            ours, theirs = (_unpacked(each, low, width) for each in (port, original))
            if ours and theirs and ours.number != theirs.number:
                return ours, theirs
    return None


def _unpacked(word: BlockValue, low: int, width: int) -> BlockValue | None:
    """The number whose lowest bits were moved into a field."""
    field = word.block.at(word.cell._replace(bit=word.cell.bit + low, format=unsigned(width)))
    element = _format_as_made(field)
    if element is None or field.origin.bit % element.bits or not width <= element.bits <= 64:
        return None
    return word.block.at(field.origin._replace(format=element))


def _as_computed(port: BlockValue, original: BlockValue, is_typed: bool) -> tuple[BlockValue, BlockValue]:
    """The elements that two bytes are part of, going by what the original computed. Integers may hold a float too."""
    trace, element = original.block.trace, _format_as_made(original) or U8
    if isinstance(original.origin, Stored) and not original.made:
        element = unsigned(8 * min(int(trace.accesses_of(_store_of(original).entry)["size"][0]), 4))
    if not 8 <= element.bits <= 64 or (is_typed and (not element.is_float or original.origin.format.is_float)):
        return port, original
    port, original = (
        each.block.at(each.cell._replace(bit=each.cell.bit - each.cell.bit % element.bits, format=element))
        for each in (port, original)
    )
    return port, original
