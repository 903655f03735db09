"""The element types of registers and tensors."""

from dataclasses import astuple, dataclass
from functools import cache
from typing import Any, Literal

from rrlab.errors import Error, suggestion


@dataclass(frozen=True)
class Format:
    """An integer or floating-point type, under its PTX name."""

    name: str
    kind: Literal["unsigned", "signed", "float", "predicate"]
    bits: int
    fraction_bits: int = 0
    has_infinity: bool = True

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return _interned, astuple(self)

    @property
    def size(self) -> int:
        """Bytes of one element."""
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def lowest(self) -> int:
        """The least value of an integer type."""
        return -self.sign_bit if self.is_signed else 0

    @property
    def highest(self) -> int:
        """The greatest value of an integer type."""
        return self.lowest + (1 << self.bits) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def bias(self) -> int:
        return (1 << self.bits - self.fraction_bits - 2) - 1

    @property
    def one(self) -> int:
        """The bits of 1.0."""
        return self.bias << self.fraction_bits

    @property
    def largest(self) -> int:
        """The bits of the largest finite value. The next code is infinity, or NaN in a format without one."""
        return self.sign_bit - 1 - (1 << self.fraction_bits if self.has_infinity else 1)

    @property
    def infinity(self) -> int:
        """The bits of infinity. Every greater magnitude is NaN, also in a format that has no infinity."""
        return self.largest + self.has_infinity

    @property
    def nan(self) -> int:
        """The bits of the NaN that NVIDIA's arithmetic makes in formats of up to 32 bits."""
        return self.sign_bit - 1


@cache
def _interned(*fields: Any) -> Format:
    """Equal formats are one object, also after pickling, so that `is` tells them apart."""
    return Format(*fields)


def unsigned(bits: int) -> Format:
    return _interned(f"u{bits}", "unsigned", bits, 0, True)


def signed(bits: int) -> Format:
    return _interned(f"s{bits}", "signed", bits, 0, True)


def _floating(name: str, bits: int, fraction_bits: int, has_infinity: bool = True) -> Format:
    return _interned(name, "float", bits, fraction_bits, has_infinity)


PRED = _interned("pred", "predicate", 1, 0, True)
U8, U16, U32, U64 = map(unsigned, (8, 16, 32, 64))
S8, S16, S32, S64 = map(signed, (8, 16, 32, 64))
E4M3 = _floating("e4m3", 8, 3, has_infinity=False)
E5M2 = _floating("e5m2", 8, 2)
F16 = _floating("f16", 16, 10)
BF16 = _floating("bf16", 16, 7)
F32 = _floating("f32", 32, 23)
F64 = _floating("f64", 64, 52)

FORMATS = {each.name: each for each in (U8, U16, U32, U64, S8, S16, S32, S64, E4M3, E5M2, F16, BF16, F32, F64)}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise Error(f"Unknown element type {name!r}.{suggestion(name, FORMATS)} The types are {', '.join(FORMATS)}.")
    return FORMATS[name]
