"""What stored bits mean: their values, and the distances between them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Indices, Mask
from rrlab.numerics.formats import Format, decode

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

    def steps(self, first: Bits, second: Bits) -> Reals:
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
