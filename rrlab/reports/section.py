"""What a page is made of: sections, with their facts, hashes and views."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any, Literal, TypeAlias

from matplotlib.figure import Figure
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.capture.ptx import search_source
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Table, shape_text, size_text
from rrlab.errors import Error
from rrlab.model.contents import bytes_of
from rrlab.model.defaults import entries_called
from rrlab.reports.privacy import Privacy
from rrlab.widgets.blocks import ErrorMap

Mark: TypeAlias = Literal["passed", "failed", "error", "skipped"]  # the last two: it could not judge, or did not try
_MARKS: dict[Status, Mark] = {Status.PASSED: "passed", Status.FAILED: "failed", Status.UNJUDGED: "error"}
Hash = tuple[str, int, str]
_MOST_FIGURE_BYTES = 1_500_000  # so that the two maps of a 4K layer stay under 5 MB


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
class BakedView:
    """A widget without a kernel: the names of its script and stylesheet, and its traits, which must be fit to share."""

    title: str
    module: str
    style: str
    traits: Mapping[str, object]


@dataclass(frozen=True)
class Plot:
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
    views: Sequence[BakedView] = ()
    hashes: Sequence[tuple[str, int | None, str]] = ()  # name, size if known, and SHA-256
    command: Command | str = ()  # or a sentence on why there is none
    parts: Sequence[Section] = ()
    launches: Sequence[Launch] = ()  # whose captures the report must not be written into
    plots: Sequence[Plot] = ()

    @property
    def judgement(self) -> Status:
        """A section that was skipped has judged nothing, which is no pass."""
        return next((status for status, mark in _MARKS.items() if mark == self.status), Status.UNJUDGED)

    @property
    def causes(self) -> list[str]:
        """What kept its parts from being judged."""
        return [f"{part.heading}: {part.verdict}" for part in self.parts if part.status == "error"]

    @property
    def hash_table(self) -> Table:
        rows = [(name, "" if size is None else size_text(size), digest) for name, size, digest in self.hashes]
        return Table("Input hashes", ("input", "size", "SHA-256"), rows)

    def walk(self) -> Iterator[Section]:
        yield self
        for part in self.parts:
            yield from part.walk()


@singledispatch
def section_of(subject: object, privacy: Privacy) -> Section:
    """Each kind of subject registers its function here, in subjects.py or suspects.py."""
    raise Error(
        f"There is no report of a {type(subject).__name__}. Give what rrlab.compare, rrlab.validate, rrlab.blame "
        "or rrlab.run_candidates returned, a Capture or a Launch."
    )


def hashed(name: str, data: bytes | NDArray[Any]) -> Hash:
    view = memoryview(data) if isinstance(data, bytes) else bytes_of(data).data
    return name, len(view), hashlib.sha256(view).hexdigest()


def input_hashes(launch: Launch) -> Iterator[Hash]:
    """Of what can be read. The section's notes or its error say why the rest cannot."""
    yield hashed("arguments", (launch.original or launch).args)
    for key, allocation in launch.allocations.items():
        with suppress(Error):
            yield hashed(f"alloc {key} before the launch", allocation.read())
    for offset, image in launch.images.items():
        with suppress(Error):
            if image.is_known:
                yield hashed(f"{image.kind} {offset} before the launch", image.read())
    yield from _code_hashes(launch.original or launch, "the capture's")
    if launch.original:
        yield from _code_hashes(launch, "the port's")


def _code_hashes(launch: Launch, whose: str) -> Iterator[Hash]:
    if launch.code:
        yield hashed(f"{whose} {launch.code.noun}, {launch.code.name}", launch.code.data)
    with suppress(Error):
        if launch.defaults.ptx is not None:
            modules = search_source(launch.defaults.ptx).modules
            for module in [each for each in modules if entries_called(launch.kernel, each)][-1:]:
                yield hashed(f"{whose} PTX, {module.name}", module.data)


def launch_facts(launch: Launch) -> list[tuple[str, object]]:
    facts: list[tuple[str, object]] = [("launch", launch.path)] if launch.path else []
    if launch.original:
        file = f", from {code}" if isinstance(code := launch.defaults.ptx, Path) else ""
        if launch.code:
            file = f", from {launch.code.name}"
        facts += [("original", launch.original.kernel), ("port", launch.kernel + file)]
    return [*facts, ("grid", f"{shape_text(launch.grid)} blocks of {shape_text(launch.block)} threads")]


def baked_map(title: str, diff: Comparison) -> BakedView:
    """It holds figures of blocks, and no value of any element."""
    widget = ErrorMap(diff, block=next(iter(diff.worst_blocks(1)), None))
    traits = {name: getattr(widget, name) for name in ErrorMap.class_own_traits(sync=True)}
    widget.close()
    layers = traits["_layers"]
    if sum(len(figure) for layer in layers for figure in layer["figures"].values()) > _MOST_FIGURE_BYTES:
        traits["_layers"] = layers[:1]  # all outputs together
    return BakedView(title, "block_map", "cells", traits)


def baked_plot(title: str, figure: Figure) -> Plot:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return Plot(title, png.getvalue())
