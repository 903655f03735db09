"""What a dispatch needs of a device. A driver that is asked for more often carries on, and gives wrong values."""

import math
from collections.abc import Iterator
from pathlib import Path

from rrlab.devices.vulkan.interface import image_formats
from rrlab.devices.vulkan.offer import LEAST_VERSION, Offer
from rrlab.devices.vulkan.spirv import Shader
from rrlab.errors import Error
from rrlab.runners.manifest import Dispatch, OutBuf, Surface, Texture

# SPIR-V capabilities, and the features of which each needs one: the Vulkan specification's "SPIR-V Environment".
_ALWAYS_THERE = {0, 1, 43, 44, 46, 47, 50, 51, 4437, 6016, 6017, 6018, 6019}
_FEATURES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics or shaderSharedInt64Atomics",
    22: "shaderInt16",
    25: "shaderImageGatherExtended",
    39: "shaderInt8",
    49: "shaderStorageImageExtendedFormats",
    4212: "shaderFloat8",
    4213: "shaderFloat8CooperativeMatrix",
    4428: "workgroupMemoryExplicitLayout",
    4429: "workgroupMemoryExplicitLayout8BitAccess",
    4430: "workgroupMemoryExplicitLayout16BitAccess",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4441: "variablePointersStorageBuffer",
    4442: "variablePointers",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    5116: "shaderBFloat16Type",
    5117: "shaderBFloat16DotProduct",
    5118: "shaderBFloat16CooperativeMatrix",
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    5347: "bufferDeviceAddress",
    6029: "shaderFloatControls2",
    6033: "shaderBufferFloat32AtomicAdd or shaderSharedFloat32AtomicAdd",
}
_SUBGROUP_FEATURES = {
    61: "subgroup basic",
    62: "subgroup vote",
    63: "subgroup arithmetic",
    64: "subgroup ballot",
    65: "subgroup shuffle",
    66: "subgroup shuffle relative",
    67: "subgroup clustered",
    68: "subgroup quad",
    6022: "cooperativeMatrix",
    6026: "shaderSubgroupRotate",
}
_LAVAPIPE_LANES = 16  # measured on Mesa 22.3 and 26.2 with LP_NATIVE_VECTOR_WIDTH=1024, where they report 32
_WITHOUT_FORMAT = {55, 56}  # these hold for one image format at a time
_FLOAT_CONTROLS = set(range(4464, 4469))  # and these for one width at a time; neither kind is checked
_KNOWN = {*_ALWAYS_THERE, *_FEATURES, *_SUBGROUP_FEATURES, *_WITHOUT_FORMAT, *_FLOAT_CONTROLS}


def check_needs(offer: Offer, shader: Shader, dispatch: Dispatch, subgroup: int) -> list[str]:
    """Raises an Error that names all that the device lacks. Returns notes on what could not be checked."""
    if offer.version < LEAST_VERSION:
        raise Error(f"{offer.name} has Vulkan {offer.version[0]}.{offer.version[1]}, but the runner needs 1.3.")
    lacking = [need for need in _features(shader, dispatch) if set(need.split(" or ")).isdisjoint(offer.features)]
    if _uses_subgroups(shader) and subgroup not in offer.subgroup_sizes:
        lacking.append(f"subgroups of {subgroup} (it has {', '.join(map(str, offer.subgroup_sizes))}; see --subgroup)")
    elif _uses_subgroups(shader) and "llvmpipe" in offer.name and subgroup > _LAVAPIPE_LANES:
        lacking.append(f"subgroups of {subgroup} (it claims them, but runs {_LAVAPIPE_LANES} lanes)")
    if offer.matrix_products and (products := shader.matrix_products - set(offer.matrix_products)):
        lacking.append(f"the matrix product {' and '.join(sorted(products))} (see `rrlab dispatch --devices`)")
    amounts = list(_amounts(shader, dispatch))
    if _uses_subgroups(shader) and subgroup in offer.subgroup_sizes:
        amounts.append(("maxComputeWorkgroupSubgroups", _subgroups_in_workgroup(shader, subgroup)))
    for limit, amount in amounts:
        if amount > offer.limits[limit]:
            lacking.append(f"a {limit} of {amount:,} (it has {offer.limits[limit]:,})")
    if lacking:
        raise Error(f"{offer.name} lacks what this dispatch needs: {'; '.join(dict.fromkeys(lacking))}.")

    notes = [
        f"The shader declares SPIR-V capability {number}, which the runner neither checks nor switches on."
        for number in sorted(shader.capabilities - _KNOWN)
    ]
    if _uses_subgroups(shader) and not fills_subgroups(shader, subgroup):
        notes.append(f"The workgroup's width is not known to be a multiple of {subgroup}, so subgroups may be partial.")
    return notes


def fills_subgroups(shader: Shader, subgroup: int) -> bool:
    return shader.block is not None and shader.block[0] % subgroup == 0


def can_require(offer: Offer, shader: Shader, subgroup: int) -> bool:
    """Whether a pipeline may ask for this size. If not, and `check_needs` agreed, the shader cannot tell the size."""
    most = offer.limits["maxComputeWorkgroupSubgroups"]
    return subgroup in offer.subgroup_sizes and _subgroups_in_workgroup(shader, subgroup) <= most


def _subgroups_in_workgroup(shader: Shader, subgroup: int) -> int:
    return math.ceil(math.prod(shader.block or ()) / subgroup)


def _uses_subgroups(shader: Shader) -> bool:
    return not shader.capabilities.isdisjoint(_SUBGROUP_FEATURES)


def _features(shader: Shader, dispatch: Dispatch) -> Iterator[str]:
    yield from (name for number, name in (_FEATURES | _SUBGROUP_FEATURES).items() if number in shader.capabilities)
    if dispatch.buffers:
        yield "bufferDeviceAddress"
    bound = dispatch.bound()
    for binding, format in image_formats(shader, dispatch).items():
        if isinstance(image := bound[binding], Texture):
            yield f"{'filtered' if image.filter == 'linear' else 'sampled'} {format.vulkan}"
        else:
            yield f"storage {format.vulkan}"


def _amounts(shader: Shader, dispatch: Dispatch) -> Iterator[tuple[str, int]]:
    yield from ((f"maxComputeWorkGroupCount[{axis}]", count) for axis, count in enumerate(dispatch.grid))
    yield from ((f"maxComputeWorkGroupSize[{axis}]", size) for axis, size in enumerate(shader.block or ()))
    yield "maxComputeWorkGroupInvocations", math.prod(shader.block or ())
    yield "maxComputeSharedMemorySize", shader.shared_bytes
    yield "maxPerStageDescriptorStorageBuffers", 1 + len(dispatch.storage)
    yield "maxPerStageDescriptorSampledImages", len(dispatch.textures)
    yield "maxPerStageDescriptorSamplers", len(dispatch.textures)
    yield "maxPerStageDescriptorStorageImages", len(dispatch.surfaces)
    yield from (("maxMemoryAllocationSize", buffer.file.stat().st_size) for buffer in dispatch.buffers)
    for item in dispatch.bound().values():
        if isinstance(item, Texture | Surface):
            yield "maxImageDimension2D", max(item.width, item.height)
        elif isinstance(item, OutBuf):
            yield "maxStorageBufferRange", item.size
        else:
            yield "maxStorageBufferRange", (item if isinstance(item, Path) else item.file).stat().st_size
