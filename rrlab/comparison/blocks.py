"""Dividing outputs among the blocks that wrote them."""

from functools import reduce
from typing import Any

import numpy as np

from rrlab.comparison.coverage import Coverage, is_partial
from rrlab.comparison.pair import Pair
from rrlab.comparison.partition import Partition
from rrlab.comparison.spans import Mask, Spans
from rrlab.comparison.windows import Window
from rrlab.errors import Error
from rrlab.model.memory import Dim3


class Blocks(Partition):
    """The grid. Where two Results disagree on who wrote an element, the first counts."""

    noun = "block"
    dims = ("z", "y", "x")

    def __init__(self, coverage: Coverage, source: str) -> None:
        self.shape = coverage.owners[0].launch.grid[::-1]
        self.source = source
        self.knows_every_store = not all(map(is_partial, coverage.owners))
        self._coverage = coverage
        self._written: dict[Pair, list[Spans]] = {}

    def owners(self, window: Window) -> Spans:
        pair = window.pair
        if pair not in self._written:
            assert pair.place
            self._written[pair] = list(map(pair.place.elements, self._coverage.writes(pair.place.target)))
        return reduce(Spans.overlaid_on, (spans.within(window.low, window.high) for spans in self._written[pair]))

    def label(self, number: int) -> Dim3:
        z, y, x = map(int, np.unravel_index(number, self.shape))
        return x, y, z

    def number(self, label: object) -> int:
        given = list(label) if isinstance(label, tuple | list | np.ndarray) else []
        grid, point = self.shape[::-1], [*given, 0, 0][:3]
        if not 1 <= len(given) <= 3 or not all(
            isinstance(each, int | np.integer) and 0 <= each < size for each, size in zip(point, grid, strict=True)
        ):
            raise Error(f"A block is (x, y) or (x, y, z) inside the grid {grid}, not {label!r}.")
        return int(np.ravel_multi_index(point[::-1], self.shape))

    def coordinates(self) -> dict[str, Any]:
        return {dim: np.arange(size) for dim, size in zip(self.dims, self.shape, strict=True)}

    @property
    def ran_count(self) -> int:
        return self.count if self._coverage.ran is None else len(self._coverage.ran)

    def ran(self) -> Mask:
        ran = self._coverage.ran
        return super().ran() if ran is None else np.isin(np.arange(self.count), ran)
