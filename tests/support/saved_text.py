"""The ways in which editors, shells and other systems save the same text."""

import codecs
from collections.abc import Callable
from pathlib import Path


def _windows(text: str) -> str:
    return text.replace("\n", "\r\n")


FORMS: dict[str, Callable[[str], bytes]] = {
    "crlf": lambda text: _windows(text).encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + _windows(text).encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \t\n\n")).encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "trailing nuls": lambda text: text.encode() + bytes(7),
    "utf-16 with nuls": lambda text: text.encode("utf-16") + bytes(7),
}


def save_again(file: Path, form: str) -> Path:
    file.write_bytes(FORMS[form](file.read_text("utf-8")))
    return file
