"""Moves, loads, stores, atomic operations, fences, and the hints that change nothing in a replay."""

import functools

from rrlab.languages.ptx.declare import Declarer, Emitter, Modifiers, Trait, having, instruction, reuse
from rrlab.languages.ptx.syntax import Address, Operand, Vector
from rrlab.machine import access
from rrlab.machine.effects import (
    Effects,
    Execution,
    Order,
    Relation,
    Scope,
    Strength,
    Wire,
    whole,
)
from rrlab.machine.operations import memory
from rrlab.machine.operations.bits import MOVE
from rrlab.machine.program import Operation, require
from rrlab.machine.state import Fault
from rrlab.machine.warp import Warp, for_all_lanes, mask_of
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Value, constant

_TYPES = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"
_SPACES = "global shared shared::cta shared::cluster local const param param::entry"
_SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER}
_HINTS = "{.l1}{.l2}{.L2::cache_hint}{.prefetch}"
_WORDS = {
    "type": _TYPES,
    "space": _SPACES,
    "vector": "v2 v4 v8",
    "l1": "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate",
    "l2": "L2::evict_normal L2::evict_first L2::evict_last",
    "prefetch": "L2::64B L2::128B L2::256B",
}
_COMMON = "{.relaxed,.acquire,.release,.acq_rel}{.scope}{.space}{.L2::cache_hint}"
_WIDEST_VECTOR = 32  # bytes
_HALVES = "f16 f16x2 bf16 bf16x2"
_PRIORITIES = "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"


def _transfer(syntax: str) -> Declarer:
    """Loads and stores share their state spaces, cache hints, types and the operand for a cache policy."""
    opcode, operands = syntax.split(" ", 1)
    return reuse(f"{opcode}{{.space}}{_HINTS}{{.vector}}.type {operands}, policy:b64?", Trait.LOOSE, **_WORDS)


@reuse("mov.type d, a", type="pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64")
@reuse("mov.{b16,b32,b64,b128} d, {a}:part")
@reuse("mov.{b16,b32,b64,b128} {d}:part, a")
def mov() -> Operation:
    return MOVE


@instruction("mov.vector.type {d}, {a}", vector="v2 v4", type="b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")
@having(MOVE.effects)
def mov_vector(op: Modifiers, a: list[Value]) -> list[Value]:
    require(len(a) == _length(op), f"it takes {op.length} values, not {len(a)}")
    return a


@_transfer("ld{.weak}{.nc}{.ca,.cs,.lu} {d}, [a]")
@_transfer("ld.nc.cg {d}, [a]")
@_transfer("ldu {d}, [a]")
def ld(op: Modifiers) -> Operation:
    return memory.load(op.space, _length(op))


@_transfer("ld{.weak}.{cg,cv} {d}, [a]")
@_transfer("ld.volatile {d}, [a]")
@_transfer("ld{.mmio}.{relaxed,acquire}.scope {d}, [a]")
def ld_coherent(op: Modifiers) -> Operation:
    """The loads with which a thread can wait for another."""
    return memory.load(op.space, _length(op), _strength(op), polls=True, acquires=op.acquire, scope=scope_of(op))


@_transfer("st{.weak}{.wb,.cg,.cs,.wt} [a], {b}")
@_transfer("st.volatile [a], {b}")
@_transfer("st{.mmio}.{relaxed,release}.scope [a], {b}")
@_transfer("st.async{.mmio}.release.scope [a], {b}")
def st(op: Modifiers) -> Operation:
    return memory.store(op.space, _length(op), _strength(op), releases=op.release, scope=scope_of(op))


def store_around_sinks(code: Emitter, opcode: str, address: Address, values: Vector, *policy: Operand) -> None:
    """A store of 256 bits leaves an element alone that is written as `_`."""
    size, words = _WIDEST_VECTOR // len(values.items), opcode.split(".")
    require(
        f"v{len(values.items)}" in words and words[-1][1:] == str(8 * size), "only a store of 256 bits can have a `_`"
    )
    words.remove(f"v{len(values.items)}")
    code.emit("rrlab.check_alignment", address, _WIDEST_VECTOR)
    for number, value in enumerate(values.items):
        if value is not None:
            code.emit(".".join(words), address._replace(offset=address.offset + number * size), value, *policy)


@instruction("rrlab.check_alignment [a], #size")
def check_alignment(warp: Warp, a: Value, size: int) -> None:
    address = for_all_lanes(a)
    warp.fail_in(mask_of(address % size != 0) & warp.mask, Fault.MISALIGNED, address, size)


def _same_place(run: Execution) -> list[Wire]:
    return [Wire(Relation.CONVERT, whole(run, "d"), whole(run, "a"))]


@instruction("cvta{.to}.space.{u32,u64} d, a", space=_SPACES)
@having(Effects(_same_place))
def cvta(op: Modifiers, a: Value) -> Value:
    window = access.window_start(op.space) or 0
    require(a.format is U64 or op.to, "a generic address takes 64 bits")
    return a - window if op.to else access.generic(op.space, a)


@instruction("isspacep.space p:pred, a:u64", space=_SPACES)
def isspacep(op: Modifiers, warp: Warp, a: Value) -> Value:
    """The parameters lie within the global window."""
    if op.space == "global":
        return ~(access.is_in_window("shared", a) | access.is_in_window("local", a) | access.is_in_window("const", a))
    if op.space == "shared":
        return access.is_in_window("shared", a) & (access.rank_of(a) == warp.field("rank").to(U32))
    return access.is_in_window("shared" if op.space == "cluster" else op.space, a)


def _length(op: Modifiers) -> int:
    length = op.length
    require(length * op.element().size <= _WIDEST_VECTOR, "a vector has at most 256 bits")
    return length


def _strength(op: Modifiers) -> Strength:
    if op.volatile or op.scope:
        return Strength.VOLATILE if op.volatile else Strength.COHERENT
    return Strength.UNCACHED if {"cg", "cv", "wt"}.intersection(op.words) else Strength.WEAK


def _order(op: Modifiers, otherwise: Order) -> Order:
    return Order.FENCES if op.acq_rel else Order.ACQUIRES if op.acquire else Order.RELEASES if op.release else otherwise


def _atom(modifiers: str, operands: str, **choices: str) -> Declarer:
    choices["space"] = "global shared shared::cta shared::cluster"
    return reuse(f"atom{_COMMON}{modifiers} {{d}}, [a], {operands}, policy:b64?", **choices)


def _atom_and_red(modifiers: str, **choices: str) -> Declarer:
    choices["space"] = "global shared shared::cta shared::cluster"
    red = reuse(f"red{_COMMON}{modifiers} [a], {{b}}, policy:b64?", **choices)
    return lambda function: red(_atom(modifiers, "{b}", **choices)(function))


@_atom_and_red(".operation.type", operation="and or xor", type="b32 b64")
@_atom_and_red(".operation.type", operation="add min max", type="u32 s32 u64 s64")
@_atom_and_red(".operation.type", operation="inc dec", type="u32")
@_atom_and_red(".operation.type", operation="add", type="f64")
@_atom_and_red(".operation{.vector}.type", operation="add", vector="v2 v4", type="f32")
@_atom_and_red(".operation.noftz{.vector}.type", operation="add min max", vector="v2 v4 v8", type=_HALVES)
@reuse(
    "red.async{.mmio}.release.scope{.space}.operation.type [a], {b}",
    space="global",
    operation="add",
    type="u32 s32 u64 s64",
)
@_atom(".operation.type", "{b}", operation="exch", type="b32 b64 b128")
@_atom(".operation.type", "{b}, c", operation="cas", type="b16 b32 b64 b128")
def atom(op: Modifiers) -> Operation:
    returns = op.mnemonic == "atom"
    return memory.atomic(
        op.space,
        op.length,
        functools.partial(memory.combine, op.operation),
        returns=returns,
        order=_order(op, Order.NONE),
        scope=scope_of(op),
        name=op.operation,
    )


@reuse("membar.{cta,gl,sys}")
@reuse("fence{.sc,.acq_rel,.acquire,.release}.scope")
@reuse("fence.acquire.sync_restrict::shared::cluster.cluster")
@reuse("fence.release.sync_restrict::shared::cta.cluster")
def fence(op: Modifiers) -> Operation:
    return memory.fence_of(_order(op, Order.FENCES), scope_of(op))


def scope_of(op: Modifiers, default: Scope = Scope.DEVICE) -> Scope:
    return next((_SCOPES[word] for word in op.words if word in _SCOPES), default)


def _proxy_order(op: Modifiers) -> Order:
    if op.alias or op.mbarrier_init:
        return Order.NONE
    if any("shared" in word for word in op.words):
        return Order.FENCES_SHARED_PROXY
    return Order.FENCES_GLOBAL_PROXY if "global" in op.words else Order.FENCES_GLOBAL_PROXY | Order.FENCES_SHARED_PROXY


@instruction("{fence,membar}.proxy.{alias,async}{.global,.shared::cta,.shared::cluster}")
@instruction("fence.mbarrier_init.release.cluster")
@instruction(
    "fence.proxy.async::generic.{acquire,release}.{sync_restrict::shared::cta,sync_restrict::shared::cluster}.cluster"
)
@having(lambda op: Effects(order=_proxy_order(op)))
def proxy_fence() -> None:
    """Asynchronous work is done at once, so all is in order already."""


@instruction("prefetch{.global,.local}.{L1,L2} [a]")
@instruction("prefetch.global.{L2::evict_last,L2::evict_normal} [a]")
@instruction("prefetchu.L1 [a]")
@instruction("applypriority{.global}.L2::evict_normal [a], #size")
@instruction("discard{.global}.L2 [a], #size")
@instruction("griddepcontrol.{launch_dependents,wait}")
@instruction("setmaxnreg.{inc,dec}.sync.aligned.u32 #count")
@instruction("nanosleep.u32 a")
@instruction("pmevent{.mask} #a")
def hint() -> None:
    """No effect on any value."""


@instruction("createpolicy.fractional.first{.second}.b64 d, a:f32?", first=_PRIORITIES, second=_PRIORITIES)
@instruction(
    "createpolicy.range{.global}.first{.second}.b64 d, [a], b:u32, c:u32", first=_PRIORITIES, second=_PRIORITIES
)
@instruction("createpolicy.cvt.L2.b64 d, a")
def createpolicy() -> Value:
    """A policy is opaque, and no access looks at it."""
    return constant(0, U64)
