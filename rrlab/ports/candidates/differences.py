"""Where a build's products differ from the baseline's, and by how much."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rrlab.capture.regions import Region
from rrlab.comparison import Comparison
from rrlab.comparison.building import Ownership, compare_lineup
from rrlab.comparison.elements import ElementType, bits_of
from rrlab.comparison.pair import Pair, Side
from rrlab.comparison.pairing import Lineup
from rrlab.comparison.spans import Spans
from rrlab.comparison.summaries import Parties
from rrlab.comparison.tolerance import Tolerance
from rrlab.numerics.formats import F16
from rrlab.ports.candidates.case_file import Case
from rrlab.ports.candidates.products import read_product


@dataclass(frozen=True)
class Extent:
    """What is remembered of one product's comparison, which itself holds both files."""

    elements: int
    differing: int
    max_abs: float
    max_steps: float
    worst: tuple[int, ...]  # (y, x, channel), or (index,) in a product of unknown shape

    @classmethod
    def of(cls, diff: Comparison) -> Self:
        figures, (worst,) = diff.figures, diff.differences(limit=1)
        counts = int(figures["elements"]), int(figures["differing"])
        return cls(*counts, figures["max_abs"], figures["max_steps"], worst.index)


def compare_products(names: Iterable[str], expected: Path, actual: Path, case: Case, parties: Parties) -> Comparison:
    """One output for each name, from the files of two folders. They must agree in size."""
    pairs = []
    for name in names:
        old, new = (read_product(folder / name, case) for folder in (expected, actual))
        layout = Region(name, 0, F16, old.shape, ("y", "x", "channel") if old.ndim == 3 else None)
        sides = Side(bits_of(old)), Side(bits_of(new))
        pairs.append(Pair(layout, ElementType.plain(F16), None, *sides, Spans.of(0, old.size)))
    ownership = Ownership((), "a runner does not say which block wrote what")
    return compare_lineup(parties, Lineup(pairs, []), (), Tolerance(), lambda _: ownership)


def are_comparable(expected: Path, actual: Path) -> bool:
    """Whether two files hold the same whole number of values."""
    size = expected.stat().st_size
    return size == actual.stat().st_size and size % F16.size == 0
