"""Textures, surfaces and image-shaped tensors as 8-bit pictures."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import numpy as np
import traitlets
from matplotlib.image import imsave
from numpy.typing import NDArray

from rrlab.errors import Error
from rrlab.widgets.base import MenuView, checks, command, one_of, script, stylesheet
from rrlab.widgets.pictures import Picture, Values, pictures_of

_MOST_VALUES_LISTED = 4
_LEAST_SAVED_SIDE = 320
_MOST_PIXELS_A_SIDE = 1024
_THUMBNAIL_SIDE = 96
_NONFINITE = (213, 94, 0)
_NEGATIVE = np.array([0.2, 0.6, 1])


class ImageViewer(MenuView):
    """The pictures of a Launch (before it runs), a Result, a Comparison, arrays by name, or a list of those.

    `channel` is a number, "rgb", or "max" for the largest magnitude. `exposure` is in stops, and is fitted anew to each
    `image`. `pixel` is the (y, x) that was clicked. `values` has the whole image, and `pixels` its colours.
    """

    _esm = script("image_viewer")
    _css = stylesheet("cells")

    image = traitlets.Unicode().tag(sync=True)
    channel = traitlets.Any("max").tag(sync=True)
    exposure = traitlets.Float(0, min=-200, max=200).tag(sync=True)
    pixel = traitlets.Any(None).tag(sync=True)
    _frame = traitlets.Dict().tag(sync=True)
    _readout = traitlets.Unicode().tag(sync=True)
    _catalogue = traitlets.Dict().tag(sync=True)
    values: Values

    def __init__(self, source: object, image: str | None = None, **traits: Any) -> None:
        self._pictures = _some_pictures_of(source)
        chosen = {name: traits.pop(name) for name in ("channel", "exposure", "pixel") if name in traits}
        super().__init__(**traits)
        self._list_pictures()
        self.image = next(iter(self._pictures)) if image is None else image
        for name, value in chosen.items():
            setattr(self, name, value)

    def turn_to(self, source: object) -> None:
        """Show other pictures. The chosen one stays, as it is developed, if there is one of its name."""
        self._pictures = _some_pictures_of(source)
        image, channel, exposure = self.image, self.channel, self.exposure
        with self.hold_sync():
            self.pixel = None
            self._list_pictures()
            self.image = image if image in self._pictures else next(iter(self._pictures))  # which reads it
            if self.image == image:
                self._open()
                if channel in self._channels():
                    self.channel, self.exposure = channel, exposure

    def _list_pictures(self) -> None:
        rows = [
            {"name": name, "subject": each.subject, "moment": each.moment, "title": _caption(each)}
            for name, each in self._pictures.items()
        ]
        # Other pictures may have the same names, and the count makes that a change too.
        self._catalogue = {"pictures": rows, "count": self._catalogue.get("count", 0) + 1}

    @checks("image")
    def _check_image(self, value: Any) -> Any:
        self._raster = self._pictures[one_of("image", value, self._pictures)].read()
        self.values = self._raster.values
        return value

    @checks("channel")
    def _check_channel(self, value: Any) -> Any:
        return one_of("channel", value, self._channels())

    @checks("pixel")
    def _check_pixel(self, pixel: Any) -> tuple[int, ...] | None:
        return None if pixel is None else self._inside(pixel)

    def _inside(self, pixel: Any) -> tuple[int, int]:
        size = self.values.shape[:2]
        if np.shape(pixel) != (2,) or not all(at in range(length) for at, length in zip(pixel, size, strict=True)):
            raise Error(f"A pixel is (y, x) inside {size}, not {pixel!r}.")
        return int(pixel[0]), int(pixel[1])

    def _channels(self) -> list[int | str]:
        return ["rgb", "max", *range(self.values.shape[2])]

    @traitlets.observe("image")
    def _open(self, _: object = None) -> None:
        with self.hold_sync():
            if self.pixel and any(np.greater_equal(self.pixel, self.values.shape[:2])):
                self.pixel = None
            self.channel = _usual_channel(self._pictures[self.image], self.values)
            self._choose_channels()
            self.exposure = _fitting_exposure(self._small)
            self._describe()

    @traitlets.observe("channel")
    def _choose_channels(self, _: object = None) -> None:
        self._stride = math.ceil(max(self.values.shape[:2]) / _MOST_PIXELS_A_SIDE)
        self._small = _shrunk(_shown_channels(self.values, self.channel), self._stride)
        self._offer(channel=self._channels())
        self._develop()
        self._describe()

    @traitlets.observe("exposure")
    def _develop(self, _: object = None) -> None:
        self.pixels = _developed(self._small, self.exposure)
        rows, columns, channels = self.values.shape
        self._frame = {
            "rows": rows,
            "columns": columns,
            "step": self._stride,
            "pixels": self.pixels.tobytes(),
            "caption": f"{_caption(self._pictures[self.image])} × {channels}, {columns} × {rows}",  # noqa: RUF001
            "count": self._catalogue["count"],
        }

    @command
    def _patch(self, top: int, left: int, bottom: int, right: int, step: int) -> bytes:
        """The colours of a part, at the resolution that the browser shows."""
        part = _shown_channels(self.values[top:bottom, left:right], self.channel)
        return _developed(_shrunk(part, step), self.exposure).tobytes()

    @command
    def _thumbnail(self, name: str) -> str:
        picture = self._pictures[one_of("image", name, self._pictures)]
        values = self.values if name == self.image else picture.read().values
        step = math.ceil(max(values.shape[:2]) / _THUMBNAIL_SIDE)
        small = _shrunk(_shown_channels(values, _usual_channel(picture, values)), step)
        return f"data:image/png;base64,{base64.b64encode(_png(_developed(small, _fitting_exposure(small)))).decode()}"

    @command
    def _click(self, y: int, x: int, reach: int) -> None:
        if self.pixel == (pixel := self._strongest_near(y, x, reach)):
            self._pick_again("pixel")
        self.pixel = pixel

    @command
    def _texts_at(self, y: int, x: int, reach: int) -> str:
        pixel = self._strongest_near(y, x, reach)
        return "\n".join(self._element_text(pixel, channel) for channel in self._listed_channels(pixel))

    def _strongest_near(self, y: int, x: int, reach: int) -> tuple[int, int]:
        """Of the pixels that were drawn as one, the one that shows. The nearest wins among equals."""
        y, x = self._inside((y, x))
        top, left = max(y - reach, 0), max(x - reach, 0)
        part = _shown_channels(self.values[top : y + reach + 1, left : x + reach + 1], self.channel)
        strengths = np.nan_to_num(np.abs(part).max(axis=2), nan=np.inf)
        found = np.argwhere(strengths == strengths.max()) + np.array([top, left])
        y, x = found[np.abs(found - (y, x)).sum(axis=1).argmin()].tolist()
        return y, x

    @traitlets.observe("pixel")
    def _describe(self, _: object = None) -> None:
        picture, pixel = self._pictures[self.image], self.pixel
        if pixel is None:
            self._readout = ""
        elif picture.is_compared or len(channels := self._listed_channels(pixel)) == 1:
            self._readout = self._element_text(pixel, self._channel_at(pixel))
        else:
            texts = (self._raster.text((pixel[0], pixel[1], channel)) for channel in channels)
            self._readout = f"{picture.subject}{list(pixel)}: {', '.join(texts)}"

    @property
    def element(self) -> tuple[str, tuple[int, ...]] | None:
        """The output and the index that were clicked, if the picture is of a comparison."""
        picture = self._pictures[self.image]
        if not (picture.is_compared and self.pixel):
            return None
        return picture.subject, (*self.pixel, self._channel_at(self.pixel))[: picture.dims]

    def _element_text(self, pixel: tuple[int, int], channel: int) -> str:
        picture, index = self._pictures[self.image], (*pixel, channel)
        return f"{picture.subject}{list(index[: picture.dims])}: {self._raster.text(index)}"

    def _listed_channels(self, pixel: tuple[int, int]) -> list[int]:
        count = self.values.shape[2]
        return list(range(count)) if count <= _MOST_VALUES_LISTED else [self._channel_at(pixel)]

    def _channel_at(self, pixel: tuple[int, int]) -> int:
        """Where several show: the one that differs most, or else the largest."""
        if not isinstance(self.channel, str):
            return int(self.channel)
        errors = self._raster.errors(pixel)
        return int((errors if errors.any() else np.abs(self.values[pixel])).argmax())

    def _picture(self) -> bytes:
        zoom = max(_LEAST_SAVED_SIDE // max(self.pixels.shape[:2]), 1)
        return _png(self.pixels.repeat(zoom, 0).repeat(zoom, 1))


def _some_pictures_of(source: object) -> dict[str, Picture]:
    if not (pictures := pictures_of(source)):
        raise Error("There is no texture, surface, or region whose dims start with y and x.")
    return pictures


def _caption(picture: Picture) -> str:
    return " · ".join(filter(None, (picture.subject, picture.when, picture.format)))


def _usual_channel(picture: Picture, values: Values) -> int | str:
    return "max" if picture.moment == "difference" else "rgb" if 2 <= values.shape[2] <= 4 else 0


def _png(pixels: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    imsave(file, pixels, format="png")
    return file.getvalue()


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


def _shrunk(values: Values, step: int) -> Values:
    """One pixel for `step` a side. Each keeps its largest magnitude, so that no fault is lost."""
    for axis in (0, 1) if step > 1 else ():
        starts = np.arange(0, values.shape[axis], step)
        high, low = np.maximum.reduceat(values, starts, axis), np.minimum.reduceat(values, starts, axis)
        values = np.where(-low > high, low, high)
    return values


def _developed(values: Values, exposure: float) -> NDArray[np.uint8]:
    """RGBA with a gamma of 2.2. A single channel is grey, or blue where negative. NaNs and infinities are orange."""
    finite = np.isfinite(values)
    light = np.clip(np.where(finite, values, 0).astype(np.float64) * 2.0**exposure, -1, 1)
    level = np.abs(light) ** (1 / 2.2)
    colours = level * np.where(light < 0, _NEGATIVE, 1) if values.shape[2] == 1 else np.where(light > 0, level, 0)
    pixels = np.full((*values.shape[:2], 4), 255, np.uint8)
    pixels[..., :3] = np.where(finite.all(axis=2, keepdims=True), np.rint(colours * 255), _NONFINITE)
    return pixels
