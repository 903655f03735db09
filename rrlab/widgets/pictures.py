"""Images, and tensors that are laid out as images, as 8-bit pictures."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import Launch, Result
from rrlab.capture.regions import Placement
from rrlab.comparison import Comparison
from rrlab.comparison.excerpts import pair_of, values_at
from rrlab.comparison.texels import channel_bits, channel_count, channel_type
from rrlab.errors import Error
from rrlab.numerics.formats import dtype_of

Values = NDArray[np.float32]  # (y, x, channel)

_MOST_PIXELS_A_SIDE = 1024
_NONFINITE = (213, 94, 0)
_NEGATIVE = np.array([0.2, 0.6, 1])
_ROWS_AT_ONCE = 16


class Picture(NamedTuple):
    read: Callable[[], Values]
    output: str | None = None  # of the comparison that it shows
    is_difference: bool = False


def pictures_of(source: object) -> dict[str, Picture]:
    """By name. Nothing is read yet."""
    if isinstance(source, list):
        return {name: picture for each in source for name, picture in pictures_of(each).items()}
    if isinstance(source, Comparison):
        names = [name for name in source.outputs if pair_of(source, name).layout.dims[:2] == ("y", "x")]
        return {
            f"{name}: {side}": Picture(partial(_of_output, source, name, side), name, side == "difference")
            for name in sorted(names, key=lambda name: source.outputs[name].identical)
            if len(pair_of(source, name).layout.shape) <= 3
            for side in ("difference", "expected", "actual")
        }
    if isinstance(source, Launch | Result):
        launch = source if isinstance(source, Launch) else source.launch
        images = {
            f"{image.kind} {offset}": Picture(partial(_of_image, source, launch, offset))
            for offset, image in launch.images.items()
            if image.texels and not image.texels.is_untyped and not image.problem
        }
        return (
            images
            | {
                name: Picture(lambda name=name: _channels_last(source.view(name).values))  # type: ignore[misc]
                for name, region in launch.regions.items()
                if region.dims[:2] == ("y", "x") and len(region.dims) <= 3
            }
        )
    named = source if isinstance(source, Mapping) else {"array": source}
    arrays = {str(name): np.asarray(each) for name, each in named.items()}
    if not all(each.ndim in (2, 3) and each.size for each in arrays.values()):
        raise Error("Pictures come from a Launch, a Result, a Comparison, or arrays of (y, x) or (y, x, channel).")
    return {name: Picture(partial(_channels_last, each)) for name, each in arrays.items()}


def shown_channels(values: Values, channel: int | str) -> Values:
    """One channel; the first three as "rgb"; or, as "max", the largest magnitude among them."""
    if channel == "max":
        return np.asarray(np.abs(values).max(axis=2, keepdims=True))
    if channel == "rgb":
        return np.pad(values[..., :3], [(0, 0), (0, 0), (0, max(3 - values.shape[2], 0))])
    return values[..., int(channel), None]


def fitting_exposure(values: Values) -> float:
    """The stops that bring the largest finite magnitude between a half and one."""
    peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    return float(-math.ceil(math.log2(peak))) if peak else 0.0


def shrunk(values: Values) -> tuple[Values, int]:
    """Small enough to show, and by what factor. Each pixel keeps its largest magnitude, so that no fault is lost."""
    step = math.ceil(max(values.shape[:2]) / _MOST_PIXELS_A_SIDE)
    for axis in (0, 1) if step > 1 else ():
        starts = np.arange(0, values.shape[axis], step)
        high, low = np.maximum.reduceat(values, starts, axis), np.minimum.reduceat(values, starts, axis)
        values = np.where(-low > high, low, high)
    return values, step


def developed(values: Values, exposure: float) -> NDArray[np.uint8]:
    """RGBA with a gamma of 2.2. A single channel is grey, or blue where negative. NaNs and infinities are orange."""
    finite = np.isfinite(values)
    light = np.clip(np.where(finite, values, 0).astype(np.float64) * 2.0**exposure, -1, 1)
    level = np.abs(light) ** (1 / 2.2)
    colours = level * np.where(light < 0, _NEGATIVE, 1) if values.shape[2] == 1 else level * (light > 0)
    pixels = np.full((*values.shape[:2], 4), 255, np.uint8)
    pixels[..., :3] = np.where(finite.all(axis=2, keepdims=True), np.rint(colours * 255), _NONFINITE)
    return pixels


def _channels_last(values: NDArray[Any]) -> Values:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.atleast_3d(values).astype(np.float32)


def _of_image(source: Launch | Result, launch: Launch, offset: int) -> Values:
    texels = launch.images[offset].known_texels()
    bits = channel_bits(source.view(offset).values.astype(dtype_of(texels.format.element)), texels)
    values = channel_type(texels).values(bits, np.arange(len(bits)))
    return _channels_last(values.reshape(*texels.shape[:2], channel_count(texels)))


def _of_output(diff: Comparison, output: str, side: str) -> Values:
    pair = pair_of(diff, output)
    shape, placement = pair.layout.shape, Placement(pair.layout, 0, 0)
    picture = np.zeros((*shape, 1)[:3], np.float32)
    for top in range(0, shape[0], _ROWS_AT_ONCE):
        rows = range(top, min(top + _ROWS_AT_ONCE, shape[0]))
        positions = placement.offsets(np.ix_(rows, *map(range, shape[1:]))).ravel() // pair.layout.format.size
        expected, actual = values_at(pair, positions)
        if side == "difference":
            differs = pair.expected.bits[positions] != pair.actual.bits[positions]
            differs &= pair.scope.owner_at(positions) >= 0
            if pair.channels is not None:
                differs &= pair.channels[positions % len(pair.channels)]
            with np.errstate(invalid="ignore", over="ignore"):
                values = np.where(differs, np.abs(actual - expected), 0)
        else:
            values = expected if side == "expected" else actual
        picture[top : rows.stop] = _channels_last(values.reshape(len(rows), *shape[1:]))
    return picture
