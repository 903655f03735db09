"""How long a host thread runs between two looks at the world, and when it gives up on a block."""

import time

from rrlab.machine.program import Program

_SLICE_SECONDS = 0.02
_FIRST_BUDGET, _LEAST_BUDGET = 1 << 15, 1 << 6
_MOST_BUDGET, _MOST_OF_HEAVY = 1 << 19, 1 << 15  # a kernel may turn from its lightest rows to its heaviest at any time
_LONGEST_COUNTED = 5.0  # seconds of one slice; more is rrlab's own work, such as merging the write log


class Pace:
    """A row takes from a nanosecond to a millisecond, so the budget of rows follows the thread's processor time."""

    def __init__(self, program: Program, stalled: float = 0.0) -> None:
        is_heavy = any(form.operation.effects.is_heavy for form in program.forms)
        self._most = _MOST_OF_HEAVY if is_heavy else _MOST_BUDGET
        self.budget = _FIRST_BUDGET
        self.stalled = stalled  # seconds since a block finished
        self._last: float | None = None

    def note_slice(self, has_finished_a_block: bool) -> None:
        """Call it on the running thread whenever the scheduler has returned."""
        now = time.thread_time()
        seconds, self._last = now - (self._last or now), now
        self.stalled = 0.0 if has_finished_a_block else self.stalled + min(seconds, _LONGEST_COUNTED)
        if seconds > 4 * _SLICE_SECONDS:
            self.budget = max(int(self.budget * _SLICE_SECONDS / seconds), _LEAST_BUDGET)
        elif seconds < _SLICE_SECONDS:
            self.budget = min(2 * self.budget, self._most)
