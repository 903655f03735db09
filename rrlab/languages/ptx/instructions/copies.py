"""cp.async, and bulk copies and reductions without tensor maps.

A copy is made at once, which is one of the orders that a card may choose, and then tells its mbarrier.
"""

import functools
from collections.abc import Callable, Iterator

from rrlab.languages.ptx.declare import Declarer, Modifiers, having, instruction
from rrlab.languages.ptx.instructions.mbarrier import complete_bytes
from rrlab.machine import access
from rrlab.machine.effects import (
    MEMORY,
    Bits,
    Effects,
    Execution,
    Order,
    Relation,
    Strength,
    Wire,
    whole,
)
from rrlab.machine.operations.memory import combine, updated
from rrlab.machine.program import Failure, require
from rrlab.machine.state import LANES, Fault
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import PRED, U8, U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Value, constant, loop, when, where

_OPCODE = "cp.async.{ca,cg}.smem.global{.L2::64B,.L2::128B,.L2::256B}"
_CHUNK = 16  # addresses and sizes are multiples of it
_BAD_SIZE = Failure("moves {value:,} bytes, which is not a multiple of 16", "PTX leaves that open.")
_OPERANDS = "[target], [source], size:u32"
_SIGNALS = "mbarrier::complete_tx::bytes"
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


def _effects(op: Modifiers) -> Effects:
    return Effects(
        functools.partial(_transferred, op),
        controls=("size", "policy"),
        reads=True,
        writes=True,
        space=op.space,
        strength=Strength.ATOMIC if "reduce" in op.words else Strength.WEAK,
        order=Order.RUNS_AHEAD | Order.POSTS if _SIGNALS in op.words else Order.RUNS_AHEAD,
        is_heavy=True,
    )


def _reduce_global(modifiers: str, **choices: str) -> Declarer:
    syntax = f"cp.reduce.{_TO_GLOBAL}.operation{modifiers}.type {_OPERANDS}, policy:b64?"
    return instruction(syntax, space="global", origin="shared::cta", **choices)


def _reduce_shared(**choices: str) -> Declarer:
    syntax = f"cp.reduce.async.bulk.space.origin.{_SIGNALS}.operation.type {_OPERANDS}, [barrier]"
    return instruction(syntax, space="shared::cluster", origin="shared::cta", **choices)


@instruction(f"cp.{_TO_GLOBAL} {_OPERANDS}, policy:b64?", space="global", origin="shared::cta")
@instruction(
    f"cp.async.bulk.space.origin.{_SIGNALS}{{.L2::cache_hint}} {_OPERANDS}, [barrier], policy:b64?",
    space="shared::cta shared::cluster",
    origin="global",
)
@instruction(
    f"cp.async.bulk.space.origin.{_SIGNALS} {_OPERANDS}, [barrier]", space="shared::cluster", origin="shared::cta"
)
@having(_effects, _BAD_SIZE)
def bulk_copy(op: Modifiers, warp: Warp, target: Value, source: Value, size: Value, barrier: Value | None) -> None:
    _transfer(op, warp, target, source, size, barrier)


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
@having(_effects, _BAD_SIZE)
def bulk_reduce(op: Modifiers, warp: Warp, target: Value, source: Value, size: Value, barrier: Value | None) -> None:
    """As red, except that f32 keeps its subnormals in global memory too."""
    as_in_shared = constant(op.space != "global" or op.type == "f32", PRED)

    def reduce(old: Value, new: Value) -> Value:
        return combine(op.operation, old.view(op.element()), new.view(op.element()), as_in_shared)

    _transfer(op, warp, target, source, size, barrier, reduce)


@instruction("cp.async.bulk.prefetch.L2.global{.L2::cache_hint} [a], size:u32, policy:b64?")
@instruction("cp.async.bulk.commit_group")
@instruction("cp.async.bulk.wait_group{.read} #pending")
def order_bulk_copies() -> None:
    """No copy is ever pending, and there is no cache."""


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
    targets, sources, sizes = (Buffer.holding(access.for_all_lanes(each)) for each in (target, source, size.to(U64)))
    with access.each_lane(warp.mask) as lane:
        read, readable = access.locate_range(warp, op.origin, lane, sources[lane], sizes[lane], _CHUNK)
        written, writable = access.locate_range(warp, op.space, lane, targets[lane], sizes[lane], _CHUNK, write=True)
        with access.locked(warp, needed=bool(reduce) and op.space == "global"), loop(writable, _CHUNK) as offset:
            chunk = Cell(constant(0, U8, _CHUNK))
            with when(offset < readable, likely=True):
                chunk.value = read.read(offset, _CHUNK)
            written[offset] = reduce(written.read(offset, _CHUNK), chunk.value) if reduce else chunk.value
    warp.note_progress()
    if barrier is not None:
        complete_bytes(warp, access.shared_address(warp, "shared", barrier), size)
