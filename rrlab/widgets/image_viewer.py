"""Textures, surfaces and image-shaped tensors as 8-bit pictures."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import traitlets
from matplotlib.image import imsave
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import channel_bits, channel_count, channel_type
from rrlab.comparison.excerpts import pair_of, values_at
from rrlab.errors import Error
from rrlab.model.regions import Placement
from rrlab.numerics.formats import dtype_of
from rrlab.widgets.base import MenuView, checks, one_of, script, stylesheet

_MOST_VALUES_LISTED = 4
_LEAST_SAVED_SIDE = 320
Values = NDArray[np.float32]  # (y, x, channel)
_MOST_PIXELS_A_SIDE = 1024
_NONFINITE = (213, 94, 0)
_NEGATIVE = np.array([0.2, 0.6, 1])
_ROWS_AT_ONCE = 16


class ImageViewer(MenuView):
    """The pictures of a Launch (before it runs), a Result, a Comparison, arrays by name, or a list of those.

    `channel` is a number, "rgb", or "max" for the largest magnitude. `exposure` is in stops, and is fitted anew to each
    `image`. `pixel` is the (y, x) that was clicked. `values` has the whole image, and `pixels` what is drawn.
    """

    _esm = script("image_viewer")
    _css = stylesheet("cells")

    image = traitlets.Unicode().tag(sync=True)
    channel = traitlets.Any("max").tag(sync=True)
    exposure = traitlets.Float(0, min=-200, max=200).tag(sync=True)
    pixel = traitlets.Any(None).tag(sync=True)
    _frame = traitlets.Dict().tag(sync=True)
    _readout = traitlets.Unicode().tag(sync=True)
    _clicked = traitlets.Any(None).tag(sync=True)  # a drawn pixel, which may stand for several
    values: Values

    def __init__(self, source: object, image: str | None = None, **traits: Any) -> None:
        self._pictures = _pictures_of(source)
        if not self._pictures:
            raise Error("There is no texture, surface, or region whose dims start with y and x.")
        chosen = {name: traits.pop(name) for name in ("channel", "exposure", "pixel") if name in traits}
        super().__init__(**traits)
        self.image = next(iter(self._pictures)) if image is None else image
        for name, value in chosen.items():
            setattr(self, name, value)

    @checks("image")
    def _check_image(self, value: Any) -> Any:
        self.values = self._pictures[one_of("image", value, self._pictures)].read()
        return value

    @checks("channel")
    def _check_channel(self, value: Any) -> Any:
        return one_of("channel", value, self._channels())

    @checks("pixel")
    def _check_pixel(self, pixel: Any) -> tuple[int, ...] | None:
        size = self.values.shape[:2]
        if pixel is None:
            return None
        if np.shape(pixel) != (2,) or not all(at in range(length) for at, length in zip(pixel, size, strict=True)):
            raise Error(f"A pixel is (y, x) inside {size}, not {pixel!r}.")
        return tuple(map(int, pixel))

    def _channels(self) -> list[int | str]:
        return ["rgb", "max", *range(self.values.shape[2])]

    @traitlets.observe("image")
    def _open(self, _: object) -> None:
        count = self.values.shape[2]
        with self.hold_sync():
            if self.pixel and any(np.greater_equal(self.pixel, self.values.shape[:2])):
                self.pixel = None
            self.channel = "max" if self._pictures[self.image].is_difference else "rgb" if 2 <= count <= 4 else 0
            self._choose_channels()
            self.exposure = _fitting_exposure(self._small)
            self._describe()

    @traitlets.observe("channel")
    def _choose_channels(self, _: object = None) -> None:
        self._small, self._stride = _shrunk(_shown_channels(self.values, self.channel))
        self._offer(image=list(self._pictures), channel=self._channels())
        self._develop()

    @traitlets.observe("exposure")
    def _develop(self, _: object = None) -> None:
        self.pixels = _developed(self._small, self.exposure)
        rows, columns = self.pixels.shape[:2]
        self._frame = {"rows": rows, "columns": columns, "step": self._stride, "pixels": self.pixels.tobytes()}

    @traitlets.observe("_clicked")
    def _pick(self, _: object) -> None:
        """Of the pixels that were drawn as one, the one that shows."""
        if self._clicked:
            (top, left), self._clicked = np.multiply(self._clicked, self._stride), None
            patch = _shown_channels(self.values[top : top + self._stride, left : left + self._stride], self.channel)
            down, across, _ = np.unravel_index(np.abs(patch).argmax(), patch.shape)
            self.pixel = (top + down, left + across)

    @traitlets.observe("pixel")
    def _describe(self, _: object = None) -> None:
        if self.pixel is None:
            self._readout = ""
            return
        values = self.values[self.pixel]
        listed = range(len(values)) if len(values) <= _MOST_VALUES_LISTED else [self._channel_at_pixel()]
        self._readout = "y {}, x {}: ".format(*self.pixel) + ", ".join(f"[{at}] {values[at]:.7g}" for at in listed)

    @property
    def element(self) -> tuple[str, tuple[int, ...]] | None:
        """The output and the (y, x, channel) that were clicked, if the picture is of a comparison."""
        output = self._pictures[self.image].output
        return (output, (*self.pixel, self._channel_at_pixel())) if output and self.pixel else None

    def _channel_at_pixel(self) -> int:
        return int(np.abs(self.values[self.pixel]).argmax() if isinstance(self.channel, str) else self.channel)

    def _picture(self) -> bytes:
        zoom, file = max(_LEAST_SAVED_SIDE // max(self.pixels.shape[:2]), 1), io.BytesIO()
        imsave(file, self.pixels.repeat(zoom, 0).repeat(zoom, 1), format="png")
        return file.getvalue()


class Picture(NamedTuple):
    read: Callable[[], Values]
    output: str | None = None  # of the comparison that it shows
    is_difference: bool = False


def _pictures_of(source: object) -> dict[str, Picture]:
    """By name. Nothing is read yet."""
    if isinstance(source, list):
        return {name: picture for each in source for name, picture in _pictures_of(each).items()}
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


def _shown_channels(values: Values, channel: int | str) -> Values:
    """One channel; the first three as "rgb"; or, as "max", the largest magnitude among them."""
    if channel == "max":
        return np.asarray(np.abs(values).max(axis=2, keepdims=True))
    if channel == "rgb":
        return np.pad(values[..., :3], [(0, 0), (0, 0), (0, max(3 - values.shape[2], 0))])
    return values[..., int(channel), None]


def _fitting_exposure(values: Values) -> float:
    """The stops that bring the largest finite magnitude between a half and one."""
    peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    return float(-math.ceil(math.log2(peak))) if peak else 0.0


def _shrunk(values: Values) -> tuple[Values, int]:
    """Small enough to show, and by what factor. Each pixel keeps its largest magnitude, so that no fault is lost."""
    step = math.ceil(max(values.shape[:2]) / _MOST_PIXELS_A_SIDE)
    for axis in (0, 1) if step > 1 else ():
        starts = np.arange(0, values.shape[axis], step)
        high, low = np.maximum.reduceat(values, starts, axis), np.minimum.reduceat(values, starts, axis)
        values = np.where(-low > high, low, high)
    return values, step


def _developed(values: Values, exposure: float) -> NDArray[np.uint8]:
    """RGBA with a gamma of 2.2. A single channel is grey, or blue where negative. NaNs and infinities are orange."""
    finite = np.isfinite(values)
    light = np.clip(np.where(finite, values, 0).astype(np.float64) * 2.0**exposure, -1, 1)
    level = np.abs(light) ** (1 / 2.2)
    colours = level * np.where(light < 0, _NEGATIVE, 1) if values.shape[2] == 1 else np.where(light > 0, level, 0)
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
