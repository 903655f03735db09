"""A position in a recorded block: what lies beneath a Debugger, for the rest of rrlab to read."""

from collections.abc import Callable
from numbers import Integral

from rrlab.debugger.breakpoints import Breakpoints
from rrlab.debugger.player import Player
from rrlab.debugger.trace import Indices
from rrlab.errors import Error
from rrlab.machine.program import Origin
from rrlab.machine.state import ALL_LANES


class Cursor:
    """It stands before `step`. At the end, `entries` and what follows from them are those of the last step."""

    def __init__(self, player: Player) -> None:
        self.player, self.trace, self.step = player, player.trace, 0
        self.steps = len(self.trace.starts) - 1
        self.breakpoints = Breakpoints()
        self.listeners: list[Callable[[], object]] = []  # called after each move

    @property
    def time(self) -> int:
        return int(self.trace.starts[self.step])

    @property
    def entries(self) -> range:
        return self.trace.entries_of_step(min(self.step, self.steps - 1))

    @property
    def origin(self) -> Origin:
        return self.trace.step_of(self.entries[0]).origin

    @property
    def mask(self) -> int:
        return int(self.trace.entries["active"][self.entries[-1]])

    @property
    def is_whole_warp(self) -> bool:
        return self.mask == ALL_LANES

    def goto(self, step: int) -> None:
        if not isinstance(step, Integral) or not -self.steps <= step <= self.steps:
            raise Error(f"There is no step {step!r}: the block has {self.steps:,}.")
        self.step = int(step + self.steps if step < 0 else step)
        for listener in list(self.listeners):
            listener()

    def search(
        self, steps: Indices, holds: Callable[[], object], *, backwards: bool = False, including_this: bool = False
    ) -> bool:
        """Go to the next of `steps` at which something holds, or stay. Listeners hear only of where it ends."""
        start, found = self.step, None
        ahead = steps[steps < start][::-1] if backwards else steps[steps > start - including_this]
        try:
            for self.step in ahead.tolist():
                if holds():
                    found = self.step
                    break
        finally:
            self.step = start
        if found is not None:
            self.goto(found)
        return found is not None
