"""Giving the arena's bytes a type, so that they are compared as values."""

from collections.abc import Iterator
from dataclasses import replace

from numpy.typing import DTypeLike

from rrlab.capture import Launch, Region
from rrlab.comparison.spans import Spans
from rrlab.errors import Error
from rrlab.numerics.formats import Format, format_of
from rrlab.runners.stage.contract import Contract

ARENA_DIMS = ("arena element",)


def with_typed_arena(launch: Launch, contract: Contract, dtype: DTypeLike) -> Launch:
    """Adds a region from each pointer into the arena up to the next. Regions that are known keep their bytes."""
    element = format_of(dtype)
    if not contract.arena:
        raise Error(f"This launch of {launch.kernel} has no arena to take the type {element.name}.")
    added = [region for key in contract.arena for region in _regions(launch, key, element)]
    return replace(launch, _regions=(*launch.regions.values(), *added))


def _regions(launch: Launch, key: int, element: Format) -> Iterator[Region]:
    placements = (region.place(launch) for region in launch.regions.values())
    known = [Spans.of(each.start, each.stop) for each in placements if each.allocation == key]
    arguments = {each.delta: at for at, each in sorted(launch.pointers.items(), reverse=True) if each.allocation == key}
    deltas = sorted(arguments)
    for delta, end in zip(deltas, [*deltas[1:], launch.allocations[key].size], strict=True):
        free = Spans.of(delta, end)
        for spans in known:
            free = free.without(spans)
        for start, stop in zip(free.start.tolist(), free.stop.tolist(), strict=True):
            offset = start - delta + (delta - start) % element.size
            if (count := (stop - delta - offset) // element.size) > 0:
                name = f"arena {arguments[delta]}" + (f"+{offset:#x}" if offset else "")
                yield Region(name, arguments[delta], element, count, ARENA_DIMS, offset=offset)
