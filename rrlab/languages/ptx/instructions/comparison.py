"""Comparison and selection."""

from rrlab.languages.ptx.declare import Declarer, Modifiers, instruction, reuse
from rrlab.machine.operations.bits import LOGIC, SELECT
from rrlab.machine.program import Operation, require
from rrlab.machine.registers import TYPES
from rrlab.numerics.comparison import RELATIONS, compare_floats
from rrlab.numerics.floats import flush
from rrlab.numerics.formats import F16, F32, unsigned
from rrlab.numerics.lanes import Value, constant, where

_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_ANY = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64"
_PAIRS = "f16x2 bf16x2"
_WORDS = {
    "test": " ".join([*RELATIONS, *_UNSIGNED, *(f"{name}u" for name in RELATIONS), "num", "nan"]),
    "combine": " ".join(LOGIC),
}


def _tested(syntax: str, **choices: str) -> Declarer:
    """Declare a form without and with a predicate to combine."""
    plain = instruction(syntax.replace("{.combine}", ""), **_WORDS, **choices)
    combining = syntax.replace("{.combine}", ".combine") + ", c:pred"
    return lambda function: plain(instruction(combining, **_WORDS, **choices)(function))


@_tested("setp.test{.combine}{.ftz}.type p:pred|q:pred, a, b", type=f"{_ANY} f16 bf16 {_PAIRS}")
def setp(op: Modifiers, a: Value, b: Value, c: Value | None) -> tuple[Value, Value]:
    """`q` has the opposite test, or that of the high halves."""
    holds = _compare(op, a, b)
    p, q = holds.split(2) if op.type in _PAIRS.split() else (holds, ~holds)
    return _combined(op, p, c), _combined(op, q, c)


@_tested("set.test{.combine}{.ftz}.dtype.type d:dtype, a, b", dtype="u32 s32 f32 f16 bf16", type=f"{_ANY} f16")
@_tested("set.test{.combine}{.ftz}.dtype.type d:dtype, a, b", dtype="u16 s16 u32 s32", type="f16 bf16")
@_tested("set.test{.combine}{.ftz}.dtype.type d:dtype, a, b", dtype=f"u32 s32 {_PAIRS}", type=_PAIRS)
def set_(op: Modifiers, a: Value, b: Value, c: Value | None) -> Value:
    """True is 1.0, or all ones for an integer."""
    result, packed = TYPES[op.dtype], TYPES[op.type].packed
    holds = _combined(op, _compare(op, a, b), None if c is None else c.repeat(packed))
    true = constant(result.element.one if result.element.is_float else -1, unsigned(result.bits // packed))
    return where(holds, true, 0)


@reuse("selp.type d, a, b, c:pred", type=_ANY)
def selp() -> Operation:
    return SELECT


@instruction("slct.type.ctype d, a, b, c:ctype", type=_ANY, ctype="s32 f32")
@instruction("slct.ftz.type.ctype d, a, b, c:ctype", type=_ANY, ctype="f32")
def slct(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    return where(flush(c, op.ftz) >= 0, a, b)


def _compare(op: Modifiers, a: Value, b: Value) -> Value:
    require(not op.ftz or a.format in (F16, F32), f".ftz does not apply to {a.format}")
    if not a.format.is_float:
        require(op.test in RELATIONS or op.test in _UNSIGNED, f".{op.test} does not apply to integers")
        return RELATIONS[_UNSIGNED[op.test]](a.bits, b.bits) if op.test in _UNSIGNED else RELATIONS[op.test](a, b)
    require(op.test not in _UNSIGNED, f".{op.test} does not apply to floats")
    return compare_floats(op.test, flush(a, op.ftz), flush(b, op.ftz))


def _combined(op: Modifiers, holds: Value, c: Value | None) -> Value:
    result: Value = holds if c is None else LOGIC[op.combine](holds, c)
    return result
