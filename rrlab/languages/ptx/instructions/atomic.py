"""atom and red."""

from collections.abc import Callable

from rrlab.languages.ptx.declare import Declarer, Modifiers, Trait, instruction, require
from rrlab.languages.ptx.instructions.bits import LOGIC
from rrlab.machine import access
from rrlab.machine.state import LANES
from rrlab.machine.warp import Warp
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan
from rrlab.numerics.formats import F32, F64, U8, unsigned
from rrlab.numerics.lanes import Buffer, Value, interleave, maximum, minimum, where

_COMMON = "{.relaxed,.acquire,.release,.acq_rel}{.scope}{.space}{.L2::cache_hint}"
_HALVES = "f16 f16x2 bf16 bf16x2"


def _atom(modifiers: str, operands: str, **choices: str) -> Declarer:
    choices["space"] = "global shared shared::cta shared::cluster"
    return instruction(f"atom{_COMMON}{modifiers} {{d}}, [a], {operands}, policy:b64?", Trait.POLLS, **choices)


def _atom_and_red(modifiers: str, **choices: str) -> Declarer:
    choices["space"] = "global shared shared::cta shared::cluster"
    red = instruction(f"red{_COMMON}{modifiers} [a], {{b}}, policy:b64?", **choices)
    return lambda function: red(_atom(modifiers, "{b}", **choices)(function))


@_atom_and_red(".operation.type", operation="and or xor", type="b32 b64")
@_atom_and_red(".operation.type", operation="add min max", type="u32 s32 u64 s64")
@_atom_and_red(".operation.type", operation="inc dec", type="u32")
@_atom_and_red(".operation.type", operation="add", type="f64")
@_atom_and_red(".operation{.vector}.type", operation="add", vector="v2 v4", type="f32")
@_atom_and_red(".operation.noftz{.vector}.type", operation="add min max", vector="v2 v4 v8", type=_HALVES)
@_atom(".operation.type", "{b}", operation="exch", type="b32 b64 b128")
@_atom(".operation.type", "{b}, c", operation="cas", type="b16 b32 b64 b128")
def atom(op: Modifiers, warp: Warp, a: Value, b: list[Value], c: Value | None) -> list[Value]:
    """Lanes take effect from the lowest up."""
    require(len(b) == op.length, f"it cannot take {len(b)} values")
    packed = len(b[0]) // LANES
    words = interleave([value.view(unsigned(value.format.bits * packed)) for value in b]).view(b[0].format)
    count, operands = len(words) // LANES, Buffer.holding(words)
    replacements = None if c is None else Buffer.holding(c)
    in_shared = Buffer.holding(access.is_in_window("shared", access.for_all_lanes(access.generic(op.space, a))).to(U8))

    def update(old: Value, lane: Value) -> Value:
        operand = operands.read(lane * count, count)
        if replacements:
            return where(old == operand, replacements.read(lane, 1), old)
        return combine(op.operation, old, operand, in_shared[lane] != 0)

    old = access.update(warp, op.space, a, words, update).view(unsigned(words.format.bits * packed)).split(len(b))
    if op.mnemonic == "atom":
        access.poll(warp, op.space, a, old)
    return old


def combine(operation: str, old: Value, b: Value, in_shared: Value) -> Value:
    """What an atomic operation or a reduction leaves in memory."""
    if old.format.is_float:
        if operation != "add":
            return arithmetic.extreme(old, b, greatest=operation == "max")
        if old.format is F32:  # only the adder at global memory flushes
            return where(in_shared, arithmetic.add(old, b), arithmetic.add(old, b, ftz=True))
        total = arithmetic.add(old, b)
        return (
            where(in_shared, total, where(is_nan(b), b, where(is_nan(old), old, total))) if old.format is F64 else total
        )
    operations: dict[str, Callable[[Value, Value], Value]] = {
        **LOGIC,
        "add": lambda old, b: old + b,
        "min": minimum,
        "max": maximum,
        "inc": lambda old, b: where(old >= b, 0, old + 1),
        "dec": lambda old, b: where((old == 0) | (old > b), b, old - 1),
        "exch": lambda old, b: b,
    }
    return operations[operation](old, b)
