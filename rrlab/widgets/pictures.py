"""The textures, surfaces and image-shaped tensors of a launch, a result or a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Bits, ElementType, bits_of, channel_bits, channel_count, channel_type
from rrlab.comparison.excerpts import both_sides_text, pair_of, values_at
from rrlab.comparison.pair import Pair
from rrlab.comparison.spans import Indices
from rrlab.comparison.tally import element_text
from rrlab.errors import Error
from rrlab.model.images import Texels
from rrlab.model.regions import Placement, Region
from rrlab.numerics.formats import dtype_of

Values = NDArray[np.float32]  # (y, x, channel)
Index = tuple[int, int, int]
_ROWS_AT_ONCE = 16


class Raster(NamedTuple):
    """`values` are for drawing. `text` gives an element exactly, in its own format."""

    values: Values
    text: Callable[[Index], str]
    errors: Callable[[tuple[int, int]], NDArray[np.float64]] = lambda pixel: np.zeros(1)  # of a pixel's channels


class Picture(NamedTuple):
    subject: str  # such as "surface 72"
    moment: str  # "before" or "after" the launch, or a side of a comparison or their "difference"; empty for an array
    format: str
    dims: int  # how many numbers name an element
    read: Callable[[], Raster]
    note: str = ""

    @property
    def is_compared(self) -> bool:
        return self.moment in ("difference", "expected", "actual")

    @property
    def when(self) -> str:
        if self.is_compared:
            return f"{self.moment} after the launch"
        return self.moment and f"{self.moment} the launch{self.note}"


def pictures_of(source: object) -> dict[str, Picture]:
    """By name. Nothing is read yet. Of two with one name, the later keeps it, and the earlier gains its moment."""
    found: dict[str, Picture] = {}
    for picture in _pictures_in(source):
        name = f"{picture.subject}: {picture.moment}" if picture.is_compared else picture.subject
        if name in found and found[name].moment != picture.moment:
            found[f"{name}: {found[name].moment}"] = found[name]
        found[name] = picture
    return found


def _pictures_in(source: object) -> Iterator[Picture]:
    if isinstance(source, list):
        for each in source:
            yield from _pictures_in(each)
    elif isinstance(source, Comparison):
        for name in sorted(source.outputs, key=lambda name: source.outputs[name].identical):
            if _is_picture((pair := pair_of(source, name)).layout):
                format, dims = pair.element.name if pair.element else "bytes", len(pair.layout.shape)
                for side in ("difference", "expected", "actual"):
                    yield Picture(name, side, format, dims, partial(_read_output, pair, side))
    elif isinstance(source, Launch | Result):
        yield from _pictures_in_memory(source)
    else:
        for name, given in (source if isinstance(source, Mapping) else {"array": source}).items():
            if (array := np.asarray(given)).ndim not in (2, 3) or not array.size:
                raise Error(
                    "Pictures come from a Launch, a Result, a Comparison, or arrays of (y, x) or (y, x, channel)."
                )
            yield Picture(str(name), "", array.dtype.name, array.ndim, partial(_read_array, np.atleast_3d(array)))


def _pictures_in_memory(source: Launch | Result) -> Iterator[Picture]:
    launch, moment = (source, "before") if isinstance(source, Launch) else (source.launch, "after")
    for offset, image in launch.images.items():
        if (texels := image.texels) and not texels.is_untyped and not image.problem:
            own = moment if image.kind == "surface" else "before"
            note = ", assumed to be zeros" if own == "before" and not image.is_known else ""
            read = partial(_read_image, source, offset, texels)
            yield Picture(f"{image.kind} {offset}", own, channel_type(texels).name, 3, read, note)
    for name, region in launch.regions.items():
        if _is_picture(region):
            yield Picture(name, moment, region.format.name, len(region.dims), partial(_read_region, source, region))


def _is_picture(region: Region) -> bool:
    return region.dims[:2] == ("y", "x") and len(region.dims) <= 3


def _drawable(values: NDArray[Any]) -> Values:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.atleast_3d(values).astype(np.float32)


def _read_array(array: NDArray[Any]) -> Raster:
    return Raster(_drawable(array), lambda index: str(array[index]))


def _read_bits(element: ElementType, bits: Bits, shape: tuple[int, ...]) -> Raster:
    values = _drawable(element.values(bits, np.arange(len(bits))).reshape(shape))
    return Raster(values, lambda index: element_text(element, bits, int(np.ravel_multi_index(index, values.shape))))


def _read_image(source: Launch | Result, offset: int, texels: Texels) -> Raster:
    bits = channel_bits(source.view(offset).values.astype(dtype_of(texels.format.element)), texels)
    return _read_bits(channel_type(texels), bits, (*texels.shape[:2], channel_count(texels)))


def _read_region(source: Launch | Result, region: Region) -> Raster:
    stored = source.view(region.name).values.astype(dtype_of(region.format))
    return _read_bits(ElementType.plain(region.format), bits_of(stored), stored.shape)


def _read_output(pair: Pair, side: str) -> Raster:
    shape, placement = pair.layout.shape, Placement(pair.layout, 0, 0)

    def positions_of(rows: range, columns: range) -> Indices:
        return placement.offsets(np.ix_(rows, columns, *map(range, shape[2:]))).ravel() // pair.layout.format.size

    def errors(pixel: tuple[int, int]) -> NDArray[np.float64]:
        return _errors_at(pair, positions_of(*(range(at, at + 1) for at in pixel)))

    picture = np.zeros((*shape, 1)[:3], np.float32)
    for top in range(0, shape[0], _ROWS_AT_ONCE):
        rows = range(top, min(top + _ROWS_AT_ONCE, shape[0]))
        positions = positions_of(rows, range(shape[1]))
        values = _errors_at(pair, positions) if side == "difference" else values_at(pair, positions)[side == "actual"]
        picture[top : rows.stop] = _drawable(values.reshape(len(rows), *shape[1:]))
    return Raster(picture, lambda index: both_sides_text(pair, index[: len(shape)]), errors)


def _errors_at(pair: Pair, positions: Indices) -> NDArray[np.float64]:
    """Zero for what is not compared."""
    expected, actual = values_at(pair, positions)
    differs = pair.expected.bits[positions] != pair.actual.bits[positions]
    differs &= pair.scope.owner_at(positions) >= 0
    if pair.channels is not None:
        differs &= pair.channels[positions % len(pair.channels)]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(differs, np.abs(actual - expected), 0)
