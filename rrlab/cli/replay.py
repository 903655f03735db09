"""`rrlab replay`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

import rrlab
from rrlab.cli.criteria import Criteria, criteria_options
from rrlab.cli.option_groups import option_group
from rrlab.cli.output import INPUT_ERRORS, ExitCode, echo, json_option, print_error, print_json
from rrlab.cli.selection import Selection, blocks_option, selection_options, threads_option
from rrlab.text import printable_line

if TYPE_CHECKING:
    from rrlab.batch.report import Report


@dataclass
class _Settings:
    blocks: list[tuple[int, ...]] | None
    threads: int | None
    out_of_range: Literal["error", "zero"]
    max_steps: int | None


_settings_options = option_group(
    "settings",
    _Settings,
    blocks_option,
    threads_option,
    click.option(
        "--out-of-range",
        type=click.Choice(["error", "zero"]),
        default="error",
        help="With zero, such loads read zeros, such stores are dropped, and both are listed.",
    ),
    click.option("--max-steps", metavar="N", type=click.IntRange(min=1), help="Stop a kernel that runs longer."),
)


@click.command()
@selection_options
@_settings_options
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Save the results in this folder.")
@criteria_options
@json_option
def replay(selection: Selection, settings: _Settings, out: Path | None, criteria: Criteria, as_json: bool) -> None:
    """Replay launches and compare them with their recordings.

    Every launch of the capture is replayed, unless --kernel or --frame chooses one.
    """
    from rrlab.comparison.verdict import Status

    reports = list(_replay_all(selection, settings, out, criteria, quiet=as_json))
    outcomes = Counter(report.outcome for report in reports)
    due = [report for report in reports if report.outcome != "not compared"]
    status = Status.overall(report.status for report in due)
    if as_json:
        print_json({"status": status.value, "launches": [report.summary() for report in reports]})
    elif len(reports) > 1:
        echo(f"{len(reports):,} launches: " + ", ".join(f"{count:,} {what}" for what, count in outcomes.items()))
    if not due:  # running a launch that was never recorded, for its result, is no failure
        echo("Nothing was compared: the launches were only run.", err=True)
        sys.exit(ExitCode.PASSED)
    sys.exit(status.exit_code)


def _replay_all(
    selection: Selection, settings: _Settings, out: Path | None, criteria: Criteria, quiet: bool
) -> Iterator[Report]:
    from rrlab.batch.report import Report

    capture = selection.capture
    launches, broken = (capture.launches, capture.broken) if selection.is_whole_capture else ([selection.launch], ())
    if selection.has_several and criteria.map_file:
        raise rrlab.Error("--map draws one launch. Choose it with --kernel or --frame.")

    for launch in launches:
        name = launch.path.name if launch.path else launch.kernel
        report = Report(str(launch.path), launch.kernel)
        if not quiet:
            echo(printable_line(name), bold=True)
        try:
            _replay_one(launch, settings, out / name if out and selection.has_several else out, criteria, report, quiet)
        except INPUT_ERRORS as error:
            report.outcome, report.error = "error", print_error(error)
        yield report
    for each in broken:
        yield Report(str(each.path), each.kernel, error=print_error(rrlab.Error(each.reason)))


def _replay_one(
    launch: rrlab.Launch, settings: _Settings, out: Path | None, criteria: Criteria, report: Report, quiet: bool
) -> None:
    result = report.replay(launch, **vars(settings))
    if not quiet:
        echo(result.printed, nl=False)
    if out:
        report.saved = str(result.save(out))
    comparison = report.judge(result, criteria.compare, is_required=bool(criteria.map_file))
    if not quiet:
        absent = f"{result!r}\nNot compared: the capture has no recording of this launch."
        echo(absent if comparison is None else repr(comparison))
    if comparison is not None and report.error is None:
        criteria.save_map(comparison, launch)
