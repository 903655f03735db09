"""What the checks find, grouped by cause."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, overload

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.verdict import Status, Verdict
from rrlab.debugger.names import SourceLine
from rrlab.display import Summary, Table, count_text
from rrlab.model.memory import Dim3

Severity = Literal["error", "warning", "note"]
_RANKS: tuple[Severity, ...] = ("error", "warning", "note")
_LISTED_OUTPUTS = 3
_LISTED_LINES = 6
_SHOWN_IN_FULL = 12


@dataclass(frozen=True)
class Finding:
    """All that one cause brings about. `block`, `thread` (linear), `step` and `message` tell of the first.

    - `count`: how often a thread met it, in all checked blocks.
    - `reaches`: the outputs, branches and addresses that an undefined value gets to, in that block.
    - `other_line`: of the earlier access in a race, or of the statement by which threads missed a barrier.
      `other_statement` and `other_source` go with it.
    - `further_lines`: of other statements that have the same cause.
    """

    kind: str
    severity: Severity
    line: int
    statement: str
    block: Dim3
    thread: int
    step: int
    message: str
    source: SourceLine | None
    count: int = 1
    reaches: tuple[str, ...] = ()
    other_line: int | None = None
    other_statement: str | None = None
    other_source: SourceLine | None = None
    further_lines: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return f"{self.severity}: " + "\n  ".join(self.lines())

    def lines(self) -> list[str]:
        source = [f"From {self.source}"] if self.source else []
        of = " of the listing" if self.source else ""
        other = [f"With line {self.other_line}{of}: {self.other_statement}"] if self.other_statement else []
        other += [f"From {self.other_source}"] if self.other_source else []
        if self.further_lines:
            listed, more = self.further_lines[:_LISTED_LINES], len(self.further_lines) - _LISTED_LINES
            numbers = ", ".join(map(str, listed)) + (f" and {more:,} more" if more > 0 else "")
            other.append(f"Also on lines {numbers}{of}")
        return [f"{self.kind} on line {self.line}{of}: {self.statement}", *source, *other, self.story(), self.when()]

    def where(self) -> str:
        """In a table there is room for one text, and the user's own comes first."""
        if self.source and self.source.text:
            return f"line {self.line}, from {self.source}"
        return f"line {self.line}: {self.statement}" + (f", from {self.source}" if self.source else "")

    def when(self) -> str:
        return f"{count_text(self.count, 'time')}, first in block {self.block}, thread {self.thread}, step {self.step}"

    def story(self) -> str:
        if not self.reaches:
            return self.message + (" It reaches no output." if self.severity == "note" else "")
        more = len(self.reaches) - _LISTED_OUTPUTS
        listed = "; ".join(self.reaches[:_LISTED_OUTPUTS]) + (f"; and {more:,} more" if more > 0 else "")
        return f"{self.message} It reaches {listed}."


class FindingLog:
    """Gathers the findings of several blocks, and what could not be judged."""

    def __init__(self) -> None:
        self._findings: dict[Hashable, Finding] = {}
        self.notes: dict[str, None] = {}
        self.gaps: list[str] = []  # why a part of what was asked for is not checked

    def add(self, finding: Finding, cause: Hashable = None) -> None:
        """Those of one kind and cause are one. By default that is a line of source, which may be unrolled."""
        own = finding.source or (finding.line, finding.statement)
        key = finding.kind, cause or (own, finding.other_source or finding.other_line)
        if known := self._findings.get(key):
            first = min(known, finding, key=_rank)
            lines = {line for each in (known, finding) for line in (each.line, *each.further_lines)}
            further = tuple(sorted(lines - {first.line, first.other_line}))
            finding = replace(first, count=known.count + finding.count, further_lines=further)
        self._findings[key] = finding

    def note(self, text: str) -> None:
        self.notes[text] = None

    def ranked(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda finding: (_rank(finding), finding.line))


class Findings(Verdict, Sequence[Finding]):
    """The findings of `rrlab.check`, the gravest first. Like any sequence, it is true if it has some.

    It failed if a finding is an error. Otherwise it passed only if every block was checked to its end.
    """

    def __init__(self, kernel: str, grid: Dim3, blocks: NDArray[np.int64], log: FindingLog) -> None:
        self._kernel, self._findings = kernel, log.ranked()
        self._grid, self._numbers = grid, blocks
        self._notes, self._gaps = tuple(log.notes), tuple(dict.fromkeys(log.gaps))

    @cached_property
    def blocks(self) -> tuple[Dim3, ...]:
        """Those that were checked."""
        x, y, z = (each.tolist() for each in np.unravel_index(self._numbers, self._grid, order="F"))
        return tuple(zip(x, y, z, strict=True))

    @property
    def status(self) -> Status:
        if any(finding.severity == "error" for finding in self):
            return Status.FAILED
        return Status.UNJUDGED if self._gaps else Status.PASSED

    @property
    def verdict(self) -> str:
        counts = {rank: sum(finding.severity == rank for finding in self) for rank in _RANKS}
        found = ", ".join(count_text(count, rank) for rank, count in counts.items() if count)
        counted = f"{found or 'nothing found'} in {count_text(len(self._numbers), 'block')}"
        if not self._gaps:
            return counted
        gap = self._gaps[0] + (f" (and {len(self._gaps) - 1:,} more)" if len(self._gaps) > 1 else "")
        return f"{counted}; {gap}" if self.status is Status.FAILED else f"{Status.UNJUDGED}: {gap}"

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> list[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | list[Finding]:
        return self._findings[index]

    def __len__(self) -> int:
        return len(self._findings)

    def __bool__(self) -> bool:
        return bool(self._findings)

    def describe(self) -> Summary:
        facts = []
        for finding in self[:_SHOWN_IN_FULL]:
            title, *details = finding.lines()
            facts += [(str(finding.severity), title), *(("", detail) for detail in details)]
        rows = [
            (f"{each.severity}: {each.kind}", each.where(), f"{each.story()} {each.when()}.")
            for each in self[_SHOWN_IN_FULL:]
        ]
        table = Table("Further findings", ("kind", "where", "what happens"), rows)
        return Summary("Findings", f"{self._kernel}: {self.verdict}", facts, [table], self.notes)


def _rank(finding: Finding) -> int:
    return _RANKS.index(finding.severity)
