"""`compare_probes`: a port's dump against what the original gives."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.documents import without_repeats
from rrlab.comparison.verdict import Status, TruthyVerdict
from rrlab.debugger.cells import Held, value_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.probes.provenance import doubt_about
from rrlab.debugger.probes.readings import Lines, Reading
from rrlab.display import Summary, Table, count_text, list_text
from rrlab.errors import Error
from rrlab.files import PathLike
from rrlab.text import decode_text

Probes: TypeAlias = Sequence[Sequence[int | str]]


def read_probes(probes: Any) -> list[tuple[int, str]]:
    if isinstance(probes, str | os.PathLike):
        try:
            probes = json.loads(decode_text(_read(probes)), object_pairs_hook=without_repeats)["probes"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Error(f'{probes} is not JSON with a list called "probes", and no key given twice.') from None
    if not isinstance(probes, Sequence) or not probes:
        raise Error('probes takes a list of at least one [line, register], such as [[1234, "%r17"]].')
    for probe in probes:
        is_pair = isinstance(probe, Sequence) and len(probe) == 2
        if not (is_pair and isinstance(probe[0], Integral) and isinstance(probe[1], str)):
            raise Error(f'A probe is a [line, register], such as [1234, "%r17"], not {probe!r}.')
    return [(int(line), name) for line, name in probes]


def read_dump(dump: Any, probes: int, threads: int) -> NDArray[np.uint32]:
    size = 4 * probes * threads
    if isinstance(dump, str | os.PathLike):
        dump = _read(dump)
    if isinstance(dump, bytes | bytearray | memoryview):
        dump = np.frombuffer(dump, np.uint8)
    try:
        array = np.ascontiguousarray(dump, None if hasattr(dump, "dtype") else np.uint32)
    except (ValueError, TypeError, OverflowError):
        raise Error("A dump is a file, bytes, or an array of 32-bit words.") from None
    if array.dtype.kind not in "uif" or array.nbytes != size or array.shape[:-1] not in ((), (probes,)):
        other, rest = divmod(array.nbytes, 4 * probes)
        fits_other = array.itemsize in (1, 4) and not rest and other not in (0, threads)
        raise Error(
            f"The dump has {array.nbytes:,} bytes, as {array.dtype} {list(array.shape)}, but u32 "
            f"[{count_text(probes, 'probe')}][{count_text(threads, 'thread')}] takes {size:,}."
            + (f" That would fit a block of {other:,}: the port needs the PTX's block size." if fits_other else "")
        )
    return array.astype(array.dtype.newbyteorder("<")).reshape(probes, -1).view(np.uint32)


def _read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None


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
    debugger: Debugger | Explanation[Debugger], probes: Probes | PathLike, dump: PathLike | bytes | ArrayLike
) -> "ProbeComparison":
    """Compare a port's dump with what the PTX gives in the block of a Debugger or an Explanation.

    - `probes`: a list of [line, register], or the path of a sidecar whose JSON has one as "probes".
    - `dump`: u32 [probe][thread], as a file, bytes or an array. One that is plainly of another block is refused.
    """
    debugger = debugger.debugger if isinstance(debugger, Explanation) else debugger
    if not isinstance(debugger, Debugger):
        raise Error(f"compare_probes takes a debugger or an Explanation, not a {type(debugger).__name__}.")
    listed = read_probes(probes)
    return ProbeComparison(debugger, listed, read_dump(dump, len(listed), debugger.threads))


class ProbeComparison(TruthyVerdict):
    """`differences` has one for each probe that differs, in the order in which the block made the values.

    They point at a fault only if it failed. It could not judge if the dump may be of another block, if the block does
    not run to its end, or if nothing else differs but a probe was never reached or never dumped.
    """

    def __init__(self, debugger: Debugger, probes: list[tuple[int, str]], words: NDArray[np.uint32]) -> None:
        self._debugger, self._player = debugger, debugger.cursor.player
        self._probes, self._words, self._lines = probes, words, Lines(self._player, debugger.cursor.rank)
        self._readings = [self._lines.read(*probe) for probe in probes]
        found = filter(None, map(self._difference, range(len(probes))))
        ordered = sorted(found, key=lambda each: debugger.steps if each.step is None else each.step)
        undumped = self._undumped(ordered)
        self._proven = [each for each in ordered if each not in undumped]
        self.differences = (*self._proven, *undumped)
        self._gaps, self._doubt = self._find_gaps(undumped), self._find_doubt()

    @property
    def status(self) -> Status:
        if self._doubt:
            return Status.UNJUDGED
        if self._proven:
            return Status.FAILED
        return Status.UNJUDGED if self._gaps else Status.PASSED

    @property
    def verdict(self) -> str:
        if self.status is Status.UNJUDGED:
            return f"{Status.UNJUDGED}: {self._doubt or '; '.join(self._gaps)}"
        return "; ".join([f"{len(self._proven):,} of {count_text(len(self._probes), 'probe')} differ", *self._gaps])

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [self._debugger.error] if self._debugger.error else []
        if self.status is Status.FAILED and not self._words[self._proven[0].probe].any():
            notes.append("The first probe that differs holds only zeros. If the port did not dump it, take the next.")
        if self.status is Status.UNJUDGED and self.differences:
            notes.append("Until that is settled, a probe that differs is no sign that its line is wrong.")
        return tuple(notes)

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

    def why(self) -> Explanation[Debugger]:
        """The values behind the first difference, from which to propose the next probes."""
        if (first := self.first) is None or first.step is None:
            raise Error("No probe differs in a thread that runs its line, so there is nothing to explain.")
        reading = self._readings[first.probe]
        time, thread = int(reading.times[first.thread]), reading.first_thread + first.thread
        cell = Held(time, thread, reading.register, self._low_bit(first), reading.format)
        return Explanation(self._debugger, self._player, cell)

    def _undumped(self, ordered: list[ProbeDifference]) -> list[ProbeDifference]:
        """A probe of zeros was left out, unless the next one that has values differs too, as after a wrong zero."""
        when = [int(reading.times.max()) for reading in self._readings]
        dumped = sorted(np.flatnonzero(self._words.any(axis=1)).tolist(), key=when.__getitem__)
        differing = {each.probe for each in ordered}
        return [
            each
            for each in ordered
            if each.probe not in dumped
            and next((probe for probe in dumped if when[probe] > when[each.probe]), None) not in differing
        ]

    def _find_gaps(self, undumped: list[ProbeDifference]) -> list[str]:
        unreached = [
            number
            for number, reading in enumerate(self._readings)
            if not any(self._is_defined(reading, thread) for thread in np.flatnonzero(reading.times).tolist())
        ]
        causes = {
            "no thread of the block gives a value to": unreached,
            "the port did not dump, or has only zeros in,": [each.probe for each in undumped],
        }
        return [
            f"{cause} {list_text('{1} on line {0}'.format(*self._probes[number]) for number in numbers)}"
            for cause, numbers in causes.items()
            if numbers
        ]

    def _find_doubt(self) -> str | None:
        """Why neither agreeing nor differing would mean anything."""
        if self._debugger.error:
            return f"block {self._debugger.block} stops before its end, so its last values are unknown"
        if not self._words.any():
            return "the dump is all zeros. Check that the port wrote it, and for this block"
        if not self._proven:
            return None
        first = self._proven[0]
        return doubt_about(self._player, self._probes, self._readings, self._words, first.probe, first.thread)

    def _difference(self, number: int) -> ProbeDifference | None:
        (line, name), reading, trace = self._probes[number], self._readings[number], self._player.trace
        words = self._words[number]
        actual = reading.compared(words)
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
        is_special = reading.register in trace.program.predefined
        time = int(reading.times[thread])
        return is_special or trace.last_write(reading.register, reading.first_thread + thread, time) is not None

    def _low_bit(self, difference: ProbeDifference) -> int:
        register, element, *_ = self._readings[difference.probe]
        unlike = difference.expected ^ difference.actual
        lowest = min((unlike & -unlike).bit_length(), register.width) - 1
        return lowest - lowest % element.bits

    def _row(self, difference: ProbeDifference) -> tuple[object, ...]:
        element, bit = self._readings[difference.probe].format, self._low_bit(difference)
        shown = (
            f"{value_of(word >> bit & (1 << element.bits) - 1, element):.10g} ({word:#010x})"
            for word in (difference.expected, difference.actual)
        )
        return difference.line, difference.register, difference.threads, difference.thread, *shown

    def describe(self) -> Summary:
        facts: list[tuple[str, object]] = [("block", self._debugger.block)]
        if self.status is Status.FAILED and (first := self.first):
            when = "which never gets there" if first.step is None else f"step {first.step:,}"
            facts += [
                ("first", f"{first.register} in thread {first.thread}, {when}"),
                (f"line {first.line}", first.statement),
            ]
        columns = ("line", "register", "threads", "first", "expected", "actual")
        table = Table("Differences, earliest first", columns, [self._row(each) for each in self.differences])
        return Summary("ProbeComparison", self.verdict, facts, [table], self.notes)
