"""A logical device: its memory and its queue. What lasts as long as the process is left for the exit to free."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import vulkan as vk

from rrlab.devices.vulkan.adapter import Adapter
from rrlab.errors import Error

DEVICE_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_COPIED = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_ADDRESSED = vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT


class Device:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle)
        computing = [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        if not computing:
            raise Error(f"{adapter.offer.name} has no compute queue.")
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=computing[0], pQueuePriorities=[1.0])]
        wanted = vk.VkDeviceCreateInfo(
            pNext=adapter.features.head, pQueueCreateInfos=queues, ppEnabledExtensionNames=adapter.extensions
        )
        self.handle = vk.vkCreateDevice(adapter.handle, wanted, None)
        self._queue = vk.vkGetDeviceQueue(self.handle, computing[0], 0)
        self._pool = vk.vkCreateCommandPool(
            self.handle, vk.VkCommandPoolCreateInfo(queueFamilyIndex=computing[0]), None
        )
        self._memory = vk.vkGetPhysicalDeviceMemoryProperties(adapter.handle)

    def allocate(self, requirements: Any, *, preferred: int, required: int = 0, addressed: bool = False) -> Any:
        """Memory with the `required` properties, and with the `preferred` ones if there is room."""
        flags = {index: self._memory.memoryTypes[index].propertyFlags for index in range(self._memory.memoryTypeCount)}
        usable = [index for index in flags if requirements.memoryTypeBits >> index & 1 and not required & ~flags[index]]
        extra = vk.VkMemoryAllocateFlagsInfo(flags=vk.lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT) if addressed else None
        for index in sorted(usable, key=lambda index: not flags[index] & preferred):
            with suppress(vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory):
                wanted = vk.VkMemoryAllocateInfo(pNext=extra, allocationSize=requirements.size, memoryTypeIndex=index)
                return vk.vkAllocateMemory(self.handle, wanted, None)
        raise Error(f"{self.adapter.offer.name} has no room for {requirements.size:,} more bytes.")

    def storage_buffer(self, size: int, *, addressed: bool) -> Any:
        usage = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | (_ADDRESSED if addressed else 0)
        return self._buffer(size, usage, preferred=DEVICE_LOCAL)[0]

    @contextmanager
    def staging(self, size: int) -> Iterator[tuple[Any, memoryview]]:
        """A buffer to copy to or from, and its bytes."""
        buffer, memory = self._buffer(size, 0, preferred=vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, required=_MAPPABLE)
        yield buffer, memoryview(vk.vkMapMemory(self.handle, memory, 0, size, 0))
        vk.vkDestroyBuffer(self.handle, buffer, None)
        vk.vkFreeMemory(self.handle, memory, None)

    def _buffer(self, size: int, usage: int, *, preferred: int, required: int = 0) -> tuple[Any, Any]:
        buffer = vk.vkCreateBuffer(self.handle, vk.VkBufferCreateInfo(size=size, usage=usage | _COPIED), None)
        requirements = vk.vkGetBufferMemoryRequirements(self.handle, buffer)
        memory = self.allocate(requirements, preferred=preferred, required=required, addressed=bool(usage & _ADDRESSED))
        vk.vkBindBufferMemory(self.handle, buffer, memory, 0)
        return buffer, memory

    @contextmanager
    def recording(self) -> Iterator[Any]:
        """A command buffer whose writes are visible to the host, and to all that is submitted later."""
        wanted = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        owner = vk.vkAllocateCommandBuffers(self.handle, wanted)
        commands = owner[0]
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        yield commands
        written, everything = vk.VK_ACCESS_MEMORY_WRITE_BIT, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        barrier = vk.VkMemoryBarrier(srcAccessMask=written, dstAccessMask=written | vk.VK_ACCESS_MEMORY_READ_BIT)
        later = everything | vk.VK_PIPELINE_STAGE_HOST_BIT
        vk.vkCmdPipelineBarrier(commands, everything, later, 0, 1, [barrier], 0, None, 0, None)
        vk.vkEndCommandBuffer(commands)

    @contextmanager
    def running(self) -> Iterator[Any]:
        """A command buffer that has run when the block ends."""
        with self.recording() as commands:
            yield commands
        self.submission(commands)()

    def submission(self, commands: Any) -> Callable[[], None]:
        """A call that submits and waits. It bypasses the binding's wrappers, whose time would count as the shader's."""
        submit = vk.VkSubmitInfo(pCommandBuffers=[commands])

        def run() -> None:
            status = vk.lib.vkQueueSubmit(self._queue, 1, vk.ffi.addressof(submit), vk.ffi.NULL)
            if status := status or vk.lib.vkQueueWaitIdle(self._queue):
                raise vk.exception_codes[status]

        return run
