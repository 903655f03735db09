"""What a page is made of, and how a kind of subject adds its part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Literal, TypeAlias

from rrlab.capture.launch import Launch
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Table
from rrlab.errors import Error
from rrlab.reports.privacy import Privacy

Mark: TypeAlias = Literal["passed", "failed", "error", "skipped"]  # the last two: it could not judge, or did not try
_MARKS: dict[Status, Mark] = {Status.PASSED: "passed", Status.FAILED: "failed", Status.UNJUDGED: "error"}


def mark_of(verdict: Verdict) -> Mark:
    return _MARKS[verdict.status]


def unjudged(cause: object) -> str:
    return f"{Status.UNJUDGED}: {cause}"


@dataclass(frozen=True)
class Placeholder:
    """A path in a command. Its name stands in when the path is private or unknown."""

    name: str
    meaning: str
    path: Path | None = None
    prefix: str = ""  # the rest of its word, as in LABEL=DIR


Word: TypeAlias = str | Placeholder
Command: TypeAlias = Sequence[Word]


class NoCommand(Exception):
    """Why no command would reproduce a subject, as a clause."""


def command_from(build: Callable[[], Command]) -> Command | str:
    try:
        return build()
    except NoCommand as reason:
        return f"No command reproduces this report: {reason}."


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
    status: Mark
    verdict: str
    facts: Sequence[tuple[str, object]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    views: Sequence[Baked] = ()
    hashes: Sequence[tuple[str, int | None, str]] = ()  # name, size if known, and SHA-256
    command: Command | str = ()  # or a sentence on why there is none
    parts: Sequence[Section] = ()
    launches: Sequence[Launch] = ()  # whose captures the report must not be written into
    pictures: Sequence[Picture] = ()

    @property
    def judgement(self) -> Status:
        """A section that was skipped has judged nothing, which is no pass."""
        return next((status for status, mark in _MARKS.items() if mark == self.status), Status.UNJUDGED)

    @property
    def causes(self) -> list[str]:
        """What kept its parts from being judged."""
        return [f"{part.heading}: {part.verdict}" for part in self.parts if part.status == "error"]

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
