"""Sections for launches that the report itself replays and compares with their recordings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rrlab.capture import Capture, Launch
from rrlab.capture.journal import Unrecorded
from rrlab.capture.summaries import default_facts
from rrlab.comparison.ignore import IgnoreLike
from rrlab.comparison.tolerance import Tolerance
from rrlab.display import Table, count_text
from rrlab.errors import Error
from rrlab.judge import compare
from rrlab.machine.replay import replay
from rrlab.progress import progress_bar
from rrlab.reports.comparisons import comparison_section, tolerance_words
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import input_hashes, launch_facts, ptx_words
from rrlab.reports.section import Command, Section, Status, section_of

_OUTCOMES: dict[Status, str] = {
    "passed": "passed",
    "failed": "differ",
    "error": "could not be replayed",
    "skipped": "not compared",
}


@dataclass(frozen=True)
class Replays:
    """A launch, or every launch of a capture, and how to judge each."""

    source: Capture | Launch
    tolerance: Tolerance
    ignore: IgnoreLike = ()
    blocks: Iterable[Sequence[int]] | None = None


@section_of.register
def replays_section(replays: Replays, privacy: Privacy) -> Section:
    if isinstance(capture := replays.source, Launch):
        section = _launch_section(capture, replays, privacy)
        return replace(section, command=section.command or _command(replays))
    parts = [Section(each.path.name, "error", each.reason) for each in capture.broken]
    with progress_bar(capture.path.name, len(capture.launches), "launch") as report:
        for index, entry in enumerate(capture._usable):
            try:
                part = _launch_section(capture.launches[index], replays, privacy)
            except Error as error:
                part = Section(entry.kernel, "error", str(error))
            parts.append(replace(part, heading=entry.path.name, command=()))
            report(index + 1)
    order = {entry.path.name: index for index, entry in enumerate(capture._entries)}
    parts.sort(key=lambda part: order[part.heading])

    counts = Counter(part.status for part in parts)
    worst: tuple[Status, ...] = ("error", "failed", "passed", "skipped")
    status = next(each for each in worst if counts[each])
    outcome = "different" if counts["failed"] else "passed" if counts.keys() == {"passed"} else "incomplete"
    total = count_text(len(parts), "launch", "launches")
    shares = ", ".join(f"{counts[each]:,} {text}" for each, text in _OUTCOMES.items() if counts[each])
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
        notes=capture._summary().notes,
        command=_command(replays),
        parts=parts,
    )


def _launch_section(launch: Launch, replays: Replays, privacy: Privacy) -> Section:
    status: Status
    tolerance, facts, notes = replays.tolerance, launch_facts(launch), list(launch.notes)
    try:
        result = replay(launch, blocks=replays.blocks)
        if launch.has_recording:
            diff = compare(launch.recorded, result, ignore=replays.ignore, **tolerance.limits)  # type: ignore[call-overload]
            section = comparison_section(diff, privacy)
            is_one_of_many = isinstance(replays.source, Capture) and len(replays.source.launches) > 1
            views = () if diff.identical and is_one_of_many else section.views
            return replace(section, notes=[*section.notes, *notes], views=views, launches=[launch])
        status, verdict = "skipped", "not compared: it replays, and the capture has no recording of it"
        facts, notes = [*facts, ("numerics", result.numerics)], [*notes, *result.notes]
    except (Error, OSError, MemoryError) as error:
        status, verdict = "error", str(error) or "out of memory"
    return Section(launch.kernel, status, verdict, facts, (), notes, (), list(input_hashes(launch)), launches=[launch])


def _command(replays: Replays) -> Command:
    source, ignore = replays.source, replays.ignore
    words = [source.path or "CAPTURE", *ptx_words(source.defaults), *tolerance_words(replays.tolerance)]
    words += [f"--numerics={source.defaults.numerics or 'ideal'}", "--fuse" if source.defaults.fuse else "--no-fuse"]
    is_single = isinstance(ignore, str) or (isinstance(ignore, tuple) and any(isinstance(each, int) for each in ignore))
    return [*words, *(f"--ignore={_ignore_text(each)}" for each in ([ignore] if is_single else ignore))]


def _ignore_text(item: object) -> str:
    match item:
        case (allocation, range(start=start, stop=stop)):
            return f"alloc{allocation}:{start}-{stop}"
        case (offset, channel):
            return f"{offset}:{channel}"
    return str(item)
