"""`explore` and the workbench that it opens: the views, each following the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import ipywidgets
from numpy.typing import ArrayLike

from rrlab.capture.capture import Capture, occurrences
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.excerpts import owner_of, pair_of, position_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources, source_paths
from rrlab.debugger.symptom import explain_element
from rrlab.errors import Error
from rrlab.languages.replaying import ReplayOptions, replay
from rrlab.machine.replay import Replay
from rrlab.machine.setup import Setup
from rrlab.model.launch import has_code
from rrlab.widgets.blocks import BlockDetail, ErrorMap
from rrlab.widgets.fragment_viewer import FragmentViewer
from rrlab.widgets.image_viewer import ImageViewer
from rrlab.widgets.pickers import BlockPicker, LaunchPicker, Side, SidePicker, is_layer
from rrlab.widgets.stage_viewer import StageViewer
from rrlab.widgets.stepper import Stepper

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
    sources: Sources = (),
) -> Explorer:
    """The workbench: click a bad block, then a wrong element, and the stepper stands at the store that wrote it.

    - `expected`, `actual`: "recording", "replay" or "reference", the last two perhaps with a profile, as in
      "replay ideal"; a port's output folder; a Result; arrays, as for `compare`; or another Capture of the same
      frames. By default the first two that the launch has. Of a port, "replay" is its own, and "original" is a
      replay of its original.
    - `kernel`, `frame`: the launch to start on, as in `capture.launch`. By default that of a Result, or else the first.
    - `variant`: of the reference. `dumps`: a port's stages by block, each as `compare_stages` takes them.
    - `atol`, `rtol`, `steps`: as for `compare`. `sources`: as for `debug`.
    """
    if not isinstance(capture, Capture | Launch):
        raise Error(f"explore takes a Capture, from rrlab.open_capture, or a Launch, not a {type(capture).__name__}.")
    if not isinstance(dumps, Mapping | None) or not all(isinstance(block, tuple) for block in dumps or ()):
        raise Error("dumps= takes a port's stages by block, such as {(2, 1): {'norm': array}}.")
    Tolerance(atol, rtol, steps)  # refuses bad ones now
    sides = SidePicker(expected, actual, variant, {"atol": atol, "rtol": rtol, "steps": steps})
    view = partial(
        Explorer, sides=sides, frame=frame, variant=variant, dumps=dumps or {}, sources=source_paths(sources)
    )
    if isinstance(capture, Launch):
        return view(capture)
    if kernel is None:
        paths = {side.launch.path for side in (expected, actual) if isinstance(side, Result)}
        entries = (entry for entry in capture.entries if entry.kernel)
        found = (place for place, entry in zip(occurrences(capture), entries, strict=True) if entry.path in paths)
        kernel, frame = next(found, (None, frame))
    return view(LaunchPicker(capture, kernel, frame))


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Each view is an attribute, and setting its traits does what a click does.

    `launches` and `sides` stay. `blocks`, `map` and `detail` are made anew for each comparison, or are None.
    `images`, `stages`, `stepper` and `fragments` are made when first shown or asked for.
    """

    def __init__(
        self,
        source: LaunchPicker | Launch,
        *,
        sides: SidePicker,
        frame: int,
        variant: str | None,
        dumps: Dumps,
        sources: Sources,
    ) -> None:
        super().__init__(layout={"padding": "4px 8px"})
        self.add_class("rr-widget")
        self.launches = source if isinstance(source, LaunchPicker) else None
        self.sides = sides
        self.blocks: BlockPicker | None = None
        self.map: ErrorMap | None = None
        self.detail: BlockDetail | None = None
        self.explanation: Explanation[Debugger] | None = None  # of the picked element
        self._variant, self._dumps = variant, {(*block, 0, 0)[:3]: each for block, each in dumps.items()}
        self._stepping = _Stepping(sides, sources, lambda: self._causes.forget("Stepper", "Fragments"))
        self._note = ipywidgets.HTML()
        self._symptoms = _Tabs({"Elements": lambda: self.detail, "Images": self._images, "Stages": self._stages})
        self._causes = _Tabs(
            {"Stepper": lambda: Stepper(self.debugger), "Fragments": lambda: FragmentViewer(self.debugger)}
        )
        self._start = ipywidgets.Button(description="Step through this block", layout={"width": "auto"})
        self._start.on_click(lambda _: self._show_causes())

        sides.observe(self._show_comparison, "diff")
        if isinstance(source, Launch):
            sides.turn_to(source, frame)
        else:
            source.observe(lambda _: self._turn(source), "launch")
            sides.turn_to(source.launch, source.frame)
        if sides.diff is None:
            self._show_comparison()

    @property
    def launch(self) -> Launch:
        if self.sides.launch is None:
            raise Error("The chosen launch is broken.")
        return self.sides.launch

    @property
    def diff(self) -> Comparison:
        if self.sides.diff is None:
            raise Error(f"Nothing is compared. {self.sides.error}")
        return self.sides.diff

    @property
    def debugger(self) -> Debugger:
        """Of the picked block, under the profile of the side that is a replay."""
        return self._stepping.debugger or self._stepping.open_block(self._block())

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
        parts = [self.launches, self.sides, self.blocks]
        if self.map is not None:
            parts += [self.map, self._symptoms]
        if self.map is not None or self.blocks is not None:
            parts += [self._note, self._causes if self._stepping.debugger else ipywidgets.HBox([self._start])]
        self.children = [part for part in parts if part is not None]

    def _turn(self, launches: LaunchPicker) -> None:
        before = self.sides.diff
        self.sides.turn_to(launches.launch, launches.frame)
        if before is None and self.sides.diff is None:  # which is no change to observe
            self._show_comparison()

    def _show_comparison(self, _: object = None) -> None:
        old = self.blocks, self.map, self.detail
        self.blocks = self.map = self.detail = None
        self._stepping.forget_run()
        self._forget_debugger()
        self._symptoms.forget("Images", "Stages", "Elements")
        if self.sides.diff is not None and self.diff.outputs:
            with self.sides.errors_in_place():  # a file may have changed since it was compared
                self._make_views()
        elif self.sides.launch is not None and has_code(self.launch):  # it may fault, and can be stepped
            self.blocks = BlockPicker(self.launch)
            self.blocks.observe(self._follow_block, "block")
        self._lay_out()
        for view in filter(None, old):
            view.close()

    def _make_views(self) -> None:
        detail = BlockDetail(self.diff)
        self.detail, self.map = detail, ErrorMap(self.diff, block=detail.block)
        if not isinstance(detail.block, str):
            worst = [block for block in self.diff.worst_blocks(5) if isinstance(block, tuple)]
            self.blocks = BlockPicker(self._stepping.launch, worst, block=detail.block)
        for view in filter(None, (self.blocks, self.map, detail)):
            view.observe(self._follow_block, "block")
        self.map.observe(self._follow_output, "output")
        detail.observe(self._follow_element, "element")
        self._symptoms.show()

    def _follow_block(self, change: Any) -> None:
        if change.new is None:
            return
        for view in filter(None, (self.detail, self.map, self.blocks)):
            view.block = change.new
        if change.owner is (self.detail or self.blocks):
            self._forget_debugger()
            self._symptoms.forget("Stages")
            if self.detail:
                self._symptoms.show()
            self._lay_out()

    def _follow_output(self, change: Any) -> None:
        if self.detail and change.new is not None:
            self.detail.output = change.new

    def _follow_pixel(self, change: Any) -> None:
        if self.detail and change.owner.element:
            output, place = change.owner.element
            index = place[: len(pair_of(self.diff, output).layout.shape)]
            if (block := owner_of(self.diff, output, index)) is None:
                raise Error(f"No block writes {output}{list(index)}.")
            self.detail.block, self.detail.output, self.detail.element = block, output, index

    def _follow_element(self, change: Any) -> None:
        self.explanation = None
        if change.new is None:
            return
        self._say("Finding the store…")
        try:
            self.explanation = self._stepping.explain(change.owner.output, change.new)
            account = self._stepping.account(change.owner.output, change.new, self.explanation)
        except Error as error:
            if self._stepping.debugger:
                self._show_causes()
            self._say(str(error))
            return
        self._show_causes()
        self.stepper.explanation, self.stepper.thread = self.explanation, self.explanation.thread
        self._say(account)

    def _block(self) -> tuple[int, ...]:
        block = view.block if (view := self.detail or self.blocks) else None
        if not isinstance(block, tuple):
            raise Error(f"No block is picked: {self.diff.partition.source}.")
        return block

    def _forget_debugger(self) -> None:
        self.explanation = None
        self._stepping.forget_debugger()
        self._say("" if self.sides.diff is None else "Click an element to reach the store that wrote it.")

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

    def _images(self) -> ImageViewer:
        viewer = ImageViewer([self.diff, self.launch])
        viewer.observe(self._follow_pixel, "pixel")
        return viewer

    def _stages(self) -> StageViewer:
        original = self.launch.original or self.launch
        if not is_layer(original):
            raise Error("Only the K and M layers have reference stages.")
        if self._stepping.launch.grid != original.grid:
            raise Error("Reference stages are of the original's blocks, and this port has another grid.")
        block = self._block()
        return StageViewer(
            original, block, self._dumps.get(block), variant=self._variant, numerics=self._stepping.numerics
        )

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """A saved notebook keeps the error map."""
        still, _ = (self.map or self.sides)._repr_mimebundle_()
        return still | super()._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Explorer {self.sides.verdict}>"


class _Stepping:
    """Which run the workbench steps through, and what that run says of an element.

    `on_forget` is called before `debugger` gives way to another, or to none.
    """

    def __init__(self, sides: SidePicker, sources: Sources, on_forget: Callable[[], object]) -> None:
        self._sides, self._sources, self._on_forget = sides, sources, on_forget
        self.debugger: Debugger | None = None
        self._opened_with: tuple[object, ...] = ()
        self._run: Result | None = None

    @property
    def numerics(self) -> str | None:
        """Of a replay, or else of a side that names its profile."""
        return next((side.numerics for side in (self._replay, *self._results) if side and side.numerics), None)

    def open_block(self, block: Sequence[int]) -> Debugger:
        options = ReplayOptions(numerics=self.numerics, fuse=self._replay.fuse if self._replay else None)
        return self._open(options.set_up(self.launch), block)

    def explain(self, output: str, index: tuple[int, ...]) -> Explanation[Debugger]:
        self._run = self._run or self._replay or replay(self.launch, numerics=self.numerics, progress=False)
        pair = pair_of(self._diff, output)
        if pair.place and pair.place.target.kind == "surface" and pair.place.element_size < pair.layout.format.size:
            index = (*index[:2], 0)  # the channels of a packed texel are one stored element
        setup = ReplayOptions(numerics=self._run.numerics, fuse=self._run.fuse).set_up(self._run.launch)
        return explain_element(self._open, setup, output, index, self._run)

    def account(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        """An output folder or a recording cannot be stepped, so say whose value the stepped code gives."""
        return "\n".join([self._whose_value(output, index, explanation), *explanation.notes])

    def _whose_value(self, output: str, index: tuple[int, ...], explanation: Explanation[Debugger]) -> str:
        pair, run = pair_of(self._diff, output), explanation.debugger.result
        who = f"Thread {explanation.thread}"
        if explanation.block != owner_of(self._diff, output, index):
            who += f" of block {explanation.block}"
        code = "the port" if run.launch.original else "the PTX"
        said = f"{who} stores {output}{list(index)} here, in {code} under {run.numerics}."
        if pair.place is None or pair.place.element_size != pair.layout.format.size:
            return said
        kind, key = pair.place.target
        memory = (run.buffers if kind == "alloc" else run.surfaces)[key]
        position = position_of(pair, index)
        stored = pair.place.cut(memory.reshape(-1).view("u1"))[position]
        sides = {"expected": pair.expected, "actual": pair.actual}
        equal = " and the ".join(name for name, side in sides.items() if side.bits[position] == stored)
        return f"{said} It gives {f'the {equal}' if equal else 'neither the expected nor the actual'} value."

    def forget_run(self) -> None:
        self._run = None

    def forget_debugger(self) -> None:
        self._on_forget()
        self.debugger = None

    @property
    def _diff(self) -> Comparison:
        assert self._sides.diff is not None
        return self._sides.diff

    @property
    def _results(self) -> list[Result]:
        """The actual side comes first."""
        sides = (self._sides.results.get(name) for name in (self._sides.actual, self._sides.expected))
        return [side for side in sides if isinstance(side, Result)]

    @property
    def _replay(self) -> Replay | None:
        """A port's before any other, since the comparison then has the port's blocks."""
        replays = [side for side in self._results if isinstance(side, Replay)]
        return next((side for side in replays if side.launch.original), replays[0] if replays else None)

    @property
    def launch(self) -> Launch:
        """Of two captures it is the expected side's, since a comparison's places are those of that side."""
        assert self._sides.launch is not None
        if self._sides.diff is None and self._sides.launch.original:  # a port that faults
            return self._sides.launch
        launches = (side.launch for side in (self._replay, *reversed(self._results)) if side)
        return next((each for each in launches if has_code(each)), self._sides.launch)

    def _open(self, setup: Setup, block: Sequence[int], earlier_first: bool = False) -> Debugger:
        """The present debugger if it fits, which keeps its breakpoints and its views."""
        wanted = setup.launch, setup.profile, setup.fuse, tuple(block), earlier_first
        if self.debugger is None or wanted != self._opened_with:
            debugger = Debugger(setup, block, earlier_first, self._sources)
            self.forget_debugger()
            self.debugger, self._opened_with = debugger, wanted
        return self.debugger


class _Tabs(ipywidgets.Tab):  # type: ignore[misc]
    """Tabs whose views are made only when they are wanted."""

    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers = makers
        self._made: dict[str, Any] = {}
        self._pages = {title: ipywidgets.VBox() for title in makers}
        super().__init__(list(self._pages.values()), titles=list(makers))
        self.observe(lambda _: self.show(), "selected_index")

    def view(self, title: str) -> Any:
        if title not in self._made:
            view = self._makers[title]()
            self._made[title], self._pages[title].children = view, [view]
        return self._made[title]

    def show(self) -> None:
        """Fill the open tab with its view, or with why there is none."""
        title = self.titles[self.selected_index or 0]
        try:
            self.view(title)
        except Error as error:
            self._pages[title].children = [ipywidgets.HTML(escape(str(error)))]

    def forget(self, *titles: str) -> None:
        for title in titles:
            self._made.pop(title, None)
            shown, self._pages[title].children = self._pages[title].children, []
            for view in shown:
                view.close()
