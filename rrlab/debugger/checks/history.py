"""A block's trace as the checks read it: event by event, with the values of registers on request."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.geometry import Dim3
from rrlab.debugger.checks.findings import Finding, Severity, Tally
from rrlab.debugger.operands import layout_in_memory, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.languages.ptx.bind import width_of
from rrlab.languages.ptx.syntax import Register
from rrlab.machine.program import Constant, Item, Step
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS, Kind

_MOST_OF_UNFINISHED = 100_000  # entries; most such blocks only spin
_MOST_ACCESSES_OF_ENDLESS = 10_000  # one wgmma makes 33
_BYTES_PER_ACCESS = 512  # so that a bulk copy counts as several


class Access(NamedTuple):
    lanes: NDArray[np.intp]
    addresses: NDArray[np.int64]  # generic, of those lanes; 0 for a row of a matrix that was out of range
    size: int
    writes: bool

    @property
    def is_shared(self) -> NDArray[np.bool_]:
        return np.equal(self.addresses // WINDOW_SIZE, WINDOWS["shared"] // WINDOW_SIZE)


class Event(NamedTuple):
    """An entry of the trace."""

    entry: int
    step: Step
    row: int
    warp: int
    mask: int
    active: int
    accesses: tuple[Access, ...] = ()

    @property
    def lanes(self) -> NDArray[np.intp]:
        return lanes_in(self.active)

    @property
    def threads(self) -> NDArray[np.intp]:
        return self.warp * LANES + self.lanes


class History:
    def __init__(self, player: Player, block: Dim3, tally: Tally) -> None:
        self.block, self.tally, launch = block, tally, player.setup.launch
        self.player, self.trace, self.program = player, player.trace, player.program
        self.threads, self.warps = math.prod(launch.block), len(player.machine.warps)
        self.shared_size = self.program.linked.sizes["shared"] + launch.shared
        self.place = self.player.diagnosis.place
        self._length = len(self.trace) - bool(self.player.error)
        most = _MOST_OF_UNFINISHED
        if player.is_at_a_limit:
            accesses = self.trace.accesses
            beyond = np.cumsum(1 + accesses["size"] // _BYTES_PER_ACCESS) > _MOST_ACCESSES_OF_ENDLESS
            most = int(accesses["entry"][beyond].min(initial=most))
        if self.player.error and self._length > most:
            self._length = most
            tally.note(f"Of a block that does not finish, about the first {most:,} steps are checked.")

    def events(self, rows: NDArray[np.bool_] | None = None) -> Iterator[Event]:
        """Of all rows or of some, up to the entry at which the block failed."""
        entries = self.trace.entries[: self._length]
        chosen = np.arange(len(entries)) if rows is None else np.flatnonzero(rows[entries["row"]])
        accessing, steps = set(self.trace.accesses["entry"].tolist()), self.program.steps
        for part in np.array_split(chosen, len(chosen) // 4096 + 1):
            for entry, (row, warp, mask, active, _) in zip(part.tolist(), entries[part].tolist(), strict=True):
                accesses = self._accesses(entry, steps[row]) if entry in accessing else ()
                yield Event(entry, steps[row], row, warp, mask, active, accesses)

    def event(self, entry: int) -> Event:
        """Without its accesses."""
        return Event(entry, self.trace.step_of(entry), *self.trace.entries[entry].tolist()[:4])

    def bytes(self, event: Event, item: Item, after: bool = False) -> NDArray[np.uint8]:
        """[lane][byte], before the event or after it. A predicate has one byte."""
        assert isinstance(item, Register | Constant)
        time = self.player.time if isinstance(item, Constant) else event.entry + after
        held: NDArray[np.uint8] = self.player.register(item, time)[event.warp].copy().reshape(LANES, -1).view(np.uint8)
        return held

    def numbers(self, event: Event, item: Item) -> NDArray[np.int64]:
        data = self.bytes(event, item)
        return data.view(f"u{data.shape[1]}")[:, 0].astype(np.int64)

    def report(self, kind: str, severity: Severity, event: Event, thread: Any, message: str, **rest: Any) -> None:
        statement, step = event.step.statement, self.trace.step_number(event.entry)
        where = (statement.line, self.player.names.text(statement), self.block, int(thread), step)
        source = self.player.source_map.line_of(statement)
        self.tally.add(Finding(kind, severity, *where, message, source, **rest))

    def _accesses(self, entry: int, step: Step) -> tuple[Access, ...]:
        accesses: list[Access] = []
        for _, size, is_write, mask, addresses in self.trace.accesses_of(entry).tolist():
            addresses, lanes = addresses.view(np.int64), lanes_in(mask)
            if step.kind is Kind.ALIGNED and mask != (1 << (rows := _rows(step, size, not accesses))) - 1:
                addresses, lanes = addresses * lane_flags(mask), np.arange(rows)
            if size:
                accesses.append(Access(lanes, addresses[lanes], size, bool(is_write)))
        return tuple(accesses)


@functools.lru_cache(maxsize=1024)
def lanes_in(mask: int) -> NDArray[np.intp]:
    return np.flatnonzero(lane_flags(mask))


def size_of(item: Register | Constant) -> int:
    return -(-width_of(item) // 8)


def operands_of(step: Step) -> dict[str, tuple[Register | Constant, ...]]:
    return {name: operand.items for name, operand in sources_of(step).items()}


def _rows(step: Step, size: int, is_first: bool) -> int:
    """How many pieces of a matrix one access is meant to move."""
    assert step.form
    if step.form.op.mnemonic == "wgmma":
        return 32 if is_first and "a_descriptor" in sources_of(step) else 16
    layout = layout_in_memory(step.form.op)
    assert layout
    matrices, rows, columns = layout.extent
    return min(matrices * rows * columns * layout.bits // 8 // size, LANES)
