"""`rrlab compare`."""

import sys
from pathlib import Path

import click

import rrlab
from rrlab.cli.criteria import Criteria, criteria_options
from rrlab.cli.output import Status, json_option, print_json
from rrlab.cli.selection import Selection, selection_options


@click.command()
@selection_options
@click.argument("folders", metavar="[EXPECTED] ACTUAL", nargs=-1, required=True, type=click.Path(path_type=Path))
@criteria_options
@json_option
def compare(selection: Selection, folders: tuple[Path, ...], criteria: Criteria, as_json: bool) -> None:
    """Compare a port's output with a launch's recording.

    ACTUAL is a folder of alloc-ID.bin files. With EXPECTED, that folder takes the place of the recording.
    """
    if len(folders) > 2:
        raise click.UsageError(f"Give one or two output folders, not {len(folders)}.")
    capture = selection.capture
    if selection.is_whole_capture and len(capture.launches) + len(capture.broken) > 1:
        raise rrlab.Error(f"{capture.path} has several launches. Choose one with --kernel or --frame.")
    launch = selection.launch
    expected = rrlab.load_result(launch, folders[0]) if len(folders) == 2 else launch.recorded
    comparison = criteria.compare(expected, rrlab.load_result(launch, folders[-1]))
    if not as_json:
        click.echo(repr(comparison))
    criteria.save_map(comparison, launch)
    if as_json:
        print_json({"folder": str(launch.path), "kernel": launch.kernel, "comparison": comparison.summary()})
    sys.exit(Status.PASSED if comparison.passed else Status.DIFFERENT)
