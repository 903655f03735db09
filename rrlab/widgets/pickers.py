"""Choosing a launch of a capture, a block of a launch, and the two results to compare."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import traitlets
import xarray as xr

from rrlab.api.blaming import as_port_of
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
from rrlab.model.defaults import is_path
from rrlab.model.launch import has_code
from rrlab.model.memory import block_numbers
from rrlab.numerics.profiles import PROFILES
from rrlab.options import call_of
from rrlab.runners.ports import open_port
from rrlab.widgets.base import MenuView, View, checks, command, one_of, script, stylesheet
from rrlab.widgets.error_map import without_folders

Port: TypeAlias = Launch | str | os.PathLike[str]
Side: TypeAlias = str | os.PathLike[str] | Capture | Comparable
_COMPUTED = ("original", "replay", "reference")  # for a port, "replay" is its own, and "original" its original's
_NAMES = ["recording", *(f"{kind} {name}".strip() for kind in (*_COMPUTED, "port") for name in ("", *PROFILES))]
_PORT_SUFFIXES = (".spv", ".hsaco", ".co", ".ptx")
_MOST_COMPLETIONS = 50


class LaunchPicker(MenuView):
    """`kernel` and `frame` are as in `capture.launch`, and `launch` is what they choose."""

    _esm = script("launch_picker")
    _css = stylesheet("pickers")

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
        with self.errors_in_place("frame"):  # a broken frame must not bar the way to the others
            self._error = ""
            launch = self._capture.launch(self.kernel, self.frame)
        self._caption = f"grid {launch.grid}, block {launch.block}" if launch else ""
        self.set_trait("launch", launch)

    def _picture(self) -> str:
        return f"<div>{escape(self.kernel)}, frame {self.frame}: {self._caption}</div>"


class BlockPicker(View):
    """A `block` of a launch's grid, typed or taken from the `suggested` ones, such as `diff.worst_blocks()`."""

    _esm = script("block_picker")
    _css = stylesheet("pickers")

    block = traitlets.Any((0, 0, 0)).tag(sync=True)
    _grid = traitlets.Any().tag(sync=True)
    _suggested = traitlets.Any().tag(sync=True)

    def __init__(self, launch: Launch, suggested: Sequence[Sequence[int]] = (), **traits: Any) -> None:
        check_is_launch(launch)
        self._launch = launch
        super().__init__(_grid=launch.grid, _suggested=list(map(self._inside, suggested)), **traits)

    def turn_to(self, launch: Launch, suggested: Sequence[Sequence[int]] = ()) -> None:
        self._launch = launch
        with self.hold_sync():
            self._grid, self._suggested, self.block = launch.grid, list(map(self._inside, suggested)), (0, 0, 0)

    @checks("block")
    def _check_block(self, value: Any) -> tuple[int, ...]:
        return self._inside(value)

    def _inside(self, block: Sequence[int]) -> tuple[int, ...]:
        grid = self._launch.grid
        return tuple(map(int, np.unravel_index(block_numbers(grid, [block])[0], grid[::-1])))[::-1]

    def _picture(self) -> str:
        return f"<div>Block {self.block} of the grid {self._launch.grid}</div>"


class SidePicker(MenuView):
    """`expected` and `actual` take what `rrlab.explore` does, and hold its name in the menu. `diff` follows them.

    `port` is the Launch or the path that the side "port" replays. Setting it makes that the actual side.
    """

    _esm = script("side_picker")
    _css = stylesheet("pickers")

    expected = traitlets.Any("").tag(sync=True)
    actual = traitlets.Any("").tag(sync=True)
    diff = traitlets.Instance(Comparison, allow_none=True, read_only=True)
    port = traitlets.Any(None)
    _verdict = traitlets.Unicode().tag(sync=True)
    _status = traitlets.Unicode().tag(sync=True)
    _can_reload = traitlets.Bool().tag(sync=True)
    _notes = traitlets.Any(()).tag(sync=True)

    def __init__(
        self,
        expected: Side | None,
        actual: Side | None,
        variant: str | None,
        tolerance: Mapping[str, Any],
        port: Port | None = None,
    ) -> None:
        self.launch: Launch | None = None
        self.results: dict[str, Comparable] = {}  # of the two sides, by name
        self._given: dict[str, Path | Capture | Comparable] = {}
        self._frame = 1
        self._variant, self.tolerance = variant, tolerance
        self.opened_port: Launch | None = None  # on `launch`, once a side has needed it
        self._ported_kernel: str | None = None  # the port is offered for this one's launches
        super().__init__()
        for trait, side in (("port", port), ("expected", expected), ("actual", actual)):
            if side is not None:
                setattr(self, trait, side)

    @property
    def verdict(self) -> str:
        """Without local folders, since a notebook saves it."""
        return without_folders(self._verdict)

    @property
    def has_port(self) -> bool:
        """As one of its sides."""
        return any(side.split(" ")[0] == "port" for side in (self.expected, self.actual))

    @property
    def has_own_side(self) -> bool:
        """One that the user has made: a port, its output, or arrays."""
        is_port = self.launch is not None and self.launch.original is not None
        given = (self._given[side] for side in (self.expected, self.actual) if side in self._given)
        return is_port or self.has_port or any(not isinstance(each, Capture) for each in given)

    def turn_to(self, launch: Launch | None, frame: int = 1) -> None:
        """A side that the launch lacks gives way to one that it has."""
        self.launch, self.results, self._frame, self.opened_port = None, {}, frame, None
        if launch is not None:
            self._ported_kernel = self._ported_kernel or launch.kernel
            names = self._names(launch)
            usual = [name for name in ("recording", *_COMPUTED) if name in names] or ["recording"]
            if self.expected not in names and (self._verdict or not self.expected):
                self.expected = usual[0]
            if self.actual not in names and (self._verdict or not self.actual):
                others = (
                    name for name in ("port", *usual) if name in names and name not in (self.expected, "original")
                )
                self.actual = next(others, usual[0])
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

    @checks("port")
    def _check_port(self, port: Any) -> Launch | Path | None:
        if not isinstance(port, Launch | str | os.PathLike | None):
            raise Error(
                f"A port is a Launch from rrlab.open_port, or the path of its code, not a {type(port).__name__}."
            )
        if isinstance(port, Launch | None):
            return port
        if not os.path.exists(port):
            raise Error(f"There is no file {os.fspath(port)}.")
        return Path(port).absolute()

    @traitlets.observe("port")
    def _take_port(self, _: object = None) -> None:
        launch = self.launch
        self._ported_kernel = launch.kernel if launch else None
        self.results = {name: each for name, each in self.results.items() if name.split(" ")[0] != "port"}
        self.opened_port = None
        if self.port is None:
            self.turn_to(launch, self._frame)
        elif self.has_port:
            self._compare()
        elif launch is not None:
            self.actual = "port"

    @command
    def _open(self, typed: str) -> None:
        """A port's code, or the folder of its output. The same path is read anew."""
        path = Path(typed.strip().strip("\"'")).expanduser()
        if not path.exists():
            raise Error(f"There is no file or folder {typed}.")
        trait = "actual" if path.is_dir() else "port"
        before = getattr(self, trait)
        self._forget_folders()
        setattr(self, trait, path)
        if getattr(self, trait) == before:
            self._pick_again(trait)
        self._error_field = "open"

    @command
    def _reload(self) -> None:
        """After the port was built or run again."""
        self._forget_folders()
        if not self.has_port:
            self._compare()
        elif isinstance(self.port, Launch) and self.launch and call_of(self.port, "open_port"):
            self.port = _reopened(self.port, self.launch.original or self.launch)
        else:
            self._take_port()

    @command
    def _complete(self, typed: str) -> list[str]:
        """The folders and the ports' files whose paths begin so."""
        start = os.path.basename(typed)
        folder = typed.removesuffix(start)
        with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder or ".")) as entries:
            names = [each.name + os.sep * each.is_dir() for each in entries if each.name.startswith(start)]
            wanted = (name for name in sorted(names) if name.endswith((os.sep, *_PORT_SUFFIXES)) and name[0] != ".")
            return [folder + name for name in wanted][:_MOST_COMPLETIONS]
        return []

    @traitlets.observe("expected", "actual")
    def _compare(self, _: object = None) -> None:
        diff, launch = None, self.launch
        if launch is not None:
            names = list(dict.fromkeys([*self._names(launch), self.expected, self.actual]))
            texts = {name: f"port: {self._port_name()}" if name == "port" else name for name in names}
            self._offer(expected=texts, actual=texts)
            self._can_reload = self.has_port or self._has_folder()
            self._error, self._status, self._verdict = "", "working", "Comparing…"
            verdict = f"{Status.UNJUDGED}: the sides were not compared"
            with self.errors_in_place():
                known = self.results
                sides = self.expected, self.actual
                self.results = {name: known[name] if name in known else self._result(launch, name) for name in {*sides}}
                diff, verdict = self._judged(*(self.results[name] for name in sides))
            if diff is None:
                self._forget_folders()
            is_judged = diff is not None and self.expected != self.actual and verdict == diff.verdict
            self._verdict, self._status = verdict, diff.status.name.lower() if diff is not None and is_judged else ""
        self._notes = () if diff is None else diff.notes
        if diff is None and self.diff is None:
            self._pick_again("diff")  # it may be another launch that cannot be compared
        self.set_trait("diff", diff)

    def _judged(self, expected: Comparable, actual: Comparable) -> tuple[Comparison, str]:
        recorded = ["recording", *(name for name, each in self._given.items() if isinstance(each, Capture))]
        if self.expected != self.actual and self.expected in recorded and self.actual in recorded:
            assert isinstance(expected, Result)
            assert isinstance(actual, Result)
            runs = compare(expected.launch, actual.launch, **self.tolerance)  # pairs their memory by argument
            is_plain = runs.passed or (runs.status is Status.FAILED and runs.outcome == "diverges")
            return runs.outputs, runs.outputs.verdict if is_plain else runs.verdict
        diff = compare(expected, actual, **self.tolerance)
        alone = f"Both sides are the {self.actual}. Choose another result to compare it with."
        is_alone = self.expected == self.actual and diff.status is not Status.UNJUDGED
        return diff, alone if is_alone else diff.verdict

    def _has_folder(self) -> bool:
        return any(isinstance(self._given.get(side), Path) for side in (self.expected, self.actual))

    def _port_name(self) -> str:
        if isinstance(self.port, Launch):
            return file.name if (file := file_of_port(self.port)) else self.port.kernel
        return str(self.port.name) if self.port else "none"

    def _port_on(self, launch: Launch) -> Launch:
        """A port from `open_port` is opened again for another frame, with the same arguments."""
        if self.port is None:
            raise Error("No port is chosen. Give one as port=, or type the path of its code.")
        if isinstance(self.port, Path):
            return open_port(launch, self.port)
        is_elsewhere = self.port.original is not None and self.port.original.path != launch.path
        return _reopened(self.port, launch) if is_elsewhere else as_port_of(launch, self.port)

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
            "port": self.port is not None and launch.kernel == self._ported_kernel,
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
        if kind == "port":
            self.opened_port = self.opened_port or self._port_on(original)
            return replay(self.opened_port, numerics=numerics or None, progress=False)
        if kind in ("replay", "original"):
            return replay(launch if kind == "replay" else original, numerics=numerics or None, progress=False)
        if kind == "reference":
            return reference(original, variant=self._variant, numerics=numerics or None, progress=False)
        return launch.recorded

    def _picture(self) -> str:
        return f"<div>{escape(f'{self.expected} against {self.actual}: {self.verdict}')}</div>"


def is_layer(launch: Launch) -> bool:
    try:
        LayerCall.of(launch)
    except Error:
        return False
    return True


def file_of_port(port: Launch) -> Path | None:
    """That `open_port` read it from."""
    call = call_of(port, "open_port")
    return call.folder / call.arguments["code"] if call and is_path(call.arguments["code"]) else None


def _reopened(port: Launch, launch: Launch) -> Launch:
    if (call := call_of(port, "open_port")) is None:
        return as_port_of(launch, port)
    return open_port(**{**call.arguments, "launch": launch, "code": file_of_port(port) or call.arguments["code"]})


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
