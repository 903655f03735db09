"""The commands that make a capture or look into one: `rrlab info`, `extract` and `record`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

import rrlab
from rrlab.cli.options import FOLDER, PATH, PortOptions, Selection, port_options, selection_options
from rrlab.cli.output import ExitCode, echo, json_option, print_json
from rrlab.devices.recorder.request import DEFAULT_MAX_BYTES, Request
from rrlab.display import count_text, size_text
from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.model.defaults import ModuleText

_GIB = 1 << 30
_NO_SHARED_PYTHON = "This Python has no libpython to load, so it can record only programs that are written in Python."


@click.command()
@selection_options
@port_options
@json_option
def info(selection: Selection, port: PortOptions, as_json: bool) -> None:
    """Describe a capture, one launch of it, or a port of that."""
    capture = selection.capture
    is_whole = selection.is_whole_capture and not port
    launches = capture.launches if is_whole else [port.open(selection.only_launch) if port else selection.launch]
    if as_json:
        broken = [{"folder": str(each.path), "kernel": each.kernel, "error": each.reason} for each in capture.broken]
        unrecorded = [each._asdict() for each in capture.unrecorded]
        print_json(
            {"launches": [_describe_launch(launch) for launch in launches], "broken": broken, "unrecorded": unrecorded}
        )
        return
    if is_whole:
        echo(repr(capture))
    if len(launches) == 1:
        echo(repr(launches[0]))


def _describe_launch(launch: rrlab.Launch) -> dict[str, object]:
    from rrlab.model.launch import recording_problems

    return {
        "folder": str(launch.path),
        "kernel": launch.kernel,
        **({"original": launch.original.kernel} if launch.original else {}),
        "grid": launch.grid,
        "block": launch.block,
        "shared": launch.shared,
        **({"cluster": launch.cluster} if launch.cluster else {}),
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


@click.command()
@click.argument("source", type=PATH)
@click.option("--kernel", metavar="NAME", help="Only the modules that define this kernel.")
@click.option("--out", type=FOLDER, help="Save each module in this folder.")
@click.option("--hashes", is_flag=True, help="Show each module's FNV-1a hash too.")
@json_option
def extract(source: Path, kernel: str | None, out: Path | None, hashes: bool, as_json: bool) -> None:
    """List or save the PTX in a DLL, .so, fatbin or folder.

    A listed name such as lib.dll#3 works in a path given to --ptx.
    """
    from rrlab.capture.ptx import missing_kernel, search_source

    search = search_source(source)
    modules = search.defining(kernel)
    if kernel is not None and not modules:
        raise missing_kernel(kernel, search)
    if out:
        _save_modules(modules, out)

    if as_json:
        print_json(
            {"modules": [_describe_module(module, out, hashes) for module in modules], "damaged": search.problems}
        )
        return
    width = max(len(module.name) for module in modules)
    for module in modules:
        columns = [module.name.ljust(width), f"{module.architecture:7}", f"{len(module.data):11,} bytes"]
        echo("  ".join([*columns, *([module.hash] if hashes else []), " ".join(module.entries)]))
    for problem in search.problems:
        echo(f"Skipped as damaged: {problem}.", err=True)
    if out:
        echo(f"Saved in {out}.")


def _describe_module(module: ModuleText, out: Path | None, hashes: bool) -> dict[str, object]:
    return {
        "name": module.name,
        "architecture": module.architecture,
        "bytes": len(module.data),
        "entries": module.entries,
        "hash": module.hash if hashes else None,
        "file": str(out / _file_name(module)) if out else None,
    }


def _save_modules(modules: list[ModuleText], folder: Path) -> None:
    from rrlab.capture.documents import PTX_FOLDER
    from rrlab.capture.layout import refuse_inside_capture
    from rrlab.files import absolute, atomic_folder

    folder = absolute(folder)
    if folder.name != PTX_FOLDER:  # which is how a capture gets its PTX
        refuse_inside_capture(folder, ())
    with atomic_folder(folder) as staging:
        for module in modules:
            name = _file_name(module)
            taken = next((file for file in (folder / name, staging / name) if os.path.lexists(file)), None)
            if taken is None:
                (staging / name).write_bytes(module.data)
            elif not taken.is_file() or taken.read_bytes() != module.data:
                raise Error(f"{folder / name} exists and holds something else. Choose another folder, or remove it.")


def _file_name(module: ModuleText) -> str:
    """Numbers are padded so that the files sort as the modules did, and a search of the folder takes the same one."""
    library, _, number = module.name.rpartition("#")
    if library and number.isdecimal():
        return f"{library}-{int(number):05}.ptx"
    return module.name if module.name.lower().endswith(".ptx") else f"{module.name}.ptx"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--out", required=True, metavar="DIR", help="A new or empty folder for the capture.")
@click.option("--kernel", default="", metavar="TEXT", help="Only kernels whose name contains this.")
@click.option("--skip", default=0, metavar="N", help="Pass over the first N launches of those.")
@click.option("--limit", type=int, metavar="N", help="Keep N launches.  [default: all]")
@click.option(
    "--max-size",
    type=click.FloatRange(0, 1 << 20, min_open=True),
    default=DEFAULT_MAX_BYTES / _GIB,
    show_default=True,
    metavar="GIB",
    help="The most that the capture may take on disk.",
)
@click.option("--machine-code", is_flag=True, help="Keep kernels without PTX too, to compare but not to replay.")
@click.argument("command", nargs=-1, required=True)
def record(
    out: str, kernel: str, skip: int, limit: int | None, max_size: float, machine_code: bool, command: tuple[str, ...]
) -> None:
    """Run a CUDA program, and record its launches.

    For example: rrlab record -o capture --kernel softmax -- python train.py
    """
    from rrlab.devices.recorder.command import record_command, shared_python

    code, journal = record_command(Request(out, kernel, skip, limit, round(max_size * _GIB), machine_code), command)
    lines = [f"Recorded {count_text(journal.recorded, 'launch', 'launches')} in {out} ({size_text(journal.bytes)})."]
    lines += journal.lines()
    if not journal.seen and shared_python() is None:
        lines.append(_NO_SHARED_PYTHON)
    if code:
        lines.append(f"The program ended with status {code}.")
    click.echo("\n".join(lines), err=True)
    sys.exit(ExitCode.UNUSABLE if not journal.recorded else ExitCode.DIFFERENT if code else ExitCode.PASSED)
