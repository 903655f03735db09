"""The memory after a launch, whoever made it.

As in pathlib, the pure class knows no file format. `rrlab.Result` adds what does, and is what users get.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rrlab.display import Displayed, Summary, Table, size_text
from rrlab.errors import Error
from rrlab.model.arguments import as_buffer, check_are_dicts, revised
from rrlab.model.contents import Bytes, Contents, InFile, bytes_of
from rrlab.model.defaults import Defaults, default_facts
from rrlab.model.images import IMAGE_DIMS, Texels
from rrlab.model.launch import AnyLaunch, PureLaunch
from rrlab.model.memory import Lookup, OnDemand
from rrlab.model.regions import Region
from rrlab.model.views import texels_text, users_of_allocations, view
from rrlab.model.writes import Writes, WrittenBytes

if TYPE_CHECKING:
    import xarray as xr


_SURFACE = "surface at argument offset"
_Arrays = Mapping[int, NDArray[Any]]


class PureResult(Displayed, Generic[AnyLaunch]):
    """Buffers and surfaces after a launch, with what made them. `rrlab.Result` describes the attributes."""

    def __init__(
        self,
        launch: AnyLaunch,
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
        self.buffers: Mapping[int, Bytes] = _checked("allocation", buffers, partial(_as_buffer, launch))
        surfaces = {} if surfaces is None else surfaces  # an empty one may still carry losses
        self.surfaces: Mapping[int, NDArray[Any]] = _checked(_SURFACE, surfaces, partial(_as_surface, launch))
        self.origin = origin
        self.numerics = numerics
        self.fuse = fuse
        self.blocks = None if blocks is None else np.asarray(blocks, np.int64)
        self.writes = writes
        self.notes = tuple(notes)

    @classmethod
    def from_contents(
        cls,
        launch: AnyLaunch,
        buffers: Mapping[int, Contents],
        surfaces: Mapping[int, Contents],
        origin: str,
        notes: Iterable[str] = (),
    ) -> Self:
        """A Result that reads its memory on demand. What cannot be read is left out, with a note."""
        lost_buffers = {key: loss for key, each in buffers.items() if (loss := Loss.of(each))}
        lost_surfaces = {key: loss for key, each in surfaces.items() if (loss := Loss.of(each))}
        buffer_readers = {key: each.read for key, each in buffers.items() if key not in lost_buffers}
        surface_readers = {
            key: partial(_texels(launch, key).read, each) for key, each in surfaces.items() if key not in lost_surfaces
        }
        left_out = [*_left_out("allocation", lost_buffers).values(), *_left_out(_SURFACE, lost_surfaces).values()]
        return cls(
            launch,
            _Stored("allocation", buffer_readers, lost_buffers),
            _Stored(_SURFACE, surface_readers, lost_surfaces),
            origin=origin,
            notes=[*notes, *left_out],
        )

    @classmethod
    def from_arrays(
        cls,
        launch: AnyLaunch,
        regions: Mapping[str, ArrayLike] | None = None,
        *,
        buffers: Mapping[int, ArrayLike] | None = None,
        surfaces: Mapping[int, ArrayLike] | None = None,
        origin: str = "arrays",
    ) -> Self:
        """The memory before the launch, with the given parts replaced as in `replace`."""
        allocations = {each.id: each.contents for each in launch.allocations.values()}
        images = {offset: image.contents for offset, image in launch.images.items() if image.kind == "surface"}
        before = cls.from_contents(launch, allocations, images, origin)
        return before.replace(regions, buffers=buffers, surfaces=surfaces, origin=origin)

    def replace(
        self,
        regions: Mapping[str, ArrayLike] | None = None,
        *,
        buffers: Mapping[int, ArrayLike] | None = None,
        surfaces: Mapping[int, ArrayLike] | None = None,
        origin: str | None = None,
    ) -> Self:
        """A copy with other values in some regions (by name) or surfaces, or other bytes in some allocations.

        Values are rounded to the stored type. Elements that keep their value keep their bits, even NaNs.
        A surface changes at every argument that has it.
        """
        check_are_dicts(regions=regions, buffers=buffers, surfaces=surfaces)
        new_buffers = {key: _as_buffer(self.launch, key, data).copy() for key, data in (buffers or {}).items()}
        notes = list(self.notes)
        for name, values in (regions or {}).items():
            region = self.launch.regions[name]
            placement = region.place(self.launch)
            if placement.allocation not in new_buffers:
                new_buffers[placement.allocation] = self.buffers[placement.allocation].copy()
            buffer = new_buffers[placement.allocation]
            stored = revised(placement.read(buffer), values, region.format, region.dims, f"Region {name!r}", notes)
            placement.write(buffer, stored)
        new_surfaces: dict[int, NDArray[Any]] = {}
        for key, values in (surfaces or {}).items():
            element = _texels(self.launch, key).format.element
            stored = revised(self.surfaces[key], values, element, IMAGE_DIMS, f"Surface {key}", notes)
            images = self.launch.images
            aliases = [each for each in self.surfaces if images[each].id == images[key].id]
            if key in new_surfaces and not np.array_equal(bytes_of(stored), bytes_of(new_surfaces[key])):
                raise Error(f"Surfaces {' and '.join(map(str, aliases))} are one image, so their values cannot differ.")
            new_surfaces |= dict.fromkeys(aliases, stored)
        return type(self)(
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

    def describe(self) -> Summary:
        launch, writes = self.launch, self.writes
        total = math.prod(launch.grid)
        facts = [("blocks", f"all {total:,}" if self.blocks is None else f"{self.blocks.size:,} of {total:,}")]
        facts += default_facts(Defaults(None, self.numerics, self.fuse))
        written = ["written"] if writes else []
        users = users_of_allocations(launch)
        buffers = [
            (key, size_text(launch.allocations[key].size), users[key])
            + ((_written_text(writes.of_buffer(key)),) if writes else ())
            for key in self.buffers
        ]
        surfaces = [
            (key, texels_text(launch.images[key])) + ((_written_text(writes.of_surface(key)),) if writes else ())
            for key in self.surfaces
        ]
        tables = [
            Table("Buffers", ("id", "size", "arguments", *written), buffers),
            Table("Surfaces", ("argument", "texels", *written), surfaces),
        ]
        return Summary("Result", f"{self.origin} of {launch.kernel}", facts, tables, self.notes)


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


def _as_buffer(launch: PureLaunch, allocation: int, data: ArrayLike) -> Bytes:
    return as_buffer(launch.allocations[allocation], data)


def _as_surface(launch: PureLaunch, offset: int, data: ArrayLike) -> NDArray[Any]:
    texels, array = _texels(launch, offset), np.asarray(data)
    if array.shape != texels.shape or array.nbytes != texels.size:
        raise Error(
            f"Surface {offset} is {texels.format.element} of shape {texels.shape}, "
            f"but its array is {array.dtype} of shape {array.shape}."
        )
    return texels.arrange(bytes_of(array))


def _texels(launch: PureLaunch, offset: int) -> Texels:
    return launch.images[offset].known_texels()


def _written_text(written: WrittenBytes) -> str:
    return size_text(size) if (size := written.size) else "nothing"
