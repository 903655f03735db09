"""Find where a port parts from the PTX by probes: a port cannot be stepped, but it can dump registers.

A probe is a [line, register]. For each thread it holds the register's low 32 bits after that line last ran, or 0.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.files import PathLike
from rrlab.debugger.cells import Held, value_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation, Link
from rrlab.debugger.trace import lane_flags
from rrlab.display import Summary, Table, count_text
from rrlab.errors import Error
from rrlab.interpreter.compiler.bind import width_of
from rrlab.interpreter.state import LANES
from rrlab.numerics.formats import U32, Format
from rrlab.options import positive
from rrlab.ptx.syntax import Register
from rrlab.text import decode_text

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


class _Reading(NamedTuple):
    """What one probe should hold. The arrays are over threads."""

    register: Register
    format: Format
    times: NDArray[np.int64]  # just after the line last ran, or 0
    bits: NDArray[np.uint32]


def propose_probes(explanation: Explanation, count: int = 32) -> list[list[int | str]]:
    """Up to `count` probes for the values behind an element, earliest first, as a shader's sidecar lists them.

    Half are spread along its chain, and the rest are its nearest inputs. A value that a later turn of a loop
    overwrites cannot be probed; the last turn's stands in for it if there is room.
    """
    if not isinstance(explanation, Explanation):
        raise Error(f"propose_probes takes an Explanation from rrlab.why, not a {type(explanation).__name__}.")
    count, debugger = positive("count", count, 32), explanation.debugger
    lines, starts = _Lines(debugger), debugger._trace.starts

    def fits(link: Link) -> bool:
        if link.step is None or link.register is None:
            return False
        register = debugger._names.find(link.register, starts[link.step])[0]
        return debugger._names.is_visible(register) and width_of(register) <= 32

    def lasts(link: Link) -> bool:
        """Whether the probe would hold this very value."""
        assert link.line is not None
        assert link.step is not None
        thread, entries = link.thread, lines.entries(link.line)
        later = entries[entries >= starts[link.step + 1]]
        own = debugger._trace.step_of(starts[link.step]).statement
        return not any(
            debugger._trace.step_of(entry).statement is own for entry in later[debugger._trace.involves(later, thread)]
        )

    chain, nearest = (list(filter(fits, links)) for links in (explanation.chain, explanation.links))
    lasting = list(filter(lasts, chain))
    spread = [
        lasting[index] for index in np.linspace(0, len(lasting) - 1, min(len(lasting), -(-count // 2)), dtype=int)
    ]
    chosen: dict[tuple[Any, Any], int] = {}
    for link in (*spread, *filter(lasts, nearest), *lasting, *chain, *nearest):
        if len(chosen) < count:
            chosen.setdefault((link.line, link.register), link.step or 0)
    return [list(probe) for probe in sorted(chosen, key=chosen.__getitem__)]


def compare_probes(
    block: Debugger | Explanation, probes: Probes | PathLike, dump: PathLike | bytes | ArrayLike
) -> "ProbeComparison":
    """Compare a port's dump with what the PTX gives in the block of a Debugger or an Explanation.

    - `probes`: a list of [line, register], or the path of a sidecar whose JSON has one as "probes".
    - `dump`: u32 [probe][thread], as a file, bytes or an array.
    """
    debugger = block.debugger if isinstance(block, Explanation) else block
    if not isinstance(debugger, Debugger):
        raise Error(f"compare_probes takes rrlab.debug(launch, block) or an Explanation, not a {type(block).__name__}.")
    listed = _listed(probes)
    return ProbeComparison(debugger, listed, _words(dump, len(listed), debugger.threads))


class ProbeComparison:
    """`differences` has one for each probe that differs, in the order in which the block made the values."""

    def __init__(self, debugger: Debugger, probes: list[tuple[int, str]], words: NDArray[np.uint32]) -> None:
        self._debugger, self._probes, self._words, self._lines = debugger, probes, words, _Lines(debugger)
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
        bit = self._low_bit(first)
        return Explanation(self._debugger, Held(int(times[first.thread]), first.thread, register, bit, element))

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _difference(self, number: int) -> ProbeDifference | None:
        (line, name), reading, trace = self._probes[number], self._readings[number], self._debugger._trace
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

    def _is_defined(self, reading: _Reading, thread: int) -> bool:
        trace = self._debugger._trace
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


class _Lines:
    """A block's trace by the lines of its PTX."""

    def __init__(self, debugger: Debugger) -> None:
        self._debugger, self._trace = debugger, debugger._trace
        self._rows: dict[int, list[int]] = {}
        for row, step in enumerate(self._trace.program.steps):
            if not step.statement.opcode.startswith("the "):  # the start or the end of a function
                self._rows.setdefault(step.statement.line, []).append(row)

    def entries(self, line: int) -> NDArray[np.int64]:
        if line not in self._rows:
            raise Error(f"No statement of the kernel starts on line {line}. Lines count from 1, in the whole module.")
        return np.sort(np.concatenate([self._trace.entries_of_row(row) for row in self._rows[line]]))

    def text(self, line: int) -> str:
        return self._debugger._names.text(self._trace.program.steps[self._rows[line][-1]].statement)

    def read(self, line: int, name: str, lanes: str = "mask") -> _Reading:
        trace, entries, threads = self._trace, self.entries(line), self._debugger.threads
        register, element = self._debugger._names.find(name, int(entries[-1]) if len(entries) else 0)
        records, last = trace.entries[entries], np.full(-(-threads // LANES) * LANES, -1)
        for warp, by_lane in enumerate(last.reshape(-1, LANES)):
            own = records["warp"] == warp
            by_lane[:] = np.where(lane_flags(records[lanes][own]), entries[own, None], -1).max(axis=0, initial=-1)
        times, bits = np.zeros(threads, np.int64), np.zeros(threads, np.uint32)
        for entry in np.unique(last[last >= 0]).tolist():
            chosen = np.flatnonzero(last == entry)
            times[chosen] = time = trace.completion(entry, int(chosen[0])) + 1
            bits[chosen] = self._debugger._player.register(register, time).reshape(len(last), -1)[chosen, 0]
        return _Reading(register, element if element.bits <= 32 else U32, times, bits)


def _listed(probes: Any) -> list[tuple[int, str]]:
    if isinstance(probes, str | os.PathLike):
        try:
            probes = json.loads(decode_text(_read(probes)))["probes"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Error(f'{probes} is not JSON with a list called "probes".') from None
    if not isinstance(probes, Sequence) or not probes:
        raise Error('probes takes a list of at least one [line, register], such as [[1234, "%r17"]].')
    for probe in probes:
        is_pair = isinstance(probe, Sequence) and len(probe) == 2
        if not (is_pair and isinstance(probe[0], Integral) and isinstance(probe[1], str)):
            raise Error(f'A probe is a [line, register], such as [1234, "%r17"], not {probe!r}.')
    return [(int(line), name) for line, name in probes]


def _words(dump: Any, probes: int, threads: int) -> NDArray[np.uint32]:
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
        raise Error(
            f"The dump has {array.nbytes:,} bytes, as {array.dtype} {list(array.shape)}, but u32 "
            f"[{count_text(probes, 'probe')}][{count_text(threads, 'thread')}] takes {size:,}."
        )
    return array.astype(array.dtype.newbyteorder("<")).reshape(probes, -1).view(np.uint32)


def _read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
