"""The file from which a scan resumes: a header, and then a line of JSON for each finished launch.

A row is filed under a digest of all that it depends on, so one whose inputs or options changed is never found. That
includes the rules by which it was judged.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from rrlab.batch.table import Cells
from rrlab.capture.launch import Launch
from rrlab.capture.layout import refuse_inside_capture
from rrlab.errors import Error
from rrlab.executors import Inputs
from rrlab.files import PathLike, absolute, opened
from rrlab.model.defaults import ModuleText

_FORMAT, _VERSION = "rrlab scan state", 1
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION}).encode()
_LONGEST_HEADER = 4096
_RULES = 2  # raised when a verdict can change. Under 1, a recording that was cut short could be "identical"


def row_key(launch: Launch, inputs: Inputs, options: object) -> str:
    fields = [getattr(launch, field.name) for field in dataclasses.fields(launch)]
    module = launch.defaults.ptx.data if isinstance(launch.defaults.ptx, ModuleText) else None  # its repr has no text
    return _digest(ascii((_RULES, fields, module, inputs, options)))


class State:
    """Lines are only ever added, so an interrupt or a full disk loses at most the last."""

    def __init__(self, path: PathLike, capture_folders: Iterable[Path]) -> None:
        self._path = absolute(path)
        refuse_inside_capture(self._path, capture_folders)
        self.rows: dict[str, Cells] = {}
        header = b""
        if os.path.lexists(self._path):
            with opened(self._path, None) as file:
                header = file.readline(_LONGEST_HEADER)
                if not _HEADER.startswith(header):
                    self._check_header(_parsed(header))
                self.rows = dict(filter(None, map(_entry, file)))
        # Writing at once shows a bad path before any work is done, and completes a header that was cut short.
        self._append(_HEADER[len(header) :] if _HEADER.startswith(header) else b"")

    def add(self, key: str, row: Cells) -> None:
        entry = {"key": key, "row": row, "digest": _digest(json.dumps([key, row]))}
        self._append(b"\n" + json.dumps(entry).encode())

    def _append(self, data: bytes) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(data)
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
