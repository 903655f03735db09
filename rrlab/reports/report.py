"""`report`: write one HTML file about what rrlab found. The templates beside it escape every text."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from rrlab.capture.capture import Capture
from rrlab.capture.launch import Launch
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pairing import IgnoreLike, ignored_items
from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.reports.privacy import Privacy
from rrlab.reports.saving import checked_target, save_file
from rrlab.reports.section import Command, Placeholder, Section, section_of
from rrlab.reports.subjects import Replays, excerpt_section
from rrlab.reports.suspects import blame_section
from rrlab.text import command_line, printable
from rrlab.widgets.base import script, stylesheet

if TYPE_CHECKING:
    from rrlab.debugger.blame.verdict import Blame
    from rrlab.debugger.debugger import Debugger

FORMAT_VERSION = 1
_TEMPLATES = Path(__file__).parent / "templates"
_VERSION_TAG = '<meta name="rrlab-report-version"'
_HEAD_BYTES = 2048  # the tag comes before the title, and so before any text of a user's


def report(
    subject: object,
    path: PathLike = "report.html",
    *,
    title: str | None = None,
    include: str | Iterable[str] = (),
    excerpt: Debugger | None = None,
    blame: Blame | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
) -> Path:
    """Write one HTML file, which needs no kernel and no network, and return its path.

    `subject` is what `compare`, `validate`, `blame` or `run_candidates` returned. Or it is a Capture or a Launch: then
    each is replayed and compared with its recording, under `atol`, `rtol`, `steps` and `ignore` as in `compare`.
    A port without a recording is compared with its original's replay.

    - `include`: what the file may hold that it otherwise does not: "ptx" (code and source text), "values" (from memory)
      and "paths".
    - `blame`: a Blame, to show beside the subject.
    - `excerpt`: a debugger, whose steps around its present one can then be stepped through in the file. That shows
      code and registers, so it needs include=["ptx", "values"].
    """
    privacy, tolerance = Privacy.including(include), Tolerance(atol, rtol, steps)
    if not isinstance(title, str | None):
        raise Error(f"title= takes text, not a {type(title).__name__}.")
    if isinstance(subject, Capture | Launch):
        subject = Replays(subject, tolerance, ignored_items(ignore))
    elif tolerance or ignore:
        raise Error("atol=, rtol=, steps= and ignore= are for a Capture or a Launch. Give them to rrlab.compare.")
    extra = [] if blame is None else [blame_section(blame, privacy)]
    section = describe(subject, path, privacy, excerpt)
    return write_report(replace(section, parts=[*extra, *section.parts]), path, title, privacy)


def describe(subject: object, path: PathLike, privacy: Privacy, excerpt: Debugger | None) -> Section:
    checked_target(path, (), is_report)  # before work that may take minutes
    extra = [] if excerpt is None else [excerpt_section(excerpt, privacy)]
    section = section_of(subject, privacy)
    return replace(section, parts=[*extra, *section.parts])


def write_report(section: Section, path: PathLike, title: str | None, privacy: Privacy) -> Path:
    launches = [launch for each in section.walk() for launch in each.launches]
    return save_file(path, _render(section, title, privacy), launches, is_report)


def is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return head.startswith(b"<!doctype html>") and _VERSION_TAG.encode() in head


def _render(section: Section, title: str | None, privacy: Privacy) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "clean": privacy.text,
        "printable": printable,
        "base64": _base64,
        "packed": _packed,
        "typed": partial(_typed, privacy=privacy),
        "withheld": partial(_withheld, privacy=privacy),
    }
    styles = {view.module: view.style for each in section.walk() for view in each.views}
    code = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    packages = [f"{name} {version(name)}" for name in ("rrlab", "numpy", "numba", "llvmlite")]
    page = templates.get_template("page.html").render(
        section=section,
        heading=privacy.text(section.heading) if title is None else title,
        format_version=FORMAT_VERSION,
        stylesheets=map(stylesheet, styles.values()),
        modules={name: script(name) for name in styles},
        code=code,
        code_hash=hashlib.sha256(code.encode()).digest(),
        now=datetime.now(UTC),
        versions=[*packages, f"Python {platform.python_version()}", f"{platform.system()} {platform.machine()}"],
        statement=privacy.statement,
    )
    return page.encode(errors="backslashreplace")


def _withheld(command: Command, privacy: Privacy) -> list[Placeholder]:
    """The words that stand in for a path that is private or unknown."""
    return [word for word in command if isinstance(word, Placeholder) and not (privacy.paths and word.path)]


def _typed(command: Command, privacy: Privacy) -> str:
    withheld = _withheld(command, privacy)
    return command_line(
        word if isinstance(word, str) else f"{word.prefix}{word.name if word in withheld else word.path}"
        for word in command
    )


def _packed(traits: Mapping[str, object]) -> bytes:
    """As page.js unpacks them."""
    data = json.dumps(traits, default=lambda data: {"$bytes": _base64(data)}, allow_nan=False)
    return gzip.compress(data.encode(), 6, mtime=0)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
