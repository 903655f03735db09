"""`compare_probes`: a port's dump against what the PTX gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.files import PathLike
from rrlab.debugger.cells import Held, value_of
from rrlab.debugger.debugger import Debugger, cursor_of
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.probes.files import read_dump, read_probes
from rrlab.debugger.probes.lines import Lines, Reading
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.interpreter.compiler.bind import width_of

Probes: TypeAlias = Sequence[Sequence[int | str]]


@dataclass(frozen=True)
class ProbeDifference:
    """The earliest difference at one probe, which `threads` have. `expected` and `actual` are the whole words."""

    probe: int  # its index
    line: int
    register: str
    statement: str
    thread: int
    step: int | None  # None if the thread never gets to the line
    expected: int
    actual: int
    threads: int


def compare_probes(
    debugger: Debugger | Explanation, probes: Probes | PathLike, dump: PathLike | bytes | ArrayLike
) -> "ProbeComparison":
    """Compare a port's dump with what the PTX gives in the block of a Debugger or an Explanation.

    - `probes`: a list of [line, register], or the path of a sidecar whose JSON has one as "probes".
    - `dump`: u32 [probe][thread], as a file, bytes or an array.
    """
    debugger = debugger.debugger if isinstance(debugger, Explanation) else debugger
    if not isinstance(debugger, Debugger):
        raise Error(f"compare_probes takes a debugger or an Explanation, not a {type(debugger).__name__}.")
    listed = read_probes(probes)
    return ProbeComparison(debugger, listed, read_dump(dump, len(listed), debugger.threads))


class ProbeComparison:
    """`differences` has one for each probe that differs, in the order in which the block made the values."""

    def __init__(self, debugger: Debugger, probes: list[tuple[int, str]], words: NDArray[np.uint32]) -> None:
        self._debugger, self._player = debugger, cursor_of(debugger).player
        self._probes, self._words, self._lines = probes, words, Lines(self._player)
        self._readings = [self._lines.read(*probe) for probe in probes]
        found = filter(None, map(self._difference, range(len(probes))))
        self.differences = tuple(sorted(found, key=lambda each: debugger.steps if each.step is None else each.step))

    @property
    def first(self) -> ProbeDifference | None:
        return self.differences[0] if self.differences else None

    @property
    def data(self) -> xr.Dataset:
        """The expected and actual words, over probe and thread."""
        lines, registers = zip(*self._probes, strict=True)
        words = {"expected": np.array([reading.bits for reading in self._readings]), "actual": self._words}
        coordinates = {"line": ("probe", list(lines)), "register": ("probe", list(registers))}
        return xr.Dataset({name: (("probe", "thread"), each) for name, each in words.items()}, coordinates)

    def why(self) -> Explanation:
        """The values behind the first difference, from which to propose the next probes."""
        if (first := self.first) is None or first.step is None:
            raise Error("No probe differs in a thread that runs its line, so there is nothing to explain.")
        register, element, times, _ = self._readings[first.probe]
        cell = Held(int(times[first.thread]), first.thread, register, self._low_bit(first), element)
        return Explanation(self._debugger, self._player, cell)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _difference(self, number: int) -> ProbeDifference | None:
        (line, name), reading, trace = self._probes[number], self._readings[number], self._player.trace
        width, words = width_of(reading.register), self._words[number]
        actual = words != 0 if width == 1 else words & (1 << min(width, 32)) - 1
        differs = actual != reading.bits
        if differs.any():  # a port may skip a probe together with a statement whose guard is false
            differs &= actual != self._lines.read(line, name, "active").bits
        times = np.where(reading.times > 0, reading.times, len(trace) + 1)
        threads = [
            int(thread)
            for thread in np.flatnonzero(differs)
            if not reading.times[thread] or self._is_defined(reading, int(thread))
        ]
        if not threads:
            return None
        thread = min(threads, key=times.__getitem__)
        step = trace.step_number(times[thread] - 1) if reading.times[thread] else None
        bits = int(reading.bits[thread]), int(words[thread])
        return ProbeDifference(number, line, name, self._lines.text(line), thread, step, *bits, len(threads))

    def _is_defined(self, reading: Reading, thread: int) -> bool:
        trace = self._player.trace
        is_special = reading.register in trace.program.lowered.machine.values()
        return is_special or trace.last_write(reading.register, thread, int(reading.times[thread])) is not None

    def _low_bit(self, difference: ProbeDifference) -> int:
        register, element, *_ = self._readings[difference.probe]
        unlike = difference.expected ^ difference.actual
        lowest = min((unlike & -unlike).bit_length(), width_of(register)) - 1
        return lowest - lowest % element.bits

    def _row(self, difference: ProbeDifference) -> tuple[object, ...]:
        element, bit = self._readings[difference.probe].format, self._low_bit(difference)
        shown = (
            f"{value_of(word >> bit & (1 << element.bits) - 1, element):.10g} ({word:#010x})"
            for word in (difference.expected, difference.actual)
        )
        return difference.line, difference.register, difference.threads, difference.thread, *shown

    def _summary(self) -> Summary:
        title = f"{len(self.differences):,} of {count_text(len(self._probes), 'probe')} differ"
        facts: list[tuple[str, object]] = [("block", self._debugger.block)]
        notes = [self._debugger.error] if self._debugger.error else []
        if first := self.first:
            when = "which never gets there" if first.step is None else f"step {first.step:,}"
            facts += [
                ("first", f"{first.register} in thread {first.thread}, {when}"),
                (f"line {first.line}", first.statement),
            ]
            if not self._words.any():
                notes.append("The dump is all zeros. Check that the port wrote it, and for this block.")
        columns = ("line", "register", "threads", "first", "expected", "actual")
        table = Table("Differences, earliest first", columns, [self._row(each) for each in self.differences])
        return Summary("ProbeComparison", title, facts, [table], notes)
