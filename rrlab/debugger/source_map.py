"""From a statement to the line of CUDA or Python that it was compiled from.

A capture may come from a stranger, so a path in its PTX is never opened. Text comes from the comments of
`nvcc --source-in-ptx`, or from a file of the same name among those that the user gives.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeAlias

from rrlab.capture.files import PathLike
from rrlab.errors import Error
from rrlab.languages.ptx.syntax import Module, Statement
from rrlab.text import decode_text, printable

Sources: TypeAlias = PathLike | Iterable[PathLike]
_Place: TypeAlias = tuple[str, int]

_POSITION = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOC = re.compile(rf"\s*\.loc\s+{_POSITION}(?:[^/]*inlined_at\s+{_POSITION})?")
_TRITON_CALLER = re.compile(r"@\[ ([^\s:]+):(\d{1,9})")
_QUOTED_LINE = re.compile(r"//(\S.{0,4095}?):(\d{1,9}) (.*)")
_DEEPEST = 64  # inlined calls


class SourceLine(NamedTuple):
    """`file` is as the PTX names it. `text` is None where it is not known."""

    file: str
    line: int
    text: str | None

    @property
    def place(self) -> str:
        return printable(f"{_name(self.file)}:{self.line}")

    def __str__(self) -> str:
        return f"{self.place}  {printable(self.text)}" if self.text else self.place


def source_paths(sources: Sources) -> list[Path]:
    listed = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    for each in listed:
        if not isinstance(each, str | os.PathLike) or not os.path.exists(each):
            raise Error(f"sources= takes source files or their folders, and {each!r} is neither.")
    return [Path(each).absolute() for each in listed]


class SourceMap:
    def __init__(self, module: Module, sources: Sources) -> None:
        self._module, self._given = module, source_paths(sources)
        self._texts: dict[str, dict[int, str]] = {}

    def line_of(self, statement: Statement) -> SourceLine | None:
        """Of inlined code, the innermost line in the kernel's own file, and not one of a library's header."""
        numbers, stacks = self._stacks
        if statement.location is None or not (found := bisect_right(numbers, statement.line)):
            return None
        stack = stacks[found - 1]
        file, line = next(place for place in stack if place[0] == stack[-1][0] or self._given_file(place[0]))
        return SourceLine(file, line, self.text_of(file).get(line, "").strip() or None) if line else None

    def text_of(self, file: str) -> dict[int, str]:
        """The lines that are known, by number."""
        if file not in self._texts:
            path = self._given_file(file)
            try:
                lines = decode_text(path.read_bytes()).split("\n") if path else []
            except OSError as error:
                raise Error(f"Cannot read {path}: {error.strerror}.") from None
            self._texts[file] = dict(enumerate(lines, 1)) or self._quoted.get(_name(file), {})
        return self._texts[file]

    def _given_file(self, file: str) -> Path | None:
        return self._given_by_name.get(_name(file))

    @cached_property
    def _given_by_name(self) -> dict[str, Path]:
        files = (file for path in reversed(self._given) for file in (path.glob("*") if path.is_dir() else [path]))
        return {file.name: file for file in files if file.is_file()}

    @cached_property
    def _stacks(self) -> tuple[list[int], list[list[_Place]]]:
        """The line of each `.loc`, and its place with those of its callers. nvcc names one caller, and Triton all."""
        files = self._module.files
        by_name = {_name(file): file for file in files.values()}
        latest: dict[tuple[str, ...], list[_Place]] = {}
        numbers, stacks = [], []
        for number, text in enumerate(self._module.text.split("\n"), 1):
            if found := _LOC.match(text):
                own, caller = found.groups()[:3], found.groups()[3:]
                callers = [(by_name.get(name, name), int(line)) for name, line in _TRITON_CALLER.findall(text)]
                if caller[0] and not callers:
                    callers = latest.get(caller) or [(files.get(int(caller[0]), "?"), int(caller[1]))]
                latest[own] = [(files.get(int(own[0]), "?"), int(own[1])), *callers[-_DEEPEST:]]
                numbers.append(number)
                stacks.append(latest[own])
        return numbers, stacks

    @cached_property
    def _quoted(self) -> dict[str, dict[int, str]]:
        quoted: dict[str, dict[int, str]] = {}
        for found in filter(None, map(_QUOTED_LINE.match, self._module.text.split("\n"))):
            quoted.setdefault(_name(found[1]), {})[int(found[2])] = found[3]
        return quoted


def _name(file: str) -> str:
    return PureWindowsPath(file).name  # splits at either kind of slash
