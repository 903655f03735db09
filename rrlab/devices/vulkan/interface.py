"""Fits a shader's declarations to a manifest. A driver does not check this: it gives wrong values, or crashes."""

from rrlab.devices.vulkan.formats import BY_CHANNELS_AND_BITS, FORMATS, RAW_16_BITS, ImageFormat
from rrlab.devices.vulkan.spirv import STORAGE_BUFFER, STORAGE_IMAGE, TEXTURE, Resource, Shader
from rrlab.errors import Error
from rrlab.runners.manifest import Dispatch, Surface, Texture


def image_formats(shader: Shader, dispatch: Dispatch) -> dict[int, ImageFormat]:
    """The format of each image, by binding. A one-channel 16-bit surface is raw bits if the shader declares so."""
    integers = {resource.binding for resource in shader.resources if resource.integer}
    formats = {}
    for binding, item in dispatch.bound().items():
        if isinstance(item, Texture | Surface):
            raw = isinstance(item, Surface) and (item.channels, item.bits) == (1, 16) and binding in integers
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


def _problem(resource: Resource, item: object, format: ImageFormat | None) -> str | None:
    if resource.descriptor_set:
        return f"it uses descriptor set {resource.descriptor_set}, and there is only set 0"
    declared = f"it declares binding {resource.binding} as"
    if item is None:
        return f"{declared} {resource.kind}, but nothing is there"
    kind = TEXTURE if isinstance(item, Texture) else STORAGE_IMAGE if isinstance(item, Surface) else STORAGE_BUFFER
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
