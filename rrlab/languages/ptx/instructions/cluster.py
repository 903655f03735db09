"""Clusters: addresses in other blocks, asynchronous stores, multicast, and the cluster's barrier."""

from collections.abc import Sequence

from rrlab.languages.ptx.declare import Emitter, Modifiers, expansion, having, instruction
from rrlab.languages.ptx.instructions.mbarrier import complete_copy, posting
from rrlab.languages.ptx.syntax import Address, Operand
from rrlab.machine import access
from rrlab.machine.effects import Effects, Flight, Mailbox, Order, Strength
from rrlab.machine.operations.memory import combine, stored, updated
from rrlab.machine.program import Failure, require
from rrlab.machine.registers import Register
from rrlab.machine.state import Fault, Kind
from rrlab.machine.warp import Warp, for_all_lanes, mask_of
from rrlab.numerics.formats import PRED, U32
from rrlab.numerics.lanes import Buffer, Value, constant

_SIGNALS = "{.space}.mbarrier::complete_tx::bytes"
_RED = f"red.async.relaxed.cluster{_SIGNALS}.operation.type [a], b, [barrier]"
_SPACE = "shared::cluster"
_MULTICAST = "multicast::cluster"
_BEYOND = Failure("has the mask {value:#x}, which names blocks that its cluster does not have", "Check launch.cluster.")


@instruction("mapa{.shared::cluster}.{u32,u64} d, a, rank:u32")
def mapa(a: Value, rank: Value) -> Value:
    """Any rank gives an address. Only an access shows whether there is such a block."""
    return access.in_block(rank, a)


@instruction("getctarank{.shared::cluster}.{u32,u64} d:u32, a")
def getctarank(a: Value) -> Value:
    return access.rank_of(a)


@instruction(
    f"st.async{{.weak}}{{.cluster}}{_SIGNALS}{{.vector}}.type [a], {{b}}, [barrier]",
    space=_SPACE,
    vector="v2 v4",
    type="b32 b64 u32 u64 s32 s64 f32 f64",
)
@having(
    Effects(
        lambda run: [*stored(run, count=1), *updated(run, 1)],
        writes=True,
        space="shared",
        order=Order.POSTS,
        flight=Flight.SIGNALLED,
    )
)
def st_async(op: Modifiers, warp: Warp, a: Value, b: list[Value], barrier: Value) -> None:
    size = len(b) * op.element().size
    require(len(b) == op.length and size <= 16, f"it cannot take {len(b)} values")
    access.store(warp, "cluster", access.shared_address(warp, op.space, a), b)
    complete_copy(warp, op.space, a, barrier, warp.lane.like(size))


@instruction(_RED, space=_SPACE, operation="and or xor", type="b32")
@instruction(_RED, space=_SPACE, operation="add min max", type="u32 s32")
@instruction(_RED, space=_SPACE, operation="inc dec", type="u32")
@instruction(_RED, space=_SPACE, operation="add", type="u64 s64")
@having(
    Effects(
        updated,
        reads=True,
        writes=True,
        space="shared",
        strength=Strength.ATOMIC,
        order=Order.POSTS,
        flight=Flight.SIGNALLED,
    )
)
def red_async(op: Modifiers, warp: Warp, a: Value, b: Value, barrier: Value) -> None:
    operands = Buffer.holding(b)

    def update(old: Value, lane: Value) -> Value:
        return combine(op.operation, old, operands.read(lane, 1), constant(1, PRED))

    access.update(warp, "cluster", access.shared_address(warp, op.space, a), b, update)
    complete_copy(warp, op.space, a, barrier, warp.lane.like(b.format.size))


def multicast(code: Emitter, op: Modifiers, operands: Sequence[Operand], barrier: int) -> None:
    """Expand a copy into a plain one for each block that its mask may name. `barrier` is that operand's position."""
    plain = list(operands)
    mask = plain.pop(-2 if "L2::cache_hint" in op.words else -1)
    require(len(plain) > barrier, f"its operands do not fit {op.definition.syntax}")
    ends = plain[0], plain[barrier]
    opcode = ".".join([op.mnemonic, *(word for word in op.words if word != _MULTICAST)])
    for rank in range(code.ranks):
        is_named, target, signal = Register("is named", "pred"), Register("target", "u32"), Register("mbarrier", "u32")
        with code.guarded(None):
            code.emit("mov.pred", is_named, 0)
        code.emit("rrlab.receiver.shared::cluster.u32", target, signal, is_named, *ends, mask, rank)
        plain[0], plain[barrier] = Address(target, 0), Address(signal, 0)
        with code.guarded(is_named):
            code.emit(opcode, *plain)
    code.emit("rrlab.check_receivers", mask)


@instruction("rrlab.receiver.shared::cluster.u32 d, q, p:pred, [target], [barrier], mask:b16, rank")
def receiver(target: Value, barrier: Value, mask: Value, rank: Value) -> tuple[Value, Value, Value]:
    target, barrier = (access.in_block(rank, for_all_lanes(each).to(U32)) for each in (target, barrier))
    return target, barrier, mask.to(U32) >> rank & 1 != 0


@instruction("rrlab.check_receivers mask:b16")
@having(Effects(), _BEYOND)
def check_receivers(warp: Warp, mask: Value) -> None:
    warp.fail_in(mask_of(mask.to(U32) >> warp.field("blocks").to(U32) != 0) & warp.mask, Fault.OWN, mask)


@expansion("barrier.cluster.arrive{.release,.relaxed}{.aligned}")
def cluster_arrive(code: Emitter, op: Modifiers) -> None:
    code.emit("rrlab.cluster.post.relaxed" if op.relaxed else "rrlab.cluster.post")
    code.control(Kind.CLUSTER_ARRIVE)


@expansion("barrier.cluster.wait{.acquire}{.aligned}")
def cluster_wait(code: Emitter, op: Modifiers) -> None:
    code.control(Kind.CLUSTER_WAIT)
    code.emit("rrlab.cluster.collect")


@instruction("rrlab.cluster.{post,collect}{.relaxed}")
@having(lambda op: Effects(order=posting(op) if op.post else Order.COLLECTS, mailbox=Mailbox.CLUSTER))
def order_cluster() -> None:
    """Only for the checks: one host thread runs a cluster."""
