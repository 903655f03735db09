"""A kernel call, with its memory before the call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from rrlab.capture.contents import Contents
from rrlab.capture.defaults import Defaults, resolve_ptx
from rrlab.capture.editing import with_arguments, with_buffer, with_region
from rrlab.capture.files import PathLike, absolute
from rrlab.capture.geometry import Dim3, checked_geometry
from rrlab.capture.images import Image
from rrlab.capture.layer_regions import known_regions
from rrlab.capture.layout import refuse_inside_capture
from rrlab.capture.lookup import Lookup
from rrlab.capture.manifest import checked_name
from rrlab.capture.memory import Allocation, Pointer, word_at
from rrlab.capture.packing import pack_arguments
from rrlab.capture.regions import Region
from rrlab.capture.regions_file import RegionRule
from rrlab.capture.result import Result, stored_result
from rrlab.capture.saving import save_launch
from rrlab.capture.storing import check_are_dicts
from rrlab.capture.summaries import summarise_launch
from rrlab.capture.views import view
from rrlab.errors import CaptureError, Error
from rrlab.languages.ptx.module_text import PtxSource

if TYPE_CHECKING:
    import xarray as xr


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


@dataclass(frozen=True, eq=False, repr=False)
class Launch:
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
    original: Launch | None = None  # of a port: the launch whose memory it runs on
    _regions: tuple[Region | RegionRule, ...] = ()
    # A str says why there never was one.
    _recording: Recording | LostRecording | str = "It was made from arrays. Use rrlab.replay to compute one."
    lost_pointers: Mapping[int, Pointer] = field(default_factory=dict)  # into allocations that were not captured
    _possible_handles: frozenset[int] = frozenset()  # offsets of pointers that may be handles, and no tensors
    capture_folders: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            allocations=Lookup("allocation", dict(self.allocations)),
            pointers=Lookup("pointer at argument offset", dict(self.pointers)),
            images=Lookup("texture or surface at argument offset", dict(self.images)),
        )

    @classmethod
    def from_arrays(
        cls,
        ptx: PtxSource | None,
        kernel: str,
        args: Sequence[object],
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
    ) -> Launch:
        """A launch of `kernel` with one value for each of its parameters.

        An array is copied and passed as a pointer, and becomes a region named `arg0`, `arg1`... after its position.
        NumPy scalars, structured scalars and bytes are passed by value. None is a null pointer or handle.
        A `Texture` or a `Surface` is copied and passed as a handle.
        """
        packed = pack_arguments(args)
        return cls(
            checked_name(kernel),
            *checked_geometry(grid, block, shared),
            bytes(packed.block),
            packed.allocations,
            packed.pointers,
            packed.images,
            defaults=Defaults(None if ptx is None else resolve_ptx(ptx)),
            _regions=tuple(packed.regions),
        )

    @cached_property
    def regions(self) -> Mapping[str, Region]:
        """The tensors that are known, by name. Each is checked to fit in its allocation."""
        if self.original:
            return self.original.regions
        regions: dict[str, Region] = {}
        absent = {}
        for source in self._regions or known_regions(self.kernel, self.args):
            region = source if isinstance(source, Region) else source.apply(self.args)
            is_null = self.args[region.argument : region.argument + 8] == bytes(8)
            if region.name in regions:
                raise Error(f"{self.kernel} has two regions named {region.name!r}.")
            if is_null or region.argument in self.lost_pointers:
                fault = "is null" if is_null else "points to memory that was not captured"
                absent[region.name] = f"Region {region.name!r} is not in this launch: its argument {fault}."
            else:
                regions[region.name] = region.place(self).region
        return Lookup("region", regions, absent)

    @property
    def has_recording(self) -> bool:
        return isinstance(self._recording, Recording)

    @property
    def expects_recording(self) -> bool:
        """Whether it has a recording, or should have one and has lost it."""
        return isinstance(self._recording, Recording | LostRecording)

    @property
    def recorded(self) -> Result:
        """The memory after the launch, as the capture holds it."""
        if self.original:
            return self.original.recorded
        if not isinstance(recording := self._recording, Recording):
            raise CaptureError(f"This launch of {self.kernel} has no recorded result. {recording}")
        notes = [*recording.notes, *([f"Recorded on {device}."] if (device := self.defaults.device) else [])]
        return stored_result(self, recording.buffers, recording.surfaces, "recording", notes)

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
    ) -> Launch:
        """A copy with other values in some regions (by name), other arguments or another geometry.

        `args` has values as in `from_arrays`, by byte offset. `buffers` has the bytes of whole allocations, by id.
        Regions are filled last, so their shapes follow new arguments. Any change drops the recording.
        """
        check_are_dicts(regions=regions, args=args, buffers=buffers)
        old = self.grid, self.block, self.shared
        new = checked_geometry(
            *(was if now is None else now for was, now in zip(old, (grid, block, shared), strict=True))
        )
        launch = self if new == old else replace(self, grid=new[0], block=new[1], shared=new[2])
        launch = with_arguments(launch, args or {})
        for allocation, data in (buffers or {}).items():
            launch = with_buffer(launch, allocation, data)
        for name, values in (regions or {}).items():
            launch = with_region(launch, name, values)
        if launch is self:
            return self
        notes = (*launch.notes, f"This is a changed copy of {self.path}.") if self.path else launch.notes
        return replace(launch, path=None, notes=notes, _recording="It was changed. Use rrlab.replay to compute one.")

    def save(self, folder: PathLike, recorded: Result | None = None) -> Path:
        """Write a capture of this launch to a new or empty folder. `recorded` takes the place of its own recording."""
        if not isinstance(recorded, Result | None):
            raise Error(f"recorded= takes a Result, such as one from rrlab.replay, not a {type(recorded).__name__}.")
        return save_launch(self, folder, self.recorded if recorded is None and self.has_recording else recorded)

    def __repr__(self) -> str:
        return summarise_launch(self).text()

    def _repr_html_(self) -> str:
        return summarise_launch(self).html()


def check_is_launch(given: object) -> None:
    if not isinstance(given, Launch):
        raise Error(f"This takes a Launch first, such as capture.launches[0], not a {type(given).__name__}.")


def refuse_inside_its_capture(launch: Launch, path: PathLike) -> None:
    """Stop a write to the capture that the launch came from, or to the parts of any other."""
    refuse_inside_capture(absolute(path), launch.capture_folders)


_PLAUSIBLE_REACH = 1 << 32  # how far a kernel may be thought to index from one of its pointers


def explain_address(launch: Launch, address: int) -> str | None:
    """A sentence on why the capture lacks the memory at a device address, or None when it gives no hint."""
    for allocation in launch.allocations.values():
        if 0 <= address - allocation.base < allocation.size:
            problem = allocation.problem
            return problem and f"The address is in alloc {allocation.id}, but {problem}"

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
    return starts[max(below)] if below else None
