"""Sections for a Comparison, and for two runs of a launch or of a whole program."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from rrlab.capture import Result
from rrlab.capture.calls import call_of
from rrlab.comparison import Comparison
from rrlab.comparison.blocks import Blocks
from rrlab.comparison.runs import CaptureComparison, LaunchComparison
from rrlab.comparison.summaries import summarise
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.verdict import Status
from rrlab.display import Table, count_text
from rrlab.errors import Error
from rrlab.reports.baking import baked_map
from rrlab.reports.commands import comparison_command, runs_command
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import Hash, hashed, input_hashes, launch_facts
from rrlab.reports.section import Section, command_from, mark_of, section_of, unjudged
from rrlab.runners.cases import ABOUT_FILE, read_about


@section_of.register
def comparison_section(diff: Comparison, privacy: Privacy, with_command: bool = True) -> Section:
    summary, partition, sides = summarise(diff), diff._partition, _sides(diff)
    size = sum(pair.nbytes for pair in diff._lineup.pairs)
    coverage = f"{partition.ran_count:,} of {count_text(partition.count, partition.noun)}, {count_text(size, 'byte')}"
    # A map of what could be compared would look like a pass.
    has_map = diff._lineup.pairs and (diff.status is not Status.UNJUDGED)
    section = Section(
        diff._parties.kernel or "Two arrays",
        mark_of(diff),
        diff.verdict,
        [
            *(fact for fact in summary.facts if fact[0] != "kernel"),
            ("coverage", coverage),
            ("tolerance", str(diff._tolerance) or "none: only equal bits pass"),
        ],
        _shareable(summary.tables, privacy),
        summary.notes,
        [baked_map("Error map", diff)] if has_map else [],
        list(output_hashes(diff)),
        command_from(lambda: comparison_command(diff)) if with_command else (),
        launches=[side.launch for side in sides],
    )
    if not sides:
        return section
    launch = sides[0].launch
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
        command_from(lambda: runs_command(diff, diff._method.tolerance)) if with_command else (),
        launches=launches,
    )


@section_of.register
def captures_section(diff: CaptureComparison, privacy: Privacy) -> Section:
    tolerance = next((each._method.tolerance for each in diff.launches), Tolerance())
    compared = sum(each.outcome != "not compared" for each in diff.launches)
    return Section(
        f"{diff.expected.path.name} against {diff.actual.path.name}",
        mark_of(diff),
        diff.verdict,
        [
            *(fact for fact in diff.describe().facts if fact[0] != "first"),
            ("coverage", f"{compared:,} of {count_text(len(diff.launches), 'launch', 'launches')}"),
            ("tolerance", str(tolerance) or "none: only equal bits pass"),
        ],
        notes=diff.notes,
        command=command_from(lambda: runs_command(diff, tolerance)),
        parts=[_part(each, privacy) for each in diff.launches],
    )


def output_hashes(diff: Comparison, roles: tuple[str, str] = ("expected", "actual")) -> Iterator[Hash]:
    for pair in diff._lineup.pairs:
        for role, side in zip(roles, (pair.expected, pair.actual), strict=True):
            yield hashed(f"{pair.name}, {role}", side.bits)


def _part(diff: LaunchComparison, privacy: Privacy) -> Section:
    try:
        # A copy, so that the memory which it opens is let go before the next launch.
        return launches_section(replace(diff), privacy, with_command=False)
    except Error as error:
        return Section(f"{diff.kernel}, frame {diff.frame}", "error", unjudged(error))


def _sides(diff: Comparison) -> Sequence[Result]:
    if call := call_of(diff, "compare"):
        return [side for role in ("expected", "actual") if isinstance(side := call.arguments[role], Result)]
    return diff._partition._coverage.sides if isinstance(diff._partition, Blocks) else ()


def _shareable(tables: Sequence[Table], privacy: Privacy) -> list[Table]:
    """A stray store among the weights would put them in a table of elements."""
    return [table for table in tables if privacy.values or "expected" not in table.columns]
