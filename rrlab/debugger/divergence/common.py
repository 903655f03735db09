"""What both ways of finding a divergence need: its description, and one run's stores in the terms of another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Held, Stored
from rrlab.debugger.dependencies import cause_of
from rrlab.debugger.explanation import Link
from rrlab.debugger.names import SourceLine
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.display import Displayed, Summary
from rrlab.machine.registers import Register
from rrlab.machine.runtime.block import view_of
from rrlab.machine.state import LANES, WINDOW_SIZE, WINDOWS
from rrlab.numerics.formats import U8

STORED = np.dtype([("thread", np.int64), ("address", np.uint64), ("byte", np.uint8)])
_NEAR = 1 << 24  # a pointer this close to an allocation is taken to be derived from it


@dataclass(frozen=True, repr=False)
class Divergence(Displayed):
    """The step of the first run whose outcome differs from that of `other_step` in the second.

    - `register`, `memory`: what the step leaves different in `thread`. Both are None if only control flow parts.
    - `bits`, `values`: in both runs, of the first differing element, which starts at `low_bit`.
    - `paths_part`: the first step at which kernels with the same statements take other ones or other lanes, or None.
    """

    step: int
    other_step: int
    line: int
    statement: str
    source: SourceLine | None
    thread: int
    register: str | None = None
    memory: str | None = None
    low_bit: int = 0
    bits: tuple[int, ...] = ()
    values: tuple[float | int, ...] = ()
    paths_part: int | None = None
    _facts: tuple[tuple[str, object], ...] = ()
    _notes: tuple[str, ...] = ()

    def with_details(self, facts: Iterable[tuple[str, object]], *notes: str) -> "Divergence":
        return replace(self, _facts=(*self._facts, *facts), _notes=notes)

    def describe(self) -> Summary:
        what = f"{place} differs" if (place := self.register or self.memory) else "control flow parts"
        facts = [
            (f"line {self.line}", self.statement),
            *([("source", self.source)] if self.source else []),
            *self._facts,
        ]
        return Summary("Divergence", f"{what} at step {self.step:,}, in thread {self.thread}", facts, (), self._notes)


def divergence_at(a: Player, step: int, other_step: int, thread: int, links: Sequence[Link] = ()) -> Divergence:
    """`links` are the element that differs, in both runs."""
    origin = a.trace.step_of(a.trace.starts[step]).origin
    block, thread = a.thread_at(thread)
    where = step, other_step, origin.line, a.instruction(origin), a.source_map.line_of(origin), thread
    in_cluster = (("block", block),) if a.clusters.size > 1 else ()
    if not links:
        return Divergence(*where, _facts=in_cluster)
    ours, theirs = links
    element = f"{ours.format} from bit {ours.low_bit}" if ours.low_bit else ours.format
    facts = *in_cluster, ("a", f"{ours.shown}, {element}"), ("b", f"{theirs.shown}, {element}")
    bits, values = (ours.bits, theirs.bits), (ours.value, theirs.value)
    return Divergence(*where, ours.register, ours.memory, ours.low_bit, bits, values, _facts=facts)


class Relocation:
    """From one run's addresses to the same places of the same allocations in another."""

    def __init__(self, source: Player, target: Player) -> None:
        own, others = source.setup.launch.allocations, target.setup.launch.allocations
        self._pairs = [(each, others[key]) for key, each in own.items() if key in others]
        if all(each.base == other.base for each, other in self._pairs):
            self._pairs = []

    def addresses(self, addresses: NDArray[Any]) -> NDArray[Any]:
        moved = addresses
        for margin in (_NEAR, 0):  # an address inside one allocation may be near another
            for own, other in self._pairs:
                offsets = addresses - np.uint64(own.base)
                is_near = offsets + np.uint64(margin) < own.size + 2 * margin
                moved = np.where(is_near, offsets + np.uint64(other.base), moved)
        return moved

    def stored(self, stored: NDArray[np.void]) -> NDArray[np.void]:
        """Also the pointers among what is stored."""
        moved, addresses = stored.copy(), stored["address"]
        moved["address"] = self.addresses(addresses)
        starts_word = (addresses[:-7] % 8 == 0) & (addresses[7:] - addresses[:-7] == 7)
        words = np.flatnonzero(starts_word)[:, None] + np.arange(8)
        moved["byte"][words] = self.addresses(stored["byte"][words].view(np.uint64)).view(np.uint8)
        return moved

    def cell(self, cell: Stored, time: int) -> Stored:
        return cell._replace(time=time, bit=8 * int(self.addresses(np.array([cell.address], np.uint64))[0]))


def storing_entries(player: Player) -> list[int]:
    accesses = player.trace.accesses
    return list(dict.fromkeys(accesses["entry"][accesses["is_write"] == 1].tolist()))


def stored_bytes(player: Player, entries: Iterable[int], time: int | None = None) -> NDArray[np.void]:
    """The bytes that some entries write, as each leaves them or as they are at a time. Local memory is left out."""
    parts = [np.empty(0, STORED)]
    for entry in entries:
        for _, size, mask, is_write, _, addresses in player.trace.accesses_of(entry).tolist():
            lanes = np.flatnonzero(lane_flags(mask if is_write else 0) & ~is_in("local", addresses))
            part = np.empty((len(lanes), size), STORED)
            part["thread"] = LANES * player.trace.warp_of(entry) + lanes[:, None]
            part["address"] = addresses[lanes, None] + np.arange(size, dtype=np.uint64)
            part["byte"] = bytes_at(player, part["address"], entry + 1 if time is None else time)
            parts.append(part.ravel())
    return np.concatenate(parts)


def bytes_at(player: Player, addresses: NDArray[np.uint64], time: int) -> NDArray[np.uint8]:
    """Zeros where there is no memory."""
    player.seek(time)
    found = np.zeros(addresses.shape, np.uint8)
    for segment in player.machine.segments:
        offsets = addresses - segment["base"].view(np.uint64)
        if (inside := offsets < segment["size"]).any():
            found[inside] = view_of(segment)[offsets[inside]]
    return found


def is_in(space: str, addresses: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.equal(addresses // WINDOW_SIZE, WINDOWS[space] // WINDOW_SIZE)


def stored_element(player: Player, time: int, address: int) -> Stored:
    """The element that has a byte, in the format of the register that it was stored from."""
    byte = Stored(time, 0, 8 * address, U8)
    cause = cause_of(player, byte)
    if cause is None or not cause.is_copy:
        return byte
    held = cause.inputs[0]
    if not isinstance(held, Held) or not isinstance(held.register, Register):
        return byte
    element = player.names.format_of(held.register)
    size = int(player.trace.accesses_of(cause.entry)["size"][0])
    return byte._replace(bit=8 * (address - address % element.size), format=element) if element.size <= size else byte
