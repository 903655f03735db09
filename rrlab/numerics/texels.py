"""Texels: between the codes that an image stores and the numbers that a kernel sees, and how a texture blends them.

Positions and indices are f64, which holds them exactly. Four texels come in the order (0, 0), (1, 0), (0, 1), (1, 1),
and in 3D those of the next slice follow. docs/reference/images.md has the evidence.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rrlab.numerics.floats import flush, is_finite, is_nan, narrow, replace_bits, saturate, widen, with_sign_of
from rrlab.numerics.formats import F16, F32, F64, S8, S32, U16, U32, Format, unsigned
from rrlab.numerics.lanes import Value, clamp, maximum, minimum, to_integral, where
from rrlab.numerics.profiles import Profile

LAYERED = ("a1d", "a2d")  # among the geometries
_FARTHEST = 2.0**30  # beyond every image, and where every f32 is even
_STEPS = 256  # of NVIDIA's weights
_GUARD_BITS = 4
_DEEP, _LONGEST_LAYER = 3000, 32768  # the least sizes at which a coordinate was seen to keep one more bit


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


def coordinate_steps(geometry: str, width: Value, height: Value, depth: Value) -> Value:
    """Into how many steps NVIDIA cuts a normalised coordinate, along every axis of an image."""
    longer = maximum(width, height)
    is_large, is_huge = longer > 8192, longer > 65536
    if geometry == "3d":
        is_large |= depth >= _DEEP
    elif geometry in LAYERED:
        is_huge = longer >= _LONGEST_LAYER
    return where(is_huge, 2.0**23, where(is_large, 2.0**22, width.like(2.0**21)))


def are_steps_in_doubt(geometry: str, width: int, height: int, depth: int) -> bool:
    """Whether the size lies between two that were measured, and that differ."""
    if geometry == "3d":
        return 2049 < depth < _DEEP and max(width, height) <= 8192
    return geometry in LAYERED and 8193 < max(width, height) < _LONGEST_LAYER


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of a texture. `size` and the image's `coordinate_steps` are scalars."""

    size: Value
    steps: Value
    address: str
    normalized: bool
    profile: Profile

    def nearest(self, coordinate: Value, offset: Value) -> Value:
        return _floor(self._position(coordinate)) + offset

    def between(self, coordinate: Value, offset: Value, for_gather: bool) -> tuple[Value, Value]:
        """The first of two texels, and the second's weight."""
        x = self._position(coordinate)
        if self.profile.filtering == "nvidia":
            x = _floor(x * _STEPS + 0.5) * (1 / _STEPS)
        x += offset - 0.5
        if self._mode == "clamp" and not for_gather:
            x = clamp(x, 0, self.size - 1)
        return (first := _floor(x)), x - first

    def texel(self, index: Value) -> tuple[Value, Value | None]:
        """Where an index leads, as an s32 that is always inside the image, and whether the border stands in."""
        last = self.size - 1
        if self._mode == "wrap":
            index = _modulo(index, self.size)
        elif self._mode == "mirror":
            index = _modulo(index, 2 * self.size)
            index = minimum(index, self.size + last - index)
        inside = clamp(index, 0, last)
        return inside.to(S32), inside != index if self._mode == "border" else None

    @property
    def _mode(self) -> str:
        return self.address if self.normalized or self.address == "border" else "clamp"

    def _position(self, coordinate: Value) -> Value:
        x = clamp(where(is_nan(coordinate), 0, flush(coordinate)), -_FARTHEST, _FARTHEST).to(F64)
        if not self.normalized:
            return x
        if self.profile.filtering == "nvidia":
            x = _floor(x * self.steps) * (1 / self.steps)
        if self._mode in ("wrap", "mirror"):
            x -= 2 * to_integral(x * 0.5, "rz")
        return x * self.size


class Blend:
    """The bilinear or trilinear filter, at these fractions along x, y and z."""

    def __init__(self, fractions: Sequence[Value], profile: Profile) -> None:
        self._is_exact = profile.filtering == "exact"
        a, b, *rest = fractions
        self._take_part = [a == a, a != 0, b != 0, (a != 0) & (b != 0)]
        if rest:
            (c,) = rest
            self._take_part += [each & (c != 0) for each in self._take_part]
            self._weights = [*self._shares(1 - c, a, b), *self._shares(c, a, b)]
        else:
            corner = self._product(a, b)
            self._weights = [1 - a - b + corner, a - corner, b - corner, corner]

    def _product(self, a: Value, b: Value) -> Value:
        return a * b if self._is_exact else _floor(a * b * _STEPS + 0.5) * (1 / _STEPS)

    def _shares(self, whole: Value, a: Value, b: Value) -> list[Value]:
        """The weight of a slice, divided between its two columns, and that of each between its two texels."""
        right = self._product(whole, a)
        left = whole - right
        first, last = self._product(left, 1 - b), self._product(right, b)
        return [first, right - last, left - first, last]

    def of(self, codes: Sequence[Value], channel: Channel) -> Value:
        """The bits of the f32 result."""
        if channel.is_normalised and not self._is_exact:
            return _of_codes(codes, [(weight * _STEPS).to(S32) for weight in self._weights], channel.element)
        if channel.is_normalised:
            scale = channel.element.highest
            return (self._weighted([maximum(code, -scale).to(F64) for code in codes]) / scale).to(F32).bits
        texels = [
            where(takes_part, decode(code, channel).view(F32), -0.0)
            for code, takes_part in zip(codes, self._take_part, strict=True)
        ]
        if self._is_exact:
            result = self._weighted([texel.to(F64) for texel in texels]).to(F32)
            return replace_bits(is_nan(result), F32.nan, result).bits
        return self._of_floats([flush(texel, channel.element is F32) for texel in texels], channel.element).bits

    def _weighted(self, values: Sequence[Value]) -> Value:
        return _sum([weight * value for weight, value in zip(self._weights, values, strict=True)])

    def _of_floats(self, texels: Sequence[Value], element: Format) -> Value:
        """Texels are cut below the guard bits of their slice's largest, and the sum is rounded to their own format."""
        smallest, last_place = 2.0 ** (1 - element.bias), 2.0**-element.fraction_bits
        finite = [where(is_finite(texel), texel, 0).to(F64) for texel in texels]
        sums, binades = [], []
        for first in range(0, len(texels), 4):
            terms = list(zip(self._weights, finite, strict=True))[first : first + 4]
            largest = functools.reduce(maximum, (where(weight != 0, abs(texel), 0) for weight, texel in terms))
            binades.append(_binade(maximum(largest, smallest)))
            unit = binades[-1] * (last_place / 2**_GUARD_BITS)
            inverse = _reciprocal(unit)
            sums.append(_sum([weight * to_integral(texel * inverse, "rz") for weight, texel in terms]) * unit)
        total = sums[0] if len(sums) == 1 else _sum_of_slices(sums, maximum(*binades), last_place)

        unit = _binade(maximum(abs(total), smallest if element is F16 else smallest / 2)) * last_place
        result = flush(with_sign_of(_floor(abs(total) * _reciprocal(unit) + 0.5) * unit, total).to(F32))
        result = where(total == 0, 0, result)
        all_negative_zeros = functools.reduce(operator.and_, (texel.bits == F32.sign_bit for texel in texels))
        beyond = _sum([where(is_finite(texel), 0, texel) for texel in texels])
        result = where(is_finite(beyond), where(all_negative_zeros, -0.0, result), beyond)
        return _with_filter_nan(result, element)


def gathered(code: Value, channel: Channel, profile: Profile) -> Value:
    """The bits that tld4 gives for a texel: NVIDIA's passes through the filter, with the whole weight."""
    if profile.filtering == "exact" or channel.is_integer:
        return decode(code, channel)
    if channel.is_normalised:
        return _of_codes([code], [code.like(_STEPS)], channel.element)
    return _with_filter_nan(flush(decode(code, channel).view(F32)), channel.element).bits


def _sum_of_slices(sums: Sequence[Value], binade: Value, last_place: float) -> Value:
    """Each is rounded down to a grid, which follows the largest texel's biased exponent in steps of four."""
    stepped = (binade.bits >> F64.fraction_bits + 2 << F64.fraction_bits + 2).view(F64)
    unit: Value = stepped * (last_place / 2**_GUARD_BITS / _STEPS)
    return _sum([_floor(each * _reciprocal(unit)) for each in sums]) * unit


def _with_filter_nan(x: Value, element: Format) -> Value:
    """The canonical NaN of the texels' format, widened."""
    return replace_bits(is_nan(x), F32.nan & -1 << F32.fraction_bits - element.fraction_bits, x)


def _of_codes(codes: Sequence[Value], weights: Sequence[Value], element: Format) -> Value:
    """NVIDIA blends normalised codes into a 16-bit one. Unsigned codes are first widened by repeating their bits."""
    if not element.is_signed:
        copies = -(-16 // element.bits)
        codes = [
            code * ((1 << copies * element.bits) // element.highest) >> copies * element.bits - 16 for code in codes
        ]
    total = _sum([weight * code for weight, code in zip(weights, codes, strict=True)])
    code = total + ((total >> 4) + (total >> 12) + 4 >> 3) if element is S8 else total + 128 >> 8
    return maximum(code.to(F32) / (32767 if element.is_signed else 65535), -1.0).bits


def _floor(x: Value) -> Value:
    return to_integral(x, "rm")


def _modulo(index: Value, size: Value) -> Value:
    return index - size * _floor((index + 0.5) * (1 / size))


def _binade(x: Value) -> Value:
    return (x.bits & F64.infinity).view(F64)


def _reciprocal(power_of_two: Value) -> Value:
    return (2 * F64.one - power_of_two.bits).view(F64)


def _sum(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)
