"""Which parts of two Results can be compared, and notes on the rest."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from rrlab.capture.launch import Result
from rrlab.comparison.pair import Target
from rrlab.comparison.spans import Indices, Spans
from rrlab.errors import Error
from rrlab.model.result import losses_of


def is_partial(result: Result) -> bool:
    return result.blocks is not None and len(np.unique(result.blocks)) < math.prod(result.launch.grid)


def targets_of(result: Result, *, with_lost: bool = False) -> list[Target]:
    """Its allocations and surfaces. A surface that is bound to several arguments counts once."""
    images = result.launch.images
    keys, offsets = sorted(result.buffers), sorted(result.surfaces)
    if with_lost:
        keys += losses_of(result.buffers)
        offsets += losses_of(result.surfaces)
    surfaces = {images[offset].id: offset for offset in reversed(offsets)}
    return [*(Target("alloc", key) for key in keys), *(Target("surface", key) for key in sorted(surfaces.values()))]


def _aliases(result: Result, target: Target) -> list[Target]:
    """Every name of the target's memory."""
    if target.kind == "alloc":
        return [target]
    images = result.launch.images
    return [Target("surface", offset) for offset, image in images.items() if image.id == images[target.key].id]


@dataclass(frozen=True)
class Coverage:
    """What the sides ran and wrote."""

    sides: tuple[Result, ...]
    owners: tuple[Result, ...]  # whatever knows which block wrote what: the sides, or else a Result to borrow from

    def __post_init__(self) -> None:
        grids = {result.launch.grid for result in (*self.owners, *filter(is_partial, self.sides))}
        if len(grids) > 1:
            raise Error(f"The results come from different grids, {' and '.join(map(str, sorted(grids)))}.")
        if self.ran is not None and not self.owners:
            raise Error(
                "One side ran only some blocks, and nothing says what those blocks write. "
                "Pass a replay of them as owners=."
            )

    @cached_property
    def ran(self) -> Indices | None:
        """The blocks that both sides ran, or None for the whole grid."""
        lists = [side.blocks for side in self.sides if side.blocks is not None and is_partial(side)]
        return np.intersect1d(lists[0], lists[-1]) if lists else None

    @property
    def notes(self) -> list[str]:
        if self.ran is None:
            return []
        share = f"{len(self.ran):,} of {math.prod(self.owners[0].launch.grid):,} blocks"
        return [f"Partial run: only what {share} wrote is compared."]

    def writes(self, target: Target) -> list[Spans]:
        """For each owner, the bytes that were written by blocks which both sides ran."""
        parts = [written for owner in self.owners if (written := written_by(owner, target))]
        return parts if self.ran is None else [part.where(np.isin(part.owner, self.ran)) for part in parts]


def written_by(result: Result, target: Target) -> Spans | None:
    """The bytes that each block wrote, if the Result knows."""
    if result.writes is None:
        return None
    return reduce(Spans.overlaid_on, (each.written(result.writes) for each in _aliases(result, target)))
