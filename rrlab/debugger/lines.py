"""Move through a trace by lines of source."""

from bisect import bisect_right
from collections import Counter
from functools import cached_property

import numpy as np

from rrlab.debugger.names import SourceMap
from rrlab.debugger.trace import Indices, Trace
from rrlab.display import list_text
from rrlab.errors import Error, suggestion
from rrlab.machine.effects import Flags
from rrlab.machine.program import Origin, file_name

_Stack = tuple[tuple[str, int], ...]  # a file and a line, and then those of the calls that were inlined


class SourceLines:
    """A *place* is text such as "port.comp:19". A warp is on the line of a call until the callee has returned."""

    def __init__(self, trace: Trace, source_map: SourceMap) -> None:
        self._trace, self._source_map, self._listing = trace, source_map, trace.program.listing

    @cached_property
    def are_known(self) -> bool:
        return any(self._listing.source_lines(each) for each in self._trace.program.origins)

    def checked(self, place: str) -> str:
        """In its shortest form. Some code must come from it."""
        file, line = self._parsed(place)
        return f"{self.short_name(file)}:{line}"

    def statement_at(self, line: int) -> int:
        """The first line of the statement that a line of the listing is part of; or else that line."""
        index = bisect_right(self._statements, line, key=lambda origin: origin.line) - 1
        is_inside = index >= 0 and line <= self._listing.last_line(self._statements[index])
        return self._statements[index].line if is_inside else line

    def nearest_stop(self, line: int | str) -> int | str:
        """Where a breakpoint on a line, of the listing or of source, belongs: on its own statement, or on the next."""
        if isinstance(line, str):
            name, _, number = line.rpartition(":")
            later = [each for file in self._files_named(name) for each in self._lines[file] if each >= int(number)]
            return self.checked(f"{name}:{min(later, default=number)}")
        start = self.statement_at(line)
        if (found := next((each.line for each in self._statements if each.line >= start), None)) is None:
            raise Error(f"The kernel has no statement on line {line}, or after it.")
        return found

    def runs_in(self, file: str) -> Counter[int]:
        """By line of a source file, how many steps come from it or from what it calls."""
        runs: Counter[int] = Counter()
        for stack, count in zip(self._whole_stacks, np.bincount(self._rows).tolist(), strict=False):
            runs.update({line: count for name, line in stack if name == file})
        return runs

    def short_name(self, file: str) -> str:
        """Without its folders, unless only those tell it from another."""
        return file_name(file) if self._files_named(file_name(file)) == [file] else file

    def steps_on(self, place: str, thread: int | None = None) -> Indices:
        steps = self._located(thread)
        return steps[self._rows_on(place)[self._rows[steps]]]

    def arrivals(self, place: str, thread: int | None = None) -> Indices:
        """The steps with which a warp, or that thread, comes to a place from another."""
        rows, steps = self._rows_on(place), self._located(thread)
        steps = steps[self._depths[self._rows[steps]] <= self._depths[rows].max()]
        steps = steps[np.argsort(self._warps[steps], kind="stable")]
        is_on = rows[self._rows[steps]]
        stays = np.append(False, is_on[:-1] & (np.diff(self._warps[steps]) == 0))
        return np.sort(steps[is_on & ~stays])

    def following(self, step: int, over: bool, backwards: bool, among: Indices) -> int | None:
        """The step at which the same warp begins its next line, or began one last. When it has none, another warp's.

        `among` has the steps of its block.
        """
        self._require_lines()
        if not len(among):
            return None
        here, steps = min(step, among[-1]), self._located()
        steps, row = steps[np.isin(steps, among, kind="table")], self._rows[here]
        own = steps[self._warps[steps] == self._warps[here]]
        stacks = self._stacks
        if over and stacks[row]:
            own = own[self._depths[self._rows[own]] <= self._depths[row]]
            stacks = [each[-len(stacks[row]) :] for each in stacks]
        numbers: dict[_Stack, int] = {}
        lines = np.array([numbers.setdefault(each, len(numbers)) for each in stacks])[self._rows[own]]
        starts = own[np.diff(lines, prepend=-1) != 0]
        if backwards and not (starts < step).any() and (steps < step).any():
            return int(steps[steps < step][-1])
        others = steps[self._warps[steps] != self._warps[here]]
        found = starts[starts < step][::-1] if backwards else np.append(starts[starts > step], others[others > step])
        return int(found[0]) if len(found) else None

    def _located(self, thread: int | None = None) -> Indices:
        """The steps that come from some line."""
        steps = np.flatnonzero(np.array([bool(each) for each in self._stacks])[self._rows])
        return steps if thread is None else steps[self._trace.involves(self._trace.starts[steps + 1] - 1, thread)]

    def _rows_on(self, place: str) -> Flags:
        wanted = self._parsed(place)
        return np.array([wanted in each for each in self._whole_stacks])

    def _files_named(self, name: str) -> list[str]:
        """By the end of their paths, or else by their names alone."""
        ending = "/" + name.replace("\\", "/")
        ends_so = [file for file in self._lines if ("/" + file.replace("\\", "/")).endswith(ending)]
        by_name = [file for file in self._lines if file_name(file) == file_name(name)]
        return [name] if name in self._lines else ends_so or by_name

    def _parsed(self, place: str) -> tuple[str, int]:
        name, _, number = place.strip().rpartition(":")
        if not (name and number.strip().isdecimal()):
            raise Error(f'{place!r} is no line of source, such as "port.comp:19".')
        self._require_lines()
        files, line = self._files_named(name), int(number)
        if not files:
            names = dict.fromkeys(map(file_name, self._lines))
            raise Error(f"No code comes from {name}.{suggestion(name, names) or f' The files are {list_text(names)}.'}")
        if len(files) > 1:
            raise Error(f"{name} may be {list_text(files)}. Give more of its path.")
        if line not in (lines := self._lines[files[0]]):
            nearest = sorted(sorted(lines, key=lambda each: abs(each - line))[:2])
            raise Error(
                f"No code comes from {name}:{line}. The nearest lines with some: {list_text(map(str, nearest))}."
            )
        return files[0], line

    def _require_lines(self) -> None:
        if not self.are_known:
            raise Error(f"{self._listing.name} names no lines of source. {self._listing.conventions.advice_for_lines}")

    def _shown_stack(self, origin: Origin, stack: _Stack) -> _Stack:
        shown = self._source_map.line_of(origin) if stack else None
        return stack[stack.index(shown[:2]) :] if shown else ()

    @cached_property
    def _statements(self) -> list[Origin]:
        """The last one of each line, in order."""
        by_line = {each.line: each for each in self._trace.program.origins}
        return [by_line[line] for line in sorted(by_line)]

    @cached_property
    def _whole_stacks(self) -> list[_Stack]:
        """By row."""
        steps, listing = self._trace.program.steps, self._listing
        return [tuple(listing.source_lines(each.origin)) if each.role.is_the_users else () for each in steps]

    @cached_property
    def _stacks(self) -> list[_Stack]:
        """By row, without the lines of libraries."""
        pairs = zip(self._trace.program.steps, self._whole_stacks, strict=True)
        return [self._shown_stack(step.origin, stack) for step, stack in pairs]

    @cached_property
    def _depths(self) -> Indices:
        return np.array([self._listing.call_depth(each.origin) for each in self._trace.program.steps])

    @cached_property
    def _lines(self) -> dict[str, set[int]]:
        """By file, those that have code."""
        lines: dict[str, set[int]] = {}
        for file, line in sorted({place for stack in set(self._whole_stacks) for place in stack if place[1]}):
            lines.setdefault(file, set()).add(line)
        return lines

    @cached_property
    def _rows(self) -> Indices:
        """By step, as `_warps` is."""
        return self._trace.entries["row"][self._trace.starts[:-1]].astype(np.int64)

    @cached_property
    def _warps(self) -> Indices:
        return self._trace.entries["warp"][self._trace.starts[:-1]].astype(np.int64)
