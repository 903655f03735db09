"""Sections for launches that the report itself replays and compares with their recordings."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from rrlab.api.comparing import compare
from rrlab.capture import Capture, Launch, Result
from rrlab.capture.journal import Unrecorded
from rrlab.capture.summaries import default_facts
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pairing import IgnoreLike
from rrlab.display import Table, count_text
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.progress import progress_bar
from rrlab.reports.commands import replays_command
from rrlab.reports.comparisons import comparison_section
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import input_hashes, launch_facts
from rrlab.reports.section import Mark, Section, command_from, section_of, unjudged

_INPUT_ERRORS = (Error, OSError, MemoryError)
_NOT_REPLAYED = "could not be replayed"
_OUTCOMES: dict[Mark, str] = {
    "passed": "passed",
    "failed": "differ",
    "error": "could not be judged",
    "skipped": "not compared",
}


@dataclass(frozen=True)
class Replays:
    """A launch, or every launch of a capture, and how to judge each."""

    source: Capture | Launch
    tolerance: Tolerance
    ignore: IgnoreLike = ()
    running: dict[str, Any] = field(default_factory=dict)  # keywords of `replay`


@section_of.register
def replays_section(replays: Replays, privacy: Privacy) -> Section:
    command = command_from(lambda: replays_command(replays.source, replays.tolerance, replays.ignore, replays.running))
    if isinstance(capture := replays.source, Launch):
        section, _ = _launch_section(capture, replays, privacy)
        return replace(section, command=command)
    parts = [Section(each.path.name, "error", unjudged(each.reason)) for each in capture.broken]
    outcomes = Counter({_NOT_REPLAYED: len(parts)})
    with progress_bar(capture.path.name, len(capture.launches), "launch") as report:
        for index, entry in enumerate(capture._usable):
            try:
                part, outcome = _launch_section(capture.launches[index], replays, privacy)
            except Error as error:
                part, outcome = Section(entry.kernel, "error", unjudged(error)), _NOT_REPLAYED
            outcomes[outcome] += 1
            parts.append(replace(part, heading=entry.path.name))
            report(index + 1)
    order = {entry.path.name: index for index, entry in enumerate(capture._entries)}
    parts.sort(key=lambda part: order[part.heading])

    counts = Counter(part.status for part in parts)
    worst: tuple[Mark, ...] = ("error", "failed", "passed", "skipped")
    status = next(each for each in worst if counts[each])
    outcome = "different" if counts["failed"] else "passed" if counts.keys() == {"passed"} else "incomplete"
    total = count_text(len(parts), "launch", "launches")
    order_of_shares = (*_OUTCOMES.values(), _NOT_REPLAYED)
    shares = ", ".join(f"{outcomes[each]:,} {each}" for each in order_of_shares if outcomes[each])
    coverage = f"{counts['passed'] + counts['failed']:,} of {total} replayed and compared"
    missed = Table("Not recorded", Unrecorded._fields, [each.abridged() for each in capture.unrecorded])
    if count := sum(each.launches for each in capture.unrecorded):
        coverage += f"; the program made {count:,} more that were not recorded"
    return Section(
        capture.path.name,
        status,
        f"{outcome}: of {total}, {shares}",
        [("capture", capture.path), *default_facts(capture.defaults), ("coverage", coverage)],
        [missed],
        notes=capture.describe().notes,
        command=command,
        parts=parts,
    )


def _launch_section(launch: Launch, replays: Replays, privacy: Privacy) -> tuple[Section, str]:
    """With what became of the launch, in the words that a capture's verdict counts it under."""
    try:
        result = replay(launch, **replays.running)
    except _INPUT_ERRORS as error:
        return _uncompared(launch, "error", _cause(error)), _NOT_REPLAYED
    try:
        section = _judged(result, replays, privacy)
    except _INPUT_ERRORS as error:
        section = _uncompared(launch, "error", _cause(error))
    return section, _OUTCOMES[section.status]


def _judged(result: Result, replays: Replays, privacy: Privacy) -> Section:
    launch = result.launch
    if not launch.expects_recording:
        section = _uncompared(launch, "skipped", "not compared: it replays, and the capture has no recording of it")
        facts = [*section.facts, ("numerics", result.numerics)]
        return replace(section, facts=facts, notes=[*section.notes, *result.notes])
    diff = compare(launch.recorded, result, ignore=replays.ignore, **replays.tolerance.limits)  # type: ignore[call-overload]
    section = comparison_section(diff, privacy, with_command=False)
    is_one_of_many = isinstance(replays.source, Capture) and len(replays.source.launches) > 1
    views = () if diff.identical and is_one_of_many else section.views
    return replace(section, notes=[*section.notes, *launch.notes], views=views, launches=[launch])


def _uncompared(launch: Launch, status: Mark, verdict: str) -> Section:
    facts, hashes = launch_facts(launch), list(input_hashes(launch))
    return Section(launch.kernel, status, verdict, facts, notes=launch.notes, hashes=hashes, launches=[launch])


def _cause(error: Exception) -> str:
    return unjudged(str(error) or "out of memory")
