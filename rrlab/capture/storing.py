"""A user's arrays as the bytes or the elements that a launch stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.dlpack import from_dlpack
from rrlab.capture.files import bytes_of
from rrlab.capture.snapshots import Bytes
from rrlab.errors import Error
from rrlab.numerics.formats import Format, encode

if TYPE_CHECKING:
    from rrlab.capture.launch import Launch


_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
# What PyTorch wants done before it hands a tensor over. None of these changes a value.
_TORCH_STEPS = ("detach", "cpu", "resolve_neg")


def is_array(values: object) -> bool:
    """Whether it is an array of any library. NumPy's scalars are not."""
    return not isinstance(values, np.generic) and any(hasattr(values, name) for name in _ARRAY_PROTOCOLS)


def as_array(values: Any, what: str, orders: Iterable[Sequence[str]] = ()) -> NDArray[Any]:
    """Any array-like or DLPack tensor, with its own type. It may share the memory of `values`.

    A DataArray is transposed to the order of dimensions that has its names, since equal lengths would hide that.
    """
    dims = tuple(getattr(values, "dims", ()))
    fitting = {tuple(order) for order in orders if dims and set(order) == set(dims)}
    try:
        return _converted(values.transpose(*fitting.pop()) if len(fitting) == 1 else values)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise Error(f"{what} is not an array that can be read: {error}") from None


def _converted(values: Any) -> NDArray[Any]:
    if not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    for step in _TORCH_STEPS:
        if hasattr(values, step):
            values = getattr(values, step)()
    with suppress(TypeError, RuntimeError):  # NumPy lacks its type, or it is on a device
        if not (array := np.asarray(values)).dtype.hasobject or isinstance(values, np.ndarray):
            return array
    return from_dlpack(values)


def are_bits(dtype: np.dtype[Any], element: Format) -> bool:
    """Unsigned integers as wide as a float stand for its bits."""
    return element.is_float and dtype.kind == "u" and dtype.itemsize == element.size


def bits_note(what: str, dtype: np.dtype[Any], element: Format) -> str:
    return (
        f"{what} is {dtype.name}, and was read as the bits of {element} values, not as numbers. "
        "If numbers are meant, convert it to a float type first."
    )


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


def revised(
    old: NDArray[Any],
    values: ArrayLike,
    element: Format,
    dims: Sequence[str],
    what: str,
    notes: list[str],
) -> NDArray[Any]:
    """A copy of `values` as stored elements. If they are taken as bits, that is added to `notes`."""
    array = as_array(values, what, [dims])
    if array.shape != old.shape or array.dtype.kind in "OSUc":
        raise Error(f"{what} takes real numbers of shape {old.shape}, not {array.dtype} of shape {array.shape}.")
    if are_bits(array.dtype, element):
        notes.append(bits_note(f"{what}: the array", array.dtype, element))
        return array.astype(array.dtype.newbyteorder("=")).view(old.dtype)
    try:
        new = encode(array, element).copy()
    except Error as error:
        raise Error(f"{what}: {error}") from None
    if element.is_float and array.dtype != old.dtype:
        with np.errstate(invalid="ignore"):
            np.copyto(new, old, where=np.isnan(old) & np.isnan(new))
    return new
