"""NVIDIA's driver: the structures and calls of cuda.h that rrlab needs, and textures and surfaces on the device.

Handles and addresses are plain integers. In a structure, the fields that rrlab leaves at zero are joined as padding.
"""

import ctypes
import itertools
import sys
from ctypes import POINTER, Structure, byref, c_byte, c_char_p, c_float, c_int, c_uint32, c_uint64
from typing import NamedTuple

import numpy as np

from rrlab.errors import Error
from rrlab.model.contents import Bytes, bytes_of
from rrlab.model.images import Image, Kind, Texels
from rrlab.numerics.sampler import Sampler, SamplerCodes

HOST, DEVICE, ARRAY = 1, 2, 3  # kinds of memory in a copy
OVER_ARRAY, OVER_MIPMAPS, OVER_LINEAR, OVER_PITCHED = range(4)  # kinds of resource

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_COMPUTE_CAPABILITY = (75, 76)
_RANGE_START = 11
_IMPLICIT_CAPTURE = 906
_NO_GPU = "This needs an NVIDIA GPU and its driver"

_OBJECTS = {"texture": "cuTexObject", "surface": "cuSurfObject"}
_SURFACE_ACCESS, _GATHER = 0x2, 0x8
_VIEW_SIZE = 112  # of CUDA_RESOURCE_VIEW_DESC


class ResourceDescription(Structure):
    """CUDA_RESOURCE_DESC. `memory` is an array's handle, or an address; the fields after it describe the latter."""

    _fields_ = (
        ("kind", c_uint32),
        ("memory", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        ("width", c_uint64),
        ("height", c_uint64),
        ("pitch", c_uint64),
        ("_padding", c_byte * 96),
    )


class Sampling(Structure):
    """CUDA_TEXTURE_DESC."""

    _fields_ = (
        ("address", c_uint32 * 3),
        ("filter", c_uint32),
        ("flags", c_uint32),
        ("_mipmapping", c_uint32 * 5),
        ("border", c_float * 4),
        ("_padding", c_byte * 48),
    )


class ArrayShape(Structure):
    """CUDA_ARRAY3D_DESCRIPTOR."""

    _fields_ = (
        ("width", c_uint64),
        ("height", c_uint64),
        ("depth", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        ("flags", c_uint32),
    )


class CopyEnd(Structure):
    _fields_ = (
        ("_origin", c_uint64 * 2),
        ("kind", c_uint32),
        ("host", c_uint64),
        ("device", c_uint64),
        ("array", c_uint64),
        ("pitch", c_uint64),
    )


class Copy(Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (("source", CopyEnd), ("destination", CopyEnd), ("row_size", c_uint64), ("rows", c_uint64))


class MemoryProperties(Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("kind", c_uint32),
        ("_handles", c_uint32),
        ("place", c_uint32),
        ("device", c_uint32),
        ("_padding", c_uint64 * 2),
    )


class MemoryAccess(Structure):
    """CUmemAccessDesc."""

    _fields_ = (("place", c_uint32), ("device", c_uint32), ("flags", c_uint32))


class LaunchAttribute(Structure):
    """CUlaunchAttribute."""

    _fields_ = (("id", c_uint32), ("_padding", c_uint32), ("value", c_uint32 * 16))


class LaunchConfiguration(Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("geometry", c_uint32 * 7),  # grid, block and dynamic shared memory
        ("stream", c_uint64),
        ("attributes", POINTER(LaunchAttribute)),
        ("attribute_count", c_uint32),
    )


class CudaError(Error):
    """The driver refused a call, or there is no driver."""


class CudaDevice(NamedTuple):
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

    def device(self) -> CudaDevice:
        """That of the current context."""
        device, name = self.get("cuCtxGetDevice"), ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), device)
        major, minor = (self.get("cuDeviceGetAttribute", each, device) for each in _COMPUTE_CAPABILITY)
        version = self.get("cuDriverGetVersion")
        return CudaDevice(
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


class DeviceImage(NamedTuple):
    """The memory behind a handle: an array, or rows at an address."""

    memory: int
    texels: Texels
    pitch: int = 0  # of an array, 0

    def read(self, driver: Driver) -> Bytes:
        data = np.empty(self.texels.size, np.uint8)
        driver.call("cuMemcpy2DUnaligned_v2", byref(Copy(self._on_device(), self._on_host(data), *self._extent())))
        return data

    def write(self, driver: Driver, data: Bytes) -> None:
        driver.call("cuMemcpy2DUnaligned_v2", byref(Copy(self._on_host(data), self._on_device(), *self._extent())))

    def _extent(self) -> tuple[int, int]:
        return self.texels.size // self.texels.height, self.texels.height

    def _on_host(self, data: Bytes) -> CopyEnd:
        return CopyEnd(kind=HOST, host=data.ctypes.data, pitch=self._extent()[0])

    def _on_device(self) -> CopyEnd:
        if self.pitch:
            return CopyEnd(kind=DEVICE, device=self.memory, pitch=self.pitch)
        return CopyEnd(kind=ARRAY, array=self.memory)


def find_image(driver: Driver, kind: Kind, handle: int) -> DeviceImage | None:
    """None when the number is no such handle. An Error says why an image cannot be recorded."""
    try:
        driver.call(f"{_OBJECTS[kind]}GetResourceDesc", byref(resource := ResourceDescription()), handle)
    except CudaError:
        return None
    if resource.kind in (OVER_MIPMAPS, OVER_LINEAR):
        raise Error(
            f"{'mipmaps' if resource.kind == OVER_MIPMAPS else 'textures over linear memory'} are not implemented"
        )
    if kind == "texture" and _has_view(driver, handle):
        raise Error("resource views are not implemented")
    if resource.kind == OVER_PITCHED:
        texels = Texels.from_codes(resource.width, resource.height, resource.channels, resource.format)
        return DeviceImage(resource.memory, texels, resource.pitch)
    driver.call("cuArray3DGetDescriptor_v2", byref(shape := ArrayShape()), resource.memory)
    if shape.depth:
        raise Error("3D, layered and cube images are not implemented")
    return DeviceImage(resource.memory, Texels.from_codes(shape.width, shape.height, shape.channels, shape.format))


def sampler_of(driver: Driver, handle: int, border: tuple[float, ...] | None) -> Sampler:
    driver.call("cuTexObjectGetTextureDesc", byref(sampling := Sampling()), handle)
    x, y, _ = sampling.address
    return Sampler.from_codes(SamplerCodes(x, y, sampling.filter, sampling.flags), border)


def upload_image(driver: Driver, image: Image, gathered: bool) -> DeviceImage:
    texels = image.known_texels()
    if texels.depth > 1 or texels.is_untyped or texels.format.element != texels.requested_format.element:
        raise Error(f"Image {image.id} is 3D, or not stored in its own format. Running that is not implemented.")
    flags = _SURFACE_ACCESS | (_GATHER if gathered else 0)
    shape = ArrayShape(texels.width, texels.height, 0, texels.requested_format.code, texels.channels, flags)
    uploaded = DeviceImage(driver.get("cuArray3DCreate_v2", byref(shape)), texels)
    uploaded.write(driver, bytes_of(image.read()))
    return uploaded


def new_handle(driver: Driver, uploaded: DeviceImage, sampler: Sampler | None) -> int:
    """A texture object, or without a sampler a surface object."""
    resource = ResourceDescription(OVER_ARRAY, uploaded.memory)
    if sampler is None:
        return driver.get("cuSurfObjectCreate", byref(resource))
    x, y, filtering, flags = sampler.codes
    sampling = Sampling((x, y, y), filtering, flags, border=sampler.border or ())
    return driver.get("cuTexObjectCreate", byref(resource), byref(sampling), None)


def _has_view(driver: Driver, handle: int) -> bool:
    view = np.zeros(_VIEW_SIZE, np.uint8)
    try:
        driver.call("cuTexObjectGetResourceViewDesc", view.ctypes.data, handle)
    except CudaError:
        return False
    return bool(view[:4].any())  # a format of its own
