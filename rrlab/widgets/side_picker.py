"""Choosing the two Results of a launch to compare."""

import os
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import traitlets
import xarray as xr

from rrlab.api.comparing import compare
from rrlab.capture import Capture, Launch, Result, load_result
from rrlab.comparison import Comparison
from rrlab.comparison.building import Comparable
from rrlab.comparison.verdict import Status
from rrlab.dlss.call import LayerCall
from rrlab.dlss.custom import has_custom_reference
from rrlab.dlss.reference import reference
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.numerics.profiles import PROFILES
from rrlab.widgets.base import script, stylesheet
from rrlab.widgets.captions import without_folders
from rrlab.widgets.menus import MenuView, checks, one_of

Side: TypeAlias = str | os.PathLike[str] | Capture | Comparable

_NAMES = ["recording", *(f"{kind} {name}".strip() for kind in ("replay", "reference") for name in ("", *PROFILES))]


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

    def turn_to(self, launch: Launch | None, frame: int = 1) -> None:
        """A side that the launch lacks gives way to one that it has."""
        self.launch, self.results, self._frame = None, {}, frame
        if launch is not None:
            names = self._names(launch)
            usual = [name for name in ("recording", "replay", "reference") if name in names] or ["recording"]
            if self.expected not in names and (self._verdict or not self.expected):
                self.expected = usual[0]
            if self.actual not in names and (self._verdict or not self.actual):
                self.actual = next((name for name in usual if name != self.expected), usual[0])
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
            with self._errors_in_place():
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
        names = self.expected, self.actual
        if self.expected != self.actual and all(name.startswith(("recording", "capture: ")) for name in names):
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
        has = {"recording": launch.expects_recording, "replay": launch.defaults.ptx is not None}
        has["reference"] = is_layer(launch) or has_custom_reference(launch)
        given = [
            name for name, each in self._given.items() if not isinstance(each, Result) or _is_same(each.launch, launch)
        ]
        return [name for name in _NAMES if has[name.split()[0]]] + given

    def _result(self, launch: Launch, name: str) -> Comparable:
        given, (kind, _, numerics) = self._given.get(name), name.partition(" ")
        if isinstance(given, Capture):
            return given.launch(launch.kernel, self._frame).recorded
        if isinstance(given, Path):
            own = given / launch.path.name if launch.path else given  # as `rrlab replay --out` writes a whole capture
            return load_result(launch, own if own.is_dir() else given)
        if given is not None:
            return given
        if kind == "replay":
            return replay(launch, numerics=numerics or None, progress=False)
        if kind == "reference":
            return reference(launch, variant=self._variant, numerics=numerics or None, progress=False)
        return launch.recorded

    def _picture(self) -> str:
        return f"<p>{escape(f'{self.expected} against {self.actual}: {without_folders(self._verdict)}')}</p>"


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
    """A changed copy has no path, and counts as any launch of its kernel."""
    return first.kernel == second.kernel and (first.path is None or first.path == second.path)
