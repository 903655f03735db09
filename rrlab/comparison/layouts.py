"""Choosing the regions of a comparison, and finding the bytes that they hold."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.comparison.spans import Spans
from rrlab.errors import Error
from rrlab.model.regions import Placement, Region


def choose_regions(launches: Iterable[Launch], given: Sequence[Region]) -> list[Placement]:
    """The given regions, and then those of the launches. One that is given displaces any with its name or its bytes."""
    first, *others = launches
    explicit = {region.name: region.place(first) for region in given}
    if len(explicit) < len(given):
        raise Error("Two of the regions have the same name.")
    chosen = dict(explicit)
    for launch in dict.fromkeys([first, *others]):
        settled = list(chosen.values())
        for name, region in launch.regions.items():
            placement = region.place(launch)
            if name not in chosen and not any(share_bytes(placement, each) for each in settled):
                chosen[name] = placement
    return list(chosen.values())


def overlap_notes(placements: Sequence[Placement]) -> list[str]:
    return [
        f"Regions {first.region.name!r} and {second.region.name!r} share bytes, which count in both."
        for first, second in combinations(placements, 2)
        if share_bytes(first, second)
    ]


def share_bytes(first: Placement, second: Placement) -> bool:
    if first.allocation != second.allocation or first.stop <= second.start or second.stop <= first.start:
        return False
    mine = bytes_held(first)
    return mine.without(bytes_held(second)).size < mine.size


def bytes_held(placement: Placement) -> Spans:
    """All of its extent, unless its strides leave gaps."""
    region = placement.region
    if region.strides is None or placement.start == placement.stop:
        return Spans.of(placement.start, placement.stop)
    starts, run = np.zeros(1, np.int64), 1
    for stride, length in sorted(zip(region.strides, region.shape, strict=True)):
        if len(starts) == 1 and stride == run:
            run *= length
        else:
            starts = np.add.outer(np.arange(length) * stride, starts).ravel()
    size = region.format.size
    return Spans.of(placement.start + starts * size, placement.start + (starts + run) * size)
