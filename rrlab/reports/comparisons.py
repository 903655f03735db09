"""Sections for a Comparison, and for two runs of a launch or of a whole program."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rrlab.capture import Launch, Result
from rrlab.comparison import Comparison
from rrlab.comparison.blocks import Blocks
from rrlab.comparison.runs import CaptureComparison, LaunchComparison
from rrlab.comparison.summaries import summarise
from rrlab.comparison.tolerance import Tolerance
from rrlab.display import Table, count_text
from rrlab.errors import Error
from rrlab.reports.baking import baked_map
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import Hash, hashed, input_hashes, launch_facts, ptx_words
from rrlab.reports.section import Command, Section, Status, section_of

_IGNORED = re.compile(
    r"Channel (\d+) of surface (\d+) is ignored\.|Bytes (\w+) up to (\w+) of alloc (\d+) are ignored\."
)


@section_of.register
def comparison_section(diff: Comparison, privacy: Privacy) -> Section:
    summary, partition, sides = summarise(diff), diff._partition, _sides(diff)
    size = sum(pair.nbytes for pair in diff._lineup.pairs)
    coverage = f"{partition.ran_count:,} of {count_text(partition.count, partition.noun)}, {count_text(size, 'byte')}"
    section = Section(
        diff._parties.kernel or "Two arrays",
        "passed" if diff.passed else "failed",
        diff.verdict,
        [
            *(fact for fact in summary.facts if fact[0] != "kernel"),
            ("coverage", coverage),
            ("tolerance", str(diff._tolerance) or "none: only equal bits pass"),
        ],
        _shareable(summary.tables, privacy),
        summary.notes,
        [baked_map("Error map", diff)] if diff._lineup.pairs else [],
        list(output_hashes(diff)),
        _command(diff, sides),
        launches=[side.launch for side in sides],
    )
    return with_launch(section, sides[0].launch) if sides else section


def with_launch(section: Section, launch: Launch) -> Section:
    """Adds the launch's place, grid and hashes."""
    facts, hashes = [*launch_facts(launch), *section.facts], [*input_hashes(launch), *section.hashes]
    return replace(section, facts=facts, hashes=hashes, launches=[launch, *section.launches])


@section_of.register
def launches_section(diff: LaunchComparison, privacy: Privacy) -> Section:
    summary, sides = diff._summary(), {"expected": diff.expected, "actual": diff.actual}
    launches = [launch for launch in sides.values() if launch]
    status: Status = "passed" if diff.passed else "error" if diff.outcome == "not compared" else "failed"
    has_map = status != "error" and not diff.identical and diff.outputs.outputs
    paths = [launch.path for launch in launches if launch.path]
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
        [*paths, f"--kernel={diff.kernel}", *tolerance_words(diff._method.tolerance)] if len(paths) == 2 else (),
        launches=launches,
    )


@section_of.register
def captures_section(diff: CaptureComparison, privacy: Privacy) -> Section:
    tolerance = next((each._method.tolerance for each in diff.launches), Tolerance())
    compared = sum(each.outcome != "not compared" for each in diff.launches)
    return Section(
        f"{diff.expected.path.name} against {diff.actual.path.name}",
        "passed" if diff.passed else "failed" if compared else "error",
        diff.verdict,
        [
            *(fact for fact in diff._summary().facts if fact[0] != "first"),
            ("coverage", f"{compared:,} of {count_text(len(diff.launches), 'launch', 'launches')}"),
            ("tolerance", str(tolerance) or "none: only equal bits pass"),
        ],
        notes=diff.notes,
        command=[diff.expected.path, diff.actual.path, *ptx_words(diff.expected.defaults), *tolerance_words(tolerance)],
        parts=[_part(each, privacy) for each in diff.launches],
    )


def output_hashes(diff: Comparison, roles: tuple[str, str] = ("expected", "actual")) -> Iterator[Hash]:
    for pair in diff._lineup.pairs:
        for role, side in zip(roles, (pair.expected, pair.actual), strict=True):
            yield hashed(f"{pair.name}, {role}", side.bits)


def tolerance_words(tolerance: Tolerance) -> list[str]:
    return [f"--{keyword}" for keyword in tolerance.keywords]


def block_words(result: Result) -> list[str]:
    if result.blocks is None:
        return []
    places = zip(*np.unravel_index(result.blocks, result.launch.grid, order="F"), strict=True)
    return [f"--block={x},{y},{z}" for x, y, z in places]


def folder_of(origin: str) -> Path | None:
    """A Result keeps only the name of the folder that it came from."""
    return Path(origin.removeprefix("folder ")) if origin.startswith("folder ") else None


def _part(diff: LaunchComparison, privacy: Privacy) -> Section:
    try:
        # A copy, so that the memory which it opens is let go before the next launch.
        return replace(launches_section(replace(diff), privacy), command=())
    except Error as error:
        return Section(f"{diff.kernel}, frame {diff.frame}", "error", diff.verdict, notes=[str(error)])


def _sides(diff: Comparison) -> Sequence[Result]:
    """Only a comparison that is divided into blocks keeps its Results."""
    return diff._partition._coverage.sides if isinstance(diff._partition, Blocks) else ()


def _shareable(tables: Sequence[Table], privacy: Privacy) -> list[Table]:
    """A stray store among the weights would put them in a table of elements."""
    return [table for table in tables if privacy.values or "expected" not in table.columns]


def _command(diff: Comparison, sides: Sequence[Result]) -> Command | str:
    expected, actual = diff._parties.expected, diff._parties.actual
    matches = filter(None, map(_IGNORED.fullmatch, diff.notes))
    ignore = [f"{each[2]}:{each[1]}" if each[1] else f"alloc{each[5]}:{each[3]}-{each[4]}" for each in matches]
    words = [*tolerance_words(diff._tolerance), *(f"--ignore={each}" for each in ignore)]
    launch = sides[-1].launch if sides else None
    if launch is None or launch.path:
        start: Command = [launch.path] if launch and launch.path else ["CAPTURE", f"--kernel={diff._parties.kernel}"]
        start = [*start, *(ptx_words(launch.defaults) if launch else ())]
        first, second = folder_of(expected), folder_of(actual)
        if second and (first or expected == "recording"):
            return [*start, *filter(None, (first, second)), *words]
        if expected == "recording" and len(sides) == 2 and (run := sides[1]).origin == "replay":
            return [
                *start,
                f"--numerics={run.numerics}",
                "--fuse" if run.fuse else "--no-fuse",
                *block_words(run),
                *words,
            ]
    keywords = "".join(f", {each}" for each in [*diff._tolerance.keywords, *[f"ignore={ignore}"] * bool(ignore)])
    return f"# expected: {expected!r}\n# actual: {actual!r}\nrrlab.report(rrlab.compare(expected, actual{keywords}))"
