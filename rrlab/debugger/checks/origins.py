"""The statements that read something undefined, and what each of them reaches."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.history import Event, History
from rrlab.debugger.checks.spread import Marks
from rrlab.machine.state import LANES

REGISTER, SHARED = "undefined register", "unwritten shared memory"


@dataclass
class _Origin:
    mark: int
    event: Event  # the first, with its first thread
    thread: int
    subjects: list[str] = field(default_factory=list)  # what that thread reads: registers, or a place
    count: int = 0
    counted: int = -1  # the last entry in the count
    outputs: list[str] = field(default_factory=list)
    decisions: dict[str, None] = field(default_factory=dict)


class Origins:
    def __init__(self) -> None:
        self._found: dict[tuple[int, str], _Origin] = {}  # by row and kind

    def __iter__(self) -> Iterator[_Origin]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def add(self, event: Event, kind: str, lanes: NDArray[np.intp], subject: str) -> int:
        """Note that some lanes read something undefined, and return its mark."""
        fresh = _Origin(1 << len(self._found), event, event.warp * LANES + int(lanes[0]))
        origin = self._found.setdefault((event.row, kind), fresh)
        is_further_register = kind == REGISTER and origin.event is event and origin.thread == fresh.thread
        if origin is fresh or (is_further_register and subject not in origin.subjects):
            origin.subjects.append(subject)
        if origin.counted != event.entry:
            origin.count, origin.counted = origin.count + len(lanes), event.entry
        return origin.mark

    def decide(self, event: Event, marks: Marks, what: str) -> None:
        for origin in self._among(marks):
            origin.decisions[f"{what} on line {event.step.origin.line}"] = None

    def reach_surface(self, event: Event, marks: Marks) -> None:
        output = f"a surface, stored on line {event.step.origin.line}"
        for origin in self._among(marks):
            if output not in origin.outputs:
                origin.outputs.append(output)

    def report(self, history: History) -> None:
        for (_, kind), origin in self._found.items():
            who = "the thread has not" if kind == REGISTER else "no thread has"
            history.report(
                kind,
                "error" if origin.outputs else "warning" if origin.decisions else "note",
                origin.event,
                origin.thread,
                f"It reads {', '.join(origin.subjects)}, which {who} written.",
                count=origin.count,
                reaches=(*origin.outputs, *origin.decisions),
            )

    def _among(self, marks: Marks) -> list[_Origin]:
        mark = int(np.bitwise_or.reduce(marks, axis=None, initial=0))
        return [origin for origin in self if mark & origin.mark] if mark else []
