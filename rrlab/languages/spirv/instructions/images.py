"""Sampled and storage images, of one level.

A shader decides how the texels of an image are read, so formats and samplers are settled while lowering. Outside an
image a read gives zeros, with an alpha of 1 if the format has none, and a store is dropped: robust image access.
A place is always x, y and z, which is also the layer. A buffer image is a 1D one, and a cube is six layers.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, lowers
from rrlab.languages.spirv.module import Instruction
from rrlab.languages.spirv.pipeline import Bound, ImageArgument, LaunchImage
from rrlab.languages.spirv.values import DataType, ImageView, MemoryPointer, Packing, RegisterPointer
from rrlab.machine.building import Scalar
from rrlab.machine.effects import MEMORY, Bits, Effects, Execution, Relation, Wire, items
from rrlab.machine.images import (
    Channels,
    each_image,
    geometry_number,
    load_texels,
    read_texels,
    store_texels,
)
from rrlab.machine.program import Operation, Refusal, require
from rrlab.machine.state import LANES, Use
from rrlab.machine.warp import Warp, mask_of
from rrlab.model.images import EXAMPLE, GEOMETRIES, PACKED_BITS, Texels
from rrlab.numerics.floats import is_nan
from rrlab.numerics.formats import F16, F32, S32, U32, U64, signed, unsigned
from rrlab.numerics.lanes import Cell, Record, Value, clamp, constant, to_integral, where
from rrlab.numerics.profiles import Aspect, Profile
from rrlab.numerics.sampler import Sampler
from rrlab.numerics.texels import Channel

_FORMAT_NAME = re.compile(r"(R|Rg|Rgba)(8|16|32)(f|i|ui|Snorm|)|Rgb10[Aa]2(ui)?")
_HINTS = ("NonPrivateTexel", "VolatileTexel", "SignExtend", "ZeroExtend", "Nontemporal")
_IGNORED = ("Grad", "MinLod", "MakeTexelAvailable", "MakeTexelVisible")  # there is one level, and no cache
_STORAGE = 2  # of an image type's operand Sampled
_ZERO = Scalar.of(0, S32)
_AXES = {"1D": 1, "Buffer": 1, "2D": 2, "Cube": 2, "3D": 3}  # by the operand Dim
_FACES = 6
_LAST_LAYER = 2.0**30  # of any image


class _ImageShape(NamedTuple):
    """Of an image type."""

    axes: int
    is_arrayed: bool
    is_cube: bool

    @property
    def has_layers(self) -> bool:
        return self.is_arrayed or self.is_cube

    @property
    def geometry(self) -> str:
        return f"a{self.axes}d" if self.has_layers else f"{self.axes}d"


def handle_of(code: Builder, kind: DataType, resource: Bound | None, image: LaunchImage | None, what: str) -> Scalar:
    """The value of a descriptor. That of a sampler is its number, and 0 leaves each texture its own sampler."""
    if kind.element is None:
        if resource is None:
            code.note("A sampler of the shader is not bound, so it samples each texture as the launch says.")
            return Scalar.of(0, U64)
        sampler = _sampler_of(resource, image) if isinstance(resource, ImageArgument) else resource
        if not isinstance(sampler, Sampler):
            raise Refusal(f"{what} is a sampler. Bind one in words, such as {EXAMPLE!r}")
        code.samplers.append(sampler)
        return Scalar.of(len(code.samplers), U64)
    shape = _shape(kind)
    require(resource is not None, f"nothing is bound to {what}. Say what is with bindings=")
    if not isinstance(resource, ImageArgument):
        raise Refusal(f"{what} is an image, but what is bound to it is not")
    if image is None:  # a null handle
        return Scalar.of(0, U64)
    wanted = "surface" if kind.details[4] == _STORAGE else "texture"
    require(image.kind == wanted, f"{what} needs a {wanted}, but argument {resource.offset} is not one")
    if image.texels is None:
        raise Refusal(f"the capture lacks the {wanted} at argument offset {resource.offset}")
    _check_shape(shape, image.texels, what)
    view = ImageView(_channels(kind, image.texels, what), _sampler_of(resource, image))
    known = code.image_views.setdefault(_signature(kind), {}).setdefault(image.handle, view)
    require(known == view, f"{what} has an image that another binding sees with another sampler")
    return Scalar.of(image.handle, U64)


def _sampler_of(resource: ImageArgument, image: LaunchImage | None) -> Sampler | None:
    sampler = image.sampler if image else None
    if sampler and resource.only_filter:
        return Sampler(("clamp", "clamp"), sampler.filter, normalized_coordinates=True)
    return sampler


def _signature(kind: DataType) -> tuple[object, ...]:
    """What an image type and its sampled image type have in common. Depth is only a hint."""
    return kind.inner.format, kind.details[0], *kind.details[2:6]


def _shape(kind: DataType) -> _ImageShape:
    dim, _, is_arrayed, is_multisampled = kind.details[:4]
    name = grammar.name_of("Dim", dim)
    require(name in _AXES, f"rrlab does not implement images of the dimension {name}")
    require(not is_arrayed or name not in ("3D", "Buffer"), f"an image of the dimension {name} cannot have layers")
    require(not is_multisampled, "rrlab does not implement multisampled images")
    require(name != "Cube" or kind.details[4] == _STORAGE, "rrlab does not implement sampled cube images")
    require(kind.inner.format.bits == 32, f"rrlab does not implement images of {kind.inner.format}")
    return _ImageShape(_AXES[name], bool(is_arrayed), name == "Cube")


def _check_shape(shape: _ImageShape, texels: Texels, what: str) -> None:
    require(
        geometry_number(shape.geometry) == geometry_number(texels.geometry),
        f"{what} needs {GEOMETRIES.get(shape.geometry, 'an image of one row')}, "
        f"but is bound to {GEOMETRIES[texels.geometry]}",
    )
    require(shape.axes > 1 or texels.height == 1, f"{what} has one dimension, but its image has two")
    if shape.is_cube:
        has_faces = texels.depth % _FACES == 0 if shape.is_arrayed else texels.depth == _FACES
        require(has_faces and texels.width == texels.height, f"{what} needs six square layers for each cube")


def _channels(kind: DataType, texels: Texels, what: str) -> Channels:
    """Integers of the shader are the image's bits. A format of integers may also divide a texel anew."""
    element, stored = kind.inner.format, texels.format.element
    widths = PACKED_BITS if texels.format.is_packed else (stored.bits,) * texels.shape[2]
    held = f"{texels.shape[2]} x {stored}" if not texels.format.is_packed else texels.format.name
    if not element.is_float:
        natural = _integer_channels(widths, element.is_signed)
    elif stored.is_float:
        natural = (Channel(stored),) * len(widths)
    else:
        require(max(widths) < 32, f"{what} is an image of floats, but its texels are {held}")
        natural = _integer_channels(widths, stored.is_signed, is_normalised=True)
    name = grammar.name_of("ImageFormat", kind.details[5])
    if name == "Unknown" or (name == "Rgba32f" and texels.format.is_packed):  # the latter as d4r's engine has it
        return natural
    declared = _declared_channels(name)
    is_view = declared[0].is_integer and sum(each.element.bits for each in declared) == sum(widths)
    require(declared == natural or is_view, f"{what} is declared as {name.lower()}, but its texels are {held}")
    return declared


def _declared_channels(name: str) -> Channels:
    if (parts := _FORMAT_NAME.fullmatch(name)) is None:
        raise Refusal(f"rrlab does not implement the image format {name}")
    letters, bits, suffix, packed_integers = parts.groups()
    if letters is None:
        return _integer_channels(PACKED_BITS, is_signed=False, is_normalised=not packed_integers)
    if suffix == "f":
        return (Channel(F16 if bits == "16" else F32),) * len(letters)
    return _integer_channels([int(bits)] * len(letters), suffix in ("i", "Snorm"), suffix in ("", "Snorm"))


def _integer_channels(widths: Sequence[int], is_signed: bool, is_normalised: bool = False) -> Channels:
    return tuple(Channel((signed if is_signed else unsigned)(bits), is_normalised) for bits in widths)


def _view(code: Builder, kind: DataType, handle: Scalar) -> ImageView:
    """If the run chooses the handle, all images of its type must be alike."""
    views = code.image_views.get(_signature(kind), {})
    possible = {view for key, view in views.items() if handle.number in (None, key)}
    require(len(possible) <= 1, "rrlab does not implement a choice among images of different formats or samplers")
    null = ImageView(
        (Channel(kind.inner.format),) * 4, Sampler(("clamp", "clamp"), "point", normalized_coordinates=True)
    )
    return next(iter(possible), null)


def _sampler(code: Builder, number: int, view: ImageView) -> Sampler:
    """Of a sampled image. One that is made of two parts is used in the block that makes it."""
    made, possible = code.definitions.get(number), {view.sampler}
    while made and made.name == "OpCopyObject":
        made = code.definitions.get(made.operands[0])
    if made and made.name == "OpSampledImage" and (chosen := code.scalar(made.operands[1]).number) != 0:
        possible = {each for key, each in enumerate(code.samplers, 1) if chosen in (None, key)} or possible
    require(len(possible) == 1, "rrlab does not implement a choice among different samplers")
    if (sampler := possible.pop()) is None:
        raise Refusal(f"the sampler of its texture is unknown. Give it with samplers=, as {EXAMPLE!r}")
    require(not sampler.srgb, "rrlab does not implement sRGB textures")
    return replace(sampler, read_as_integer=False)


def _image_operands(words: Sequence[int], *known: str) -> dict[str, int]:
    """The first id of each, by name."""
    found, ids = {}, iter(words[1:])
    for name in grammar.flags_of("ImageOperands", words[0]) if words and words[0] else ():
        if name.removesuffix("KHR") in _HINTS:
            continue
        require(name in known or name.removesuffix("KHR") in _IGNORED, f"rrlab does not implement its operand {name}")
        found[name] = next(ids, 0)
        if name == "Grad":
            next(ids, 0)
    return found


def _place(code: Builder, number: int, kind: DataType, rest: Scalar = _ZERO) -> list[Scalar]:
    """Of the type of `rest`, which stands in for what is not there."""
    shape = _shape(kind)
    given = list(code.scalars(number)[: shape.axes + shape.has_layers])
    if rest.format.is_float:
        require(all(each.format is F32 for each in given), "rrlab implements only coordinates of 32 bits")
    else:
        given = [code.resized(each.signed, S32) for each in given]
    if shape.geometry == "a1d":
        given.insert(1, rest)
    return [*given, rest, rest, rest][:3]


def _offsets(code: Builder, operands: dict[str, int], kind: DataType) -> list[Scalar]:
    number = operands.get("ConstOffset", operands.get("Offset"))
    given = [] if number is None else code.scalars(number)[: _shape(kind).axes]
    return [*(code.resized(each.signed, S32) for each in given), _ZERO, _ZERO, _ZERO][:3]


def _level(code: Builder, number: int | None) -> Scalar:
    return _ZERO if number is None else code.resized(code.scalar(number).signed, S32)


def _texel(
    code: Builder, instruction: Instruction, operation: Operation, **sources: Scalar | list[Scalar]
) -> list[Scalar]:
    """Four channels, or as many as the result has."""
    kind = code.type(instruction.type)
    require(kind.format.bits == 32, f"rrlab does not implement texels of {kind.format}")
    results = [code.fresh(kind.format) for _ in range(4)]
    code.emit(operation, results, **sources)
    return results[: kind.scalars]


@lowers("OpSampledImage", "OpImage")
def same_image(code: Builder, instruction: Instruction) -> Sequence[Scalar]:
    return code.scalars(instruction.operands[0])


@lowers("OpImageSampleExplicitLod")
def sample(code: Builder, instruction: Instruction) -> list[Scalar]:
    number, coordinates, *rest = instruction.operands
    (kind, (handle,)), operands = code.data(number), _image_operands(rest, "Lod", "ConstOffset", "Offset")
    view = _view(code, kind, handle)
    sampler = _sampler(code, number, view)
    require(sampler.filter == "point" or not view.channels[0].is_integer, "an image of integers cannot be filtered")
    place, offsets = _place(code, coordinates, kind, Scalar.of(0x3F000000, F32)), _offsets(code, operands, kind)
    return _texel(
        code, instruction, _sampling(_shape(kind), view.channels, sampler, None), a=handle, b=place, c=offsets
    )


@lowers("OpImageGather")
def gather(code: Builder, instruction: Instruction) -> list[Scalar]:
    number, coordinates, component, *rest = instruction.operands
    (kind, (handle,)), operands = code.data(number), _image_operands(rest, "ConstOffset", "Offset", "ConstOffsets")
    view, channel = _view(code, kind, handle), code.number(component)
    require(0 <= channel < 4, f"it gathers channel {channel} of 4")
    require(_shape(kind).axes == 2, "a gather needs an image of two dimensions")
    operation = _sampling(_shape(kind), view.channels, _sampler(code, number, view), channel)
    place = _place(code, coordinates, kind, Scalar.of(0, F32))
    if "ConstOffsets" not in operands:
        return _texel(code, instruction, operation, a=handle, b=place, c=_offsets(code, operands, kind))
    offsets = [code.resized(each.signed, S32) for each in code.scalars(operands["ConstOffsets"])]
    corners = [[*offsets[at : at + 2], _ZERO] for at in range(0, 8, 2)]
    return [_texel(code, instruction, operation, a=handle, b=place, c=each)[3] for each in corners]


@lowers("OpImageFetch", "OpImageRead")
def fetch(code: Builder, instruction: Instruction) -> list[Scalar]:
    number, coordinates, *rest = instruction.operands
    (kind, (handle,)), operands = code.data(number), _image_operands(rest, "Lod", "ConstOffset", "Offset")
    place, offsets = _place(code, coordinates, kind), _offsets(code, operands, kind)
    channels = _view(code, kind, handle).channels
    operation = _fetching(_shape(kind).geometry, channels) if instruction.name == "OpImageFetch" else _loading(channels)
    return _texel(code, instruction, operation, a=handle, b=place, c=offsets, lod=_level(code, operands.get("Lod")))


@lowers("OpImageWrite")
def write(code: Builder, instruction: Instruction) -> None:
    number, coordinates, texel, *rest = instruction.operands
    kind, (handle,) = code.data(number)
    _image_operands(rest)
    channels, values = _view(code, kind, handle).channels, list(code.scalars(texel))
    require(values[0].format.bits == 32, f"rrlab does not implement texels of {values[0].format}")
    require(len(values) >= len(channels) or handle.number == 0, "its texel has fewer channels than the image")
    code.emit(_storing(channels), a=handle, b=_place(code, coordinates, kind), c=values[: len(channels)])


@lowers("OpImageTexelPointer")
def texel_pointer(code: Builder, instruction: Instruction) -> MemoryPointer:
    """For atomic operations. Outside the image it is null, so that they are out of range."""
    image, texel = code.value(instruction.operands[0]), code.type(instruction.type).inner
    if not isinstance(image, RegisterPointer) or image.choice:
        raise Refusal("rrlab does not implement atomic operations on an image that the run chooses")
    handle = image.scalars[image.first]
    widths = [each.element.bits for each in _view(code, image.type, handle).channels]
    require(widths == [texel.format.bits], "an atomic operation needs an image with one channel of its own width")
    address = code.apply(_TEXEL_ADDRESS, U64, handle, b=_place(code, instruction.operands[1], image.type))
    return MemoryPointer(texel, None, address, 0, 4, Packing(is_explicit=True))


@lowers("OpImageQuerySize", "OpImageQuerySizeLod")
def size(code: Builder, instruction: Instruction) -> list[Scalar]:
    number, *level = instruction.operands
    kind, (handle,) = code.data(number)
    shape = _shape(kind)
    sizes = [code.fresh(S32) for _ in range(shape.axes + shape.is_arrayed)]
    use = Use.SURFACE_QUERY if kind.details[4] == _STORAGE else Use.TEXTURE_QUERY
    code.emit(_measuring(use, shape), sizes, a=handle, lod=_level(code, level[0] if level else None))
    return [code.resized(each, code.type(instruction.type).format) for each in sizes]


@lowers("OpImageQueryLevels")
def levels(code: Builder, instruction: Instruction) -> list[Scalar]:
    return [Scalar.of(1, code.type(instruction.type).format)]


def _absent(channels: Channels, number: int) -> Value:
    """What a read gives for a channel that the format lacks."""
    one = 1 if channels[0].is_integer else F32.one
    return constant(one if number == 3 else 0, U32, LANES)


def _for_each_image(
    warp: Warp, handles: Value, use: Use, start: Sequence[Value], of: Callable[[Warp, Record], Sequence[Value]]
) -> list[Value]:
    """What `of` gives for the image of each lane. Where it gives fewer values, or a handle is null, `start` stays."""
    results = [Cell(each) for each in start]
    with each_image(warp, handles, use) as (part, image):
        for result, value in zip(results, of(part, image), strict=False):
            result.value = where(part.active, value, result.value)
    return [result.value for result in results]


def _blank(channels: Channels) -> list[Value]:
    return [constant(0, U32, LANES) if number < len(channels) else _absent(channels, number) for number in range(4)]


@functools.cache
def _sampling(shape: _ImageShape, channels: Channels, sampler: Sampler, gathered: int | None) -> Operation:
    def meaning(warp: Warp, profile: Profile, a: Value, b: list[Value], c: list[Value]) -> list[Value]:
        x, y, z = b
        if shape.has_layers:
            z = to_integral(clamp(where(is_nan(z), 0, z), 0, _LAST_LAYER), "rn").to(S32)

        def read(image: Record, use: Use, *more: Value) -> list[Value]:
            return read_texels(image, use, shape.geometry, channels, sampler, profile, [x, y, z, *c, *more])

        def sampled(_: Warp, image: Record) -> list[Value]:
            if gathered is None:
                return read(image, Use.SAMPLE)[: len(channels)]
            if gathered >= len(channels):
                return [_absent(channels, gathered)] * 4
            return read(image, Use.GATHER, constant(gathered, U32))

        return _for_each_image(warp, a, Use.TEXTURE_TEXELS, _blank(channels), sampled)

    return Operation(meaning, Effects(image=Use.TEXTURE_TEXELS), aspect=Aspect.FILTERING)


@functools.cache
def _fetching(geometry: str, channels: Channels) -> Operation:
    def meaning(warp: Warp, profile: Profile, a: Value, b: list[Value], c: list[Value], lod: Value) -> list[Value]:
        def fetched(_: Warp, image: Record) -> list[Value]:
            return read_texels(image, Use.FETCH, geometry, channels, None, profile, _moved(b, c, lod))[: len(channels)]

        return _for_each_image(warp, a, Use.TEXTURE_TEXELS, _blank(channels), fetched)

    return Operation(meaning, Effects(image=Use.TEXTURE_TEXELS))


@functools.cache
def _loading(channels: Channels) -> Operation:
    def meaning(warp: Warp, a: Value, b: list[Value], c: list[Value], lod: Value) -> list[Value]:
        def loaded(part: Warp, image: Record) -> list[Value]:
            return load_texels(*_locate(part, image, _moved(b, c, lod)), channels)

        return _for_each_image(warp, a, Use.SURFACE_TEXELS, _blank(channels), loaded)

    def flow(run: Execution) -> Iterator[Wire]:
        for number, made in enumerate(run.accesses):
            for target, source in zip(items(run, "d"), _in_memory(channels, number), strict=False):
                yield Wire(_relation(source), target, source, made.lanes)

    return Operation(meaning, Effects(flow, ("a", "b", "c", "lod"), reads=True, image=Use.SURFACE_TEXELS))


@functools.cache
def _storing(channels: Channels) -> Operation:
    def meaning(warp: Warp, profile: Profile, a: Value, b: list[Value], c: list[Value]) -> None:
        with each_image(warp, a, Use.SURFACE_TEXELS) as (part, image):
            store_texels(*_locate(part, image, b), image, channels, profile, c)

    def flow(run: Execution) -> Iterator[Wire]:
        for number, made in enumerate(run.accesses):
            for target, source in zip(_in_memory(channels, number), items(run, "c"), strict=False):
                yield Wire(_relation(target), target, source, made.lanes)

    is_exact = channels[0].is_integer or channels[0].element is F32
    effects = Effects(flow, ("a", "b"), writes=True, image=Use.SURFACE_TEXELS)
    return Operation(meaning, effects, aspect=None if is_exact else Aspect.STORES)


@functools.cache
def _measuring(use: Use, shape: _ImageShape) -> Operation:
    def meaning(warp: Warp, a: Value, lod: Value) -> list[Value]:
        def sizes(_: Warp, image: Record) -> list[Value]:
            sides = [image[side] for side in ("width", "height", "depth")[: shape.axes]]
            if shape.is_arrayed:
                sides.append(image["depth"] / _FACES if shape.is_cube else image["depth"])
            return [where(lod == 0, side, 0) for side in sides]

        return _for_each_image(warp, a, use, [constant(1, S32, LANES)] * (shape.axes + shape.is_arrayed), sizes)

    return Operation(meaning, Effects(image=use))


def _texel_address(warp: Warp, a: Value, b: list[Value]) -> Value:
    def address(part: Warp, image: Record) -> list[Value]:
        inside, addresses = _locate(part, image, b)
        return [where(inside.active, addresses, 0)]

    return _for_each_image(warp, a, Use.SURFACE_TEXELS, [constant(0, U64, LANES)], address)[0]


_TEXEL_ADDRESS = Operation(_texel_address, Effects(image=Use.SURFACE_TEXELS))


def _moved(place: Sequence[Value], offsets: Sequence[Value], lod: Value) -> list[Value]:
    """Every level but the first is outside."""
    return [place[0] + offsets[0], where(lod == 0, place[1] + offsets[1], -1), place[2] + offsets[2]]


def _locate(warp: Warp, image: Record, place: Sequence[Value]) -> tuple[Warp, Value]:
    """The lanes whose texels are inside the image, and their addresses."""
    x, y, z = (each.bits for each in place)
    is_inside = (x < image["width"].bits) & (y < image["height"].bits) & (z < image["depth"].bits)
    row = z * image["height"].bits + y
    offset = row.to(U64) * image["pitch"] + x.to(U64) * image["texel_size"].to(U64)
    return warp.only(mask_of(is_inside)), image["address"] + where(is_inside, offset, 0)


def _in_memory(channels: Channels, access: int) -> list[Bits]:
    widths = [each.element.bits for each in channels]
    return [Bits(MEMORY, access, sum(widths[:number]), width) for number, width in enumerate(widths)]


def _relation(channel: Bits) -> Relation:
    return Relation.COPY if channel.width == 32 else Relation.COMPUTE
