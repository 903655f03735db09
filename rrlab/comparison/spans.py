"""Sets of positions, held as ranges so that their cost does not grow with the memory they describe."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

NOBODY = -1


@dataclass(frozen=True)
class Spans:
    """Sorted, disjoint ranges `start[i] <= position < stop[i]`, each with an owner."""

    start: Indices
    stop: Indices
    owner: Indices

    @classmethod
    def of(cls, start: ArrayLike = (), stop: ArrayLike = (), owner: ArrayLike = 0) -> Self:
        start, stop, owner = (np.atleast_1d(np.asarray(each, np.int64)) for each in (start, stop, owner))
        return cls(start, stop, np.broadcast_to(owner, start.shape))

    @classmethod
    def of_mask(cls, mask: Mask) -> Self:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls.of(edges[::2], edges[1::2])

    @classmethod
    def union(cls, parts: Iterable["Spans"]) -> Self:
        parts = [cls.of(), *parts]
        start = np.sort(np.concatenate([part.start for part in parts]), kind="stable")
        stop = np.sort(np.concatenate([part.stop for part in parts]), kind="stable")
        gap = start[1:] > stop[:-1]
        return cls.of(np.append(start[:1], start[1:][gap]), np.append(stop[:-1][gap], stop[-1:]))

    @property
    def size(self) -> int:
        return int((self.stop - self.start).sum())

    def without(self, other: "Spans") -> "Spans":
        if not len(other.start):
            return self
        edges = sorted_edges(self.start, self.stop, other.start, other.stop)
        owner = self.owner_at(edges[:-1])
        return Spans(edges[:-1], edges[1:], owner).where((owner != NOBODY) & ~other.contain(edges[:-1]))

    def intersection(self, other: "Spans") -> "Spans":
        return self.without(self.without(other))

    def overlaid_on(self, other: "Spans") -> "Spans":
        """The positions of both. Where they overlap, this one's owner counts."""
        edges = sorted_edges(self.start, self.stop, other.start, other.stop)
        mine = self.owner_at(edges[:-1])
        owner = np.where(mine == NOBODY, other.owner_at(edges[:-1]), mine)
        return Spans(edges[:-1], edges[1:], owner).where(owner != NOBODY)

    def where(self, keep: Mask) -> "Spans":
        return Spans(self.start[keep], self.stop[keep], self.owner[keep])

    def within(self, low: int, high: int) -> "Spans":
        """What lies in `low:high`, counted from `low`."""
        part = slice(self.stop.searchsorted(low, "right"), self.start.searchsorted(high))
        return Spans(np.maximum(self.start[part], low) - low, np.minimum(self.stop[part], high) - low, self.owner[part])

    def shifted(self, distance: int) -> "Spans":
        return Spans(self.start + distance, self.stop + distance, self.owner)

    def in_units(self, size: int) -> "Spans":
        """The units of `size` positions that are touched. One that two spans share goes to the first."""
        if size == 1:
            return self
        start, stop = self.start // size, -(-self.stop // size)
        start[1:] = np.maximum(start[1:], stop[:-1])
        return Spans(start, stop, self.owner).where(start < stop)

    def owner_at(self, positions: Indices) -> Indices:
        if not len(self.start):
            return np.full(len(positions), NOBODY)
        before = self.start.searchsorted(positions, "right") - 1
        return np.where((before >= 0) & (positions < self.stop[before]), self.owner[before], NOBODY)

    def mask(self, length: int) -> Mask:
        """Whether each of the positions `0:length`, which must take in every span, is in one."""
        edges = np.concatenate([[0], np.column_stack([self.start, self.stop]).ravel(), [length]])
        return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))

    def contain(self, positions: Indices) -> Mask:
        return np.asarray(self.owner_at(positions) != NOBODY)


def sorted_edges(*parts: Indices) -> Indices:
    """The distinct values of sorted arrays. A stable sort merges them in linear time, which `np.unique` does not."""
    edges = np.sort(np.concatenate(parts), kind="stable")
    return np.append(edges[:1], edges[1:][edges[1:] != edges[:-1]])
