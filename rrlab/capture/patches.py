"""The bytes that some blocks wrote, packed so that they travel without the rest of their allocation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rrlab.capture.snapshots import Bytes
from rrlab.capture.writes import Integers, Ranges

_LONG = 256  # bytes of a range that is copied more quickly as a slice than through indices
_RANGES_AT_ONCE = 1 << 12


class Patch(NamedTuple):
    start: Integers
    stop: Integers
    data: Bytes

    @classmethod
    def cut(cls, buffer: Bytes, start: Integers, stop: Integers) -> "Patch":
        """The ranges may be unsorted and may overlap."""
        ranges = Ranges.merged(start, stop, np.zeros_like(start))
        pieces = [buffer[place] for place in _places(ranges.start, ranges.stop)]
        return cls(ranges.start, ranges.stop, np.concatenate([np.empty(0, np.uint8), *pieces]))

    def apply(self, buffer: Bytes) -> None:
        used = 0
        for place in _places(self.start, self.stop):
            size = place.stop - place.start if isinstance(place, slice) else len(place)
            buffer[place] = self.data[used : used + size]
            used += size


def _places(start: Integers, stop: Integers) -> Iterator[slice | Integers]:
    is_long = stop - start >= _LONG
    yield from map(slice, start[is_long].tolist(), stop[is_long].tolist())
    start, stop = start[~is_long], stop[~is_long]
    for first in range(0, len(start), _RANGES_AT_ONCE):
        batch = slice(first, first + _RANGES_AT_ONCE)
        lengths = stop[batch] - start[batch]
        yield np.repeat(stop[batch] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
