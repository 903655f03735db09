"""A launch's code, as text that is not yet parsed, and the settings that calls on it use when they are given none."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeGuard

import numpy as np

from rrlab.display import list_text
from rrlab.errors import Error, PtxError
from rrlab.executors import Inputs
from rrlab.files import absolute
from rrlab.model import limits
from rrlab.model.contents import fnv1a
from rrlab.model.images import Samplers
from rrlab.text import decode_text, printable

PTX_MARK = re.compile(r"\.(?:version|entry)\s")

# Comments, line markers and the old form of debug data. A string is matched only to protect a `//` inside it.
_IGNORED = re.compile(r'//.*|/\*(?s:.*?)(?:\*/|\Z)|"[^"\n]*+"?|\#[ \t]*(?:line\b|\d).*|@@DWARF.*', re.ASCII)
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
            text = blank_comments(text, self.name, limits.COMMENTS)
        target = _TARGET.search(text)
        return target[1] if target else "", tuple(dict.fromkeys(_ENTRY.findall(text)))

    def __repr__(self) -> str:
        kernels = list_text(self.entries) or "no kernels"
        facts = f"{self.architecture or 'no target'}, {len(self.data):,} bytes, {kernels}"
        return f"<PTX module {printable(self.name)}: {facts}>"


PtxSource: TypeAlias = str | os.PathLike[str] | ModuleText


def blank_comments(text: str, source: str, most: int) -> str:
    """The text without its comments. Line numbers stay, and so does the `/*` of a comment that never ends."""

    def blank(match: re.Match[str]) -> str:
        found = match.group()
        if found[0] == '"':
            return found
        if found.startswith("/*") and not found.endswith("*/", 2):
            return "/*"
        return "\n" * found.count("\n") or " "

    blanked, count = _IGNORED.subn(blank, text, count=most + 1)
    limits.check_source(source, count, most, "comments and strings")
    return blanked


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


@dataclass(frozen=True)
class Opening:
    """What `open_capture` was given, with every path absolute, so that the capture can be opened again."""

    path: Path = field(compare=False)
    ptx: Path | str | ModuleText | None
    numerics: str | None
    fuse: bool | None
    regions: object  # a file's Path, Region objects, or None
    samplers: Samplers
    log: Path | None
    dump: Path | None


@dataclass(frozen=True)
class Defaults:
    """Each is None when nothing sets it."""

    ptx: Path | str | ModuleText | None = None  # a str is PTX text
    numerics: str | None = None
    fuse: bool | None = None
    device: str | None = None  # what the recordings were made on
    notes: tuple[str, ...] = ()  # of the recorder
    opening: Opening | None = field(default=None, repr=False, compare=False)
    is_machine_code: bool = field(default=False, repr=False)  # the recorder found no PTX for the kernel

    @property
    def has_only_machine_code(self) -> bool:
        """The recorder found no PTX, and none has been given since."""
        return self.is_machine_code and self.ptx is None


def resolve_ptx(ptx: PtxSource) -> Path | str | ModuleText:
    """Make a path absolute, so that it outlives a change of directory."""
    if not is_path(ptx):
        return ptx if isinstance(ptx, ModuleText) else str(ptx)
    path = absolute(ptx)
    if not (os.path.exists(path) or os.path.isfile(without_module_number(path))):
        raise Error(f"ptx={os.fspath(ptx)!r} is neither PTX text nor a file or folder that exists.")
    return path


def without_module_number(path: Path) -> Path:
    """FILE#N is one module of a file."""
    return Path(re.sub(r"#\d+$", "", str(path)))


def choose_ptx(given: PtxSource | None, defaults: Defaults, kernel: str) -> PtxSource:
    if (source := defaults.ptx if given is None else given) is None:
        if defaults.is_machine_code:
            raise PtxError(
                f"{kernel} was recorded with only machine code, which rrlab cannot run. Its memory before and after "
                "can be viewed, and compared with another capture. If you have its PTX, give that as ptx= (--ptx)."
            )
        raise PtxError(f"The capture has no PTX for {kernel}. Give ptx= (--ptx) a .ptx file, a DLL or a folder.")
    return source


def choose_fuse(given: bool | None, defaults: Defaults) -> bool:
    check_fuse(given)
    return bool(defaults.fuse if given is None else given)


def check_fuse(given: object) -> None:
    if not isinstance(given, bool | None):
        raise Error(f"fuse must be True, False or None, not {given!r}.")


def default_facts(defaults: Defaults) -> list[tuple[str, str]]:
    ptx = defaults.ptx
    if ptx is not None and not isinstance(ptx, Path):
        ptx = "given as text" if isinstance(ptx, str) else "given as a module"
    if ptx is None and defaults.is_machine_code:
        ptx = "none, only machine code"
    settings = {"ptx": ptx, "numerics": defaults.numerics, "fuse": defaults.fuse}
    return [(name, str(value)) for name, value in settings.items() if value is not None]


def portable_ptx(source: PtxSource) -> PtxSource:
    """The same source for a process in another folder."""
    return absolute(source) if isinstance(source, str | os.PathLike) and _ptx_path(source) else source


def ptx_inputs(source: PtxSource | None) -> Inputs:
    path = _ptx_path(source) if isinstance(source, str | os.PathLike) else None
    return Inputs.of([path] if path else [])


def _ptx_path(source: str | os.PathLike[str]) -> Path | None:
    """None for text."""
    path = absolute(source)
    return next((each for each in (path, without_module_number(path)) if os.path.exists(each)), None)
