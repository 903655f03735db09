"""Search for the smallest changes of a port that heal its output."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rrlab.comparison.spans import Spans
from rrlab.debugger.blame.edits import Edit, Editor, Family
from rrlab.debugger.blame.symptoms import Outputs, Symptom, Watch, spans_of
from rrlab.debugger.blame.trials import EditingBench
from rrlab.debugger.blame.values import Line
from rrlab.debugger.player import Player
from rrlab.machine.program import Program
from rrlab.machine.runtime.repeatability import signalling_rows
from rrlab.machine.setup import Setup

# In steps of the machine, of which a few hundred million take a second.
_BUDGET = 350_000_000
_AFTER_HEALING = 100_000_000  # to look for other lines that heal as well
_PER_TRIAL = 15_000  # what a trial costs apart from its steps
_PER_PROOF = 2_000_000  # for running more blocks under an edit that looks good
_MOST_ROWS = 1500
_MOST_PROVING_BLOCKS = 64
_COSTLY = 1.1  # times the steps of the port as it is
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

    @property
    def share(self) -> float:
        return 1.0 if self.is_whole else 0.6 if self.is_lucky else min(self.healed / max(self.wrong, 1), 0.99)


class RepairSearch:
    """Each edit is tried on the `blocks` where symptoms are, and proved on others if it looks good.

    `shuffled` gives the port on other inputs, and what it should make of them. That is asked only of a small grid.
    """

    def __init__(
        self,
        player: Player,
        lines: Sequence[Line],
        original: Program,
        outputs: Outputs,
        symptoms: list[Symptom],
        blocks: list[int],
        weights: Mapping[int, float],
        shuffled: Callable[[], tuple[Setup, Outputs] | None],
    ) -> None:
        self._lines, self._outputs, self._symptoms = lines, outputs, symptoms
        self._editor, self._weights = Editor(player.trace, lines, original), weights
        self._sites = self._editor.sites(sorted(weights, key=lambda row: -weights[row])[:_MOST_ROWS])
        self._program, self._shuffled = player.program, shuffled
        self._steps = {player.program.steps[row] for site in self._sites for row in site}
        self._bench = EditingBench(player.setup, player.program, self._steps, outputs)

        total, per_block = math.prod(player.setup.launch.grid), max(len(player.trace), 1)
        count = min(total, _MOST_PROVING_BLOCKS, max(_PER_PROOF // per_block, 3))
        self._is_whole_grid = count == total
        self._proving = np.union1d(np.linspace(0, total - 1, count).astype(np.int64), blocks).astype(np.int64)
        is_shared = self._is_whole_grid and signalling_rows(player.program)  # no block's own part can be judged
        self._blocks = self._proving if is_shared else np.unique(blocks).astype(np.int64)
        self._steps_per_block = 8 * per_block + 20_000
        self.trials = 0

    def run(self) -> dict[Line, Repair]:
        """The best repair of each line that has one."""
        bench, wrong = self._bench, spans_of(self._outputs.symptoms)
        before = bench.trial(self._blocks, None, self._steps_per_block * len(self._blocks))
        self._watch = bench.watch(before.written if before else [], wrong)
        self._before = bench.trial(self._blocks, self._watch, self._steps_per_block * len(self._blocks))
        self._usual_steps = bench.steps
        own = [each for each in self._outputs.symptoms if each.block in self._blocks] or self._symptoms
        self._to_heal = max(len(own), 1)

        repairs: dict[Line, Repair] = {}
        budget = _BUDGET
        for row, family in self._families():
            line = self._lines[row]
            for edit in family.edits():
                if (known := repairs.get(line)) and known.is_whole and known.likelihood >= family.likelihood:
                    break
                if (spent := bench.cost + _PER_TRIAL * self.trials) > budget:
                    return repairs
                if (repair := self._try(row, family, edit, known)) is not None:
                    repairs[line] = repair
                    budget = min(budget, 2 * spent + _AFTER_HEALING) if repair.is_whole else budget
        return repairs

    def _families(self) -> list[tuple[int, Family]]:
        """The likeliest first."""
        weights = self._weights
        rows = [max(site, key=lambda row: weights.get(row, 0)) for site in self._sites]
        found = [
            (row, each) for row, site in zip(rows, self._sites, strict=True) for each in self._editor.families(site)
        ]
        by_line = defaultdict(list)
        for row, line in enumerate(self._lines):
            by_line[line].append(row)
        for row in {self._lines[row]: row for row in sorted(rows, key=weights.__getitem__)}.values():
            found.append((row, Family(1.0, functools.partial(self._editor.exchanges, by_line[self._lines[row]]))))
        return sorted(found, key=lambda each: -weights[each[0]] * each[1].likelihood ** 2)

    def _try(self, row: int, family: Family, edit: Edit, known: Repair | None) -> Repair | None:
        """None unless it is better than the line's known repair."""
        self.trials += 1
        with self._bench.changed(edit.changes):
            after = self._bench.trial(self._blocks, self._watch, self._steps_per_block * len(self._blocks))
            if after is None:
                return None
            before = self._before
            gain = np.count_nonzero(before.wrong) - np.count_nonzero(after.wrong) if before else self._to_heal
            ends_strays = before is not None and before.is_stray and not after.is_stray
            least = max(_LEAST_GAIN, known.share if known else 0)
            if gain < least * self._to_heal and not (ends_strays and gain >= 0):
                return None
            # An edit may heal by having some threads do the work of others.
            is_costly = self._bench.steps > _COSTLY * self._usual_steps
            repair = self._proved(row, family.likelihood - (0.1 if is_costly else 0), edit.text)
        if repair and repair.is_whole and not self._holds_on_other_inputs(edit):
            repair = replace(repair, is_whole=False, is_lucky=True)
        is_better = repair and (known is None or (repair.share, repair.likelihood) > (known.share, known.likelihood))
        return repair if repair and is_better and repair.share >= _LEAST_GAIN else None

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
        left = int(after.wrong.sum())
        return Repair(row, text, likelihood, wrong - left, wrong, len(blocks), not left and not after.is_stray)

    def _holds_on_other_inputs(self, edit: Edit) -> bool:
        """Where the outputs are few, as of an arg-max, many a wrong edit heals them all."""
        if self._second is None:
            return True
        bench, watch = self._second
        with bench.changed(edit.changes):
            after = bench.trial(self._proving, watch, self._steps_per_block * len(self._proving))
        return after is not None and not after.wrong.any()

    @functools.cached_property
    def _second(self) -> tuple[EditingBench, Watch] | None:
        if not (self._is_whole_grid and (other := self._shuffled())):
            return None
        setup, outputs = other
        bench = EditingBench(setup, self._program, self._steps, outputs)
        return bench, bench.watch([], outputs.owed(self._proving, outputs.symptoms))

    @functools.cached_property
    def _wrong(self) -> Mapping[str, Spans]:
        return spans_of(self._outputs.symptoms)

    @functools.cached_property
    def _must_hold(self) -> Mapping[str, Spans]:
        """The elements that were right after these blocks, and the wrong ones that are known to be theirs."""
        return self._outputs.owed(self._proving, self._outputs.symptoms if self._is_whole_grid else self._symptoms)
