"""cp.async. A copy is made at once, which is one of the orders that a card may choose."""

from collections.abc import Iterator

from rrlab.languages.ptx.declare import having, instruction
from rrlab.machine import access
from rrlab.machine.effects import MEMORY, Bits, Effects, Execution, Order, Relation, Wire, whole
from rrlab.machine.program import require
from rrlab.machine.state import LANES
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import U32
from rrlab.numerics.lanes import Buffer, Value, loop, when, where

_OPCODE = "cp.async.{ca,cg}.smem.global{.L2::64B,.L2::128B,.L2::256B}"


def _copied(run: Execution) -> Iterator[Wire]:
    """The first access reads the whole pieces, and each further one a byte of those that are cut short."""
    *reads, _ = run.accesses
    for number, read in enumerate(reads):
        source = whole(run, MEMORY, number)
        yield Wire(Relation.COPY, Bits(MEMORY, len(reads), 8 * max(number - 1, 0), source.width), source, read.lanes)


@instruction(f"{_OPCODE} [target], [source], #size, taken:u32?")
@instruction(f"{_OPCODE} [target], [source], #size, ignored:pred")
@instruction(f"{_OPCODE}.L2::cache_hint [target], [source], #size, policy:b64")
@instruction(f"{_OPCODE}.L2::cache_hint [target], [source], #size, taken:u32, policy:b64")
@instruction(f"{_OPCODE}.L2::cache_hint [target], [source], #size, ignored:pred, policy:b64")
@having(Effects(_copied, ("taken", "ignored"), reads=True, writes=True, space="shared", order=Order.STARTS_COPY))
def cp_async(warp: Warp, target: Value, source: Value, size: int, taken: Value | None, ignored: Value | None) -> None:
    """Only `taken` bytes are read, and the rest are zeros."""
    require(size in (4, 8, 16), "it copies 4, 8 or 16 bytes")
    if taken is None:
        taken = warp.lane.like(size) if ignored is None else where(ignored, 0, warp.lane.like(size))
    whole = mask_of(taken >= size) & warp.mask
    data = Buffer.holding(
        access.load_rows(warp, "global", access.for_all_lanes(source), size, whole).read(0, LANES * size)
    )
    with when(mask_of(taken != 0) & warp.mask & ~whole != 0, likely=False), loop(size) as byte:
        partial = mask_of(byte.to(U32) < taken) & warp.mask & ~whole
        loaded = access.load_rows(warp, "global", access.for_all_lanes(source) + byte, 1, partial)
        with access.each_lane(partial) as lane:
            data[lane * size + byte.to(U32)] = loaded[lane]
    access.store_rows(warp, "shared", target, data.read(0, LANES * size), size)


@instruction("cp.async.commit_group")
@instruction("cp.async.wait_group #pending")
@instruction("cp.async.wait_all")
@having(lambda op: Effects(order=Order.COMMITS_COPIES if op.commit_group else Order.AWAITS_COPIES))
def wait_for_copies() -> None:
    """No copy is ever pending."""
