"""One description of an object, rendered as plain text or as self-contained HTML."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from rrlab.text import printable

# Colours are inherited or translucent, so that they suit any theme.
_CSS = """
.rrlab-summary { font: 13px/1.5 var(--jp-ui-font-family, system-ui, sans-serif); max-width: 64em; }
.rrlab-summary header { border-bottom: 1px solid #8886; margin-bottom: 4px; overflow-wrap: anywhere; }
.rrlab-summary header span, .rrlab-summary dt { opacity: .7; }
.rrlab-summary dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1.5em; margin: 4px 0; }
.rrlab-summary dl > dt, .rrlab-summary dl > dd {
  float: none; width: auto; margin: 0; padding: 0; font-weight: normal; overflow-wrap: anywhere;
}
.rrlab-summary summary { cursor: pointer; font-weight: 600; margin-top: 6px; }
.rrlab-summary details table { border-collapse: collapse; table-layout: auto; margin: 2px 0; font-size: inherit; }
.rrlab-summary details table, .rrlab-summary details tr { color: inherit; }
.rrlab-summary details :is(th, td) { text-align: left !important; vertical-align: top; padding: 1px 1.5em 1px 1em; }
.rrlab-summary details th { font-weight: normal; opacity: .7; }
.rrlab-summary details tbody tr:nth-child(odd) { background: #8882; }
.rrlab-summary > p { border-left: 3px solid #d90; margin: 6px 0 0; padding-left: .7em; overflow-wrap: anywhere; }
"""
_MOST_TEXT_ROWS = 24
_MOST_HTML_ROWS = 500


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def text(self) -> str:
        cells = [[printable(str(cell)) for cell in row] for row in (self.columns, *self.rows[:_MOST_TEXT_ROWS])]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n    ".join([f"  {self.title}:", *lines, *self._remainder(_MOST_TEXT_ROWS)])

    def html(self) -> str:
        head = "".join(_element("th", column) for column in self.columns)
        body = "".join(
            f"<tr>{''.join(_element('td', cell) for cell in row)}</tr>" for row in self.rows[:_MOST_HTML_ROWS]
        )
        return (
            f"<details{' open' if len(self.rows) <= _MOST_TEXT_ROWS else ''}>"
            f"{_element('summary', f'{self.title} ({len(self.rows):,})')}"
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
            f"{''.join(self._remainder(_MOST_HTML_ROWS))}</details>"
        )

    def _remainder(self, shown: int) -> list[str]:
        return [f"... and {len(self.rows) - shown:,} more"] if len(self.rows) > shown else []


@dataclass(frozen=True)
class Summary:
    """What a repr shows. Every value is taken as text, and tables without rows are left out."""

    kind: str
    title: str
    facts: Sequence[tuple[str, object]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        width = max((len(name) for name, _ in self.facts), default=0)
        lines = [f"<rrlab.{self.kind} {self.title}>"]
        lines += [f"  {name:<{width}}  {value}" for name, value in self.facts]
        lines += [table.text() for table in self.tables if table.rows]
        lines += [f"  Note: {note}" for note in self.notes]
        return printable("\n".join(lines))

    def html(self) -> str:
        parts = [
            f"<header>{_element('span', f'rrlab.{self.kind}')} {_element('b', self.title)}</header>",
            f"<dl>{''.join(_element('dt', name) + _element('dd', value) for name, value in self.facts)}</dl>",
            *(table.html() for table in self.tables if table.rows),
            *(_element("p", note) for note in self.notes),
        ]
        # The two "ignore" classes keep MathJax from reading the dollar signs of PTX names as formulas.
        return f'<div class="rrlab-summary tex2jax_ignore mathjax_ignore"><style>{_CSS}</style>{"".join(parts)}</div>'


class Displayed(ABC):
    """An object that shows as its Summary, in a terminal and in a notebook."""

    @abstractmethod
    def describe(self) -> Summary: ...

    def __repr__(self) -> str:
        return self.describe().text()

    def _repr_html_(self) -> str:
        return self.describe().html()


def _element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(printable(str(text)))}</{tag}>"


def size_text(size: int) -> str:
    """A number of bytes for people, such as "272 B" or "45.0 MiB"."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"


def count_text(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def list_text(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
