"""The outcome of a comparison, and its words, tables and plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.advice import blame_facts, replay_options
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pair import Pair, type_text
from rrlab.comparison.pairing import Pairing
from rrlab.comparison.partition import Label, Partition
from rrlab.comparison.spans import NOBODY
from rrlab.comparison.tally import (
    FLUSHES,
    Difference,
    Differences,
    Tally,
    difference_table,
    tally_pair,
    worst_differences,
)
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.model.memory import Lookup
from rrlab.options import call_of

if TYPE_CHECKING:
    import xarray as xr
_SHOWN = 5
_MOST_GAPS = 4
_ERROR_HEADINGS = ("max_abs", "max_steps", "psnr")
# The figures that no tolerance lets pass.
NEVER_EXCUSED = {
    "nonfinite_differing": "a NaN or an infinity differs",
    "missing": "stores are missing",
    "stray": "there are stray stores",
    "untyped": "bytes of unknown type differ (give them a region to see values)",
}
_KINDS = {
    "wrong": "with a wrong value",
    "signed_zero": "only in the sign of zero (-0 against +0)",
    "missing": "never stored by the actual side",
    "stray": "stored by the actual side, and should not be",
    "unchanged_in_actual": "unchanged on the actual side (perhaps missing stores)",
    "unchanged_in_expected": "unchanged on the expected side (perhaps stray stores)",
}


@dataclass(frozen=True)
class SideNames:
    """What is compared, for people."""

    kernel: str | None
    expected: str
    actual: str


class Comparison(Verdict):
    """What `rrlab.compare` found. Each entry of `outputs` is a Comparison too, of that output alone."""

    def __init__(
        self,
        names: SideNames,
        pairing: Pairing,
        partition: Partition,
        tolerance: Tolerance,
        tallies: Mapping[Pair, Tally | None],  # None for an equal pair, whose figures can wait until they are wanted
    ) -> None:
        self.names = names
        self.pairing = pairing
        self.partition = partition
        self.tolerance = tolerance
        self._tallies = dict(tallies)
        self.unequal = [pair for pair, tally in tallies.items() if tally and tally["differing"].any()]

    @property
    def identical(self) -> bool:
        """Whether every compared byte is equal. Never when it could not judge."""
        return self.passed and not self.unequal

    @property
    def status(self) -> Status:
        """A difference beyond the tolerance fails, even if other memory could not be compared."""
        if any(self.tally_of(pair)["failing"].any() for pair in self.unequal):
            return Status.FAILED
        return Status.PASSED if self.pairing.pairs and not self.pairing.gaps else Status.UNJUDGED

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        return _verdict(self)

    @property
    def why_unjudged(self) -> str | None:
        """None when it could judge."""
        return (_gaps_text(self.pairing.gaps) or "nothing was compared") if self.status is Status.UNJUDGED else None

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was left out, and whatever else bears on the verdict."""
        return (*(self.pairing.find_causes() if self.status is Status.FAILED else ()), *self.pairing.notes)

    @cached_property
    def outputs(self) -> Mapping[str, Comparison]:
        """By name: the regions, the surfaces ("surface 56"), and the bytes outside any region ("alloc 0")."""
        return Lookup("output", {pair.name: self._of(pair) for pair in self.pairing.pairs})

    @cached_property
    def figures(self) -> Mapping[str, float]:
        """The figures of `blocks` over everything compared, and `unowned`: differing elements that are in no block."""
        pooled = {name: column.item() for name, column in self._tally.pooled().figures().items()}
        return Lookup("figure", pooled | {"unowned": int(self._tally["differing"][-1])})

    @cached_property
    def blocks(self) -> xr.Dataset:
        """The figures of each block, over (z, y, x); or of each tile, when nothing knows which block wrote what."""
        import xarray as xr  # slow to import, and a verdict does not need it

        partition = self.partition
        columns = {name: column[:-1] for name, column in self.columns.items()} | {"ran": partition.ran()}
        variables = {name: (partition.dims, column.reshape(partition.shape)) for name, column in columns.items()}
        return xr.Dataset(variables, partition.coordinates(), {"source": partition.source})

    @property
    def tolerance_needed(self) -> dict[str, float]:
        """Keywords of `compare`, each of which would pass by itself. Empty when none would, or none is needed."""
        total = {name: column.item() for name, column in self._tally.pooled().items()}
        if not self.unequal or self.pairing.gaps or any(map(total.get, ("untyped", "missing", "stray"))):
            return {}
        return Tolerance.least_for(total["max_abs"], total["max_rel"], total["max_steps"]).limits

    def worst_blocks(self, n: int = 5) -> list[Label]:
        """Up to `n` blocks that differ, as (x, y, z), or the labels of tiles.

        A NaN or an infinity ranks worst. Then come blocks that fail the tolerance, by error and then by count.
        Those that differ only in subnormals that became zero follow the others.
        """
        return [self.partition.label(number) for number in self.ranking[: _count("n", n)].tolist()]

    def differences(self, block: tuple[int, ...] | str | None = None, *, limit: int = 100) -> Differences:
        """The differing elements of one block or tile, or of all, worst first."""
        part = None if block is None else self.partition.number(block)
        return worst_differences(self.unequal, self.partition, part, _count("limit", limit))

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON, where non-finite numbers are the strings "inf", "-inf" and "nan"."""
        partition = self.partition
        content = {
            **asdict(self.names),
            "status": self.status.value,
            "verdict": self.verdict,
            "identical": self.identical,
            "passed": self.passed,
            "tolerance": self.tolerance.limits,
            "tolerance_needed": self.tolerance_needed,
            "figures": self.figures,
            "outputs": {
                pair.name: {"dtype": pair.element and pair.element.name, "shape": pair.layout.shape}
                | dict(self.outputs[pair.name].figures)
                for pair in self.pairing.pairs
            },
            "blocks": {
                "kind": partition.noun,
                "source": partition.source,
                "total": partition.count,
                "differing": len(self.ranking),
                "worst": self.worst_blocks(),
            },
            "notes": self.notes,
        }
        return {name: json_ready(value) for name, value in content.items()}

    def describe(self) -> Summary:
        summary = summarise(self)
        if self.status is not Status.FAILED or (call := call_of(self, "compare")) is None:
            return summary
        actual, ignore = call.arguments["actual"], call.arguments["ignore"]
        options = replay_options(actual) | self.tolerance.limits | {"ignore": ignore or None}
        return replace(summary, facts=[*summary.facts, *blame_facts(actual, options)])

    def _of(self, pair: Pair) -> Comparison:
        pairing = replace(self.pairing, pairs=[pair], gaps=())
        partition = self.partition.restricted_to([pair])
        return Comparison(self.names, pairing, partition, self.tolerance, {pair: self.tally_of(pair)})

    def tally_of(self, pair: Pair) -> Tally:
        if (tally := self._tallies[pair]) is None:
            tally = self._tallies[pair] = tally_pair(pair, self.partition, self.tolerance)
        return tally

    @cached_property
    def _tally(self) -> Tally:
        partition = self.partition
        tallies = ((partition.parts_of(pair), self.tally_of(pair)) for pair in self.pairing.pairs)
        return Tally.combined(partition.count, tallies)

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """Each figure for every part, and last for what no part owns."""
        return self._tally.figures()

    @cached_property
    def ranking(self) -> NDArray[np.intp]:
        """The numbers of the parts that differ, worst first."""
        tally = self._tally
        numbers = np.flatnonzero(tally["differing"][:-1])
        differing, error, failing, nonfinite = (
            tally[name][numbers] for name in ("differing", "max_abs", "failing", "nonfinite_differing")
        )
        only_flushed = differing == sum(tally[name][numbers] for name in FLUSHES)
        return numbers[np.lexsort((-differing, -error, only_flushed, failing == 0, -nonfinite))]


def _count(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise Error(f"{name} must be a whole number that is not negative, not {value!r}.")
    return int(value)


def _verdict(diff: Comparison) -> str:
    pairing, partition = diff.pairing, diff.partition
    if diff.status is Status.UNJUDGED:
        return f"{Status.UNJUDGED}: {diff.why_unjudged}"
    if not diff.unequal:
        size = count_text(sum(pair.nbytes for pair in pairing.pairs), "byte")
        ran = partition.ran_count
        return f"identical: {size}" + (
            f", written by {ran:,} of {partition.count:,} blocks" if ran < partition.count else ""
        )
    figures = diff.figures
    differing = int(figures["differing"])
    noun = "byte" if figures["untyped"] == differing else "element"
    text = f"{count_text(differing, noun)} {'differs' if differing == 1 else 'differ'}"
    if len(diff.ranking):
        text += f" in {len(diff.ranking):,} of {count_text(partition.ran_count, partition.noun)}"
    if figures["unowned"]:
        text += f", {figures['unowned']:,} outside any block"
    if _flushed(figures) == differing:
        text += f"; all are subnormals that became zero on {_flushing_side(figures)}"
    if diff.passed:
        return f"within {diff.tolerance}: {text}"
    beyond = f"; {figures['failing']:,} beyond {diff.tolerance}" if diff.tolerance else ""
    return f"different: {text}{beyond}" + (f"; also, {_gaps_text(pairing.gaps)}" if pairing.gaps else "")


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
    names, partition, figures = diff.names, diff.partition, diff.figures
    facts = [("kernel", names.kernel)] if names.kernel else []
    facts += [("expected", names.expected), ("actual", names.actual)]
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
    reasons = [text for name, text in NEVER_EXCUSED.items() if diff.figures[name]] or ["some memory was not compared"]
    return f"with no tolerance: {', and '.join(reasons)}"


def _outputs(diff: Comparison) -> Table:
    rows = []
    for pair in diff.pairing.pairs:
        figures = diff.outputs[pair.name].figures
        kind = type_text(pair.layout, pair.element) if pair.element else "unknown (bytes)"
        counts = f"{figures['elements']:,}", f"{figures['differing']:,}"
        rows.append((pair.name, kind, pair.place or "", *counts, *_errors(figures)))
    rows.sort(key=lambda row: row[4] == "0")  # a long table is cut short, and what differs must stay in it
    return _table("Outputs", ("name", "type", "at", "compared", "differing", *_ERROR_HEADINGS), rows)


def _worst(diff: Comparison) -> Table:
    partition = diff.partition
    rows: list[tuple[object, ...]] = []
    for number in diff.ranking[:_SHOWN].tolist():
        figures = _figures_of(diff, number)
        if rows and _flushed(figures) == figures["differing"] and _flushed(diff.figures) < diff.figures["differing"]:
            continue
        share = f"{figures['differing']:,} of {figures['elements']:,}"
        rows.append((partition.label(number), share, *_errors(figures)))
    return _table(f"Worst {partition.noun}s", (partition.noun, "differing", *_ERROR_HEADINGS), rows)


def _examples(diff: Comparison) -> Table:
    """From the worst block, and from outside any block, since no map shows those. Flushed subnormals get one row."""
    examples: list[Difference] = []
    unowned = [NOBODY] if diff.figures["unowned"] else []
    for part in [*diff.ranking[:1].tolist(), *unowned]:
        figures = _figures_of(diff, part)
        others = int(figures["differing"]) - _flushed(figures)
        examples += worst_differences(diff.unequal, diff.partition, part, min(others + 1, _SHOWN))
    return difference_table("Examples", examples)


def _figures_of(diff: Comparison, part: int) -> dict[str, float]:
    return {name: column[part] for name, column in diff.columns.items()}


def _errors(figures: Mapping[str, float]) -> tuple[str, str, str]:
    if not figures["differing"] or math.isnan(figures["max_abs"]):
        return "", "", ""
    psnr = f"{figures['psnr']:.1f} dB" if figures["max_abs"] else "equal values"
    return f"{figures['max_abs']:.4g}", f"{figures['max_steps']:,.0f}", psnr


def _table(title: str, headings: Sequence[object], rows: Sequence[Sequence[object]]) -> Table:
    """Without the columns that are empty."""
    filled = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    return Table(title, [str(headings[at]) for at in filled], [[row[at] for at in filled] for row in rows])
