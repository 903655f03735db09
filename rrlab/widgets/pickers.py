"""Choosing a launch of a capture, and a block of a launch."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import traitlets

from rrlab.capture.capture import Capture, occurrences
from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.model.memory import block_numbers
from rrlab.widgets.base import View, script, stylesheet
from rrlab.widgets.menus import MenuView, checks, one_of


class LaunchPicker(MenuView):
    """`kernel` and `frame` are as in `capture.launch`, and `launch` is what they choose."""

    _esm = script("launch_picker")
    _css = stylesheet("cells")

    kernel = traitlets.Unicode().tag(sync=True)
    frame = traitlets.Int(1).tag(sync=True)
    launch = traitlets.Instance(Launch, allow_none=True, read_only=True)
    _caption = traitlets.Unicode().tag(sync=True)

    def __init__(self, capture: Capture, kernel: str | None = None, frame: int = 1, **traits: Any) -> None:
        if not isinstance(capture, Capture):
            raise Error(f"LaunchPicker takes a Capture, from rrlab.open_capture, not a {type(capture).__name__}.")
        self._capture = capture
        self._frame_counts = dict(occurrences(capture))
        super().__init__(**traits)
        self.kernel = capture.launches[0].kernel if kernel is None else kernel
        self.frame = frame

    @checks("kernel")
    def _check_kernel(self, value: Any) -> str:
        return self._capture._kernel_named(value)

    @checks("frame")
    def _check_frame(self, value: Any) -> Any:
        return one_of("frame", value, self._frames())

    def _frames(self) -> range:
        return range(1, self._frame_counts[self.kernel] + 1)

    @traitlets.observe("kernel", "frame")
    def _choose(self, _: object) -> None:
        self.frame = min(self.frame, self._frame_counts[self.kernel])
        self._offer(kernel=list(self._frame_counts), frame=self._frames())
        launch = None
        with self._errors_in_place():  # a broken frame must not bar the way to the others
            self._error = ""
            launch = self._capture.launch(self.kernel, self.frame)
        self._caption = f"grid {launch.grid}, block {launch.block}" if launch else ""
        self.set_trait("launch", launch)

    def _picture(self) -> str:
        return f"<p>{escape(self.kernel)}, frame {self.frame}: {self._caption}</p>"


class BlockPicker(View):
    """A `block` of a launch's grid, typed or taken from the `suggested` ones, such as `diff.worst_blocks()`."""

    _esm = script("block_picker")
    _css = stylesheet("cells")

    block = traitlets.Any((0, 0, 0)).tag(sync=True)
    _grid = traitlets.Any().tag(sync=True)
    _suggested = traitlets.Any().tag(sync=True)

    def __init__(self, launch: Launch, suggested: Sequence[Sequence[int]] = (), **traits: Any) -> None:
        if not isinstance(launch, Launch):
            raise Error(f"BlockPicker takes a Launch, such as capture.launches[0], not a {type(launch).__name__}.")
        self._launch = launch
        super().__init__(_grid=launch.grid, _suggested=list(map(self._inside, suggested)), **traits)

    @checks("block")
    def _check_block(self, value: Any) -> tuple[int, ...]:
        return self._inside(value)

    def _inside(self, block: Sequence[int]) -> tuple[int, ...]:
        grid = self._launch.grid
        return tuple(map(int, np.unravel_index(block_numbers(grid, [block])[0], grid[::-1])))[::-1]

    def _picture(self) -> str:
        return f"<p>Block {self.block} of the grid {self._launch.grid}</p>"
