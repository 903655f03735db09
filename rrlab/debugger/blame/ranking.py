"""Weigh all that is known of each line, and choose the suspects. The weights fit the benchmark's seen bugs."""

from collections.abc import Collection

from rrlab.debugger.blame.dissolved import Dissolved, DissolvedLines
from rrlab.debugger.blame.footprints import Footprint
from rrlab.debugger.blame.leads import Leads
from rrlab.debugger.blame.repairs import Experiments
from rrlab.debugger.blame.values import Line
from rrlab.debugger.names import SourceLine

_MOST_SUSPECTS = 5
_MOST_DISSOLVED = 2
_NEAR, _FURTHER, _FAR = 0.1, 1.0, 3.0  # how much less suspect a line without steps is than its host


def ranked(leads: Leads, tried: Experiments, healed: Collection[Line]) -> list[Line | Dissolved]:
    """`healed` has the lines where the original's values made an element right."""
    evidence = {
        line: 2 * leads.scores.get(line, 0) + _fit(tried.footprints.get(line, Footprint())) + (line in healed) / 2
        for line in {**leads.scores, **tried.footprints}
    }
    repairs = {line: repair for line, repair in tried.repairs.items() if repair.is_whole}
    scores = evidence | {line: evidence[line] + 2 + 6 * repair.likelihood for line, repair in repairs.items()}
    lines = sorted(scores, key=lambda line: -scores[line])
    places = DissolvedLines(leads)
    race = next((each for each in lines if (lead := leads.of(each)) and lead.clue.kind == "race"), None)
    if isinstance(race, SourceLine) and tried.barriers and (barrier := places.for_barrier(tried.barriers[0], race)):
        return [barrier, *(each for each in lines if each != barrier.line)][:_MOST_SUSPECTS]

    dissolved = [
        (evidence[host] - _distance(each, leads, repairs), each)
        for host in lines[:_MOST_SUSPECTS]
        if isinstance(host, SourceLine)
        for each in places.in_line(host, repairs.get(host))
    ]
    best: dict[Line, tuple[float, Line | Dissolved]] = {line: (scores[line], line) for line in lines}
    hosts: set[Line] = set()
    for score, each in sorted(dissolved, key=lambda pair: -pair[0]):
        if len(hosts) < _MOST_DISSOLVED and each.host not in hosts and score > best.get(each.line, (0.0,))[0]:
            best[each.line] = score, each
            hosts.add(each.host)
    return [each for _, each in sorted(best.values(), key=lambda pair: -pair[0])][:_MOST_SUSPECTS]


def _fit(footprint: Footprint) -> float:
    return 2 * footprint.overlap + footprint.bit_overlap + footprint.approach + footprint.healed / 2


def _distance(place: Dissolved, leads: Leads, repairs: Collection[Line]) -> float:
    """Where no edit heals and a line runs too seldom or too often, the head of its loop even comes before it."""
    lead, is_repaired = leads.of(place.host), place.host in repairs
    match place.kind:
        case "loop":
            return _FAR if repairs else -_NEAR if lead and lead.clue.kind == "condition" else _NEAR
        case "definition":
            return _NEAR if is_repaired or (lead and lead.role is None) else _FAR
        case "call":
            return _NEAR if is_repaired else _FAR
    return _FURTHER if place.line.line > place.host.line else _FAR
