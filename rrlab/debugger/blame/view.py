"""A suspect in HTML, with the two programs side by side. It has no scripts, so it outlives the kernel."""

from collections.abc import Iterable, Sequence
from textwrap import dedent
from typing import NamedTuple

from rrlab.debugger.debugger import Debugger
from rrlab.display import FAINT, div, element, escaped, notebook_output

_MONOSPACE = "font: 12px/1.5 var(--jp-code-font-family, ui-monospace, monospace)"
_SUSPECT = "border: 1px solid #8886; border-radius: 4px; margin-top: 8px; padding: 4px 10px"
_BADGE = "border-radius: 9px; padding: 1px 8px; font-style: normal; white-space: nowrap"
_SIDES = "display: flex; flex-wrap: wrap; gap: 8px 12px; margin: 8px 0 4px"
_SIDE = "flex: 1 1 26em; min-width: 0; display: flex; flex-direction: column; margin: 0; padding: 0; border: 0"
_CODE = f"{_MONOSPACE}; flex: 1; color: inherit; background: #8881; margin: 2px 0; padding: 4px 0"
_LINE = "display: flex; border-left: 3px solid transparent; white-space: pre-wrap; word-break: normal"
_MARKS = {"port": "background: #e443; border-color: #e44", "original": "background: #38e3; border-color: #38e"}
_NUMBER = f"{FAINT}; flex: 0 0 7ch; margin-right: 1ch; text-align: right; user-select: none"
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
    marks = {excerpt.marked: _MARKS[role]}
    lines = (_line_html(number, text, marks.get(number)) for number, text in excerpt.lines.items())
    return element(
        "blockquote",
        _SIDE,
        div("", element("span", FAINT, f"{role} "), element("b", "", escaped(excerpt.place))),
        element("pre", _CODE, element("code", "font: inherit; color: inherit; background: none", *lines)),
        div(FAINT, element("span", _MONOSPACE, escaped(call)), escaped(f" opens {moment}")),
        classes=role,
    )


def suspect_html(place: str, message: str, sentences: Iterable[str], sides: Sequence[str], *, confirmed: bool) -> str:
    word, colour = ("confirmed", "#2a54") if confirmed else ("only ranked", "#8883")
    badge = element("i", f"{_BADGE}; background: {colour}", word)
    return notebook_output(
        _SUSPECT,
        div("", element("b", "", escaped(place)), escaped(f" {message} "), badge),
        div("margin-top: 4px", escaped(" ".join(sentences))),
        div(_SIDES, *sides),
    )


def _line_html(number: int, text: str, mark: str | None) -> str:
    label = element("span", _NUMBER, f"{number} ")
    if mark:
        return div(f"{_LINE}; {mark}", label, element("b", "", escaped(text)), classes="marked")
    return div(_LINE, label, element("span", "", escaped(text)))


def _shortened(line: str) -> str:
    line = line.rstrip().expandtabs(4)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
