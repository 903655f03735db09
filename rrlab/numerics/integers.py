"""Integer arithmetic that needs more than one operator: wide products, carries, saturation, fields and searches."""

from rrlab.numerics.formats import Format, signed, unsigned
from rrlab.numerics.lanes import Value, clamp, leading_zeros, trailing_zeros, where


def widened(x: Value) -> Value:
    """With twice the bits."""
    return x.to((signed if x.format.is_signed else unsigned)(2 * x.format.bits))


def high_product(a: Value, b: Value) -> Value:
    return (widened(a) * widened(b) >> a.format.bits).to(a.format)


def low_24(x: Value) -> Value:
    """Of a word, extended as its sign says."""
    return x << 8 >> 8


def distance(a: Value, b: Value) -> Value:
    return where(a < b, b - a, a - b)


def saturated(x: Value, element: Format) -> Value:
    """The nearest integer of a narrower type."""
    return clamp(x, element.lowest, element.highest).to(element)


def fields(x: Value, bits: int) -> list[Value]:
    """Those of a word from the lowest up, extended as its sign says."""
    return [x << 32 - bits - start >> 32 - bits for start in range(0, 32, bits)]


def find_lsb(x: Value, element: Format) -> Value:
    """The position of the lowest one, or -1."""
    return where(x == 0, -1, trailing_zeros(x).to(element))


def find_msb(x: Value, element: Format) -> Value:
    """The position of the highest one, or of a negative number's highest zero, or -1."""
    return x.format.bits - 1 - leading_zeros(where(x < 0, ~x, x)).to(element)


def carried_sum(a: Value, b: Value, carry: Value | None) -> tuple[Value, Value]:
    """Of unsigned integers, with the carry out."""
    total = a + b if carry is None else a + b + carry.to(a.format)
    return total, total < a if carry is None else where(carry, total <= a, total < a)
