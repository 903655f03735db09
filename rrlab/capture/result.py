"""The memory after a launch, whoever made it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rrlab.capture.calls import remembered
from rrlab.capture.contents import Absent, Contents, InFile, kept
from rrlab.capture.files import PathLike, absolute, bytes_of
from rrlab.capture.images import IMAGE_DIMS, Texels
from rrlab.capture.layout import MANIFEST_FILE, allocation_file, image_file, surface_file
from rrlab.capture.lookup import Lookup, OnDemand
from rrlab.capture.regions import Region
from rrlab.capture.saving import save_result
from rrlab.capture.snapshots import Bytes
from rrlab.capture.storing import as_buffer, check_are_dicts, revised
from rrlab.capture.summaries import summarise_result
from rrlab.capture.views import view
from rrlab.capture.writes import Writes
from rrlab.errors import CaptureError, Error

if TYPE_CHECKING:
    import xarray as xr

    from rrlab.capture.launch import Launch


class Result:
    """The memory after a launch.

    - `buffers[id]`: a whole allocation, as bytes. A recording may lack some, and then its notes say why.
    - `surfaces[offset]`: the surface at an argument offset, as (H, W, C) stored elements.
    - `origin`, `numerics`, `fuse`: what made it. The last two are None unless rrlab did.
    - `blocks`: the linear numbers, x + gx * (y + gy * z), of the blocks that ran; None for the whole grid.
    - `writes`: which block wrote which bytes; None when that is unknown.
    """

    def __init__(
        self,
        launch: Launch,
        buffers: Mapping[int, NDArray[Any]],
        surfaces: Mapping[int, NDArray[Any]] | None = None,
        *,
        origin: str,
        numerics: str | None = None,
        fuse: bool | None = None,
        blocks: ArrayLike | None = None,
        writes: Writes | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        self.launch = launch
        self.buffers: Mapping[int, Bytes] = _checked("allocation", buffers, partial(as_buffer, launch))
        surfaces = {} if surfaces is None else surfaces  # an empty one may still carry losses
        self.surfaces: Mapping[int, NDArray[Any]] = _checked(_SURFACE, surfaces, partial(_as_surface, launch))
        self.origin = origin
        self.numerics = numerics
        self.fuse = fuse
        self.blocks = None if blocks is None else np.asarray(blocks, np.int64)
        self.writes = writes
        self.notes = tuple(notes)

    @staticmethod
    def from_arrays(
        launch: Launch,
        regions: Mapping[str, ArrayLike] | None = None,
        *,
        buffers: Mapping[int, ArrayLike] | None = None,
        surfaces: Mapping[int, ArrayLike] | None = None,
        origin: str = "arrays",
    ) -> Result:
        """The memory before the launch, with the given parts replaced as in `replace`."""
        allocations = {each.id: each._contents for each in launch.allocations.values()}
        images = {offset: image._contents for offset, image in launch.images.items() if image.kind == "surface"}
        before = stored_result(launch, allocations, images, origin)
        return before.replace(regions, buffers=buffers, surfaces=surfaces, origin=origin)

    def replace(
        self,
        regions: Mapping[str, ArrayLike] | None = None,
        *,
        buffers: Mapping[int, ArrayLike] | None = None,
        surfaces: Mapping[int, ArrayLike] | None = None,
        origin: str | None = None,
    ) -> Result:
        """A copy with other values in some regions (by name) or surfaces, or other bytes in some allocations.

        Values are rounded to the stored type. Elements that keep their value keep their bits, even NaNs.
        """
        check_are_dicts(regions=regions, buffers=buffers, surfaces=surfaces)
        new_buffers = {key: as_buffer(self.launch, key, data).copy() for key, data in (buffers or {}).items()}
        notes = list(self.notes)
        for name, values in (regions or {}).items():
            region = self.launch.regions[name]
            placement = region.place(self.launch)
            if placement.allocation not in new_buffers:
                new_buffers[placement.allocation] = self.buffers[placement.allocation].copy()
            buffer = new_buffers[placement.allocation]
            stored = revised(placement.read(buffer), values, region.format, region.dims, f"Region {name!r}", notes)
            placement.write(buffer, stored)
        new_surfaces = {}
        for key, values in (surfaces or {}).items():
            element = _texels(self.launch, key).format.element
            new_surfaces[key] = revised(self.surfaces[key], values, element, IMAGE_DIMS, f"Surface {key}", notes)
        return Result(
            self.launch,
            _overlaid("allocation", self.buffers, new_buffers),
            _overlaid(_SURFACE, self.surfaces, new_surfaces),
            origin=origin or f"edited {self.origin}",
            blocks=self.blocks,
            writes=None if self.blocks is None else self.writes,  # of a partial run, only these bytes mean anything
            notes=dict.fromkeys(notes),
        )

    def view(
        self,
        what: str | int | Region,
        dtype: DTypeLike | None = None,
        shape: int | Sequence[int] | None = None,
        dims: Sequence[str] | None = None,
    ) -> xr.DataArray:
        """As `Launch.view`, for the values after the launch."""
        return view(self.launch, self, what, dtype, shape, dims)

    def save(self, folder: PathLike) -> Path:
        """Write `alloc-ID.bin` and `surface-OFFSET.bin` files, which `load_result` reads."""
        return save_result(self, folder)

    def __repr__(self) -> str:
        return summarise_result(self).text()

    def _repr_html_(self) -> str:
        return summarise_result(self).html()


@remembered
def load_result(launch: Launch, folder: PathLike) -> Result:
    """Open the output folder of a port: an `alloc-ID.bin` for every allocation of the launch."""
    if not hasattr(launch, "allocations"):  # Launch imports this module, so it cannot be named here
        raise Error(f"load_result takes a Launch first, such as capture.launches[0], not a {type(launch).__name__}.")
    folder = absolute(folder)
    if not os.path.isdir(folder):
        raise CaptureError(f"{folder} is not a folder. A port's runner may need it made before the run.")
    if os.path.exists(folder / MANIFEST_FILE):
        raise CaptureError(f"{folder} is a launch folder: it holds the memory before the launch, not a result.")
    buffers = {each.id: InFile(folder / allocation_file(each.id), each.size) for each in launch.allocations.values()}
    surfaces: dict[int, Contents] = {}
    for offset, image in launch.images.items():
        if image.kind == "surface" and image.texels:
            paths = filter(os.path.exists, (folder / surface_file(offset), folder / image_file(image.id)))
            path = next(paths, None)
            absent = Absent(f"{folder} has no {surface_file(offset)}.")
            surfaces[offset] = InFile(path, image.texels.size) if path else absent
    files = [each for each in (*buffers.values(), *surfaces.values()) if isinstance(each, InFile)]
    if problems := [problem for file in files if (problem := file.problem())]:
        raise CaptureError("\n  ".join([f"{folder} is not a complete result of {launch.kernel}:", *problems]))
    kept_buffers, kept_surfaces = kept(buffers, surfaces)
    return stored_result(launch, kept_buffers, kept_surfaces, f"folder {folder.name}")


def stored_result(
    launch: Launch,
    buffers: Mapping[int, Contents],
    surfaces: Mapping[int, Contents],
    origin: str,
    notes: Iterable[str] = (),
) -> Result:
    """A Result that reads its memory on demand. What cannot be read is left out, with a note."""
    lost_buffers = {key: loss for key, each in buffers.items() if (loss := Loss.of(each))}
    lost_surfaces = {key: loss for key, each in surfaces.items() if (loss := Loss.of(each))}
    buffer_readers = {key: each.read for key, each in buffers.items() if key not in lost_buffers}
    surface_readers = {
        key: partial(_texels(launch, key).read, each) for key, each in surfaces.items() if key not in lost_surfaces
    }
    left_out = [*_left_out("allocation", lost_buffers).values(), *_left_out(_SURFACE, lost_surfaces).values()]
    return Result(
        launch,
        _Stored("allocation", buffer_readers, lost_buffers),
        _Stored(_SURFACE, surface_readers, lost_surfaces),
        origin=origin,
        notes=[*notes, *left_out],
    )


_SURFACE = "surface at argument offset"
_Arrays = Mapping[int, NDArray[Any]]


class Loss(NamedTuple):
    """Why some memory cannot be read."""

    cause: str
    is_damage: bool  # a file is or was there. One that never was may be left out on purpose

    @staticmethod
    def of(contents: Contents) -> Loss | None:
        if (problem := contents.problem()) is None:
            return None
        return Loss(problem, isinstance(contents, InFile) and bool(contents.stamp or os.path.lexists(contents.path)))


class _Stored(Lookup[int, NDArray[Any]]):
    """Buffers or surfaces that are read on demand. They carry their losses into any Result that is made of them."""

    def __init__(
        self, noun: str, readers: Mapping[int, Callable[[], NDArray[Any]]], losses: Mapping[int, Loss]
    ) -> None:
        super().__init__(noun, OnDemand(readers), _left_out(noun, losses))
        self.losses = losses


def losses_of(arrays: _Arrays) -> Mapping[int, Loss]:
    """What the `buffers` or the `surfaces` of a Result should have, and lack."""
    return arrays.losses if isinstance(arrays, _Stored) else {}


def _left_out(noun: str, losses: Mapping[int, Loss]) -> dict[int, str]:
    name = "Surface" if noun == _SURFACE else "Alloc"
    return {key: f"{name} {key} is left out: {loss.cause}" for key, loss in losses.items()}


def _checked(noun: str, arrays: _Arrays, check: Callable[[int, ArrayLike], NDArray[Any]]) -> _Arrays:
    """Check and copy the arrays of a dict. Other mappings are our own, or may read on demand, so are left alone."""
    if isinstance(arrays, dict):
        arrays = {key: check(key, array).copy() for key, array in arrays.items()}
    return arrays if isinstance(arrays, Lookup) else Lookup(noun, arrays)


def _overlaid(noun: str, old: _Arrays, new: _Arrays) -> _Arrays:
    readers = {key: partial((new if key in new else old).__getitem__, key) for key in sorted({*old, *new})}
    return _Stored(noun, readers, {key: loss for key, loss in losses_of(old).items() if key not in new})


def _as_surface(launch: Launch, offset: int, data: ArrayLike) -> NDArray[Any]:
    texels, array = _texels(launch, offset), np.asarray(data)
    if array.shape != texels.shape or array.nbytes != texels.size:
        raise Error(
            f"Surface {offset} is {texels.format.element} of shape {texels.shape}, "
            f"but its array is {array.dtype} of shape {array.shape}."
        )
    return texels.arrange(bytes_of(array))


def _texels(launch: Launch, offset: int) -> Texels:
    return launch.images[offset].known_texels()
