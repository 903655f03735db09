"""`rrlab.explore`: the views, linked."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets
from numpy.typing import ArrayLike

from rrlab.capture import Capture, Launch, Result
from rrlab.capture.capture import occurrences
from rrlab.comparison import Comparison
from rrlab.comparison.excerpts import owner_of, pair_of, position_of
from rrlab.comparison.tolerance import Tolerance
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.symptom import explain_element
from rrlab.errors import Error
from rrlab.interpreter.replay import Replay, replay
from rrlab.widgets.block_detail import BlockDetail
from rrlab.widgets.block_map import ErrorMap
from rrlab.widgets.fragment_viewer import FragmentViewer
from rrlab.widgets.image_viewer import ImageViewer
from rrlab.widgets.pickers import BlockPicker, LaunchPicker
from rrlab.widgets.side_picker import Side, SidePicker, is_layer
from rrlab.widgets.stage_viewer import StageViewer
from rrlab.widgets.stepper import Stepper
from rrlab.widgets.tabs import Tabs

Dumps = Mapping[Sequence[int], Mapping[str, ArrayLike]]


def explore(
    capture: Capture | Launch,
    expected: Side | None = None,
    actual: Side | None = None,
    *,
    kernel: str | None = None,
    frame: int = 1,
    variant: str | None = None,
    dumps: Dumps | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
) -> "Explorer":
    """The workbench: click a bad block, then a wrong element, and the stepper stands at the store that wrote it.

    - `expected`, `actual`: "recording", "replay" or "reference", the last two perhaps with a profile, as in
      "replay ideal"; a port's output folder; or a Result. By default the first two that the launch has.
    - `kernel`, `frame`: the launch to start on, as in `capture.launch`. By default that of a Result, or else the first.
    - `variant`: of the reference. `dumps`: a port's stages by block, each as `compare_stages` takes them.
    - `atol`, `rtol`, `steps`: as for `compare`.
    """
    if not isinstance(capture, Capture | Launch):
        raise Error(f"explore takes a Capture, from rrlab.open_capture, or a Launch, not a {type(capture).__name__}.")
    if not isinstance(dumps, Mapping | None) or not all(isinstance(block, tuple) for block in dumps or ()):
        raise Error("dumps= takes a port's stages by block, such as {(2, 1): {'norm': array}}.")
    Tolerance(atol, rtol, steps)  # refuses bad ones now
    sides = SidePicker(expected, actual, variant, {"atol": atol, "rtol": rtol, "steps": steps})
    if isinstance(capture, Launch):
        return Explorer(capture, sides, variant, dumps or {})
    if kernel is None:
        paths = {side.launch.path for side in (expected, actual) if isinstance(side, Result)}
        entries = (entry for entry in capture._entries if entry.kernel)
        found = (place for place, entry in zip(occurrences(capture), entries, strict=True) if entry.path in paths)
        kernel, frame = next(found, (None, frame))
    return Explorer(LaunchPicker(capture, kernel, frame), sides, variant, dumps or {})


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Each view is an attribute, and setting its traits does what a click does.

    `launches` and `sides` stay. `blocks`, `map` and `detail` are made anew for each comparison, or are None.
    `images`, `stages`, `stepper` and `fragments` are made when first shown or asked for.
    """

    def __init__(self, source: LaunchPicker | Launch, sides: SidePicker, variant: str | None, dumps: Dumps) -> None:
        super().__init__(layout={"padding": "4px 8px"})
        self.add_class("rr-widget")
        self.launches = source if isinstance(source, LaunchPicker) else None
        self.sides = sides
        self.blocks: BlockPicker | None = None
        self.map: ErrorMap | None = None
        self.detail: BlockDetail | None = None
        self.explanation: Explanation | None = None  # of the picked element
        self._variant, self._dumps = variant, {(*block, 0, 0)[:3]: each for block, each in dumps.items()}
        self._debugger: Debugger | None = None
        self._opened_with: tuple[object, ...] = ()
        self._run: Result | None = None
        self._note = ipywidgets.HTML()
        self._symptoms = Tabs({"Elements": self._elements, "Images": self._images, "Stages": self._stages})
        self._causes = Tabs({"Stepper": lambda: Stepper(self.debugger), "Fragments": self._fragments})
        self._start = ipywidgets.Button(description="Step through this block", layout={"width": "auto"})
        self._start.on_click(lambda _: self._show_causes())

        sides.observe(self._show_comparison, "diff")
        if self.launches is not None:
            self.launches.observe(lambda change: sides.turn_to(change.new), "launch")
        sides.turn_to(source if isinstance(source, Launch) else source.launch)
        self._lay_out()

    @property
    def launch(self) -> Launch:
        if self.sides.launch is None:
            raise Error("The chosen launch is broken.")
        return self.sides.launch

    @property
    def diff(self) -> Comparison:
        if self.sides.diff is None:
            raise Error(f"Nothing is compared. {self.sides._error}")
        return self.sides.diff

    @property
    def debugger(self) -> Debugger:
        """Of the picked block, under the profile of the side that is a replay."""
        if self._debugger is None:
            side = self._computed_side()
            launch = side.launch if isinstance(side, Replay) else self.launch
            return self._open_block(launch, self._block(), numerics=side.numerics, fuse=side.fuse)
        return self._debugger

    @property
    def images(self) -> ImageViewer:
        view: ImageViewer = self._symptoms.view("Images")
        return view

    @property
    def stages(self) -> StageViewer:
        view: StageViewer = self._symptoms.view("Stages")
        return view

    @property
    def stepper(self) -> Stepper:
        view: Stepper = self._causes.view("Stepper")
        return view

    @property
    def fragments(self) -> FragmentViewer:
        view: FragmentViewer = self._causes.view("Fragments")
        return view

    def _lay_out(self) -> None:
        parts = [self.launches, self.sides]
        if self.map is not None:
            below = self._causes if self._debugger else ipywidgets.HBox([self._start])
            parts += [self.blocks, self.map, self._symptoms, self._note, below]
        self.children = [part for part in parts if part is not None]

    def _show_comparison(self, _: object) -> None:
        old = self.blocks, self.map, self.detail
        self.blocks = self.map = self.detail = self._run = None
        self._forget_debugger()
        self._symptoms.forget("Images", "Stages", "Elements")
        if self.sides.diff is not None and self.diff.outputs:
            self.detail = BlockDetail(self.diff)
            self.map = ErrorMap(self.diff, block=self.detail.block)
            if not isinstance(self.detail.block, str):
                worst = [block for block in self.diff.worst_blocks(5) if isinstance(block, tuple)]
                self.blocks = BlockPicker(self.launch, worst, block=self.detail.block)
            for view in filter(None, (self.blocks, self.map, self.detail)):
                view.observe(self._follow_block, "block")
            self.map.observe(self._follow_output, "output")
            self.detail.observe(self._follow_element, "element")
            self._symptoms.show()
        self._lay_out()
        for view in filter(None, old):
            view.close()

    def _follow_block(self, change: Any) -> None:
        if change.new is None:
            return
        for view in filter(None, (self.detail, self.map, self.blocks)):
            view.block = change.new
        if change.owner is self.detail:
            self._forget_debugger()
            self._symptoms.forget("Stages")
            self._symptoms.show()
            self._lay_out()

    def _follow_output(self, change: Any) -> None:
        if self.detail and change.new is not None:
            self.detail.output = change.new

    def _follow_pixel(self, change: Any) -> None:
        viewer = change.owner
        output = viewer._pictures[viewer.image].output
        if self.detail and output and change.new:
            index = (*change.new, viewer._channel_at_pixel())[: len(pair_of(self.diff, output).layout.shape)]
            if (block := owner_of(self.diff, output, index)) is None:
                raise Error(f"No block writes {output}{list(index)}.")
            self.detail.block, self.detail.output, self.detail.element = block, output, index

    def _follow_element(self, change: Any) -> None:
        self.explanation = None
        if change.new is None:
            return
        self._say("Finding the store…")
        try:
            self.explanation = self._explain(change.owner.output, change.new)
        except Error as error:
            if self._debugger:
                self._show_causes()
            self._say(str(error))
            return
        self._show_causes()
        self.stepper.explanation, self.stepper.thread = self.explanation, self.explanation.thread
        self._say(self._account(change.owner.output, change.new, self.explanation))

    def _explain(self, output: str, index: tuple[int, ...]) -> Explanation:
        if self._run is None:
            side = self._computed_side()
            is_replay = isinstance(side, Replay)
            self._run = side if is_replay else replay(self.launch, numerics=side.numerics, progress=False)
        pair = pair_of(self.diff, output)
        if pair.place and pair.place.target.kind == "surface" and pair.place.element_size < pair.layout.format.size:
            index = (*index[:2], 0)  # the channels of a packed texel are one stored element
        return explain_element(self._open_block, self._run.launch, output, index, self._run)

    def _account(self, output: str, index: tuple[int, ...], explanation: Explanation) -> str:
        """A port or a recording cannot be stepped, so say whose value the stepped PTX gives."""
        pair, run = pair_of(self.diff, output), explanation.debugger.result
        said = f"Thread {explanation.thread} stores {output}{list(index)} here, in the PTX under {run.numerics}."
        if pair.place is None or pair.place.element_size != pair.layout.format.size:
            return said
        kind, key = pair.place.target
        memory = (run.buffers if kind == "alloc" else run.surfaces)[key]
        position = position_of(pair, index)
        stored = pair.place.cut(memory.reshape(-1).view("u1"))[position]
        sides = {"expected": pair.expected, "actual": pair.actual}
        equal = " and the ".join(name for name, side in sides.items() if side.bits[position] == stored)
        return f"{said} It gives {f'the {equal}' if equal else 'neither the expected nor the actual'} value."

    def _computed_side(self) -> Result:
        """A replay if there is one, or else a side that names its profile. The actual side comes first."""
        sides = [self.sides.results[name] for name in (self.sides.actual, self.sides.expected)]
        return max(sides, key=lambda side: (isinstance(side, Replay), side.numerics is not None))

    def _block(self) -> tuple[int, ...]:
        block = self.detail.block if self.detail else None
        if not isinstance(block, tuple):
            raise Error(f"No block is picked: {self.diff._partition.source}.")
        return block

    def _open_block(self, launch: Launch, block: Sequence[int], **options: Any) -> Debugger:
        """The present debugger if it fits, which keeps its breakpoints and its views."""
        wanted = launch, tuple(block), {name: value for name, value in options.items() if value}
        if self._debugger is None or wanted != self._opened_with:
            debugger = Debugger(launch, block, **options)
            self._causes.forget("Stepper", "Fragments")
            self._debugger, self._opened_with = debugger, wanted
        return self._debugger

    def _forget_debugger(self) -> None:
        self._debugger = self.explanation = None
        self._causes.forget("Stepper", "Fragments")
        self._say("Click an element to reach the store that wrote it.")

    def _show_causes(self) -> None:
        try:
            self._causes.view("Stepper")
        except Error as error:
            self._say(str(error))
        else:
            self._causes.show()
            self._lay_out()

    def _say(self, text: str) -> None:
        self._note.value = f'<div style="white-space: pre-wrap; line-height: 1.4; margin: 4px 0">{escape(text)}</div>'

    def _elements(self) -> BlockDetail | None:
        return self.detail

    def _images(self) -> ImageViewer:
        viewer = ImageViewer([self.diff, self.launch])
        viewer.observe(self._follow_pixel, "pixel")
        return viewer

    def _stages(self) -> StageViewer:
        if not is_layer(self.launch):
            raise Error("Only the K and M layers have reference stages.")
        block = self._block()
        return StageViewer(self.launch, block, self._dumps.get(block), self._variant, self._computed_side().numerics)

    def _fragments(self) -> FragmentViewer:
        return FragmentViewer(self.debugger)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """A saved notebook keeps the error map."""
        still, _ = (self.map or self.sides)._repr_mimebundle_()
        return still | super()._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Explorer {self.sides._verdict}>"
