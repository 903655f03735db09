"""Texture and surface objects on the device: reading those of a program, and making those of a launch."""

from ctypes import byref
from typing import NamedTuple

import numpy as np

from rrlab.devices.cuda.driver import CudaError, Driver
from rrlab.devices.cuda.structures import (
    ARRAY,
    DEVICE,
    HOST,
    OVER_ARRAY,
    OVER_LINEAR,
    OVER_MIPMAPS,
    OVER_PITCHED,
    ArrayShape,
    Copy,
    CopyEnd,
    Resource,
    Sampling,
)
from rrlab.errors import Error
from rrlab.model.contents import Bytes, bytes_of
from rrlab.model.images import Image, Kind, Texels
from rrlab.numerics.sampler import Sampler, SamplerCodes

_OBJECTS = {"texture": "cuTexObject", "surface": "cuSurfObject"}
_SURFACE_ACCESS, _GATHER = 0x2, 0x8
_VIEW_SIZE = 112  # of CUDA_RESOURCE_VIEW_DESC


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
        driver.call(f"{_OBJECTS[kind]}GetResourceDesc", byref(resource := Resource()), handle)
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
    resource = Resource(OVER_ARRAY, uploaded.memory)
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
