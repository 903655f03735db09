"""What a page is made of, and how a kind of subject adds its part."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Literal, TypeAlias

from rrlab.capture.launch import Launch
from rrlab.display import Table
from rrlab.errors import Error
from rrlab.reports.privacy import Privacy

Status: TypeAlias = Literal["passed", "failed", "error", "skipped"]
Command: TypeAlias = Sequence[str | Path]


@dataclass(frozen=True)
class Baked:
    """A widget without a kernel: the names of its script and stylesheet, and its traits, which must be fit to share."""

    title: str
    module: str
    style: str
    traits: Mapping[str, object]


@dataclass(frozen=True)
class Picture:
    """A plot, which must be fit to share."""

    title: str
    png: bytes


@dataclass(frozen=True)
class Section:
    """Its texts are plain and may be private: the page cleans and escapes them."""

    heading: str
    status: Status
    verdict: str
    facts: Sequence[tuple[str, object]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    views: Sequence[Baked] = ()
    hashes: Sequence[tuple[str, int | None, str]] = ()  # name, size if known, and SHA-256
    command: Command | str = ()  # the words after `rrlab report`, or Python where no command would do
    parts: Sequence[Section] = ()
    launches: Sequence[Launch] = ()  # whose captures the report must not be written into
    pictures: Sequence[Picture] = ()

    def walk(self) -> Iterator[Section]:
        yield self
        for part in self.parts:
            yield from part.walk()


@singledispatch
def section_of(subject: object, privacy: Privacy) -> Section:
    """A kind of subject registers its function here, in a module that report.py imports."""
    raise Error(
        f"There is no report of a {type(subject).__name__}. Give what rrlab.compare, rrlab.validate or "
        "rrlab.run_candidates returned, a Capture or a Launch."
    )
