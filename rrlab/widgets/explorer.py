"""`explore` and the workbench that it opens: the views, each following the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import traitlets
from numpy.typing import ArrayLike

from rrlab.capture.capture import Capture, occurrences
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.excerpts import owner_of
from rrlab.comparison.tally import Difference
from rrlab.debugger.blame.verdict import Blame, Suspect
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources, source_paths
from rrlab.display import Summary, Table
from rrlab.errors import Error
from rrlab.layouts.live import own_opcodes
from rrlab.model.launch import has_code
from rrlab.widgets.base import View, checks, command, one_of, script, stylesheet
from rrlab.widgets.blocks import BlockDetail, ErrorMap
from rrlab.widgets.fragment_viewer import FragmentViewer
from rrlab.widgets.image_viewer import ImageViewer
from rrlab.widgets.pickers import BlockPicker, LaunchPicker, Port, Side, SidePicker, is_layer
from rrlab.widgets.pictures import pictures_of
from rrlab.widgets.stage_viewer import StageViewer
from rrlab.widgets.stepper import Stepper
from rrlab.widgets.stepping import Stepping

_View = TypeVar("_View", bound=View)
_LISTED_DIFFERENCES = 12
Dumps = Mapping[Sequence[int], Mapping[str, ArrayLike]]


def explore(
    capture: Capture | Launch,
    expected: Side | None = None,
    actual: Side | None = None,
    *,
    port: Port | None = None,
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

    - `port`: from `open_port`, or the path of its code. It is the side "port", and by default the actual one. A click
      on a wrong element then runs `blame`, and shows its suspects in both programs.
    - `expected`, `actual`: "recording", "replay" or "reference", the last two perhaps with a profile, as in
      "replay ideal"; a port's output folder; a Result; arrays, as for `compare`; or another Capture of the same
      frames. By default the first two that the launch has. Of a port, "replay" is its own, and "original" is a
      replay of its original.
    - `kernel`, `frame`: the launch to start on, as in `capture.launch`. By default that of a Result or of the port, or
      else the first.
    - `variant`: of the reference. `dumps`: a port's stages by block, each as `compare_stages` takes them.
    - `atol`, `rtol`, `steps`: as for `compare`. `sources`: as for `debug`.
    """
    if not isinstance(capture, Capture | Launch):
        raise Error(f"explore takes a Capture, from rrlab.open_capture, or a Launch, not a {type(capture).__name__}.")
    if not isinstance(dumps, Mapping | None) or not all(isinstance(block, tuple) for block in dumps or ()):
        raise Error("dumps= takes a port's stages by block, such as {(2, 1): {'norm': array}}.")
    Tolerance(atol, rtol, steps)  # refuses bad ones now
    sides = SidePicker(expected, actual, variant, {"atol": atol, "rtol": rtol, "steps": steps}, port)
    view = partial(
        Explorer, sides=sides, frame=frame, variant=variant, dumps=dumps or {}, sources=source_paths(sources)
    )
    if isinstance(capture, Launch):
        return view(capture)
    if kernel is None:
        paths = {side.launch.path for side in (expected, actual) if isinstance(side, Result)}
        paths |= {port.original.path} if isinstance(port, Launch) and port.original else set()
        entries = (entry for entry in capture.entries if entry.kernel)
        found = (place for place, entry in zip(occurrences(capture), entries, strict=True) if entry.path in paths)
        kernel, frame = next(found, (None, frame))
    return view(LaunchPicker(capture, kernel, frame))


class Explorer(View):
    """Each view is an attribute, and setting its traits does what a click does.

    A view is made when it is first shown or asked for, and afterwards follows the others. `blocks`, `map` and `detail`
    are None while they have nothing to show. `explanation` and `blame` are of the picked element. `suspect` is the
    index of the one at which `stepper` and `original_stepper` stand, or None for the element's store.
    """

    _esm = script("explorer")
    _css = stylesheet("explorer")

    suspect = traitlets.Int(None, allow_none=True).tag(sync=True)
    _panes = traitlets.Dict().tag(sync=True)  # by name: the id of a view, or the message that stands in its place
    _tabs = traitlets.List(traitlets.Unicode()).tag(sync=True)  # those beside the elements that this launch can fill
    _has_fragments = traitlets.Bool().tag(sync=True)  # whether the stepper's block runs a matrix instruction
    _lead = traitlets.Dict().tag(sync=True)  # what shows in the stepper's place
    _suspects = traitlets.Dict().tag(sync=True)
    _note = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        source: LaunchPicker | Launch,
        *,
        sides: SidePicker,
        frame: int,
        variant: str | None,
        dumps: Dumps,
        sources: Sequence[Path],
    ) -> None:
        super().__init__()
        self.launches = source if isinstance(source, LaunchPicker) else None
        self.sides = sides
        self.blocks: BlockPicker | None = None
        self.map: ErrorMap | None = None
        self.detail: BlockDetail | None = None
        self.explanation: Explanation[Debugger] | None = None
        self.blame: Blame | None = None
        self._variant, self._dumps = variant, {(*block, 0, 0)[:3]: each for block, each in dumps.items()}
        self._stepping = Stepping(sides, sources)
        self._views: dict[str, Any] = {}  # all that were made, shown or not
        self._is_turning = False
        self._account = ""  # of the explanation
        self._map_picture: bytes | str | None = None

        self._panes = {name: {"view": each.model_id} for name in ("launches", "sides") if (each := getattr(self, name))}
        sides.observe(self._show_comparison, "diff")
        if isinstance(source, Launch):
            sides.turn_to(source, frame)
        else:
            source.observe(lambda _: sides.turn_to(source.launch, source.frame), "launch")
            sides.turn_to(source.launch, source.frame)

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
        """The stepper's: of the picked block, under the profile of the side that is a replay."""
        return self.stepper.debugger

    @property
    def stepper(self) -> Stepper:
        return self._shown("stepper") or self._step_through()

    @property
    def original_stepper(self) -> Stepper | None:
        """At the step that matches the suspect, if there is one."""
        view: Stepper | None = self._shown("original")
        return view

    @property
    def images(self) -> ImageViewer:
        return self._shown("Images") or self._aim("Images", ImageViewer, [self.diff, self.launch])

    @property
    def stages(self) -> StageViewer:
        return self._shown("Stages") or self._aim("Stages", StageViewer, **self._stage_arguments())

    @property
    def fragments(self) -> FragmentViewer:
        debugger = self.debugger
        return self._shown("Fragments") or self._aim("Fragments", FragmentViewer, debugger)

    def close(self) -> None:
        for view in getattr(self, "_views", {}).values():
            view.close()
        super().close()

    # The panes

    def _shown(self, name: str) -> Any:
        return self._views[name] if "view" in self._panes.get(name, {}) else None

    def _aim(self, name: str, kind: Callable[..., _View], *subject: Any, **options: Any) -> _View:
        """Show a pane's view of a subject: the one that it has had before, or else a new one."""
        if name in self._views:
            self._views[name].turn_to(*subject, **options)
        else:
            self._views[name] = kind(*subject, **options)
            self._connect(name, self._views[name])
        view: _View = self._views[name]
        self._panes = self._panes | {name: {"view": view.model_id}}
        return view

    def _connect(self, name: str, view: View) -> None:
        if name in ("blocks", "map", "Elements"):
            view.observe(self._follow_block, "block")
        if name == "map":
            view.observe(self._follow_output, "output")
            view.observe(lambda _: setattr(self, "_map_picture", None))
        elif name == "Elements":
            view.observe(self._follow_element, "element")
        elif name == "Images":
            view.observe(self._follow_pixel, "pixel")
        elif name == "Stages":
            view.observe(self._follow_stage_element, "element")

    def _empty(self, *names: str) -> None:
        self._panes = {name: pane for name, pane in self._panes.items() if name not in names}

    def _renew(self, *tabs: str) -> None:
        """Aim those that have a view or are open. One that has nothing to show says why."""
        self._empty(*tabs)
        for tab in tabs:
            if tab in self._views or tab in self._arrangement.values():
                try:
                    getattr(self, tab.lower())
                except Error as error:
                    self._panes = self._panes | {tab: {"message": str(error)}}

    @traitlets.observe("_arrangement")
    def _fill_open_tabs(self, _: object) -> None:
        opened = [tab for tab in ("Images", "Stages", "Fragments") if tab in self._arrangement.values()]
        with self.working("Opening…"):
            self._renew(*(tab for tab in opened if tab not in self._panes))

    # From a comparison to an element

    def _show_comparison(self, _: object = None) -> None:
        self._stepping.forget()
        self.blocks = self.map = self.detail = self._map_picture = None
        with self._turning(), self.hold_sync():
            self._empty("blocks", "map", "Elements")
            with self.sides.errors_in_place():  # a file may have changed since it was compared
                self._aim_at_blocks()
                self._offer_tabs()
            self._renew("Images", "Stages")
            self._leave_element()

    @contextmanager
    def _turning(self) -> Iterator[None]:
        """The views do not follow each other meanwhile."""
        was_turning, self._is_turning = self._is_turning, True
        try:
            yield
        finally:
            self._is_turning = was_turning

    def _aim_at_blocks(self) -> None:
        if self.sides.diff is not None and self.diff.outputs:
            self.detail, self.map = self._aim("Elements", BlockDetail, self.diff), self._aim("map", ErrorMap, self.diff)
            self.map.block = self.detail.block
            if not isinstance(self.detail.block, str):
                worst = [block for block in self.diff.worst_blocks(5) if isinstance(block, tuple)]
                self.blocks = self._aim("blocks", BlockPicker, self._stepping.launch, worst)
                self.blocks.block = self.detail.block
        elif self.sides.launch is not None and has_code(self._stepping.launch):  # it may fault, and can be stepped
            self.blocks = self._aim("blocks", BlockPicker, self._stepping.launch)

    def _offer_tabs(self) -> None:
        if self.detail:
            has = {
                "Images": pictures_of([self.diff, self.launch]),
                "Stages": is_layer(self.launch.original or self.launch),
            }
            self._tabs = [tab for tab in has if has[tab]]

    def _follow_block(self, change: Any) -> None:
        if change.new is None or self._is_turning:
            return
        self._set_block(change.new)
        if change.owner is (self.detail or self.blocks) and change.new != change.old:
            was_stepping = self._shown("stepper") and not (self.explanation or self.blame is not None)
            with self.hold_sync():
                self._renew("Stages")
                self._leave_element()
                if was_stepping and not self._shown("stepper"):
                    self._open_block()

    def _set_block(self, block: tuple[int, ...] | str) -> None:
        for view in filter(None, (self.detail, self.map, self.blocks)):
            view.block = block

    def _follow_output(self, change: Any) -> None:
        if self.detail and change.new is not None and not self._is_turning:
            self.detail.output = change.new

    def _follow_pixel(self, change: Any) -> None:
        if self.detail and change.owner.element and not self._is_turning:
            self._pick(*change.owner.element)

    @command
    def _pick(self, output: str, index: Sequence[int]) -> None:
        assert self.detail
        if (block := owner_of(self.diff, output, index)) is None:
            raise Error(f"No block writes {output}{list(index)}.")
        self.detail.block, self.detail.output = block, output
        if self.detail.element == tuple(index):
            self._explain(output, tuple(index))
        self.detail.element = index

    def _follow_element(self, change: Any) -> None:
        if change.new is None:
            self.explanation = None
        elif not self._is_turning:
            self._explain(change.owner.output, change.new)

    def _block(self) -> tuple[int, ...]:
        block = view.block if (view := self.detail or self.blocks) else None
        if not isinstance(block, tuple):
            raise Error(f"No block is picked: {self.diff.partition.source}.")
        return block

    def _stage_arguments(self) -> dict[str, Any]:
        """Dumps are a port's, so they have no part in a comparison of other sides."""
        original = self.launch.original or self.launch
        if not is_layer(original):
            raise Error("Only the K and M layers have reference stages.")
        if self._stepping.launch.grid != original.grid:
            raise Error("Reference stages are of the original's blocks, and this port has another grid.")
        block = self._block()
        dumps = self._dumps.get(block) if self.sides.has_own_side else None
        model = {"variant": self._variant, "numerics": self._stepping.numerics}
        return {"launch": original, "block": block, "dumps": dumps, **model}

    # From an element to the code

    def _leave_element(self) -> None:
        self._forget_causes()
        self._empty("stepper", "Fragments")
        self._arrangement = self._arrangement | {"causes": "Code"}
        view = self.detail or self.blocks
        worst = self.diff.differences(view.block, limit=_LISTED_DIFFERENCES) if view and self.detail else []
        self._lead = {
            "title": view and f"{'Tile' if isinstance(view.block, str) else 'Block'} {view.block}",
            "differences": list(map(_difference_row, worst)),
            "hasElements": self.detail is not None,
            "canStep": self.blocks is not None and has_code(self._stepping.launch),
            "canBlame": view is not None and self._stepping.can_blame and not (self.detail and self.diff.passed),
        }

    def _forget_causes(self) -> None:
        self._abandon()
        self.explanation = self.blame = None
        self._suspects, self._note, self.suspect = {}, "", None
        self._empty("original")

    def _show_debugger(self, debugger: Debugger) -> Stepper:
        is_other = not self._shown("stepper") or debugger is not self._views["stepper"].debugger
        stepper = self._aim("stepper", Stepper, debugger)
        if is_other:
            self._has_fragments = bool(own_opcodes(debugger))
            self._renew("Fragments")
        return stepper

    def _step_through(self) -> Stepper:
        stepper = self._show_debugger(self._stepping.open_block(self._block()))
        stepper.mark("")
        return stepper

    @command
    def _open_block(self) -> None:
        try:
            with self.working("Running the block…"):
                self._step_through()
        except Error as error:
            self._note = str(error)

    def _explain(self, output: str, index: tuple[int, ...]) -> None:
        with self.hold_sync(), self.working("Finding the store…"):
            self._forget_causes()
            try:
                explanation = self._stepping.explain(output, index)
                self.explanation, self._account = explanation, self._stepping.account(output, index, explanation)
                self._show_store()
            except Error as error:
                self._empty("stepper", "Fragments")
                self._note = str(error)
        if self._stepping.can_blame and self._stepping.is_wrong(output, index):
            self._find_suspects((output, index))

    def _follow_stage_element(self, change: Any) -> None:
        if change.new is None or self._is_turning:
            return
        with self.hold_sync(), self.working("Finding the step…"):
            self._forget_causes()
            try:
                debugger, thread, account = self._stepping.making_of(self._block(), change.owner.stage, change.new)
            except Error as error:
                self._empty("stepper", "Fragments")
                self._note = str(error)
                return
            stepper = self._show_debugger(debugger)
            stepper.thread, stepper.explanation = thread, None
            stepper.mark("the stage", account, "Original" if self._stepping.launch.original else "")

    def _show_store(self) -> None:
        self._empty("original")
        if (found := self.explanation) is None:
            return
        stepper = self._show_debugger(found.debugger)
        with stepper.hold_sync():
            if found.step is not None:
                found.debugger.goto(found.step)
            stepper.explanation, stepper.thread = found, found.thread
            stepper.mark("the store", self._account, "Port" if found.debugger.launch.original else "")

    @command
    def _find_suspects(self, element: tuple[str, tuple[int, ...]] | None = None) -> None:
        subject = f"{element[0]}{list(element[1])}" if element else "the output"
        stepper = self._shown("stepper")
        step = stepper and stepper.step

        def show(found: Callable[[], Blame]) -> None:
            self._suspects = {}
            try:
                self.blame = found()
            except Error as error:
                self._suspects = {"verdict": str(error)}
                return
            rows = list(map(_suspect_row, self.blame.suspects))
            with self.hold_sync():
                self._suspects = {
                    "verdict": "" if rows else self.blame.verdict,
                    "rows": rows,
                    "notes": self.blame.notes,
                }
                self._suspects |= {"store": self.explanation and f"The store of {subject}"}
                if rows and (stepper is None or stepper.step == step):  # one who has stepped on meanwhile stays there
                    self.suspect = 0

        work = self._stepping.blaming(element)
        self._suspects = {"working": f"Looking for the line that makes {subject} wrong…"}
        self._start(work, show)

    @checks("suspect")
    def _check_suspect(self, index: Any) -> Any:
        if index is not None and (self.blame is None or not self.blame.suspects):
            raise Error("There are no suspects. Pick a wrong element of a port first.")
        return (
            None if index is None or self.blame is None else one_of("suspect", index, range(len(self.blame.suspects)))
        )

    @traitlets.observe("suspect")
    def _show_suspect(self, _: object) -> None:
        if self.suspect is None or self.blame is None:
            self._show_store()
            return
        suspect = self.blame.suspects[self.suspect]
        with self.hold_sync():
            stepper = self._show_debugger(suspect.debug_port())
            stepper.thread = suspect.thread
            stepper.mark("the suspect", role="Port", source=suspect.source)
            self._turn_to_block(stepper.debugger.block)
            if suspect.original_stop is None:
                self._empty("original")
            else:
                original = self._aim("original", Stepper, suspect.original_stop.debugger())
                original.thread = suspect.original_stop.thread
                original.mark("the match", role="Original")

    def _turn_to_block(self, block: tuple[int, ...]) -> None:
        """Blame for the whole output chooses its own block. A picked element stays in view."""
        if self.explanation is None and self.blocks and self.blocks.block != block:
            with self._turning():
                self._set_block(block)
            self._renew("Stages")

    # What a saved notebook keeps

    def _picture(self) -> str:
        facts: list[tuple[str, object]] = [("sides", f"{self.sides.expected} against {self.sides.actual}")]
        if self.launches:
            facts.insert(0, ("launch", f"{self.launches.kernel}, frame {self.launches.frame}"))
        if view := self.detail or self.blocks:
            facts.append(("block", view.block))
        if self.detail and self.detail.element:
            facts.append(("element", f"{self.detail.output}{list(self.detail.element)}"))
        if stepper := self._shown("stepper"):
            debugger = stepper.debugger
            place = debugger.source.place if debugger.source else f"line {debugger.line}"
            facts.append(
                ("stepper", f"{place}, step {debugger.step:,} of block {debugger.block}, thread {stepper.thread}")
            )
        suspects = [] if self.blame is None else self.blame.suspects
        rows = [(each.place, each.kind, "yes" if each.confirmed else "no") for each in suspects]
        summary = Summary(
            "widgets.Explorer", self.sides.verdict, facts, [Table("Suspects", ("line", "kind", "confirmed"), rows)]
        )
        return summary.html()

    def _saved_pictures(self) -> list[bytes | str]:
        """The map's is kept, since drawing it takes longer than many steps."""
        if self.map and self._map_picture is None:
            self._map_picture = self.map._picture()  # noqa: SLF001
        return [self._picture(), self._map_picture or ""]

    def __repr__(self) -> str:
        return f"<rrlab.widgets.Explorer {self.sides.verdict}>"


def _difference_row(difference: Difference) -> dict[str, Any]:
    sides = (difference.expected, difference.expected_bits), (difference.actual, difference.actual_bits)
    values = [bits if value is None else f"{value:.7g}" for value, bits in sides]
    error = "" if difference.error is None else f"{difference.error:.3g}"
    return {"output": difference.output, "index": difference.index, "cells": [*values, error]}


def _suspect_row(suspect: Suspect) -> dict[str, Any]:
    sentences = list(suspect.evidence)
    if suspect.original_stop is None:
        sentences.append("No step of the original matches it.")
    if suspect.stage:
        sentences.append(f'The original is at the stage "{suspect.stage}" here.')
    return {
        "place": suspect.place,
        "message": suspect.message,
        "confirmed": suspect.confirmed,
        "evidence": " ".join(sentences),
    }
