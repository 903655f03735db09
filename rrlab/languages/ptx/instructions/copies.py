"""cp.async, and bulk copies and reductions without tensor maps.

A copy is made at once, which is one of the orders that a card may choose, and then tells its mbarrier.
"""

import functools
from collections.abc import Callable, Iterator

from rrlab.languages.ptx.declare import Declarer, Emitter, Modifiers, expansion, having, instruction
from rrlab.languages.ptx.instructions.cluster import multicast
from rrlab.languages.ptx.instructions.mbarrier import complete_copy
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine import access
from rrlab.machine.access_logs import note_outcome
from rrlab.machine.effects import (
    MEMORY,
    Bits,
    Effects,
    Execution,
    Flight,
    Order,
    Relation,
    Strength,
    Wire,
    whole,
)
from rrlab.machine.operations.memory import combine, updated
from rrlab.machine.program import Failure, require
from rrlab.machine.state import LANES, Fault
from rrlab.machine.warp import Warp, each_lane, for_all_lanes, mask_of
from rrlab.numerics.formats import PRED, U8, U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Value, constant, loop, when, where

_OPCODE = "cp.async.{ca,cg}.smem.global{.L2::64B,.L2::128B,.L2::256B}"
_CHUNK = 16  # addresses and sizes are multiples of it
_BAD_SIZE = Failure("moves {value:,} bytes, which is not a multiple of 16", "PTX leaves that open.")
_OPERANDS = "[target], [source], size:u32"
SIGNALS = "mbarrier::complete_tx::bytes"
_TO_GLOBAL = "async.bulk.space.origin.bulk_group{.L2::cache_hint}"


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
@having(Effects(_copied, ("taken", "ignored"), reads=True, writes=True, space="shared", flight=Flight.COPY))
def cp_async(warp: Warp, target: Value, source: Value, size: int, taken: Value | None, ignored: Value | None) -> None:
    """Only `taken` bytes are read, and the rest are zeros."""
    require(size in (4, 8, 16), "it copies 4, 8 or 16 bytes")
    if taken is None:
        taken = warp.lane.like(size) if ignored is None else where(ignored, 0, warp.lane.like(size))
    whole = mask_of(taken >= size) & warp.mask
    data = Buffer.holding(access.load_rows(warp, "global", for_all_lanes(source), size, whole).read(0, LANES * size))
    with when(mask_of(taken != 0) & warp.mask & ~whole != 0, likely=False), loop(size) as byte:
        partial = mask_of(byte.to(U32) < taken) & warp.mask & ~whole
        loaded = access.load_rows(warp, "global", for_all_lanes(source) + byte, 1, partial)
        with each_lane(partial) as lane:
            data[lane * size + byte.to(U32)] = loaded[lane]
    access.store_rows(warp, "shared", target, data.read(0, LANES * size), size)


def _grouping(op: Modifiers) -> Order:
    return Order.COMMITS if op.commit_group else Order.AWAITS if op.wait_group else Order.COMMITS | Order.AWAITS


@instruction("cp.async.commit_group")
@instruction("cp.async.wait_group #pending")
@instruction("cp.async.wait_all")
@having(lambda op: Effects(order=_grouping(op), flight=Flight.COPY))
def wait_for_copies() -> None:
    """No copy is ever pending."""


def _transferred(op: Modifiers, run: Execution) -> Iterator[Wire]:
    """Each lane makes a read and then a write. One access to all their mbarriers may follow."""
    for number in range(0, len(run.accesses) - 1, 2):
        source, target = whole(run, MEMORY, number), whole(run, MEMORY, number + 1)
        both, lanes = min(source.width, target.width), run.accesses[number + 1].lanes
        if "reduce" in op.words:
            yield from (Wire(Relation.COMPUTE, target, each, lanes) for each in (target, source))
        else:
            yield Wire(Relation.COPY, target._replace(width=both), source._replace(width=both), lanes)
    if "barrier" in run.operands:
        yield from updated(run, -1)


def transfer_effects(op: Modifiers) -> Effects:
    return Effects(
        functools.partial(_transferred, op),
        controls=("size", "policy"),
        reads=True,
        writes=True,
        space=op.space,
        strength=Strength.ATOMIC if "reduce" in op.words else Strength.WEAK,
        order=Order.POSTS if SIGNALS in op.words else Order.NONE,
        flight=Flight.SIGNALLED if SIGNALS in op.words else Flight.BULK,
        is_heavy=True,
    )


def _reduce_global(modifiers: str, **choices: str) -> Declarer:
    syntax = f"cp.reduce.{_TO_GLOBAL}.operation{modifiers}.type {_OPERANDS}, policy:b64?"
    return instruction(syntax, space="global", origin="shared::cta", **choices)


def _reduce_shared(**choices: str) -> Declarer:
    syntax = f"cp.reduce.async.bulk.space.origin.{SIGNALS}.operation.type {_OPERANDS}, [barrier]"
    return instruction(syntax, space="shared::cluster", origin="shared::cta", **choices)


@instruction(f"cp.{_TO_GLOBAL} {_OPERANDS}, policy:b64?", space="global", origin="shared::cta")
@instruction(
    f"cp.async.bulk.space.origin.{SIGNALS}{{.L2::cache_hint}} {_OPERANDS}, [barrier], policy:b64?",
    space="shared::cta shared::cluster",
    origin="global",
)
@instruction(
    f"cp.async.bulk.space.origin.{SIGNALS} {_OPERANDS}, [barrier]", space="shared::cluster", origin="shared::cta"
)
@having(transfer_effects, _BAD_SIZE)
def bulk_copy(op: Modifiers, warp: Warp, target: Value, source: Value, size: Value, barrier: Value | None) -> None:
    _transfer(op, warp, target, source, size, barrier)


@expansion(
    f"cp.async.bulk.shared::cluster.global.{SIGNALS}.multicast::cluster{{.L2::cache_hint}} "
    "target, source, size, barrier, mask, policy?"
)
def bulk_multicast(code: Emitter, op: Modifiers, *operands: Operand) -> None:
    multicast(code, op, operands, barrier=3)


@_reduce_global("", operation="and or xor", type="b32 b64")
@_reduce_global("", operation="add min max", type="u32 s32 u64 s64")
@_reduce_global("", operation="inc dec", type="u32")
@_reduce_global("", operation="add", type="f32 f64")
@_reduce_global(".noftz", operation="add", type="f16 bf16")
@_reduce_global("", operation="min max", type="f16 bf16")
@_reduce_shared(operation="and or xor", type="b32")
@_reduce_shared(operation="add min max", type="u32 s32")
@_reduce_shared(operation="inc dec", type="u32")
@_reduce_shared(operation="add", type="u64")
@having(transfer_effects, _BAD_SIZE)
def bulk_reduce(op: Modifiers, warp: Warp, target: Value, source: Value, size: Value, barrier: Value | None) -> None:
    """As red, except that f32 keeps its subnormals in global memory too."""
    as_in_shared = constant(op.space != "global" or op.type == "f32", PRED)

    def reduce(old: Value, new: Value) -> Value:
        return combine(op.operation, old.view(op.element()), new.view(op.element()), as_in_shared)

    _transfer(op, warp, target, source, size, barrier, reduce)


@instruction("cp.async.bulk.prefetch.L2.global{.L2::cache_hint} [a], size:u32, policy:b64?")
def prefetch_in_bulk() -> None:
    """There is no cache."""


@instruction("cp.async.bulk.commit_group")
@instruction("cp.async.bulk.wait_group{.read} #pending")
@having(lambda op: Effects(order=_grouping(op), flight=Flight.BULK_READ if op.read else Flight.BULK))
def order_bulk_copies() -> None:
    """No copy is ever pending."""


def _transfer(
    op: Modifiers,
    warp: Warp,
    target: Value,
    source: Value,
    size: Value,
    barrier: Value | None,
    reduce: Callable[[Value, Value], Value] | None = None,
) -> None:
    warp.fail_in(mask_of(size % _CHUNK != 0) & warp.mask, Fault.OWN, size)
    targets, sources, sizes = (Buffer.holding(for_all_lanes(each)) for each in (target, source, size.to(U64)))
    with each_lane(warp.mask) as lane:
        read, readable = access.locate_range(warp, op.origin, lane, sources[lane], sizes[lane], _CHUNK)
        written, writable = access.locate_range(warp, op.space, lane, targets[lane], sizes[lane], _CHUNK, write=True)
        changes = Cell(constant(0, PRED))
        with access.locked(warp, needed=bool(reduce) and op.space == "global"), loop(writable, _CHUNK) as offset:
            chunk = Cell(constant(0, U8, _CHUNK))
            with when(offset < readable, likely=True):
                chunk.value = read.read(offset, _CHUNK)
            old = written.read(offset, _CHUNK)
            written[offset] = reduce(old, chunk.value) if reduce else chunk.value
            changes.value |= (chunk.value != old).any()
        if op.space == "global" and not reduce:  # lanes that store the same bytes do not race
            note_outcome(warp, changes.value.to(U32) << lane.to(U32))
    warp.note_progress()
    if barrier is not None:
        complete_copy(warp, op.space, target, barrier, size)
