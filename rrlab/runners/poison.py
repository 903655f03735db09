"""Spoil the start values of what a kernel only writes, so that the last frame cannot stand in for a missing store.

Whatever is spoilt is proved harmless: the PTX must still leave the very same memory.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.comparison.pair import Target
from rrlab.comparison.pairing import targets_of, written_by
from rrlab.comparison.spans import Spans
from rrlab.display import count_text
from rrlab.errors import ReplayError
from rrlab.languages.replaying import ReplayOptions, replay
from rrlab.machine import limits
from rrlab.machine.runtime.reads import CannotSplit
from rrlab.machine.runtime.workers import Run
from rrlab.runners.resources import bytes_after, bytes_before, with_start

_Ranges = Mapping[Target, Spans]


def poisoned(launch: Launch) -> tuple[Launch, list[str]]:
    """The launch with the complement of its final value in each byte that is only written, and notes."""
    poisoner = _Poisoner(launch)
    written = {
        target: spans
        for target in targets_of(poisoner.clean)
        if (spans := written_by(poisoner.clean, target)) and spans.size
    }
    chosen = written if poisoner.is_harmless(written) else _harmless_part(poisoner, written)
    notes = []
    for target, spans in written.items():
        size = chosen[target].size if target in chosen else 0
        reason = "" if size == spans.size else " The kernel may read the rest, where a missing store can hide."
        notes.append(f"Poisoned {size:,} of the {count_text(spans.size, 'byte')} written in {target}.{reason}")
    return poisoner.spoilt(chosen), notes


class _Poisoner:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.clean = launch, replay(launch)

    def spoilt(self, ranges: _Ranges) -> Launch:
        launch = self.launch
        for target, spans in ranges.items():
            data = np.array(bytes_before(launch, target))
            np.invert(bytes_after(self.clean, target), out=data, where=spans.mask(data.size))
            launch = with_start(launch, target, data)
        return launch

    def is_harmless(self, ranges: _Ranges) -> bool:
        try:
            run = replay(self.spoilt(ranges))
        except ReplayError:  # poison was used as an address or a count
            return False
        return all(
            np.array_equal(bytes_after(run, each), bytes_after(self.clean, each)) for each in targets_of(self.clean)
        )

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


def _harmless_part(poisoner: _Poisoner, written: _Ranges) -> _Ranges:
    """Each output whole if that does no harm, or else an allocation less the bytes that are read."""
    chosen: dict[Target, Spans] = {}
    for target, spans in written.items():
        if poisoner.is_harmless(chosen | {target: spans}):
            chosen[target] = spans
        elif target.kind == "alloc" and poisoner.read_addresses is not None:
            unread = spans.without(poisoner.read_addresses.shifted(-poisoner.launch.allocations[target.key].base))
            if poisoner.is_harmless(chosen | {target: unread}):
                chosen[target] = unread
    return chosen
