"""`rrlab info`."""

from __future__ import annotations

import click

import rrlab
from rrlab.cli.output import echo, json_option, print_json
from rrlab.cli.selection import Selection, selection_options


@click.command()
@selection_options
@json_option
def info(selection: Selection, as_json: bool) -> None:
    """Describe a capture, or one launch of it."""
    capture = selection.capture
    launches = capture.launches if selection.is_whole_capture else [selection.launch]
    if as_json:
        broken = [{"folder": str(each.path), "kernel": each.kernel, "error": each.reason} for each in capture.broken]
        unrecorded = [each._asdict() for each in capture.unrecorded]
        print_json({"launches": [_describe(launch) for launch in launches], "broken": broken, "unrecorded": unrecorded})
        return
    if selection.is_whole_capture:
        echo(repr(capture))
    if len(launches) == 1:
        echo(repr(launches[0]))


def _describe(launch: rrlab.Launch) -> dict[str, object]:
    from rrlab.model.launch import recording_problems

    return {
        "folder": str(launch.path),
        "kernel": launch.kernel,
        "grid": launch.grid,
        "block": launch.block,
        "shared": launch.shared,
        "recorded": launch.has_recording,
        "recording_problems": recording_problems(launch),
        "allocations": [
            {"id": each.id, "base": f"{each.base:#x}", "size": each.size, "problem": each.problem}
            for each in launch.allocations.values()
        ],
        "pointers": [
            {"argument": offset, "allocation": each.allocation, "delta": each.delta}
            for offset, each in launch.pointers.items()
        ],
        "images": [
            {"argument": offset, "kind": each.kind, "shape": each.shape, "format": each.format and each.format.name}
            for offset, each in launch.images.items()
        ],
        "notes": launch.notes,
    }
