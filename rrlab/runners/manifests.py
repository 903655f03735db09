"""A kvk manifest as a Launch, and its dispatch on the interpreter."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rrlab.capture.dispatch import BoundSurface, BoundTexture, Dispatch, InOut, OutBuf, texels_of
from rrlab.capture.launch import Launch, write_array
from rrlab.errors import Error
from rrlab.files import absolute
from rrlab.languages.replaying import replay
from rrlab.languages.spirv.code import SpirvCode
from rrlab.languages.spirv.pipeline import AllocationPart, Descriptor, ImageArgument
from rrlab.model import limits
from rrlab.model.contents import Contents, InFile, InMemory, bytes_of
from rrlab.model.images import Image
from rrlab.model.memory import checked_geometry
from rrlab.model.regions import Region
from rrlab.numerics.formats import U8
from rrlab.numerics.sampler import Sampler
from rrlab.runners.bindings import ShaderBinder, read_code, whole_words

_NO_RECORDING = "It was opened from a manifest. Use rrlab.replay to compute one."


def bind_manifest(code: SpirvCode, dispatch: Dispatch, notes: Sequence[str] = ()) -> ShaderBinder:
    """Its buffers are the regions "binding N" and "buf OFF", and its images are at their offsets."""
    parameters = dispatch.param.read_bytes()
    launch = Launch(code.entry, *checked_geometry(dispatch.grid, 1, 0), parameters, {}, {}, recording=_NO_RECORDING)
    binder = ShaderBinder(code, launch, is_port=False)
    binder.notes += notes
    for buffer in dispatch.buffers:
        size = buffer.file.stat().st_size
        offset = binder.add_allocation(*_padded(buffer.file, size), buffer.delta, buffer.offset)
        binder.add_region(Region(f"buf {offset}", offset, U8, size - buffer.delta))
    parameters = whole_words(binder.launch.args)

    bound = dispatch.bound()
    images = {number: item for number, item in bound.items() if isinstance(item, BoundTexture | BoundSurface)}
    for number, image in sorted(images.items(), key=lambda entry: entry[1].offset):
        # To kvk these offsets are only an order, so they may clash, or lie anywhere.
        taken = [*binder.launch.pointers, *binder.launch.images]
        is_free = image.offset < limits.ARGS_BYTES and all(abs(image.offset - each) >= 8 for each in taken)
        binder.bound[Descriptor(0, number)] = binder.add_image(_image(image), image.offset if is_free else None)
    for number, item in bound.items():
        descriptor = Descriptor(0, number)
        if isinstance(item, Path):
            binder.bound[descriptor] = parameters
        elif not isinstance(item, BoundTexture | BoundSurface):
            file, size = (None, item.size) if isinstance(item, OutBuf) else (item.file, item.file.stat().st_size)
            contents, padded_size = _padded(file, size)
            offset = binder.add_allocation(contents, padded_size)
            binder.add_region(Region(str(descriptor), offset, U8, size))
            binder.bound[descriptor] = (AllocationPart(binder.launch.pointers[offset].allocation, 0, padded_size),)
    return binder


def interpret(
    shader: Path, dispatch: Dispatch, files: Sequence[Path], subgroup: int, numerics: str | None
) -> tuple[str, ...]:
    """Write the dispatch's outputs to `files`, and return notes. Buffers are robust, as the Vulkan runner's are."""
    binder = bind_manifest(read_code(shader, subgroup=subgroup), dispatch)
    run = replay(launch := binder.port(), numerics=numerics, out_of_range="zero")
    arrays = {each.out: run.buffers[launch.pointers[each.offset].allocation] for each in dispatch.buffers}
    for number, item in dispatch.bound().items():
        match binder.bound[Descriptor(0, number)]:
            case ImageArgument(offset) if isinstance(item, BoundSurface):
                arrays[item.out] = run.surfaces[offset]
            case (AllocationPart(key),) if isinstance(item, OutBuf | InOut):
                arrays[item.out] = run.buffers[key]
    for file, (name, size) in zip(files, dispatch.outputs(), strict=True):
        write_array(file, bytes_of(arrays[name])[:size])
    return tuple(run.notes)


def _padded(file: Path | None, size: int) -> tuple[Contents, int]:
    """To whole words, which is how shaders read."""
    size = max(size + -size % 4, 4)
    return _contents(file, size), size


def _contents(file: Path | None, size: int) -> Contents:
    """The file, cut or filled up with zeros."""
    if file and file.stat().st_size == size:
        return InFile(absolute(file), size)
    try:
        data = np.zeros(size, np.uint8)
    except (MemoryError, ValueError):
        raise Error(f"There is no room in memory for the manifest's {size:,} bytes.") from None
    if file:
        with file.open("rb") as stream:
            stream.readinto(data.data)
    return InMemory(data)


def _image(line: BoundTexture | BoundSurface) -> Image:
    texels = texels_of(line)
    if isinstance(line, BoundSurface):
        origin = f"the manifest's {line.init.name if line.init else 'zeros'}"
        return Image(0, "surface", 0, texels, None, origin, _contents(line.init, texels.size))
    sampler = Sampler(("clamp", "clamp"), "linear" if line.filter == "linear" else "point", normalized_coordinates=True)
    origin = f"the manifest's {line.file.name}"
    return Image(0, "texture", 0, texels, sampler, origin, _contents(line.file, texels.size))
