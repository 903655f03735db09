"""The PTX that a kernel was built from, and how it was assembled."""

import re
from typing import NamedTuple

from rrlab.capture.fatbin import is_cubin, was_contracted
from rrlab.capture.ptx import search_bytes
from rrlab.model.defaults import ModuleText

_ANY = 1 << 30


class Source(NamedTuple):
    ptx: str
    fuse: bool = True
    notes: tuple[str, ...] = ()


def source_in(image: bytes, kernel: str, architecture: int = _ANY) -> Source | None:
    """Of the PTX that a GPU can run, a driver takes the newest."""
    search = search_bytes("module", image)
    fitting = [each for each in search.modules if kernel in each.entries and _architecture(each) <= architecture]
    if not fitting:
        return None
    chosen = max(fitting, key=_architecture)
    notes = []
    if _architecture(chosen) < architecture and f"sm_{architecture}" in search.machine_code:
        notes.append(f"The GPU ran machine code for sm_{architecture}, and this PTX is for {chosen.architecture}.")
    return Source(chosen.text, not is_cubin(image) or was_contracted(image), tuple(notes))


def _architecture(module: ModuleText) -> int:
    return int(re.sub(r"\D", "", module.architecture) or 0)
