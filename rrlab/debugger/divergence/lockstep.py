"""Compare two runs of kernels with the same statements, step by step."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rrlab.debugger.cells import Held
from rrlab.debugger.divergence.common import (
    Divergence,
    Relocation,
    divergence_at,
    stored_bytes,
    stored_element,
    storing_entries,
)
from rrlab.debugger.explanation import link_of
from rrlab.debugger.names import results_of
from rrlab.debugger.player import Player
from rrlab.errors import Error
from rrlab.machine.registers import Register
from rrlab.machine.state import ALL_LANES, LANES, Kind
from rrlab.numerics.formats import Format, unsigned


def in_lockstep(a: Player, b: Player) -> Divergence | None:
    """None if every register, store and path is the same, as far as both runs go."""
    one, other = _Run(a), _Run(b)
    common = min(one.known_steps, other.known_steps)
    unlike = np.flatnonzero((one.path[:common] != other.path[:common]).any(axis=1))
    shorter, longer = sorted((one, other), key=lambda run: run.known_steps)
    parting = None
    if len(unlike):
        parting = int(unlike[0])
    elif longer.known_steps > common and not shorter.player.is_unfinished:
        parting = common
    fork = () if parting is None else ((f"at step {parting:,}", f"a {one.doing(parting)}; b {other.doing(parting)}"),)

    end = common if parting is None else parting
    found = _unlike_register(one, other, end)
    found = _unlike_store(one, other, found.step if found else end) or found
    if found is None and parting is not None:
        step, thread = _cause_of_parting(one, other, parting)
        found = divergence_at(a, step, step, thread)
    return found and replace(found, paths_part=parting).with_details(fork)


class _Run:
    """`path` has the statement's number, the warp, the lanes and the active lanes of each step."""

    def __init__(self, player: Player) -> None:
        self.player, self.trace = player, player.trace
        steps = player.program.steps
        numbers = {origin: number for number, origin in enumerate(player.program.origins)}
        of_rows = np.array([numbers.get(step.origin, -1) for step in steps])
        first, self.last = self.trace.entries[self.trace.starts[:-1]], self.trace.entries[self.trace.starts[1:] - 1]
        self.path = np.column_stack([of_rows[first["row"]], first["warp"], first["mask"], self.last["active"]])
        # A limit may fall between the rows of one statement.
        self.known_steps = len(self.path) - 1 if player.is_unfinished else len(self.path)
        self.written: dict[int, dict[Register, None]] = {}  # by statement
        for number, step in zip(of_rows.tolist(), steps, strict=True):
            for register in step.results:
                if number >= 0 and register.is_visible:
                    self.written.setdefault(number, {})[register] = None
        self._files = [memoryview(file) for file in self.player.machine.registers.view(np.uint8)]
        self._offsets = player.executable.slots.offsets

    def held(self, register: Register, warp: int) -> bytes:
        start = self._offsets[register]
        return bytes(self._files[warp][start : start + LANES * register.width // 8])

    def line(self, step: int) -> int:
        return self.trace.step_of(self.trace.starts[step]).origin.line

    def doing(self, step: int) -> str:
        if step == len(self.path):
            return "has stopped with an error" if self.player.error else "has ended"
        return f"runs line {self.line(step)} in lanes {self.path[step, 3]:#010x} of warp {self.path[step, 1]}"

    def format_of(self, step: int, register: Register) -> Format:
        """What the statement takes it for or, if that is only bits, what the rest of the kernel does."""
        results = results_of(self.trace.program.steps[self.last["row"][step]]).values()
        floats = [each.format for each in results if register in each.items and each.format.is_float]
        return floats[0] if floats else self.player.names.format_of(register)


def _unlike_register(one: _Run, other: _Run, steps: int) -> Divergence | None:
    return next(filter(None, (_first_element(one, other, *each) for each in _suspects(one, other, steps))), None)


def _unlike_store(one: _Run, other: _Run, steps: int) -> Divergence | None:
    """With equal registers, an edited statement may still store something else, or somewhere else."""
    a, b = one.player, other.player
    to_a, to_b = Relocation(b, a), Relocation(a, b)
    storing = {player.trace.step_number(entry) for player in (a, b) for entry in storing_entries(player)}
    for step in sorted(each for each in storing if each < steps):
        ours = stored_bytes(a, a.trace.entries_of_step(step))
        theirs = to_a.stored(stored_bytes(b, b.trace.entries_of_step(step)))
        if not np.array_equal(ours, theirs):
            own, others = set(ours.tolist()), set(theirs.tolist())
            if unmatched := own - others or others - own:
                thread, address, _ = min(unmatched)
                ends = [int(player.trace.starts[step + 1]) for player in (a, b)]
                cell = stored_element(a, ends[0], address)
                links = link_of(a, cell, None), link_of(b, to_b.cell(cell, ends[1]), None)
                return divergence_at(a, step, step, thread, links)
    return None


def _suspects(one: _Run, other: _Run, steps: int) -> Iterator[tuple[int, tuple[Register, Register], int]]:
    """Registers whose bytes differ, each with its step and warp. Both machines stand just after its write."""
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


def _first_element(one: _Run, other: _Run, step: int, pair: tuple[Register, Register], warp: int) -> Divergence | None:
    """None if the differences do not count."""
    if pair[0].width != pair[1].width:
        raise Error(f"Line {one.line(step)} writes registers of different sizes in the two kernels.")
    sides = list(zip((one, other), pair, strict=True))
    ours, theirs = (run.player.register(register, run.player.time)[warp] for run, register in sides)
    differs = (ours != theirs).reshape(LANES, -1).any(axis=1) & (one.path[step, 3] >> np.arange(LANES) & 1 == 1)
    if pair[0].width == 64:
        differs &= ours != Relocation(other.player, one.player).addresses(theirs)
    if not differs.any():
        return None
    thread, element = warp * LANES + int(differs.argmax()), one.format_of(step, pair[0])
    if not element.is_float and element.bits != pair[0].width:
        element = unsigned(pair[0].width)
    for bit in range(0, pair[0].width, element.bits):
        links = [link_of(run.player, Held(run.player.time, thread, each, bit, element), None) for run, each in sides]
        if links[0].bits != links[1].bits:
            break
    return divergence_at(one.player, step, step, thread, links)


def _cause_of_parting(one: _Run, other: _Run, parting: int) -> tuple[int, int]:
    """The step, and a thread that goes another way: at a guard, or else after the step before."""
    if parting < min(len(one.path), len(other.path)) and (one.path[parting, :3] == other.path[parting, :3]).all():
        step, lanes = parting, int(one.path[parting, 3] ^ other.path[parting, 3])
    else:
        step = max(parting - 1, 0)
        lanes = int(one.path[step, 3] or one.path[step, 2])
    return step, int(one.path[step, 1]) * LANES + (lanes & -lanes).bit_length() - 1
