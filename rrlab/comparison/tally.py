"""Sums and maxima by block, and the figures that follow from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.elements import Bits, ElementType, Reals
from rrlab.comparison.mismatches import FLUSHES, KINDS, Mismatches, Runs
from rrlab.comparison.pair import Pair
from rrlab.comparison.partition import Partition
from rrlab.comparison.spans import Mask
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.windows import Window, windows

COUNTS = (
    "elements",
    "differing",
    "failing",
    *KINDS,
    *FLUSHES,
    "untyped",
    "nonfinite_differing",
    "nonfinite_expected",
    "nonfinite_actual",
)
ERRORS = ("max_abs", "max_steps", "peak", "rms", "psnr")
_MAXIMA = ("max_abs", "max_rel", "max_steps", "peak")


class Tally(dict[str, NDArray[Any]]):
    """Columns with an entry for each part, and a last one for what no part owns. They appear when first used."""

    def __init__(self, parts: int) -> None:
        self._length = parts + 1

    def __missing__(self, name: str) -> NDArray[Any]:
        column = self[name] = np.zeros(self._length, np.float64 if name in (*_MAXIMA, "squares") else np.int64)
        return column

    @classmethod
    def combined(cls, parts: int, tallies: Iterable[tuple[slice, "Tally"]]) -> "Tally":
        """One tally from several, each over its slice of the parts."""
        total = cls(parts)
        for where, tally in tallies:
            for name, column in tally.items():
                for into, source in ((total[name][where], column[:-1]), (total[name][-1:], column[-1:])):
                    _combiner(name)(into, source, out=into)
        return total

    def pooled(self) -> "Tally":
        """A tally whose one entry covers everything."""
        total = Tally(0)
        total.update({name: _combiner(name).reduce(column, keepdims=True) for name, column in self.items()})
        return total

    def add(self, name: str, runs: Runs, values: NDArray[Any]) -> None:
        """Take in one value for each element of the runs."""
        if values.dtype != bool or values.any():
            self.add_by_run(name, runs, _combiner(name).reduceat(values, runs.first, dtype=self[name].dtype))

    def add_by_run(self, name: str, runs: Runs, values: NDArray[Any]) -> None:
        _combiner(name).at(self[name], runs.owner, values)

    def figures(self) -> dict[str, NDArray[Any]]:
        """COUNTS and ERRORS. The errors are NaN where no value was compared, or only bytes of unknown type differ."""
        peak = np.maximum(self["peak"], 1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rms = np.sqrt(self["squares"] / self["values"])
            psnr = 20 * (np.log10(peak) - np.log10(rms))
        known = (self["values"] > 0) & ((self["untyped"] == 0) | (self["max_steps"] > 0))
        errors = zip(ERRORS, (self["max_abs"], self["max_steps"], peak, rms, psnr), strict=True)
        return {name: self[name] for name in COUNTS} | {name: np.where(known, each, np.nan) for name, each in errors}


def tally_pair(pair: Pair, partition: Partition, tolerance: Tolerance) -> Tally:
    parts = partition.parts_of(pair)
    tally = Tally(parts.stop - parts.start)
    for window in windows(pair):
        runs = Runs.of(window, partition)
        _add_contents(tally, window, runs)
        if (differing := window.differing()) is not None:
            _add_mismatches(tally, Mismatches.of(window, differing, runs, partition), tolerance)
    return tally


def _combiner(name: str) -> np.ufunc:
    return np.maximum if name in _MAXIMA else np.add


def _add_contents(tally: Tally, window: Window, runs: Runs) -> None:
    """The figures that count equal elements too."""
    pair, compared = window.pair, window.compared
    sizes = runs.lengths(len(window)) if compared is None else np.add.reduceat(compared, runs.first, dtype=np.int64)
    tally.add_by_run("elements", runs, sizes)
    if (element := pair.element) is None:
        return
    tally.add_by_run("values", runs, sizes)
    expected = _magnitudes(element, window.of(pair.expected.bits), compared)
    if element.format.is_float:
        actual = _magnitudes(element, window.of(pair.actual.bits), compared)
        tally.add("nonfinite_actual", runs, actual > element.format.largest)
        if (nonfinite := expected > element.format.largest).any():
            tally.add("nonfinite_expected", runs, nonfinite)
            expected = expected * ~nonfinite
    if not element.full_scale:  # a normalised value never passes 1, the least peak
        peaks: Reals = np.abs(element.values(np.maximum.reduceat(expected, runs.first), runs.first))
        tally.add_by_run("peak", runs, peaks)


def _magnitudes(element: ElementType, bits: Bits, compared: Mask | None) -> Bits:
    return element.magnitudes(bits if compared is None else bits * compared)


def _add_mismatches(tally: Tally, found: Mismatches, tolerance: Tolerance) -> None:
    runs = found.runs
    sizes = runs.lengths(len(found.positions))
    tally.add_by_run("differing", runs, sizes)
    for name, mask in (("failing", found.failing(tolerance)), *found.kinds.items(), *found.flushes.items()):
        if mask.all():
            tally.add_by_run(name, runs, sizes)
        else:
            tally.add(name, runs, mask)
    if (distances := found.distances) is None:
        tally.add_by_run("untyped", runs, sizes)
        return
    tally.add("nonfinite_differing", runs, distances.nonfinite)
    tally.add("max_abs", runs, distances.error)
    tally.add("max_steps", runs, distances.steps)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        tally.add("squares", runs, np.square(distances.error))
        relative = np.fmax.reduce(distances.error / distances.magnitude, initial=0)  # 0 / 0 is -0 against +0
    tally["max_rel"][-1] = max(tally["max_rel"][-1], relative)  # wanted only for the whole output
