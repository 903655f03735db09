"""The workbench: the views, each following the others."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets
from numpy.typing import ArrayLike

from rrlab.capture import Launch
from rrlab.comparison import Comparison
from rrlab.comparison.excerpts import owner_of, pair_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources
from rrlab.errors import Error
from rrlab.widgets.block_detail import BlockDetail
from rrlab.widgets.block_map import ErrorMap
from rrlab.widgets.captions import without_folders
from rrlab.widgets.fragment_viewer import FragmentViewer
from rrlab.widgets.image_viewer import ImageViewer
from rrlab.widgets.inquiry import Inquiry
from rrlab.widgets.pickers import BlockPicker, LaunchPicker
from rrlab.widgets.side_picker import SidePicker, is_layer
from rrlab.widgets.stage_viewer import StageViewer
from rrlab.widgets.stepper import Stepper
from rrlab.widgets.tabs import Tabs

Dumps = Mapping[Sequence[int], Mapping[str, ArrayLike]]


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
        self._inquiry = Inquiry(sides, sources, lambda: self._causes.forget("Stepper", "Fragments"))
        self._note = ipywidgets.HTML()
        self._symptoms = Tabs({"Elements": self._elements, "Images": self._images, "Stages": self._stages})
        self._causes = Tabs({"Stepper": lambda: Stepper(self.debugger), "Fragments": self._fragments})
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
            raise Error(f"Nothing is compared. {self.sides._error}")
        return self.sides.diff

    @property
    def debugger(self) -> Debugger:
        """Of the picked block, under the profile of the side that is a replay."""
        return self._inquiry.debugger or self._inquiry.open_block(self._block())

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
            parts += [self._note, self._causes if self._inquiry.debugger else ipywidgets.HBox([self._start])]
        self.children = [part for part in parts if part is not None]

    def _turn(self, launches: LaunchPicker) -> None:
        before = self.sides.diff
        self.sides.turn_to(launches.launch, launches.frame)
        if before is None and self.sides.diff is None:  # which is no change to observe
            self._show_comparison()

    def _show_comparison(self, _: object = None) -> None:
        old = self.blocks, self.map, self.detail
        self.blocks = self.map = self.detail = None
        self._inquiry.forget_run()
        self._forget_debugger()
        self._symptoms.forget("Images", "Stages", "Elements")
        if self.sides.diff is not None and self.diff.outputs:
            with self.sides._errors_in_place():  # a file may have changed since it was compared
                self._make_views()
        elif self.sides.launch is not None and self.launch.defaults.ptx is not None:  # it may fault, and can be stepped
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
            self.blocks = BlockPicker(self.launch, worst, block=detail.block)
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
            self.explanation = self._inquiry.explain(change.owner.output, change.new)
            account = self._inquiry.account(change.owner.output, change.new, self.explanation)
        except Error as error:
            if self._inquiry.debugger:
                self._show_causes()
            self._say(str(error))
            return
        self._show_causes()
        self.stepper.explanation, self.stepper.thread = self.explanation, self.explanation.thread
        self._say(account)

    def _block(self) -> tuple[int, ...]:
        block = view.block if (view := self.detail or self.blocks) else None
        if not isinstance(block, tuple):
            raise Error(f"No block is picked: {self.diff._partition.source}.")
        return block

    def _forget_debugger(self) -> None:
        self.explanation = None
        self._inquiry.forget_debugger()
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
        return StageViewer(
            self.launch, block, self._dumps.get(block), variant=self._variant, numerics=self._inquiry.numerics
        )

    def _fragments(self) -> FragmentViewer:
        return FragmentViewer(self.debugger)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """A saved notebook keeps the error map."""
        still, _ = (self.map or self.sides)._repr_mimebundle_()
        return still | super()._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Explorer {without_folders(self.sides._verdict)}>"
