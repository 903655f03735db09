"""The small, versioned JSON files that rrlab defines."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rrlab.capture.files import read_text
from rrlab.errors import CaptureError, suggestion

_VERSION = 1


def read_document(path: Path, required: Collection[str] = (), optional: Collection[str] = ()) -> dict[str, Any]:
    """The fields of a file, less its version."""
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CaptureError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or "version" not in document:
        raise CaptureError(f'{path} must be a JSON object with "version": {_VERSION}.')
    if (version := document.pop("version")) != _VERSION:
        raise CaptureError(f"{path} has version {version!r}, but this rrlab reads version {_VERSION}.")
    return checked_fields(document, str(path), required, optional)


def checked_fields(entry: object, where: str, required: Collection[str], optional: Collection[str]) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise CaptureError(f"{where}: expected a JSON object, not {entry!r}.")
    for name in entry:
        if name not in required and name not in optional:
            raise CaptureError(f"{where}: unknown field {name!r}.{suggestion(name, [*required, *optional])}")
    for name in required:
        if name not in entry:
            raise CaptureError(f"{where}: the field {name!r} is missing.")
    return entry


def write_document(path: Path, fields: Mapping[str, object]) -> None:
    path.write_text(json.dumps({"version": _VERSION, **fields}, indent=2) + "\n", encoding="utf-8", newline="\n")
