"""The elements that differ in one window: how far apart they are, and what kind of fault each is."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rrlab.comparison.elements import Bits, Reals
from rrlab.comparison.pair import Side
from rrlab.comparison.partition import Partition
from rrlab.comparison.spans import Indices, Mask, sorted_edges
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.windows import Window

KINDS = ("wrong", "signed_zero", "missing", "stray", "unchanged_in_actual", "unchanged_in_expected")
FLUSHES = ("flushed_in_actual", "flushed_in_expected")


class Runs(NamedTuple):
    """Consecutive stretches of an array, each from `first[i]` to the next, that have one owner."""

    first: Indices
    owner: Indices

    @classmethod
    def of(cls, window: Window, partition: Partition) -> "Runs":
        owners = partition.owners(window)
        edges = sorted_edges(np.array([0, len(window)]), owners.start, owners.stop)[:-1]
        return cls(edges, owners.owner_at(edges))

    def among(self, positions: Indices) -> "Runs":
        """The same stretches in an array that holds only the elements at these positions."""
        first = positions.searchsorted(self.first)
        filled = np.diff(first, append=len(positions)) > 0
        return Runs(first[filled], self.owner[filled])

    def lengths(self, total: int) -> Indices:
        return np.diff(self.first, append=total)


class Distances(NamedTuple):
    """Where a NaN or an infinity is involved, the error and the steps are infinite, so that no maximum drops them."""

    error: Reals
    steps: Reals
    magnitude: Reals  # of the expected value
    nonfinite: Mask


@dataclass(frozen=True)
class Mismatches:
    window: Window
    positions: Indices  # in the window
    runs: Runs
    knows_every_store: bool

    @classmethod
    def of(cls, window: Window, differing: Mask, runs: Runs, partition: Partition) -> "Mismatches":
        positions = np.flatnonzero(differing)
        return cls(window, positions, runs.among(positions), partition.knows_every_store)

    @cached_property
    def expected(self) -> Bits:
        return self._taken(self.window.pair.expected.bits)

    @cached_property
    def actual(self) -> Bits:
        return self._taken(self.window.pair.actual.bits)

    @property
    def owners(self) -> Indices:
        return np.repeat(self.runs.owner, self.runs.lengths(len(self.positions)))

    @cached_property
    def distances(self) -> Distances | None:
        """None for bytes of unknown type."""
        if (element := self.window.pair.element) is None:
            return None
        positions = self.positions + self.window.low if element.full_scale else self.positions
        expected, steps = element.values(self.expected, positions), element.steps(self.expected, self.actual)
        if element.format.is_float or element.full_scale:
            with np.errstate(invalid="ignore", over="ignore"):
                error = np.abs(element.values(self.actual, positions) - expected)
        else:
            error = steps  # exact, even where 64-bit integers do not fit in a float
        magnitude = np.abs(expected, out=expected)
        nonfinite = element.are_nonfinite(self.expected) | element.are_nonfinite(self.actual)
        if nonfinite.any():
            error[nonfinite], steps[nonfinite], magnitude[nonfinite] = np.inf, np.inf, 0
        return Distances(error, steps, magnitude, nonfinite)

    @cached_property
    def kinds(self) -> dict[str, Mask]:
        """A mask for each of KINDS. Every element is in exactly one."""
        pair = self.window.pair
        by_expected, by_actual = self._stored(pair.expected, self.expected), self._stored(pair.actual, self.actual)
        only_expected, only_actual = by_expected & ~by_actual, by_actual & ~by_expected
        nothing = np.zeros(len(self.positions), bool)

        # An element that equals its start value may still have been stored. Only a list of writes proves otherwise.
        missing = only_expected if pair.actual.written else nothing
        if pair.expected.written or not only_actual.any():
            stray = only_actual
        else:
            stray = only_actual & (self.owners < 0) if self.knows_every_store else nothing
        rest = ~(missing | stray)
        signed_zero = rest & (self.distances.steps == 0) if self.distances else nothing
        rest &= ~signed_zero
        wrong = rest & ~(only_expected | only_actual)
        return dict(
            zip(KINDS, (wrong, signed_zero, missing, stray, rest & only_expected, rest & only_actual), strict=True)
        )

    @cached_property
    def flushes(self) -> dict[str, Mask]:
        """A mask for each of FLUSHES: that side stored a zero where the other has a subnormal. Empty without floats."""
        element = self.window.pair.element
        if element is None or not element.format.is_float:
            return {}
        stored = ~(self.kinds["missing"] | self.kinds["stray"])
        sides = (self.actual, self.expected), (self.expected, self.actual)
        return {
            name: stored & (element.magnitudes(zero) == 0) & element.are_subnormal(other)
            for name, (zero, other) in zip(FLUSHES, sides, strict=True)
        }

    def failing(self, tolerance: Tolerance) -> Mask:
        """No tolerance excuses a missing or stray store, or a byte of unknown type."""
        if not tolerance or (distances := self.distances) is None:
            return np.ones(len(self.positions), bool)
        admitted = tolerance.admits(distances.error, distances.magnitude, distances.steps)
        return ~admitted | self.kinds["missing"] | self.kinds["stray"]

    def _stored(self, side: Side, bits: Bits) -> Mask:
        """Whether the side stored each element. Without any evidence, it is taken to have."""
        written = self.window.written(side)
        listed = None if written is None else written.mask(len(self.window)).take(self.positions)
        if listed is not None and (listed.all() or side.start is None):
            return listed
        if side.start is None:
            return np.ones(len(bits), bool)
        changed: Mask = bits != self._taken(side.start)
        return changed if listed is None else changed | listed

    def _taken(self, bits: Bits) -> Bits:
        return self.window.of(bits).take(self.positions)
