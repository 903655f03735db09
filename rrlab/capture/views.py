"""Memory as labelled xarray objects."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.capture.images import IMAGE_DIMS
from rrlab.capture.regions import Region
from rrlab.errors import Error
from rrlab.numerics.formats import Format, decode, format_of

if TYPE_CHECKING:
    import xarray as xr

    from rrlab.capture.launch import Launch
    from rrlab.capture.result import Result


def view(
    launch: Launch,
    result: Result | None,
    what: str | int | Region,
    dtype: DTypeLike | None,
    shape: int | Sequence[int] | None,
    dims: Sequence[str] | None,
) -> xr.DataArray:
    """Values in a result, or before the launch when there is none."""
    if not isinstance(what, str | Region | int | np.integer):
        raise Error(f"view takes a region, its name or an argument offset, not {what!r}.")
    if isinstance(what, str | Region) or what in launch.images:
        if not (dtype is None and shape is None and dims is None):
            raise Error("A region or an image has its own dtype, shape and dims. Give those only with a pointer.")
    else:
        what = _region_at(launch, what, dtype, shape, dims)
    if isinstance(what, str | Region):
        return _view_region(launch, result, launch.regions[what] if isinstance(what, str) else what)
    return _view_image(launch, result, what)


def _region_at(
    launch: Launch, offset: int, dtype: DTypeLike | None, shape: int | Sequence[int] | None, dims: Sequence[str] | None
) -> Region:
    allocation, delta = launch.pointers[offset]
    if dtype is None:
        raise Error(f"The type of the memory at argument offset {offset} is unknown. Name it: view({offset}, 'f16').")
    lengths = list(shape) if isinstance(shape, Iterable) else [-1 if shape is None else shape]
    if lengths.count(-1) == 1 and all(isinstance(length, int | np.integer) for length in lengths):
        room = (launch.allocations[allocation].size - delta) // format_of(dtype).size
        lengths[lengths.index(-1)] = room // max(-math.prod(lengths), 1)
    return Region(f"argument {offset}", offset, dtype, lengths, dims)


def _view_region(launch: Launch, result: Result | None, region: Region) -> xr.DataArray:
    placement = region.place(launch)
    allocation = placement.allocation
    buffer = launch.allocations[allocation].read() if result is None else result.buffers[allocation]
    attrs = {"allocation": allocation, "start": placement.start}
    return _labelled(placement.read(buffer), region.format, region.name, region.dims, attrs)


def _view_image(launch: Launch, result: Result | None, offset: int) -> xr.DataArray:
    image = launch.images[offset]
    texels = image.known_texels()
    surfaces = [key for key, other in launch.images.items() if other.id == image.id and other.kind == "surface"]
    if result is None or not surfaces:  # only a surface can change an image
        stored = image.read()
    else:
        stored = result.surfaces[offset if offset in surfaces else surfaces[0]]
    attrs = {"format": texels.requested_format.name}
    return _labelled(stored, texels.format.element, f"{image.kind} {offset}", IMAGE_DIMS, attrs)


def _labelled(
    stored: NDArray[Any], element: Format, name: str, dims: Sequence[str], attrs: dict[str, Any]
) -> xr.DataArray:
    import xarray as xr  # slow to import, and a replay does not need it

    values = decode(stored, element)
    values.flags.writeable = False  # some types are decoded into a copy, so an assignment would work only for others
    coords = {dim: range(length) for dim, length in zip(dims, values.shape, strict=True)}
    return xr.DataArray(values, coords, dims, name, {"stored_as": element.name, **attrs})
