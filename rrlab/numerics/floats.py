"""Classifying floats of any format, and converting between formats."""

from rrlab.numerics.formats import E4M3, E5M2, F16, F32, F64, S16, U64, Format, signed, unsigned
from rrlab.numerics.lanes import (
    Value,
    clamp,
    half_to_single,
    has_half_conversions,
    maximum,
    minimum,
    single_to_half,
    where,
)


def magnitude(x: Value) -> Value:
    """The bits without the sign. They are signed, because more processors compare those in one instruction."""
    return abs(x).signed


def is_nan(x: Value) -> Value:
    return x != x if x.format in (F32, F64) else magnitude(x) > x.format.infinity


def is_finite(x: Value) -> Value:
    return magnitude(x) <= x.format.largest


def is_infinite(x: Value) -> Value:
    return (magnitude(x) == x.format.infinity) & x.format.has_infinity


def is_zero(x: Value) -> Value:
    return magnitude(x) == 0


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set."""
    return x.signed < 0


def is_tiny(x: Value) -> Value:
    """Zero or subnormal."""
    return magnitude(x) < 1 << x.format.fraction_bits


def exponent_field(x: Value) -> Value:
    return magnitude(x) >> x.format.fraction_bits


def ordered(bits: Value) -> Value:
    """From a float's signed bits to an integer that sorts as it does, with -0 below +0, and back."""
    return bits ^ (bits >> bits.format.bits - 1 & bits.format.highest)


def power_of_two(exponent: Value, element: Format) -> Value:
    """For exponents in the format's normal range."""
    return ((exponent + element.bias).to(signed(element.bits)) << element.fraction_bits).view(element)


def with_sign_of(x: Value, sign: Value) -> Value:
    return (abs(x).bits | sign.bits & x.format.sign_bit).view(x.format)


def replace_bits(condition: Value, bits: Value | int, x: Value) -> Value:
    """`x`, but the float with these bits where the condition holds."""
    return where(condition, bits, x.bits).view(x.format)


def signed_zero_where(condition: Value, x: Value) -> Value:
    return replace_bits(condition, x.bits & x.format.sign_bit, x)


def flush(x: Value, enabled: bool = True) -> Value:
    """.ftz: subnormals become zeros of the same sign."""
    return signed_zero_where(is_tiny(x), x) if enabled else x


def canonical(x: Value) -> Value:
    """Every NaN becomes the one that NVIDIA's arithmetic makes."""
    return replace_bits(is_nan(x), x.format.nan, x)


def quieted(x: Value) -> Value:
    """A NaN with its quiet bit set."""
    return (x.bits | 1 << x.format.fraction_bits - 1).view(x.format)


def carried_nan(x: Value, target: Format) -> Value:
    """A quiet NaN in another format, with the sign and the leading bits of the payload."""
    payload = (x.bits << x.format.bits - x.format.fraction_bits).to(U64) << 64 - x.format.bits
    bits = (payload >> 64 - target.fraction_bits).to(unsigned(target.bits)) | target.infinity
    return quieted(where(is_negative(x), bits | target.sign_bit, bits).view(target))


def saturate(x: Value) -> Value:
    """.sat: clamp to [+0, 1], with NaN as +0."""
    return where(is_nan(x), 0, clamp(x.signed, 0, x.format.one)).view(x.format)


def relu(x: Value) -> Value:
    """.relu: negative values and -0 become +0, and NaN stays."""
    return where(is_nan(x), x.format.nan, maximum(x.signed, 0)).view(x.format)


def widen(x: Value, element: Format = F32) -> Value:
    """The same value in a format with at least its range and precision. A NaN stays some NaN."""
    source = x.format
    if source in (F32, F64) or not source.is_float:
        return x.to(element)
    if element is F64:
        return widen(x).to(F64)
    if source is element:
        return x
    if source.bias == element.bias:
        return (x.bits.to(unsigned(element.bits)) << element.bits - source.bits).view(element)
    if source is F16 and has_half_conversions():
        return half_to_single(x)
    if source is E4M3 and element is F32 and has_half_conversions():
        shifted = x.signed.to(S16) << 7 & ~0x4000  # as f16, a 256th of the value
        return half_to_single((shifted | shifted + 0x80 & 0x4000).view(F16)) * 256  # only a NaN carries that far
    if source is E5M2:
        return widen(widen(x, F16), element)
    return narrow(widen(x), F16) if element is F16 else _rebias(x)


def as_wide(x: Value) -> Value:
    """In a format that the processor computes with."""
    return x if x.format is F64 else widen(x)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """An f64 of a magnitude in [0.5, 1), and its power of two. Zero, infinity and NaN stay, with the power 0."""
    x = widen(x, F64)
    normal = where(is_tiny(x), x * 2.0**64, x)
    power = exponent_field(normal) - (F64.bias - 1)
    significand = (normal.signed - (power << F64.fraction_bits)).view(F64)
    is_number = is_finite(x) & (x != 0)
    return where(is_number, significand, x), where(is_number, where(is_tiny(x), power - 64, power), 0)


def narrow(x: Value, element: Format, mode: str = "rn", *, finite: bool = False) -> Value:
    """Round once to a format with no more range and less precision. With `finite`, overflow saturates.

    NaN becomes the format's canonical NaN. A format without infinity must be `finite`.
    """
    if mode == "rn" and not finite:
        if element is F32:
            return canonical(x.to(F32))
        if element is F16 and has_half_conversions():
            single = with_sign_of(on_half_grid(x), x).to(F32) if x.format is F64 else x
            return canonical(single_to_half(single))
    return _round_bits(x, element, mode, finite)


def overflows_fp8(x: Value, element: Format) -> Value:
    """Whether an f32 or f64 rounds to nearest beyond the largest value. A tie goes to the even code."""
    return abs(x) > 464 if element is E4M3 else abs(x) >= 61440


def rounded_to(x: Value, element: Format) -> Value:
    """`narrow`, for a format that may be the value's own."""
    return canonical(x) if x.format is element else narrow(x, element)


def on_half_grid(x: Value) -> Value:
    """Round an f64 to the nearest f16 value, still as f64. Zeros come out as +0, and overflow is not applied."""
    binade = clamp((x.bits & F64.infinity).view(F64), 2.0**-14, 2.0**16)
    shifter = binade * (1.5 * 2.0**42)  # a sum with this has the last place of f16
    return (x + shifter) - shifter


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def round_to_odd(value: Value, error: Value) -> Value:
    """`value + error` for an error below value's last place, such that rounding it again is rounding once."""
    towards_zero = value.bits - ((value.bits ^ error.bits) >> value.format.bits - 1)
    return replace_bits(abs(error) > 0, towards_zero | 1, value)


def integer_to_odd_double(x: Value) -> Value:
    """An integer as f64, rounded to odd."""
    if x.format.bits < 64:
        return x.to(F64)
    return round_to_odd(*two_sum(*integer_halves(x)))


def integer_halves(x: Value) -> tuple[Value, Value]:
    """Two f64 values whose exact sum is a 64-bit integer."""
    return (x >> 32).to(F64) * 2.0**32, (x.view(U64) & 0xFFFFFFFF).to(F64)


def _rebias(x: Value) -> Value:
    """f16 or e4m3 to f32, with no subnormal f32 on the way, as those are slow on some processors."""
    source = x.format
    bits = magnitude(x).to(signed(32))
    normal = (bits << F32.fraction_bits - source.fraction_bits) + (F32.bias - source.bias << F32.fraction_bits)
    subnormal = bits.to(F32) * 2.0 ** (1 - source.bias - source.fraction_bits)
    result = where(bits < 1 << source.fraction_bits, subnormal.signed, normal)
    result = where(bits > source.largest, result | F32.infinity, result)
    return (result | x.signed.to(signed(32)) & F32.sign_bit).view(F32)


def _round_bits(x: Value, element: Format, mode: str, finite: bool) -> Value:
    source, bits = x.format, magnitude(x)
    # A subnormal result keeps the lowest exponent and drops more of the significand.
    field = maximum(exponent_field(x), 1)
    lowest_field = source.bias - element.bias + 1
    significand = bits - (field - 1 << source.fraction_bits)
    dropped = source.fraction_bits - element.fraction_bits + maximum(lowest_field - field, 0)
    dropped = minimum(dropped, source.fraction_bits + 2)
    last_place = 1 << dropped

    away = {"rm": is_negative(x), "rp": ~is_negative(x)}.get(mode)
    if mode == "rn":
        significand += (last_place >> 1) - 1 + (significand >> dropped & 1)
    elif away is not None:
        significand += where(away, last_place - 1, 0)
    code = (maximum(field - lowest_field, 0) << element.fraction_bits) + (significand >> dropped)

    if finite:
        code = minimum(code, element.largest)
    elif mode == "rn":
        code = minimum(code, element.infinity)
    else:
        overflows = ~is_finite(x) if away is None else ~is_finite(x) | away
        code = minimum(code, where(overflows, code.like(element.infinity), element.largest))
    code |= x.signed >> source.bits - element.bits & element.sign_bit
    return where(is_nan(x), element.nan, code).to(unsigned(element.bits)).view(element)
