"""What every command prints, and how it ends."""

import errno
import io
import json
import sys
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, TextIO

import click

from rrlab.errors import Error
from rrlab.text import printable

JSON_VERSION = 1
INPUT_ERRORS = (Error, OSError, MemoryError)


class ExitCode(IntEnum):
    """For ending without a Verdict. A command that has one exits with its `status.exit_code`."""

    PASSED = 0
    DIFFERENT = 1
    UNUSABLE = 2
    INTERRUPTED = 130


class _Redirect(io.FileIO):
    """A pipe or a file that discards what it is given once it has failed."""

    def __init__(self, descriptor: int, *, is_essential: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_essential, self._has_failed = is_essential, False

    def write(self, data: Any, /) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True
                is_closed = isinstance(error, ConnectionError) or error.errno == errno.EINVAL  # as Windows has it
                if self._is_essential and not is_closed:
                    raise Error(f"Standard output cannot be written: {error.strerror}.") from error
        return len(data)


def guard_streams() -> None:
    """Let a command outlive its reader, as in `| head -1`, so that it finishes and exits with its true status."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _guarded(sys.__stdout__, is_essential=True)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(sys.__stderr__, is_essential=False)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirect on Windows cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")


def _guarded(stream: TextIO, *, is_essential: bool) -> TextIO:
    if stream.isatty():
        return stream
    stream.flush()
    file = io.BufferedWriter(_Redirect(stream.fileno(), is_essential=is_essential))
    return io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True)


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
