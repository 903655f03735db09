"""Where a build's products differ from the baseline's, and by how much."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from rrlab.capture.regions import Region
from rrlab.comparison.building import Ownership, compare_pairing
from rrlab.comparison.comparison import Comparison, SideNames
from rrlab.comparison.elements import ElementType, Tolerance, bits_of
from rrlab.comparison.pair import Pair, Side
from rrlab.comparison.pairing import Pairing
from rrlab.comparison.spans import Spans
from rrlab.numerics.formats import F16
from rrlab.runners.candidates.case_file import CaseFile
from rrlab.runners.candidates.products import Values, read_product

_HALF = ElementType.plain(F16)
_PIECE = 1 << 15  # values at a time, so that they stay in the cache


@dataclass(frozen=True)
class Extent:
    """How far one product is from the baseline's. A Comparison would keep both files in memory."""

    elements: int
    differing: int
    max_abs: float
    max_steps: float
    worst: tuple[int, ...]  # (y, x, channel), or (index,) in a product of unknown shape

    @classmethod
    def between(cls, expected: Values, actual: Values) -> Self:
        """A Comparison's figures, in one pass and without its tiles. A fault in history can spoil every value."""
        differing, max_abs, max_steps, worst = 0, -1.0, 0.0, 0
        for start in range(0, expected.size, _PIECE):
            old, new = (bits_of(each)[start : start + _PIECE] for each in (expected, actual))
            if not (at := np.flatnonzero(old != new)).size:
                continue
            old, new = (old, new) if at.size == old.size else (old.take(at), new.take(at))
            if (nonfinite := _HALF.are_nonfinite(old) | _HALF.are_nonfinite(new)).any():
                errors = steps = np.where(nonfinite, np.inf, 0)
            else:
                errors, steps = np.abs(_HALF.values(new, at) - _HALF.values(old, at)), _HALF.ulps(old, new)
            if errors[largest := errors.argmax()] > max_abs:
                max_abs, worst = float(errors[largest]), start + at[largest]
            differing, max_steps = differing + at.size, max(max_steps, float(steps.max()))
        index = tuple(map(int, np.unravel_index(worst, expected.shape)))
        return cls(expected.size, differing, max_abs, max_steps, index)


def compare_products(
    names: Iterable[str], expected: Path, actual: Path, case: CaseFile, parties: SideNames
) -> Comparison:
    """One output for each name, from the files of two folders. They must agree in size."""
    pairs = []
    for name in names:
        old, new = (read_product(folder / name, case) for folder in (expected, actual))
        layout = Region(name, 0, F16, old.shape, ("y", "x", "channel") if old.ndim == 3 else None)
        sides = Side(bits_of(old)), Side(bits_of(new))
        pairs.append(Pair(layout, _HALF, None, *sides, Spans.of(0, old.size)))
    ownership = Ownership((), "a runner does not say which block wrote what")
    return compare_pairing(parties, Pairing(pairs, []), (), Tolerance(), lambda _: ownership)


def are_comparable(expected: Path, actual: Path) -> bool:
    """Whether two files hold the same whole number of values."""
    size = expected.stat().st_size
    return size == actual.stat().st_size and size % F16.size == 0
