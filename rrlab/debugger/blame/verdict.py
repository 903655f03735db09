"""What `blame` found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status, Verdict
from rrlab.debugger.blame.view import Excerpt, side_html, suspect_html
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.names import SourceLine
from rrlab.display import Displayed, Summary, Table, notebook_output


class Stop(NamedTuple):
    """One thread before one step of a recorded block."""

    run: Debugger
    step: int
    thread: int

    def debugger(self) -> Debugger:
        return self.run.twin_at(self.step)

    def __str__(self) -> str:
        return f"block {self.debugger().block}, thread {self.thread}, step {self.step:,}"

    def html(self, role: str, suspect: str) -> str:
        return side_html(role, Excerpt.around(self.debugger()), str(self), f"{suspect}.debug_{role}()")


@dataclass(frozen=True, repr=False, eq=False)
class Suspect(Displayed):
    """One line of the port. `source` is None where the port has no line information; `line` is of its listing.

    - `kind`: "value", "constant", "rounding", "order", "address", "condition", "missing store", "stray store" or
      "race".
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

    @property
    def code(self) -> str:
        """The text of its source, or else its statement."""
        return (self.source and self.source.text) or self.statement

    def debug_port(self) -> Debugger:
        """A Debugger that is stopped before the suspect step."""
        return self.port_stop.debugger()

    def debug_original(self) -> Debugger | None:
        """One before the original's matching step, if it has one."""
        return self.original_stop.debugger() if self.original_stop else None

    def facts(self) -> list[tuple[str, object]]:
        facts: list[tuple[str, object]] = [
            ("port", f"{self.place}  {self.code}"),
            ("", self.port_stop),
        ]
        if original := self.debug_original():
            source = original.source
            code = source if source and source.text else f"line {original.line}  {original.statement}"
            facts += [("original", code), ("", self.original_stop)]
        if self.stage:
            facts.append(("stage", self.stage))
        first, *others = self.evidence or ("",)
        return [*facts, ("confirmed" if self.confirmed else "only ranked", first), *(("", each) for each in others)]

    def html(self, name: str) -> str:
        """`name` is how a user gets at it in Python."""
        sides, sentences = [self.port_stop.html("port", name)], list(self.evidence)
        if self.original_stop:
            sides.append(self.original_stop.html("original", name))
        else:
            sentences.append("No step of the original matches it.")
        if self.stage:
            sentences.append(f'The original is at the stage "{self.stage}" here.')
        return suspect_html(self.place, self.message, sentences, sides, confirmed=self.confirmed)

    def __str__(self) -> str:
        return f"{self.place} {self.message}"

    def describe(self) -> Summary:
        return Summary("Suspect", str(self), self.facts())

    def _repr_html_(self) -> str:
        return self.html("")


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
        facts = self._outputs()
        if self.suspects:
            first = self.suspects[0]
            facts += [] if str(first) in self.verdict else [("suspect", str(first))]
            facts += first.facts()
        rows = [(each.place, "yes" if each.confirmed else "no", each.message) for each in self.suspects[1:]]
        further = Table("Further suspects", ("line", "confirmed", "what"), rows)
        return Summary("Blame", self.verdict, facts, [further], self.notes)

    def _repr_html_(self) -> str:
        summary = Summary("Blame", self.verdict, self._outputs(), notes=self.notes).html()
        if not self.suspects:
            return summary
        rows = [
            (f".suspects[{rank}]", each.place, "yes" if each.confirmed else "no", each.message, each.code)
            for rank, each in enumerate(self.suspects[1:], 1)
        ]
        further = Table("Further suspects", ("to show it", "line", "confirmed", "what", "code"), rows)
        return summary + self.suspects[0].html(".suspects[0]") + (notebook_output("", further.html()) if rows else "")

    def _outputs(self) -> list[tuple[str, object]]:
        return [] if self.comparison is None else [("outputs", self.comparison.verdict)]
