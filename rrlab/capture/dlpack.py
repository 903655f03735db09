"""Tensors of other libraries as NumPy arrays, through DLPack, with the narrow floats that NumPy itself refuses."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.numerics.formats import BF16, E4M3, E5M2, Format, dtype_of

# The numbers and layouts of dlpack.h.
_CPU = 1
_UNSIGNED = 1
_NARROW_FLOATS = {(4, 16): BF16, (10, 8): E4M3, (12, 8): E5M2}  # by type code and bits
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # by the capsule's name


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> NDArray[Any]:
    """It shares the tensor's memory, unless that is on a device."""
    export = _Export(tensor)
    array: NDArray[Any] = np.from_dlpack(export)
    return array.view(dtype_of(export.narrow)) if export.narrow else array


class _Export:
    """Hands a tensor to NumPy, with narrow floats labelled as unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.narrow: Format | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        if self._tensor.__dlpack_device__()[0] != _CPU:
            options |= {"dl_device": (_CPU, 0), "copy": True}
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        head = _TensorHead.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
        if narrow := _NARROW_FLOATS.get((head.code, head.bits)):
            self.narrow, head.code = narrow, _UNSIGNED
        return capsule
