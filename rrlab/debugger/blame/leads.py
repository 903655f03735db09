"""Spread the clues of several elements over the port's lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rrlab.debugger.blame.steering import steerings
from rrlab.debugger.blame.tracing import Clue
from rrlab.debugger.blame.trails import Trail, cited, source_lines
from rrlab.debugger.blame.values import Line
from rrlab.debugger.names import SourceLine
from rrlab.debugger.slices import Slices

_BY_MOVE = 0.8
_IF_IT_LET_THE_STORE_RUN = 0.5
_OWN_SHARES = {"condition": 0.8, "race": 1.8}  # for the line of the clue itself
_BACKGROUND = 0.02  # any step that ran may be the one


class Lead(NamedTuple):
    """How a clue points to a row. `role` is None for the clue's own row, and else "address", "condition" or "move"."""

    weight: float
    row: int
    trail: Trail
    clue: Clue
    role: str | None


class Leads:
    """`weights` says how suspect each row is, and `scores` each line."""

    def __init__(self, trails: list[Trail]) -> None:
        self.trails = trails
        self.player = trails[0].port.player
        self.lines = source_lines(self.player)
        self.slices = Slices(self.player.trace, self.lines)
        self._has_source = any(isinstance(each, SourceLine) for each in self.lines)
        self._spreads: dict[frozenset[int], dict[int, float]] = {}
        self._guards: dict[int, set[int]] = {}
        self.weights: dict[int, float] = defaultdict(float)
        self._strongest: dict[Line, Lead] = {}
        self._direct: dict[Line, Lead] = {}  # the strongest clue on the line itself that says more than "value"
        self.scores: dict[Line, float] = defaultdict(float)
        for trail in trails:
            strongest: dict[Line, Lead] = {}
            clues = [*trail.clues, *self._steering_clues(trail)]
            for lead in (lead for clue in clues for lead in self._leads(trail, clue)):
                if not self.can_be_suspect(lead.row):
                    continue
                self.weights[lead.row] = max(self.weights[lead.row], lead.weight)
                _keep_strongest(strongest, self.lines[lead.row], lead)
                if lead.role is None and lead.clue.kind != "value":
                    _keep_strongest(self._direct, self.lines[lead.row], lead)
            for line, lead in strongest.items():
                self.scores[line] += lead.weight / len(trails)
                _keep_strongest(self._strongest, line, lead)
            for row in set(trail.port.trace.entries["row"].tolist()):
                self.weights[row] = max(self.weights[row], _BACKGROUND)

    def can_be_suspect(self, row: int) -> bool:
        """Not what a compiler has added of its own."""
        has_line = isinstance(self.lines[row], SourceLine) or not self._has_source
        return has_line and row not in self.slices.masks.upkeep

    def likeliest(self) -> list[Lead]:
        return [self._strongest[line] for line in sorted(self.scores, key=lambda line: -self.scores[line])]

    def of(self, line: Line) -> Lead | None:
        """The one that says best what is wrong with a line."""
        lead, direct = self._strongest.get(line), self._direct.get(line)
        return direct if lead and direct and direct.weight > 0.7 * lead.weight else lead

    def _steering_clues(self, trail: Trail) -> Iterator[Clue]:
        """A line that also serves other accesses, which seem right, is passed over."""
        loads = [each for each in trail.clues if each.kind == "address" and each.remedy]
        if not (clue := max(loads, key=lambda each: each.weight, default=None)):
            return
        steps, lines, block = self.player.program.steps, self.lines, trail.port
        load = block.row(clue.moment.entry)
        accesses = [row for row, step in enumerate(steps) if step.effects.writes or step.effects.reads]
        others = [row for row in accesses if self._callers(row) != self._callers(load)]
        addresses = [each for row in others for each in self.slices.of_address(row)]
        shared = {lines[row] for row in self.slices.operands_behind(addresses)}
        private = [each for each in steerings(clue.remedy, lines) if lines[block.row(each.moment.entry)] not in shared]
        effect = f"{cited(self.player, lines[load])} {clue.text}"
        first = 1.2 if lines[load] in shared else 0.95
        for rank, each in enumerate(private[:3]):
            register = steps[block.row(each.moment.entry)].results[0]
            name = self.player.program.listing.variable_in(register) or "an index"
            text = f"makes {name} {each.has}, where {each.needs} would be right: {effect}"
            yield Clue("address", text, clue.weight * first * 0.9**rank, each.moment, clue.original)

    def _callers(self, row: int) -> Sequence[object]:
        origin = self.player.program.steps[row].origin
        return self.player.program.listing.source_lines(origin) or [origin.line]

    def _leads(self, trail: Trail, clue: Clue) -> Iterator[Lead]:
        row_of, slices = trail.port.row, self.slices
        yield Lead(clue.weight * _OWN_SHARES.get(clue.kind, 1.0), row_of(clue.moment.entry), trail, clue, None)
        addresses, conditions = (
            {row_of(each.entry) for each in moments} for moments in (clue.addresses, clue.conditions)
        )
        steps = self.player.program.steps
        passed = self._behind_store(row_of(trail.store.entry)) if trail.store else set()
        for row in addresses:
            effects = steps[row].effects
            chooses = effects.reads or effects.writes or effects.controls
            yield Lead(clue.weight * _BY_MOVE * (1.0 if chooses else 0.5), row, trail, clue, "move")
        by_address, by_condition = _shares(clue)
        for role, share, starts in (
            ("address", by_address, [each for row in addresses for each in slices.of_address(row)]),
            ("condition", by_condition, [each for row in conditions for each in slices.of_condition(row)]),
        ):
            if (key := frozenset(starts)) not in self._spreads:
                self._spreads[key] = slices.spread(key)
            for row, weight in self._spreads[key].items():
                doubt = _IF_IT_LET_THE_STORE_RUN if role == "condition" and row in passed else 1.0
                yield Lead(clue.weight * share * weight * doubt, row, trail, clue, role)

    def _behind_store(self, row: int) -> set[int]:
        """The rows of the conditions under which a store runs."""
        if row not in self._guards:
            deciding = self.slices.guarding(row)
            tests = [each for branch in deciding for each in self.slices.of_condition(branch)]
            self._guards[row] = self.slices.operands_behind([*deciding, *tests])
        return self._guards[row]


def _shares(clue: Clue) -> tuple[float, float]:
    """How much of its weight goes to what decides its addresses, and to what decides its conditions."""
    return (0.6, 0.9) if clue.kind in ("condition", "missing store", "stray store") else (0.9, 0.6)


def _keep_strongest(leads: dict[Line, Lead], line: Line, lead: Lead) -> None:
    if line not in leads or lead.weight > leads[line].weight:
        leads[line] = lead
