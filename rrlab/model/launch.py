"""A kernel call, with its memory before the call.

As in pathlib, the pure class knows no file format. `rrlab.Launch` adds what does, and is what users get.
"""

from __future__ import annotations

import itertools
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rrlab.display import Displayed, Summary, shape_text, size_text
from rrlab.errors import Error
from rrlab.executors import Inputs
from rrlab.model import limits
from rrlab.model.arguments import as_buffer, base_after, by_value, check_are_dicts, checked_array, is_array, revised
from rrlab.model.contents import Bytes, Contents, InFile, InMemory, bytes_of
from rrlab.model.defaults import Defaults, default_facts
from rrlab.model.descriptors import mapped_regions
from rrlab.model.images import Image
from rrlab.model.memory import (
    Allocation,
    Dim3,
    Lookup,
    Pointer,
    allocation_at,
    checked_cluster,
    checked_geometry,
    pointer_to,
    word_at,
)
from rrlab.model.regions import Placement, Region, RegionFinder, RegionRule
from rrlab.model.views import launch_tables, view

if TYPE_CHECKING:
    import xarray as xr


_PLAUSIBLE_REACH = 1 << 32  # how far a kernel may be thought to index from one of its pointers


@dataclass(frozen=True)
class Recording:
    """The files that hold the memory after a launch."""

    buffers: Mapping[int, Contents] = field(default_factory=dict)
    surfaces: Mapping[int, Contents] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class LostRecording:
    """A recording that should be there, and of which no file can be used."""

    cause: str

    def __str__(self) -> str:
        return self.cause


class PortCode(Protocol):
    """Code as its front end holds it. What runs it lies above this layer."""

    @property
    def name(self) -> str:
        """Of its file."""

    @property
    def noun(self) -> str:
        """What it is, such as "shader"."""

    @property
    def data(self) -> bytes:
        """The file's."""


@dataclass(frozen=True, eq=False, repr=False)
class PureLaunch(Displayed):
    """A kernel call with its memory before the call. It holds paths and sizes, and reads data only on request."""

    kernel: str
    grid: Dim3
    block: Dim3
    shared: int  # bytes of dynamic shared memory
    args: bytes
    allocations: Mapping[int, Allocation]  # by id
    pointers: Mapping[int, Pointer]  # by argument offset
    images: Mapping[int, Image] = field(default_factory=dict)  # by argument offset
    defaults: Defaults = field(default_factory=Defaults)
    path: Path | None = None  # of the launch folder
    notes: tuple[str, ...] = ()
    original: Self | None = None  # of a port: the launch whose memory it runs on
    code: PortCode | None = None  # of a port that is not PTX
    declared_regions: tuple[Region | RegionRule, ...] = ()
    # A str says why there never was one.
    recording: Recording | LostRecording | str = "It was made from arrays. Use rrlab.replay to compute one."
    lost_pointers: Mapping[int, Pointer] = field(default_factory=dict)  # into allocations that were not captured
    possible_handles: frozenset[int] = frozenset()  # offsets of pointers that may be handles, and no tensors
    capture_folders: tuple[Path, ...] = ()
    find_regions: RegionFinder | None = None  # asked when none are declared
    cluster: Dim3 | None = None  # in blocks. None leaves it to the kernel, whose code may require one
    code_folder: Path | None = None  # of code that was given as a file, where its source may lie too

    def __post_init__(self) -> None:
        vars(self).update(
            allocations=Lookup("allocation", dict(self.allocations)),
            pointers=Lookup("pointer at argument offset", dict(self.pointers)),
            images=Lookup("texture or surface at argument offset", dict(self.images)),
        )

    @cached_property
    def regions(self) -> Mapping[str, Region]:
        """The tensors that are known, by name. Each is checked to fit in its allocation."""
        return self._regions(searches_memory=True)

    def _regions(self, searches_memory: bool) -> Mapping[str, Region]:
        sources: Sequence[Region | RegionRule] = self.declared_regions
        if not sources and self.find_regions:
            sources = self.find_regions((self.original or self).kernel, self.args)
        regions: dict[str, Region] = {}
        absent = {}
        for source in sources:
            region = source if isinstance(source, Region) else source.apply(self.args)
            is_null = self.args[region.argument : region.argument + 8] == bytes(8)
            if region.name in regions:
                raise Error(f"{self.kernel} has two regions named {region.name!r}.")
            if is_null or region.argument in self.lost_pointers:
                fault = "is null" if is_null else "points to memory that was not captured"
                absent[region.name] = f"Region {region.name!r} is not in this launch: its argument {fault}."
            else:
                regions[region.name] = region.place(self).region
        for region in mapped_regions(self, self.args, list(regions.values()), searches_memory):
            regions.setdefault(region.name, region)
        return Lookup("region", regions, absent)

    @property
    def has_recording(self) -> bool:
        return isinstance(self.recording, Recording)

    @property
    def expects_recording(self) -> bool:
        """Whether it has a recording, or should have one and has lost it."""
        return isinstance(self.recording, Recording | LostRecording)

    def view(
        self,
        what: str | int | Region,
        dtype: DTypeLike | None = None,
        shape: int | Sequence[int] | None = None,
        dims: Sequence[str] | None = None,
    ) -> xr.DataArray:
        """The values before the launch of a region, or of the image or the memory at an argument offset.

        Memory needs a `dtype`. One entry of `shape` may be -1, for as many as fit in the allocation.
        """
        return view(self, None, what, dtype, shape, dims)

    def replace(
        self,
        regions: Mapping[str, ArrayLike] | None = None,
        *,
        args: Mapping[int, object] | None = None,
        buffers: Mapping[int, ArrayLike] | None = None,
        grid: int | Sequence[int] | None = None,
        block: int | Sequence[int] | None = None,
        shared: int | None = None,
        cluster: int | Sequence[int] | None = None,
    ) -> Self:
        """A copy with other values in some regions (by name), other arguments or another geometry.

        `args` has values as in `from_arrays`, by byte offset. `buffers` has the bytes of whole allocations, by id.
        Regions are filled last, so their shapes follow new arguments. Any change drops the recording.
        A port keeps its code, and its original gets the same memory and arguments. Its geometry is its own.
        """
        check_are_dicts(regions=regions, args=args, buffers=buffers)
        old = self.grid, self.block, self.shared
        new = checked_geometry(
            *(was if now is None else now for was, now in zip(old, (grid, block, shared), strict=True))
        )
        moved = self if new == old else replace(self, grid=new[0], block=new[1], shared=new[2])
        if checked_cluster(cluster) not in (None, self.cluster):
            moved = replace(moved, cluster=checked_cluster(cluster))
        launch = _with_arguments(moved, args or {})
        if self.code and launch.args != self.args:
            raise Error(f"{self.code.name} is bound to these arguments. Change the original, and open the port again.")
        for allocation, data in (buffers or {}).items():
            launch = _with_buffer(launch, allocation, data)
        for name, values in (regions or {}).items():
            launch = _with_region(launch, name, values)
        if launch is self:
            return self
        if (original := self.original) is None:
            return _changed(launch)
        if launch is not moved:
            original = _with_memory_of(original, launch)
        return replace(_changed(launch), original=original, recording=original.recording)

    def describe(self) -> Summary:
        problems = recording_problems(self)
        notes = [*self.notes, *(problem for each in self.allocations.values() if (problem := each.problem)), *problems]
        try:
            regions = list(self._regions(searches_memory=False).values())  # printing opens no allocation
        except Error as error:
            regions = []
            notes.append(str(error))
        facts = [
            ("grid", f"{shape_text(self.grid)} blocks of {shape_text(self.block)} threads"),
            *([("cluster", f"{shape_text(self.cluster)} blocks")] if self.cluster else []),
            *([("shared", f"{size_text(self.shared)} dynamic")] if self.shared else []),
            ("args", size_text(len(self.args))),
            ("recorded", _recorded_text(self, problems)),
            *([("code", self.code.name)] if self.code else []),
            *default_facts(self.defaults),
            *([("folder", str(self.path))] if self.path else []),
        ]
        title = f"{self.kernel}, a port of {self.original.kernel}" if self.original else self.kernel
        return Summary("Launch", title, facts, launch_tables(self, regions), notes)


AnyLaunch = TypeVar("AnyLaunch", bound=PureLaunch)


def has_code(launch: PureLaunch) -> bool:
    """Whether there is something to replay."""
    return launch.code is not None or launch.defaults.ptx is not None


def explain_address(launch: PureLaunch, address: int) -> str | None:
    """A sentence on why the capture lacks the memory at a device address, or None when it gives no hint."""
    if around := allocation_at(address, launch.allocations.values()):
        problem = around.problem
        return problem and f"The address is in alloc {around.id}, but {problem}"
    # Of everything that starts below the address, only the nearest can contain it.
    starts: dict[int, str | None] = {}
    for offset in range(0, len(launch.args) - 7, 8):
        word = word_at(launch.args, offset)
        if offset in launch.lost_pointers:
            lost = launch.lost_pointers[offset]
            starts[word - lost.delta] = (
                f"The argument at offset {offset} points into alloc {lost.allocation} at {word - lost.delta:#x}, "
                "which the recorder failed to copy from the device."
            )
        elif launch.capture_folders and word >= _PLAUSIBLE_REACH and offset not in launch.pointers:
            starts[word] = (
                f"The argument at offset {offset} holds {word:#x}, but the capture has no memory for it. The bridge "
                "leaves out what it did not see allocated, and every allocation after the 64th."
            )
    starts.update({allocation.base: None for allocation in launch.allocations.values()})
    below = [start for start in starts if 0 <= address - start < _PLAUSIBLE_REACH]
    if below and (cause := starts[max(below)]):
        return cause
    parts = (each for each in launch.allocations.values() if each.is_part)
    return next((why_partial(each) for each in parts if abs(address - each.base) < _PLAUSIBLE_REACH), None)


def unused_id(launch: PureLaunch) -> int:
    """For one more allocation. Those that were not captured keep theirs."""
    return max([*launch.allocations, *(lost.allocation for lost in launch.lost_pointers.values())], default=-1) + 1


def why_partial(allocation: Allocation) -> str:
    return (
        f"Alloc {allocation.id} is only a part of an allocation that was too large to record. "
        "Record again with a larger max_bytes (--max-size)."
    )


def launch_inputs(launch: PureLaunch, *, recording: bool = False) -> Inputs:
    """Of its memory before the launch, and perhaps after it. The rest of a Launch is small, and travels with it."""
    contents = [each.contents for each in launch.allocations.values()]
    contents += [each.contents for each in launch.images.values()]
    if recording and isinstance(recorded := launch.recording, Recording):
        contents += [*recorded.buffers.values(), *recorded.surfaces.values()]
    return Inputs.of(each.path for each in contents if isinstance(each, InFile))


def recording_problems(launch: PureLaunch) -> list[str]:
    """What is missing or unfit in a recording that the launch should have."""
    if isinstance(recording := launch.recording, Recording):
        contents = (*recording.buffers.values(), *recording.surfaces.values())
        return [f"In the recording: {problem}" for each in contents if (problem := each.problem())]
    return [f"The recording is lost: {recording}"] if launch.expects_recording else []


def _recorded_text(launch: PureLaunch, problems: Sequence[str]) -> str:
    if launch.has_recording:
        extent = "in part" if problems else "yes"
        return f"{extent}, by the original" if launch.original else extent
    return "lost" if problems else "no"


def checked_name(name: object) -> str:
    """A kernel's or a variable's name. Those of PTX are ASCII, and this one goes into messages, tables and logs."""
    if not isinstance(name, str) or len(name) > limits.NAME_LENGTH or not re.fullmatch("[!-~]+", name):
        raise Error(
            f"{reprlib.repr(name)} is not the name of a kernel or a variable: one word of up to "
            f"{limits.NAME_LENGTH:,} printable ASCII characters."
        )
    return name


@dataclass(frozen=True, eq=False)
class _Patched(Contents):
    """Other contents with new values in one region. A chain of layers then holds its tensors, and not their arenas."""

    original: Contents
    placement: Placement
    stored: NDArray[Any] = field(repr=False)

    def problem(self) -> str | None:
        return self.original.problem()

    def piece(self, start: int, most: int) -> bytes:
        is_apart = start + most <= self.placement.start or start >= self.placement.stop
        return self.original.piece(start, most) if is_apart else super().piece(start, most)

    def private_copy(self) -> Bytes:
        data = self.original.private_copy()
        self.placement.write(data, self.stored)
        return data


def _changed(launch: AnyLaunch) -> AnyLaunch:
    notes = (*launch.notes, f"This is a changed copy of {launch.path}.") if launch.path else launch.notes
    return replace(launch, path=None, notes=notes, recording="It was changed. Use rrlab.replay to compute one.")


def _with_memory_of(original: AnyLaunch, port: AnyLaunch) -> AnyLaunch:
    """A port's arguments may run on after the original's, and a shader may have memory of its own."""
    args = port.args[: len(original.args)]
    own = {key for key in port.allocations if port.code and key not in original.allocations}
    return _changed(
        _reclassified(original, args, {key: each for key, each in port.allocations.items() if key not in own})
    )


def _with_arguments(launch: AnyLaunch, values: Mapping[int, object]) -> AnyLaunch:
    """The launch with values at offsets of its argument block. An array becomes a new allocation."""
    args, allocations, ids = bytearray(launch.args), dict(launch.allocations), itertools.count(unused_id(launch))
    for offset, value in values.items():
        if isinstance(offset, bool) or not isinstance(offset, int | np.integer):
            raise Error(f"args= takes values by their byte offset in the argument block, not by {offset!r}.")
        if is_array(value):
            key, contents = next(ids), bytes_of(checked_array(offset, value).ravel("K")).copy()
            allocations[key] = Allocation(key, base_after(allocations.values()), contents.size, InMemory(contents))
            data, alignment = by_value(offset, np.uint64(allocations[key].base))
        else:
            data, alignment = by_value(offset, value)
        if not 0 <= offset <= len(args) - len(data):
            raise Error(f"args[{offset}] has {len(data)} bytes, which do not fit in {len(args)} bytes of arguments.")
        if offset % alignment and not isinstance(value, bytes | bytearray):
            raise Error(f"args[{offset}] needs an offset that is a multiple of {alignment}. The keys are byte offsets.")
        args[offset : offset + len(data)] = data
    return launch if args == launch.args else _reclassified(launch, bytes(args), allocations)


def _with_buffer(launch: AnyLaunch, allocation: int, data: ArrayLike) -> AnyLaunch:
    old = launch.allocations[allocation]
    new = as_buffer(old, data)
    if not old.problem and np.array_equal(new, old.read()):
        return launch
    return _with_contents(launch, old, InMemory(new.copy()))


def _with_region(launch: AnyLaunch, name: str, values: ArrayLike) -> AnyLaunch:
    placement = launch.regions[name].place(launch)
    allocation = launch.allocations[placement.allocation]
    old = placement.read(allocation.read())
    notes = list(launch.notes)
    new = revised(old, values, placement.region.format, placement.region.dims, f"Region {name!r}", notes)
    if np.array_equal(bytes_of(new), bytes_of(old)):
        return launch
    launch = replace(launch, notes=tuple(notes))
    return _with_contents(launch, allocation, _Patched(allocation.contents, placement, new))


def _with_contents(launch: AnyLaunch, allocation: Allocation, contents: Contents) -> AnyLaunch:
    return replace(launch, allocations={**launch.allocations, allocation.id: replace(allocation, contents=contents)})


def _reclassified(launch: AnyLaunch, args: bytes, allocations: Mapping[int, Allocation]) -> AnyLaunch:
    """A word that has changed is a pointer or a handle if its value is one, which is how the recorders decide."""
    pointers, images, lost = dict(launch.pointers), dict(launch.images), dict(launch.lost_pointers)
    by_handle = {image.handle: image for image in launch.images.values()}
    for offset in range(0, len(args) - 7, 8):
        if (word := word_at(args, offset)) == word_at(launch.args, offset):
            continue
        for table in (pointers, images, lost):
            table.pop(offset, None)
        if word in by_handle:
            images[offset] = by_handle[word]
        if pointer := pointer_to(word, allocations.values()):
            pointers[offset] = pointer
    pointers, images = dict(sorted(pointers.items())), dict(sorted(images.items()))
    return replace(launch, args=args, allocations=allocations, pointers=pointers, images=images, lost_pointers=lost)
