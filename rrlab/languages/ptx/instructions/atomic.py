"""atom and red."""

import functools

from rrlab.languages.ptx.declare import Declarer, Modifiers, reuse
from rrlab.machine.operations import memory
from rrlab.machine.program import Operation
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan
from rrlab.numerics.formats import F32, F64
from rrlab.numerics.lanes import Value, where

_COMMON = "{.relaxed,.acquire,.release,.acq_rel}{.scope}{.space}{.L2::cache_hint}"
_HALVES = "f16 f16x2 bf16 bf16x2"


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
@_atom(".operation.type", "{b}", operation="exch", type="b32 b64 b128")
@_atom(".operation.type", "{b}, c", operation="cas", type="b16 b32 b64 b128")
def atom(op: Modifiers) -> Operation:
    returns = op.mnemonic == "atom"
    return memory.atomic(
        op.space,
        op.length,
        functools.partial(combine, op.operation),
        returns=returns,
        acquires=returns and (op.acquire or op.acq_rel),
        exchanges=op.operation == "exch",
    )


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
    return memory.UPDATES[operation](old, b)
