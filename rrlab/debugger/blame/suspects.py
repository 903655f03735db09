"""Put the likeliest lines into words."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from rrlab.debugger.blame.dissolved import Dissolved
from rrlab.debugger.blame.leads import Lead, Leads
from rrlab.debugger.blame.ranking import ranked
from rrlab.debugger.blame.repairs import Experiments, Repair
from rrlab.debugger.blame.trails import cited
from rrlab.debugger.blame.values import BlockValues, Line, Moment
from rrlab.debugger.blame.verdict import Stop, Suspect
from rrlab.debugger.names import SourceLine
from rrlab.display import count_text

NameStage = Callable[[Stop], str | None]

_WEAK = 0.2  # of a lead's weight
# What a line does for the one that a clue is on.
_ROLES = {
    "address": "makes an index or an address for",
    "condition": "decides what runs on",
    "move": "loads, stores or hands on a value for",
    "edit": "bears on the wrong elements, as does",
}


def suspects_of(
    leads: Leads, name_stage: NameStage, tried: Experiments | None = None, healings: Mapping[Line, str] = {}
) -> list[Suspect]:
    """`healings` says, of the lines where the original's values were put in with success, what that did."""
    tried = tried or Experiments()
    wording = _Wording(leads, tried.repairs, name_stage)
    return [
        wording.without_steps(each) if isinstance(each, Dissolved) else wording.suspect(each, healings.get(each))
        for each in ranked(leads, tried, healings.keys())
    ]


class _Wording:
    """A clue is told once, by the first suspect that it bears on."""

    def __init__(self, leads: Leads, repairs: Mapping[Line, Repair], name_stage: NameStage) -> None:
        self._leads, self._repairs, self._name_stage = leads, repairs, name_stage
        self._told: set[tuple[Line, str]] = set()

    def suspect(self, line: Line, healing: str | None) -> Suspect:
        leads, repair = self._leads, self._repairs.get(line)
        lead = leads.of(line)
        if lead is None or (repair and lead.weight < _WEAK):  # only the trials know of it
            lead = leads.likeliest()[0]._replace(row=leads.lines.index(line), role="edit")
        trail, clue, row = lead.trail, lead.clue, repair.row if repair else lead.row
        seen_on = leads.lines[trail.port.row(clue.moment.entry)]
        kind, message = clue.kind, clue.text
        if seen_on != line:
            kind = lead.role if lead.role in ("address", "condition") and "store" not in kind else kind
            message = self._by_way_of(seen_on, lead, repair)
        self._told.add((seen_on, clue.text))
        evidence = [f"Followed back from {trail.element}."] if trail.element else []
        evidence += filter(None, [_repair_text(repair) if repair else None, healing])
        original = _stop(trail.original, clue.original) if trail.original and clue.original else None
        origin = leads.player.program.steps[row].origin
        return Suspect(
            source=line if isinstance(line, SourceLine) else None,
            line=origin.line,
            statement=leads.player.instruction(origin),
            kind=kind,
            message=message,
            confirmed=bool(healing or (repair and repair.is_whole)),
            evidence=tuple(evidence),
            element=trail.element,
            stage=self._name_stage(original) if original else None,
            port_stop=_stop(trail.port, _moment_of(trail.port, row, clue.moment)),
            original_stop=original,
        )

    def without_steps(self, place: Dissolved) -> Suspect:
        """It leads to the debuggers at the line that it went into. Only a barrier can be confirmed there."""
        host, cited_host = self.suspect(place.host, None), cited(self._leads.player, place.host)
        followed = host.evidence[: bool(host.element)]
        if place.barrier:
            message, evidence = f"{place.text}: {cited_host} {host.message}", (*followed, _repair_text(place.barrier))
            return replace(host, source=place.line, kind="race", message=message, confirmed=True, evidence=evidence)
        message, evidence = f"{place.text} {cited_host}", (*followed, f"It is ranked for its part in {cited_host}.")
        return replace(host, source=place.line, message=message, confirmed=False, evidence=evidence)

    def _by_way_of(self, seen_on: Line, lead: Lead, repair: Repair | None) -> str:
        """The message of a line whose clue was seen on another."""
        there, is_new = cited(self._leads.player, seen_on), (seen_on, lead.clue.text) not in self._told
        if repair and repair.is_whole:
            return f"heals with {repair.text}" + (f". As it is, {there} {lead.clue.text}" if is_new else "")
        return f"{_ROLES[lead.role or 'edit']} {there}" + (f", which {lead.clue.text}" if is_new else "")


def _repair_text(repair: Repair) -> str:
    wrong, blocks = count_text(repair.wrong, "wrong element"), count_text(repair.blocks, "block")
    if repair.is_lucky:
        return f"With {repair.text} the output heals, but not on shuffled inputs."
    if repair.is_whole:
        return f"With {repair.text}, nothing is wrong in a new run of {blocks}."
    return f"With {repair.text}, a new run of {blocks} has {repair.wrong - repair.healed:,} in place of {wrong}."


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
    return Stop(block.debugger, block.trace.step_number(moment.entry), block.player.thread_at(moment.thread)[1])
