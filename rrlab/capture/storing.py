"""A user's arrays as the bytes or the elements that a launch stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.contents import Bytes
from rrlab.capture.files import bytes_of
from rrlab.errors import Error
from rrlab.numerics.arrays import encode
from rrlab.numerics.formats import Format

if TYPE_CHECKING:
    from rrlab.capture.launch import Launch


def as_buffer(launch: Launch, allocation: int, data: ArrayLike) -> Bytes:
    size = launch.allocations[allocation].size
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)
    if array.dtype.hasobject or array.nbytes != size:
        raise Error(f"Alloc {allocation} has {size:,} bytes, but its array has {array.nbytes:,} of {array.dtype}.")
    return bytes_of(array)


def revised(old: NDArray[Any], values: ArrayLike, element: Format, what: str) -> NDArray[Any]:
    """A copy of `values` as stored elements. Unsigned integers as wide as a float are its bits, as in `compare`."""
    array = np.asarray(values)
    if array.shape != old.shape or array.dtype.kind in "OSUc":
        raise Error(f"{what} takes real numbers of shape {old.shape}, not {array.dtype} of shape {array.shape}.")
    if element.is_float and array.dtype.kind == "u" and array.itemsize == element.size:
        return array.astype(array.dtype.newbyteorder("=")).view(old.dtype)
    try:
        new = encode(array, element).copy()
    except Error as error:
        raise Error(f"{what}: {error}") from None
    if element.is_float and array.dtype != old.dtype:
        with np.errstate(invalid="ignore"):
            np.copyto(new, old, where=np.isnan(old) & np.isnan(new))
    return new
