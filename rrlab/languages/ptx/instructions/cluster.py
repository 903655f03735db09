"""The instructions of clusters, for a block that is its own cluster."""

from rrlab.languages.ptx.declare import Emitter, Modifiers, expansion, having, instruction
from rrlab.languages.ptx.instructions.mbarrier import complete_bytes
from rrlab.machine import access
from rrlab.machine.effects import Effects, Mailbox, Order, Strength
from rrlab.machine.operations.memory import combine, stored, updated
from rrlab.machine.program import Failure, require
from rrlab.machine.state import WARPS, Fault
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import PRED, U32, U64
from rrlab.numerics.lanes import Buffer, Value, constant, count_ones

_SIGNALS = "{.space}.mbarrier::complete_tx::bytes"
_RED = f"red.async.relaxed.cluster{_SIGNALS}.operation.type [a], b, [barrier]"
_SPACE = "shared::cluster"
_OTHER_BLOCK = Failure("asks for block {value} of its cluster", "rrlab does not implement clusters of several blocks.")


@instruction("mapa{.shared::cluster}.{u32,u64} d, a, rank:u32")
@having(Effects(), _OTHER_BLOCK)
def mapa(warp: Warp, a: Value, rank: Value) -> Value:
    warp.fail_in(mask_of(rank != 0) & warp.mask, Fault.OWN, rank)
    return a


@instruction("getctarank{.shared::cluster}.{u32,u64} d:u32, a")
def getctarank() -> Value:
    return constant(0, U32)


@instruction(
    f"st.async{{.weak}}{{.cluster}}{_SIGNALS}{{.vector}}.type [a], {{b}}, [barrier]",
    space=_SPACE,
    vector="v2 v4",
    type="b32 b64 u32 u64 s32 s64 f32 f64",
)
@having(Effects(lambda run: [*stored(run, count=1), *updated(run, 1)], writes=True, space="shared", order=Order.POSTS))
def st_async(op: Modifiers, warp: Warp, a: Value, b: list[Value], barrier: Value) -> None:
    size = len(b) * op.element().size
    require(len(b) == op.length and size <= 16, f"it cannot take {len(b)} values")
    access.store(warp, "shared", access.shared_address(warp, op.space, a), b)
    complete_bytes(warp, access.shared_address(warp, op.space, barrier), warp.lane.like(size))


@instruction(_RED, space=_SPACE, operation="and or xor", type="b32")
@instruction(_RED, space=_SPACE, operation="add min max", type="u32 s32")
@instruction(_RED, space=_SPACE, operation="inc dec", type="u32")
@instruction(_RED, space=_SPACE, operation="add", type="u64 s64")
@having(Effects(updated, reads=True, writes=True, space="shared", strength=Strength.ATOMIC, order=Order.POSTS))
def red_async(op: Modifiers, warp: Warp, a: Value, b: Value, barrier: Value) -> None:
    operands = Buffer.holding(b)

    def update(old: Value, lane: Value) -> Value:
        return combine(op.operation, old, operands.read(lane, 1), constant(1, PRED))

    access.update(warp, "shared", access.shared_address(warp, op.space, a), b, update)
    complete_bytes(warp, access.shared_address(warp, op.space, barrier), warp.lane.like(b.format.size))


@instruction("barrier.cluster.arrive{.release,.relaxed}{.aligned} ; +cluster_phase:u64")
@having(Effects(order=Order.POSTS, mailbox=Mailbox.CLUSTER))
def cluster_arrive(warp: Warp, cluster_phase: Value) -> Value:
    """A thread counts its own arrivals, and the block those of all."""
    warp.counts("cluster_arrivals")[warp.field("warp")] += count_ones(warp.mask).to(U64)
    warp.note_progress()
    return cluster_phase + 1


@expansion("barrier.cluster.wait{.acquire}{.aligned}")
def cluster_wait(code: Emitter, op: Modifiers) -> None:
    code.repeat_until("rrlab.cluster_arrived.u32")


@instruction("rrlab.cluster_arrived.u32 d; cluster_phase:u64")
@having(Effects(order=Order.COLLECTS, mailbox=Mailbox.CLUSTER))
def cluster_arrived(warp: Warp, cluster_phase: Value) -> Value:
    arrivals = warp.counts("cluster_arrivals").read(0, WARPS).reduce("add")
    return warp.wait_unless(mask_of(cluster_phase * warp.field("threads") > arrivals) & warp.mask == 0)
