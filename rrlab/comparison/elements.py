"""What stored bits mean: their values, the distances between them, and how far apart two may be."""

import math
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, Context
from functools import cache
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Indices, Mask
from rrlab.errors import Error
from rrlab.model.images import PACKED_BITS, PACKED_LARGEST, PACKED_SHIFTS, Texels
from rrlab.numerics.formats import U16, Format, decode

Bits = NDArray[np.unsignedinteger[Any]]
Reals = NDArray[np.float64]

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class ElementType:
    """A format, or a normalised integer whose value is 1 at the code `full_scale[channel]`."""

    name: str
    format: Format
    full_scale: tuple[int, ...] = ()

    @classmethod
    def plain(cls, format: Format) -> "ElementType":
        return cls(format.name, format)

    def values(self, bits: Bits, positions: Indices) -> Reals:
        values: Reals
        if self.format.bits <= 16:
            values = _value_table(self.format).take(bits)
        else:
            with np.errstate(invalid="ignore"):
                values = decode(bits, self.format).astype(np.float64)
        if self.full_scale:
            values = np.maximum(values / np.take(self.full_scale, positions % len(self.full_scale)), -1)
        return values

    def ulps(self, first: Bits, second: Bits) -> Reals:
        """How many representable values apart two finite elements are. The two zeros are one value."""
        first, second = self._ranks(first), self._ranks(second)
        return np.asarray(np.maximum(first, second) - np.minimum(first, second), np.float64)

    def magnitudes(self, bits: Bits) -> Bits:
        """The bits of the absolute values. In every format they sort as the values do, with non-finite ones last."""
        if self.format.is_float:
            return np.asarray(bits & (self.format.sign_bit - 1))
        if self.format.is_signed:
            return np.asarray(np.abs(bits.view(f"i{bits.itemsize}")).view(bits.dtype))
        return bits

    def are_nonfinite(self, bits: Bits) -> Mask:
        if not self.format.is_float:
            return np.zeros(len(bits), bool)
        return self.magnitudes(bits) > self.format.largest

    def are_subnormal(self, bits: Bits) -> Mask:
        magnitudes = self.magnitudes(bits)
        return np.asarray((magnitudes != 0) & (magnitudes < 1 << self.format.fraction_bits))

    def _ranks(self, bits: Bits) -> Bits:
        """Unsigned integers of the same width that rise by one from each value to the next."""
        if self.format.is_float:
            direction = 1 - 2 * (bits >> self.format.bits - 1)  # wraps round to -1
            return np.asarray(self.format.sign_bit + direction * self.magnitudes(bits))
        return np.asarray(bits ^ self.format.sign_bit) if self.format.is_signed else bits


def bits_of(array: NDArray[Any]) -> Bits:
    """An array's elements in C order, as unsigned integers of their size."""
    return np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")


def bits_differ(first: Bits, second: Bits) -> bool:
    """Compare in wide words and in pieces, which runs at the speed of memory."""
    first, second = first.view(np.uint8), second.view(np.uint8)
    if len(first) % 8 == 0:
        first, second = first.view(np.uint64), second.view(np.uint64)
    step = _PIECE_BYTES // first.itemsize
    return any((first[at : at + step] != second[at : at + step]).any() for at in range(0, len(first), step))


@cache
def _value_table(format: Format) -> Reals:
    with np.errstate(invalid="ignore"):
        return decode(np.arange(1 << format.bits, dtype=f"u{format.size}"), format).astype(np.float64)


def channel_count(texels: Texels) -> int:
    return len(PACKED_BITS) if texels.format.is_packed else texels.shape[-1]


def channel_type(texels: Texels) -> ElementType:
    stored = texels.format.element
    if texels.format.is_packed:
        return ElementType(texels.format.name, U16, PACKED_LARGEST)
    if texels.is_normalised and not stored.is_float:
        return ElementType(texels.requested_format.family, stored, (stored.highest,))
    return ElementType.plain(stored)


def channel_bits(stored: NDArray[Any], texels: Texels) -> Bits:
    """One element for each channel of each texel."""
    bits = bits_of(stored)
    if not texels.format.is_packed:
        return bits
    fields = zip(PACKED_SHIFTS, PACKED_LARGEST, strict=True)
    return bits_of(np.stack([(bits >> shift & mask).astype(np.uint16) for shift, mask in fields], axis=-1))


@dataclass(frozen=True)
class Tolerance:
    """A value passes when it is within `atol + rtol * |expected|`, or within `steps` representable values."""

    atol: float | None = None
    rtol: float | None = None
    steps: float | None = None

    def __post_init__(self) -> None:
        for name, limit in self.limits.items():
            if not isinstance(limit, Real) or not 0 <= float(limit) < math.inf:
                raise Error(f"{name} must be a finite number that is not negative, not {limit!r}.")

    def __bool__(self) -> bool:
        return bool(self.limits)

    def __str__(self) -> str:
        return ", ".join(self.keywords)

    @classmethod
    def least_for(cls, max_abs: float, max_rel: float, max_ulps: float) -> Self:
        """The limits that admit these errors, each by itself, in few digits. No limit admits an infinite error."""
        # The quotient behind max_rel was rounded, so multiplying it back can fall just short.
        atol, rtol = _round_up(max_abs), _round_up(max_rel * (1 + 2**-50))
        return cls(atol, rtol, int(max_ulps) if math.isfinite(max_ulps) else None)

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in asdict(self).items() if limit is not None}

    @property
    def keywords(self) -> list[str]:
        return [f"{name}={limit}" for name, limit in self.limits.items()]

    def admits(self, error: Reals, magnitude: Reals, ulps: Reals) -> Mask:
        close = error <= (self.atol or 0) + (self.rtol or 0) * magnitude
        return (close | (ulps <= (self.steps or 0))) & np.isfinite(ulps)


def _round_up(value: float) -> float | None:
    rounded = float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(value)))
    return rounded if math.isfinite(rounded) else None
