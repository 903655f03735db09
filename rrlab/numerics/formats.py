"""The element types of registers and tensors, and NumPy's dtypes for them.

The dtypes are for looking at values, never for defining arithmetic.
"""

import functools
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.errors import Error, suggestion

_KINDS = {"unsigned": "uint", "signed": "int", "float": "float"}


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


_BEYOND_NUMPY = {E4M3: "float8_e4m3fn", E5M2: "float8_e5m2", BF16: "bfloat16"}
_NUMPY_NAMES = {each: _BEYOND_NUMPY.get(each, f"{_KINDS[each.kind]}{each.bits}") for each in FORMATS.values()}
_FORMATS_BY_NUMPY_NAME = {name: each for each, name in _NUMPY_NAMES.items()}


@functools.cache
def dtype_of(element: Format) -> np.dtype[Any]:
    """The dtype whose bytes are those of the format."""
    if element not in _BEYOND_NUMPY:
        return np.dtype(_NUMPY_NAMES[element])
    import ml_dtypes  # it takes half a second to import, and most launches do without

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _NUMPY_NAMES[element]))
    return dtype


def has_format(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _FORMATS_BY_NUMPY_NAME and dtype.isnative


def format_of(dtype: Format | DTypeLike) -> Format:
    """The format of a dtype or a name. PTX's names count bits, so "f16" is a half and "u8" is a byte."""
    if isinstance(dtype, Format):
        return dtype
    if isinstance(dtype, str):
        return _FORMATS_BY_NUMPY_NAME.get(dtype) or format_named(dtype)
    if isinstance(dtype, type | np.dtype) and has_format(np.dtype(dtype)):
        return _FORMATS_BY_NUMPY_NAME[np.dtype(dtype).name]
    raise Error(f"{dtype} is not an element type. The types are {', '.join(FORMATS)}.")


def decode(stored: NDArray[Any], element: Format) -> NDArray[Any]:
    """The exact values of stored elements, given in any dtype of their size.

    Floats narrower than 32 bits become float32, since sums in their own type overflow or are not implemented.
    """
    values = stored.view(dtype_of(element))
    if not element.is_float or element.bits >= 32:
        return values
    with np.errstate(invalid="ignore"):  # signalling NaNs are data like any other
        return values.astype(np.float32)


def encode(values: NDArray[Any], element: Format) -> NDArray[Any]:
    """Values as stored elements. Floats are rounded to nearest; a value that does not fit is refused."""
    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(dtype_of(element), copy=False)
        lost = np.isfinite(values) & ~np.isfinite(stored) if element.is_float else stored != values
    if lost.any():
        raise Error(f"{values[lost][0]} does not fit in {element}.")
    return stored
