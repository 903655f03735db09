"""Which regions a launch gets: the caller's, or else those of its own folder, or else the capture's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from rrlab.capture import limits
from rrlab.capture.entries import Entry
from rrlab.capture.files import absolute
from rrlab.capture.layout import LAUNCH_FOLDER_NAME, REPLAY_FOLDER, file_stem, launch_folders_in
from rrlab.capture.regions import Region
from rrlab.capture.regions_file import REGIONS_FILE, RegionRule, read_regions
from rrlab.display import list_text
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.progress import announce
from rrlab.text import printable_line

_ByPattern: TypeAlias = Mapping[str, Sequence[Region | RegionRule]]


class RegionChoice:
    def __init__(self, root: Path, given: object, kernels: Sequence[str]) -> None:
        self._were_given = given is not None
        self._rules = _given(given, kernels) if self._were_given else _stored(root, {})
        self._notes = _unmatched_notes(_for_no_other_launch(self._rules, kernels, root), kernels)
        for note in self._notes:
            announce(note)

    def notes(self, entry: Entry) -> list[str]:
        """On keys that match no kernel. They are no error, as one file may serve several captures."""
        own = {} if self._were_given else _stored(entry.path, {})
        return _unmatched_notes(_unmatched(own, [entry.kernel]), [entry.kernel]) if own else self._notes

    def of(self, entry: Entry) -> list[Region | RegionRule]:
        rules = self._rules if self._were_given else _stored(entry.path, self._rules)
        regions = [region for pattern in rules if _matches(entry.kernel, pattern) for region in rules[pattern]]
        if len(regions) > limits.REGIONS:
            raise CaptureError(f"{entry.path} has {len(regions):,} regions, and the limit is {limits.REGIONS:,}.")
        return regions


def _matches(kernel: str, pattern: str) -> bool:
    return kernel == pattern or (len(pattern) <= limits.PATTERN_LENGTH and fnmatchcase(kernel, pattern))


def _unmatched(patterns: Iterable[str], kernels: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(_matches(kernel, pattern) for kernel in kernels)]


def _for_no_other_launch(patterns: Iterable[str], kernels: Sequence[str], root: Path) -> list[str]:
    """The patterns that match neither these kernels nor a launch of the capture that is broken or was not opened."""
    if not (unmatched := _unmatched(patterns, kernels)):
        return []
    names = (LAUNCH_FOLDER_NAME.fullmatch(folder.name) for folder in launch_folders_in(root / REPLAY_FOLDER))
    others = {name[2] for name in names if name} - set(map(file_stem, kernels))
    return [pattern for pattern in _unmatched(unmatched, list(others)) if file_stem(pattern) not in others]


def _unmatched_notes(patterns: Sequence[str], kernels: Sequence[str]) -> list[str]:
    if not patterns:
        return []
    listed, near = list_text([repr(pattern) for pattern in patterns]), suggestion(patterns[0], kernels)
    return [printable_line(f"The regions for {listed} are not used: no kernel here has such a name.{near}")]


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
