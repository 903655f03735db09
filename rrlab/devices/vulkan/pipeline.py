"""A compiled shader with its resources bound."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import vulkan as vk

from rrlab.devices.vulkan.device import Device
from rrlab.devices.vulkan.resources import Resource

_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT


class Pipeline:
    """With `subgroup` None the driver chooses the size. `full` rules out partly filled subgroups."""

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
