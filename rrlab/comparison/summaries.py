"""A comparison in words, tables and plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rrlab.comparison.differences import Difference, difference_table
from rrlab.comparison.mismatches import FLUSHES
from rrlab.comparison.pair import type_text
from rrlab.comparison.spans import NOBODY
from rrlab.comparison.verdict import Status
from rrlab.display import Summary, Table, count_text

if TYPE_CHECKING:
    from rrlab.comparison.comparison import Comparison

_SHOWN = 5
_MOST_GAPS = 4
_ERROR_HEADINGS = ("max_abs", "max_steps", "psnr")
_KINDS = {
    "wrong": "with a wrong value",
    "signed_zero": "only in the sign of zero (-0 against +0)",
    "missing": "never stored by the actual side",
    "stray": "stored by the actual side, and should not be",
    "unchanged_in_actual": "unchanged on the actual side (perhaps missing stores)",
    "unchanged_in_expected": "unchanged on the expected side (perhaps stray stores)",
}


@dataclass(frozen=True)
class Parties:
    """What is compared, for people."""

    kernel: str | None
    expected: str
    actual: str


def verdict(diff: Comparison) -> str:
    lineup, partition = diff._lineup, diff._partition
    if diff.status is Status.UNJUDGED:
        return f"{Status.UNJUDGED}: {_gaps_text(lineup.gaps) or 'nothing was compared'}"
    if not diff._unequal:
        size = count_text(sum(pair.nbytes for pair in lineup.pairs), "byte")
        ran = partition.ran_count
        return f"identical: {size}" + (
            f", written by {ran:,} of {partition.count:,} blocks" if ran < partition.count else ""
        )
    figures = diff.figures
    differing = int(figures["differing"])
    noun = "byte" if figures["untyped"] == differing else "element"
    text = f"{count_text(differing, noun)} {'differs' if differing == 1 else 'differ'}"
    if len(diff._ranking):
        text += f" in {len(diff._ranking):,} of {count_text(partition.ran_count, partition.noun)}"
    if figures["unowned"]:
        text += f", {figures['unowned']:,} outside any block"
    if _flushed(figures) == differing:
        text += f"; all are subnormals that became zero on {_flushing_side(figures)}"
    if diff.passed:
        return f"within {diff._tolerance}: {text}"
    beyond = f"; {figures['failing']:,} beyond {diff._tolerance}" if diff._tolerance else ""
    return f"different: {text}{beyond}" + (f"; also, {_gaps_text(lineup.gaps)}" if lineup.gaps else "")


def _gaps_text(gaps: Sequence[str]) -> str:
    """The notes have them all."""
    return "; ".join(gaps[:_MOST_GAPS]) + (f"; and {len(gaps) - _MOST_GAPS:,} more" if gaps[_MOST_GAPS:] else "")


def _flushed(figures: Mapping[str, float]) -> int:
    return int(sum(figures[name] for name in FLUSHES))


def _flushing_side(figures: Mapping[str, float]) -> str:
    if figures["flushed_in_actual"] and figures["flushed_in_expected"]:
        return "one side or the other"
    return "the actual side" if figures["flushed_in_actual"] else "the expected side"


def summarise(diff: Comparison) -> Summary:
    parties, partition, figures = diff._parties, diff._partition, diff.figures
    facts = [("kernel", parties.kernel)] if parties.kernel else []
    facts += [("expected", parties.expected), ("actual", parties.actual)]
    if figures["differing"]:
        facts += [
            ("differing", "; ".join(f"{figures[kind]:,} {text}" for kind, text in _KINDS.items() if figures[kind])),
            ("would pass", _needed_text(diff)),
            (f"{partition.noun}s", partition.source),
        ]
    if flushed := _flushed(figures):
        facts.append(("subnormals", f"{flushed:,} became zero on {_flushing_side(figures)}, as with flush to zero"))
    if figures["nonfinite_expected"] or figures["nonfinite_actual"]:
        counts = (f"{figures[f'nonfinite_{which}']:,} {which}" for which in ("expected", "actual", "differing"))
        facts.append(("NaN or infinite", ", ".join(counts)))
    return Summary("Comparison", diff.verdict, facts, [_outputs(diff), _worst(diff), _examples(diff)], diff.notes)


def json_ready(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _needed_text(diff: Comparison) -> str:
    if needed := diff.tolerance_needed:
        return "with " + " or ".join(f"{name}={limit}" for name, limit in needed.items())
    obstacles = {
        "nonfinite_differing": "a NaN or an infinity differs",
        "missing": "stores are missing",
        "stray": "there are stray stores",
        "untyped": "bytes of unknown type differ (give them a region to see values)",
    }
    reasons = [text for name, text in obstacles.items() if diff.figures[name]] or ["some memory was not compared"]
    return f"with no tolerance: {', and '.join(reasons)}"


def _outputs(diff: Comparison) -> Table:
    rows = []
    for pair in diff._lineup.pairs:
        figures = diff.outputs[pair.name].figures
        kind = type_text(pair.layout, pair.element) if pair.element else "unknown (bytes)"
        counts = f"{figures['elements']:,}", f"{figures['differing']:,}"
        rows.append((pair.name, kind, pair.place or "", *counts, *_errors(figures)))
    rows.sort(key=lambda row: row[4] == "0")  # a long table is cut short, and what differs must stay in it
    return _table("Outputs", ("name", "type", "at", "compared", "differing", *_ERROR_HEADINGS), rows)


def _worst(diff: Comparison) -> Table:
    partition = diff._partition
    rows: list[tuple[object, ...]] = []
    for number in diff._ranking[:_SHOWN].tolist():
        figures = _figures_of(diff, number)
        if rows and _flushed(figures) == figures["differing"] and _flushed(diff.figures) < diff.figures["differing"]:
            continue
        share = f"{figures['differing']:,} of {figures['elements']:,}"
        rows.append((partition.label(number), share, *_errors(figures)))
    return _table(f"Worst {partition.noun}s", (partition.noun, "differing", *_ERROR_HEADINGS), rows)


def _examples(diff: Comparison) -> Table:
    """From the worst block, and from outside any block, since no map shows those. Flushed subnormals get one row."""
    examples: list[Difference] = []
    for part in diff._ranking[:1].tolist() + [NOBODY] * bool(diff.figures["unowned"]):
        figures = _figures_of(diff, part)
        others = int(figures["differing"]) - _flushed(figures)
        examples += diff._differences(part, min(others + 1, _SHOWN))
    return difference_table("Examples", examples)


def _figures_of(diff: Comparison, part: int) -> dict[str, float]:
    return {name: column[part] for name, column in diff._columns.items()}


def _errors(figures: Mapping[str, float]) -> tuple[str, str, str]:
    if not figures["differing"] or math.isnan(figures["max_abs"]):
        return "", "", ""
    psnr = f"{figures['psnr']:.1f} dB" if figures["max_abs"] else "equal values"
    return f"{figures['max_abs']:.4g}", f"{figures['max_steps']:,.0f}", psnr


def _table(title: str, headings: Sequence[object], rows: Sequence[Sequence[object]]) -> Table:
    """Without the columns that are empty."""
    filled = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    return Table(title, [str(headings[at]) for at in filled], [[row[at] for at in filled] for row in rows])
