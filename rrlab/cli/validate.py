"""`rrlab validate`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

import rrlab
from rrlab.cli import validate_options as options
from rrlab.cli.criteria import Criteria
from rrlab.cli.output import ExitCode, echo, json_option, print_json
from rrlab.cli.validate_options import Coverage, Products, Settings, Subject

if TYPE_CHECKING:
    from rrlab.comparison.verdict import Status
    from rrlab.dlss.validate import CaptureValidation


@click.command()
@options.subject_options
@options.settings_options
@options.coverage_options
@options.product_options
@json_option
def validate(subject: Subject, settings: Settings, coverage: Coverage, products: Products, as_json: bool) -> None:
    """Check a port of a K or M layer in every block.

    PORT is a folder of alloc-ID.bin files. For a capture of several launches it holds one such folder for each, named
    like the launch folder, and all are checked unless --layer, --kernel or --frame chooses one.
    """
    launch, has_ptx = None, bool(subject.ptx or subject.dlss_dll)
    settings.real_capture |= subject.dlss_dll is not None
    try:
        criteria = Criteria((), map_file=products.map_file)  # refuses a bad --map before the long work
        capture = subject.open()
        launch, has_ptx = subject.launch_in(capture), capture.defaults.ptx is not None and not subject.no_ptx
        keywords = {**vars(settings), **coverage.keywords(has_ptx), "ptx": None if has_ptx else False}
        if products.output_dir and not has_ptx:
            raise rrlab.Error("--output-dir saves the PTX, and there is none. Give --ptx or --dlss-dll.")
        if launch is not None:
            validation = rrlab.validate(launch, subject.port, layer=subject.layer, **keywords)
            sys.exit(_report_launch(validation, launch, products, criteria, as_json).exit_code)
        if any(vars(products).values()):
            raise rrlab.Error("--output-dir, --map and --statistics are for one launch. Choose it with --layer.")
        sys.exit(_report_capture(rrlab.validate(capture, subject.port, **keywords), as_json).exit_code)
    except rrlab.Error as error:
        from rrlab.dlss.scripts import fail_line

        if as_json or (network := _network(subject.layer, launch)) is None:
            raise
        _echo(fail_line(network, has_ptx, str(error)))
        sys.exit(ExitCode.UNUSABLE)


def _report_launch(
    validation: rrlab.Validation, launch: rrlab.Launch, products: Products, criteria: Criteria, as_json: bool
) -> Status:
    from rrlab.dlss.scripts import save_ptx

    # Whatever can fail comes first, so that no error follows a PASS.
    lines = validation.lines()
    statistics = validation.statistics() if products.statistics else None
    if products.output_dir:
        save_ptx(launch, products.output_dir)
    criteria.save_map(validation.comparison, launch)
    if as_json:
        from rrlab.comparison.summaries import json_ready

        content = {"validation": validation.summary(), "statistics": json_ready(statistics), "lines": lines}
        print_json({"folder": str(launch.path), "kernel": launch.kernel, "status": validation.status.value, **content})
    else:
        echo(repr(validation))
        if statistics:
            echo(" ".join(["STATISTICS", *(f"{name}={value:.9g}" for name, value in statistics.items())]))
        _echo(*lines)
    return validation.status


def _report_capture(table: CaptureValidation, as_json: bool) -> Status:
    if as_json:
        print_json(table.summary())
    else:
        _echo(*(line for row in table.rows for line in row.lines))
        echo(repr(table))
    return table.status


def _echo(*lines: str) -> None:
    for line in lines:
        echo(line, err=line.startswith("FAIL "))


def _network(name: str | None, launch: rrlab.Launch | None) -> str | None:
    """Whose FAIL line unusable input gets. A bare name that nothing settles is M's, as it is in d4r's script."""
    from rrlab.dlss.layers import LAYERS

    named = [layer for layer in LAYERS.values() if name in (layer.name, layer.short, layer.kernel)]
    own = [layer for layer in named or LAYERS.values() if launch and layer.kernel == launch.kernel]
    return max((layer.network for layer in own or named), default=None)
