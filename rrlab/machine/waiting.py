"""Statements that wait for other warps of the block, by polling counts in its record."""

from rrlab.languages.ptx.syntax import Label, Register
from rrlab.machine.program import Code
from rrlab.machine.state import WARPS, Event, Kind
from rrlab.machine.warp import Warp
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Value, constant, trailing_zeros, when


def repeat_until(code: Code, opcode: str) -> None:
    """Repeat an instruction whose only operand is the result of `outcome`."""
    again, done, is_over = Label("again", 0), Label("done", 0), Register("wait is over", "u32")
    code.items.append(again)
    code.emit(opcode, is_over)
    code.control(Kind.SWITCH, is_over, 2, again, done)
    code.items.append(done)


def outcome(warp: Warp, is_over: Value) -> Value:
    """Let the other warps run unless the wait is over."""
    with when(~is_over):
        give_way(warp, trailing_zeros(warp.mask))
    return is_over.to(U32)


def give_way(warp: Warp, lane: Value, address: Value | int = 0) -> None:
    """The lane and the generic address are for the report of a wait that never ends."""
    warp.block["polled_address"], warp.block["polled_lane"] = address, lane
    warp.signal(Event.STALE)


def counts(warp: Warp, name: str) -> Buffer:
    """One of the block's counts for each warp. A block's first use clears them, so other kernels pay nothing."""
    with when(warp.block["counted_block"] != warp.block["number"], likely=False):
        warp.block["counted_block"] = warp.block["number"]
        for each in ("products", "cluster_arrivals"):
            Buffer(warp.block.at(each), U64)[0] = constant(0, U64, WARPS)
    return Buffer(warp.block.at(name), U64)
