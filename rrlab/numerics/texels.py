"""Between the codes that an image stores and the numbers that a kernel sees.

docs/reference/images.md has the evidence.
"""

from typing import NamedTuple

from rrlab.numerics.floats import is_nan, narrow, saturate, widen
from rrlab.numerics.formats import F16, F32, F64, S32, U16, U32, Format, unsigned
from rrlab.numerics.lanes import Value, clamp, maximum, to_integral, where
from rrlab.numerics.profiles import Profile


class Channel(NamedTuple):
    """One channel of a texel. Its codes are s32, extended as its sign says; those of a float are its bits."""

    element: Format
    is_normalised: bool = False

    @property
    def is_integer(self) -> bool:
        return not (self.is_normalised or self.element.is_float)


def extract(word: Value, shift: Value | int, channel: Channel) -> Value:
    """The codes that start at a bit of u32 words."""
    spare = 32 - channel.element.bits
    at_top = word << spare - shift
    return ((at_top.signed if channel.element.is_signed else at_top) >> spare).signed


def decode(code: Value, channel: Channel) -> Value:
    """The 32 bits of an unfiltered read: an integer, or an f32."""
    if channel.is_normalised:
        return maximum(code.to(F32) / channel.element.highest, -1.0).bits
    if channel.element is not F16:
        return code.bits
    value = widen(code.to(U16).view(F16))
    with_payload = (code << 16 & F32.sign_bit | F32.infinity | code << 13).bits
    return where(is_nan(value), with_payload, value.bits)


def encode(word: Value, channel: Channel, profile: Profile) -> Value:
    """The code that a formatted store makes of 32 bits."""
    element, rule = channel.element, profile.formatted_stores
    if element.bits == 32:
        return word.signed
    if channel.is_integer:
        return clamp(word.signed if element.is_signed else word, element.lowest, element.highest).signed
    x = word.view(F32)
    if element is F16:
        half = narrow(x, F16, "rn" if rule == "nearest" else "rz").bits.to(U32)
        with_payload = word >> 16 & F16.sign_bit | F16.infinity | maximum(word >> 13 & 0x3FF, 1)
        return where(is_nan(x), with_payload, half).signed
    code = _quantised(saturate(abs(x) if element.is_signed else x), element, rule)
    return where(x < 0, -code, code)


def _quantised(x: Value, element: Format, rule: str) -> Value:
    """The code of a number from 0 to 1."""
    scale = element.highest
    if rule == "nearest":
        return to_integral(x.to(F64) * scale, "rn").to(S32)
    if rule == "zluda":
        return ((x * scale).to(F64) + 0.5).to(S32)
    if element.bits == 2:  # the leading four bits of a 10-bit code, rounded again
        return ((_quantised(x, unsigned(10), rule) >> 6) + 2) / 5
    unit = 2.0 ** -(scale.bit_length() + 4)
    cut = to_integral(x.to(F64) / unit, "rz") * unit
    return (cut * scale + (0.5 - unit)).to(S32)
