"""The regions file: the tensors of each kernel, with sizes that may be read from a launch's arguments."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rrlab.capture import limits
from rrlab.capture.documents import checked_fields, read_document, write_document
from rrlab.capture.regions import Region
from rrlab.errors import CaptureError, Error
from rrlab.numerics.formats import FORMATS

REGIONS_FILE = "regions.json"

_INTEGER_TYPES = [name for name, each in FORMATS.items() if not each.is_float]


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
class RegionRule:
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


def read_regions(path: Path) -> dict[str, list[RegionRule]]:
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


def _rule(path: Path, where: str, entry: object) -> RegionRule:
    fields = checked_fields(
        entry, where, ("name", "argument", "dtype", "shape"), ("dims", "offset", "strides", "planes")
    )
    for name in ("shape", "strides"):
        if isinstance(values := fields.get(name), list):
            fields[name] = [_from_argument(where, each) if isinstance(each, dict) else each for each in values]
    return RegionRule(path, fields)


def _from_argument(where: str, entry: object) -> _FromArgument:
    source = _FromArgument(**checked_fields(entry, where, ["argument"], ["type", "divide"]))
    if type(source.argument) is not int or source.argument < 0:
        raise CaptureError(f'{where}: "argument" must be a byte offset, not {source.argument!r}.')
    if source.type not in _INTEGER_TYPES:
        raise CaptureError(f'{where}: "type" must be one of {", ".join(_INTEGER_TYPES)}, not {source.type!r}.')
    if type(source.divide) is not int or source.divide < 1:
        raise CaptureError(f'{where}: "divide" must be a positive whole number, not {source.divide!r}.')
    return source
