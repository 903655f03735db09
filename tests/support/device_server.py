"""The child of `run_on_device`: it opens a Vulkan device once, and runs each shader that is pickled to it."""

import os
import pickle
import sys
import tempfile
from pathlib import Path

import vulkan as vk

from rrlab.devices.vulkan.device import Device, find_adapters
from rrlab.devices.vulkan.execution import DevicePipeline, ImageResource, StorageBuffer
from rrlab.devices.vulkan.needs import choose

_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_ADDRESS_MODES = {"wrap": "REPEAT", "mirror": "MIRRORED_REPEAT", "clamp": "CLAMP_TO_EDGE", "border": "CLAMP_TO_BORDER"}


class TexelBuffer(StorageBuffer):
    def __init__(self, device, size, image):
        super().__init__(device, size)
        kind = "UNIFORM" if image.sampler else "STORAGE"
        self.descriptor_type = getattr(vk, f"VK_DESCRIPTOR_TYPE_{kind}_TEXEL_BUFFER")
        self._handle, _ = device._buffer(size, getattr(vk, f"VK_BUFFER_USAGE_{kind}_TEXEL_BUFFER_BIT"), preferred=0)
        view = vk.VkBufferViewCreateInfo(buffer=self._handle, format=_format(image), range=size)
        self._view = vk.vkCreateBufferView(device.handle, view, None)

    def descriptor(self):
        return {"pTexelBufferView": [self._view]}


class AnyImage(ImageResource):
    """Of any view type and sampler, which a manifest cannot give."""

    def __init__(self, device, size, image):
        super(ImageResource, self).__init__(device, size)
        self._sampler = image.sampler and _sampler(device, image.sampler)
        self.descriptor_type, usage = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, vk.VK_IMAGE_USAGE_STORAGE_BIT
        if image.sampler:
            self.descriptor_type, usage = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, vk.VK_IMAGE_USAGE_SAMPLED_BIT
        depth, height, width, _ = image.texels.shape
        slices, layers = (depth, 1) if image.view == "3D" else (1, depth)
        extent, is_cube = vk.VkExtent3D(width, height, slices), "CUBE" in image.view
        wanted = vk.VkImageCreateInfo(
            flags=vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT if is_cube else 0,
            imageType=getattr(vk, f"VK_IMAGE_TYPE_{'2D' if is_cube else image.view[:2]}"),
            format=_format(image),
            extent=extent,
            mipLevels=1,
            arrayLayers=layers,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=usage | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
        )
        self._handle = vk.vkCreateImage(device.handle, wanted, None)
        memory = device.allocate(vk.vkGetImageMemoryRequirements(device.handle, self._handle), preferred=0)
        vk.vkBindImageMemory(device.handle, self._handle, memory, 0)

        colour = {"aspectMask": vk.VK_IMAGE_ASPECT_COLOR_BIT, "layerCount": layers}
        whole, kind = (
            vk.VkImageSubresourceRange(levelCount=1, **colour),
            getattr(vk, f"VK_IMAGE_VIEW_TYPE_{image.view}"),
        )
        view = vk.VkImageViewCreateInfo(
            image=self._handle, viewType=kind, format=_format(image), subresourceRange=whole
        )
        self._view = vk.vkCreateImageView(device.handle, view, None)
        self._region = vk.VkBufferImageCopy(imageSubresource=vk.VkImageSubresourceLayers(**colour), imageExtent=extent)
        with device.running() as commands:
            barrier = vk.VkImageMemoryBarrier(newLayout=_GENERAL, image=self._handle, subresourceRange=whole)
            stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
            vk.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, None, 0, None, 1, [barrier])


def _format(image):
    *_, count = image.texels.shape
    channels = "".join(f"{letter}{8 * image.texels.itemsize}" for letter in "RGBA"[:count])
    numbers = {"f": "SFLOAT", "u": "UINT", "i": "SINT"}[image.texels.dtype.kind]
    return getattr(vk, f"VK_FORMAT_{channels}_{numbers}")


def _sampler(device, sampler):
    blending = vk.VK_FILTER_LINEAR if sampler.filter == "linear" else vk.VK_FILTER_NEAREST
    u, v, w = (getattr(vk, f"VK_SAMPLER_ADDRESS_MODE_{_ADDRESS_MODES[each]}") for each in sampler.address_by_axis)
    wanted = vk.VkSamplerCreateInfo(
        magFilter=blending, minFilter=blending, addressModeU=u, addressModeV=v, addressModeW=w
    )
    return vk.vkCreateSampler(device.handle, wanted, None)


def _resource(device, size, image):
    if image is None:
        return StorageBuffer(device, size)
    return (TexelBuffer if image.view == "BUFFER" else AnyImage)(device, size, image)


def dispatch(device, file, module, contents, grid, subgroup, images):
    buffers = [_resource(device, len(each), images.get(binding)) for binding, each in enumerate(contents)]
    for buffer, each in zip(buffers, contents, strict=True):
        file.write_bytes(each)
        buffer.fill(file)
    DevicePipeline(device, module, dict(enumerate(buffers)), subgroup, full=subgroup is not None).submission(grid, 1)()
    for buffer in buffers:
        buffer.save(file)
        yield file.read_bytes()


def serve(name):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a driver may print
    adapters = find_adapters()
    chosen = choose([each.offer for each in adapters], name)
    device = Device(next(each for each in adapters if each.offer is chosen))
    with tempfile.TemporaryDirectory() as folder:
        while sys.stdin.buffer.peek():
            pickle.dump(list(dispatch(device, Path(folder, "buffer"), *pickle.load(sys.stdin.buffer))), answers)
            answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)  # a normal exit would unload the driver under its running threads
