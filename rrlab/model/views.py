"""A launch's memory for people: as labelled xarray objects, and as the tables of a repr, which read no bulk data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.display import Table, shape_text, size_text
from rrlab.errors import Error
from rrlab.model.contents import Bytes
from rrlab.model.images import IMAGE_DIMS, Image
from rrlab.model.regions import LaunchMemory, Region
from rrlab.numerics.formats import Format, decode, format_of

if TYPE_CHECKING:
    import xarray as xr


class Viewed(LaunchMemory, Protocol):
    """What a view needs of a launch."""

    @property
    def images(self) -> Mapping[int, Image]: ...
    @property
    def regions(self) -> Mapping[str, Region]: ...


class MemoryAfter(Protocol):
    buffers: Mapping[int, Bytes]
    surfaces: Mapping[int, NDArray[Any]]


def view(
    launch: Viewed,
    result: MemoryAfter | None,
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
    launch: Viewed, offset: int, dtype: DTypeLike | None, shape: int | Sequence[int] | None, dims: Sequence[str] | None
) -> Region:
    allocation, delta = launch.pointers[offset]
    if dtype is None:
        raise Error(f"The type of the memory at argument offset {offset} is unknown. Name it: view({offset}, 'f16').")
    lengths = list(shape) if isinstance(shape, Iterable) else [-1 if shape is None else shape]
    if lengths.count(-1) == 1 and all(isinstance(length, int | np.integer) for length in lengths):
        room = (launch.allocations[allocation].size - delta) // format_of(dtype).size
        lengths[lengths.index(-1)] = room // max(-math.prod(lengths), 1)
    return Region(f"argument {offset}", offset, dtype, lengths, dims)


def _view_region(launch: Viewed, result: MemoryAfter | None, region: Region) -> xr.DataArray:
    placement = region.place(launch)
    allocation = placement.allocation
    buffer = launch.allocations[allocation].read() if result is None else result.buffers[allocation]
    attrs = {"allocation": allocation, "start": placement.start}
    return _labelled(placement.read(buffer), region.format, region.name, region.dims, attrs)


def _view_image(launch: Viewed, result: MemoryAfter | None, offset: int) -> xr.DataArray:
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


def launch_tables(launch: Viewed, regions: Iterable[Region]) -> list[Table]:
    users, regions = users_of_allocations(launch), list(regions)
    for region in regions:
        if region.through is not None and not users[key := region.place(launch).allocation]:
            users[key] = f"through {region.argument}"
    allocations = [
        (each.id, f"{each.base:#x}", size_text(each.size), users[each.id]) for each in launch.allocations.values()
    ]
    images = [(offset, *_image_row(image)) for offset, image in launch.images.items()]
    return [
        Table("Allocations", ("id", "base", "size", "arguments"), allocations),
        Table("Regions", ("name", "argument", "dtype", "shape"), [_region_row(region) for region in regions]),
        Table("Images", ("argument", "kind", "texels", "sampler", "before the launch"), images),
    ]


def users_of_allocations(launch: Viewed) -> dict[int, str]:
    users = defaultdict(list)
    for offset, (key, delta) in launch.pointers.items():
        users[key].append(f"{offset} (+{delta:#x})" if delta else str(offset))
    return {
        key: ", ".join([*users[key], f"variable {each.variable}"] if each.variable else users[key])
        for key, each in launch.allocations.items()
    }


def _region_row(region: Region) -> tuple[object, ...]:
    shape = ", ".join(f"{dim}: {length}" for dim, length in zip(region.dims, region.shape, strict=True))
    layout = f" in planes of {region.planes}" if region.planes else f" by {region.strides}" if region.strides else ""
    argument = f"{region.argument} (+{region.offset:#x})" if region.offset else region.argument
    if region.through is not None:
        argument = f"{argument}, through byte {region.through:#x}"
    return region.name, argument, region.dtype, f"({shape}){layout}"


def _image_row(image: Image) -> tuple[str, ...]:
    if image.sampler:
        sampler = f"{image.sampler.filter}, {'/'.join(dict.fromkeys(image.sampler.address))}"
    else:
        sampler = "" if image.kind == "surface" else "unknown"
    return image.kind or "unknown", texels_text(image), sampler, image.problem or image.origin


def texels_text(image: Image) -> str:
    if (texels := image.texels) is None:
        return "unknown"
    if texels.has_depth:
        sides = texels.width, texels.height, texels.depth, texels.channels
        return f"{shape_text(sides)} {texels.requested_format.name}, {texels.geometry}"
    return f"{shape_text((texels.width, texels.shape[0], texels.channels))} {texels.requested_format.name}"
