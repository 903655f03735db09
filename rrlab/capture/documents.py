"""The small, versioned JSON files of a capture: `rrlab.json`, `recording.json` and `regions.json`."""

import json
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rrlab.display import count_text, kernel_text, list_text
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.files import read_text, write_file
from rrlab.model import limits
from rrlab.model.defaults import Defaults, PtxSource, check_fuse, resolve_ptx
from rrlab.model.regions import Region
from rrlab.numerics.formats import FORMATS
from rrlab.numerics.profiles import profile_named
from rrlab.text import printable_line

_VERSION = 1

SETTINGS_FILE = "rrlab.json"
PTX_FOLDER = "ptx"
_SETTINGS = ("numerics", "fuse", "device", "driver", "notes")
# An earlier rrlab saved this guess for every capture that named no device.
_GUESSED_DEVICE = "a Radeon through ZLUDA, not on NVIDIA hardware, "

JOURNAL_FILE = "recording.json"
JOURNAL_DRAFT = f".{JOURNAL_FILE}"  # which the recorder of release 0.1 may have left
_COUNTS = ("seen", "recorded", "bytes")
_MOST_LISTED = 20

REGIONS_FILE = "regions.json"
_INTEGER_TYPES = [name for name, each in FORMATS.items() if not each.is_float]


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
    """In a draft folder, which nobody reads yet."""
    path.write_bytes(_document_bytes(fields))


def replace_document(path: Path, fields: Mapping[str, object]) -> None:
    """In one step, so that readers never see a part."""
    write_file(path, _document_bytes(fields))


def _document_bytes(fields: Mapping[str, object]) -> bytes:
    return (json.dumps({"version": _VERSION, **fields}, indent=2) + "\n").encode()


def choose_defaults(root: Path, ptx: PtxSource | None, numerics: str | None, fuse: bool | None) -> Defaults:
    """What the caller gives, or else what the capture at `root` says."""
    settings_file, ptx_folder = root / SETTINGS_FILE, root / PTX_FOLDER
    has_settings, has_ptx = os.path.exists(settings_file), os.path.isdir(ptx_folder)
    stored = read_document(settings_file, optional=_SETTINGS) if has_settings else {}
    if not isinstance(stored.get("numerics", ""), str) or not isinstance(stored.get("fuse", False), bool):
        raise CaptureError(f'{settings_file}: "numerics" must be the name of a profile, and "fuse" true or false.')
    device, driver, notes = stored.get("device"), stored.get("driver", ""), stored.get("notes", [])
    if not (isinstance(notes, list) and all(isinstance(each, str) for each in (device or "", driver, *notes))):
        raise CaptureError(f'{settings_file}: "device" and "driver" must be text, and "notes" a list of texts.')
    if device and driver:
        device = f"{device}, with {driver}"
    if device and device.startswith(_GUESSED_DEVICE):
        device = None
    check_fuse(fuse)
    if ptx is None and has_ptx:
        ptx = ptx_folder
    return Defaults(
        None if ptx is None else resolve_ptx(ptx),
        stored.get("numerics") if numerics is None else profile_named(numerics).name,
        stored.get("fuse") if fuse is None else fuse,
        printable_line(device) if device else None,
        tuple(map(printable_line, notes)),
    )


def own_defaults(folder: Path, given: Defaults, of_capture: Defaults) -> Defaults:
    """Those of a launch folder. Its own settings and PTX come after the caller's, and before the capture's."""
    if not os.path.exists(folder / SETTINGS_FILE):
        return of_capture
    own = choose_defaults(folder, given.ptx, given.numerics, given.fuse)
    return replace(of_capture, **{name: value for name, value in vars(own).items() if value is not None})


def write_settings(folder: Path, defaults: Defaults, driver: str | None = None) -> None:
    settings = vars(defaults) | {"driver": driver, "notes": defaults.notes or None}
    write_document(folder / SETTINGS_FILE, {name: settings[name] for name in _SETTINGS if settings[name] is not None})


class Unrecorded(NamedTuple):
    kernel: str
    launches: int
    reason: str

    def abridged(self) -> "Unrecorded":
        return self._replace(kernel=kernel_text(self.kernel))


@dataclass
class Journal:
    """`recording.json`: how far rrlab's recorder has come, and which launches it could not record."""

    seen: int = 0  # launches that passed the filter
    recorded: int = 0
    bytes: int = 0
    unrecorded: tuple[Unrecorded, ...] = ()

    def add_unrecorded(self, kernel: str, reason: str) -> None:
        counts = {(each.kernel, each.reason): each.launches for each in self.unrecorded}
        key = printable_line(kernel), printable_line(reason)  # as they are read back
        counts[key] = counts.get(key, 0) + 1
        self.unrecorded = tuple(Unrecorded(name, count, why) for (name, why), count in counts.items())

    def lines(self) -> list[str]:
        """Why launches are missing."""
        by_reason: dict[str, list[Unrecorded]] = {}
        for each in self.unrecorded:
            by_reason.setdefault(each.reason, []).append(each.abridged())
        lines = [
            f"Not recorded: {count_text(sum(each.launches for each in alike), 'launch', 'launches')} of "
            f"{list_text((each.kernel for each in alike), most=2)}. {reason}"
            for reason, alike in islice(by_reason.items(), _MOST_LISTED)
        ]
        if len(by_reason) > _MOST_LISTED:
            lines.append(f"{JOURNAL_FILE} lists more.")
        if not self.seen and not self.unrecorded:
            lines.append("The program launched no kernel, or none with the name that was asked for.")
        elif not self.recorded and not self.unrecorded:
            lines.append(f"The program made only {count_text(self.seen, 'launch', 'launches')}, and all were skipped.")
        return lines


def read_journal(root: Path) -> Journal:
    if not os.path.exists(path := root / JOURNAL_FILE):
        return Journal()
    stored = read_document(path, required=(*_COUNTS, "unrecorded"))
    if not isinstance(listed := stored.pop("unrecorded"), list) or any(
        type(each) is not int for each in stored.values()
    ):
        raise CaptureError(f'{path}: "unrecorded" must be a list, and the other fields whole numbers.')
    unrecorded = tuple(Unrecorded(**checked_fields(each, str(path), Unrecorded._fields, ())) for each in listed)
    if any(tuple(map(type, each)) != (str, int, str) for each in unrecorded):
        raise CaptureError(f'{path}: "kernel" and "reason" must be text, and "launches" a whole number.')
    lines = (Unrecorded(printable_line(kernel), count, printable_line(why)) for kernel, count, why in unrecorded)
    return Journal(**stored, unrecorded=tuple(lines))


def write_journal(root: Path, journal: Journal) -> None:
    fields = vars(journal) | {"unrecorded": [each._asdict() for each in journal.unrecorded]}
    replace_document(root / JOURNAL_FILE, fields)


@dataclass(frozen=True)
class _FromArgument:
    """The integer at an offset of the argument block, divided and rounded down."""

    argument: int
    type: str = "s32"
    divide: int = 1

    def value(self, args: bytes) -> int:
        element = FORMATS[self.type]
        if self.argument + element.size > len(args):
            raise Error(f"there is no {element} at offset {self.argument} of {len(args)} bytes of arguments.")
        stored = args[self.argument : self.argument + element.size]
        return int.from_bytes(stored, "little", signed=element.is_signed) // self.divide


@dataclass(frozen=True)
class RegionEntry:
    """One entry of a regions file. With a launch's arguments, it gives a Region."""

    path: Path
    fields: Mapping[str, Any]

    def apply(self, args: bytes) -> Region:
        def resolved(value: object) -> Any:
            if isinstance(value, list):
                return [each.value(args) if isinstance(each, _FromArgument) else each for each in value]
            return value

        try:
            return Region(**{name: resolved(value) for name, value in self.fields.items()})
        except Error as error:
            raise CaptureError(f"{self.path}: {error}") from None


def read_regions(path: Path) -> dict[str, list[RegionEntry]]:
    """The rules for each kernel name or pattern."""
    kernels = read_document(path, required=["kernels"])["kernels"]
    if not isinstance(kernels, dict) or not all(isinstance(entries, list) for entries in kernels.values()):
        raise CaptureError(f'{path}: "kernels" must give a list of regions for each kernel name.')
    if len(kernels) > limits.PATTERNS:
        raise CaptureError(f"{path} names {len(kernels):,} kernels, and the limit is {limits.PATTERNS:,}.")
    if any(len(pattern) > limits.PATTERN_LENGTH and ("*" in pattern or "?" in pattern) for pattern in kernels):
        raise CaptureError(f"{path} has a pattern longer than the limit of {limits.PATTERN_LENGTH} characters.")
    return {
        kernel: [_rule(path, f"{path}, region {place} of {kernel}", entry) for place, entry in enumerate(entries, 1)]
        for kernel, entries in kernels.items()
    }


def write_regions(path: Path, kernel: str, regions: Iterable[Region]) -> None:
    entries = [{name: value for name, value in asdict(region).items() if value is not None} for region in regions]
    write_document(path, {"kernels": {kernel: entries}})


def _rule(path: Path, where: str, entry: object) -> RegionEntry:
    fields = checked_fields(
        entry, where, ("name", "argument", "dtype", "shape"), ("dims", "offset", "strides", "planes", "through")
    )
    for name in ("shape", "strides"):
        if isinstance(values := fields.get(name), list):
            fields[name] = [_from_argument(where, each) if isinstance(each, dict) else each for each in values]
    return RegionEntry(path, fields)


def _from_argument(where: str, entry: object) -> _FromArgument:
    source = _FromArgument(**checked_fields(entry, where, ["argument"], ["type", "divide"]))
    if type(source.argument) is not int or source.argument < 0:
        raise CaptureError(f'{where}: "argument" must be a byte offset, not {source.argument!r}.')
    if source.type not in _INTEGER_TYPES:
        raise CaptureError(f'{where}: "type" must be one of {", ".join(_INTEGER_TYPES)}, not {source.type!r}.')
    if type(source.divide) is not int or source.divide < 1:
        raise CaptureError(f'{where}: "divide" must be a positive whole number, not {source.divide!r}.')
    return source
