"""Moves, loads, stores and address conversion."""

from rrlab.languages.ptx.declare import Declarer, Modifiers, Trait, instruction, require
from rrlab.machine import access
from rrlab.machine.program import Form
from rrlab.machine.state import WINDOWS
from rrlab.machine.warp import Warp
from rrlab.numerics.formats import U64
from rrlab.numerics.lanes import Value, fence, interleave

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


def _transfer(syntax: str, *traits: Trait) -> Declarer:
    """Loads and stores share their state spaces, cache hints, types and the operand for a cache policy."""
    opcode, operands = syntax.split(" ", 1)
    return instruction(
        f"{opcode}{{.space}}{_HINTS}{{.vector}}.type {operands}, policy:b64?", Trait.LOOSE, *traits, **_WORDS
    )


@instruction("mov.type d, a", type="pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64")
def mov(a: Value) -> Value:
    return a


@instruction("mov.{b16,b32,b64,b128} d, {a}:part")
def pack(a: list[Value]) -> Value:
    return interleave(a)


@instruction("mov.{b16,b32,b64,b128} {d}:part, a")
def unpack(form: Form, a: Value) -> list[Value]:
    d = form.binding("d")
    return a.view(d.type.element).split(len(d.widths))


@instruction("mov.vector.type {d}, {a}", vector="v2 v4", type="b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")
def mov_vector(op: Modifiers, a: list[Value]) -> list[Value]:
    _check_length(op, a)
    return a


@_transfer("ld{.weak}{.nc}{.ca,.cs,.lu} {d}, [a]")
@_transfer("ld.nc.cg {d}, [a]")
@_transfer("ldu {d}, [a]")
def ld(op: Modifiers, warp: Warp, a: Value) -> list[Value]:
    return access.load(warp, op.space, a, op.element(), _length(op))


@_transfer("ld{.weak}.{cg,cv} {d}, [a]", Trait.POLLS)
@_transfer("ld.volatile {d}, [a]", Trait.POLLS)
@_transfer("ld{.mmio}.{relaxed,acquire}.scope {d}, [a]", Trait.POLLS)
def ld_coherent(op: Modifiers, warp: Warp, a: Value) -> list[Value]:
    """The loads with which a thread can wait for another."""
    values = ld(op, warp, a)
    access.poll(warp, op.space, a, values)
    if op.acquire:
        fence()
    return values


@_transfer("st{.weak}{.wb,.cg,.cs,.wt} [a], {b}")
@_transfer("st.volatile [a], {b}")
@_transfer("st{.mmio}.{relaxed,release}.scope [a], {b}")
def st(op: Modifiers, warp: Warp, a: Value, b: list[Value]) -> None:
    _check_length(op, b)
    if op.release:
        fence()
    access.store(warp, op.space, a, b)


@instruction("cvta{.to}.space.{u32,u64} d, a", space=_SPACES)
def cvta(op: Modifiers, a: Value) -> Value:
    window = WINDOWS.get(access.state_space(op.space) or "", 0)
    require(a.format is U64 or op.to, "a generic address takes 64 bits")
    return a - window if op.to else access.generic(op.space, a)


@instruction("isspacep.space p:pred, a:u64", space=_SPACES)
def isspacep(op: Modifiers, a: Value) -> Value:
    """The parameters lie within the global window."""
    if op.space == "global":
        return ~(access.is_in_window("shared", a) | access.is_in_window("local", a) | access.is_in_window("const", a))
    return access.is_in_window(access.state_space(op.space) or "", a)


def _length(op: Modifiers) -> int:
    length = op.length
    require(length * op.element().bits <= 256, "a vector has at most 256 bits")
    return length


def _check_length(op: Modifiers, values: list[Value]) -> None:
    require(len(values) == _length(op), f"it takes {_length(op)} values, not {len(values)}")
