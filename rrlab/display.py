"""One description of an object, rendered as plain text or as self-contained HTML.

JupyterLab's HTML export prints as text every tag but a few: of use here are div, span, b, i, blockquote, pre, code,
table, tr and td. It drops their styles without a trace. So all HTML for notebooks has only those tags, with inline
styles, and can be read without the styles. Colours are inherited or translucent, so that they suit any theme.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from rrlab.text import printable

FAINT = "font-weight: normal; font-style: normal; opacity: .7"
_OUTPUT = "font: 13px/1.5 var(--jp-ui-font-family, system-ui, sans-serif); overflow-wrap: anywhere"
_HEADING = "border-bottom: 1px solid #8886"
_FACTS = "display: grid; grid-template-columns: max-content 1fr; gap: 0 1.5em; margin: 4px 0"
_NOTE = "border-left: 3px solid #d90; margin-top: 6px; padding-left: .7em"
_TABLE = "border-collapse: collapse; table-layout: auto; margin: 2px 0; font-size: inherit; overflow-wrap: break-word"
_CELL = "text-align: left; vertical-align: top; padding: 1px 1.5em 1px 1em"
_STRIPES = ("color: inherit; background: none", "color: inherit; background: #8882")
_LONG_TABLE = "max-height: 25em; overflow: auto"
_MOST_TEXT_ROWS = 24
_MOST_HTML_ROWS = 500
_LONGEST_KERNEL = 80


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def text(self, *, whole: bool = False) -> str:
        shown = len(self.rows) if whole else _MOST_TEXT_ROWS
        cells = [[printable(str(cell)) for cell in row] for row in (self.columns, *self.rows[:shown])]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n    ".join([f"  {self.title}:", *lines, *self._remainder(shown)])

    def html(self) -> str:
        head = [element("b", FAINT, escaped(column)) for column in self.columns]
        rows = [head, *(map(escaped, row) for row in self.rows[:_MOST_HTML_ROWS])]
        lines = (
            element("tr", _STRIPES[number % 2], *(element("td", _CELL, cell) for cell in row))
            for number, row in enumerate(rows)
        )
        title = div("margin-top: 6px", element("b", "", escaped(f"{self.title} ({len(self.rows):,})")))
        style = _LONG_TABLE if len(self.rows) > _MOST_TEXT_ROWS else "overflow-x: auto"
        return title + div(style, element("table", _TABLE, *lines), *self._remainder(_MOST_HTML_ROWS))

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

    def text(self, *, whole: bool = False) -> str:
        """Unless `whole`, long tables are cut short."""
        width = max((len(name) for name, _ in self.facts), default=0)
        lines = [f"<rrlab.{self.kind} {self.title}>"]
        lines += [f"  {name:<{width}}  {value}" for name, value in self.facts]
        lines += [table.text(whole=whole) for table in self.tables if table.rows]
        lines += [f"  Note: {note}" for note in self.notes]
        return printable("\n".join(lines))

    def html(self) -> str:
        heading = element("span", FAINT, escaped(f"rrlab.{self.kind} ")), element("b", "", escaped(self.title))
        facts = (
            div(
                "display: contents",
                element("b", FAINT, escaped(f"{name} ")),
                element("span", "", escaped(value)),
            )
            for name, value in self.facts
        )
        return notebook_output(
            "max-width: 64em",
            div(_HEADING, *heading),
            div(_FACTS, *facts),
            *(table.html() for table in self.tables if table.rows),
            *(div(_NOTE, element("i", "font-style: normal", escaped(note))) for note in self.notes),
        )


class Displayed(ABC):
    """An object that shows as its Summary, in a terminal and in a notebook."""

    @abstractmethod
    def describe(self) -> Summary: ...

    def __repr__(self) -> str:
        return self.describe().text()

    def _repr_html_(self) -> str:
        return self.describe().html()


def escaped(value: object) -> str:
    return escape(printable(str(value)))


def element(tag: str, style: str, *markup: str, classes: str = "") -> str:
    """Text goes through `escaped` first."""
    attributes = "".join(f' {name}="{value}"' for name, value in (("class", classes), ("style", style)) if value)
    return f"<{tag}{attributes}>{''.join(markup)}</{tag}>"


def div(style: str, *markup: str, classes: str = "") -> str:
    return element("div", style, *markup, classes=classes)


def notebook_output(style: str, *markup: str) -> str:
    # The two classes keep MathJax from reading the dollar signs of PTX names as formulas.
    return div(f"{_OUTPUT}; {style}", *markup, classes="tex2jax_ignore mathjax_ignore")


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


def kernel_text(name: str) -> str:
    """C++ names run to thousands of characters."""
    return name if len(name) <= _LONGEST_KERNEL else f"{name[:_LONGEST_KERNEL]}..."


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
