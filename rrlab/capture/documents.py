"""The small, versioned JSON files that rrlab defines."""

import json
import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rrlab.capture import limits
from rrlab.capture.files import read_text
from rrlab.errors import CaptureError, suggestion

_VERSION = 1


def read_json(path: Path) -> Any:
    """Deep nesting is refused here, as it would exhaust the stack of whatever quotes a value in a message."""
    too_deep = CaptureError(f"{path} is nested more than {limits.DOCUMENT_DEPTH} deep, which is the limit.")
    try:
        document = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except ValueError as error:
        raise CaptureError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(limits.DOCUMENT_DEPTH):
        groups = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for group in groups for item in group]
    if level:
        raise too_deep
    return document


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `object_pairs_hook`. Without it, the last of two equal keys wins silently."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {reprlib.repr(key)} is given twice in one object. Join the two, or remove one")
        fields[key] = value
    return fields


def read_document(path: Path, required: Collection[str] = (), optional: Collection[str] = ()) -> dict[str, Any]:
    """The fields of a file, less its version."""
    document = read_json(path)
    if not isinstance(document, dict) or "version" not in document:
        raise CaptureError(f'{path} must be a JSON object with "version": {_VERSION}.')
    if (version := document.pop("version")) != _VERSION:
        raise CaptureError(f"{path} has version {reprlib.repr(version)}, but this rrlab reads version {_VERSION}.")
    return checked_fields(document, str(path), required, optional)


def checked_fields(entry: object, where: str, required: Collection[str], optional: Collection[str]) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise CaptureError(f"{where}: expected a JSON object, not {reprlib.repr(entry)}.")
    for name in entry:
        if name not in required and name not in optional:
            raise CaptureError(f"{where}: unknown field {name!r}.{suggestion(name, [*required, *optional])}")
    for name in required:
        if name not in entry:
            raise CaptureError(f"{where}: the field {name!r} is missing.")
    return entry


def write_document(path: Path, fields: Mapping[str, object]) -> None:
    path.write_text(json.dumps({"version": _VERSION, **fields}, indent=2) + "\n", encoding="utf-8", newline="\n")
