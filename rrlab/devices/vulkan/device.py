"""The Vulkan devices: finding them, asking each what it offers, and opening one with its memory and queue."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import vulkan as vk

from rrlab.devices.vulkan.needs import FORMATS, NoDeviceError, Offer
from rrlab.devices.vulkan.spirv import product_name
from rrlab.errors import Error

_NO_DRIVER = (
    "No Vulkan driver was found. Install your GPU's, or Mesa's lavapipe, which runs on the CPU "
    "(Debian: mesa-vulkan-drivers)."
)
_PORTABILITY = "VK_KHR_portability_enumeration"
_KINDS = {1: "integrated GPU", 2: "discrete GPU", 3: "virtual GPU", 4: "CPU"}
_SUBGROUP_OPERATIONS = "basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle relative", "clustered", "quad"
_IMAGE_USES = {
    "sampled": vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT,
    "filtered": vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT,
    "storage": vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT,
}
_ELEMENTS = dict(enumerate(["f16", "f32", "f64", *["i8", "i16", "i32", "i64"] * 2]))
_ELEMENTS |= {1000141000: "bf16", 1000491002: "e4m3", 1000491003: "e5m2"}
_LIMITS = (
    "maxComputeSharedMemorySize",
    "maxComputeWorkGroupInvocations",
    "maxImageDimension2D",
    "maxPerStageDescriptorSampledImages",
    "maxPerStageDescriptorSamplers",
    "maxPerStageDescriptorStorageBuffers",
    "maxPerStageDescriptorStorageImages",
    "maxStorageBufferRange",
)

# The type and members of each extension's structure. They are spelt out because the binding is older than several.
_EXTENSIONS = {
    "VK_KHR_cooperative_matrix": (1000506000, "cooperativeMatrix cooperativeMatrixRobustBufferAccess"),
    "VK_EXT_shader_float8": (1000567000, "shaderFloat8 shaderFloat8CooperativeMatrix"),
    "VK_KHR_shader_bfloat16": (
        1000141000,
        "shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix",
    ),
    "VK_KHR_shader_float_controls2": (1000528000, "shaderFloatControls2"),
    "VK_KHR_shader_maximal_reconvergence": (1000434000, "shaderMaximalReconvergence"),
    "VK_KHR_shader_subgroup_rotate": (1000416000, "shaderSubgroupRotate shaderSubgroupRotateClustered"),
    "VK_KHR_workgroup_memory_explicit_layout": (
        1000336000,
        "workgroupMemoryExplicitLayout workgroupMemoryExplicitLayoutScalarBlockLayout "
        "workgroupMemoryExplicitLayout8BitAccess workgroupMemoryExplicitLayout16BitAccess",
    ),
    "VK_EXT_shader_atomic_float": (
        1000260000,
        "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderBufferFloat64Atomics "
        "shaderBufferFloat64AtomicAdd shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd "
        "shaderSharedFloat64Atomics shaderSharedFloat64AtomicAdd shaderImageFloat32Atomics "
        "shaderImageFloat32AtomicAdd sparseImageFloat32Atomics sparseImageFloat32AtomicAdd",
    ),
}
_CORE = {
    "VkPhysicalDeviceFeatures": vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
    "VkPhysicalDeviceVulkan11Features": vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
    "VkPhysicalDeviceVulkan12Features": vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
    "VkPhysicalDeviceVulkan13Features": vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
}

DEVICE_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_COPIED = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_ADDRESSED = vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT


def find_adapters() -> list["Adapter"]:
    application = vk.VkApplicationInfo(pApplicationName="rrlab", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    try:
        # Without this extension, the loader hides drivers that are layered on another API, such as MoltenVK.
        layered = any(each.extensionName == _PORTABILITY for each in vk.vkEnumerateInstanceExtensionProperties(None))
        wanted = vk.VkInstanceCreateInfo(
            flags=vk.lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if layered else 0,
            pApplicationInfo=application,
            ppEnabledExtensionNames=[_PORTABILITY] if layered else [],
        )
        instance = vk.vkCreateInstance(wanted, None)
        handles = list(vk.vkEnumeratePhysicalDevices(instance))
    except (vk.VkErrorIncompatibleDriver, vk.VkErrorInitializationFailed):
        handles = []
    if not handles:
        raise NoDeviceError(_NO_DRIVER)
    return [Adapter(instance, handle) for handle in handles]


class Adapter:
    """A physical device. `extensions` and `features` are what the runner switches on."""

    def __init__(self, instance: Any, handle: Any) -> None:
        self._instance, self.handle = instance, handle
        offered = {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
        self.features = Features(handle, offered)
        self.extensions = [*self.features.extensions, *offered & {"VK_KHR_portability_subset"}]

        v13 = vk.VkPhysicalDeviceVulkan13Properties()
        v12 = vk.VkPhysicalDeviceVulkan12Properties(pNext=v13)
        v11 = vk.VkPhysicalDeviceVulkan11Properties(pNext=v12)
        chain = vk.VkPhysicalDeviceProperties2(pNext=v11)
        vk.lib.vkGetPhysicalDeviceProperties2(handle, vk.ffi.addressof(chain))
        properties = chain.properties

        features = self.features.present()
        self.sets_subgroup_size = bool(v13.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT)
        sizes = [1 << power for power in range(8) if v13.minSubgroupSize <= 1 << power <= v13.maxSubgroupSize]
        operations = [
            name for bit, name in enumerate(_SUBGROUP_OPERATIONS) if v11.subgroupSupportedOperations >> bit & 1
        ]
        self.offer = Offer(
            name=_text(properties.deviceName),
            kind=_KINDS.get(properties.deviceType, "other device"),
            driver=f"{_text(v12.driverName)} {_text(v12.driverInfo)}",
            version=[vk.VK_VERSION_MAJOR(properties.apiVersion), vk.VK_VERSION_MINOR(properties.apiVersion)],
            subgroup_sizes=sizes if self.sets_subgroup_size else [v11.subgroupSize],
            features=[*features, *(f"subgroup {name}" for name in operations), *self._image_uses()],
            limits={
                **_limits(properties.limits),
                "maxMemoryAllocationSize": v11.maxMemoryAllocationSize,
                "maxComputeWorkgroupSubgroups": v13.maxComputeWorkgroupSubgroups,
            },
            matrix_products=self._matrix_products() if "cooperativeMatrix" in features else [],
        )

    def _image_uses(self) -> Iterator[str]:
        for format in FORMATS:
            properties = vk.vkGetPhysicalDeviceFormatProperties(self.handle, getattr(vk, f"VK_FORMAT_{format.vulkan}"))
            yield from (
                f"{use} {format.vulkan}" for use, bit in _IMAGE_USES.items() if properties.optimalTilingFeatures & bit
            )

    def _matrix_products(self) -> list[str]:
        # The binding's wrapper leaves sType unset.
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(self._instance, name.encode()))
        count = vk.ffi.new("uint32_t *")
        query(self.handle, count, vk.ffi.NULL)
        empty = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        products = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [empty] * count[0])
        query(self.handle, count, products)
        names = []
        for each in products:
            elements = (
                _ELEMENTS.get(code, str(code)) for code in (each.AType, each.BType, each.CType, each.ResultType)
            )
            names.append(product_name(each.MSize, each.NSize, each.KSize, *elements))
        return list(dict.fromkeys(names))


def _limits(limits: Any) -> dict[str, int]:
    by_axis = "maxComputeWorkGroupCount", "maxComputeWorkGroupSize"
    scalars = {name: getattr(limits, name) for name in _LIMITS}
    return scalars | {f"{name}[{axis}]": getattr(limits, name)[axis] for name in by_axis for axis in range(3)}


def _text(characters: Any) -> str:
    return str(vk.ffi.string(characters), errors="replace")


class _Structure:
    """Every structure of features is a header and then one VkBool32 a feature."""

    def __init__(self, structure_type: int, names: Sequence[str]) -> None:
        self._names = names
        self._memory = vk.ffi.new("VkBaseOutStructure[]", 1 + len(names))
        self.header = self._memory + 0
        self.header.sType = structure_type

    def present(self) -> list[str]:
        flags = vk.ffi.cast("VkBool32 *", self.header + 1)
        return [name for index, name in enumerate(self._names) if flags[index]]


class Features:
    """The chain of structures that reports a device's features, and then switches them all on."""

    def __init__(self, physical_device: Any, offered_extensions: Collection[str]) -> None:
        self.extensions = [name for name in _EXTENSIONS if name in offered_extensions]
        self._chain = [_Structure(structure_type, _members(name)) for name, structure_type in _CORE.items()]
        self._chain += [_Structure(_EXTENSIONS[name][0], _EXTENSIONS[name][1].split()) for name in self.extensions]
        for structure, following in pairwise(self._chain):
            structure.header.pNext = following.header
        self.head = vk.ffi.cast("VkPhysicalDeviceFeatures2 *", self._chain[0].header)
        vk.lib.vkGetPhysicalDeviceFeatures2(physical_device, self.head)

    def present(self) -> list[str]:
        return [name for structure in self._chain for name in structure.present()]


def _members(structure: str) -> list[str]:
    return [name for name, _ in vk.ffi.typeof(structure).fields if name not in ("sType", "pNext")]


class Device:
    """A logical device. What lasts as long as the process is left for the exit to free."""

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
    def host_buffer(self, size: int) -> Iterator[tuple[Any, memoryview]]:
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
