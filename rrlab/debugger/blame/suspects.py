"""Weigh the clues of several elements and the repairs that were found, line by line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rrlab.debugger.blame.repairs import Repair
from rrlab.debugger.blame.steering import steerings
from rrlab.debugger.blame.tracing import Clue
from rrlab.debugger.blame.trails import Trail, cited, source_lines
from rrlab.debugger.blame.values import BlockValues, Line, Moment
from rrlab.debugger.blame.verdict import Stop, Suspect
from rrlab.debugger.names import SourceLine
from rrlab.debugger.slices import Slices
from rrlab.display import count_text

_MOST_SUSPECTS, _MOST_WITH_A_REPAIR = 6, 4
_LEAST_SHARE = 0.2  # of the first suspect's score
_BY_ADDRESS, _BY_CONDITION = 0.9, 0.6  # how much of a clue's weight goes to what decides its addresses and conditions
_BY_MOVE = 0.8
_MOST_STEPS_OF_A_LINE = 16
_BESIDE_A_REPAIR = 0.7
_IF_IT_LET_THE_STORE_RUN = 0.5
_OWN_SHARES = {"condition": 0.8, "race": 1.8}  # for the line of the clue itself
_BACKGROUND = 0.02  # any step that ran may be the one

NameStage = Callable[[Stop], str | None]


class Lead(NamedTuple):
    """How a clue points to a row. `role` is None for the clue's own row, and else "address", "condition" or "move"."""

    weight: float
    row: int
    trail: Trail
    clue: Clue
    role: str | None


class Ranking:
    def __init__(self, trails: list[Trail]) -> None:
        self._trails, self._player = trails, trails[0].port.player
        self.lines = source_lines(self._player)
        self._slices = Slices(self._player.trace, self.lines)
        self._spreads: dict[frozenset[int], dict[int, float]] = {}
        self._guards: dict[int, set[int]] = {}
        self.weights: dict[int, float] = defaultdict(float)  # by row
        self.leads: dict[Line, Lead] = {}  # the strongest, by line
        self._direct: dict[Line, Lead] = {}  # the strongest clue on the line itself that says more than "value"
        self._scores: dict[Line, float] = defaultdict(float)
        for trail in trails:
            strongest: dict[Line, Lead] = {}
            clues = [*trail.clues, *self._steering_clues(trail)]
            for lead in (lead for clue in clues for lead in self._leads(trail, clue)):
                self.weights[lead.row] = max(self.weights[lead.row], lead.weight)
                _keep_strongest(strongest, self.lines[lead.row], lead)
                if lead.role is None and lead.clue.kind != "value":
                    _keep_strongest(self._direct, self.lines[lead.row], lead)
            for line, lead in strongest.items():
                self._scores[line] += lead.weight / len(trails)
                _keep_strongest(self.leads, line, lead)
            for row in set(trail.port.trace.entries["row"].tolist()):
                self.weights[row] = max(self.weights[row], _BACKGROUND)

    def likeliest(self) -> list[Lead]:
        return [self.leads[line] for line in sorted(self._scores, key=lambda line: -self._scores[line])]

    def suspects(
        self, repairs: Mapping[Line, Repair], healings: Mapping[Line, str], name_stage: NameStage
    ) -> list[Suspect]:
        """`healings` says, of the lines where the original's values were put in with success, what that did."""
        scores = defaultdict(float, self._scores)
        for line, repair in repairs.items():
            scores[line] += 2 + 3 * repair.likelihood if repair.is_whole else 0.8 * repair.share**2
        for line in self._beside(repairs) & self.leads.keys() - {line for line in repairs if repairs[line].is_whole}:
            scores[line] += _BESIDE_A_REPAIR
        for line in healings:
            scores[line] += 0.05
        has_source = any(isinstance(line, SourceLine) for line in scores)
        ranked = sorted(
            (each for each in scores if isinstance(each, SourceLine) or not has_source), key=lambda each: -scores[each]
        )
        least = _LEAST_SHARE * max(self._scores.values(), default=0)
        kept = [line for line in ranked if scores[line] >= least]
        kept = kept[: _MOST_WITH_A_REPAIR if any(each.is_whole for each in repairs.values()) else _MOST_SUSPECTS]
        return [self._suspect(line, repairs.get(line), healings.get(line), name_stage) for line in kept]

    def _beside(self, repairs: Mapping[Line, Repair]) -> set[Line]:
        """A repair may only make up for a fault just before or after it: the nearest lines that values pass through."""
        found: set[Line] = set()
        for repair in repairs.values():
            if repair.is_whole:
                for neighbours in (self._slices.sources, self._slices.users):
                    rows, line = [repair.row], self.lines[repair.row]
                    for _ in range(_MOST_STEPS_OF_A_LINE):
                        rows = [each for row in rows for each in neighbours(row)][:_MOST_STEPS_OF_A_LINE]
                        if others := [row for row in rows if self.lines[row] != line]:
                            found.add(self.lines[min(others, key=lambda row: abs(row - repair.row))])
                            break
        return found

    def _steering_clues(self, trail: Trail) -> Iterator[Clue]:
        """A line that also serves other accesses, which seem right, is passed over."""
        loads = [each for each in trail.clues if each.kind == "address" and each.remedy]
        if not (clue := max(loads, key=lambda each: each.weight, default=None)):
            return
        steps, lines, block = self._player.program.steps, self.lines, trail.port
        load = block.row(clue.moment.entry)
        accesses = [row for row, step in enumerate(steps) if step.effects.writes or step.effects.reads]
        others = [row for row in accesses if self._callers(row) != self._callers(load)]
        addresses = [each for row in others for each in self._slices.of_address(row)]
        shared = {lines[row] for row in self._slices.operands_behind(addresses)}
        private = [each for each in steerings(clue.remedy, lines) if lines[block.row(each.moment.entry)] not in shared]
        effect = f"{cited(self._player, lines[load])} {clue.text}"
        first = 1.2 if lines[load] in shared else 0.95
        for rank, each in enumerate(private[:3]):
            register = steps[block.row(each.moment.entry)].results[0]
            name = self._player.program.listing.variable_in(register) or "an index"
            text = f"makes {name} {each.has}, where {each.needs} would be right: {effect}"
            yield Clue("address", text, clue.weight * first * 0.9**rank, each.moment, clue.original)

    def _callers(self, row: int) -> Sequence[object]:
        origin = self._player.program.steps[row].origin
        return self._player.program.listing.source_lines(origin) or [origin.line]

    def _leads(self, trail: Trail, clue: Clue) -> Iterator[Lead]:
        row_of, slices = trail.port.row, self._slices
        yield Lead(clue.weight * _OWN_SHARES.get(clue.kind, 1.0), row_of(clue.moment.entry), trail, clue, None)
        addresses, conditions = (
            {row_of(each.entry) for each in moments} for moments in (clue.addresses, clue.conditions)
        )
        steps = self._player.program.steps
        passed = self._behind_store(row_of(trail.store.entry)) if trail.store else set()
        for row in addresses:
            effects = steps[row].effects
            chooses = effects.reads or effects.writes or effects.controls
            yield Lead(clue.weight * _BY_MOVE * (1.0 if chooses else 0.5), row, trail, clue, "move")
        by_condition = _BY_ADDRESS if clue.kind in ("condition", "missing store", "stray store") else _BY_CONDITION
        for role, share, starts in (
            (
                "address",
                _BY_ADDRESS if by_condition == _BY_CONDITION else _BY_CONDITION,
                [each for row in addresses for each in slices.of_address(row)],
            ),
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
            deciding = [outer for _, outer in self._slices.enclosing(row)]
            tests = [each for branch in deciding for each in self._slices.of_condition(branch)]
            self._guards[row] = self._slices.operands_behind([*deciding, *tests])
        return self._guards[row]

    def _suspect(self, line: Line, repair: Repair | None, healing: str | None, name_stage: NameStage) -> Suspect:
        lead = self.leads.get(line)
        if lead and line in self._direct and self._direct[line].weight > 0.7 * lead.weight:
            lead = self._direct[line]
        if repair and (lead is None or lead.weight < 0.2):  # only the trial knows of it
            lead = self.likeliest()[0]._replace(row=repair.row, role="edit")
        assert lead
        trail, clue, player = lead.trail, lead.clue, self._player
        row = repair.row if repair else lead.row
        origin = player.program.steps[row].origin
        seen_at = trail.port.row(clue.moment.entry)
        kind, message = clue.kind, clue.text
        if self.lines[seen_at] != line:
            where = cited(player, self.lines[seen_at])
            kind = lead.role if lead.role in ("address", "condition") and "store" not in kind else kind
            role = f"heals with {repair.text}. As it is," if repair and repair.is_whole else _ROLES[lead.role]
            message = f"{role} {where} {clue.text}"
        evidence = [f"Followed back from {trail.element}."] if trail.element else []
        evidence += filter(None, [self._repair_text(repair) if repair else None, healing])
        original = _stop(trail.original, clue.original) if trail.original and clue.original else None
        return Suspect(
            source=line if isinstance(line, SourceLine) else None,
            line=origin.line,
            statement=player.instruction(origin),
            kind=kind,
            message=message,
            confirmed=bool(healing or (repair and repair.is_whole)),
            evidence=tuple(evidence),
            element=trail.element,
            stage=name_stage(original) if original else None,
            port_stop=_stop(trail.port, _moment_of(trail.port, row, clue.moment)),
            original_stop=original,
        )

    @staticmethod
    def _repair_text(repair: Repair) -> str:
        wrong, blocks = count_text(repair.wrong, "wrong element"), count_text(repair.blocks, "block")
        if repair.is_lucky:
            return f"With {repair.text} the output heals, but not on shuffled inputs."
        if repair.is_whole:
            return f"With {repair.text}, nothing is wrong in the {blocks} that were run again."
        return f"With {repair.text}, {blocks} have {repair.wrong - repair.healed:,} in place of {wrong}."


_ROLES = {
    "address": "makes an index or an address, and then",
    "condition": "decides what runs, and then",
    "move": "loads, stores or hands on a value, and",
    "edit": "bears on the wrong elements, for which",
    None: "",
}


def _keep_strongest(leads: dict[Line, Lead], line: Line, lead: Lead) -> None:
    if line not in leads or lead.weight > leads[line].weight:
        leads[line] = lead


def _moment_of(block: BlockValues, row: int, near: Moment) -> Moment:
    """When a row last ran before a moment: in the same thread, if it ever does."""
    trace = block.trace
    entries = trace.entries_of_row(row)
    entries = entries[trace.entries["active"][entries] != 0] if trace.entries["active"][entries].any() else entries
    own = entries[trace.involves(entries, near.thread)]
    for chosen in (own[own <= near.entry][-1:], own[:1]):
        if len(chosen):
            return Moment(int(chosen[0]), near.thread)
    if not len(entries):
        return near
    mask = int(trace.entries["active"][entries[0]] or trace.entries["mask"][entries[0]])
    return block.first_thread(int(entries[0]), mask)


def _stop(block: BlockValues, moment: Moment) -> Stop:
    return Stop(block.debugger, block.trace.step_number(moment.entry), moment.thread)
