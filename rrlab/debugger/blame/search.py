"""The whole search: replay both sides, follow some wrong elements back, try repairs, and rank the port's lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rrlab.capture.launch import Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status
from rrlab.debugger.blame.frontier import frontier_clues
from rrlab.debugger.blame.repairs import Repair, RepairSearch
from rrlab.debugger.blame.suspects import NameStage, Ranking, Trail, cited, source_lines
from rrlab.debugger.blame.symptoms import Outputs, Symptom, spans_of
from rrlab.debugger.blame.tracing import Clue, Tracer
from rrlab.debugger.blame.trials import Bench
from rrlab.debugger.blame.values import BlockValue, BlockValues, Line, Moment
from rrlab.debugger.blame.verdict import Blame
from rrlab.debugger.cells import Held, Stored, bits_of
from rrlab.debugger.checks.check import check_block
from rrlab.debugger.checks.findings import FindingLog
from rrlab.debugger.names import results_of
from rrlab.debugger.slices import Slices
from rrlab.debugger.symptom import Element, OpenBlock, last_store
from rrlab.debugger.trace import lane_flags
from rrlab.display import count_text
from rrlab.errors import Error, ReplayError
from rrlab.machine.replay import run_replay
from rrlab.machine.setup import Setup
from rrlab.machine.state import LANES
from rrlab.numerics.formats import U8, unsigned

_RELAXED_NOISE = 2**-5
_MOST_CHECKED = 100_000  # entries of a trace, which take some seconds
_MOST_STEPS = 20_000_000  # of a block on shuffled inputs
_HEALED_LINES = 3  # at which the original's values are put in
_ONLY_ON_DEVICE = (
    "What is left: undefined behaviour, a race, the device's own arithmetic or fragment layout, or other inputs or "
    "bindings. rrlab.check(port) looks for the first two in any block."
)


@dataclass(frozen=True)
class Question:
    """Both setups have one profile. `observed` is what the port gave on a device, and `element` the one to ask about."""

    original: Setup
    port: Setup
    compare: Callable[[Result, Result], Comparison]
    open_block: OpenBlock
    name_stage: NameStage
    element: Element | None = None
    observed: Result | None = None
    shown: bool = True


class _Side:
    """One program, its replay, and the blocks of it that have been recorded."""

    def __init__(self, setup: Setup, open_block: OpenBlock) -> None:
        self.setup, self._open_block = setup, open_block
        self._blocks: dict[tuple[tuple[int, ...], bool], BlockValues] = {}

    def block(self, number: int) -> BlockValues:
        return self._recorded(
            [int(each) for each in np.unravel_index(number, self.setup.launch.grid, order="F")], False
        )

    def stored(self, run: Result, element: Element) -> BlockValue:
        debugger, cell, _ = last_store(lambda _, *place: self._recorded(*place).debugger, self.setup, element, run)
        return next(each for each in self._blocks.values() if each.debugger is debugger).at(cell)

    def _recorded(self, block: Sequence[int], earlier_first: bool) -> BlockValues:
        if (key := (tuple(block), earlier_first)) not in self._blocks:
            self._blocks[key] = BlockValues(self._open_block(self.setup, block, earlier_first))
        return self._blocks[key]


def find_blame(question: Question) -> Blame:
    return _Search(question).blame()


class _Search:
    def __init__(self, question: Question) -> None:
        self._question = question
        self._original = _Side(question.original, question.open_block)
        self._port = _Side(replace(question.port, tolerant=True), question.open_block)
        self._expected = run_replay(question.original, None, question.shown, None)
        self._notes: list[str] = []

    def blame(self) -> Blame:
        question = self._question
        self._note_recording()
        try:
            self._actual = run_replay(self._port.setup, None, question.shown, None)
        except ReplayError as error:
            return self._stopped(error)
        comparison = question.compare(self._expected, self._actual)
        self._notes += [*self._actual.notes, *comparison.notes]
        if comparison.status is Status.UNJUDGED:
            return Blame(Status.UNJUDGED, comparison.verdict, [], comparison, self._notes)
        self._outputs = Outputs(comparison, self._expected, self._actual)
        if question.element is None:
            symptoms = self._outputs.chosen()
        elif symptom := self._outputs.symptom_at(question.element):
            symptoms = [symptom]
        elif not comparison.passed:
            verdict = "that element is right, but others are not. Ask without it, or about one of those"
            return Blame(Status.FAILED, verdict, [], comparison, self._notes)
        else:
            symptoms = []
        return self._wrong(symptoms, comparison) if symptoms else self._right(comparison)

    def _note_recording(self) -> None:
        launch = self._question.original.launch
        if launch.has_recording and (recorded := self._question.compare(launch.recorded, self._expected)).unequal:
            self._notes.append(
                f"Under {self._question.original.profile.name} the original's replay is not its recording "
                f"({recorded.verdict}). The port was judged against the replay."
            )

    def _stopped(self, error: ReplayError) -> Blame:
        trail = self._checked(self._port.block(error.block or 0))
        suspects = Ranking([trail]).suspects({}, {}, self._question.name_stage) if trail.clues else []
        status = Status.FAILED if trail.clues else Status.UNJUDGED
        verdict = f"{suspects[0]}" if suspects else f"{status}: the port does not run to its end"
        return Blame(status, verdict, suspects, None, [*self._notes, str(error)])

    def _right(self, comparison: Comparison) -> Blame:
        observed, strays = self._question.observed, self._actual.stray_blocks
        on_device = None if observed is None else self._question.compare(self._expected, observed)
        verdict = f"the port is right on the CPU: {comparison.verdict}"
        if on_device is not None and on_device.status is Status.UNJUDGED:
            self._notes.append(f"Of the device's output: {on_device.verdict}.")
        is_wrong_there = on_device is not None and on_device.status is Status.FAILED
        if not (is_wrong_there or (strays and not self._question.port.tolerant)):
            return Blame(Status.PASSED, verdict, [], comparison, self._notes)
        blocks = [*strays[:1]]
        if on_device is not None and is_wrong_there:
            verdict = f"the port is right on the CPU, though it was wrong on the device ({on_device.verdict})"
            self._notes.append(_ONLY_ON_DEVICE)
            blocks += [max(each.block, 0) for each in Outputs(on_device, self._expected, self._actual).chosen()]
        else:
            verdict = "the port gives the right output, but only because accesses out of range were dropped"
        trails = [trail for block in dict.fromkeys(blocks) if (trail := self._checked(self._port.block(block))).clues]
        suspects = []
        if trails:
            ranking = Ranking(trails)
            repairs = {} if is_wrong_there else self._repairs(ranking, trails, [])
            suspects = ranking.suspects(repairs, {}, self._question.name_stage)
        return Blame(Status.FAILED, verdict, suspects, comparison, self._notes)

    def _wrong(self, symptoms: list[Symptom], comparison: Comparison) -> Blame:
        noise = _RELAXED_NOISE if comparison.tolerance else 0.0
        trails = [self._followed(each, noise) for each in symptoms]
        if is_long := len(trails[0].port.trace) > _MOST_CHECKED:
            block = trails[0].port.debugger.block
            self._notes.append(
                f"The port was not checked for races and undefined values: rrlab.check(port, [{block}])."
            )
        checked = self._checked(trails[0].port, only_faults=is_long)
        # A race or a stray access that the checks have proved bears on every element.
        trails = [
            replace(each, clues=[*each.clues, *checked.clues]) if each.port is checked.port else each for each in trails
        ]
        ranking = Ranking(trails)
        strongest = [max(each.clues, key=lambda clue: clue.weight, default=None) for each in trails]
        is_order = all(clue and clue.kind == "order" for clue in strongest)
        repairs = {} if is_order else self._repairs(ranking, trails, symptoms)
        healings = {} if is_order else dict(self._healings(ranking, dict(zip(trails, symptoms, strict=True))))
        suspects = ranking.suspects(repairs, healings, self._question.name_stage)
        if is_order:
            suspects = [each for each in suspects if each.kind == "order"]
            needed = " or ".join(f"{name}={limit}" for name, limit in comparison.tolerance_needed.items())
            verdict = f"the {count_text(len(symptoms), 'element')} followed, the worst among them, differ only in the order of sums"
            self._notes += [f"With {needed} the port passes."] if needed else []
        elif suspects:
            verdict = f"{suspects[0]} ({'confirmed' if suspects[0].confirmed else 'not confirmed'})"
        else:
            verdict = "the port differs, but no line of it could be found that explains that"
        return Blame(Status.FAILED, verdict, suspects, comparison, self._notes)

    def _repairs(self, ranking: Ranking, trails: list[Trail], symptoms: list[Symptom]) -> dict[Line, Repair]:
        missing = (each for each in symptoms if each.kind == "missing")
        blocks = [each.port.player.number for each in trails]
        blocks += [block for each in missing for block, _ in self._outputs.blocks_near(each)]
        original, player = self._question.original.executable(keep_registers=True).program, trails[0].port.player
        return RepairSearch(
            player, ranking.lines, original, self._outputs, symptoms, blocks, ranking.weights, self._shuffled
        ).run()

    def _shuffled(self) -> tuple[Setup, Outputs] | None:
        """Both sides with the elements of each input in another order. Integers may be indices, so floats come first."""
        launch, writes = self._original.setup.launch, self._expected.writes
        assert writes is not None
        unwritten = [
            name for name, each in launch.regions.items() if not len(writes.of_buffer(each.place(launch).allocation))
        ]
        names = [name for name in unwritten if launch.regions[name].format.is_float] or unwritten
        arrays, generator = {name: launch.view(name).values for name in names}, np.random.default_rng(0)
        shuffled = {name: generator.permuted(array.ravel()).reshape(array.shape) for name, array in arrays.items()}
        try:
            original, port = (
                replace(
                    side.setup,
                    launch=side.setup.launch.replace(shuffled),
                    max_steps=side.setup.max_steps or _MOST_STEPS,
                )
                for side in (self._original, self._port)
            )
            expected, actual = (run_replay(each, None, False, None) for each in (original, port))
        except Error:  # the kernel may count on the order of its inputs
            return None
        return port, Outputs(self._question.compare(expected, actual), expected, actual)

    def _followed(self, symptom: Symptom, noise: float) -> Trail:
        element = symptom.element
        if symptom.kind == "missing":
            original = self._original.stored(self._expected, element)
            return self._never_stored(symptom, original)
        port = self._port.stored(self._actual, element)
        store = _store_of(port)
        if symptom.kind == "stray":
            text = f"stores {symptom}, which the original leaves alone"
            return Trail(
                str(symptom), port.block, None, [Clue("stray store", text, 1.0, store, None, [store], [store])]
            )
        original = self._original.stored(self._expected, element)
        if symptom.pair.element is None:
            port, original = _as_computed(port, original)
        clues = Tracer(noise).clues(port, original)
        if not noise and all(each.kind != "order" for each in clues):
            clues += frontier_clues(port, original)
        return Trail(str(symptom), port.block, original.block, clues, store)

    def _never_stored(self, symptom: Symptom, original: BlockValue) -> Trail:
        """The store that fills the nearest element should most likely have filled this one."""
        if near := self._outputs.blocks_near(symptom):
            neighbour = self._port.stored(self._actual, symptom.element._replace(offset=near[0][1], format=U8))
            block, stores = neighbour.block, [_store_of(neighbour)]
            rows = [block.row(stores[0].entry)]
        else:
            block, stores = self._port.block(0), []
            rows = block.trace.program.rows_where(lambda each: each.writes and each.space in (None, "global"))
        player, there = block.player, _store_of(original)
        slices = Slices(block.trace, lines := source_lines(player))
        clues = []
        for row in rows:
            store = cited(player, lines[row])
            for rank, moment in enumerate(_refusals(block, slices, row)):
                text = f"keeps threads from the store on {store}, and {symptom} is never stored"
                clues.append(Clue("missing store", text, 0.9 * 0.8**rank, moment, there, conditions=[moment]))
        text = f"stores the elements beside {symptom}, but never that one"
        clues += [Clue("missing store", text, 1.0, each, there, [each], [each]) for each in stores]
        return Trail(str(symptom), block, original.block, clues)

    def _checked(self, block: BlockValues, only_faults: bool = False) -> Trail:
        check_block(block.debugger, log := FindingLog(), only_faults)
        clues = []
        for finding in log.ranked():
            is_excused = finding.kind == "out of range" and self._question.port.tolerant
            if (finding.severity == "error" or finding.kind == "unfinished") and not is_excused:
                moment = Moment(
                    block.trace.entries_of_step(min(finding.step, block.debugger.steps - 1))[-1], finding.thread
                )
                kind = (
                    "race"
                    if "race" in finding.kind
                    else "condition"
                    if finding.kind in ("unfinished", "deadlock")
                    else "address"
                )
                text = f"fails the check ({finding.kind}): {finding.message.rstrip('.')}"
                clues.append(Clue(kind, text, 1.0 if kind == "race" else 0.8, moment, None, [moment], [moment]))
        return Trail(None, block, None, clues)

    def _healings(self, ranking: Ranking, symptoms: dict[Trail, Symptom]) -> Iterator[tuple[Line, str]]:
        """Put the original's values in where a clue has them. That proves nothing of the element's own store."""
        bench = None
        for lead in ranking.likeliest()[:_HEALED_LINES]:
            block, symptom, player = lead.trail.port, symptoms[lead.trail], lead.trail.port.player
            if lead.role or not lead.clue.remedy or player.earlier_first:
                continue
            values = [
                (port.cell, bits_of(original.block.player, original.cell))
                for port, original in lead.clue.remedy
                if isinstance(port.cell, Held)
                and port.format is original.format
                and port.format.bits >= 8
                and not isinstance(port.cell.register, tuple)
            ]
            if values:
                bench = bench or Bench(self._port.setup, player.executable, self._outputs)
                watch = bench.watch([], spans_of([symptom]))
                after = bench.trial_with_values(player.number, watch, values, 2 * len(block.trace))
                if after and not after.wrong.any():
                    which = "value" if len(values) == 1 else f"{len(values):,} values"
                    yield ranking.lines[lead.row], f"With the original's {which} put in here, {symptom} is right."


def _store_of(value: BlockValue) -> Moment:
    cause = value.block.cause(value.cell)
    assert cause
    return Moment(cause.entry, cause.thread)


def _as_computed(port: BlockValue, original: BlockValue) -> tuple[BlockValue, BlockValue]:
    """The elements that two bytes of unknown type are part of, going by what the original computed."""
    made, cell = original.made, original.origin
    element = unsigned(8)
    if made and isinstance(cell, Held):
        results = results_of(original.block.trace.step_of(made.entry)).values()
        element = next((each.format for each in results if cell.register in each.items), element)
    elif isinstance(cell, Stored):
        element = unsigned(8 * min(int(original.block.trace.accesses_of(_store_of(original).entry)["size"][0]), 4))
    element = element if 8 <= element.bits <= 64 else U8
    port, original = (
        each.block.at(each.cell._replace(bit=each.cell.bit - each.cell.bit % element.bits, format=element))
        for each in (port, original)
    )
    return port, original


def _refusals(block: BlockValues, slices: Slices, row: int) -> Iterator[Moment]:
    """Of each condition that a row runs under, the nearest first: a time when it kept a thread from that row."""
    trace = block.trace
    pending, seen = [row], {row}
    for inner in pending:
        records = trace.entries[entries := trace.entries_of_row(inner)]
        if len(held := np.flatnonzero(records["mask"] & ~records["active"])) and inner == row:
            yield _first_thread(
                block, int(entries[held[0]]), int(records["mask"][held[0]] & ~records["active"][held[0]])
            )
        for outer in slices.deciding(inner):
            if outer not in seen:
                seen.add(outer)
                pending.append(outer)
                come = trace.entries_of_row(outer)
                if _threads(trace.entries["mask"][come]) > _threads(records["mask"]):
                    masks, active = trace.entries["mask"][come], trace.entries["active"][come]
                    at = int(np.argmax((active != 0) & (active != masks)))
                    yield _first_thread(block, int(come[at]), int(active[at] or masks[at]))


def _threads(masks: np.ndarray) -> int:
    return int(lane_flags(masks).sum())


def _first_thread(block: BlockValues, entry: int, mask: int) -> Moment:
    return Moment(entry, LANES * block.trace.warp_of(entry) + (mask & -mask).bit_length() - 1)
