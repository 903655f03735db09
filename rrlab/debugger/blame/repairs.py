"""Try small edits of a port, the likeliest first: for their footprints, and for those that heal its output."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Spans
from rrlab.debugger.blame.edits import Edit, Editor, Family
from rrlab.debugger.blame.footprints import Baseline, Footprint
from rrlab.debugger.blame.leads import Leads
from rrlab.debugger.blame.symptoms import Outputs, Symptom, Watch, spans_of
from rrlab.debugger.blame.trials import Change, EditingBench, TrialResult
from rrlab.debugger.blame.values import Line
from rrlab.machine.program import Program, Step
from rrlab.machine.runtime.repeatability import signalling_rows
from rrlab.machine.setup import Setup

# In steps of the machine, of which a few hundred million take a second.
_BUDGET = 500_000_000
_AFTER_HEALING = 170_000_000  # to look for other lines that heal as well
_FOR_PAIRS = 40_000_000  # beyond the budget
_PER_ROUND = 20_000_000  # after which the edits are ordered again, by the footprints so far
_PER_TRIAL = 12_000  # what a trial costs apart from its steps
_PER_SAMPLE = 5_000  # short blocks are run several at a time, so that right ones are watched too
_PER_PROOF = 2_000_000  # for running more blocks under an edit that looks good

_MOST_ROWS = 1500
_MOST_PROVING_BLOCKS = 64
_PAIRED_LINES = 3
_LEAST_GAIN = 0.3


@dataclass(frozen=True)
class Repair:
    """Of the `wrong` elements in `blocks` blocks, an edit of a row heals `healed` more than it breaks."""

    row: int
    text: str
    likelihood: float
    healed: int
    wrong: int
    blocks: int
    is_whole: bool  # nothing is left wrong, and no access is out of range
    is_lucky: bool = False  # it heals everything, but not once the inputs are shuffled
    steps: Sequence[Step] = ()  # that it changes

    @property
    def share(self) -> float:
        return 1.0 if self.is_whole else 0.6 if self.is_lucky else min(self.healed / max(self.wrong, 1), 0.99)


@dataclass
class Experiments:
    """By line, the best repair and the best footprint. `barriers` heal by a barrier before their rows."""

    repairs: dict[Line, Repair] = field(default_factory=dict)
    footprints: dict[Line, Footprint] = field(default_factory=dict)
    barriers: list[Repair] = field(default_factory=list)

    @property
    def has_healed(self) -> bool:
        return bool(self.barriers) or any(each.is_whole for each in self.repairs.values())


class Hints(NamedTuple):
    """Where to look: the symptoms that were followed, their blocks, and whether the checks found a race."""

    symptoms: list[Symptom]
    blocks: list[int]
    has_race: bool


class RepairSearch:
    """Each edit is tried on a few blocks, and proved on others if it looks good.

    `shuffled` gives the port on other inputs, and what it should make of them. That is asked only of a small grid.
    """

    def __init__(
        self,
        leads: Leads,
        original: Program,
        outputs: Outputs,
        hints: Hints,
        shuffled: Callable[[], tuple[Setup, Outputs] | None],
    ) -> None:
        player, weights = leads.player, leads.weights
        self._lines, self._outputs, self._hints, self._shuffled = leads.lines, outputs, hints, shuffled
        self._program, self._weights = player.program, weights
        self._editor = Editor(leads, original)
        self._sites = self._editor.sites(sorted(weights, key=lambda row: -weights[row])[:_MOST_ROWS])
        self._steps = dict.fromkeys(player.program.steps[row] for site in self._sites for row in site)
        self._bench = EditingBench(player.setup, player.program, self._steps, self._editor.kept, outputs)

        total, per_block = math.prod(player.setup.launch.grid), max(len(player.trace), 1)
        count = min(total, _MOST_PROVING_BLOCKS, max(_PER_PROOF // per_block, 3))
        self._is_whole_grid = count == total
        sample = np.union1d(_spread(total, _PER_SAMPLE // per_block), hints.blocks).astype(np.int64)
        if per_block > _PER_SAMPLE and hints.symptoms and all(each.kind == "wrong" for each in hints.symptoms):
            sample = _wrong_and_right(hints.blocks[0], _spread(total, _MOST_PROVING_BLOCKS), outputs)
            self._hints = hints = hints._replace(symptoms=[each for each in hints.symptoms if each.block in sample])
        self._proving = np.union1d(_spread(total, count), sample)
        is_shared = self._is_whole_grid and signalling_rows(player.program)  # no block's own part can be judged
        self._blocks = self._proving if is_shared else sample
        self._steps_per_block = 8 * per_block + 20_000

        written = self._trial(None)
        missing = [each for each in outputs.symptoms if each.kind == "missing"]
        self._lacks_others = bool(missing) and len(self._blocks) < total  # no edit can fill other blocks' gaps
        self._watch = self._bench.watch(written.written if written else [], spans_of([*missing, *hints.symptoms]))
        self._before = self._trial(self._watch)
        if self._before:  # a guard that never holds can still be edited
            steps = self._program.steps
            self._sites = [
                site for site in self._sites if any(steps[row].guard or self._bench.has_run(steps[row]) for row in site)
            ]
        self._baseline = Baseline(self._before.reading, self._watch.expected) if self._before else None
        self._known: dict[int, Footprint] = {}  # by fingerprint
        self._promising: dict[Line, tuple[float, Edit]] = {}
        self._found, self._trials, self._budget = Experiments(), 0, _BUDGET

    def run(self) -> Experiments:
        if self._hints.has_race:
            self._try_barriers()
        families = self._families()
        waiting = families[::-1]
        while waiting and self._spent < self._budget:
            waiting.sort(key=lambda each: self._priority(*each))
            end = self._spent + _PER_ROUND
            while waiting and self._spent < end:
                self._try_family(*waiting.pop())
        if not self._found.has_healed:
            self._budget = self._spent + _FOR_PAIRS
            for row, family in self._pairs(families):
                self._try_family(row, family)
        return self._found

    @property
    def _spent(self) -> int:
        return self._bench.cost + _PER_TRIAL * self._trials

    def _families(self) -> list[tuple[int, Family]]:
        """Each with its most suspect row."""
        weights = self._weights
        rows = [max(site, key=lambda row: weights.get(row, 0)) for site in self._sites]
        found = [
            (row, each) for row, site in zip(rows, self._sites, strict=True) for each in self._editor.families(site)
        ]
        for row in {self._lines[row]: row for row in sorted(rows, key=weights.__getitem__)}.values():
            found.append((row, Family(1.0, functools.partial(self._editor.exchanges, row))))
        return found

    def _priority(self, row: int, family: Family) -> float:
        footprint = self._found.footprints.get(self._lines[row])
        fit = footprint.overlap**4 if footprint else 1.0
        return (self._weights[row] + 0.2) * (fit + 0.3) * family.likelihood**4

    def _pairs(self, families: list[tuple[int, Family]]) -> Iterator[tuple[int, Family]]:
        """A slip may have changed two things on a line. The most promising edits are tried together with others."""
        lines = sorted(self._promising, key=lambda line: -self._promising[line][0])[:_PAIRED_LINES]
        firsts = {line: self._promising[line][1] for line in lines}
        for row, family in sorted(families, key=lambda each: -each[1].likelihood):
            if first := firsts.get(self._lines[row]):
                yield row, Family(family.likelihood / 2, functools.partial(_joined, first, family))

    def _try_barriers(self) -> None:
        """At the start of each line, in all its copies."""
        starts = defaultdict(list)
        for row, step in enumerate(self._program.steps):
            if row and self._lines[row] != self._lines[row - 1] and step in self._steps:
                starts[self._lines[row - 1], self._lines[row]].append(row)
        for rows in itertools.takewhile(lambda _: self._spent < _AFTER_HEALING, starts.values()):
            edit = Edit("a barrier", [Change(self._program.steps[row], waits=True) for row in rows])
            if (repair := self._try(rows[0], 1.0, edit, None)[1]) and repair.is_whole:
                self._found.barriers.append(repair)
                self._budget = _AFTER_HEALING

    def _try_family(self, row: int, family: Family) -> None:
        line, found = self._lines[row], self._found
        for edit in family.edits() if self._spent < self._budget else ():
            known, likelihood = found.repairs.get(line), family.likelihood + edit.merit
            if self._spent >= self._budget:
                return
            if known and known.is_whole and known.likelihood >= likelihood:
                continue
            footprint, repair = self._try(row, likelihood, edit, known)
            found.footprints[line] = footprint.best_with(found.footprints.get(line, footprint))
            if (promise := footprint.approach + footprint.healed) > self._promising.get(line, (0,))[0]:
                self._promising[line] = promise, edit
            if repair:
                found.repairs[line] = repair
                if repair.is_whole:
                    self._budget = min(self._budget, self._spent + _AFTER_HEALING)

    def _try(self, row: int, likelihood: float, edit: Edit, known: Repair | None) -> tuple[Footprint, Repair | None]:
        """The repair is None unless it is better than the `known` one."""
        self._trials += 1
        with self._bench.changed(edit.changes):
            if (after := self._trial(self._watch)) is None:
                return Footprint(), None
            footprint = self._footprint(after)
            repair = self._proved(row, likelihood, edit.text) if self._looks_good(after, known) else None
        if repair and repair.is_whole and not self._holds_on_other_inputs(edit):
            repair = replace(repair, is_whole=False, is_lucky=True)
        if not repair or repair.share < _LEAST_GAIN:
            return footprint, None
        is_better = known is None or (repair.share, repair.likelihood) > (known.share, known.likelihood)
        steps = [each.step for each in edit.changes]
        return footprint, replace(repair, steps=steps) if is_better else None

    def _looks_good(self, after: TrialResult, known: Repair | None) -> bool:
        """Whether an edit is worth proving."""
        if self._before is None:
            return not after.reading.wrong.any()
        footprint = self._footprint(after)
        if self._before.is_stray != after.is_stray:
            return self._before.is_stray and not np.any(after.reading.wrong > self._before.reading.wrong)
        if self._lacks_others and footprint.gain == footprint.healed > 0:
            return True
        return footprint.gain == 1 or footprint.gain > max(_LEAST_GAIN, known.share + 0.01 if known else 0)

    def _trial(self, watch: Watch | None) -> TrialResult | None:
        return self._bench.trial(self._blocks, watch, self._steps_per_block * len(self._blocks))

    def _footprint(self, after: TrialResult) -> Footprint:
        """An edit that sends accesses out of range is not what a person meant, whatever it does to the output."""
        if not (self._before and self._baseline) or after.is_stray > self._before.is_stray:
            return Footprint()
        if after.fingerprint not in self._known:
            self._known[after.fingerprint] = self._baseline.footprint(after.reading)
        return self._known[after.fingerprint]

    def _proved(self, row: int, likelihood: float, text: str) -> Repair | None:
        """On part of the grid, an element that is no longer written may be another block's, and is not counted."""
        bench, blocks, everywhere = self._bench, self._proving, self._outputs.symptoms
        limit = self._steps_per_block * len(blocks)
        if (first := bench.trial(blocks, None, limit)) is None:
            return None
        watch = bench.watch(first.written, self._must_hold)
        after = bench.trial(blocks, watch, limit)
        assert after
        wrong = len(everywhere) if self._is_whole_grid else int(watch.among(self._wrong).sum())
        left = int(after.reading.wrong.sum())
        return Repair(row, text, likelihood, wrong - left, wrong, len(blocks), not left and not after.is_stray)

    def _holds_on_other_inputs(self, edit: Edit) -> bool:
        """Where the outputs are few, as of an arg-max, many a wrong edit heals them all."""
        if self._second is None:
            return True
        bench, watch = self._second
        with bench.changed(edit.changes):
            after = bench.trial(self._proving, watch, self._steps_per_block * len(self._proving))
        return after is not None and not after.reading.wrong.any()

    @functools.cached_property
    def _second(self) -> tuple[EditingBench, Watch] | None:
        if not (self._is_whole_grid and (other := self._shuffled())):
            return None
        setup, outputs = other
        bench = EditingBench(setup, self._program, self._steps, self._editor.kept, outputs)
        return bench, bench.watch([], outputs.owed(self._proving, outputs.symptoms))

    @functools.cached_property
    def _wrong(self) -> Mapping[str, Spans]:
        return spans_of(self._outputs.symptoms)

    @functools.cached_property
    def _must_hold(self) -> Mapping[str, Spans]:
        """The elements that were right after these blocks, and the wrong ones that are known to be theirs."""
        symptoms = self._outputs.symptoms if self._is_whole_grid else self._hints.symptoms
        return self._outputs.owed(self._proving, symptoms)


def _spread(total: int, count: int) -> NDArray[np.int64]:
    return np.linspace(0, total - 1, min(count, total)).astype(np.int64)


def _wrong_and_right(wrong: int, others: NDArray[np.int64], outputs: Outputs) -> NDArray[np.int64]:
    """Of long blocks two must do. One that is right shows which lines matter only to the wrong ones."""
    right = np.setdiff1d(others, [each.block for each in outputs.symptoms])
    return np.union1d([wrong], right[len(right) // 2 :][:1])


def _joined(first: Edit, family: Family) -> Iterator[Edit]:
    """With each edit of a family that changes other steps."""
    steps = {each.step for each in first.changes}
    for second in family.edits():
        if steps.isdisjoint(each.step for each in second.changes):
            yield Edit(f"{first.text} and {second.text}", [*first.changes, *second.changes])
