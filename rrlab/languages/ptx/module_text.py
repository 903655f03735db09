"""A PTX module that has been found but not parsed."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeGuard

import numpy as np

from rrlab.display import list_text
from rrlab.errors import PtxError
from rrlab.languages.ptx.hashing import fnv1a
from rrlab.languages.ptx.tokens import blank_comments
from rrlab.text import decode_text, printable

PTX_MARK = re.compile(r"\.(?:version|entry)\s")

_ENTRY = re.compile(r"\.entry\s+([\w$%]+)", re.ASCII)
_TARGET = re.compile(r"\.target\s+(\w+)", re.ASCII)

CUT_NAME_LENGTH = 127  # d4r's bridge keeps this much of a kernel's name,
_NO_NAME = "unknown"  # and writes this when it has none


@dataclass(frozen=True, repr=False)
class ModuleText:
    """The text of one PTX module. Pass it as `ptx=` to replay with this module and no other."""

    name: str  # a file's name, and for an embedded module its number in that file: "nvngx_dlss.dll#117"
    data: bytes  # as embedded, without the NULs that end it

    @property
    def text(self) -> str:
        return decode_text(self.data)

    @property
    def architecture(self) -> str:
        """What `.target` says, such as "sm_89"; empty if nothing does."""
        return self._outline[0]

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of its kernels."""
        return self._outline[1]

    @cached_property
    def hash(self) -> str:
        """The 64-bit FNV-1a of `data` in hex, by which d4r identifies a module."""
        return f"{fnv1a(np.frombuffer(self.data, np.uint8)):016x}"

    @cached_property
    def _outline(self) -> tuple[str, tuple[str, ...]]:
        text = self.text
        if "/" in text:  # embedded text seldom has comments, and a library holds a great deal of it
            text = blank_comments(text, self.name)
        target = _TARGET.search(text)
        return target[1] if target else "", tuple(dict.fromkeys(_ENTRY.findall(text)))

    def __repr__(self) -> str:
        kernels = list_text(self.entries) or "no kernels"
        facts = f"{self.architecture or 'no target'}, {len(self.data):,} bytes, {kernels}"
        return f"<PTX module {printable(self.name)}: {facts}>"


PtxSource: TypeAlias = str | os.PathLike[str] | ModuleText


def text_module(name: str, text: bytes) -> ModuleText:
    """The same module, with the same hash, however its text was saved."""
    return ModuleText(name, decode_text(text).encode())


def is_path(source: PtxSource) -> TypeGuard[str | os.PathLike[str]]:
    """Whether a source names a file or a folder, and is not itself PTX."""
    if not isinstance(source, str | os.PathLike | ModuleText):
        raise PtxError(f"ptx= takes text, a path or one module from find_modules, not a {type(source).__name__}.")
    if isinstance(source, str):
        return os.path.exists(source) or not ("\n" in source or PTX_MARK.search(source))
    return isinstance(source, os.PathLike)


def entries_called(kernel: str, module: ModuleText) -> list[str]:
    """The kernels that a capture could mean by this name."""
    if kernel in module.entries:
        return [kernel]
    if len(kernel) == CUT_NAME_LENGTH:
        return [name for name in module.entries if name.startswith(kernel)]
    return list(module.entries) if kernel == _NO_NAME else []
