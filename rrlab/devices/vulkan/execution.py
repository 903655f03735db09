"""One dispatch from start to end: check, upload, compile, run, save and time."""

import functools
import os
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import vulkan as vk

from rrlab.capture.dispatch import BoundSurface, BoundTexture, Dispatch, InOut, OutBuf, image_bytes
from rrlab.devices.vulkan.device import DEVICE_LOCAL, Adapter, Device
from rrlab.devices.vulkan.needs import ImageFormat, can_require, check_needs, fills_subgroups, image_formats
from rrlab.devices.vulkan.spirv import Shader, read_shader
from rrlab.errors import Error

_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_COLOUR = vk.VK_IMAGE_ASPECT_COLOR_BIT

_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT

Submission = Callable[[], None]


def execute(
    adapter: Adapter, file: Path, dispatch: Dispatch, repeats: int, subgroup: int, begin: Callable[[str], None]
) -> dict[str, object]:
    """The fields of a DispatchReport. `begin` hears of each phase, so that a crash can be placed."""
    shader = read_shader(file)
    notes = check_needs(adapter.offer, shader, dispatch, subgroup)
    begin("uploading the inputs")
    device = Device(adapter)
    bound, outputs = _upload(device, shader, dispatch)

    begin("compiling the shader")
    offered = can_require(adapter.offer, shader, subgroup)
    size = subgroup if offered and adapter.sets_subgroup_size else None
    pipeline = DevicePipeline(
        device, file.read_bytes(), bound, size, full=offered and fills_subgroups(shader, subgroup)
    )

    begin("running the shader")
    pipeline.submission(dispatch.grid, 1)()
    begin("saving the outputs")
    for path, resource in outputs.items():
        resource.save(path)

    begin("timing the shader")
    timing = timing_line(functools.partial(pipeline.submission, dispatch.grid), repeats) if repeats > 1 else None
    return {"device": adapter.offer.name, "timing": timing, "notes": notes, "compile_seconds": pipeline.compile_seconds}


class Resource(ABC):
    """A buffer or an image in the device's own memory, filled from a file and saved to one."""

    descriptor_type: int

    def __init__(self, device: Device, size: int) -> None:
        self._device, self._size = device, size
        self._padded_size = max(4, size + -size % 4)  # shaders read whole words, and Vulkan has no empty buffers

    def fill(self, file: Path | None, patches: Mapping[int, bytes] | None = None) -> None:
        """Upload the file, cut or padded with zeros, with each of `patches` at its offset."""
        with self._device.host_buffer(self._padded_size) as (host, data):
            filled = 0
            if file:
                with file.open("rb") as stream:
                    filled = stream.readinto(data[: self._size])
            data[filled:] = bytes(len(data) - filled)
            for offset, patch in (patches or {}).items():
                data[offset : offset + len(patch)] = patch
            with self._device.running() as commands:
                self._copy_from(commands, host)

    def save(self, file: Path) -> None:
        with self._device.host_buffer(self._padded_size) as (host, data):
            with self._device.running() as commands:
                self._copy_to(commands, host)
            file.write_bytes(data[: self._size])

    @abstractmethod
    def descriptor(self) -> dict[str, Any]:
        """The members of a VkWriteDescriptorSet that name this resource."""

    @abstractmethod
    def _copy_from(self, commands: Any, host: Any) -> None: ...

    @abstractmethod
    def _copy_to(self, commands: Any, host: Any) -> None: ...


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

    def _copy_from(self, commands: Any, host: Any) -> None:
        vk.vkCmdCopyBuffer(commands, host, self._handle, 1, [vk.VkBufferCopy(size=self._padded_size)])

    def _copy_to(self, commands: Any, host: Any) -> None:
        vk.vkCmdCopyBuffer(commands, self._handle, host, 1, [vk.VkBufferCopy(size=self._padded_size)])


class ImageResource(Resource):
    def __init__(self, device: Device, image: BoundTexture | BoundSurface, format: ImageFormat) -> None:
        super().__init__(device, image_bytes(image))
        if isinstance(image, BoundTexture):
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

    def _copy_from(self, commands: Any, host: Any) -> None:
        vk.vkCmdCopyBufferToImage(commands, host, self._handle, _GENERAL, 1, [self._region])

    def _copy_to(self, commands: Any, host: Any) -> None:
        vk.vkCmdCopyImageToBuffer(commands, self._handle, _GENERAL, host, 1, [self._region])


def _sampler(device: Device, filter: int) -> Any:
    clamp = vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE
    wanted = vk.VkSamplerCreateInfo(
        magFilter=filter, minFilter=filter, addressModeU=clamp, addressModeV=clamp, addressModeW=clamp
    )
    return vk.vkCreateSampler(device.handle, wanted, None)


class DevicePipeline:
    """A compiled shader with its resources bound.

    With `subgroup` None the driver chooses the size. `full` rules out partly filled subgroups.
    """

    def __init__(
        self, device: Device, code: bytes, resources: Mapping[int, Resource], subgroup: int | None, *, full: bool
    ) -> None:
        self._device = device
        set_layout = _set_layout(device, resources)
        self._descriptors = _descriptor_set(device, set_layout, resources)
        layout = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout])
        self._layout = vk.vkCreatePipelineLayout(device.handle, layout, None)

        started = time.perf_counter()
        module = vk.vkCreateShaderModule(
            device.handle, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None
        )
        stage = vk.VkPipelineShaderStageCreateInfo(
            pNext=subgroup and vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=subgroup),
            flags=vk.lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if full else 0,
            stage=_COMPUTE,
            module=module,
            pName="main",
        )
        flags = vk.VK_PIPELINE_CREATE_DISABLE_OPTIMIZATION_BIT if "KVK_DISABLE_OPTIMIZATION" in os.environ else 0
        wanted = vk.VkComputePipelineCreateInfo(flags=flags, stage=stage, layout=self._layout)
        self._handle = vk.vkCreateComputePipelines(device.handle, None, 1, [wanted], None)[0]
        self.compile_seconds = time.perf_counter() - started

    def submission(self, grid: tuple[int, int], dispatches: int) -> Callable[[], None]:
        """A call that runs that many dispatches, with no barriers between them, and waits."""
        point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        with self._device.recording() as commands:
            vk.vkCmdBindPipeline(commands, point, self._handle)
            vk.vkCmdBindDescriptorSets(commands, point, self._layout, 0, 1, [self._descriptors], 0, None)
            for _ in range(dispatches):
                vk.vkCmdDispatch(commands, *grid, 1)
        return self._device.submission(commands)


def _set_layout(device: Device, resources: Mapping[int, Resource]) -> Any:
    bindings = [
        vk.VkDescriptorSetLayoutBinding(binding, resource.descriptor_type, descriptorCount=1, stageFlags=_COMPUTE)
        for binding, resource in resources.items()
    ]
    return vk.vkCreateDescriptorSetLayout(device.handle, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings), None)


def _descriptor_set(device: Device, layout: Any, resources: Mapping[int, Resource]) -> Any:
    sizes = [vk.VkDescriptorPoolSize(resource.descriptor_type, 1) for resource in resources.values()]
    pool = vk.vkCreateDescriptorPool(device.handle, vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes), None)
    wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
    descriptors = vk.vkAllocateDescriptorSets(device.handle, wanted)[0]
    writes = [
        vk.VkWriteDescriptorSet(
            dstSet=descriptors,
            dstBinding=binding,
            descriptorCount=1,
            descriptorType=resource.descriptor_type,
            **resource.descriptor(),
        )
        for binding, resource in resources.items()
    ]
    vk.vkUpdateDescriptorSets(device.handle, len(writes), writes, 0, None)
    return descriptors


def _upload(device: Device, shader: Shader, dispatch: Dispatch) -> tuple[dict[int, Resource], dict[Path, Resource]]:
    """The resources by binding, and those that are saved by file."""
    bound: dict[int, Resource] = {}
    outputs: dict[Path, Resource] = {}
    addresses = {}
    for buffer in dispatch.buffers:
        addressed = StorageBuffer(device, buffer.file.stat().st_size, addressed=True)
        addressed.fill(buffer.file)
        addresses[buffer.offset] = (addressed.address() + buffer.delta).to_bytes(8, "little")
        if buffer.out:
            outputs[buffer.out] = addressed

    formats = image_formats(shader, dispatch)
    for binding, item in dispatch.bound().items():
        resource: Resource
        if isinstance(item, Path):
            resource = StorageBuffer(device, item.stat().st_size)
            resource.fill(item, addresses)
        elif isinstance(item, BoundTexture | BoundSurface):
            resource = ImageResource(device, item, formats[binding])
            resource.fill(item.file if isinstance(item, BoundTexture) else item.init)
        elif isinstance(item, OutBuf):
            resource = StorageBuffer(device, item.size)
            resource.fill(None)
        else:
            resource = StorageBuffer(device, item.file.stat().st_size)
            resource.fill(item.file)
        bound[binding] = resource
        if isinstance(item, BoundSurface | OutBuf | InOut):
            outputs[item.out] = resource
    return bound, outputs


def timing_line(submission_of: Callable[[int], Submission], repeats: int) -> str:
    """Host wall time, measured and worded as `kvk` does. `submission_of(n)` gives a call that runs n dispatches."""
    if (gap := os.environ.get("KVK_GAP_US")) is None:
        times = [each / repeats for each in _microseconds(submission_of(repeats), warm_up=3, kept=9)]
        what, sample = "dispatch", f"{len(times)} submits of {repeats}"
    elif gap.isdecimal():
        times = _microseconds(submission_of(1), warm_up=100, kept=500, gap_seconds=int(gap) / 1e6)
        what, sample = f"submitted dispatch with {gap} us gaps", f"{len(times)}"
    else:
        raise Error(f"KVK_GAP_US must be a whole number of microseconds, not {gap!r}.")
    return f"{statistics.median(times):.1f} us per {what} (median of {sample}, min {min(times):.1f})"


def _microseconds(submit: Submission, *, warm_up: int, kept: int, gap_seconds: float = 0) -> list[float]:
    times = []
    for _ in range(warm_up + kept):
        if gap_seconds:
            time.sleep(gap_seconds)
        started = time.perf_counter()
        submit()
        times.append((time.perf_counter() - started) * 1e6)
    return times[warm_up:]
