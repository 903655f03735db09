"""A launch's memory as the resources of a dispatch, and back again. Shaders and cases share this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.dispatch import BoundSurface, BoundTexture, image_code
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.pair import Target
from rrlab.errors import Error
from rrlab.model.contents import Bytes, InMemory, bytes_of
from rrlab.model.images import EXAMPLE, Image


def code_of(image: Image) -> tuple[int, int]:
    """The manifest's (CHANNELS, BITS)."""
    texels = image.known_texels()
    return image_code(texels.format.code, texels.channels)


def check_is_bindable(offset: int, image: Image) -> None:
    try:
        if image.problem:
            raise Error(image.problem)
        if (texels := image.known_texels()).depth > 1 or texels.geometry != "2d" or texels.is_untyped:
            raise Error("A stage takes only 2D arrays, and it is 3D, layered or linear memory.")
        code_of(image)
    except Error as error:
        raise Error(f"The {image.kind or 'handle'} at argument offset {offset} cannot be bound. {error}") from None
    if image.kind == "texture" and image.sampler is None:
        raise Error(
            f"The sampler of texture {offset} is unknown, as the capture has no verbose log. Give open_capture "
            f'samplers={{{offset}: "{EXAMPLE}"}}, or the command --sampler {offset}={EXAMPLE}.'
        )


def texture_line(offset: int, image: Image, file: Path) -> BoundTexture:
    assert image.sampler
    texels, how = image.known_texels(), "linear" if image.sampler.filter == "linear" else "nearest"
    return BoundTexture(offset, file, texels.width, texels.height, *code_of(image), how)


def surface_line(offset: int, image: Image, init: Path | None, out: Path) -> BoundSurface:
    texels = image.known_texels()
    return BoundSurface(offset, texels.width, texels.height, *code_of(image), init, out)


def binding_notes(images: Mapping[int, Image], allocations: Iterable[int]) -> Iterator[str]:
    """What a shader with these bindings cannot see as the kernel does."""
    yield from sampler_notes(images)
    written = {image.id for image in images.values() if image.kind == "surface"}
    copies = Counter(f"alloc {key}" for key in allocations)
    copies.update(f"image {image.id}" for image in images.values() if image.id in written)
    for name in (name for name, count in copies.items() if count > 1):
        yield f"Several arguments have their own copy of {name}. A store through one is not seen through another."


def sampler_notes(images: Mapping[int, Image]) -> Iterator[str]:
    for offset, image in images.items():
        if image.kind == "texture" and not _is_sampled_alike(image):
            yield (
                f"Texture {offset} is bound with clamping, normalised coordinates and linear colour, and read as "
                "floats. The kernel's sampler differs, so the shader must make up for that."
            )


def bytes_before(launch: Launch, target: Target) -> Bytes:
    return bytes_of((launch.allocations[target.key] if target.kind == "alloc" else launch.images[target.key]).read())


def bytes_after(result: Result, target: Target) -> Bytes:
    return bytes_of((result.buffers if target.kind == "alloc" else result.surfaces)[target.key])


def with_start(launch: Launch, target: Target, data: NDArray[Any]) -> Launch:
    """Other contents for an allocation or a surface. Unlike `Launch.replace`, this keeps the recording."""
    contents = InMemory(bytes_of(data))
    if target.kind == "alloc":
        allocation = replace(launch.allocations[target.key], contents=contents)
        return replace(launch, allocations={**launch.allocations, target.key: allocation})
    key = launch.images[target.key].id
    images = {at: replace(each, contents=contents) if each.id == key else each for at, each in launch.images.items()}
    return replace(launch, images=images)


def with_assumed_starts(launch: Launch) -> Launch:
    """Take assumed surfaces as known. Runs that both start from them can then be compared in every texel."""
    for offset, image in launch.images.items():
        if image.is_assumed:
            launch = with_start(launch, Target("surface", offset), image.read())
    return launch


def memory_after(
    launch: Launch, buffers: Mapping[int, Sequence[Bytes]], images: Mapping[int, Sequence[Bytes]]
) -> Result:
    """From the copies that a dispatch had of allocations and images, by id. The rest keeps its start state."""
    allocations = {key: _merged(f"alloc {key}", launch.allocations[key].read(), buffers[key]) for key in buffers}
    surfaces = {
        offset: image.known_texels().arrange(_merged(f"surface {offset}", bytes_of(image.read()), images[image.id]))
        for offset, image in launch.images.items()
        if image.kind == "surface" and image.id in images
    }
    rest = Result.from_arrays(launch, buffers=allocations)
    surfaces |= {offset: rest.surfaces[offset] for offset in rest.surfaces if offset not in surfaces}
    return Result(launch, rest.buffers, dict(sorted(surfaces.items())), origin="dispatch", notes=rest.notes)


def _merged(name: str, start: Bytes, copies: Sequence[Bytes]) -> Bytes:
    """Copies that changed a byte must agree on it."""
    merged = copies[0]
    for copy in copies[1:]:
        changed = copy != start
        if (clash := changed & (merged != start) & (merged != copy)).any():
            raise Error(f"The shader stored two values to byte {clash.argmax():#x} of {name}, through two arguments.")
        merged = np.where(changed, copy, merged)
    return merged


def _is_sampled_alike(image: Image) -> bool:
    sampler, texels = image.sampler, image.known_texels()
    assert sampler
    gives_integers = sampler.read_as_integer and not (texels.is_normalised or texels.format.element.is_float)
    is_plain = set(sampler.address) == {"clamp"} and sampler.normalized_coordinates
    return is_plain and not (sampler.srgb or gives_integers)
