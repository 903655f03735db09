"""The image formats of a manifest, as Vulkan, GLSL and SPIR-V name them."""

from typing import NamedTuple


class ImageFormat(NamedTuple):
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
