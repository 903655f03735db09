"""`rrlab compare`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import click

import rrlab
from rrlab.cli.advice import COMPARING, OF_THE_PORT, OPENING, blame_advice, option_words, shown, typed_options
from rrlab.cli.options import (
    PATH,
    Criteria,
    PortOptions,
    ReplayFlags,
    Selection,
    criteria_options,
    port_options,
    selection_options,
)
from rrlab.cli.output import echo, json_option, print_json
from rrlab.comparison.verdict import Status

_AnyComparison: TypeAlias = "rrlab.Comparison | rrlab.LaunchComparison | rrlab.CaptureComparison"


@click.command()
@selection_options
@click.argument("folders", metavar="[EXPECTED] ACTUAL", nargs=-1, type=PATH)
@port_options
@criteria_options
@json_option
def compare(
    selection: Selection, folders: tuple[Path, ...], port: PortOptions, criteria: Criteria, as_json: bool
) -> None:
    """Compare a port with a recording, or two captures.

    ACTUAL is a folder of alloc-ID.bin files. With EXPECTED, that folder takes the place of the recording. With
    --port, that code is replayed in the place of ACTUAL.

    When ACTUAL is a second capture of the same frames, this names the first launch whose inputs agree and whose
    outputs differ.
    """
    comparison: _AnyComparison
    if port:
        comparison = compare_port(port.open(selection.only_launch), folders, criteria, ReplayFlags())
    else:
        comparison = compare_folders(selection, folders, criteria)
    if isinstance(comparison, rrlab.CaptureComparison):
        _show_captures(comparison, criteria, as_json)
    elif isinstance(comparison, rrlab.LaunchComparison):
        _show_launches(comparison, criteria, as_json)
    else:
        _show_results(comparison, selection.launch, criteria, as_json)
        if comparison.status is Status.FAILED and not as_json:
            words = typed_options(*OPENING, *OF_THE_PORT, *COMPARING)
            words += option_words({"observed": None if port else folders[-1]})
            for line in blame_advice(selection.launch, selection.path, words, has_port=bool(port)):
                echo(line)
    sys.exit(comparison.status.exit_code)


def compare_port(
    port: rrlab.Launch, folders: tuple[Path, ...], criteria: Criteria, running: ReplayFlags
) -> rrlab.Comparison:
    """What `[EXPECTED] --port FILE` asks for."""
    if len(folders) > 1:
        raise click.UsageError("--port takes the place of ACTUAL, so give at most one folder, EXPECTED.")
    criteria.check_map(port)
    expected = rrlab.load_result(port.original or port, folders[0]) if folders else running.expected_of(port)
    return criteria.compare(expected, running.replay(port))


def compare_folders(selection: Selection, folders: tuple[Path, ...], criteria: Criteria) -> _AnyComparison:
    """What `[EXPECTED] ACTUAL` asks for."""
    from rrlab.capture.layout import is_capture

    if not folders:
        raise click.UsageError("Missing argument ACTUAL: a port's output folder, a second capture, or --port FILE.")
    if len(folders) > 2:
        raise click.UsageError(f"Give at most two output folders, not {len(folders)}.")
    capture = selection.capture
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise rrlab.Error(
            f"{absent[0]} is not a folder. Give a port's output folder, a second capture, or --port FILE."
        )
    if len(folders) == 2 or not is_capture(folders[0]):
        criteria.check_map(selection.only_launch)
        results = [rrlab.load_result(selection.launch, folder) for folder in folders]
        return criteria.compare(results[0] if results[1:] else selection.launch.recorded, results[-1])
    if criteria.ignore:
        raise click.UsageError("--ignore names the memory of one launch, and does not apply to two captures.")
    other = replace(selection, path=folders[0], log=None, dump=None)
    if selection.is_whole_capture:
        return rrlab.compare(capture, other.capture, **criteria.limits)
    partner = replace(other, kernel=selection.launch.kernel).launch
    comparison: rrlab.LaunchComparison = rrlab.compare(selection.launch, partner, **criteria.limits)
    return comparison


def _show_results(comparison: rrlab.Comparison, launch: rrlab.Launch, criteria: Criteria, as_json: bool) -> None:
    if not as_json:
        echo(shown(comparison))
    criteria.save_map(comparison, launch)
    if as_json:
        content = {"folder": str(launch.path), "kernel": launch.kernel, "comparison": comparison.summary()}
        print_json({"status": comparison.status, **content})


def _show_captures(comparison: rrlab.CaptureComparison, criteria: Criteria, as_json: bool) -> None:
    first = comparison.first
    if not as_json:
        echo(repr(comparison) if first is None else f"{comparison!r}\n{first!r}")
    if first is not None:
        _save_map(first, criteria)
    elif criteria.map_file:
        echo("No map is saved, since no launch diverges.", err=True)
    if as_json:
        print_json({"status": comparison.status, "captures": comparison.summary()})


def _show_launches(comparison: rrlab.LaunchComparison, criteria: Criteria, as_json: bool) -> None:
    if not as_json:
        echo(repr(comparison))
    _save_map(comparison, criteria)
    if as_json:
        sides = {"inputs": comparison.inputs.summary(), "outputs": comparison.outputs.summary()}
        print_json({"status": comparison.status, "launch": comparison.summary() | sides})


def _save_map(comparison: rrlab.LaunchComparison, criteria: Criteria) -> None:
    if criteria.map_file:
        criteria.save_map(comparison.outputs, *filter(None, (comparison.expected, comparison.actual)))
