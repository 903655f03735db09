"""`rrlab extract`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rrlab.cli.output import echo, json_option, print_json
from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.model.defaults import ModuleText


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--kernel", metavar="NAME", help="Only the modules that define this kernel.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Save each module in this folder.")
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
        _save(modules, out)

    if as_json:
        print_json({"modules": [_describe(module, out, hashes) for module in modules], "damaged": search.problems})
        return
    width = max(len(module.name) for module in modules)
    for module in modules:
        columns = [module.name.ljust(width), f"{module.architecture:7}", f"{len(module.data):11,} bytes"]
        echo("  ".join([*columns, *([module.hash] if hashes else []), " ".join(module.entries)]))
    for problem in search.problems:
        echo(f"Skipped as damaged: {problem}.", err=True)
    if out:
        echo(f"Saved in {out}.")


def _describe(module: ModuleText, out: Path | None, hashes: bool) -> dict[str, object]:
    return {
        "name": module.name,
        "architecture": module.architecture,
        "bytes": len(module.data),
        "entries": module.entries,
        "hash": module.hash if hashes else None,
        "file": str(out / _file_name(module)) if out else None,
    }


def _save(modules: list[ModuleText], folder: Path) -> None:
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
