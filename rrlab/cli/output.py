"""What every command prints, and how it ends."""

import json
from collections.abc import Mapping
from enum import IntEnum

import click

from rrlab.errors import Error
from rrlab.text import printable

JSON_VERSION = 1
INPUT_ERRORS = (Error, OSError, MemoryError)


class Status(IntEnum):
    PASSED = 0
    DIFFERENT = 1
    UNUSABLE = 2
    INTERRUPTED = 130


def _remember_json(ctx: click.Context, _: click.Parameter, as_json: bool) -> bool:
    ctx.meta["json"] = as_json  # so that a failure is reported as JSON too
    return as_json


json_option = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print one JSON document.")


def echo(text: str, *, err: bool = False, nl: bool = True, bold: bool = False) -> None:
    """As click's, for text that may come from a capture and so must not control the terminal."""
    click.echo(click.style(printable(text), bold=True) if bold else printable(text), err=err, nl=nl)


def print_json(document: Mapping[str, object]) -> None:
    click.echo(json.dumps({"version": JSON_VERSION, **document}, indent=2, allow_nan=False))


def print_error(error: Exception) -> str:
    """Print one of INPUT_ERRORS, and return its message."""
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    else:
        message = f"Out of memory. {error}".strip() if isinstance(error, MemoryError) else str(error)
    echo(f"Error: {message}", err=True)
    return message
