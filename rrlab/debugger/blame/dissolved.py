"""Lines of source that have no step, and the lines that they went into.

A compiler leaves nothing of the head of a loop that it unrolls, of a constant's definition or of a plain copy, and a
barrier that is missing never had a step. Such lines are known by their numbers, and by their text if that is at hand.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rrlab.debugger.blame.leads import Leads
from rrlab.debugger.blame.repairs import Repair
from rrlab.debugger.names import SourceLine
from rrlab.machine.program import Step

_LONGEST_BODY = 12  # lines of an unrolled loop
_LEAST_COPIED = 0.7  # of the steps of a line in one
_LOOP = re.compile(r"\b(for|while)\b")
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
_CONSTANT = re.compile(r"(#\s*define|(static )?const).*\b\d")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)|(\w+)(?:\[\w*\])?\s*[-+*/|&^]?=(?!=)")
_NOTHING = re.compile(r"(//.*|/\*.*)?")
_NO_STATEMENT = re.compile(r"(\W|else)*(//.*)?|/\*.*|#.*|.*\)\s*\{")


class Dissolved(NamedTuple):
    """`kind` is "barrier", "loop", "definition", "call" or "neighbour". The `host` has steps, and follows `text`."""

    kind: str
    line: SourceLine
    host: SourceLine
    text: str
    barrier: Repair | None = None


class DissolvedLines:
    def __init__(self, leads: Leads) -> None:
        self._player, self._lines = leads.player, leads.lines
        self._rows: dict[tuple[str, int], list[int]] = defaultdict(list)
        for row, line in enumerate(leads.lines):
            if isinstance(line, SourceLine) and leads.can_be_suspect(row):
                self._rows[line.file, line.line].append(row)

    def in_line(self, host: SourceLine, repair: Repair | None) -> Iterator[Dissolved]:
        """`repair` is the host's, which may concern only one of the calls that it was inlined at."""
        steps = repair.steps if repair else [self._player.program.steps[row] for row in self._rows[host[:2]]]
        if len(calls := self._calls(host, steps)) == 1:
            yield Dissolved("call", calls[0], host, "passes its arguments to")
        if head := self._loop_head(host):
            yield Dissolved("loop", head, host, "seems to be the head of an unrolled loop around")
        for name, line in self._definitions(host):
            yield Dissolved("definition", line, host, f"sets {name} for")
        for number in (host.line - 1, host.line + 1):
            if (beside := self._without_steps(host, number)) and not self._reads(beside, _NO_STATEMENT):
                yield Dissolved("neighbour", beside, host, "may have been merged into")

    def for_barrier(self, barrier: Repair, race: SourceLine) -> Dissolved | None:
        """The line between two statements where a barrier heals, if there is a free one; or else the second."""
        before, after = self._lines[barrier.row - 1], self._lines[barrier.row]
        if not (isinstance(before, SourceLine) and isinstance(after, SourceLine)):
            return None
        is_forward = before.file == after.file and before.line < after.line
        numbers = range(after.line - 1, before.line, -1) if is_forward else (before.line + 1, before.line + 2)
        for number in numbers:
            if (free := self._without_steps(before, number)) and self._reads(free, _NOTHING) is not False:
                return Dissolved("barrier", free, race, "needs a barrier", barrier)
        return Dissolved("barrier", after, race, "needs a barrier before it", barrier)

    def _calls(self, host: SourceLine, steps: Iterable[Step]) -> list[SourceLine]:
        """The lines from which some steps of a line were inlined."""
        stacks = (list(self._player.program.listing.source_lines(step.origin)) for step in steps)
        pairs = (pair for stack in stacks for pair in itertools.pairwise(stack))
        callers = dict.fromkeys(outer for inner, outer in pairs if inner == host[:2] != outer)
        return [self._line(*each) for each in callers]

    def _line(self, file: str, number: int) -> SourceLine:
        return SourceLine(file, number, self._player.source_map.text_of(file).get(number, "").strip() or None)

    def _without_steps(self, near: SourceLine, number: int) -> SourceLine | None:
        if number < 1 or (near.file, number) in self._rows:
            return None
        return self._line(near.file, number)

    def _reads(self, line: SourceLine, pattern: re.Pattern[str]) -> bool | None:
        """None if the text of its file is not known."""
        return bool(pattern.fullmatch(line.text or "")) if self._player.source_map.text_of(line.file) else None

    def _loop_head(self, host: SourceLine) -> SourceLine | None:
        """The first line without steps above the lines that are there in several copies."""
        for number in range(host.line, host.line - _LONGEST_BODY, -1):
            if free := self._without_steps(host, number):
                if host.text is None or (_LOOP.search(free.text or "") and self._encloses(free, host)):
                    return free
            elif not self._is_copied(self._rows.get((host.file, number), [])):
                break
        return None

    def _encloses(self, head: SourceLine, line: SourceLine) -> bool:
        """Going by how they are indented."""
        texts = self._player.source_map.text_of(line.file)
        lines = (texts.get(number, "").expandtabs() for number in range(head.line, line.line + 1))
        first, *inner = (len(each) - len(each.lstrip()) for each in lines if each.strip(" {}"))
        return all(each > first for each in inner)

    def _is_copied(self, rows: list[int]) -> bool:
        """Other than by being called from several places."""
        program = self._player.program
        steps = (program.steps[row] for row in rows)
        counts = Counter((step.form or step.kind, *program.listing.source_lines(step.origin)) for step in steps)
        return sum(count for count in counts.values() if count > 2) > _LEAST_COPIED * len(rows)

    def _definitions(self, host: SourceLine) -> Iterator[tuple[str, SourceLine]]:
        """For each name on a line, the last line that sets it without a step: in its function, or for the file."""
        names, texts = set(_NAME.findall(host.text or "")), self._player.source_map.text_of(host.file)
        is_in_function = True
        for number in range(host.line, 0, -1) if names else ():
            text = texts.get(number, "")
            is_in_function &= not text[:1].isidentifier()
            found = {macro or variable for macro, variable in _DEFINITION.findall(text)} & names
            is_visible = not _LOOP.search(text) if is_in_function else _CONSTANT.match(text)
            if found and is_visible and (free := self._without_steps(host, number)):
                names -= found
                yield min(found), free
