"""The whole search: replay both sides, follow some wrong elements back, try repairs, and come to a verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rrlab.capture.launch import Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status
from rrlab.debugger.blame.leads import Leads
from rrlab.debugger.blame.repairs import Experiments, Hints, RepairSearch
from rrlab.debugger.blame.suspects import NameStage, suspects_of
from rrlab.debugger.blame.symptoms import Outputs, Symptom, spans_of
from rrlab.debugger.blame.trails import MOST_FOLLOWED, RecordedBlocks, Trail, checked_trail, trail_of, with_findings
from rrlab.debugger.blame.trials import Bench
from rrlab.debugger.blame.values import BlockValue, Line
from rrlab.debugger.blame.verdict import Blame, Suspect
from rrlab.debugger.cells import Held, bits_of
from rrlab.debugger.symptom import Element, OpenBlock
from rrlab.display import count_text
from rrlab.errors import Error, ReplayError
from rrlab.machine.registers import Register
from rrlab.machine.replay import run_replay
from rrlab.machine.setup import Setup

_RELAXED_NOISE = 2**-5  # relative; what is taken for rounding where the user gives a tolerance
_SHORT = 10_000  # entries of a trace
_MOST_STEPS = 20_000_000  # of a block on shuffled inputs
_HEALED_LINES = 3  # at which the original's values are put in
_ONLY_ON_DEVICE = (
    "What is left: undefined behaviour, a race, the device's own arithmetic or fragment layout, or other inputs or "
    "bindings. rrlab.check(port) looks for the first two in any block."
)


@dataclass(frozen=True)
class Question:
    """Both setups have one profile."""

    original: Setup
    port: Setup
    compare: Callable[[Result, Result], Comparison]
    open_block: OpenBlock
    name_stage: NameStage
    element: Element | None = None  # the one to ask about
    observed: Result | None = None  # what the port gave on a device
    shown: bool = True


def find_blame(question: Question) -> Blame:
    return _BlameSearch(question).blame()


class _BlameSearch:
    """The port always runs on past an access out of range, so that its output shows what else is wrong."""

    def __init__(self, question: Question) -> None:
        self._question, self._may_stray = question, question.port.tolerant
        self._original = RecordedBlocks(question.original, question.open_block)
        self._port = RecordedBlocks(replace(question.port, tolerant=True), question.open_block)
        self._notes: list[str] = []
        self._comparison: Comparison | None = None

    def blame(self) -> Blame:
        question = self._question
        expected = run_replay(question.original, None, question.shown, None)
        self._note_recording(expected)
        try:
            actual = run_replay(self._port.setup, None, question.shown, None)
        except ReplayError as error:
            return self._stopped(error)
        comparison = self._comparison = question.compare(expected, actual)
        self._notes += [*actual.notes, *comparison.notes]
        if comparison.status is Status.UNJUDGED:
            return self._verdict(Status.UNJUDGED, comparison.verdict)
        outputs = Outputs(comparison, expected, actual)
        if comparison.passed:
            return self._right(outputs, [] if self._may_stray else actual.stray_blocks[:1])
        if question.element is None:
            return self._wrong(outputs, outputs.chosen(), outputs.typical())
        if symptom := outputs.symptom_at(question.element):
            return self._wrong(outputs, [symptom], [])
        return self._verdict(Status.FAILED, "that element is right, but others are not. Ask about those, or about none")

    def _verdict(self, status: Status, text: str, suspects: Sequence[Suspect] = ()) -> Blame:
        return Blame(status, text, suspects, self._comparison, self._notes)

    def _note_recording(self, expected: Result) -> None:
        setup = self._question.original
        if setup.launch.has_recording and not (found := self._question.compare(setup.launch.recorded, expected)).passed:
            self._notes.append(
                f"Under {setup.profile.name} the original's replay is not its recording ({found.verdict}). "
                "The port was judged against the replay."
            )

    def _stopped(self, error: ReplayError) -> Blame:
        """A fault or a deadlock is the port's own. One that reached a limit might have come right."""
        self._notes.append(str(error))
        block = self._port.block(error.block or 0)
        trail = checked_trail(block, self._may_stray, only_faults=True)
        suspects = suspects_of(Leads([trail]), self._question.name_stage)
        if suspects and not block.player.is_unfinished:
            return self._verdict(Status.FAILED, str(suspects[0]), suspects)
        return self._verdict(Status.UNJUDGED, f"{Status.UNJUDGED}: the port does not run to its end", suspects)

    def _right(self, outputs: Outputs, straying: list[int]) -> Blame:
        """The output on the CPU is right. `straying` are blocks that went out of range."""
        question, verdict = self._question, f"the port is right on the CPU: {outputs.comparison.verdict}"
        on_device = None if question.observed is None else question.compare(outputs.expected, question.observed)
        if on_device is not None and on_device.status is Status.FAILED:
            self._notes.append(_ONLY_ON_DEVICE)
            symptoms = Outputs(on_device, outputs.expected, outputs.actual).chosen()
            blocks = dict.fromkeys([*straying, *(max(each.block, 0) for each in symptoms)])
            leads = Leads([checked_trail(self._port.block(each), self._may_stray) for each in blocks])
            verdict = f"the port is right on the CPU, though it was wrong on the device ({on_device.verdict})"
            return self._verdict(Status.FAILED, verdict, suspects_of(leads, question.name_stage))
        if straying:
            trail = checked_trail(self._port.block(straying[0]), False, only_faults=True)
            # The addresses were right wherever they mattered, so it is likelier that a guard is missing.
            leads = Leads([replace(trail, clues=[replace(each, kind="condition") for each in trail.clues])])
            suspects = suspects_of(leads, question.name_stage, self._experiments(leads, outputs, straying, []))
            verdict = "the port gives the right output, but goes out of range"
            return self._verdict(Status.FAILED, f"{verdict}: {suspects[0]}" if suspects else verdict, suspects)
        if on_device is not None and not on_device.passed:
            return self._verdict(Status.UNJUDGED, f"{on_device.verdict}. That is of the device's output; {verdict}")
        return self._verdict(Status.PASSED, verdict)

    def _wrong(self, outputs: Outputs, chosen: list[Symptom], further: list[Symptom]) -> Blame:
        """The `further` elements are followed only where blocks are short."""
        if not (followed := dict(self._followed(outputs, chosen))):
            return self._verdict(Status.FAILED, "the port differs, but no wrong element could be followed back")
        worst, first = list(followed), next(iter(followed.values())).port
        blocks = [each.port.player.number for each in followed.values()]
        sides = (side for each in followed.values() for side in (each.port, each.original) if side)
        if all(len(side.trace) < _SHORT for side in sides):
            followed |= self._followed(outputs, [each for each in dict.fromkeys(further) if each not in followed])
        if len(first.trace) > MOST_FOLLOWED:
            call = f"rrlab.check(port, [{first.debugger.block}])"
            self._notes.append(f"The block is long, and was not checked for undefined values: {call}.")
        trails = with_findings(list(followed.values()), checked_trail(first, self._may_stray))
        leads = Leads(trails)
        if all(each.clues and max(each.clues, key=lambda clue: clue.weight).kind == "order" for each in trails):
            return self._reordered(outputs, leads, len(trails))
        tried = self._experiments(leads, outputs, blocks, worst)
        healings = dict(self._healings(leads, outputs, dict(zip(trails, followed, strict=True))))
        if not (suspects := suspects_of(leads, self._question.name_stage, tried, healings)):
            return self._verdict(Status.FAILED, "the port differs, but no line of it could be found that explains that")
        certainty = "confirmed" if suspects[0].confirmed else "not confirmed"
        return self._verdict(Status.FAILED, f"{suspects[0]} ({certainty})", suspects)

    def _followed(self, outputs: Outputs, symptoms: list[Symptom]) -> Iterator[tuple[Symptom, Trail]]:
        noise = _RELAXED_NOISE if outputs.comparison.tolerance else 0.0
        for symptom in symptoms:
            try:
                yield symptom, trail_of(symptom, outputs, self._original, self._port, noise)
            except Error as error:  # a block may pass a limit of the debugger, or need others to run beside it
                self._notes.append(f"{symptom} could not be followed back. {error}")

    def _reordered(self, outputs: Outputs, leads: Leads, count: int) -> Blame:
        suspects = [each for each in suspects_of(leads, self._question.name_stage) if each.kind == "order"]
        other = replace(self._port.setup, fuse=not self._port.setup.fuse)
        if self._passes(other, outputs.expected):
            self._notes.append(f"The port passes with fuse={other.fuse}, so only the contraction into fma differs.")
        if needed := " or ".join(f"{name}={limit}" for name, limit in outputs.comparison.tolerance_needed.items()):
            self._notes.append(f"With {needed} the port passes.")
        verdict = "the two differ only in the order of sums and products, as far as was followed"
        return self._verdict(Status.FAILED, f"{verdict}: {count_text(count, 'element')}, the worst included", suspects)

    def _passes(self, port: Setup, expected: Result) -> bool:
        try:
            return self._question.compare(expected, run_replay(port, None, self._question.shown, None)).passed
        except ReplayError:  # a last bit may steer a loop
            return False

    def _experiments(self, leads: Leads, outputs: Outputs, blocks: list[int], symptoms: list[Symptom]) -> Experiments:
        missing = (each for each in symptoms if each.kind == "missing")
        blocks = [*blocks, *(block for each in missing for block, _ in outputs.blocks_near(each))]
        original = self._original.setup.executable(keep_registers=True).program
        has_race = any(clue.kind == "race" for each in leads.trails for clue in each.clues)
        hints = Hints(symptoms, blocks, has_race)
        return RepairSearch(leads, original, outputs, hints, lambda: self._shuffled(outputs)).run()

    def _shuffled(self, outputs: Outputs) -> tuple[Setup, Outputs] | None:
        """Both sides with each input's elements in another order. Integers may be indices, so floats come first."""
        launch, writes = self._original.setup.launch, outputs.expected.writes
        assert writes is not None
        regions = launch.regions
        unwritten = [name for name in regions if regions[name].place(launch).allocation not in writes.buffers]
        names = [name for name in unwritten if regions[name].format.is_float] or unwritten
        arrays, generator = {name: launch.view(name).values for name in names}, np.random.default_rng(0)
        shuffled = {name: generator.permuted(array.ravel()).reshape(array.shape) for name, array in arrays.items()}
        try:
            original, port = (
                replace(setup, launch=setup.launch.replace(shuffled), max_steps=setup.max_steps or _MOST_STEPS)
                for setup in (self._original.setup, self._port.setup)
            )
            expected, actual = (run_replay(each, None, False, None) for each in (original, port))
        except Error:  # the kernel may count on the order of its inputs
            return None
        return port, Outputs(self._question.compare(expected, actual), expected, actual)

    def _healings(self, leads: Leads, outputs: Outputs, symptoms: dict[Trail, Symptom]) -> Iterator[tuple[Line, str]]:
        """Put the original's values in where the error begins, and see whether the element comes right."""
        for lead in leads.likeliest()[:_HEALED_LINES]:
            player, symptom = lead.trail.port.player, symptoms[lead.trail]
            values = [value for pair in lead.clue.remedy if (value := _replacement(*pair))]
            if values and lead.role is None and not player.earlier_first:
                bench = Bench(self._port.setup, player.executable, outputs)
                watch = bench.watch([], spans_of([symptom]))
                after = bench.trial_with_values(player.number, watch, values, 2 * len(player.trace))
                if after and not after.reading.wrong.any():
                    which = "value" if len(values) == 1 else f"{len(values):,} values"
                    yield leads.lines[lead.row], f"With the original's {which} put in here, {symptom} is right."


def _replacement(port: BlockValue, original: BlockValue) -> tuple[Held, int] | None:
    """The port's cell and the original's bits, if those can go there."""
    cell = port.cell
    if isinstance(cell, Held) and isinstance(cell.register, Register) and 8 <= cell.register.width <= 64:
        return (cell, bits_of(original.block.player, original.cell)) if port.format == original.format else None
    return None
