"""What widgets share: their files, commands, errors shown in place, menus, and a picture for saved notebooks."""

from __future__ import annotations

import re
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import anywidget
import ipywidgets
import numpy as np
import traitlets
from IPython.display import publish_display_data

from rrlab.errors import Error, suggestion
from rrlab.widgets import stills

if TYPE_CHECKING:
    import xarray as xr


_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_CSS_IMPORT = re.compile(r'^@import "\./(\w+)\.css";\n', re.MULTILINE)
_NAMED_EXPORT = re.compile(r"^export (?!default\b)", re.MULTILINE)
_FEW_CHANNELS = 4
_REMEMBERED_COMMANDS = 1024
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_Method = TypeVar("_Method", bound=Callable[..., Any])
_Found = TypeVar("_Found")

_turn = threading.RLock()  # held while views change for a browser or for work that has ended
_is_for_browser = ContextVar("is_for_browser", default=False)
_background = ThreadPoolExecutor(1, "rrlab")


def script(name: str) -> str:
    """NAME.js as one ES module. A module that is loaded from text cannot import its neighbours, so they are inlined."""
    return _NAMED_EXPORT.sub("", _inlined([name], "js", _IMPORT))


def stylesheet(*names: str) -> str:
    """The shared rules, and those of each NAME.css."""
    return _inlined(["base", *names], "css", _CSS_IMPORT)


def _inlined(names: Iterable[str], suffix: str, imports: re.Pattern[str]) -> str:
    """Each file once, after those that it imports."""
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        text = (_FOLDER / f"{name}.{suffix}").read_text(encoding="utf-8")
        for imported in imports.findall(text):
            add(imported)
        texts.setdefault(name, imports.sub("", text))

    for name in names:
        add(name)
    return "\n".join(texts.values())


class Refused(Error, traitlets.TraitError):
    """What a trait's validator raises: only after a TraitError is a change from the browser rolled back."""


def command(method: _Method) -> _Method:
    """Lets a script call the method `_NAME`: as `command("NAME", ...)`, or as `ask("NAME", ...)` for its result."""
    method.is_command = True  # type: ignore[attr-defined]
    return method


class _Loader(anywidget.AnyWidget):
    """Runs a View's script. Its own state never changes, so it loses nothing when anywidget drops its messages."""

    _esm = script("loader")

    _view_id = traitlets.Unicode().tag(sync=True)
    _script = traitlets.Unicode().tag(sync=True)
    _stylesheet = traitlets.Unicode().tag(sync=True)


class View(ipywidgets.VBox):  # type: ignore[misc]
    """A subclass sets `_esm = script(NAME)` and `_css = stylesheet(NAME)`, and defines `_picture`.

    It is a plain box around a `_Loader`, and no anywidget itself: an anywidget whose module takes 2 s to load, as in a
    page that stalls, ignores the kernel from then on.
    """

    _esm: ClassVar[str]
    _css: ClassVar[str]

    _error = traitlets.Unicode().tag(sync=True)
    _error_field = traitlets.Unicode().tag(sync=True)  # the trait or command beside whose control the error shows
    _busy = traitlets.Unicode().tag(sync=True)
    _arrangement = traitlets.Dict().tag(sync=True)  # of splitters and tabs, by the names that panes.js has for them

    def __init__(self, **traits: Any) -> None:
        known = [name for name in self.trait_names() if not name.startswith("_")]
        for name in traits:
            if not self.has_trait(name):
                raise Error(f"{type(self).__name__} has no keyword {name!r}.{suggestion(name, known)}")
        self._obeyed: deque[float] = deque(maxlen=_REMEMBERED_COMMANDS)
        self._awaited: Future[Any] | None = None
        own_id = uuid.uuid4().hex
        loader = _Loader(_view_id=own_id, _script=self._esm, _stylesheet=self._css)
        super().__init__([loader], model_id=own_id, _dom_classes=["rr-view"], **traits)
        self.on_msg(self._answer)

    @property
    def error(self) -> str:
        """What the view shows in the place of a raised error."""
        return self._error

    def close(self) -> None:
        super().close()
        for loader in self.children:
            loader.close()

    def _handle_msg(self, message: dict[str, Any]) -> None:
        with _turn:
            before = _is_for_browser.set(True)
            try:
                super()._handle_msg(message)
            finally:
                _is_for_browser.reset(before)

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take changes and then commands from the browser, where a raised error would be lost."""
        changes = {name: value for name, value in sync_data.items() if name in self.keys}
        self._error = ""
        with self.errors_in_place(*changes):
            super().set_state(changes)
        if self._error:
            self.send_state(list(changes))  # takes back what was refused
        # While the kernel is busy a browser keeps only a trait's last value, so each message repeats the last commands.
        for nonce, name, *values in sync_data.get("_commands", ()):
            if nonce not in self._obeyed:
                self._obeyed.append(nonce)
                with self.errors_in_place(name):
                    self._command_named(name)(*values)

    @contextmanager
    def errors_in_place(self, *fields: str) -> Iterator[None]:
        """An error shows beside the first control whose `data-field` names one of these, or else above the view."""
        try:
            yield
        except (Error, traitlets.TraitError) as error:
            self._error_field, self._error = " ".join(fields), str(error)
        except Exception as error:
            self._error_field, self._error = " ".join(fields), f"{type(error).__name__}: {error}"
            self.log.exception("A callback of %s failed", type(self).__name__)

    @contextmanager
    def working(self, text: str) -> Iterator[None]:
        """Say what takes the time. Inside `hold_sync` too, since afterwards it is no news."""
        before, self._busy = self._busy, text
        if self._holding_sync:
            self.send_state("_busy")
        try:
            yield
        finally:
            self._busy = before

    def _start(self, work: Callable[[], _Found], then: Callable[[Callable[[], _Found]], object]) -> None:
        """Long work. After a click it runs in a thread, so that the views stay alive; for code it runs at once.

        `then` is given a function that returns what the work did, or raises it. `_abandon` or newer work forestalls it.
        """
        self._abandon()
        if not _is_for_browser.get():
            then(work)
            return

        def finish(ended: Future[_Found]) -> None:
            with _turn, self.errors_in_place():
                if ended is self._awaited:
                    then(ended.result)

        self._awaited = _background.submit(work)
        self._awaited.add_done_callback(finish)

    def _abandon(self) -> None:
        awaited, self._awaited = self._awaited, None
        if awaited:
            awaited.cancel()

    def _command_named(self, name: str) -> Callable[..., Any]:
        method: Any = getattr(self, f"_{name}", None)
        if not getattr(method, "is_command", False):
            raise Error(f"{type(self).__name__} has no command {name!r}.")
        return method  # type: ignore[no-any-return]

    def _answer(self, _: object, question: dict[str, Any], buffers: object) -> None:
        """To a script's `ask`. Nobody waits for a tooltip's error, so it goes to the script and not to the view."""
        reply = {"nonce": question["nonce"]}
        try:
            answer = self._command_named(question["name"])(*question["values"])
        except Error as error:
            self.send(reply | {"error": str(error)})
            return
        if isinstance(answer, bytes):
            self.send(reply, [answer])
        else:
            self.send(reply | {"answer": answer})

    @command
    def _pick_again(self, name: str) -> None:
        """A click on what is picked already tells the observers too."""
        value = getattr(self, name)
        self.notify_change(traitlets.Bunch(name=name, old=value, new=value, owner=self, type="change"))

    def _picture(self) -> bytes | str:
        """A PNG or plain HTML that stays in a saved notebook. It holds no PTX, weights, raw buffers or local paths."""
        raise NotImplementedError

    def _saved_pictures(self) -> list[bytes | str]:
        """For a view that needs both kinds. There must always be as many."""
        return [self._picture()]

    @command
    def _still(self) -> list[dict[str, str]]:
        """The outputs that stand in for the view where there is no kernel. loader.js keeps them up to date."""
        return [stills.bundle_of(picture, self.model_id) for picture in self._saved_pictures()]

    def _ipython_display_(self) -> None:
        """Several outputs: JupyterLab shows no other form of one that is a widget, even if the widget is gone."""
        if self.comm is None:
            publish_display_data({"text/plain": repr(self)})
            return
        publish_display_data({"text/plain": repr(self), _WIDGET_TYPE: self.get_view_spec()})
        with self.errors_in_place():
            pictures = self._still()
            for number, picture in enumerate(pictures):
                publish_display_data(picture, {"rrlab": {"still": self.model_id, "number": number}})
            publish_display_data(stills.caption_after(len(pictures), self.model_id))

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data = {"text/plain": repr(self), _WIDGET_TYPE: self.get_view_spec()}
        with self.errors_in_place():
            for picture in reversed(self._still()):
                data |= picture
        return data, {}

    def __repr__(self) -> str:
        return f"<rrlab.widgets.{type(self).__name__}>"


class MenuView(View):
    """A view with menus whose options Python decides. `traitMenus` in controls.js draws them."""

    _menus: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)

    def _offer(self, **menus: Iterable[Any] | Mapping[Any, str]) -> None:
        """Show a menu for each named trait that has options: its values, or texts by value."""
        texts = {
            trait: options if isinstance(options, Mapping) else {each: str(each) for each in options}
            for trait, options in menus.items()
        }
        self._menus = [
            {"trait": trait, "label": trait.title(), "options": list(options.items()), "chosen": getattr(self, trait)}
            for trait, options in texts.items()
            if options
        ]


def one_of(noun: str, value: Any, known: Iterable[Any]) -> Any:
    known = list(known)
    if value not in known:
        names = list(map(str, known))
        raise Error(f"There is no {noun} {value!r}.{suggestion(str(value), names)} There are: {', '.join(names)}.")
    return value


def checks(*traits: str) -> Callable[[Callable[[Any, Any], Any]], Any]:
    """As `traitlets.validate`, for a method that takes the value and may raise any Error to refuse it."""

    def decorate(check: Callable[[Any, Any], Any]) -> Any:
        def validate(view: View, proposal: Any) -> Any:
            try:
                return check(view, proposal.value)
            except Error as error:
                raise Refused(str(error)) from None

        return traitlets.validate(*traits)(validate)

    return decorate


class SheetView(MenuView):
    """Values as heat maps, of which one `element` can be picked."""

    _esm = script("sheets")
    _css = stylesheet("cells")

    element = traitlets.Any(None).tag(sync=True)
    _sheet = traitlets.Dict().tag(sync=True)
    _readout = traitlets.Unicode().tag(sync=True)

    def _show(self, name: str, shape: Sequence[int], cells: xr.Dataset, axes: Sequence[str], caption: str) -> None:
        """`cells` has `flat`, `differs` and `expected` over two dimensions, and perhaps `actual` and `difference`."""
        dims, (down, across) = cells["flat"].dims, axes
        if cells.sizes[dims[1]] <= _FEW_CHANNELS < cells.sizes[dims[0]]:  # a strip is better lying down
            dims, down, across = dims[::-1], across, down
        cells = cells.transpose(*dims)
        names = [each for each in ("expected", "actual", "difference") if each in cells]
        self._sheet = {
            "name": name,
            "shape": list(shape),
            "caption": caption,
            "axes": f"→ {across}" + (f", ↓ {down}" if down else ""),
            "rowTicks": cells[dims[0]].values.tolist(),
            "columnTicks": cells[dims[1]].values.tolist(),
            "flat": cells["flat"].values.astype("<f8").tobytes(),
            "differs": cells["differs"].values.astype(np.uint8).tobytes(),
            "values": {each: cells[each].values.astype("<f8").tobytes() for each in names},
        }
