"""What `blame` found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status, Verdict
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.names import SourceLine
from rrlab.display import Displayed, Summary, Table

_SHOWN_IN_FULL = 3


class Stop(NamedTuple):
    """One thread before one step of a recorded block."""

    run: Debugger
    step: int
    thread: int

    def debugger(self) -> Debugger:
        return self.run.twin_at(self.step)

    def __str__(self) -> str:
        return f"block {self.run.block}, thread {self.thread}, step {self.step:,}"


@dataclass(frozen=True, repr=False, eq=False)
class Suspect(Displayed):
    """One line of the port. `source` is None where the port has no line information; `line` is of its listing.

    - `kind`: "value", "constant", "rounding", "order", "address", "condition", "missing store", "stray store" or "race".
    - `confirmed`: the output healed when the original's values were put in here, or when the line was edited.
    - `evidence`: what was seen and tried, in sentences.
    - `element`: the wrong element that was followed to here.
    - `stage`: of a K or M layer, the reference's stage that the original computes at the matching step.
    """

    source: SourceLine | None
    line: int
    statement: str
    kind: str
    message: str
    confirmed: bool
    evidence: tuple[str, ...]
    element: str | None
    stage: str | None
    port_stop: Stop = field(compare=False)
    original_stop: Stop | None = field(compare=False)

    @property
    def place(self) -> str:
        """Such as "port.comp:23"."""
        return (
            self.source.place if self.source else f"{self.port_stop.run.cursor.player.program.listing.name}:{self.line}"
        )

    @property
    def thread(self) -> int:
        """The port's thread that shows it."""
        return self.port_stop.thread

    @property
    def original_thread(self) -> int | None:
        return self.original_stop.thread if self.original_stop else None

    def debug_port(self) -> Debugger:
        """A Debugger that is stopped before the suspect step."""
        return self.port_stop.debugger()

    def debug_original(self) -> Debugger | None:
        """One before the original's matching step, if it has one."""
        return self.original_stop.debugger() if self.original_stop else None

    def facts(self) -> list[tuple[str, object]]:
        original = self.debug_original()
        return [
            ("", self.source.text if self.source and self.source.text else self.statement),
            ("confirmed" if self.confirmed else "only ranked", " ".join(self.evidence)),
            *([("stage", self.stage)] if self.stage else []),
            ("port", self.port_stop),
            *([("original", f"{self.original_stop}: {original.source or original.statement}")] if original else []),
        ]

    def __str__(self) -> str:
        return f"{self.place} {self.message}"

    def describe(self) -> Summary:
        return Summary("Suspect", str(self), self.facts())


class Blame(Verdict):
    """It passed if the port gives the original's output on the CPU, and was not seen to be wrong on a device.

    - `suspects`: the likeliest first, one for each line of the port. A port that passed has none.
    - `comparison`: of the two replays; None if the port did not run to its end.
    """

    def __init__(
        self,
        status: Status,
        verdict: str,
        suspects: Sequence[Suspect],
        comparison: Comparison | None,
        notes: Sequence[str],
    ) -> None:
        self._status, self._verdict, self._notes = status, verdict, tuple(dict.fromkeys(notes))
        self.suspects, self.comparison = list(suspects), comparison

    @property
    def status(self) -> Status:
        return self._status

    @property
    def verdict(self) -> str:
        return self._verdict

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    def summary(self) -> dict[str, Any]:
        """Plain data for JSON. It has no source text."""
        names = ("place", "line", "kind", "message", "confirmed", "evidence", "element", "stage")
        suspects = [{name: getattr(each, name) for name in names} for each in self.suspects]
        return {
            "status": self.status.value,
            "passed": self.passed,
            "verdict": self.verdict,
            "suspects": suspects,
            "notes": self.notes,
        }

    def describe(self) -> Summary:
        facts: list[tuple[str, object]] = [("outputs", self.comparison.verdict)] if self.comparison is not None else []
        for number, suspect in enumerate(self.suspects[:_SHOWN_IN_FULL], 1):
            facts += [(f"suspect {number}", str(suspect)), *suspect.facts()]
        rows = [
            (each.place, "yes" if each.confirmed else "no", each.message) for each in self.suspects[_SHOWN_IN_FULL:]
        ]
        return Summary(
            "Blame", self.verdict, facts, [Table("Further suspects", ("line", "confirmed", "what"), rows)], self.notes
        )
