"""The file from which a scan resumes: a header, and then a line of JSON for each finished launch.

A row is filed under a digest of all that it depends on, so one whose inputs or options changed is never found.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from rrlab.capture import Launch
from rrlab.capture.files import PathLike, absolute, read_bytes
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error
from rrlab.executors import Inputs
from rrlab.ptx.module_text import ModuleText
from rrlab.scanning.table import Cells

_FORMAT, _VERSION = "rrlab scan state", 1


def row_key(launch: Launch, inputs: Inputs, options: object) -> str:
    fields = [getattr(launch, field.name) for field in dataclasses.fields(launch)]
    module = launch.defaults.ptx.data if isinstance(launch.defaults.ptx, ModuleText) else None  # its repr has no text
    return _digest(ascii((fields, module, inputs, options)))


class State:
    """Lines are only ever added, so an interrupt or a full disk loses at most the last."""

    def __init__(self, path: PathLike, capture_folders: Iterable[Path]) -> None:
        self._path = absolute(path)
        refuse_inside_capture(self._path, capture_folders)
        content = read_bytes(self._path) if os.path.lexists(self._path) else b""
        header, *lines = content.split(b"\n")
        if content:
            self._check_header(_parsed(header))
        self.rows: dict[str, Cells] = dict(filter(None, map(_entry, lines)))
        # Writing at once shows a bad path before any work is done.
        self._append("" if content else json.dumps({"format": _FORMAT, "version": _VERSION}))

    def add(self, key: str, row: Cells) -> None:
        self._append("\n" + json.dumps({"key": key, "row": row, "digest": _digest(json.dumps([key, row]))}))

    def _append(self, text: str) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(text.encode())
        except OSError as error:
            raise Error(f"{self._path} cannot be written: {error.strerror}.") from error

    def _check_header(self, header: Mapping[str, object]) -> None:
        if header.get("format") != _FORMAT:
            raise Error(f"{self._path} is not the state of a scan, and is left as it is. Name another file.")
        if header.get("version") != _VERSION:
            raise Error(
                f"{self._path} has version {header.get('version')!r}, but this rrlab reads version {_VERSION}. "
                "Delete it, or name another file."
            )


def _entry(line: bytes) -> tuple[str, Cells] | None:
    """None for a line that was cut short or damaged."""
    entry = _parsed(line)
    key, row = entry.get("key"), entry.get("row")
    if isinstance(key, str) and isinstance(row, dict) and entry.get("digest") == _digest(json.dumps([key, row])):
        return key, row
    return None


def _parsed(line: bytes) -> Mapping[str, object]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
