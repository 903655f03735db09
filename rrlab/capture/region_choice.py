"""Which regions a launch gets: the caller's, or else those of its own folder, or else the capture's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from rrlab.capture import limits
from rrlab.capture.entries import Entry
from rrlab.capture.files import absolute
from rrlab.capture.regions import Region
from rrlab.capture.regions_file import REGIONS_FILE, RegionRule, read_regions
from rrlab.display import list_text
from rrlab.errors import CaptureError, Error

_ByPattern: TypeAlias = Mapping[str, Sequence[Region | RegionRule]]


class RegionChoice:
    def __init__(self, root: Path, given: object, kernels: Sequence[str]) -> None:
        self._were_given = given is not None
        self._rules = _given(given, kernels) if self._were_given else _stored(root, {})

    def of(self, entry: Entry) -> list[Region | RegionRule]:
        rules = self._rules if self._were_given else _stored(entry.path, self._rules)
        regions = [region for pattern in rules if _matches(entry.kernel, pattern) for region in rules[pattern]]
        if len(regions) > limits.REGIONS:
            raise CaptureError(f"{entry.path} has {len(regions):,} regions, and the limit is {limits.REGIONS:,}.")
        return regions


def _matches(kernel: str, pattern: str) -> bool:
    return kernel == pattern or (len(pattern) <= limits.PATTERN_LENGTH and fnmatchcase(kernel, pattern))


def _stored(folder: Path, otherwise: _ByPattern) -> _ByPattern:
    return read_regions(folder / REGIONS_FILE) if os.path.exists(folder / REGIONS_FILE) else otherwise


def _given(given: object, kernels: Sequence[str]) -> _ByPattern:
    regions = read_regions(absolute(given)) if isinstance(given, str | os.PathLike) else _by_pattern(given, kernels)
    if regions and not any(_matches(kernel, pattern) for kernel in kernels for pattern in regions):
        raise CaptureError(
            f"The regions are for {list_text(regions)}, but the capture's kernels are: {list_text(kernels)}. "
            "Give a whole name, or a pattern such as *enc1*."
        )
    return regions


def _by_pattern(given: Any, kernels: Sequence[str]) -> dict[str, list[Region]]:
    if not isinstance(given, Mapping):
        if len(kernels) > 1:
            raise Error("The capture has several kernels. Say which has these regions: regions={KERNEL: [...]}.")
        given = {"*": given}
    regions = {pattern: list(each) if isinstance(each, Iterable) else [each] for pattern, each in given.items()}
    for pattern, group in regions.items():
        if not isinstance(pattern, str) or not all(isinstance(region, Region) for region in group):
            raise Error("regions= takes the path of a regions file, Region objects, or those by kernel name.")
    return regions
