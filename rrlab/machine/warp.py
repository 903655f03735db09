"""The machine, as the handler of an instruction sees it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from rrlab.machine.state import BLOCK, LANES, OTHER_FILE, WARPS, Fault, Signal
from rrlab.numerics.formats import PRED, S32, U32, U64, Format
from rrlab.numerics.lanes import Buffer, Cell, Record, Value, constant, leave, load, loop, repeat, trailing_zeros, when


class Warp:
    """`mask` has a bit for each lane that runs the statement; `members` also for those that it meets elsewhere."""

    def __init__(self, block: Value, registers: Value, mask: Value, members: Value) -> None:
        self.block = Record(block, BLOCK)
        self.registers, self.mask, self.members = registers, mask, members
        self.events = Cell(constant(0, U32))
        self.last_poll: Value | None = None  # the address of a register that remembers what a polling statement saw

    @property
    def lane(self) -> Value:
        return constant(range(LANES), U32)

    @property
    def active(self) -> Value:
        return lanes_of(self.mask)

    @property
    def number(self) -> Value:
        """Among the warps of its own block."""
        return self.field("warp") - self.field("rank") * self.field("block_warps")

    def ones(self, element: Format) -> Value:
        """All ones in the lanes that run, and zeros in the others."""
        to_top = (self.mask << (LANES - 1 - self.lane)).signed
        return (to_top >> LANES - 1).to(element)

    def only(self, mask: Value) -> "Warp":
        """With those of its running lanes that are in a mask. Its signals count for the whole."""
        part = copy.copy(self)
        part.mask = self.mask & mask
        return part

    def other_half(self) -> "Warp":
        """With the registers of the warp that it has just met."""
        distance = load(self.registers + OTHER_FILE, S32).to(U64)
        return Warp(self.block.address, self.registers + distance, self.mask, self.members)

    def field(self, name: str) -> Value:
        """A field of the block's record, as u64."""
        return self.block[name].view(U64)

    def signal(self, event: Signal) -> None:
        self.events.value |= event

    def note_progress(self) -> None:
        self.block["progress"] += 1

    def give_way(self, lane: Value, address: Value | int = 0) -> None:
        """Let the other warps run. The lane and the generic address are for the report of a wait that never ends."""
        self.block["polled_address"], self.block["polled_lane"] = address, lane
        self.signal(Signal.STALE)

    def wait_unless(self, is_over: Value) -> Value:
        """Returns 1 if the wait is over, and else 0."""
        with when(~is_over):
            self.give_way(trailing_zeros(self.mask))
        return is_over.to(U32)

    def products(self) -> Buffer:
        """A count for each warp of the block. A block's first use clears them, so other kernels pay nothing."""
        counts = Buffer(self.block.at("products"), U64)
        with when(self.block["counted_block"] != self.block["number"], likely=False):
            self.block["counted_block"] = self.block["number"]
            with loop(self.field("blocks") * WARPS, WARPS) as first:
                counts[first] = constant(0, U64, WARPS)
        return Buffer(counts.at(self.field("rank") * WARPS), U64)

    def describe_fault(self, fault: Fault, lane: Value | int, value: Value | int = 0, size: Value | int = 0) -> None:
        self.block["fault"], self.block["fault_lane"] = fault, lane
        self.block["fault_value"], self.block["fault_size"] = value, size

    def fail(self) -> None:
        leave(constant(Signal.FAULT, U32))

    def fail_in(self, mask: Value, fault: Fault, values: Value | None = None, size: int = 0) -> None:
        """Stop the replay if the mask has any lane, and name the first."""
        with when(mask != 0, likely=False):
            lane = trailing_zeros(mask)
            self.describe_fault(fault, lane, 0 if values is None else values[lane], size)
            self.fail()


def lanes_of(mask: Value) -> Value:
    """A lane mask as 32 predicates."""
    return mask.view(PRED)


def abort(warp: Warp) -> None:
    """The meaning of an operation that only has a Failure."""
    warp.fail_in(warp.mask, Fault.OWN)


def mask_of(predicates: Value) -> Value:
    return predicates.joined().to(U32)


@contextmanager
def each_lane(mask: Value) -> Iterator[Value]:
    """Loop over the lanes of a mask, from the lowest."""
    left = Cell(mask)
    with repeat(lambda: left.value != 0):
        yield trailing_zeros(left.value)
        left.value &= left.value - 1


def for_all_lanes(address: Value) -> Value:
    return address.tile(LANES // len(address))
