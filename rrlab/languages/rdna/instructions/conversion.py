"""Conversions among floats and integers. Where two values are packed, the first source gives the lower."""

import functools
from collections.abc import Iterator

from rrlab.languages.rdna.arithmetic import amended, in_format, invalid, settled
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import computed, instruction, lowers
from rrlab.languages.rdna.mode import FormatMode
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Bits, Effects, Execution, Relation, Wire, inputs, part_of, whole
from rrlab.machine.operations.bits import RESIZE, SHIFT_RIGHT, choices, converted, field_moved
from rrlab.machine.program import Form, Operation
from rrlab.machine.registers import Type
from rrlab.numerics.arithmetic import clamped_to_integer, integer_as_float, normalised
from rrlab.numerics.floats import (
    as_wide,
    exponent_field,
    flush,
    is_finite,
    is_nan,
    is_negative,
    narrow,
    overflows_fp8,
    power_of_two,
    quieted,
    replace_bits,
    widen,
    with_sign_of,
)
from rrlab.numerics.formats import E4M3, E5M2, F16, F32, F64, S32, U8, U16, U32, Format
from rrlab.numerics.lanes import Value, clamp, interleave, maximum, to_integral, where

FP8 = {"fp8": E4M3, "bf8": E5M2}
_FP8_NAN = {E4M3: 0xFF, E5M2: 0xFE}
_FP8_LIMIT = {E4M3: 480.0, E5M2: 65536.0}  # what the code after the largest would stand for


def _in_order(run: Execution) -> Iterator[Wire]:
    sources = inputs(run)
    for part, source in enumerate(sources):
        yield Wire(Relation.CONVERT, part_of(whole(run, "d"), part, len(sources)), source)


_converts = meaning(Effects(_in_order, stays_in_lane=True))


def _target(form: Form) -> Format:
    return form.operand("d").type.element


def _together(a: Value, b: Value | None) -> Value:
    return a if b is None else interleave([a, b])


def _byte(code: WaveBuilder, word: Scalar, number: int, element: Format) -> Scalar:
    if word.number is not None:
        return Scalar.of(word.number >> 8 * number, element)
    return (code.apply(SHIFT_RIGHT, word.format, word, Scalar.of(8 * number)) if number else word).low(element)


# Among f16, f32 and f64.


@instruction("{s,v}_cvt_f16_f32 d:f16, a", "{s,v}_cvt_f32_f16 d:f32, a", "v_cvt_f64_f32 d:f64, a")
@_converts
def float_to_float(form: Form, a: Value, mode: FormatMode, source_ftz: bool) -> Value:
    return settled(in_format(flush(a, source_ftz), _target(form), mode), mode, a)


@lowers("v_cvt_f32_f64")
def from_double(code: WaveBuilder) -> None:
    """It rounds as f64 does, which is what LLVM sets for it."""
    code.require_operands(2)
    mode = code.modes.of(F32)._replace(rounding=code.modes.rounding(F64))
    operation = operation_of(float_to_float, mode=mode, source_ftz=code.modes.flushes(F64))
    code.write(0, code.modified(code.apply(operation, F32, code.read(1, F64))))


@lowers("s_cvt_hi_f32_f16")
def from_high_half(code: WaveBuilder) -> None:
    code.require_operands(2)
    code.write(0, computed(code, float_to_float, Type(F32), {"a": code.half(code.word(1), 1, F16)}))


@instruction("{s,v}_cvt_pk_rtz_f16_f32 d:f16x2, a, b")
@_converts
def pair_towards_zero(form: Form, a: Value, b: Value, mode: FormatMode, source_ftz: bool) -> Value:
    return float_to_float(form, _together(a, b), mode._replace(rounding="rz"), source_ftz)


@instruction("v_pack_b32_f16 d:f16x2, a, b")
@_converts
def pack(a: Value, b: Value, mode: FormatMode) -> Value:
    """It is no plain move: it flushes, and makes NaNs quiet."""
    pair = flush(_together(a, b), mode.ftz)
    return where(is_nan(pair), quieted(pair), pair) if mode.is_ieee else pair


# From integers.


@instruction("{s,v}_cvt_f32_{i32,u32} d:f32, a", "v_cvt_f64_{i32,u32} d:f64, a", "v_cvt_f16_{i16,u16} d:f16, a")
@_converts
def integer_to_float(form: Form, a: Value, mode: FormatMode) -> Value:
    return integer_as_float(a, _target(form), mode.rounding, finite=mode.saturates)


@lowers("v_cvt_f32_ubyte{number=0,1,2,3}")
def byte_to_float(code: WaveBuilder, number: str) -> None:
    code.require_operands(2)
    byte = _byte(code, code.word(1), int(number), U8)
    code.write(0, code.modified(computed(code, integer_to_float, Type(F32), {"a": byte})))


@instruction("v_cvt_off_f32_i4 d:f32, a:i32")
def sixteenths(a: Value) -> Value:
    return (a << 28 >> 28).to(F32) / 16


# To integers. All saturate.


@instruction("{s,v}_cvt_i32_f32 d:i32, a", "{s,v}_cvt_u32_f32 d:u32, a")
@instruction("v_cvt_i32_f64 d:i32, a", "v_cvt_u32_f64 d:u32, a", "v_cvt_i16_f16 d:i16, a", "v_cvt_u16_f16 d:u16, a")
@instruction("v_cvt_pk_i16_f32 d:i16x2, a, b", "v_cvt_pk_u16_f32 d:u16x2, a, b")
@_converts
def truncated(form: Form, a: Value, b: Value | None) -> Value:
    return clamped_to_integer(to_integral(as_wide(_together(a, b)), "rz"), _target(form), nan=0)


@instruction("v_cvt_{how=floor,nearest}_i32_f32 d:i32, a")
@_converts
def rounded_down(how: str, a: Value, ftz: bool) -> Value:
    """`nearest` adds a half first. A NaN counts as the infinity of its sign."""
    x = flush(a, ftz).to(F64)
    result = clamped_to_integer(to_integral(x + 0.5 if how == "nearest" else x, "rm"), S32, nan=S32.highest)
    return where(is_nan(a) & is_negative(a), S32.lowest, result)


@instruction("v_cvt_norm_i16_f16 d:i16, a", "v_cvt_norm_u16_f16 d:u16, a")
@instruction("v_cvt_pk_norm_i16_{f16,f32} d:i16x2, a, b", "v_cvt_pk_norm_u16_{f16,f32} d:u16x2, a, b")
@_converts
def to_normalised(form: Form, a: Value, b: Value | None) -> Value:
    return normalised(widen(_together(a, b), F64), _target(form))


@instruction("v_cvt_pk_i16_i32 d:i16x2, a, b", "v_cvt_pk_u16_u32 d:u16x2, a, b")
@_converts
def saturated_pair(form: Form, a: Value, b: Value) -> Value:
    target = _target(form)
    return clamp(_together(a, b), target.lowest, target.highest).to(target)


instruction("v_cvt_i32_i16 d:i32, a", "v_cvt_u32_u16 d:u32, a")(RESIZE)


@instruction("v_sat_pk_u8_i16 d:u8x2, a:i16x2")
@meaning(Effects(converted, stays_in_lane=True))
def saturated_bytes(a: Value) -> Value:
    return clamp(a, 0, U8.highest).to(U8)


@lowers("v_cvt_pk_u8_f32")
def float_to_byte(code: WaveBuilder) -> None:
    code.require_operands(4)
    byte = computed(code, _nearest_byte, Type(U8), {"a": code.read(1, F32)})
    code.write(0, code.apply(_PUT_BYTE, U32, byte, code.read(2), code.read(3)))


@_converts
def _nearest_byte(a: Value, mode: FormatMode) -> Value:
    return clamped_to_integer(to_integral(flush(a, mode.ftz), mode.rounding), U8, nan=0)


def _put_byte(a: Value, b: Value, c: Value) -> Value:
    """The word `c`, with `a` as its byte number `b`."""
    low = (b & 3) * 8
    return c & ~(0xFF << low) | a.bits.to(U32) << low


def _byte_put(run: Execution) -> Iterator[Wire]:
    low = (run.values("b") & 3) * 8
    yield field_moved(run, "a", 0, low, 8)
    for start in range(0, 32, 8):
        yield Wire(Relation.COPY, Bits("d", 0, start, 8), Bits("c", 0, start, 8), low != start)
    yield from choices(run, "b")


_PUT_BYTE = Operation(_put_byte, Effects(_byte_put, only_moves=True, stays_in_lane=True))


# FP8, in the formats of the Open Compute Project.


@_converts
def _from_fp8(a: Value) -> Value:
    wide = widen(a)
    return where(is_nan(a), invalid(wide), wide)


@lowers("v_cvt_f32_{name=fp8,bf8}")
def from_fp8(code: WaveBuilder, name: str) -> None:
    code.require_operands(2)
    byte = _byte(code, code.word(1), code.number("byte_sel"), FP8[name])
    code.write(0, code.modified(code.apply(operation_of(_from_fp8), F32, byte)))


@lowers("v_cvt_pk_f32_{name=fp8,bf8}")
def pair_from_fp8(code: WaveBuilder, name: str) -> None:
    code.require_operands(2)
    pair, widened = code.read(1, U16), functools.partial(code.apply, operation_of(_from_fp8), F32)
    code.write_words(0, [widened(_byte(code, pair, number, FP8[name])) for number in range(2)])


@lowers("v_cvt_pk_{name=fp8,bf8}_f32")
def pair_to_fp8(code: WaveBuilder, name: str) -> None:
    code.require_operands(3)
    code.write(0, computed(code, _nearest_fp8, Type(FP8[name], 2), {"a": code.read(1, F32), "b": code.read(2, F32)}))


@_converts
def _nearest_fp8(form: Form, a: Value, b: Value, saturates: bool) -> Value:
    x, target = _together(a, b), _target(form)
    return _as_fp8(narrow(x, target, finite=True), x, overflows_fp8(x, target), saturates)


@lowers("v_cvt_sr_{name=fp8,bf8}_f32")
def to_fp8_at_random(code: WaveBuilder, name: str) -> None:
    code.require_operands(3)
    byte = computed(code, _random_fp8, Type(FP8[name]), {"a": code.read(1, F32), "b": code.read(2)})
    code.write(0, code.apply(_PUT_BYTE, U32, byte, Scalar.of(code.number("byte_sel")), code.word(0)))


def _random_fp8(form: Form, a: Value, b: Value, saturates: bool) -> Value:
    """The leading bits of `b` are a fraction of the last place, which is added before the rest is cut."""
    target = _target(form)
    used = F32.fraction_bits - target.fraction_bits
    last_place = maximum(exponent_field(a) - F32.bias, 1 - target.bias) - target.fraction_bits
    raised = abs(a).to(F64) + (b >> 32 - used).to(F64) * power_of_two(last_place - used, F64)
    cut = narrow(with_sign_of(raised, a.to(F64)), target, "rz", finite=True)
    return _as_fp8(cut, a, raised >= _FP8_LIMIT[target], saturates)


def _as_fp8(finite: Value, x: Value, overflows: Value, saturates: bool) -> Value:
    """An overflow gives the code after the largest: infinity, or in E4M3 a NaN."""
    is_beyond = ~is_finite(x) if saturates else overflows | is_nan(x)
    beyond = (finite.bits + 1).view(finite.format)
    return amended(finite, is_beyond, lambda: replace_bits(is_nan(x), _FP8_NAN[finite.format], beyond))
