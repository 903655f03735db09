"""Sections as one HTML page. Text gets in only through `_Page.text`, and data only as JSON without a "<"."""

import base64
import gzip
import hashlib
import json
import shlex
from datetime import UTC, datetime
from html import escape
from pathlib import Path

from rrlab.display import Table, size_text
from rrlab.reports.privacy import Privacy
from rrlab.reports.provenance import versions
from rrlab.reports.section import Baked, Picture, Placeholder, Section, Word
from rrlab.widgets.base import script, stylesheet

FORMAT_VERSION = 1
_FOLDER = Path(__file__).parent
_MARKS = {"passed": "✓", "failed": "✗", "error": "!", "skipped": "·"}
_MOST_OPEN = 3
_VERSION_TAG = '<meta name="rrlab-report-version"'
_HEAD_BYTES = 2048  # the tag comes before the title, and so before any text of a user's


def is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return head.startswith(b"<!doctype html>") and _VERSION_TAG.encode() in head


def render(section: Section, title: str | None, privacy: Privacy) -> bytes:
    page = _Page(privacy)
    heading = page.text(section.heading) if title is None else escape(title)
    modules = {view.module: view.style for each in section.walk() for view in each.views}
    code, style = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    # The browser itself then keeps the page off the network, and runs no script but ours.
    policy = (
        f"default-src 'none'; script-src 'sha256-{_base64(hashlib.sha256(code.encode()).digest())}' blob:; "
        "style-src 'unsafe-inline'; img-src data: blob:"
    )
    sources = json.dumps({name: script(name) for name in modules}).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{_VERSION_TAG} content="{FORMAT_VERSION}">
<title>{heading}</title>
<style>{"".join(map(stylesheet, modules.values()))}{style}</style>
</head>
<body>
<header><small>rrlab report</small><h1>{heading}</h1></header>
<main><p class="verdict {section.status}">{page.verdict(section)}</p>{page.body(section)}</main>
<footer>Made on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC with {escape(versions())}.<br>{privacy.statement}</footer>
<script type="application/json" id="modules">{sources}</script>
<script type="module">{code}</script>
</body>
</html>
""".encode(errors="backslashreplace")


class _Page:
    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy

    def text(self, value: object) -> str:
        return escape(self._privacy.text(value))

    def verdict(self, section: Section) -> str:
        return f'<b class="mark" aria-hidden="true">{_MARKS[section.status]}</b> {self.text(section.verdict)}'

    def body(self, section: Section) -> str:
        facts = "".join(f"<dt>{self.text(name)}</dt><dd>{self.text(value)}</dd>" for name, value in section.facts)
        hashes = [(name, "" if size is None else size_text(size), digest) for name, size, digest in section.hashes]
        opened = [id(part) for part in section.parts if part.views or part.status in ("failed", "error")][:_MOST_OPEN]
        return "".join(
            [
                f'<dl class="facts">{facts}</dl>' if facts else "",
                *map(self._picture, section.pictures),
                *map(self._view, section.views),
                *(self._table(table) for table in section.tables),
                *(f'<p class="note">{self.text(note)}</p>' for note in section.notes),
                *(self._part(part, id(part) in opened) for part in section.parts),
                self._table(Table("Input hashes", ("input", "size", "SHA-256"), hashes), "hashes"),
                self._command(section),
            ]
        )

    def _part(self, section: Section, is_open: bool) -> str:
        return (
            f'<details class="part {section.status}"{" open" * is_open}>'
            f"<summary><b>{self.text(section.heading)}</b> <span>{self.verdict(section)}</span></summary>"
            f"{self.body(section)}</details>"
        )

    def _table(self, table: Table, style: str = "") -> str:
        clean = self._privacy.text
        rows = [list(map(clean, row)) for row in table.rows]
        html = Table(clean(table.title), list(map(clean, table.columns)), rows).html()
        if style == "hashes":  # few readers want them
            html = html.replace("<details open>", "<details>", 1)
        return f'<div class="table {style}">{html}</div>' if rows else ""

    def _picture(self, picture: Picture) -> str:
        title = self.text(picture.title)
        return f'<h2>{title}</h2><img class="plot" alt="{title}" src="data:image/png;base64,{_base64(picture.png)}">'

    def _view(self, view: Baked) -> str:
        data = json.dumps(view.traits, default=lambda data: {"$bytes": _base64(data)}, allow_nan=False)
        return (
            f'<h2>{self.text(view.title)}</h2><div class="view" data-module="{escape(view.module)}" '
            f'data-model="{_base64(gzip.compress(data.encode(), 6, mtime=0))}">'
            "<noscript>This view needs JavaScript.</noscript></div>"
        )

    def _command(self, section: Section) -> str:
        if not (command := section.command):
            return ""
        if isinstance(command, str):
            return f'<h2>To reproduce</h2><p class="note">{self.text(command)}</p>'
        withheld = [word for word in command if isinstance(word, Placeholder) and not self._shows_path(word)]
        legend = "".join(f"<dt>{escape(each.name)}</dt><dd>{escape(_meaning(each))}</dd>" for each in withheld)
        if legend:
            legend = f'<p>Put a path in the place of each of these words:</p><dl class="facts">{legend}</dl>'
        text = escape(shlex.join(map(self._word, command)))
        return f'<h2>To reproduce</h2><pre class="command">{text}</pre>{legend}'

    def _word(self, word: Word) -> str:
        if isinstance(word, str):
            return word
        return f"{word.prefix}{word.path if self._shows_path(word) else word.name}"

    def _shows_path(self, placeholder: Placeholder) -> bool:
        return self._privacy.paths and placeholder.path is not None


def _meaning(placeholder: Placeholder) -> str:
    return f"{placeholder.meaning}, which was …/{placeholder.path.name}" if placeholder.path else placeholder.meaning


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
