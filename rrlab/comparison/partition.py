"""What a comparison is divided into: blocks, or tiles when nothing knows which block wrote what."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rrlab.comparison.pair import Pair
from rrlab.comparison.spans import Mask, Spans
from rrlab.comparison.windows import Window
from rrlab.model.memory import Dim3

Label: TypeAlias = Dim3 | str


class Partition(ABC):
    """Parts that are numbered from 0. An element that no part owns has the number -1."""

    noun: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    source: str  # where the division comes from, for people
    knows_every_store = False  # so that an element without an owner is one that the kernel should leave alone

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def owners(self, window: Window) -> Spans:
        """Who owns the elements of a window, counted from the first of `parts_of` its pair."""

    @abstractmethod
    def label(self, number: int) -> Label: ...

    @abstractmethod
    def number(self, label: object) -> int: ...

    @abstractmethod
    def coordinates(self) -> dict[str, Any]:
        """The coordinates of an xarray Dataset over the parts."""

    @property
    def ran_count(self) -> int:
        return self.count

    def ran(self) -> Mask:
        return np.ones(self.count, bool)

    def parts_of(self, pair: Pair) -> slice:
        """The numbers that the pair's elements can have."""
        return slice(0, self.count)

    def restricted_to(self, pairs: Sequence[Pair]) -> "Partition":
        return self
