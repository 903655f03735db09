"""The calls of NVIDIA's driver that rrlab needs. Handles and addresses are plain integers."""

import ctypes
import itertools
import sys
from ctypes import byref, c_char_p, c_int, c_uint64
from typing import NamedTuple

import numpy as np

from rrlab.errors import Error
from rrlab.model.contents import Bytes

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_COMPUTE_CAPABILITY = (75, 76)
_RANGE_START = 11
_IMPLICIT_CAPTURE = 906
_NO_GPU = "This needs an NVIDIA GPU and its driver"


class CudaError(Error):
    """The driver refused a call, or there is no driver."""


class Device(NamedTuple):
    name: str
    architecture: int  # 90 for sm_90
    driver: str


class Driver:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(_LIBRARY)
        except OSError:
            raise CudaError(f"{_NO_GPU}, but {_LIBRARY} cannot be loaded.") from None

    def call(self, function: str, *arguments: object) -> None:
        """Integers go as 64 bits, which the calling conventions allow for narrower parameters too."""
        if not hasattr(self._library, function):
            raise CudaError(f"The driver lacks {function}. rrlab needs one for CUDA 12.4 or later.")
        passed = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
        if status := getattr(self._library, function)(*passed):
            raise CudaError(f"{function} failed with {self.error_name(status)}.")

    def get(self, function: str, *arguments: object) -> int:
        """The handle or count that a function gives through its first parameter."""
        self.call(function, byref(result := c_uint64()), *arguments)
        return result.value

    def find(self, function: str, *arguments: object) -> int | None:
        """As `get`, for a question that may have no answer."""
        try:
            return self.get(function, *arguments)
        except CudaError:
            return None

    def error_name(self, status: int) -> str:
        self._library.cuGetErrorName(c_int(status), byref(name := c_char_p()))
        return name.value.decode() if name.value else f"error {status}"

    def initialise(self) -> None:
        try:
            self.call("cuInit", 0)
        except CudaError as error:
            raise CudaError(f"{_NO_GPU}, but {error}") from None

    def use_first_device(self) -> None:
        self.initialise()
        self.call("cuCtxSetCurrent", self.get("cuDevicePrimaryCtxRetain", self.get("cuDeviceGet", 0)))

    def device(self) -> Device:
        """That of the current context."""
        device, name = self.get("cuCtxGetDevice"), ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), device)
        major, minor = (self.get("cuDeviceGetAttribute", each, device) for each in _COMPUTE_CAPABILITY)
        version = self.get("cuDriverGetVersion")
        return Device(
            name.value.decode(), 10 * major + minor, f"a driver for CUDA {version // 1000}.{version % 1000 // 10}"
        )

    def is_capturing(self, stream: int) -> bool:
        """Whether work on the stream goes into a CUDA graph, or would disturb the capture of one."""
        failure = self._library.cuStreamIsCapturing(c_uint64(stream), byref(status := c_int()))
        return bool(status.value) or failure == _IMPLICIT_CAPTURE

    def kernel_name(self, function: int) -> str:
        return ctypes.string_at(self.get("cuFuncGetName", function)).decode()

    def parameters(self, function: int) -> list[tuple[int, int]]:
        """The offset and size of each."""
        found: list[tuple[int, int]] = []
        offset, size = c_uint64(), c_uint64()
        query = self._library.cuFuncGetParamInfo
        for index in itertools.count():
            if query(c_uint64(function), c_uint64(index), byref(offset), byref(size)):
                break
            found.append((offset.value, size.value))
        return found

    def variable(self, module: int, name: str) -> tuple[int, int] | None:
        """The address and size of a module's variable. The assembler drops some, and hides others."""
        address = self.find("cuModuleGetGlobal_v2", byref(size := c_uint64()), module, name.encode())
        return (address, size.value) if address else None

    def allocation(self, address: int) -> tuple[int, int] | None:
        """The base and size of the memory around an address, with what is mapped beside it in the same reservation."""
        if (found := self._mapping(address)) is None:
            return None
        start, stop = found
        reservation = self._reservation(address)
        while reservation and self._reservation(start - 1) == reservation and (found := self._mapping(start - 1)):
            start = found[0]
        while reservation and self._reservation(stop) == reservation and (found := self._mapping(stop)):
            stop = found[1]
        return start, stop - start

    def read(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.call("cuMemcpy", data.ctypes.data, address, size)
        return data

    def write(self, address: int, data: Bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data.ctypes.data, data.size)

    def _mapping(self, address: int) -> tuple[int, int] | None:
        base = self.find("cuMemGetAddressRange_v2", byref(size := c_uint64()), address)
        return (base, base + size.value) if base and base <= address < base + size.value else None

    def _reservation(self, address: int) -> int | None:
        return self.find("cuPointerGetAttribute", _RANGE_START, address)
