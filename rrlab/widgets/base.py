"""What every widget shares: its files, strict keywords, errors shown in place, and a picture for saved notebooks."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from rrlab.errors import Error, suggestion

_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_NAMED_EXPORT = re.compile(r"^export (?!default\b)", re.MULTILINE)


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

    def _picture(self) -> bytes | str:
        """A PNG or plain HTML that stays in a saved notebook. It holds no PTX, weights, raw buffers or local paths."""
        raise NotImplementedError

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take changes from the browser, where a raised error would be lost."""
        self._error = ""
        with self._errors_in_place():
            super().set_state(sync_data)
        if self._error:
            self.send_state([name for name in sync_data if name in self.keys])  # takes back what was refused

    @contextmanager
    def _errors_in_place(self) -> Iterator[None]:
        try:
            yield
        except (Error, traitlets.TraitError) as error:
            self._error = str(error)
        except Exception as error:
            self._error = f"{type(error).__name__}: {error}"
            self.log.exception("A callback of %s failed", type(self).__name__)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        with self._errors_in_place():
            picture = self._picture()
            if isinstance(picture, bytes):
                data["image/png"] = base64.b64encode(picture).decode()
            else:
                data["text/html"] = picture
        return data, metadata

    def __repr__(self) -> str:
        return f"<rrlab.widgets.{type(self).__name__}>"
