"""The outcome of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.differences import Differences, worst_differences
from rrlab.comparison.mismatches import FLUSHES
from rrlab.comparison.pair import Pair
from rrlab.comparison.pairing import Lineup
from rrlab.comparison.partition import Label, Partition
from rrlab.comparison.summaries import Parties, json_ready, summarise, verdict
from rrlab.comparison.tally import Tally, tally_pair
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.verdict import Status, Verdict
from rrlab.display import Summary
from rrlab.errors import Error
from rrlab.model.memory import Lookup

if TYPE_CHECKING:
    import xarray as xr


class Comparison(Verdict):
    """What `rrlab.compare` found. Each entry of `outputs` is a Comparison too, of that output alone."""

    def __init__(
        self,
        parties: Parties,
        lineup: Lineup,
        partition: Partition,
        tolerance: Tolerance,
        tallies: Mapping[Pair, Tally | None],  # None for an equal pair, whose figures can wait until they are wanted
    ) -> None:
        self._parties = parties
        self._lineup = lineup
        self._partition = partition
        self._tolerance = tolerance
        self._tallies = dict(tallies)
        self._unequal = [pair for pair, tally in tallies.items() if tally and tally["differing"].any()]

    @property
    def identical(self) -> bool:
        """Whether every compared byte is equal. Never when it could not judge."""
        return self.passed and not self._unequal

    @property
    def status(self) -> Status:
        """A difference beyond the tolerance fails, even if other memory could not be compared."""
        if any(self._tally_of(pair)["failing"].any() for pair in self._unequal):
            return Status.FAILED
        return Status.PASSED if self._lineup.pairs and not self._lineup.gaps else Status.UNJUDGED

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        return verdict(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out, and whatever else bears on the verdict."""
        return tuple(self._lineup.notes)

    @cached_property
    def outputs(self) -> Mapping[str, Comparison]:
        """By name: the regions, the surfaces ("surface 56"), and the bytes outside any region ("alloc 0")."""
        return Lookup("output", {pair.name: self._of(pair) for pair in self._lineup.pairs})

    @cached_property
    def figures(self) -> Mapping[str, float]:
        """The figures of `blocks` over everything compared, and `unowned`: differing elements that are in no block."""
        pooled = {name: column.item() for name, column in self._tally.pooled().figures().items()}
        return Lookup("figure", pooled | {"unowned": int(self._tally["differing"][-1])})

    @cached_property
    def blocks(self) -> xr.Dataset:
        """The figures of each block, over (z, y, x); or of each tile, when nothing knows which block wrote what."""
        import xarray as xr  # slow to import, and a verdict does not need it

        partition = self._partition
        columns = {name: column[:-1] for name, column in self._columns.items()} | {"ran": partition.ran()}
        variables = {name: (partition.dims, column.reshape(partition.shape)) for name, column in columns.items()}
        return xr.Dataset(variables, partition.coordinates(), {"source": partition.source})

    @property
    def tolerance_needed(self) -> dict[str, float]:
        """Keywords of `compare`, each of which would pass by itself. Empty when none would, or none is needed."""
        total = {name: column.item() for name, column in self._tally.pooled().items()}
        if not self._unequal or self._lineup.gaps or any(map(total.get, ("untyped", "missing", "stray"))):
            return {}
        return Tolerance.least_for(total["max_abs"], total["max_rel"], total["max_steps"]).limits

    def worst_blocks(self, n: int = 5) -> list[Label]:
        """Up to `n` blocks that differ, as (x, y, z), or the labels of tiles.

        A NaN or an infinity ranks worst. Then come blocks that fail the tolerance, by error and then by count.
        Those that differ only in subnormals that became zero follow the others.
        """
        return [self._partition.label(number) for number in self._ranking[: _count("n", n)].tolist()]

    def differences(self, block: tuple[int, ...] | str | None = None, *, limit: int = 100) -> Differences:
        """The differing elements of one block or tile, or of all, worst first."""
        part = None if block is None else self._partition.number(block)
        return self._differences(part, _count("limit", limit))

    def summary(self) -> dict[str, Any]:
        """Plain data for strict JSON, where non-finite numbers are the strings "inf", "-inf" and "nan"."""
        partition = self._partition
        content = {
            **asdict(self._parties),
            "status": self.status.value,
            "verdict": self.verdict,
            "identical": self.identical,
            "passed": self.passed,
            "tolerance": self._tolerance.limits,
            "tolerance_needed": self.tolerance_needed,
            "figures": self.figures,
            "outputs": {
                pair.name: {"dtype": pair.element and pair.element.name, "shape": pair.layout.shape}
                | dict(self.outputs[pair.name].figures)
                for pair in self._lineup.pairs
            },
            "blocks": {
                "kind": partition.noun,
                "source": partition.source,
                "total": partition.count,
                "differing": len(self._ranking),
                "worst": self.worst_blocks(),
            },
            "notes": self.notes,
        }
        return {name: json_ready(value) for name, value in content.items()}

    def describe(self) -> Summary:
        return summarise(self)

    def _of(self, pair: Pair) -> Comparison:
        lineup = replace(self._lineup, pairs=[pair], gaps=())
        partition = self._partition.restricted_to([pair])
        return Comparison(self._parties, lineup, partition, self._tolerance, {pair: self._tally_of(pair)})

    def _tally_of(self, pair: Pair) -> Tally:
        if (tally := self._tallies[pair]) is None:
            tally = self._tallies[pair] = tally_pair(pair, self._partition, self._tolerance)
        return tally

    def _differences(self, part: int | None, limit: int) -> Differences:
        return worst_differences(self._unequal, self._partition, part, limit)

    @cached_property
    def _tally(self) -> Tally:
        partition = self._partition
        tallies = ((partition.parts_of(pair), self._tally_of(pair)) for pair in self._lineup.pairs)
        return Tally.combined(partition.count, tallies)

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        return self._tally.figures()

    @cached_property
    def _ranking(self) -> NDArray[np.intp]:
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
