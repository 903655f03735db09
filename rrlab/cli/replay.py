"""`rrlab replay`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

import rrlab
from rrlab.cli.advice import COMPARING, OF_THE_PORT, OPENING, blame_advice, shown, typed_options
from rrlab.cli.options import (
    FOLDER,
    Criteria,
    PortOptions,
    ReplayFlags,
    Selection,
    criteria_options,
    given_options,
    has_only_ptx,
    port_options,
    run_options,
    selection_options,
)
from rrlab.cli.output import INPUT_ERRORS, ExitCode, echo, json_option, print_error, print_json
from rrlab.comparison.verdict import Status
from rrlab.text import printable_line

if TYPE_CHECKING:
    from rrlab.batch.report import Report


@click.command()
@selection_options
@port_options
@run_options(out_of_range="error")
@click.option("--out", type=FOLDER, help="Save the results in this folder.")
@criteria_options
@json_option
def replay(
    selection: Selection, port: PortOptions, running: ReplayFlags, out: Path | None, criteria: Criteria, as_json: bool
) -> None:
    """Replay launches and compare them with their recordings.

    Every launch of the capture is replayed, unless --kernel or --frame chooses one. With --port, that code is
    replayed in the launch's place, and compared with the recording, or with the original's replay if none was made.
    """
    reports = list(_replay_all(selection, port, running, out, criteria, quiet=as_json))
    outcomes = Counter(report.outcome for report in reports)
    due = [report for report in reports if report.outcome != "not compared"]
    status = Status.overall(report.status for report in due)
    if as_json:
        print_json({"status": status.value, "launches": [report.summary() for report in reports]})
    elif len(reports) > 1:
        echo(f"{len(reports):,} launches: " + ", ".join(f"{count:,} {what}" for what, count in outcomes.items()))
    elif port and status is Status.FAILED:
        words = typed_options(*OPENING, *OF_THE_PORT, *COMPARING, "out_of_range", "max_steps")
        for line in blame_advice(selection.launch, selection.path, words):
            echo(line)
    if not due:  # running a launch that was never recorded, for its result, is no failure
        echo("Nothing was compared: the launches were only run.", err=True)
        sys.exit(ExitCode.PASSED)
    sys.exit(status.exit_code)


def _replay_all(
    selection: Selection, port: PortOptions, running: ReplayFlags, out: Path | None, criteria: Criteria, quiet: bool
) -> Iterator[Report]:
    from rrlab.batch.report import Report

    capture = selection.capture
    launches, broken = (capture.launches, capture.broken) if selection.is_whole_capture else ([selection.launch], ())
    if port:
        launches = [port.open(selection.only_launch)]
    if selection.has_several and criteria.map_file:
        raise rrlab.Error("--map draws one launch. Choose it with --kernel or --frame.")

    for launch in launches:
        name = launch.path.name if launch.path else launch.kernel
        heading = f"{name}, port {launch.kernel}" if port else name
        report = Report(str(launch.path), launch.kernel)
        if not quiet:
            echo(printable_line(heading), bold=True)
        try:
            _replay_one(launch, running, out / name if out and selection.has_several else out, criteria, report, quiet)
        except INPUT_ERRORS as error:
            report.outcome, report.error = "error", print_error(error)
        yield report
    for each in broken:
        yield Report(str(each.path), each.kernel, error=print_error(rrlab.Error(each.reason)))


def _replay_one(
    launch: rrlab.Launch, running: ReplayFlags, out: Path | None, criteria: Criteria, report: Report, quiet: bool
) -> None:
    result = report.replay(launch, **given_options(running))
    if not quiet:
        echo(result.printed, nl=False)
    if out:
        report.saved = str(result.save(out))
    expected = running.replay_original(launch) if launch.original and has_only_ptx(launch.original) else None
    comparison = report.judge(result, criteria.compare, is_required=bool(criteria.map_file), expected=expected)
    if not quiet:
        absent = f"{result!r}\nNot compared: the capture has no recording of this launch."
        echo(absent if comparison is None else shown(comparison))
    if comparison is not None and report.error is None:
        criteria.save_map(comparison, launch)
