"""A device's features, as the chain of structures that reports them and then switches them all on."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import vulkan as vk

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
