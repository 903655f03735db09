"""A folder of recorded launches."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, overload

import numpy as np

from rrlab.capture.assembly import LaunchAssembler, RegionChoice
from rrlab.capture.documents import Unrecorded, choose_defaults, read_journal
from rrlab.capture.dump import CaptureParts
from rrlab.capture.launch import Launch
from rrlab.capture.layout import Boundary, find_layout
from rrlab.capture.manifest import BrokenLaunch, Entry, Manifest, read_entries
from rrlab.display import Displayed, Summary, Table, count_text, kernel_text, list_text, shape_text, size_text
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.files import PathLike, absolute
from rrlab.model.defaults import Defaults, Opening, PtxSource, default_facts
from rrlab.model.images import Samplers, check_offsets, checked_samplers
from rrlab.model.regions import Region, RegionFinder

RegionsSource: TypeAlias = PathLike | Region | Sequence[Region] | Mapping[str, Sequence[Region]]

_MOST_NAMES_LISTED = 20


def read_capture(
    path: PathLike,
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    regions: RegionsSource | None = None,
    samplers: Samplers | None = None,
    log: PathLike | None = None,
    dump: PathLike | None = None,
    find_regions: RegionFinder | None = None,
) -> Capture:
    """As `rrlab.open_capture`, but it knows no kernel by name: `find_regions` does that."""
    path = absolute(path)
    layout = find_layout(path)
    root, samplers = layout.root, checked_samplers(samplers)
    dump_folder, log_file = _named_part(root, "dump", dump, "folder"), _named_part(root, "log", log, "file")
    named = {"ptx": ptx, "regions": regions, "log": log, "dump": dump}
    boundary = Boundary(root, filter(None, (path, dump_folder)), [name for name in named if named[name] is not None])
    boundary.check_root()
    if dump_folder:
        boundary.check(dump_folder)
    entries = read_entries(layout.launch_folders, boundary)
    if not (usable := [entry for entry in entries if isinstance(entry, Entry)]):
        reasons = [entry.reason for entry in entries[:_MOST_NAMES_LISTED] if isinstance(entry, BrokenLaunch)]
        raise CaptureError("\n  ".join([f"{path} holds no launch that can be used:", *reasons]))
    bindings = (each for entry in usable for each in entry.manifest.bindings.items())
    check_offsets(samplers, {offset for offset, binding in bindings if binding.kind == "texture"})
    parts = CaptureParts(root, dump_folder, log_file, None if layout.launch_folders == [path] else entries, boundary)
    _check_named_parts(parts, usable, dump_folder, log_file)
    defaults = choose_defaults(root, ptx, numerics, fuse)
    given = Defaults(None if ptx is None else defaults.ptx, numerics, fuse)
    chosen = RegionChoice(root, regions, list(dict.fromkeys(entry.kernel for entry in usable)))
    kept = absolute(regions) if isinstance(regions, str | os.PathLike) else regions
    defaults = replace(
        defaults, opening=Opening(path, given.ptx, numerics, fuse, kept, samplers, log_file, dump_folder)
    )
    return Capture(path, entries, LaunchAssembler(parts, defaults, given, chosen, samplers, find_regions))


class Capture(Displayed):
    """Recorded launches. `launches` has them in order, and `broken` lists the folders that cannot be used."""

    def __init__(self, path: Path, entries: Sequence[Entry | BrokenLaunch], assembler: LaunchAssembler) -> None:
        self.path = path
        self.defaults = assembler.defaults
        self.broken = tuple(entry for entry in entries if isinstance(entry, BrokenLaunch))
        self.usable_entries = [entry for entry in entries if isinstance(entry, Entry)]
        self.entries = entries
        self._assembler = assembler
        # A broken launch keeps its place here, so that it does not shift the frames after it.
        self._frames: dict[str, list[Entry | BrokenLaunch]] = defaultdict(list)
        for entry in entries:
            if entry.kernel:
                self._frames[entry.kernel].append(entry)

    @property
    def launches(self) -> Sequence[Launch]:
        return Launches(self.usable_entries, self._assembler)

    @cached_property
    def unrecorded(self) -> tuple[Unrecorded, ...]:
        """What rrlab's recorder saw and could not record: each `kernel`, with the `reason` and how many `launches`."""
        return read_journal(self._assembler.parts.root).unrecorded

    def launch(self, name: str | None = None, frame: int = 1) -> Launch:
        """The `frame`-th launch, from 1, of the kernel with this name or this unique part of a name."""
        kernel = self.kernel_named(name)
        frames = self._frames[kernel]
        if isinstance(frame, bool) or not isinstance(frame, int | np.integer) or not 1 <= frame <= len(frames):
            launches = count_text(len(frames), "launch", "launches")
            raise CaptureError(f"There is no frame {frame!r}: {kernel} has {launches}, and frames count from 1.")
        if isinstance(entry := frames[frame - 1], BrokenLaunch):
            raise CaptureError(f"Frame {frame} of {kernel} is broken: {entry.reason}")
        return self._assembler.launch(entry)

    def describe(self) -> Summary:
        by_kernel = defaultdict(list)
        for entry in self.usable_entries:
            by_kernel[entry.kernel].append(entry.manifest)
        kernels = [_kernel_row(kernel_text(kernel), manifests) for kernel, manifests in by_kernel.items()]
        launches = f"{len(self.usable_entries):,}, of {count_text(len(kernels), 'kernel')}"
        tables = [
            Table("Kernels", ("kernel", "launches", "grid", "block", "memory"), kernels),
            Table("Broken launches", ("folder", "reason"), [(each.path.name, each.reason) for each in self.broken]),
            Table("Not recorded", Unrecorded._fields, [each.abridged() for each in self.unrecorded]),
        ]
        facts = [("folder", str(self.path)), ("launches", launches), *default_facts(self.defaults)]
        return Summary("Capture", self.path.name, facts, tables, [note] if (note := why_unordered(self)) else [])

    def kernel_named(self, name: str | None) -> str:
        if not isinstance(name, str | None):
            raise Error(f"A kernel is chosen by name, not by {name!r}. To choose by position, index .launches.")
        if name is not None and name in self._frames:
            return name
        matches = [kernel for kernel in self._frames if name is None or name in kernel]
        if len(matches) == 1:
            return matches[0]
        listed = list_text(matches or self._frames, _MOST_NAMES_LISTED)
        if name is None:
            raise CaptureError(f"The capture has several kernels. Name one of: {listed}.")
        if matches:
            raise CaptureError(f"{name!r} is part of several kernels' names. Name one of: {listed}.")
        near = suggestion(name, self._frames)
        raise CaptureError(f"No kernel's name contains {name!r}.{near} The kernels are: {listed}.")


def occurrences(capture: Capture) -> list[tuple[str, int]]:
    """The kernel and the frame of each launch, in the capture's order. Broken ones count if their kernel is known."""
    counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return [(entry.kernel, next(counts[entry.kernel])) for entry in capture.entries if entry.kernel]


def launch_labels(capture: Capture) -> list[tuple[str, str, int]]:
    """The folder's name, the kernel and the frame of every launch, in order. An unknown kernel is "", in frame 0."""
    known = iter(occurrences(capture))
    return [(entry.path.name, *(next(known) if entry.kernel else ("", 0))) for entry in capture.entries]


def frame_of(launch: Launch) -> int:
    """The frame of a launch in its capture. A Launch does not keep its capture, so that is opened again."""
    if (opening := launch.defaults.opening) and launch.path:
        regions = opening.regions if isinstance(opening.regions, Path) else None
        capture = read_capture(opening.path, ptx=opening.ptx, regions=regions, log=opening.log, dump=opening.dump)
        for name, _, frame in launch_labels(capture):
            if name == launch.path.name:
                return frame
    raise CaptureError(f"This launch of {launch.kernel} is not in a capture.")


def why_unordered(capture: Capture) -> str | None:
    """Why the capture's order is not the one in which its kernels ran, or None when it is."""
    numbers = [entry.number for entry in capture.usable_entries]
    if None in numbers and len(numbers) > 1:
        return "Some launch folders have no number, so the order of the launches is unknown."
    if len(set(numbers)) < len(numbers):
        return "This recorder numbers each kernel's launches apart, so the order across kernels is unknown."
    return None


def _check_named_parts(parts: CaptureParts, entries: Sequence[Entry], dump: Path | None, log: Path | None) -> None:
    """A wrong one would otherwise look like a capture that was recorded without it."""
    if log and not any(map(parts.runs_with, entries)):
        raise CaptureError(f"{log} is not this capture's log: it tells of none of its launches. Check log= (--log).")
    if dump and not any(each.by_offset or each.notes for each in map(parts.dumped, entries)):
        raise CaptureError(
            f"{dump} holds no dump of this capture: no launch-NUMBER-KERNEL-arg... file there is of one of its "
            "launches. Check dump= (--dump)."
        )


def _named_part(root: Path, keyword: str, path: PathLike | None, kind: str) -> Path | None:
    if path is None:
        return None
    exists = os.path.isdir if kind == "folder" else os.path.isfile
    for candidate in (absolute(path), root / path):
        if exists(candidate):
            return candidate
    raise CaptureError(f"{keyword}={os.fspath(path)!r} is not a {kind}, from here or from {root}.")


class Launches(Sequence[Launch]):
    """Each is assembled when first used, as that can mean reading the dump's names and the log."""

    def __init__(self, entries: Sequence[Entry], assembler: LaunchAssembler) -> None:
        self.entries = entries
        self._assembler = assembler

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Launch]: ...
    def __getitem__(self, index: int | slice) -> Launch | Sequence[Launch]:
        if isinstance(index, slice):
            return Launches(self.entries[index], self._assembler)
        return self._assembler.launch(self.entries[index])

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        rows = [(index, entry.kernel, entry.path.name) for index, entry in enumerate(self.entries)]
        table = Table("Launches", ("index", "kernel", "folder"), rows)
        return Summary("Capture.launches", f"({len(self):,})", tables=[table]).text()


def _kernel_row(kernel: str, manifests: Sequence[Manifest]) -> tuple[object, ...]:
    grids = dict.fromkeys(shape_text(manifest.geometry[0]) for manifest in manifests)
    blocks = dict.fromkeys(shape_text(manifest.geometry[1]) for manifest in manifests)
    memory = max(manifest.memory for manifest in manifests)
    return kernel, len(manifests), list_text(grids, 2), list_text(blocks, 2), size_text(memory)
