"""`rrlab compare`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

import click

import rrlab
from rrlab.cli.criteria import Criteria, criteria_options
from rrlab.cli.output import Status, echo, json_option, print_json
from rrlab.cli.selection import Selection, selection_options


@click.command()
@selection_options
@click.argument("folders", metavar="[EXPECTED] ACTUAL", nargs=-1, required=True, type=click.Path(path_type=Path))
@criteria_options
@json_option
def compare(selection: Selection, folders: tuple[Path, ...], criteria: Criteria, as_json: bool) -> None:
    """Compare a port's output with a launch's recording, or two captures.

    ACTUAL is a folder of alloc-ID.bin files. With EXPECTED, that folder takes the place of the recording.

    When ACTUAL is a second capture of the same frames, this names the first launch whose inputs agree and whose
    outputs differ.
    """
    from rrlab.capture.layout import is_capture

    if len(folders) > 2:
        raise click.UsageError(f"Give one or two output folders, not {len(folders)}.")
    if len(folders) == 2 or not is_capture(folders[0]):
        sys.exit(_compare_results(selection, folders, criteria, as_json))
    if criteria.ignore:
        raise click.UsageError("--ignore names the memory of one launch, and does not apply to two captures.")
    other = replace(selection, path=folders[0], log=None, dump=None)
    compare_runs = _compare_captures if selection.is_whole_capture else _compare_launches
    sys.exit(compare_runs(selection, other, criteria, as_json))


def _compare_results(selection: Selection, folders: tuple[Path, ...], criteria: Criteria, as_json: bool) -> Status:
    capture = selection.capture
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise rrlab.Error(f"{absent[0]} is not a folder. Give a port's output folder, or a second capture.")
    if selection.is_whole_capture and len(capture.launches) + len(capture.broken) > 1:
        raise rrlab.Error(f"{capture.path} has several launches. Choose one with --kernel or --frame.")
    launch = selection.launch
    expected = rrlab.load_result(launch, folders[0]) if len(folders) == 2 else launch.recorded
    comparison = criteria.compare(expected, rrlab.load_result(launch, folders[-1]))
    if not as_json:
        echo(repr(comparison))
    criteria.save_map(comparison, launch)
    if as_json:
        print_json({"folder": str(launch.path), "kernel": launch.kernel, "comparison": comparison.summary()})
    return Status.PASSED if comparison.passed else Status.DIFFERENT


def _compare_captures(expected: Selection, actual: Selection, criteria: Criteria, as_json: bool) -> Status:
    comparison = rrlab.compare(
        expected.capture, actual.capture, atol=criteria.atol, rtol=criteria.rtol, steps=criteria.steps
    )
    first = comparison.first
    if not as_json:
        echo(repr(comparison) if first is None else f"{comparison!r}\n{first!r}")
    if first is not None:
        _save_map(first, criteria)
    elif criteria.map_file:
        echo("No map is saved, since no launch diverges.", err=True)
    if as_json:
        print_json({"captures": comparison.summary()})
    return _status(comparison.passed, comparison.launches)


def _compare_launches(expected: Selection, actual: Selection, criteria: Criteria, as_json: bool) -> Status:
    launch = expected.launch
    partner = replace(actual, kernel=launch.kernel).launch
    comparison = rrlab.compare(launch, partner, atol=criteria.atol, rtol=criteria.rtol, steps=criteria.steps)
    if not as_json:
        echo(repr(comparison))
    _save_map(comparison, criteria)
    if as_json:
        sides = {"inputs": comparison.inputs.summary(), "outputs": comparison.outputs.summary()}
        print_json({"launch": comparison.summary() | sides})
    return _status(comparison.passed, (comparison,))


def _save_map(comparison: rrlab.LaunchComparison, criteria: Criteria) -> None:
    if criteria.map_file:
        criteria.save_map(comparison.outputs, *filter(None, (comparison.expected, comparison.actual)))


def _status(passed: bool, launches: tuple[rrlab.LaunchComparison, ...]) -> Status:
    if all(launch.outcome == "not compared" for launch in launches):
        return Status.UNUSABLE
    return Status.PASSED if passed else Status.DIFFERENT
