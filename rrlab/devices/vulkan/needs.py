"""What a device offers, and whether that and a dispatch's bindings are what a shader needs.

A driver checks neither: it carries on and gives wrong values, or crashes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.dispatch import BoundSurface, BoundTexture, Dispatch, OutBuf
from rrlab.devices.vulkan.spirv import STORAGE_BUFFER, STORAGE_IMAGE, TEXTURE, Shader, UsedDescriptor
from rrlab.errors import Error

LEAST_VERSION = [1, 3]
_HIGHLIGHTS = (
    "bufferDeviceAddress",
    "shaderFloat16",
    "shaderInt8",
    "shaderInt16",
    "shaderInt64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "shaderStorageImageExtendedFormats",
    "subgroup shuffle",
    "subgroup ballot",
    "cooperativeMatrix",
    "shaderFloat8",
    "shaderFloat8CooperativeMatrix",
)

# SPIR-V capabilities, and the features that they need: the Vulkan specification's "SPIR-V Environment".
_ALWAYS_THERE = {0, 1, 43, 44, 46, 47, 50, 51, 4437, 6016, 6017, 6018, 6019}
_FEATURES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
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
}
_EITHER_FEATURE = {
    12: ("shaderBufferInt64Atomics", "shaderSharedInt64Atomics"),
    6033: ("shaderBufferFloat32AtomicAdd", "shaderSharedFloat32AtomicAdd"),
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
_KNOWN = {*_ALWAYS_THERE, *_FEATURES, *_EITHER_FEATURE, *_SUBGROUP_FEATURES, *_WITHOUT_FORMAT, *_FLOAT_CONTROLS}


class NoDeviceError(Error):
    """There is no device, or none that can run the shader."""


@dataclass(frozen=True)
class Offer:
    """`features` has Vulkan's names for features, and phrases such as "subgroup shuffle" and "storage R8_SNORM"."""

    name: str
    kind: str
    driver: str
    version: list[int]
    subgroup_sizes: list[int]
    features: list[str]
    limits: dict[str, int]
    matrix_products: list[str]

    def __str__(self) -> str:
        lines = {
            "driver": f"{self.driver}, Vulkan {'.'.join(map(str, self.version))}",
            "subgroup sizes": ", ".join(map(str, self.subgroup_sizes)),
            "has": ", ".join(feature for feature in _HIGHLIGHTS if feature in self.features),
            "lacks": ", ".join(feature for feature in _HIGHLIGHTS if feature not in self.features),
            "matrix products": ", ".join(self.matrix_products),
        }
        return f"{self.name}: {self.kind}" + "".join(f"\n  {label}: {text}" for label, text in lines.items() if text)


def choose(offers: Sequence[Offer], name: str | None) -> Offer:
    """Of the devices called `name`, or else whose name holds it: the last discrete GPU, another GPU, or the first.

    Those with Vulkan 1.3 come before all others. Microsoft's Dozen lists each card again, under a longer name and
    with an older Vulkan.
    """
    wanted = (name or "").strip().casefold()
    named = [offer for offer in offers if wanted in offer.name.casefold()]
    if not named:
        raise NoDeviceError(
            f"No Vulkan device is called {name!r}. There is: {'; '.join(offer.name for offer in offers)}."
        )
    named = [offer for offer in named if offer.name.strip().casefold() == wanted] or named
    usable = [offer for offer in named if offer.version >= LEAST_VERSION] or named
    discrete = [offer for offer in usable if offer.kind == "discrete GPU"]
    return (discrete[-1:] or [offer for offer in usable if offer.kind != "CPU"] or usable)[0]


class ImageFormat(NamedTuple):
    """An image format of a manifest, as Vulkan, GLSL and SPIR-V name it."""

    vulkan: str
    glsl: str
    spirv: int


BY_CHANNELS_AND_BITS = {
    (1, 8): ImageFormat("R8_UNORM", "r8", 15),
    (2, 8): ImageFormat("R8G8_UNORM", "rg8", 13),
    (4, 8): ImageFormat("R8G8B8A8_UNORM", "rgba8", 4),
    (1, 9): ImageFormat("R8_SNORM", "r8_snorm", 20),
    (2, 9): ImageFormat("R8G8_SNORM", "rg8_snorm", 18),
    (4, 9): ImageFormat("R8G8B8A8_SNORM", "rgba8_snorm", 5),
    (4, 10): ImageFormat("A2B10G10R10_UNORM_PACK32", "rgb10_a2", 11),
    (1, 16): ImageFormat("R16_SFLOAT", "r16f", 9),
    (2, 16): ImageFormat("R16G16_SFLOAT", "rg16f", 7),
    (4, 16): ImageFormat("R16G16B16A16_SFLOAT", "rgba16f", 2),
    (1, 32): ImageFormat("R32_SFLOAT", "r32f", 3),
    (2, 32): ImageFormat("R32G32_SFLOAT", "rg32f", 6),
    (4, 32): ImageFormat("R32G32B32A32_SFLOAT", "rgba32f", 1),
}
RAW_16_BITS = ImageFormat("R16_UINT", "r16ui", 38)
FORMATS = (*BY_CHANNELS_AND_BITS.values(), RAW_16_BITS)


def image_formats(shader: Shader, dispatch: Dispatch) -> dict[int, ImageFormat]:
    """The format of each image, by binding. A one-channel 16-bit surface is raw bits if the shader declares so."""
    integers = {resource.binding for resource in shader.resources if resource.integer}
    formats = {}
    for binding, item in dispatch.bound().items():
        if isinstance(item, BoundTexture | BoundSurface):
            raw = isinstance(item, BoundSurface) and (item.channels, item.bits) == (1, 16) and binding in integers
            formats[binding] = RAW_16_BITS if raw else BY_CHANNELS_AND_BITS[item.channels, item.bits]
    return formats


def check_interface(shader: Shader, dispatch: Dispatch, name: str) -> None:
    bound, formats = dispatch.bound(), image_formats(shader, dispatch)
    problems = [
        problem
        for resource in sorted(shader.resources)
        if (problem := _problem(resource, bound.get(resource.binding), formats.get(resource.binding)))
    ]
    if shader.has_push_constants:
        problems.append("it reads push constants, and there are none")
    if problems:
        raise Error(f"{name} does not fit what is bound: {'; '.join(dict.fromkeys(problems))}.")


def _problem(resource: UsedDescriptor, item: object, format: ImageFormat | None) -> str | None:
    if resource.descriptor_set:
        return f"it uses descriptor set {resource.descriptor_set}, and there is only set 0"
    declared = f"it declares binding {resource.binding} as"
    if item is None:
        return f"{declared} {resource.kind}, but nothing is there"
    kind = (
        TEXTURE
        if isinstance(item, BoundTexture)
        else STORAGE_IMAGE
        if isinstance(item, BoundSurface)
        else STORAGE_BUFFER
    )
    if resource.kind != kind:
        return f"{declared} {resource.kind}, but {kind} is there"
    if format is None:
        return None
    if resource.integer != (format == RAW_16_BITS):
        return f"{declared} an image of integers, but the image is {format.glsl}"
    if resource.format not in (0, format.spirv):
        name = next((each.glsl for each in FORMATS if each.spirv == resource.format), "another format")
        return f"{declared} {name}, but the image is {format.glsl}"
    return None


def check_needs(offer: Offer, shader: Shader, dispatch: Dispatch, subgroup: int) -> list[str]:
    """Raises an Error that names all that the device lacks. Returns notes on what could not be checked."""
    if offer.version < LEAST_VERSION:
        raise NoDeviceError(f"{offer.name} has Vulkan {offer.version[0]}.{offer.version[1]}, but the runner needs 1.3.")
    lacking = [need for need in _features(shader, dispatch) if need not in offer.features]
    for capability, either in _EITHER_FEATURE.items():
        if capability in shader.capabilities and set(either).isdisjoint(offer.features):
            lacking.append(" or ".join(either))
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
        raise NoDeviceError(f"{offer.name} lacks what this dispatch needs: {'; '.join(dict.fromkeys(lacking))}.")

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
        if isinstance(image := bound[binding], BoundTexture):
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
        if isinstance(item, BoundTexture | BoundSurface):
            yield "maxImageDimension2D", max(item.width, item.height)
        elif isinstance(item, OutBuf):
            yield "maxStorageBufferRange", item.size
        else:
            yield "maxStorageBufferRange", (item if isinstance(item, Path) else item.file).stat().st_size
