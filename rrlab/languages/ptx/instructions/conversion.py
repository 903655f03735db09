"""cvt."""

from rrlab.languages.ptx.declare import Modifiers, Trait, having, instruction, reuse
from rrlab.machine.effects import (
    Effects,
)
from rrlab.machine.operations.bits import RESIZE, converted
from rrlab.machine.program import Operation, require
from rrlab.numerics.arithmetic import clamped_to_integer, integer_as_float
from rrlab.numerics.floats import (
    as_wide,
    canonical,
    carried_nan,
    flush,
    is_finite,
    is_nan,
    narrow,
    relu,
    replace_bits,
    saturate,
    signed_zero_where,
    widen,
)
from rrlab.numerics.formats import BF16, F16, F32, F64, U32, Format, signed, unsigned
from rrlab.numerics.lanes import Value, clamp, interleave, to_integral, where

INTEGERS = "u8 u16 u32 u64 s8 s16 s32 s64"
FLOATS = "f16 bf16 f32 f64"
_CONVERTS = Effects(converted)
_TF32_UNUSED = (1 << 13) - 1


@reuse("cvt.dtype.type d:dtype, a", Trait.LOOSE, dtype=INTEGERS, type=INTEGERS)
def integer_to_integer() -> Operation:
    return RESIZE


@instruction("cvt.sat.dtype.type d:dtype, a", Trait.LOOSE, dtype=INTEGERS, type=INTEGERS)
@having(_CONVERTS)
def saturated_integer(op: Modifiers, a: Value) -> Value:
    target = op.element("dtype")
    return clamp(a, max(target.lowest, a.format.lowest), min(target.highest, a.format.highest)).to(target)


@instruction("cvt.rnd{.ftz}{.sat}.dtype.type d:dtype, a", Trait.LOOSE, dtype=FLOATS, type=INTEGERS)
@having(_CONVERTS)
def integer_to_float(op: Modifiers, a: Value) -> Value:
    result = integer_as_float(a, op.element("dtype"), op.rnd)
    return saturate(result) if op.sat else result


@instruction("cvt.irnd{.ftz}{.sat}.dtype.type d:dtype, a", Trait.LOOSE, dtype=INTEGERS, type=FLOATS)
@having(_CONVERTS)
def float_to_integer(op: Modifiers, a: Value) -> Value:
    """It always clamps. NaN gives 0, or only the top bit if either type has 64 bits."""
    target = op.element("dtype")
    return clamped_to_integer(_whole(op, a), target, nan=target.sign_bit if 64 in (target.bits, a.format.bits) else 0)


@instruction("cvt.irnd{.ftz}{.sat}.dtype.type d:dtype, a", Trait.LOOSE, dtype=FLOATS, type=FLOATS)
@having(_CONVERTS)
def float_to_whole_float(op: Modifiers, a: Value) -> Value:
    require(op.dtype == op.type, f".{op.irnd} needs both types to be the same")
    result = _converted(_whole(op, a), a.format, "rn")
    return saturate(result) if op.sat else result


@instruction("cvt{.rnd}{.ftz}{.sat}.dtype.type d:dtype, a", Trait.LOOSE, dtype=FLOATS, type=FLOATS)
@having(_CONVERTS)
def float_to_float(op: Modifiers, a: Value) -> Value:
    target = op.element("dtype")
    require(op.rnd or target.bits >= a.format.bits, "it needs a rounding mode")
    if not (op.ftz or op.sat) and (a.format, target) in ((BF16, F32), (F32, F32), (F64, F64)):
        return widen(a, target)  # these only move bits, so a NaN keeps them
    if op.ftz and a.format is F32 and target is not F16:
        a = canonical(flush(a))
    result = _converted(a, target, op.rnd or "rn")
    if op.ftz and target is F32:
        result = flush(result) if a.format is not F64 else _flushed_after_rounding(a, result, op.rnd)
    return saturate(result) if op.sat else result


@instruction("cvt.{rn,rz}{.relu}{.satfinite}.dtype.f32 d:dtype, a", Trait.LOOSE, dtype="f16 bf16")
@instruction("cvt.{rn,rz}{.relu}{.satfinite}.dtype.f32 d:dtype, a, b", Trait.LOOSE, dtype="f16x2 bf16x2")
@instruction("cvt.rn.satfinite{.relu}.dtype.f32 d:dtype, a, b", Trait.LOOSE, dtype="e4m3x2 e5m2x2")
@instruction("cvt.rn.satfinite{.relu}.dtype.type d:dtype, a", Trait.LOOSE, dtype="e4m3x2 e5m2x2", type="f16x2 bf16x2")
@having(_CONVERTS)
def to_narrow_floats(op: Modifiers, a: Value, b: Value | None) -> Value:
    """Of two operands, `a` goes to the upper half."""
    values = a if b is None else interleave([b, a])
    result = narrow(values, op.element("dtype"), "rz" if op.rz else "rn", finite=op.satfinite)
    return relu(result) if op.relu else result


@instruction("cvt.rn{.relu}.f16x2.type d:f16x2, a", Trait.LOOSE, type="e4m3x2 e5m2x2")
@having(_CONVERTS)
def from_fp8(op: Modifiers, a: Value) -> Value:
    return relu(widen(a, F16)) if op.relu else canonical(widen(a, F16))


@instruction("cvt.rna{.satfinite}.tf32.f32 d, a")
@instruction("cvt.{rn,rz}{.satfinite}{.relu}.tf32.f32 d, a")
@having(_CONVERTS)
def to_tf32(op: Modifiers, a: Value) -> Value:
    if not op.rna:
        a = relu(a) if op.relu else canonical(a)
    half = 0 if op.rz else (_TF32_UNUSED >> 1) + (1 if op.rna else a.bits >> 13 & 1)
    result = (where(is_finite(a), a.bits + half, a.bits) & ~_TF32_UNUSED).view(F32)
    if not op.satfinite:
        return result
    stays = is_finite(result) if op.rna else is_finite(result) | is_nan(a)
    return replace_bits(~stays, result.bits - (_TF32_UNUSED + 1), result)


@instruction("cvt.pack.sat.dtype.s32 d:u32, a, b", dtype="u16 s16")
@instruction("cvt.pack.sat.dtype.s32.b32 d:u32, a:s32, b:s32, c", dtype="u2 s2 u4 s4 u8 s8")
def pack(op: Modifiers, a: Value, b: Value, c: Value | None) -> Value:
    """c:a:b, with `a` and `b` clamped to fields."""
    field = (signed if op.dtype[0] == "s" else unsigned)(int(op.dtype[1:]))
    high, low = (clamp(x, field.lowest, field.highest).view(U32) & (1 << field.bits) - 1 for x in (a, b))
    packed = high << field.bits | low
    return packed if c is None else c << 2 * field.bits | packed


def _whole(op: Modifiers, a: Value) -> Value:
    return to_integral(as_wide(flush(a, op.ftz and a.format is F32)), op.irnd[:2])


def _converted(a: Value, target: Format, mode: str) -> Value:
    source = a.format
    if target.bits > source.bits or target is source:
        result = widen(a, target)
    else:
        result = narrow(a if source.bits > 16 else widen(a), target, mode)
    if F64 not in (source, target):
        return canonical(result) if target.bits > source.bits or target is source else result
    return where(is_nan(a), carried_nan(a, target), result)


def _flushed_after_rounding(a: Value, result: Value, mode: str) -> Value:
    is_subnormal = abs(narrow(a + a, F32, mode)) < 2.0**-125
    return signed_zero_where(is_subnormal, result)
