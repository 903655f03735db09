"""A folder of recorded launches."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from rrlab.capture.assembly import assemble_launch
from rrlab.capture.defaults import Defaults, choose_defaults, own_defaults
from rrlab.capture.entries import BrokenLaunch, Entry, read_entries
from rrlab.capture.evidence import Evidence
from rrlab.capture.files import PathLike, absolute
from rrlab.capture.journal import Unrecorded, read_journal, refuse_empty_recording
from rrlab.capture.launch import Launch
from rrlab.capture.layout import find_layout
from rrlab.capture.regions import Region
from rrlab.capture.regions_file import REGIONS_FILE, RegionRule, read_regions
from rrlab.capture.samplers import Samplers, check_offsets, checked_samplers, with_samplers
from rrlab.capture.summaries import default_facts
from rrlab.display import Summary, Table, count_text, shape_text, size_text
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.ptx.module_text import PtxSource

RegionsSource: TypeAlias = PathLike | Region | Sequence[Region] | Mapping[str, Sequence[Region]]
_RegionsByPattern: TypeAlias = Mapping[str, Sequence[Region | RegionRule]]

_MOST_NAMES_LISTED = 20


def open_capture(
    path: PathLike,
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    regions: RegionsSource | None = None,
    samplers: Samplers | None = None,
    log: PathLike | None = None,
    dump: PathLike | None = None,
) -> "Capture":
    """Open a capture's root, a folder of launch folders, or one launch folder. No bulk data is read.

    `ptx`, `numerics` and `fuse` become the defaults of every later call on its launches. `regions` is a regions file,
    Regions by kernel name, or just Regions when there is one kernel. `log` and `dump` name parts that are not in their
    usual places, by a path from the current folder or from the capture's root. `samplers` sets those of textures,
    by argument offset, in every launch that has one there: {48: "linear,clamp,normalized"}.
    """
    path = absolute(path)
    refuse_empty_recording(path)
    layout = find_layout(path)
    entries = read_entries(layout.launch_folders)
    broken = [entry for entry in entries if isinstance(entry, BrokenLaunch)]
    if len(broken) == len(entries):
        reasons = [entry.reason for entry in broken[:_MOST_NAMES_LISTED]]
        raise CaptureError("\n  ".join([f"{path} holds no launch that can be used:", *reasons]))
    evidence = Evidence(
        layout.root,
        _named_part(layout.root, "dump", dump, "folder"),
        _named_part(layout.root, "log", log, "file"),
        None if layout.launch_folders == [path] else entries,
    )
    kernels = list(dict.fromkeys(entry.kernel for entry in entries if isinstance(entry, Entry)))
    defaults = choose_defaults(layout.root, ptx, numerics, fuse)
    samplers = checked_samplers(samplers)
    if samplers:
        bindings = [each for entry in entries if isinstance(entry, Entry) for each in entry.manifest.bindings.items()]
        check_offsets(samplers, {offset for offset, binding in bindings if binding.kind == "texture"})
    given = Defaults(None if ptx is None else defaults.ptx, numerics, fuse)
    chosen = _choose_regions(layout.root, regions, kernels)
    return Capture(path, entries, evidence, defaults, _Choices(given, chosen, regions is not None, samplers))


class _Choices(NamedTuple):
    given: Defaults  # by the caller
    regions: _RegionsByPattern
    regions_were_given: bool
    samplers: Samplers


class Capture:
    """Recorded launches. `launches` has them in order, and `broken` lists the folders that cannot be used."""

    def __init__(
        self,
        path: Path,
        entries: Sequence[Entry | BrokenLaunch],
        evidence: Evidence,
        defaults: Defaults,
        choices: _Choices,
    ) -> None:
        self.path = path
        self.defaults = defaults
        self.broken = tuple(entry for entry in entries if isinstance(entry, BrokenLaunch))
        self._usable = [entry for entry in entries if isinstance(entry, Entry)]
        self._entries = entries
        self._evidence = evidence
        self._choices = choices
        self._assembled: dict[Path, Launch] = {}
        # A broken launch keeps its place here, so that it does not shift the frames after it.
        self._frames: dict[str, list[Entry | BrokenLaunch]] = defaultdict(list)
        for entry in entries:
            if entry.kernel:
                self._frames[entry.kernel].append(entry)

    @property
    def launches(self) -> Sequence[Launch]:
        return _Launches(self._usable, self._assemble)

    @cached_property
    def unrecorded(self) -> tuple[Unrecorded, ...]:
        """What rrlab's recorder saw and could not record: each `kernel`, with the `reason` and how many `launches`."""
        return read_journal(self._evidence.root).unrecorded

    def launch(self, name: str | None = None, frame: int = 1) -> Launch:
        """The `frame`-th launch, from 1, of the kernel with this name or this unique part of a name."""
        kernel = self._kernel_named(name)
        frames = self._frames[kernel]
        if isinstance(frame, bool) or not isinstance(frame, int | np.integer) or not 1 <= frame <= len(frames):
            launches = count_text(len(frames), "launch", "launches")
            raise CaptureError(f"There is no frame {frame!r}: {kernel} has {launches}, and frames count from 1.")
        if isinstance(entry := frames[frame - 1], BrokenLaunch):
            raise CaptureError(f"Frame {frame} of {kernel} is broken: {entry.reason}")
        return self._assemble(entry)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _kernel_named(self, name: str | None) -> str:
        if not isinstance(name, str | None):
            raise Error(f"A kernel is chosen by name, not by {name!r}. To choose by position, index .launches.")
        if name is not None and name in self._frames:
            return name
        matches = [kernel for kernel in self._frames if name is None or name in kernel]
        if len(matches) == 1:
            return matches[0]
        if name is None:
            raise CaptureError(f"The capture has several kernels. Name one of: {_listed(matches)}.")
        if matches:
            raise CaptureError(f"{name!r} is part of several kernels' names. Name one of: {_listed(matches)}.")
        near = suggestion(name, self._frames)
        raise CaptureError(f"No kernel's name contains {name!r}.{near} The kernels are: {_listed(self._frames)}.")

    def _assemble(self, entry: Entry) -> Launch:
        if entry.path not in self._assembled:
            given, rules, regions_were_given, samplers = self._choices
            if not regions_were_given and os.path.exists(entry.path / REGIONS_FILE):
                rules = read_regions(entry.path / REGIONS_FILE)
            regions = [region for pattern in rules if _matches(entry.kernel, pattern) for region in rules[pattern]]
            launch = assemble_launch(entry, self._evidence, own_defaults(entry.path, given, self.defaults), regions)
            self._assembled[entry.path] = replace(launch, images=with_samplers(launch.images, samplers))
        return self._assembled[entry.path]

    def _summary(self) -> Summary:
        kernels = [
            _kernel_row(kernel, usable)
            for kernel, frames in self._frames.items()
            if (usable := [entry for entry in frames if isinstance(entry, Entry)])
        ]
        launches = f"{len(self._usable):,}, of {count_text(len(kernels), 'kernel')}"
        tables = [
            Table("Kernels", ("kernel", "launches", "grid", "block", "memory"), kernels),
            Table("Broken launches", ("folder", "reason"), [(each.path.name, each.reason) for each in self.broken]),
            Table("Not recorded", Unrecorded._fields, [each.abridged() for each in self.unrecorded]),
        ]
        notes = [reason] if (reason := why_unordered(self)) else []
        facts = [("folder", str(self.path)), ("launches", launches), *default_facts(self.defaults)]
        return Summary("Capture", self.path.name, facts, tables, notes)


def occurrences(capture: Capture) -> list[tuple[str, int]]:
    """The kernel and the frame of each launch, in the capture's order. Broken ones count if their kernel is known."""
    counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return [(entry.kernel, next(counts[entry.kernel])) for entry in capture._entries if entry.kernel]


def launch_labels(capture: Capture) -> list[tuple[str, str, int]]:
    """The folder's name, the kernel and the frame of every launch, in order. An unknown kernel is "", in frame 0."""
    known = iter(occurrences(capture))
    return [(entry.path.name, *(next(known) if entry.kernel else ("", 0))) for entry in capture._entries]


def why_unordered(capture: Capture) -> str | None:
    """Why the capture's order is not the one in which its kernels ran, or None when it is."""
    numbers = [entry.number for entry in capture._usable]
    if None in numbers and len(numbers) > 1:
        return "Some launch folders have no number, so the order of the launches is unknown."
    if len(set(numbers)) < len(numbers):
        return "This recorder numbers each kernel's launches apart, so the order across kernels is unknown."
    return None


class _Launches(Sequence[Launch]):
    """Launches that are assembled when first used, as that can mean reading the dump's names and the log."""

    def __init__(self, entries: Sequence[Entry], assemble: Callable[[Entry], Launch]) -> None:
        self._entries = entries
        self._assemble = assemble

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Launch]: ...
    def __getitem__(self, index: int | slice) -> Launch | Sequence[Launch]:
        if isinstance(index, slice):
            return _Launches(self._entries[index], self._assemble)
        return self._assemble(self._entries[index])

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        rows = [(index, entry.kernel, entry.path.name) for index, entry in enumerate(self._entries)]
        table = Table("Launches", ("index", "kernel", "folder"), rows)
        return Summary("Capture.launches", f"({len(self):,})", tables=[table]).text()


def _kernel_row(kernel: str, entries: Sequence[Entry]) -> tuple[object, ...]:
    grids = dict.fromkeys(shape_text(entry.manifest.geometry[0]) for entry in entries)
    blocks = dict.fromkeys(shape_text(entry.manifest.geometry[1]) for entry in entries)
    memory = max(sum(extent.size for extent in entry.manifest.allocations.values()) for entry in entries)
    return kernel, len(entries), _listed(grids, 2), _listed(blocks, 2), size_text(memory)


def _listed(names: Iterable[str], most: int = _MOST_NAMES_LISTED) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _named_part(root: Path, keyword: str, path: PathLike | None, kind: str) -> Path | None:
    if path is None:
        return None
    exists = os.path.isdir if kind == "folder" else os.path.isfile
    for candidate in (absolute(path), root / path):
        if exists(candidate):
            return candidate
    raise CaptureError(f"{keyword}={os.fspath(path)!r} is not a {kind}, from here or from {root}.")


def _matches(kernel: str, pattern: str) -> bool:
    return kernel == pattern or fnmatchcase(kernel, pattern)


def _choose_regions(root: Path, given: RegionsSource | None, kernels: Sequence[str]) -> _RegionsByPattern:
    if given is None:
        return read_regions(root / REGIONS_FILE) if os.path.exists(root / REGIONS_FILE) else {}
    regions = read_regions(absolute(given)) if isinstance(given, str | os.PathLike) else _by_pattern(given, kernels)
    if regions and not any(_matches(kernel, pattern) for kernel in kernels for pattern in regions):
        raise CaptureError(
            f"The regions are for {_listed(regions)}, but the capture's kernels are: {_listed(kernels)}. "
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
