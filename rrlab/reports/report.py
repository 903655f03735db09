"""`report`: write one HTML file about what rrlab found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import rrlab.reports.candidates
import rrlab.reports.validations  # noqa: F401  (these register their sections)
from rrlab.capture import Capture, Launch
from rrlab.capture.files import PathLike
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pairing import IgnoreLike
from rrlab.errors import Error
from rrlab.reports.captures import Replays
from rrlab.reports.excerpt import excerpt_section
from rrlab.reports.page import is_report, render
from rrlab.reports.privacy import Privacy
from rrlab.reports.saving import checked_target, save_file
from rrlab.reports.section import Section, section_of

if TYPE_CHECKING:
    from rrlab.debugger.debugger import Debugger


def report(
    subject: object,
    path: PathLike = "report.html",
    *,
    title: str | None = None,
    include: str | Iterable[str] = (),
    excerpt: Debugger | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
) -> Path:
    """Write one HTML file, which needs no kernel and no network, and return its path.

    `subject` is what `compare`, `validate` or `run_candidates` returned. Or it is a Capture or a Launch: then each
    launch is replayed and compared with its recording, under `atol`, `rtol`, `steps` and `ignore` as in `compare`.

    - `include`: what the file may hold that it otherwise does not: "ptx", "values" (from memory) and "paths".
    - `excerpt`: a debugger, whose steps around its present one can then be stepped through in the file. That shows
      code and registers, so it needs include=["ptx", "values"].
    """
    privacy, tolerance = Privacy.including(include), Tolerance(atol, rtol, steps)
    if not isinstance(title, str | None):
        raise Error(f"title= takes text, not a {type(title).__name__}.")
    if isinstance(subject, Capture | Launch):
        subject = Replays(subject, tolerance, ignore if isinstance(ignore, str | tuple) else list(ignore))
    elif tolerance or ignore:
        raise Error("atol=, rtol=, steps= and ignore= are for a Capture or a Launch. Give them to rrlab.compare.")
    return write_report(describe(subject, path, privacy, excerpt), path, title, privacy)


def describe(subject: object, path: PathLike, privacy: Privacy, excerpt: Debugger | None) -> Section:
    checked_target(path, (), is_report)  # before work that may take minutes
    extra = [] if excerpt is None else [excerpt_section(excerpt, privacy)]
    section = section_of(subject, privacy)
    return replace(section, parts=[*extra, *section.parts])


def write_report(section: Section, path: PathLike, title: str | None, privacy: Privacy) -> Path:
    launches = [launch for each in section.walk() for launch in each.launches]
    return save_file(path, render(section, title, privacy), launches, is_report)
