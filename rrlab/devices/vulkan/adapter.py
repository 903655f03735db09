"""Finding the Vulkan devices, and asking each what it offers."""

from collections.abc import Iterator
from typing import Any

import vulkan as vk

from rrlab.devices.vulkan.features import Features
from rrlab.devices.vulkan.formats import FORMATS
from rrlab.devices.vulkan.offer import Offer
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
        raise Error(_NO_DRIVER)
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
