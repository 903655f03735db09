"""NVIDIA's driver: the structures and calls of cuda.h that rrlab needs, and textures and surfaces on the device.

Handles and addresses are plain integers. In a structure, the fields that rrlab leaves at zero are joined as padding.
"""

import ctypes
import itertools
import sys
from ctypes import POINTER, Structure, byref, c_byte, c_char_p, c_float, c_int, c_uint32, c_uint64
from typing import Any, NamedTuple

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
_NEWEST_FUNCTION = "cuFuncGetParamInfo"  # of those that rrlab calls
_NO_GPU = "This needs an NVIDIA GPU and its driver"

_OBJECTS = {"texture": "cuTexObject", "surface": "cuSurfObject"}
_LAYERED, _SURFACE_ACCESS, _CUBE, _GATHER = 0x1, 0x2, 0x4, 0x8  # flags of an array
_VIEW_SIZE = 112  # of CUDA_RESOURCE_VIEW_DESC


class ResourceDescription(Structure):
    """CUDA_RESOURCE_DESC. `memory` is an array's handle, or an address; the fields after it describe the latter."""

    _fields_ = (
        ("kind", c_uint32),
        ("memory", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        ("width", c_uint64),  # of linear memory, in bytes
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
        ("_origin", c_uint64 * 4),
        ("kind", c_uint32),
        ("host", c_uint64),
        ("device", c_uint64),
        ("array", c_uint64),
        ("_reserved", c_uint64),
        ("pitch", c_uint64),
        ("rows", c_uint64),
    )


class Copy(Structure):
    """CUDA_MEMCPY3D."""

    _fields_ = (
        ("source", CopyEnd),
        ("destination", CopyEnd),
        ("row_size", c_uint64),
        ("rows", c_uint64),
        ("depth", c_uint64),
    )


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

    def status(self, function: str, *arguments: object) -> int:
        """Integers go as 64 bits, which the calling conventions allow for narrower parameters too."""
        passed = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
        return int(self._function(function)(*passed) or 0)

    def call(self, function: str, *arguments: object) -> None:
        if status := self.status(function, *arguments):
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
        self._function("cuGetErrorName")(c_int(status), byref(name := c_char_p()))
        return name.value.decode() if name.value else f"error {status}"

    def initialise(self) -> None:
        try:
            self.call("cuInit", 0)
        except CudaError as error:
            raise CudaError(f"{_NO_GPU}, but {error}") from None
        self._function(_NEWEST_FUNCTION)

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
        failure = self._function("cuStreamIsCapturing")(c_uint64(stream), byref(status := c_int()))
        return bool(status.value) or failure == _IMPLICIT_CAPTURE

    def kernel_name(self, function: int) -> str:
        return ctypes.string_at(self.get("cuFuncGetName", function)).decode()

    def loaded_function(self, handle: int) -> int | None:
        """The CUfunction of a CUfunction or a CUkernel, in the current context."""
        return handle if self.find("cuFuncGetModule", handle) else self.find("cuKernelGetFunction", handle)

    def parameters(self, function: int) -> list[tuple[int, int]]:
        """The offset and size of each."""
        found: list[tuple[int, int]] = []
        offset, size = c_uint64(), c_uint64()
        query = self._function(_NEWEST_FUNCTION)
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

    def _function(self, name: str) -> Any:
        if not hasattr(self._library, name):
            raise CudaError(f"The driver lacks {name}. rrlab needs one for CUDA 12.4 or later.")
        return getattr(self._library, name)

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
        if self.texels.geometry == "linear":
            return driver.read(self.memory, self.texels.size)
        data = np.empty(self.texels.size, np.uint8)
        driver.call("cuMemcpy3D_v2", byref(Copy(self._on_device(), self._on_host(data), *self._extent())))
        return data

    def write(self, driver: Driver, data: Bytes) -> None:
        if self.texels.geometry == "linear":
            driver.write(self.memory, data)
        else:
            driver.call("cuMemcpy3D_v2", byref(Copy(self._on_host(data), self._on_device(), *self._extent())))

    def _extent(self) -> tuple[int, int, int]:
        return self.texels.row_size, self.texels.height, self.texels.depth

    def _on_host(self, data: Bytes) -> CopyEnd:
        return CopyEnd(kind=HOST, host=data.ctypes.data, pitch=self.texels.row_size, rows=self.texels.height)

    def _on_device(self) -> CopyEnd:
        if self.pitch:
            return CopyEnd(kind=DEVICE, device=self.memory, pitch=self.pitch, rows=self.texels.height)
        return CopyEnd(kind=ARRAY, array=self.memory)


def find_image(driver: Driver, kind: Kind, handle: int) -> DeviceImage | None:
    """None when the number is no such handle. An Error says why an image cannot be recorded."""
    try:
        driver.call(f"{_OBJECTS[kind]}GetResourceDesc", byref(resource := ResourceDescription()), handle)
    except CudaError:
        return None
    if resource.kind == OVER_MIPMAPS:
        raise Error("mipmaps are not implemented")
    if kind == "texture" and _has_view(driver, handle):
        raise Error("resource views are not implemented")
    if resource.kind == OVER_LINEAR:
        width = resource.width // Texels.from_codes(1, 1, resource.channels, resource.format).size
        texels = Texels.from_codes(width, 1, resource.channels, resource.format)
        return DeviceImage(resource.memory, texels.with_geometry("linear"))
    if resource.kind == OVER_PITCHED:
        texels = Texels.from_codes(resource.width, resource.height, resource.channels, resource.format)
        return DeviceImage(resource.memory, texels, resource.pitch)
    driver.call("cuArray3DGetDescriptor_v2", byref(shape := ArrayShape()), resource.memory)
    if shape.flags & _CUBE:
        raise Error("cube images are not implemented")
    texels = Texels.from_codes(shape.width, shape.height, shape.channels, shape.format, depth=shape.depth)
    if shape.flags & _LAYERED:
        return DeviceImage(resource.memory, texels.with_geometry("a2d" if shape.height else "a1d"))
    return DeviceImage(resource.memory, texels.with_geometry("3d" if shape.depth else "2d"))


def sampler_of(driver: Driver, handle: int, texels: Texels, border: tuple[float, ...] | None) -> Sampler:
    driver.call("cuTexObjectGetTextureDesc", byref(sampling := Sampling()), handle)
    x, y, z = sampling.address
    codes = SamplerCodes(x, y, z if texels.geometry == "3d" else y, sampling.filter, sampling.flags)
    return Sampler.from_codes(codes, border)


def upload_image(driver: Driver, image: Image, gathered: bool) -> DeviceImage:
    texels = image.known_texels()
    if texels.is_untyped or (texels.depth > 1 and not texels.has_depth):
        raise Error(f"The capture does not say what kind of image {image.id} is, so it cannot be put on the GPU.")
    if texels.format.element != texels.requested_format.element:
        raise Error(f"Image {image.id} is not stored in its own format. Running that is not implemented.")
    if texels.geometry == "linear":
        memory = driver.get("cuMemAlloc_v2", texels.size)
    else:
        memory = driver.get("cuArray3DCreate_v2", byref(_array_shape(texels, gathered)))
    uploaded = DeviceImage(memory, texels)
    uploaded.write(driver, bytes_of(image.read()))
    return uploaded


def _array_shape(texels: Texels, gathered: bool) -> ArrayShape:
    flags = {"2d": _GATHER if gathered else 0, "3d": 0}.get(texels.geometry, _LAYERED) | _SURFACE_ACCESS
    height, depth = 0 if texels.geometry == "a1d" else texels.height, texels.depth if texels.has_depth else 0
    return ArrayShape(texels.width, height, depth, texels.requested_format.code, texels.channels, flags)


def new_handle(driver: Driver, uploaded: DeviceImage, sampler: Sampler | None) -> int:
    """A texture object, or without a sampler a surface object."""
    resource, texels = ResourceDescription(OVER_ARRAY, uploaded.memory), uploaded.texels
    if texels.geometry == "linear":
        code = texels.requested_format.code
        resource = ResourceDescription(OVER_LINEAR, uploaded.memory, code, texels.channels, texels.size)
    if sampler is None:
        return driver.get("cuSurfObjectCreate", byref(resource))
    x, y, z, filtering, flags = sampler.codes
    sampling = Sampling((x, y, z), filtering, flags, border=sampler.border or ())
    return driver.get("cuTexObjectCreate", byref(resource), byref(sampling), None)


def _has_view(driver: Driver, handle: int) -> bool:
    view = np.zeros(_VIEW_SIZE, np.uint8)
    try:
        driver.call("cuTexObjectGetResourceViewDesc", view.ctypes.data, handle)
    except CudaError:
        return False
    return bool(view[:4].any())  # a format of its own
