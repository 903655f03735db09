"""`first_divergence`: where two runs of one block part."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Held, bits_of, value_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.operands import results_of
from rrlab.display import Summary
from rrlab.errors import Error
from rrlab.interpreter.compiler.bind import width_of
from rrlab.interpreter.state import ALL_LANES, LANES, Kind
from rrlab.numerics.formats import Format, unsigned
from rrlab.ptx.syntax import Register

_NEAR = 1 << 24  # a pointer this close to an allocation is taken to be derived from it


@dataclass(frozen=True, repr=False)
class Divergence:
    """The first step whose outcome differs. `line` and `statement` are those of the first run.

    - `register`: the one that the step leaves different in `thread`; None if only control flow parts.
    - `bits`, `values`: in both runs, of the register's first differing element, which starts at `low_bit`.
    - `paths_part`: the first step at which the runs take other statements or lanes, if they ever do.
    """

    step: int
    line: int
    statement: str
    thread: int
    register: str | None
    low_bit: int
    bits: tuple[int, ...]
    values: tuple[float | int, ...]
    paths_part: int | None
    _facts: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
        what = f"{self.register} differs" if self.register else "control flow parts"
        facts = [(f"line {self.line}", self.statement), *self._facts]
        return Summary("Divergence", f"{what} at step {self.step:,}, in thread {self.thread}", facts)


def first_divergence(a: Debugger, b: Debugger) -> Divergence | None:
    """Compare two runs of a block, statement by statement. None if every register and every path is the same.

    The kernels must have as many statements, in the same order. Lines, registers' names, modifiers and operands may
    differ. Pointers to the same place of the same allocation count as equal.
    """
    if not isinstance(a, Debugger) or not isinstance(b, Debugger):
        raise Error('first_divergence takes two Debuggers, such as rrlab.debug(launch, block, numerics="ideal").')
    if a.launch.block != b.launch.block:
        raise Error(f"The blocks have different sizes, {a.launch.block} and {b.launch.block}.")
    one, other = _Run(a), _Run(b)
    if one.sizes != other.sizes:
        counts = " and ".join(" + ".join(f"{size:,}" for size in run.sizes) for run in (one, other))
        raise Error(f"The kernels must have the same statements, but they have {counts}.")
    common = min(a.steps, b.steps)
    unlike = np.flatnonzero((one.path[:common] != other.path[:common]).any(axis=1))
    parting = int(unlike[0]) if len(unlike) else None if a.steps == b.steps else common
    fork = () if parting is None else ((f"at step {parting:,}", f"a {one.doing(parting)}; b {other.doing(parting)}"),)

    for step, pair, warp in _unlike_registers(one, other, common if parting is None else parting):
        if found := _first_element(one, other, step, pair, warp):
            thread, low_bit, element, bits = found
            values = tuple(value_of(each, element) for each in bits)
            where = f"{element.name} from bit {low_bit}" if element.bits < width_of(pair[0]) else element.name
            facts = [
                (name, f"{value!r} ({raw:#x}), {where}") for name, value, raw in zip("ab", values, bits, strict=True)
            ]
            return Divergence(
                step, *one.source(step), thread, pair[0].name, low_bit, bits, values, parting, (*facts, *fork)
            )
    if parting is None:
        return None
    step, thread = _cause_of_parting(one, other, parting)
    return Divergence(step, *one.source(step), thread, None, 0, (), (), parting, fork)


class _Run:
    """`path` has the statement's number, the warp, the lanes and the active lanes of each step."""

    def __init__(self, debugger: Debugger) -> None:
        self.debugger, self.player, self.trace = debugger, debugger._player, debugger._trace
        functions, steps = self.trace.program.linked.functions, self.trace.program.steps
        self.sizes = [len(function.statements) for function in functions]
        statements = (statement for function in functions for statement in function.statements)
        numbers = {id(statement): number for number, statement in enumerate(statements)}
        of_rows = np.array([numbers.get(id(step.statement), -1) for step in steps])
        first, self.last = self.trace.entries[self.trace.starts[:-1]], self.trace.entries[self.trace.starts[1:] - 1]
        self.path = np.column_stack([of_rows[first["row"]], first["warp"], first["mask"], self.last["active"]])
        self.written: dict[int, dict[Register, None]] = {}  # by statement
        for number, step in zip(of_rows.tolist(), steps, strict=True):
            for register in step.results:
                if number >= 0 and debugger._names.is_visible(register):
                    self.written.setdefault(number, {})[register] = None
        self._files = [memoryview(file) for file in self.player.machine.registers.view(np.uint8)]
        self._offsets = self.trace.program.slots.offsets

    def held(self, register: Register, warp: int) -> bytes:
        start = self._offsets[register]
        return bytes(self._files[warp][start : start + LANES * width_of(register) // 8])

    def source(self, step: int) -> tuple[int, str]:
        statement = self.trace.step_of(self.trace.starts[step]).statement
        return statement.line, self.debugger._names.text(statement)

    def doing(self, step: int) -> str:
        if step == len(self.path):
            return "has stopped with an error" if self.debugger.error else "has ended"
        return f"runs line {self.source(step)[0]} in lanes {self.path[step, 3]:#010x} of warp {self.path[step, 1]}"

    def format_of(self, step: int, register: Register) -> Format:
        """What the statement takes it for or, if that is only bits, what the rest of the kernel does."""
        results = results_of(self.trace.program.steps[self.last["row"][step]]).values()
        floats = [each.format for each in results if register in each.items and each.format.is_float]
        return floats[0] if floats else self.debugger._names.format_of(register)


def _unlike_registers(one: _Run, other: _Run, steps: int) -> Iterator[tuple[int, tuple[Register, Register], int]]:
    """Each with its step and warp, while both machines stand just after it has been written."""
    pairs = {
        number: list(zip(each, other.written.get(number, ()), strict=False)) for number, each in one.written.items()
    }
    is_collective = np.array([step.kind is Kind.COLLECTIVE for step in one.trace.program.steps])[one.last["row"]]
    has_waited = (is_collective & (one.last["active"] != ALL_LANES)).tolist()
    ends = zip(one.trace.starts[1:].tolist(), other.trace.starts[1:].tolist(), one.last["met"].tolist(), strict=False)
    numbers, warps = one.path[:steps, :2].T.tolist()
    waiting: dict[int, list[int]] = {}  # by warp, the collectives whose results may be still to come
    for step, (number, warp, (end, other_end, met)) in enumerate(zip(numbers, warps, ends, strict=False)):
        if number not in pairs and not met:
            continue
        one.player.seek(end)
        other.player.seek(other_end)
        due = [step]
        if has_waited[step]:
            waiting.setdefault(warp, []).append(step)
        if met and warp in waiting:
            due = waiting[warp]
            waiting[warp] = [each for each in due if int(one.last["active"][each]) & ~met]
        for each in due:
            for pair in pairs.get(numbers[each], ()):
                if one.held(pair[0], warp) != other.held(pair[1], warp):
                    yield each, pair, warp


def _first_element(
    one: _Run, other: _Run, step: int, pair: tuple[Register, Register], warp: int
) -> tuple[int, int, Format, tuple[int, ...]] | None:
    """The thread, the low bit, the format and both bits. None if the differences do not count."""
    if width_of(pair[0]) != width_of(pair[1]):
        raise Error(f"Line {one.source(step)[0]} writes registers of different sizes in the two kernels.")
    sides = list(zip((one, other), pair, strict=True))
    ours, theirs = (run.player.register(register, run.player.time)[warp] for run, register in sides)
    differs = (ours != theirs).reshape(LANES, -1).any(axis=1) & (one.path[step, 3] >> np.arange(LANES) & 1 == 1)
    if width_of(pair[0]) == 64:
        differs &= ~_point_alike(one.debugger, other.debugger, ours, theirs)
    if not differs.any():
        return None
    thread, element = warp * LANES + int(differs.argmax()), one.format_of(step, pair[0])
    if not element.is_float and element.bits != width_of(pair[0]):
        element = unsigned(width_of(pair[0]))
    for bit in range(0, width_of(pair[0]), element.bits):
        bits = tuple(bits_of(run.player, Held(run.player.time, thread, each, bit, element)) for run, each in sides)
        if bits[0] != bits[1]:
            break
    return thread, bit, element, bits


def _point_alike(a: Debugger, b: Debugger, ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    alike = np.zeros(LANES, bool)
    for key in a.launch.allocations.keys() & b.launch.allocations.keys():
        own, other = a.launch.allocations[key], b.launch.allocations[key]
        offsets = (ours - np.uint64(own.base)).view(np.int64)
        is_near = (offsets > -_NEAR) & (offsets < own.size + _NEAR)
        alike |= is_near & (offsets == (theirs - np.uint64(other.base)).view(np.int64))
    return alike


def _cause_of_parting(one: _Run, other: _Run, parting: int) -> tuple[int, int]:
    """The step, and a thread that goes another way: at a guard, or else after the step before."""
    if parting < min(len(one.path), len(other.path)) and (one.path[parting, :3] == other.path[parting, :3]).all():
        step, lanes = parting, int(one.path[parting, 3] ^ other.path[parting, 3])
    else:
        step = max(parting - 1, 0)
        lanes = int(one.path[step, 3] or one.path[step, 2])
    return step, int(one.path[step, 1]) * LANES + (lanes & -lanes).bit_length() - 1
