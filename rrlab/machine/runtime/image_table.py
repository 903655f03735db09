"""The textures and surfaces of a replay: their memory, their records, and why one cannot be used."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.machine.images import IMAGE, SURFACE_ADDRESSES, Channels, geometry_number, image_routine
from rrlab.machine.program import Program
from rrlab.machine.state import Use
from rrlab.model.contents import bytes_of
from rrlab.model.images import EXAMPLE, GEOMETRIES, PACKED_BITS, Image, Texels
from rrlab.numerics.formats import unsigned
from rrlab.numerics.profiles import Profile
from rrlab.numerics.texels import Channel, are_steps_in_doubt

_WIDEST_ACCESS = 16
_SPACING = 1 << 44
_LONGEST_SIDE = 1 << 30  # in bytes, so that coordinates fit 32 bits


class Store(NamedTuple):
    """The memory of an image. A surface's rows are padded, so that an access aligned in its row is aligned."""

    texels: Texels
    rows: NDArray[np.uint8]
    address: int
    surfaces: list[int]  # the argument offsets through which it can be written

    @property
    def row_size(self) -> int:
        return self.texels.size // len(self.rows)


class ImageTable:
    def __init__(self, launch: Launch, program: Program, profile: Profile) -> None:
        self._launch, self._profile = launch, profile
        self._uses = {use for form in program.forms if (use := form.operation.effects.image) is not None}
        readable = {offset: image for offset, image in launch.images.items() if image.texels and not image.problem}
        stores: dict[object, Store] = {}
        records = []
        self.sampled: list[Store] = []  # which textures read, unseen by the checks of accesses
        for offset, image in readable.items():
            key = image.id, image.texels
            if key not in stores:
                sharing = {offset: each for offset, each in readable.items() if (each.id, each.texels) == key}
                stores[key] = _store(sharing, SURFACE_ADDRESSES + len(stores) * _SPACING)
            if uses := [use for use in self._uses if use.kind == image.kind and not _objection(image, offset, use)]:
                records.append(self._record(image, stores[key], uses))
                if image.kind == "texture":
                    self.sampled.append(stores[key])
        self._stores = list(stores.values())
        self.writable = [store for store in self._stores if store.surfaces]
        self.records = np.concatenate([*records, np.zeros(1, IMAGE)])

    def surfaces(self) -> dict[int, NDArray[Any]]:
        """What they hold now, by argument offset."""
        arrays: dict[int, NDArray[Any]] = {}
        for store in self.writable:
            arrays |= dict.fromkeys(store.surfaces, store.texels.arrange(bytes_of(store.rows[:, : store.row_size])))
        return dict(sorted(arrays.items()))

    def notes(self) -> Iterator[str]:
        for offset, image in self._launch.images.items():
            if image.kind == "surface" and image.problem:
                yield f"Surface {offset} is left out: {image.problem}"
            elif image.kind == "surface":
                yield f"The start state of surface {offset} is {image.origin}."
            elif image.sampler and "border" in image.sampler.address and image.sampler.border is None:
                yield f'The border colour of texture {offset} is not recorded, and taken as "border=0/0/0/0".'
            if self._profile.filtering == "nvidia" and _has_doubtful_steps(image):
                yield f"At the size of texture {offset}, how many bits a normalised coordinate keeps is not measured."
            if (
                Use.STORE in self._uses
                and image.kind == "surface"
                and image.texels
                and _is_held_as_floats(image.texels)
            ):
                yield f"Surface {offset} holds 10:10:10:2 as four f32, which stores are taken to leave unrounded."

    def _record(self, image: Image, store: Store, uses: list[Use]) -> NDArray[np.void]:
        record, texels = np.zeros(1, IMAGE), store.texels
        for name, value in {
            "handle": image.handle,
            "host": store.rows.ctypes.data,
            "address": store.address,
            "pitch": store.rows.shape[1],
            "allows": sum(1 << use for use in uses),
            "width": texels.width,
            "height": texels.height,
            "depth": texels.depth,
            "geometry": geometry_number(texels.geometry),
            "texel_size": store.row_size // texels.width,
            "is_signed": texels.format.element.is_signed,
        }.items():
            record[name] = value
        for use in uses:
            if use < Use.RAW:
                sampler = None if use in (Use.FETCH, Use.STORE) else image.sampler
                if sampler and use is Use.GATHER:
                    sampler = replace(sampler, filter="linear")  # so that one routine serves both
                record["routines"][0, use] = image_routine(
                    use, texels.geometry, _channels(image, texels), sampler, self._profile
                ).address
        return record


def why_unusable(launch: Launch, handle: int, use: Use) -> tuple[str, str]:
    """What a statement tried, and why it cannot be done."""
    named = {offset: image for offset, image in launch.images.items() if image.handle == handle}
    if not named:
        return f"uses the unknown {use.kind} handle {handle:#x}", "A capture has only images that its arguments name."
    offset, image = min(named.items(), key=lambda entry: entry[1].kind != use.kind)
    if image.kind not in (use.kind, None):
        return f"needs a {use.kind}, and the argument at offset {offset} is a {image.kind}", ""
    return f"cannot use the {use.kind} at argument offset {offset}", _objection(image, offset, use)


def wrong_geometry(launch: Launch, handle: int, needed: int) -> tuple[str, str]:
    offset, image = next((offset, image) for offset, image in launch.images.items() if image.handle == handle)
    wanted, found = list(GEOMETRIES.values())[needed], GEOMETRIES[image.known_texels().geometry]
    return f"needs {wanted}, and the {image.kind} at argument offset {offset} is {found}", ""


def _objection(image: Image, offset: int, use: Use) -> str:
    """Why an image of the right kind cannot be used, or nothing."""
    texels, sampler = image.texels, image.sampler
    if texels is None or image.problem:
        return image.problem or image.origin
    if texels.depth > 1 and not texels.has_depth:
        return (
            "The image hook does not record whether it is 3D or layered. "
            f"End the launch's manifest with `image-geometry {image.id} 3d`, or a2d, or a1d."
        )
    if texels.is_untyped:
        return "It reads linear memory, whose format the image hook does not record."
    if texels.shape[2] not in (1, 2, 4) or not texels.width or texels.shape[0] > _LONGEST_SIDE:
        return f"CUDA has no array of shape {texels.shape}."
    if texels.row_size > _LONGEST_SIDE:
        return "Rows of over 1 GiB are not implemented."
    if use is Use.RAW and _is_held_as_floats(texels):
        return "It holds 10:10:10:2 as four f32, so it has no bytes to address."
    if use.kind == "surface" or use in (Use.TEXTURE_QUERY, Use.TEXTURE_TEXELS):
        return ""
    if sampler is None:
        if use is Use.FETCH and (texels.is_normalised or not _can_be_normalised(texels)):
            return ""
        return (
            f'Its sampler is unknown. Set it with samplers={{{offset}: "{EXAMPLE}"}} (--sampler {offset}={EXAMPLE}), '
            "or as it was, or give the bridge's log."
        )
    if texels.format.is_packed and "border" in sampler.address and any(0 < x < 1 for x in sampler.border or ()):
        return "A border colour between 0 and 1 is not implemented for 10:10:10:2."
    if sampler.srgb:
        return "sRGB textures are not implemented."
    if use is Use.SAMPLE and sampler.filter == "linear" and _channels(image, texels)[0].is_integer:
        return "It is read as integers, which CUDA cannot filter."
    return ""


def _store(images: dict[int, Image], address: int) -> Store:
    first = next(iter(images.values()))
    assert first.texels
    rows = bytes_of(first.read()).reshape(first.texels.shape[0], first.texels.row_size)
    if surfaces := [offset for offset, image in images.items() if image.kind == "surface"]:
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _WIDEST_ACCESS)))
    return Store(first.texels, rows, address, surfaces)


def _channels(image: Image, texels: Texels) -> Channels:
    if texels.format.is_packed:
        return tuple(Channel(unsigned(bits), is_normalised=True) for bits in PACKED_BITS)
    reads_floats = image.sampler is not None and not image.sampler.read_as_integer
    is_normalised = _can_be_normalised(texels) and (texels.is_normalised or reads_floats)
    return (Channel(texels.format.element, is_normalised),) * texels.shape[2]


def _can_be_normalised(texels: Texels) -> bool:
    return not texels.format.element.is_float and texels.format.element.bits < 32


def _has_doubtful_steps(image: Image) -> bool:
    if not (texels := image.texels) or not image.sampler or not image.sampler.normalized_coordinates:
        return False
    return are_steps_in_doubt(texels.geometry, texels.width, texels.height, texels.depth)


def _is_held_as_floats(texels: Texels) -> bool:
    return texels.requested_format.is_packed and not texels.format.is_packed
