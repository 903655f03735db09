"""NumPy's names for the formats. These are for looking at values, never for defining arithmetic."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.errors import Error
from rrlab.numerics.formats import BF16, E4M3, E5M2, FORMATS, Format, format_named

_BEYOND_NUMPY = {E4M3: "float8_e4m3fn", E5M2: "float8_e5m2", BF16: "bfloat16"}
_KINDS = {"unsigned": "uint", "signed": "int", "float": "float"}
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
