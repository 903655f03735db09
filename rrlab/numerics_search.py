"""`find_numerics`: which profile, with or without fusion, explains a recording."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rrlab.capture import Launch, Result
from rrlab.capture.geometry import block_numbers
from rrlab.display import Summary, Table
from rrlab.errors import Error
from rrlab.interpreter.replay import replay
from rrlab.judge import compare
from rrlab.numerics.profiles import PROFILES
from rrlab.ptx.sources import PtxSource

_WHOLE_GRID = 64  # blocks; a grid up to this size is run whole, so that its blocks may depend on each other
_SAMPLE = 8


class Trial(NamedTuple):
    numerics: str
    fuse: bool
    differing: int | None  # elements, or bytes where the type is unknown; None if the replay failed
    error: str | None = None


@dataclass(frozen=True, repr=False)
class NumericsSearch:
    """`trials` are in order, the nearest first. `matches` are those that give the recording's bytes."""

    trials: tuple[Trial, ...]
    coverage: str

    @property
    def matches(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.differing == 0)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
        settings = f'numerics="{self.trials[0].numerics}", fuse={self.trials[0].fuse}'
        others = f", as do {len(self.matches) - 1} other settings" if len(self.matches) > 1 else ""
        title = f"{settings} gives the recording{others}" if self.matches else f"none matches; {settings} is nearest"
        rows = [
            (each.numerics, each.fuse, PROFILES[each.numerics].description, each.error or f"{each.differing:,}")
            for each in self.trials
        ]
        table = Table("Trials", ("numerics", "fuse", "models", "differing"), rows)
        return Summary("NumericsSearch", title, [("tried on", self.coverage)], [table])


def find_numerics(
    launch: Launch,
    recorded: Result | None = None,
    *,
    ptx: PtxSource | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
) -> NumericsSearch:
    """Replay a few blocks under every profile, with and without fusion, and compare each with the recording."""
    if not isinstance(launch, Launch):
        raise Error(f"find_numerics takes a Launch, such as capture.launches[0], not a {type(launch).__name__}.")
    expected, total = launch.recorded if recorded is None else recorded, math.prod(launch.grid)
    if blocks is not None:
        numbers = block_numbers(launch.grid, blocks)
    elif total <= _WHOLE_GRID:
        numbers = np.arange(total)
    else:
        numbers = np.sort(np.random.default_rng(0).choice(total, _SAMPLE, replace=False))
    chosen = np.transpose(np.unravel_index(numbers, launch.grid, order="F")).tolist()

    trials, errors = [], []
    for numerics, fuse in itertools.product(PROFILES, (False, True)):
        try:
            diff = compare(expected, replay(launch, ptx, numerics, fuse, chosen, progress=False))
        except Error as error:
            errors.append(error)
            trials.append(Trial(numerics, fuse, None, str(error).partition("\n")[0]))
        else:
            trials.append(Trial(numerics, fuse, 0 if diff.identical else max(int(diff.blocks["differing"].sum()), 1)))
    if len(errors) == len(trials):
        raise errors[0]
    trials.sort(key=lambda trial: math.inf if trial.differing is None else trial.differing)
    return NumericsSearch(tuple(trials), f"{len(numbers):,} of {total:,} blocks")
