"""Textures, surfaces and image-shaped tensors as pictures."""

import io
from typing import Any

import numpy as np
import traitlets
from matplotlib.image import imsave

from rrlab.errors import Error
from rrlab.widgets.base import script, stylesheet
from rrlab.widgets.menus import MenuView, checks, one_of
from rrlab.widgets.pictures import Values, developed, fitting_exposure, pictures_of, shown_channels, shrunk

_MOST_VALUES_LISTED = 4
_LEAST_SAVED_SIDE = 320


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
        self._pictures = pictures_of(source)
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
            self.exposure = fitting_exposure(self._small)
            self._describe()

    @traitlets.observe("channel")
    def _choose_channels(self, _: object = None) -> None:
        self._small, self._step = shrunk(shown_channels(self.values, self.channel))
        self._offer(image=list(self._pictures), channel=self._channels())
        self._develop()

    @traitlets.observe("exposure")
    def _develop(self, _: object = None) -> None:
        self.pixels = developed(self._small, self.exposure)
        rows, columns = self.pixels.shape[:2]
        self._frame = {"rows": rows, "columns": columns, "step": self._step, "pixels": self.pixels.tobytes()}

    @traitlets.observe("_clicked")
    def _pick(self, _: object) -> None:
        """Of the pixels that were drawn as one, the one that shows."""
        if self._clicked:
            (top, left), self._clicked = np.multiply(self._clicked, self._step), None
            patch = shown_channels(self.values[top : top + self._step, left : left + self._step], self.channel)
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

    def _channel_at_pixel(self) -> int:
        return int(np.abs(self.values[self.pixel]).argmax() if isinstance(self.channel, str) else self.channel)

    def _picture(self) -> bytes:
        zoom, file = max(_LEAST_SAVED_SIDE // max(self.pixels.shape[:2]), 1), io.BytesIO()
        imsave(file, self.pixels.repeat(zoom, 0).repeat(zoom, 1), format="png")
        return file.getvalue()
