"""Choosing the two Results of a launch to compare."""

import os
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

import traitlets

from rrlab.capture import Launch, Result, load_result
from rrlab.comparison import Comparison
from rrlab.errors import Error
from rrlab.interpreter.replay import replay
from rrlab.judge import compare
from rrlab.networks.call import LayerCall
from rrlab.numerics.profiles import PROFILES
from rrlab.references.custom import has_custom_reference
from rrlab.references.reference import reference
from rrlab.widgets.base import script, stylesheet
from rrlab.widgets.menus import MenuView, checks, one_of

Side: TypeAlias = str | os.PathLike[str] | Result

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
        self.results: dict[str, Result] = {}  # of the two sides, by name
        self._given: dict[str, Path | Result] = {}
        self._variant, self._tolerance = variant, tolerance
        super().__init__()
        for trait, side in (("expected", expected), ("actual", actual)):
            if side is not None:
                setattr(self, trait, side)

    def turn_to(self, launch: Launch | None) -> None:
        """A side that the launch lacks gives way to one that it has."""
        self.launch, self.results = None, {}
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
        if not isinstance(side, str | os.PathLike | Result):
            raise Error(f"A side is a name such as 'replay ideal', a folder or a Result, not a {type(side).__name__}.")
        given = side if isinstance(side, Result) else Path(side).absolute()
        name = f"given: {given.origin}" if isinstance(given, Result) else f"folder: {given.name}"
        while self._given.setdefault(name, given) != given:
            name += "'"
        return name

    @traitlets.observe("_typed_folder")
    def _take_folder(self, _: object) -> None:
        if folder := self._typed_folder:
            self._typed_folder = ""  # so that no path is saved with the notebook
            self.actual = Path(folder.strip()).expanduser()

    @traitlets.observe("expected", "actual")
    def _compare(self, _: object = None) -> None:
        diff, launch = None, self.launch
        if launch is not None:
            names = list(dict.fromkeys([*self._names(launch), self.expected, self.actual]))
            self._offer(expected=names, actual=names)
            self._error, self._verdict = "", "Comparing…"
            with self._errors_in_place():
                sides = self.expected, self.actual
                self.results = {name: self.results.get(name) or self._result(launch, name) for name in {*sides}}
                diff = compare(self.results[self.expected], self.results[self.actual], **self._tolerance)
            self._verdict = "Not compared." if diff is None else diff.verdict
        self._notes = () if diff is None else diff.notes
        self.set_trait("diff", diff)

    def _names(self, launch: Launch) -> list[str]:
        has = {"recording": launch.has_recording, "replay": launch.defaults.ptx is not None}
        has["reference"] = is_layer(launch) or has_custom_reference(launch)
        given = [name for name, each in self._given.items() if isinstance(each, Path) or is_same(each.launch, launch)]
        return [name for name in _NAMES if has[name.split()[0]]] + given

    def _result(self, launch: Launch, name: str) -> Result:
        given, (kind, _, numerics) = self._given.get(name), name.partition(" ")
        if isinstance(given, Result):
            return given
        if given is not None:
            own = given / launch.path.name if launch.path else given  # as `rrlab replay --out` writes a whole capture
            return load_result(launch, own if own.is_dir() else given)
        if kind == "replay":
            return replay(launch, numerics=numerics or None, progress=False)
        if kind == "reference":
            return reference(launch, self._variant, numerics or None, progress=False)
        return launch.recorded

    def _picture(self) -> str:
        return f"<p>{escape(f'{self.expected} against {self.actual}: {self._verdict}')}</p>"


def is_layer(launch: Launch) -> bool:
    try:
        LayerCall.of(launch)
    except Error:
        return False
    return True


def is_same(first: Launch, second: Launch) -> bool:
    """A changed copy has no path, and counts as any launch of its kernel."""
    return first.kernel == second.kernel and (first.path is None or first.path == second.path)
