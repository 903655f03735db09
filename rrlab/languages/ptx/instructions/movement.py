"""Moves, loads, stores and address conversion."""

from rrlab.languages.ptx.declare import Declarer, Modifiers, Trait, having, instruction, reuse
from rrlab.machine import access
from rrlab.machine.effects import (
    Effects,
    Execution,
    Relation,
    Strength,
    Wire,
    whole,
)
from rrlab.machine.operations import memory
from rrlab.machine.operations.bits import MOVE
from rrlab.machine.program import Operation, require
from rrlab.machine.state import WINDOWS
from rrlab.numerics.formats import U64
from rrlab.numerics.lanes import Value

_TYPES = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"
_SPACES = "global shared shared::cta shared::cluster local const param param::entry"
_HINTS = "{.l1}{.l2}{.L2::cache_hint}{.prefetch}"
_WORDS = {
    "type": _TYPES,
    "space": _SPACES,
    "vector": "v2 v4 v8",
    "l1": "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate",
    "l2": "L2::evict_normal L2::evict_first L2::evict_last",
    "prefetch": "L2::64B L2::128B L2::256B",
}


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
    return memory.load(op.space, _length(op), _strength(op), polls=True, acquires=op.acquire)


@_transfer("st{.weak}{.wb,.cg,.cs,.wt} [a], {b}")
@_transfer("st.volatile [a], {b}")
@_transfer("st{.mmio}.{relaxed,release}.scope [a], {b}")
def st(op: Modifiers) -> Operation:
    return memory.store(op.space, _length(op), _strength(op), releases=op.release)


def _same_place(run: Execution) -> list[Wire]:
    return [Wire(Relation.CONVERT, whole(run, "d"), whole(run, "a"))]


@instruction("cvta{.to}.space.{u32,u64} d, a", space=_SPACES)
@having(Effects(_same_place))
def cvta(op: Modifiers, a: Value) -> Value:
    window = WINDOWS.get(op.space, 0)
    require(a.format is U64 or op.to, "a generic address takes 64 bits")
    return a - window if op.to else access.generic(op.space, a)


@instruction("isspacep.space p:pred, a:u64", space=_SPACES)
def isspacep(op: Modifiers, a: Value) -> Value:
    """The parameters lie within the global window."""
    if op.space == "global":
        return ~(access.is_in_window("shared", a) | access.is_in_window("local", a) | access.is_in_window("const", a))
    return access.is_in_window(op.space, a)


def _length(op: Modifiers) -> int:
    length = op.length
    require(length * op.element().bits <= 256, "a vector has at most 256 bits")
    return length


def _strength(op: Modifiers) -> Strength:
    return Strength.VOLATILE if op.volatile else Strength.COHERENT if op.scope else Strength.WEAK
