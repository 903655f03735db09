"""What widgets share: their files, strict keywords, errors shown in place, menus, and a picture for saved notebooks."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import numpy as np
import traitlets

from rrlab.errors import Error, suggestion

if TYPE_CHECKING:
    import xarray as xr


_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_NAMED_EXPORT = re.compile(r"^export (?!default\b)", re.MULTILINE)
_FEW_CHANNELS = 4


def script(name: str) -> str:
    """NAME.js as one ES module. A module that is loaded from text cannot import its neighbours, so they are inlined."""
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        text = (_FOLDER / f"{name}.js").read_text(encoding="utf-8")
        for imported in _IMPORT.findall(text):
            add(imported)
        texts.setdefault(name, _NAMED_EXPORT.sub("", _IMPORT.sub("", text)))

    add(name)
    return "\n".join(texts.values())


def stylesheet(name: str) -> str:
    """The shared rules, and those of NAME.css."""
    return "\n".join((_FOLDER / f"{each}.css").read_text(encoding="utf-8") for each in ("base", name))


class Refused(Error, traitlets.TraitError):
    """What a trait's validator raises: only after a TraitError is a change from the browser rolled back."""


class View(anywidget.AnyWidget):
    """A subclass sets `_esm = script(NAME)` and `_css = stylesheet(NAME)`, and defines `_picture`."""

    _error = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        known = [name for name in self.trait_names() if not name.startswith("_")]
        for name in traits:
            if not self.has_trait(name):
                raise Error(f"{type(self).__name__} has no keyword {name!r}.{suggestion(name, known)}")
        super().__init__(**traits)

    @property
    def error(self) -> str:
        """What the view shows in the place of a raised error."""
        return self._error

    def _picture(self) -> bytes | str:
        """A PNG or plain HTML that stays in a saved notebook. It holds no PTX, weights, raw buffers or local paths."""
        raise NotImplementedError

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take changes from the browser, where a raised error would be lost."""
        self._error = ""
        with self.errors_in_place():
            super().set_state(sync_data)
        if self._error:
            self.send_state([name for name in sync_data if name in self.keys])  # takes back what was refused

    @contextmanager
    def errors_in_place(self) -> Iterator[None]:
        try:
            yield
        except (Error, traitlets.TraitError) as error:
            self._error = str(error)
        except Exception as error:
            self._error = f"{type(error).__name__}: {error}"
            self.log.exception("A callback of %s failed", type(self).__name__)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        with self.errors_in_place():
            picture = self._picture()
            if isinstance(picture, bytes):
                data["image/png"] = base64.b64encode(picture).decode()
            else:
                data["text/html"] = picture
        return data, metadata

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
            "caption": f"{caption} · → {across}" + (f", ↓ {down}" if down else ""),
            "rowTicks": cells[dims[0]].values.tolist(),
            "columnTicks": cells[dims[1]].values.tolist(),
            "flat": cells["flat"].values.astype("<f8").tobytes(),
            "differs": cells["differs"].values.astype(np.uint8).tobytes(),
            "values": {each: cells[each].values.astype("<f8").tobytes() for each in names},
        }
