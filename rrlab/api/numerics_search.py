"""`find_numerics`: which profile, with or without fusion, explains a recording."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rrlab.api.comparing import compare
from rrlab.capture.capture import Capture
from rrlab.capture.launch import Launch, Result, check_is_launch
from rrlab.comparison.verdict import Status
from rrlab.display import Displayed, Summary, Table, count_text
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
    _notes: tuple[str, ...] = ()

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
        return Summary("NumericsSearch", self._title, [("tried on", self.coverage)], [table], self._notes)


def find_numerics(
    launch: Launch | Capture,
    recorded: Result | None = None,
    *,
    ptx: PtxSource | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
) -> NumericsSearch:
    """Replay a few blocks under every profile, with and without fusion, and compare each with the recording.

    Of a Capture, the last recorded launch of each kernel is tried, since settings that tie on one may not on another.
    """
    if isinstance(launch, Capture):
        if recorded is not None or blocks is not None:
            raise Error("recorded= and blocks= belong to one launch. Give that in the place of the capture.")
        return _search_capture(launch, ptx)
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
            trials.append(Trial(numerics, fuse, None, _first_line(error)))
            continue
        if diff.status is Status.UNJUDGED:  # this may be the very setting, so ranking the others would mislead
            raise Error(f"find_numerics {diff.verdict}")
        trials.append(Trial(numerics, fuse, 0 if diff.identical else max(int(diff.blocks["differing"].sum()), 1)))
    if len(errors) == len(trials):
        raise errors[0]
    return NumericsSearch(_ranked(trials), f"{len(numbers):,} of {total:,} blocks", _subject(launch, expected))


def _search_capture(capture: Capture, ptx: PtxSource | None) -> NumericsSearch:
    launches = {launch.kernel: launch for launch in capture.launches if launch.has_recording}
    searches, notes = [], []
    for kernel, launch in launches.items():
        try:
            searches.append(find_numerics(launch, ptx=ptx))
        except Error as error:
            notes.append(f"{kernel} was left out: {_first_line(error)}")
    if not searches:
        raise Error("\n  ".join(["No launch of the capture has a recording that can be replayed.", *notes]))
    totals = []
    for trials in zip(*(sorted(search.trials) for search in searches), strict=True):
        failed = [trial for trial in trials if trial.differing is None]
        totals.append(
            failed[0] if failed else trials[0]._replace(differing=sum(each.differing or 0 for each in trials))
        )
    if all(trial.differing is None for trial in totals):
        raise Error(f"No setting replays every kernel of the capture. {totals[0].error}")
    coverage = f"the last recorded launch of {count_text(len(searches), 'kernel')}"
    return NumericsSearch(_ranked(totals), coverage, "the recordings", tuple(notes))


def _ranked(trials: Iterable[Trial]) -> tuple[Trial, ...]:
    order = list(PROFILES)
    return tuple(
        sorted(
            trials,
            key=lambda each: (math.inf if each.differing is None else each.differing, order.index(each.numerics)),
        )
    )


def _first_line(error: Error) -> str:
    return str(error).partition("\n")[0]


def _keywords(trial: Trial) -> str:
    return f'numerics="{trial.numerics}", fuse={trial.fuse}'


def _subject(launch: Launch, expected: object) -> str:
    if not isinstance(expected, Result):
        return "the given arrays"
    if expected.origin == "recording" and expected.launch.path == launch.path:
        return "the recording"
    return f"the given result ({expected.origin})"
