"""`find_numerics`: which profile, with or without fusion, explains a recording."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rrlab.api.comparing import compare
from rrlab.capture.launch import Launch, Result, check_is_launch
from rrlab.comparison.verdict import Status
from rrlab.display import Displayed, Summary, Table
from rrlab.errors import Error
from rrlab.languages.replaying import replay
from rrlab.model.defaults import PtxSource
from rrlab.model.memory import block_numbers
from rrlab.numerics.profiles import PROFILES

_WHOLE_GRID = 64  # blocks; a grid up to this size is run whole, so that its blocks may depend on each other
_SAMPLE = 8


class Trial(NamedTuple):
    numerics: str
    fuse: bool
    differing: int | None  # elements, or bytes where the type is unknown; None if the replay failed
    error: str | None = None


@dataclass(frozen=True, repr=False)
class NumericsSearch(Displayed):
    """`trials` are in order, the nearest first; equals are in no order of merit. `matches` give the very bytes."""

    trials: tuple[Trial, ...]
    coverage: str
    _subject: str = "the recording"

    @property
    def matches(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.differing == 0)

    @property
    def _title(self) -> str:
        ran = [trial for trial in self.trials if trial.differing is not None]
        nearest = [_keywords(trial) for trial in ran if trial.differing == ran[0].differing]
        if len(nearest) == 1:
            one = nearest[0]
            return f"{one} gives {self._subject}" if self.matches else f"none matches {self._subject}; {one} is nearest"
        tied = f"all {len(ran)} settings that ran" if len(nearest) == len(ran) else f"{len(nearest)} settings"
        named = "" if len(nearest) == len(ran) else f": {'; '.join(nearest)}"
        if self.matches:
            return f"a tie: {tied} give {self._subject}{named}"
        return f"none matches {self._subject}; {tied} tie, with {ran[0].differing:,} differing{named}"

    def describe(self) -> Summary:
        rows = [
            (each.numerics, each.fuse, PROFILES[each.numerics].description, each.error or f"{each.differing:,}")
            for each in self.trials
        ]
        table = Table("Trials", ("numerics", "fuse", "models", "differing"), rows)
        return Summary("NumericsSearch", self._title, [("tried on", self.coverage)], [table])


def find_numerics(
    launch: Launch,
    recorded: Result | None = None,
    *,
    ptx: PtxSource | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
) -> NumericsSearch:
    """Replay a few blocks under every profile, with and without fusion, and compare each with the recording."""
    check_is_launch(launch)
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
            continue
        if diff.status is Status.UNJUDGED:  # this may be the very setting, so ranking the others would mislead
            raise Error(f"find_numerics {diff.verdict}")
        trials.append(Trial(numerics, fuse, 0 if diff.identical else max(int(diff.blocks["differing"].sum()), 1)))
    if len(errors) == len(trials):
        raise errors[0]
    trials.sort(key=lambda trial: math.inf if trial.differing is None else trial.differing)
    return NumericsSearch(tuple(trials), f"{len(numbers):,} of {total:,} blocks", _subject(launch, expected))


def _keywords(trial: Trial) -> str:
    return f'numerics="{trial.numerics}", fuse={trial.fuse}'


def _subject(launch: Launch, expected: object) -> str:
    if not isinstance(expected, Result):
        return "the given arrays"
    if expected.origin == "recording" and expected.launch.path == launch.path:
        return "the recording"
    return f"the given result ({expected.origin})"
