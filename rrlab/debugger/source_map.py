"""From an instruction to the line of source that it was compiled from.

Code may come from a stranger, so a path that it names is never opened. Text comes from the code itself, or from a file
of the same name among those that the user gives.
"""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.machine.program import Listing, Origin, file_name
from rrlab.text import decode_text, printable

Sources: TypeAlias = PathLike | Iterable[PathLike]


class SourceLine(NamedTuple):
    """`file` is as the code names it. `text` is None where it is not known."""

    file: str
    line: int
    text: str | None

    @property
    def place(self) -> str:
        return printable(f"{file_name(self.file)}:{self.line}")

    def __str__(self) -> str:
        return f"{self.place}  {printable(self.text)}" if self.text else self.place


def source_paths(sources: Sources) -> list[Path]:
    listed = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    for each in listed:
        if not isinstance(each, str | os.PathLike) or not os.path.exists(each):
            raise Error(f"sources= takes source files or their folders, and {each!r} is neither.")
    return [Path(each).absolute() for each in listed]


class SourceMap:
    def __init__(self, listing: Listing, sources: Sources) -> None:
        self._listing, self._given = listing, source_paths(sources)
        self._texts: dict[str, dict[int, str]] = {}

    def line_of(self, origin: Origin) -> SourceLine | None:
        """Of inlined code, the innermost line in the kernel's own file, and not one of a library's header."""
        if not (stack := self._listing.source_lines(origin)):
            return None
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
            self._texts[file] = dict(enumerate(lines, 1)) or dict(self._listing.source_text(file))
        return self._texts[file]

    def _given_file(self, file: str) -> Path | None:
        return self._given_by_name.get(file_name(file))

    @cached_property
    def _given_by_name(self) -> dict[str, Path]:
        files = (file for path in reversed(self._given) for file in (path.glob("*") if path.is_dir() else [path]))
        return {file.name: file for file in files if file.is_file()}
