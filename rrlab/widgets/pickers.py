"""Choosing a launch of a capture, a block of a launch, and the two results to compare."""

import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import traitlets
import xarray as xr

from rrlab.api.comparing import compare
from rrlab.capture.capture import Capture, occurrences
from rrlab.capture.launch import Launch, Result, check_is_launch, load_result
from rrlab.comparison.building import Comparable
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status
from rrlab.dlss.call import LayerCall
from rrlab.dlss.custom import has_custom_reference
from rrlab.dlss.reference import reference
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.model.launch import has_code
from rrlab.model.memory import block_numbers
from rrlab.numerics.profiles import PROFILES
from rrlab.widgets.base import MenuView, View, checks, one_of, script, stylesheet
from rrlab.widgets.error_map import without_folders

Side: TypeAlias = str | os.PathLike[str] | Capture | Comparable
_COMPUTED = ("original", "replay", "reference")  # for a port, "replay" is its own, and "original" its original's
_NAMES = ["recording", *(f"{kind} {name}".strip() for kind in _COMPUTED for name in ("", *PROFILES))]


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
        return self._capture.kernel_named(value)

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
        with self.errors_in_place():  # a broken frame must not bar the way to the others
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
        check_is_launch(launch)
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


class SidePicker(MenuView):
    """`expected` and `actual` take what `rrlab.explore` does, and hold its name in the menu. `diff` follows them."""

    _esm = script("side_picker")
    _css = stylesheet("cells")

    expected = traitlets.Any("").tag(sync=True)
    actual = traitlets.Any("").tag(sync=True)
    diff = traitlets.Instance(Comparison, allow_none=True, read_only=True)
    _typed_folder = traitlets.Unicode().tag(sync=True)
    _verdict = traitlets.Unicode().tag(sync=True)
    _notes = traitlets.Any(()).tag(sync=True)

    def __init__(
        self, expected: Side | None, actual: Side | None, variant: str | None, tolerance: Mapping[str, Any]
    ) -> None:
        self.launch: Launch | None = None
        self.results: dict[str, Comparable] = {}  # of the two sides, by name
        self._given: dict[str, Path | Capture | Comparable] = {}
        self._frame = 1
        self._variant, self._tolerance = variant, tolerance
        super().__init__()
        for trait, side in (("expected", expected), ("actual", actual)):
            if side is not None:
                setattr(self, trait, side)

    @property
    def verdict(self) -> str:
        """Without local folders, since a notebook saves it."""
        return without_folders(self._verdict)

    def turn_to(self, launch: Launch | None, frame: int = 1) -> None:
        """A side that the launch lacks gives way to one that it has."""
        self.launch, self.results, self._frame = None, {}, frame
        if launch is not None:
            names = self._names(launch)
            usual = [name for name in ("recording", *_COMPUTED) if name in names] or ["recording"]
            if self.expected not in names and (self._verdict or not self.expected):
                self.expected = usual[0]
            if self.actual not in names and (self._verdict or not self.actual):
                self.actual = next((name for name in usual if name not in (self.expected, "original")), usual[0])
        self.launch = launch
        self._compare()

    @checks("expected", "actual")
    def _check_side(self, side: Any) -> str:
        if isinstance(side, str) and (side in _NAMES or not os.path.isdir(side)):
            return str(one_of("folder or result", side, [*_NAMES, *self._given]))
        given = Path(side).absolute() if isinstance(side, str | os.PathLike) else side
        name = _name_of(given)
        while not _is_one(self._given.setdefault(name, given), given):
            name += "'"
        return name

    @traitlets.observe("_typed_folder")
    def _take_folder(self, _: object) -> None:
        if folder := self._typed_folder:
            self._typed_folder = ""  # so that no path is saved with the notebook
            before = self.actual
            self._forget_folders()
            self.actual = Path(folder.strip()).expanduser()
            if self.actual == before:
                self._compare()

    @traitlets.observe("expected", "actual")
    def _compare(self, _: object = None) -> None:
        diff, launch = None, self.launch
        if launch is not None:
            names = list(dict.fromkeys([*self._names(launch), self.expected, self.actual]))
            self._offer(expected=names, actual=names)
            self._error, self._verdict, verdict = "", "Comparing…", f"{Status.UNJUDGED}: the sides were not compared"
            with self.errors_in_place():
                known = self.results
                sides = self.expected, self.actual
                self.results = {name: known[name] if name in known else self._result(launch, name) for name in {*sides}}
                diff, verdict = self._judged(*(self.results[name] for name in sides))
            if diff is None:
                self._forget_folders()
            self._verdict = verdict
        self._notes = () if diff is None else diff.notes
        self.set_trait("diff", diff)

    def _judged(self, expected: Comparable, actual: Comparable) -> tuple[Comparison, str]:
        recorded = ["recording", *(name for name, each in self._given.items() if isinstance(each, Capture))]
        if self.expected != self.actual and self.expected in recorded and self.actual in recorded:
            assert isinstance(expected, Result)
            assert isinstance(actual, Result)
            runs = compare(expected.launch, actual.launch, **self._tolerance)  # pairs their memory by argument
            is_plain = runs.passed or (runs.status is Status.FAILED and runs.outcome == "diverges")
            return runs.outputs, runs.outputs.verdict if is_plain else runs.verdict
        diff = compare(expected, actual, **self._tolerance)
        alone = f"Both sides are the {self.actual}. Choose another result to compare it with."
        is_alone = self.expected == self.actual and diff.status is not Status.UNJUDGED
        return diff, alone if is_alone else diff.verdict

    def _forget_folders(self) -> None:
        """So that they are opened anew: a port may have run again."""
        self.results = {
            name: each for name, each in self.results.items() if not isinstance(self._given.get(name), Path)
        }

    def _names(self, launch: Launch) -> list[str]:
        original = launch.original or launch
        has = {
            "recording": original.expects_recording,
            "original": original is not launch and has_code(original),
            "replay": has_code(launch),
            "reference": is_layer(original) or has_custom_reference(original),
        }
        given = [
            name for name, each in self._given.items() if not isinstance(each, Result) or _is_same(each.launch, launch)
        ]
        return [name for name in _NAMES if has[name.split()[0]]] + given

    def _result(self, launch: Launch, name: str) -> Comparable:
        given, (kind, _, numerics) = self._given.get(name), name.partition(" ")
        original = launch.original or launch
        if isinstance(given, Capture):
            return given.launch(original.kernel, self._frame).recorded
        if isinstance(given, Path):
            own = given / launch.path.name if launch.path else given  # as `rrlab replay --out` writes a whole capture
            return load_result(original, own if own.is_dir() else given)
        if given is not None:
            return given
        if kind in ("replay", "original"):
            return replay(launch if kind == "replay" else original, numerics=numerics or None, progress=False)
        if kind == "reference":
            return reference(original, variant=self._variant, numerics=numerics or None, progress=False)
        return launch.recorded

    def _picture(self) -> str:
        return f"<p>{escape(f'{self.expected} against {self.actual}: {self.verdict}')}</p>"


def is_layer(launch: Launch) -> bool:
    try:
        LayerCall.of(launch)
    except Error:
        return False
    return True


def _name_of(given: object) -> str:
    if isinstance(given, Result):
        return f"given: {given.origin}"
    if isinstance(given, Path):
        return f"folder: {given.name}"
    if isinstance(given, Capture):
        return f"capture: {given.path.name}"
    if isinstance(given, Mapping | np.ndarray | xr.DataArray):
        return "given: arrays"
    kinds = "a name such as 'replay ideal', a folder, a Result, arrays or a Capture"
    raise Error(f"A side is {kinds}, not a {type(given).__name__}.")


def _is_one(first: object, second: object) -> bool:
    return first == second if isinstance(first, Path) and isinstance(second, Path) else first is second


def _is_same(first: Launch, second: Launch) -> bool:
    """A changed copy has no path, and counts as any launch of its kernel. A port counts as its original."""
    first, second = first.original or first, second.original or second
    return first.kernel == second.kernel and (first.path is None or first.path == second.path)
