"""Spoil the start values of what a kernel only writes, so that the last frame cannot stand in for a missing store.

Whatever is spoilt is proved harmless: the PTX must still leave the very same memory.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import Launch, Result
from rrlab.capture.files import bytes_of
from rrlab.comparison.coverage import targets_of, written_by
from rrlab.comparison.pair import Target
from rrlab.comparison.spans import Spans
from rrlab.display import count_text
from rrlab.errors import ReplayError
from rrlab.languages.replaying import ReplayOptions, replay
from rrlab.machine import limits
from rrlab.machine.runtime.logs import CannotSplit
from rrlab.machine.runtime.workers import Run
from rrlab.runners.resources import with_start

_Ranges = Mapping[Target, Spans]


def poisoned(launch: Launch) -> tuple[Launch, list[str]]:
    """The launch with the complement of its final value in each byte that is only written, and notes."""
    trial = _Trial(launch)
    written = {target: spans for target in targets_of(trial.clean) if (spans := trial.written(target)).size}
    chosen = written if trial.is_harmless(written) else _harmless_part(trial, written)
    notes = []
    for target, spans in written.items():
        size = chosen[target].size if target in chosen else 0
        reason = "" if size == spans.size else " The kernel may read the rest, where a missing store can hide."
        notes.append(f"Poisoned {size:,} of the {count_text(spans.size, 'byte')} written in {target}.{reason}")
    return trial.spoilt(chosen), notes


class _Trial:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.clean = launch, replay(launch)

    def written(self, target: Target) -> Spans:
        spans = written_by(self.clean, target)
        assert spans
        return spans

    def spoilt(self, ranges: _Ranges) -> Launch:
        launch = self.launch
        for target, spans in ranges.items():
            holder = launch.allocations[target.key] if target.kind == "alloc" else launch.images[target.key]
            data = bytes_of(holder.private_copy())
            np.invert(_memory(self.clean, target), out=data, where=spans.mask(data.size))
            launch = with_start(launch, target, data)
        return launch

    def is_harmless(self, ranges: _Ranges) -> bool:
        try:
            run = replay(self.spoilt(ranges))
        except ReplayError:  # poison was used as an address or a count
            return False
        return all(np.array_equal(_memory(run, each), _memory(self.clean, each)) for each in targets_of(self.clean))

    @cached_property
    def read_addresses(self) -> Spans | None:
        """What the blocks load, leaving atomic operations aside. None if they cannot be watched."""
        setup = ReplayOptions(max_steps=limits.BLOCK_STEPS).set_up(self.launch)
        run = Run(setup, setup.executable(), None, is_apart=True)
        try:
            run.execute(lambda _: None)
        except CannotSplit:
            return None
        return run.reads()


def _harmless_part(trial: _Trial, written: _Ranges) -> _Ranges:
    """Each output whole if that does no harm, or else an allocation less the bytes that are read."""
    chosen: dict[Target, Spans] = {}
    for target, spans in written.items():
        if trial.is_harmless(chosen | {target: spans}):
            chosen[target] = spans
        elif target.kind == "alloc" and trial.read_addresses is not None:
            unread = spans.without(trial.read_addresses.shifted(-trial.launch.allocations[target.key].base))
            if trial.is_harmless(chosen | {target: unread}):
                chosen[target] = unread
    return chosen


def _memory(result: Result, target: Target) -> NDArray[np.uint8]:
    return bytes_of((result.buffers if target.kind == "alloc" else result.surfaces)[target.key])
