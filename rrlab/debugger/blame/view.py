"""Suspects in HTML, with the two programs side by side. It has no scripts, so it outlives the kernel."""

from collections.abc import Iterable, Sequence
from html import escape
from textwrap import dedent
from typing import NamedTuple

from rrlab.debugger.debugger import Debugger
from rrlab.text import printable

# Colours are inherited or translucent, so that they suit any theme.
_CSS = """
.rrlab-suspects { font: 13px/1.5 var(--jp-ui-font-family, system-ui, sans-serif); overflow-wrap: anywhere; }
.rrlab-suspects details { border: 1px solid #8886; border-radius: 4px; margin-top: 8px; padding: 4px 10px; }
.rrlab-suspects summary { cursor: pointer; }
.rrlab-suspects summary span { background: #8883; border-radius: 9px; padding: 1px 8px; white-space: nowrap; }
.rrlab-suspects summary .confirmed { background: #2a54; }
.rrlab-suspects details > p { margin: 4px 0 0; text-align: left; }
.rrlab-suspects .sides { display: flex; flex-wrap: wrap; gap: 8px 12px; margin: 8px 0 4px; }
.rrlab-suspects section { flex: 1 1 26em; min-width: 0; display: flex; flex-direction: column; }
.rrlab-suspects :is(header span, footer, .number) { opacity: .7; }
.rrlab-suspects .code { flex: 1; background: #8881; margin: 2px 0; padding: 4px 0; }
.rrlab-suspects :is(.code, footer span) { font: 12px/1.5 var(--jp-code-font-family, ui-monospace, monospace); }
.rrlab-suspects .code > div { display: flex; border-left: 3px solid transparent; white-space: pre-wrap; }
.rrlab-suspects .number { flex: 0 0 6ch; margin-right: 2ch; text-align: right; user-select: none; }
.rrlab-suspects .port .code > .marked { background: #e443; border-color: #e44; }
.rrlab-suspects .original .code > .marked { background: #38e3; border-color: #38e; }
.rrlab-suspects mark { background: none; color: inherit; padding: 0; }
"""
_CONTEXT = 5  # lines on either side
_LONGEST_LINE = 400


class Excerpt(NamedTuple):
    """The lines around one, by number."""

    place: str
    lines: dict[int, str]
    marked: int

    @classmethod
    def around(cls, run: Debugger) -> "Excerpt":
        """Of the source where a debugger stands, or of the listing if that text is not known."""
        player, source = run.cursor.player, run.source
        if source and source.text:
            place, lines, marked = source.place, player.source_map.text_of(source.file), source.line
        else:
            place = f"{player.program.listing.name}:{run.line}" + (f", from {source.place}" if source else "")
            lines, marked = dict(enumerate(run.text.split("\n"), 1)), run.line
        numbers = [each for each in range(marked - _CONTEXT, marked + _CONTEXT + 1) if each in lines]
        texts = dedent("\n".join(_shortened(lines[each]) for each in numbers)).split("\n")
        return cls(place, dict(zip(numbers, texts, strict=True)), marked)


def side_html(role: str, excerpt: Excerpt, moment: str, call: str) -> str:
    """`role` is "port" or "original", and `call` the Python that opens a debugger there."""
    rows = "".join(_line_html(number, text, number == excerpt.marked) for number, text in excerpt.lines.items())
    return (
        f'<section class="{role}"><header><span>{role}</span> <b>{_text(excerpt.place)}</b></header>'
        f'<div class="code">{rows}</div><footer><span>{_text(call)}</span> opens {_text(moment)}</footer></section>'
    )


def suspect_html(
    place: str, message: str, sentences: Iterable[str], sides: Sequence[str], *, confirmed: bool, is_open: bool
) -> str:
    badge = '<span class="confirmed">confirmed</span>' if confirmed else "<span>only ranked</span>"
    return (
        f"<details{' open' if is_open else ''}><summary><b>{_text(place)}</b> {_text(message)} {badge}</summary>"
        f'<p>{_text(" ".join(sentences))}</p><div class="sides">{"".join(sides)}</div></details>'
    )


def suspects_html(suspects: Iterable[str]) -> str:
    # The two "ignore" classes keep MathJax from reading the dollar signs of PTX names as formulas.
    return f'<div class="rrlab-suspects tex2jax_ignore mathjax_ignore"><style>{_CSS}</style>{"".join(suspects)}</div>'


def _line_html(number: int, text: str, is_marked: bool) -> str:
    label = f'<span class="number">{number} </span>'
    if is_marked:
        return f'<div class="marked">{label}<mark>{_text(text)}</mark></div>'
    return f"<div>{label}<span>{_text(text)}</span></div>"


def _shortened(line: str) -> str:
    line = line.rstrip().expandtabs(4)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _text(text: str) -> str:
    return escape(printable(text))
