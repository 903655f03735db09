"""`rrlab case`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

import rrlab
from rrlab.cli.criteria import Criteria, against_option, exact_options, expected_result
from rrlab.cli.output import echo, json_option, print_json
from rrlab.cli.selection import Selection, launch_arguments
from rrlab.text import printable_line

_FOLDER = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


@click.group()
def case() -> None:
    """Write a launch as a manifest for a Vulkan runner, and compare its outputs later."""


@case.command()
@launch_arguments
@_FOLDER
@against_option
@json_option
def make(selection: Selection, folder: Path, against: str | None, as_json: bool) -> None:
    """Write a launch's manifest, inputs and expected result into FOLDER.

    KERNEL is a name or a unique part of one. FRAME counts from 1, where d4r's kcase.py counts from 0.
    """
    launch = selection.launch
    made = rrlab.make_case(launch, folder, expected=expected_result(launch, against))
    if as_json:
        chosen = {"folder": str(launch.path), "kernel": launch.kernel, "frame": selection.frame}
        print_json({**chosen, "manifest": str(made.manifest), "notes": made.notes})
    else:
        echo(f"{printable_line(selection.choice)}\n{made!r}")


@case.command()
@_FOLDER
@exact_options
@json_option
def cmp(folder: Path, criteria: Criteria, as_json: bool) -> None:
    """Compare the outputs in FOLDER with what its case expects.

    The last line is BYTE-IDENTICAL or DIFFERENT.
    """
    from rrlab.comparison.verdict import Status
    from rrlab.runners.cases import surface_lines

    comparison = rrlab.compare_case(folder, ignore=criteria.ignore)
    if comparison.status is Status.UNJUDGED:
        raise rrlab.Error(f"{comparison.verdict}.")
    verdict = "BYTE-IDENTICAL" if comparison.identical else "DIFFERENT"
    criteria.save_map(comparison)
    if as_json:
        print_json({"status": comparison.status, "verdict": verdict, "comparison": comparison.summary()})
    else:
        echo("\n".join([repr(comparison), *surface_lines(comparison), verdict]))
    sys.exit(comparison.status.exit_code)
