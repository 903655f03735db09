"""The transcendental instructions, and those that help to divide and to reduce an angle."""

import functools

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.rdna.arithmetic import (
    amended,
    invalid,
    multiply,
    multiply_add,
    number,
    settled,
)
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import computed, instruction, lowers, type_named
from rrlab.languages.rdna.mode import FormatMode
from rrlab.languages.rdna.sequences import is_refined
from rrlab.machine.building import meaning
from rrlab.numerics.arithmetic import times_power_of_two
from rrlab.numerics.floats import (
    exponent_field,
    flush,
    is_finite,
    is_infinite,
    is_nan,
    is_zero,
    quieted,
    replace_bits,
    with_sign_of,
)
from rrlab.numerics.formats import F16, F32, F64, S32, U32
from rrlab.numerics.functions import correctly_rounded, from_unit, sine_of_turns
from rrlab.numerics.lanes import Value, fused_multiply_add, lookup, maximum, rounded, where
from rrlab.numerics.profiles import Aspect, Profile

_NAMES = {"exp": "ex2", "log": "lg2", "rsq": "rsqrt", "rcp_iflag": "rcp"}  # in `numerics`, where they differ
_SCALES = {F32: 2.0**64, F64: 2.0**128}  # by which a division keeps clear of the ends of the range
_FAR_APART = {F32: 96, F64: 768}  # exponents of operands whose quotient is scaled
_SMALL_NUMERATOR = {F32: 24, F64: 53}  # the highest exponent field with which a residual could be subnormal
_SEGMENT, _KNOWN_BITS = 53, 1201  # of 2 / pi


@lowers("v_{function=rcp,rsq,sqrt}_{kind=f16,f32,f64}", "v_{function=exp,log}_{kind=f16,f32}")
@lowers("v_s_{function=rcp,rsq,sqrt,exp,log}_{kind=f16,f32}", "v_{function=rcp_iflag}_{kind=f32}")
def transcendental(code: WaveBuilder, function: str, kind: str) -> None:
    code.require_operands(2)
    name, result = _NAMES.get(function, function), type_named(kind)
    is_exact = is_refined(name, code.operands[0], code.reach.following(code.instruction))
    value = computed(code, _rounded if is_exact else _estimate, result, {"a": code.read(1, result)}, name=name)
    code.write(0, code.modified(value))


def _rounded(name: str, a: Value, mode: FormatMode) -> Value:
    return _as_function(correctly_rounded(name, a, _flushes(a, mode)), a, mode)


@meaning(aspect=Aspect.FUNCTIONS)
def _estimate(name: str, a: Value, profile: Profile, mode: FormatMode) -> Value:
    """Compilers take the reciprocal and the root of an f16 for exact. No profile has a rule for f64."""
    if a.format is F64 or (a.format is F16 and name in ("rcp", "sqrt")):
        return _rounded(name, a, mode)
    return _as_function(from_unit(name, a, profile, _flushes(a, mode)), a, mode)


def _flushes(a: Value, mode: FormatMode) -> bool:
    return mode.ftz or a.format is F32


def _as_function(result: Value, a: Value, mode: FormatMode) -> Value:
    """The infinity at a pole is no overflow."""
    return where(is_zero(flush(a, mode.ftz)), result, settled(result, mode, a))


@instruction("v_{function=sin,cos}_{f16,f32} d, a")
@meaning(aspect=Aspect.FUNCTIONS)
def sine(function: str, a: Value, profile: Profile, mode: FormatMode) -> Value:
    return settled(flush(sine_of_turns(flush(a, mode.ftz), profile, cosine=function == "cos"), mode.ftz), mode, a)


# Division. In the first and the last step, `b` is the denominator and `c` the numerator.


def _scales_quotient(b: Value, c: Value) -> Value:
    difference, far = exponent_field(c) - exponent_field(b), _FAR_APART[b.format]
    return (difference >= far) | (difference <= -far)


@instruction("v_div_scale_{f32,f64} d, flag:mask, a, b, c", flag=_scales_quotient)
def scale_operand(a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    """`a` is one of the two. Either both are scaled alike, or only one, and then the flag is set."""
    a, b, c = (flush(each, mode.ftz) for each in (a, b, c))
    one, up = a.like(1), a.like(_SCALES[a.format])
    is_denominator, is_huge = a.bits == b.bits, exponent_field(b) >= 2 * a.format.bias - 1
    is_small = (exponent_field(b) == 0) | (exponent_field(c) <= _SMALL_NUMERATOR[a.format])
    alike = where(is_huge, 1 / up, where(is_small, up, one))
    for_high_quotient = where(is_denominator, up, one)
    for_low_quotient = where(is_huge, where(is_denominator, 1 / up, one), where(is_denominator, one, up))
    alone = where(exponent_field(c) > exponent_field(b), for_high_quotient, for_low_quotient)
    result = multiply(a, where(_scales_quotient(b, c), alone, alike), mode)
    return where(is_zero(b) | is_zero(c), invalid(a), result)


@instruction("v_div_fmas_{f32,f64} d, a, b, c; e=vcc_lo")
def last_correction(a: Value, b: Value, c: Value, e: Value, mode: FormatMode) -> Value:
    """a * b + c, which `e` has scaled back before it is rounded. Its operands are never flushed."""
    keeping, scale = mode._replace(ftz=False), _SCALES[a.format]
    fused = multiply_add(a, b, c, keeping)

    def scaled_back() -> Value:
        factor = where(exponent_field(c) > a.format.bias, a.like(scale), 1 / scale)
        result = multiply(fused, factor, keeping)
        if mode.rounding != "rn":
            return result
        # Rounding twice differs only for a tie between subnormals. The sum's other neighbour then shows the side.
        is_tie = abs(fused - result * scale) == scale * 2.0**-a.format.bias * 2.0**-a.format.fraction_bits
        below, above = (rounded(each, fused_multiply_add, a, b, c) for each in ("rm", "rp"))
        return where(is_tie & (factor < 1), where(below == fused, above, below) * factor, result)

    return flush(amended(fused, e, scaled_back), mode.ftz)


@instruction("v_div_fixup_{f16,f32,f64} d, a, b, c")
def fix_quotient(a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    """`a` with the right sign, unless the operands are special or the quotient is out of range."""
    element, sign = a.format, b.bits ^ c.bits
    b, c = flush(b, mode.ftz), flush(c, mode.ftz)
    is_infinity, is_nothing = is_zero(b) | is_infinite(c), is_infinite(b) | is_zero(c)
    vanishes = exponent_field(c) - exponent_field(b) < -(element.bias + element.fraction_bits)

    def special() -> Value:
        huge, tiny = number(2.0**element.bias, a), number(2.0 ** (1 - element.bias), a)
        extreme = where(vanishes, tiny, huge)
        result = multiply(extreme, with_sign_of(extreme, sign), mode)  # it rounds as any overflow or underflow does
        result = with_sign_of(replace_bits(is_infinity, element.infinity, replace_bits(is_nothing, 0, result)), sign)
        result = where(is_infinity & is_nothing, invalid(a), result)
        return where(is_nan(c), quieted(c), where(is_nan(b), quieted(b), result))

    is_special = ~(is_finite(a) & is_finite(b) & is_finite(c)) | is_infinity | is_nothing | vanishes
    return amended(with_sign_of(a, sign), is_special, special)


# The reduction of an angle.


@instruction("v_trig_preop_f64 d, a, b:u32")
def segment_of_two_over_pi(a: Value, b: Value) -> Value:
    """Segment number `b` of the bits that matter to the fraction of a * 2 / pi. For a huge `a` it is scaled up."""
    field = exponent_field(a).to(S32)
    skipped = (b & 31).signed * _SEGMENT + maximum(field - 1077, 0)
    segment = lookup(_segments(), skipped.view(U32))
    return times_power_of_two(segment, where(field >= 1968, field.like(128), 0) - _SEGMENT - skipped, "rz")


@functools.cache
def _segments() -> NDArray[np.float64]:
    """As whole numbers, by how many bits after the point are skipped."""
    one = 1 << _KNOWN_BITS + 64

    def arctangent_of_inverse(n: int) -> int:
        return sum(int((-1) ** k) * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_KNOWN_BITS // 4))

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)  # Machin's formula
    bits = (2 * one << _KNOWN_BITS) // pi
    starts = range(32 * _SEGMENT + 2 * F64.bias)
    return np.array([(bits << start + _SEGMENT >> _KNOWN_BITS) % (1 << _SEGMENT) for start in starts], np.float64)
