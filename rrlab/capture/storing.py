"""A user's arrays as the bytes or the elements that a launch stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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


def as_array(values: Any, what: str, orders: Iterable[Sequence[str]] = ()) -> NDArray[Any]:
    """A DataArray is transposed to the order of dimensions that has its names, since equal lengths would hide that."""
    dims = tuple(getattr(values, "dims", ()))
    fitting = {tuple(order) for order in orders if dims and set(order) == set(dims)}
    try:
        return np.asarray(values.transpose(*fitting.pop()) if len(fitting) == 1 else values)
    except ValueError as error:
        raise Error(f"{what} is not an array: {error}") from None


def check_are_dicts(**keywords: object) -> None:
    for keyword, given in keywords.items():
        if not isinstance(given, Mapping | None):
            raise Error(f"{keyword}= takes a dict of what is to change, not a {type(given).__name__}.")


def as_buffer(launch: Launch, allocation: int, data: ArrayLike) -> Bytes:
    size = launch.allocations[allocation].size
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else as_array(data, f"Alloc {allocation}")
    if array.dtype.hasobject or array.nbytes != size:
        raise Error(f"Alloc {allocation} has {size:,} bytes, but its array has {array.nbytes:,} of {array.dtype}.")
    return bytes_of(array)


def revised(old: NDArray[Any], values: ArrayLike, element: Format, dims: Sequence[str], what: str) -> NDArray[Any]:
    """A copy of `values` as stored elements. Unsigned integers as wide as a float are its bits, as in `compare`."""
    array = as_array(values, what, [dims])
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
