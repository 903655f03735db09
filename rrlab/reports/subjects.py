"""The section for each kind of subject: comparisons, replays, validations, candidate builds and a debugger's steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import commonpath
from pathlib import Path
from typing import Any

from rrlab.api.comparing import compare
from rrlab.api.opening import open_capture
from rrlab.capture.capture import Capture
from rrlab.capture.documents import Unrecorded
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.advice import FIND_THE_LINE
from rrlab.comparison.comparison import Comparison, summarise
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.launches import CaptureComparison, LaunchComparison
from rrlab.comparison.pairing import IgnoreLike
from rrlab.comparison.partition import Blocks
from rrlab.comparison.verdict import Status
from rrlab.debugger.debugger import Debugger
from rrlab.display import Table, count_text
from rrlab.dlss.validate import CaptureValidation, Row
from rrlab.dlss.validation import Validation
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.model.defaults import default_facts
from rrlab.model.launch import has_code
from rrlab.options import call_of
from rrlab.progress import progress_bar
from rrlab.reports.commands import (
    candidates_command,
    comparison_command,
    replays_command,
    runs_command,
    validation_command,
)
from rrlab.reports.privacy import Privacy
from rrlab.reports.section import (
    BakedView,
    Hash,
    Mark,
    Section,
    baked_map,
    baked_plot,
    command_from,
    hashed,
    input_hashes,
    launch_facts,
    mark_of,
    section_of,
    unjudged,
)
from rrlab.runners.candidates.builds import Builds, BuildTrial
from rrlab.runners.cases import ABOUT_FILE, read_about
from rrlab.widgets.timing_plot import timing_plot

_NO_TOLERANCE = "none: only equal bits pass"
_INPUT_ERRORS = (Error, OSError, MemoryError)
_NOT_REPLAYED = "could not be replayed"
_OUTCOMES: dict[Mark, str] = {
    "passed": "passed",
    "failed": "differ",
    "error": "could not be judged",
    "skipped": "not compared",
}
_REACH = 100  # steps on each side of the debugger's own


@section_of.register
def comparison_section(diff: Comparison, privacy: Privacy, with_command: bool = True) -> Section:
    summary, partition, launches = summarise(diff), diff.partition, [side.launch for side in _sides(diff)]
    size = sum(pair.nbytes for pair in diff.pairing.pairs)
    coverage = f"{partition.ran_count:,} of {count_text(partition.count, partition.noun)}, {count_text(size, 'byte')}"
    # A map of what could be compared would look like a pass.
    has_map = diff.pairing.pairs and (diff.status is not Status.UNJUDGED)
    section = Section(
        diff.names.kernel or "Two arrays",
        mark_of(diff),
        diff.verdict,
        [
            *(fact for fact in summary.facts if fact[0] != "kernel"),
            ("coverage", coverage),
            ("tolerance", str(diff.tolerance) or _NO_TOLERANCE),
        ],
        _shareable(summary.tables, privacy),
        summary.notes,
        [baked_map("Error map", diff)] if has_map else [],
        list(_output_hashes(diff)),
        command_from(lambda: comparison_command(diff)) if with_command else (),
        launches=launches,
    )
    if not launches:
        return section
    launch = next((each for each in reversed(launches) if each.original), launches[0])
    facts = [*(_case_facts(diff) or launch_facts(launch)), *section.facts]
    return replace(section, facts=facts, hashes=[*input_hashes(launch), *section.hashes])


def _case_facts(diff: Comparison) -> list[tuple[str, object]]:
    if (call := call_of(diff, "compare_case")) is None:
        return []
    folder = call.folder / call.arguments["folder"]
    facts: list[tuple[str, object]] = [("case", folder)]
    with suppress(Error):  # a case from d4r's kcase.py does not tell its launch
        facts.append(("launch", read_about(folder / ABOUT_FILE).launch))
    return facts


@section_of.register
def launches_section(diff: LaunchComparison, privacy: Privacy, with_command: bool = True) -> Section:
    summary, sides = diff.describe(), {"expected": diff.expected, "actual": diff.actual}
    launches = [launch for launch in sides.values() if launch]
    status = mark_of(diff)
    has_map = status != "error" and not diff.identical and diff.outputs.outputs
    return Section(
        diff.kernel if diff.frame is None else f"{diff.kernel}, frame {diff.frame}",
        status,
        diff.verdict,
        [fact for fact in summary.facts if fact[0] not in ("kernel", "frame", "reason")],
        _shareable(summary.tables, privacy),
        summary.notes,
        [baked_map("Error map of the outputs", diff.outputs)] if has_map else [],
        [
            (f"{role}: {name}", size, digest)
            for role, launch in sides.items()
            for name, size, digest in (input_hashes(launch) if launch else ())
        ],
        command_from(lambda: runs_command(diff, diff.method.tolerance)) if with_command else (),
        launches=launches,
    )


@section_of.register
def captures_section(diff: CaptureComparison, privacy: Privacy) -> Section:
    tolerance = next((each.method.tolerance for each in diff.launches), Tolerance())
    compared = sum(each.outcome != "not compared" for each in diff.launches)
    return Section(
        f"{diff.expected.path.name} against {diff.actual.path.name}",
        mark_of(diff),
        diff.verdict,
        [
            *(fact for fact in diff.describe().facts if fact[0] != "first"),
            ("coverage", f"{compared:,} of {count_text(len(diff.launches), 'launch', 'launches')}"),
            ("tolerance", str(tolerance) or _NO_TOLERANCE),
        ],
        notes=diff.notes,
        command=command_from(lambda: runs_command(diff, tolerance)),
        parts=[_launch_pair_part(each, privacy) for each in diff.launches],
    )


def _output_hashes(diff: Comparison, roles: tuple[str, str] = ("expected", "actual")) -> Iterator[Hash]:
    for pair in diff.pairing.pairs:
        for role, side in zip(roles, (pair.expected, pair.actual), strict=True):
            yield hashed(f"{pair.name}, {role}", side.bits)


def _launch_pair_part(diff: LaunchComparison, privacy: Privacy) -> Section:
    try:
        # A copy, so that the memory which it opens is let go before the next launch.
        return launches_section(replace(diff), privacy, with_command=False)
    except Error as error:
        return Section(f"{diff.kernel}, frame {diff.frame}", "error", unjudged(error))


def _sides(diff: Comparison) -> Sequence[Result]:
    if call := call_of(diff, "compare"):
        return [side for role in ("expected", "actual") if isinstance(side := call.arguments[role], Result)]
    return diff.partition.coverage.sides if isinstance(diff.partition, Blocks) else ()


def _shareable(tables: Sequence[Table], privacy: Privacy) -> list[Table]:
    """A stray store among the weights would put them in a table of elements."""
    return [table for table in tables if privacy.values or "expected" not in table.columns]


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
        for index, entry in enumerate(capture.usable_entries):
            try:
                part, outcome = _launch_section(capture.launches[index], replays, privacy)
            except Error as error:
                part, outcome = Section(entry.kernel, "error", unjudged(error)), _NOT_REPLAYED
            outcomes[outcome] += 1
            parts.append(replace(part, heading=entry.path.name))
            report(index + 1)
    order = {entry.path.name: index for index, entry in enumerate(capture.entries)}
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
    original = launch.original or launch
    if original.expects_recording:
        expected = original.recorded
    elif launch.original and has_code(original):
        whole_grid: dict[str, Any] = {**replays.running, "blocks": None}  # the chosen blocks are the port's
        expected = replay(original, **whole_grid)
    else:
        section = _uncompared(launch, "skipped", "not compared: it replays, and the capture has no recording of it")
        facts = [*section.facts, ("numerics", result.numerics)]
        return replace(section, facts=facts, notes=[*section.notes, *result.notes])
    diff = compare(expected, result, ignore=replays.ignore, **replays.tolerance.limits)  # type: ignore[call-overload]
    section = comparison_section(diff, privacy, with_command=False)
    is_one_of_many = isinstance(replays.source, Capture) and len(replays.source.launches) > 1
    views = () if diff.identical and is_one_of_many else section.views
    return replace(section, notes=[*section.notes, *launch.notes], views=views, launches=[launch])


def _uncompared(launch: Launch, status: Mark, verdict: str) -> Section:
    facts, hashes = launch_facts(launch), list(input_hashes(launch))
    return Section(launch.kernel, status, verdict, facts, notes=launch.notes, hashes=hashes, launches=[launch])


def _cause(error: Exception) -> str:
    return unjudged(str(error) or "out of memory")


@section_of.register
def validation_section(validation: Validation, privacy: Privacy) -> Section:
    summary, launch, port = validation.describe(), validation.call.launch, validation.port_check
    facts = [fact for fact in summary.facts if fact[0] not in ("layer", FIND_THE_LINE)]
    shown = _port_of(validation) or launch
    return Section(
        f"{validation.call.layer.name}: {launch.kernel}",
        mark_of(validation),
        validation.verdict,
        [*launch_facts(shown), *facts, ("coverage", validation.coverage)],
        summary.tables,
        summary.notes,
        [
            baked_map(f"Error map, {check.name}", check.comparison)
            for check in validation.gates
            if check is port or not check.passed
        ],
        [*input_hashes(shown), *_output_hashes(port.comparison, (port.expected.name, "port"))],
        command_from(lambda: validation_command(validation)),
        launches=[launch],
    )


def _port_of(validation: Validation) -> Launch | None:
    """The port whose replay was validated, if it was one."""
    call = call_of(validation, "validate")
    given = call.arguments["port"] if call else None
    launch = given.launch if isinstance(given, Result) else given
    return launch if isinstance(launch, Launch) and launch.original else None


@section_of.register
def table_section(table: CaptureValidation, privacy: Privacy) -> Section:
    folder = Path(commonpath([row.folder for row in table.rows]))
    folder = folder.parent if folder.name == "replay" else folder
    checked = [row.validation for row in table.rows if row.validation]
    return Section(
        f"Validation of {folder.name}",
        mark_of(table),
        table.verdict,
        [("capture", folder), ("coverage", f"{len(checked):,} of {len(table.rows):,} launches")],
        table.describe().tables,
        command=command_from(lambda: validation_command(table)),
        parts=[_row_part(table, row) for row in table.rows],
    )


def _row_section(row: Row) -> Section:
    name = Path(row.folder).name
    if (found := row.validation) is None:
        return Section(name, row.outcome, unjudged(row.error) if row.error else "skipped: not a K or M layer")
    checks = found["checks"]
    faults = [(check, fault) for check, each in checks.items() if each["gated"] for fault in each["faults"]]
    facts = [(key, found[key]) for key in ("layer", "variant", "numerics", "architecture", "limits") if found[key]]
    worst = [("worst blocks", ", ".join(str(tuple(block)) for block in found["blocks"]["worst"]) or "none differ")]
    return Section(
        name,
        row.outcome,
        found["verdict"],
        facts + worst,
        [Table("Faults", ("check", "fault"), faults)],
        found["notes"],
    )


def _row_part(table: CaptureValidation, row: Row) -> Section:
    section = _row_section(row)
    if row.outcome != "skipped":
        with suppress(Error):
            launch = _launch_of(table, row)
            command = command_from(partial(validation_command, table, launch))
            return replace(section, hashes=list(input_hashes(launch)), command=command, launches=[launch])
    return section


def _launch_of(table: CaptureValidation, row: Row) -> Launch:
    """A row holds no memory, so its launch is looked up or opened again."""
    call = call_of(table, "validate")
    launches: list[Launch] = list(call.arguments["launch"].launches) if call else []
    return next((each for each in launches if str(each.path) == row.folder), None) or open_capture(row.folder).launch()


@section_of.register
def builds_section(builds: Builds, privacy: Privacy) -> Section:
    summary, trial = builds.describe(), builds.trial
    rounds = [(each.label, "; ".join(f"{time:,.1f}" for time in each.times)) for each in trial.builds if each.times]
    return Section(
        "Candidate builds",
        mark_of(builds),
        builds.verdict,
        summary.facts,
        [*summary.tables, Table("Rounds", ("label", "median us of each"), rounds)],
        summary.notes,
        plots=[baked_plot("Timings", timing_plot(builds))] if rounds else [],
        hashes=_trial_hashes(trial),
        command=command_from(lambda: candidates_command(trial)),
        parts=[_first_difference(builds, each.label, privacy) for each in trial.builds if each.runs[-1].differences],
    )


def _first_difference(builds: Builds, label: str, privacy: Privacy) -> Section:
    heading = f"{label}, in the first frame that differs"
    try:
        return replace(comparison_section(builds.compare(label), privacy, with_command=False), heading=heading)
    except Error as error:  # the tables still hold when the products are gone
        return Section(heading, "error", unjudged(error))


def _trial_hashes(trial: BuildTrial) -> list[tuple[str, int | None, str]]:
    inputs = trial.inputs
    groups = [("case", inputs.case_files), ("model", inputs.model), *((b.label, b.objects) for b in trial.builds)]
    files = [(f"{group}: {name}", digest) for group, hashes in groups for name, digest in hashes.items()]
    return [(name, None, digest) for name, digest in [("runner", inputs.runner), ("case", inputs.case), *files]]


def excerpt_section(debugger: object, privacy: Privacy) -> Section:
    if not (privacy.ptx and privacy.values):
        raise Error(
            'An excerpt shows PTX and registers, which may hold weights. Allow that with include=["ptx", "values"] '
            "(--include ptx --include values)."
        )
    from rrlab.widgets.stepper_data import excerpt

    if not isinstance(debugger, Debugger):
        raise Error(f"excerpt= takes a debugger, such as one from rrlab.debug, not a {type(debugger).__name__}.")
    steps = range(debugger.step - _REACH, debugger.step + _REACH + 1)
    traits = _cleaned(excerpt(debugger, steps), privacy)
    program = traits["_program"]
    return Section(
        f"{debugger.launch.kernel}, block {debugger.block}",
        "skipped",
        f"steps {program['first']:,} to {program['last']:,} of {debugger.steps:,}",
        views=[BakedView("Excerpt", "stepper", "stepper", traits)],
        launches=[debugger.launch],
    )


def _cleaned(value: Any, privacy: Privacy) -> Any:
    """PTX names the files that it was compiled from."""
    if isinstance(value, dict):
        return {key: _cleaned(each, privacy) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(each, privacy) for each in value]
    return privacy.text(value) if isinstance(value, str) else value
