"""Buffers and images in the device's own memory, filled from files and saved to files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import vulkan as vk

from rrlab.devices.vulkan.device import DEVICE_LOCAL, Device
from rrlab.devices.vulkan.formats import ImageFormat
from rrlab.runners.manifest import Surface, Texture, image_bytes

_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_COLOUR = vk.VK_IMAGE_ASPECT_COLOR_BIT


class Resource(ABC):
    descriptor_type: int

    def __init__(self, device: Device, size: int) -> None:
        self._device, self._size = device, size
        self._padded_size = max(4, size + -size % 4)  # shaders read whole words, and Vulkan has no empty buffers

    def fill(self, file: Path | None, patches: Mapping[int, bytes] | None = None) -> None:
        """Upload the file, cut or padded with zeros, with each of `patches` at its offset."""
        with self._device.staging(self._padded_size) as (staging, data):
            filled = 0
            if file:
                with file.open("rb") as stream:
                    filled = stream.readinto(data[: self._size])
            data[filled:] = bytes(len(data) - filled)
            for offset, patch in (patches or {}).items():
                data[offset : offset + len(patch)] = patch
            with self._device.running() as commands:
                self._copy_from(commands, staging)

    def save(self, file: Path) -> None:
        with self._device.staging(self._padded_size) as (staging, data):
            with self._device.running() as commands:
                self._copy_to(commands, staging)
            file.write_bytes(data[: self._size])

    @abstractmethod
    def descriptor(self) -> dict[str, Any]:
        """The members of a VkWriteDescriptorSet that name this resource."""

    @abstractmethod
    def _copy_from(self, commands: Any, staging: Any) -> None: ...

    @abstractmethod
    def _copy_to(self, commands: Any, staging: Any) -> None: ...


class StorageBuffer(Resource):
    descriptor_type = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER

    def __init__(self, device: Device, size: int, *, addressed: bool = False) -> None:
        super().__init__(device, size)
        self._handle = device.storage_buffer(self._padded_size, addressed=addressed)

    def address(self) -> int:
        # The binding's wrapper returns its argument, not the address.
        wanted = vk.VkBufferDeviceAddressInfo(buffer=self._handle)
        return int(vk.lib.vkGetBufferDeviceAddress(self._device.handle, vk.ffi.addressof(wanted)))

    def descriptor(self) -> dict[str, Any]:
        return {"pBufferInfo": [vk.VkDescriptorBufferInfo(buffer=self._handle, range=self._padded_size)]}

    def _copy_from(self, commands: Any, staging: Any) -> None:
        vk.vkCmdCopyBuffer(commands, staging, self._handle, 1, [vk.VkBufferCopy(size=self._padded_size)])

    def _copy_to(self, commands: Any, staging: Any) -> None:
        vk.vkCmdCopyBuffer(commands, self._handle, staging, 1, [vk.VkBufferCopy(size=self._padded_size)])


class Image(Resource):
    def __init__(self, device: Device, image: Texture | Surface, format: ImageFormat) -> None:
        super().__init__(device, image_bytes(image))
        if isinstance(image, Texture):
            self.descriptor_type, usage = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, vk.VK_IMAGE_USAGE_SAMPLED_BIT
            self._sampler = _sampler(device, vk.VK_FILTER_LINEAR if image.filter == "linear" else vk.VK_FILTER_NEAREST)
        else:
            self.descriptor_type, usage = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, vk.VK_IMAGE_USAGE_STORAGE_BIT
            self._sampler = None
        code, extent = getattr(vk, f"VK_FORMAT_{format.vulkan}"), vk.VkExtent3D(image.width, image.height, 1)
        wanted = vk.VkImageCreateInfo(
            imageType=vk.VK_IMAGE_TYPE_2D,
            format=code,
            extent=extent,
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            tiling=vk.VK_IMAGE_TILING_OPTIMAL,
            usage=usage | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
        )
        self._handle = vk.vkCreateImage(device.handle, wanted, None)
        memory = device.allocate(vk.vkGetImageMemoryRequirements(device.handle, self._handle), preferred=DEVICE_LOCAL)
        vk.vkBindImageMemory(device.handle, self._handle, memory, 0)

        whole = vk.VkImageSubresourceRange(aspectMask=_COLOUR, levelCount=1, layerCount=1)
        view = vk.VkImageViewCreateInfo(
            image=self._handle, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=code, subresourceRange=whole
        )
        self._view = vk.vkCreateImageView(device.handle, view, None)
        layer = vk.VkImageSubresourceLayers(aspectMask=_COLOUR, layerCount=1)
        self._region = vk.VkBufferImageCopy(imageSubresource=layer, imageExtent=extent)
        with device.running() as commands:
            barrier = vk.VkImageMemoryBarrier(newLayout=_GENERAL, image=self._handle, subresourceRange=whole)
            stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
            vk.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, None, 0, None, 1, [barrier])

    def descriptor(self) -> dict[str, Any]:
        image = vk.VkDescriptorImageInfo(sampler=self._sampler, imageView=self._view, imageLayout=_GENERAL)
        return {"pImageInfo": [image]}

    def _copy_from(self, commands: Any, staging: Any) -> None:
        vk.vkCmdCopyBufferToImage(commands, staging, self._handle, _GENERAL, 1, [self._region])

    def _copy_to(self, commands: Any, staging: Any) -> None:
        vk.vkCmdCopyImageToBuffer(commands, self._handle, _GENERAL, staging, 1, [self._region])


def _sampler(device: Device, filter: int) -> Any:
    clamp = vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE
    wanted = vk.VkSamplerCreateInfo(
        magFilter=filter, minFilter=filter, addressModeU=clamp, addressModeV=clamp, addressModeW=clamp
    )
    return vk.vkCreateSampler(device.handle, wanted, None)
