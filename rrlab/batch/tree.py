"""A capture as groups of xarray variables, which read their files only when they are indexed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from rrlab.api.opening import open_capture
from rrlab.capture.capture import RegionsSource, launch_labels
from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.model.contents import Bytes, Contents
from rrlab.model.images import IMAGE_DIMS
from rrlab.model.launch import Recording
from rrlab.model.memory import Lookup
from rrlab.model.regions import Region
from rrlab.numerics.formats import U8, Format, decode


class _StoredArray(BackendArray):
    """It holds a path and no open file, so threads can share it and it can be pickled."""

    def __init__(
        self, contents: Contents, arrange: Callable[[Bytes], NDArray[Any]], shape: tuple[int, ...], element: Format
    ) -> None:
        self.contents, self._arrange, self.element = contents, arrange, element
        self.shape, self.dtype = shape, decode(np.zeros(0, f"u{element.size}"), element).dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        return decode(np.array(self._arrange(self.contents.read())[key]), self.element)  # a copy keeps no map open


class _Tensor(NamedTuple):
    name: str
    dims: Sequence[str]
    array: _StoredArray
    attrs: dict[str, Any]


def open_groups(
    path: PathLike,
    group: str | None,
    *,
    with_children: bool,
    drop_variables: str | Iterable[str] | None = None,
    regions: RegionsSource | None = None,
    log: PathLike | None = None,
    dump: PathLike | None = None,
) -> dict[str, xr.Dataset]:
    """By path from `group`."""
    capture = open_capture(path, regions=regions, log=log, dump=dump)
    dropped = [drop_variables] if isinstance(drop_variables, str) else list(drop_variables or ())
    frames = {folder: frame for folder, _, frame in launch_labels(capture)}
    positions = Lookup(
        "launch folder", {entry.path.name: number for number, entry in enumerate(capture.usable_entries)}
    )
    folder, _, inner = (group or "").strip("/").partition("/")

    def groups_of(folder: str) -> dict[str, xr.Dataset]:
        groups = _launch_groups(capture.launches[positions[folder]], frames[folder])
        return {name: each.drop_vars(dropped, errors="ignore") for name, each in groups.items()}

    if inner:
        return {"/": Lookup("group", groups_of(folder))[inner]}
    if folder:
        return {f"/{name}": each for name, each in groups_of(folder).items()}
    settings = {"numerics": capture.defaults.numerics, "device": capture.defaults.device}
    attrs = {"capture": str(capture.path), **settings, "broken": "\n".join(each.reason for each in capture.broken)}
    groups = {"/": xr.Dataset(attrs={name: value for name, value in attrs.items() if value})}
    for folder in positions if with_children else ():
        groups |= {f"/{folder}/{name}".rstrip("/"): each for name, each in groups_of(folder).items()}
    return groups


def _launch_groups(launch: Launch, frame: int) -> dict[str, xr.Dataset]:
    notes = list(launch.notes)
    try:
        regions = list(launch.regions.values())
    except Error as error:  # one launch's regions should not keep a whole capture shut
        regions, notes = [], [*notes, f"Its regions are left out. {error}"]
    before = (
        {key: each.contents for key, each in launch.allocations.items()},
        {offset: each.contents for offset, each in launch.images.items()},
    )
    groups = {"before": _dataset(launch, regions, *before)}
    if isinstance(recording := launch.recording, Recording):
        groups["after"] = _dataset(launch, regions, recording.buffers, recording.surfaces)
    notes += recording.notes if isinstance(recording, Recording) else [f"It has no recorded result. {recording}"]
    attrs = {"kernel": launch.kernel, "frame": frame, "grid": launch.grid, "block": launch.block}
    attrs |= {"shared": launch.shared, **({"cluster": launch.cluster} if launch.cluster else {}), **_notes(notes)}
    return {"": xr.Dataset(attrs=attrs), **groups}


def _dataset(
    launch: Launch, regions: Sequence[Region], buffers: Mapping[int, Contents], images: Mapping[int, Contents]
) -> xr.Dataset:
    problems = {contents: contents.problem() for contents in (*buffers.values(), *images.values())}
    buffers, images = ({key: each for key, each in kind.items() if not problems[each]} for kind in (buffers, images))
    tensors = list(_tensors(launch, regions, buffers, images))
    variables: dict[str, xr.Variable] = {}
    lengths: dict[str, int] = {}
    for name, dims, array, attrs in tensors:
        name = name.replace("/", "_")
        while name in variables or name in lengths:
            name += "_"
        own: list[str] = []
        for dim, length in zip(dims, array.shape, strict=True):
            dim = dim.replace("/", "_")
            while dim in (name, *own, *variables) or lengths.setdefault(dim, length) != length:
                dim = f"{name}_{dim}"
            own.append(dim)
        variables[name] = xr.Variable(
            own, indexing.LazilyIndexedArray(array), {"stored_as": array.element.name, **attrs}
        )
    return xr.Dataset(variables, attrs=_notes([f"Left out: {problem}" for problem in problems.values() if problem]))


def _tensors(
    launch: Launch, regions: Sequence[Region], buffers: Mapping[int, Contents], images: Mapping[int, Contents]
) -> Iterator[_Tensor]:
    for region in regions:
        if (place := region.place(launch)).allocation in buffers:
            array = _StoredArray(buffers[place.allocation], place.read, region.shape, region.format)
            yield _Tensor(region.name, region.dims, array, {"allocation": place.allocation, "start": place.start})
    for offset, contents in images.items():
        if texels := (image := launch.images[offset]).texels:
            array = _StoredArray(contents, texels.arrange, texels.shape, texels.format.element)
            yield _Tensor(f"{image.kind}_{offset}", IMAGE_DIMS, array, {"format": texels.requested_format.name})
    for key, contents in buffers.items():
        size, variable = launch.allocations[key].size, launch.allocations[key].variable
        array = _StoredArray(contents, np.asarray, (size,), U8)
        yield _Tensor(f"alloc_{key}", [f"alloc_{key}_byte"], array, {"variable": variable} if variable else {})


def _notes(notes: Sequence[str]) -> dict[str, str]:
    return {"notes": "\n".join(notes)} if notes else {}
