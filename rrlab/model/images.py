"""Textures and surfaces: CUDA's array formats, the image that an argument refers to, and samplers given in words."""

import itertools
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from rrlab.errors import CaptureError, Error, suggestion
from rrlab.model import limits
from rrlab.model.contents import Bytes, Contents, Zeros
from rrlab.numerics.formats import F16, F32, S8, S16, S32, U8, U16, U32, Format, dtype_of
from rrlab.numerics.sampler import ADDRESS_MODES, Sampler

Kind = Literal["texture", "surface"]

IMAGE_DIMS = ("y", "x", "channel")

# PTX's words. "2d" stands for a 1D array too, and "linear" is one row in ordinary memory.
GEOMETRIES = {
    "2d": "a 1D or 2D image",
    "3d": "a 3D image",
    "a1d": "a layered 1D image",
    "a2d": "a layered 2D image",
    "linear": "linear memory",
}

# The channels of a 10:10:10:2 texel: their widths, their lowest bits, and their largest codes.
PACKED_BITS, PACKED_SHIFTS, PACKED_LARGEST = (10, 10, 10, 2), (0, 10, 20, 30), (1023, 1023, 1023, 3)
_PLAIN = {1: U8, 2: U16, 3: U32, 8: S8, 9: S16, 10: S32, 16: F16, 32: F32}

# By argument offset. The key "unknown" stands for every other texture whose sampler the capture lacks.
Samplers: TypeAlias = Mapping[int | str, str | Sampler]

EXAMPLE = "linear,clamp,normalized"
_UNKNOWN = "unknown"
_WORDS: dict[str, tuple[str, object]] = {
    "point": ("filter", "point"),
    "linear": ("filter", "linear"),
    "normalized": ("normalized_coordinates", True),
    "unnormalized": ("normalized_coordinates", False),
    "integer": ("read_as_integer", True),
    "float": ("read_as_integer", False),
    **{mode: ("address", (mode, mode)) for mode in ADDRESS_MODES},
    **{f"{x}/{y}": ("address", (x, y)) for x in ADDRESS_MODES for y in ADDRESS_MODES},
    **{
        f"{x}/{y}/{z}": ("address", (x, y) if z == y else (x, y, z))
        for x, y, z in itertools.product(ADDRESS_MODES, repeat=3)
    },
}
_NEEDED = {
    "filter": "point or linear",
    "address": "wrap, clamp, mirror or border",
    "normalized_coordinates": "normalized or unnormalized",
}


@dataclass(frozen=True)
class ArrayFormat:
    """A value of CUDA's `CUarray_format`."""

    code: int
    name: str
    element: Format
    elements: int | None = None  # stored for each texel, when the code fixes that

    @property
    def family(self) -> str:
        """The name without the number of channels."""
        return self.name.partition("x")[0]

    @property
    def is_packed(self) -> bool:
        return self.family == "unorm10_10_10_2"


def _normalised(first_code: int, name: str, element: Format) -> list[ArrayFormat]:
    return [ArrayFormat(first_code + step, f"{name}x{count}", element, count) for step, count in enumerate((1, 2, 4))]


ARRAY_FORMATS = {
    each.code: each
    for each in (
        *(ArrayFormat(code, element.name, element) for code, element in _PLAIN.items()),
        ArrayFormat(80, "unorm10_10_10_2", U32, 1),
        *_normalised(192, "unorm8", U8),
        *_normalised(195, "unorm16", U16),
        *_normalised(198, "snorm8", S8),
        *_normalised(201, "snorm16", S16),
    )
}


@dataclass(frozen=True)
class Texels:
    """The size and format of an image. Its slices or layers follow each other, as more rows."""

    width: int
    height: int
    channels: int
    format: ArrayFormat  # of the stored bytes
    requested_format: ArrayFormat  # what the application asked for, which decides how a texel is read
    depth: int = 1  # slices or layers
    is_untyped: bool = False  # linear memory, recorded as a row of bytes without its format
    geometry: str = "2d"  # of GEOMETRIES. The image hook does not say, even if there is a depth

    @classmethod
    def from_codes(
        cls, width: int, height: int, channels: int, code: int, requested_code: int = 0, depth: int = 1
    ) -> "Texels":
        for each in (code, requested_code or code):
            if each not in ARRAY_FORMATS:
                raise CaptureError(f"CUDA array format {each} is not implemented.")
        stored, requested = ARRAY_FORMATS[code], ARRAY_FORMATS[requested_code or code]
        texels = cls(width, max(height, 1), channels, stored, requested, max(depth, 1))
        if not 0 < texels.size <= limits.IMAGE_BYTES or not 1 <= channels <= 4:
            raise CaptureError(
                f"An image may have 1 to 4 channels and 1 to {limits.IMAGE_BYTES:,} bytes, and this one has "
                f"{channels:,} and {texels.size:,}."
            )
        return texels

    def with_geometry(self, geometry: str) -> "Texels":
        if geometry not in GEOMETRIES:
            raise Error(f"{geometry!r} is not a geometry. Choose from {', '.join(GEOMETRIES)}.")
        shaped = replace(self, geometry=geometry)
        if (self.height > 1 and geometry in ("a1d", "linear")) or (self.depth > 1 and not shaped.has_depth):
            raise Error(f"{self.width} x {self.height} x {self.depth} texels are not {GEOMETRIES[geometry]}.")
        return shaped

    @property
    def has_depth(self) -> bool:
        """Whether a coordinate chooses a slice or a layer."""
        return self.geometry in ("3d", "a1d", "a2d")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows, columns, and stored elements in a texel."""
        return self.depth * self.height, self.width, self.format.elements or self.channels

    @property
    def is_normalised(self) -> bool:
        """Whether the format itself makes fractions of its codes."""
        return "norm" in self.requested_format.name

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.format.element.size

    @property
    def row_size(self) -> int:
        return self.size // self.shape[0]

    def arrange(self, data: Bytes) -> NDArray[Any]:
        """Tightly packed bytes as an (H, W, C) array of stored elements."""
        return data.view(dtype_of(self.format.element)).reshape(self.shape)

    def read(self, contents: Contents) -> NDArray[Any]:
        return self.arrange(contents.read())


@dataclass(frozen=True)
class Image:
    """The texture or surface that one argument refers to. Arguments with the same `id` share their memory."""

    id: int
    kind: Kind | None  # None for a handle that the recorder could not resolve
    handle: int
    texels: Texels | None  # None when the capture does not say
    sampler: Sampler | None  # None for a surface, and when the log does not say
    origin: str  # where the contents before the launch come from, or why there are none
    contents: Contents = field(repr=False)
    unresolved: str | None = field(default=None, repr=False)  # the manifest's words on why `kind` is None

    @property
    def shape(self) -> tuple[int, int, int] | None:
        return self.texels.shape if self.texels else None

    @property
    def format(self) -> ArrayFormat | None:
        return self.texels.format if self.texels else None

    @property
    def problem(self) -> str | None:
        """Why the contents cannot be read, or None when they can."""
        return self.contents.problem()

    @property
    def is_assumed(self) -> bool:
        """Whether zeros stand in for contents that were not recorded."""
        return isinstance(self.contents, Zeros)

    @property
    def is_known(self) -> bool:
        """Whether the contents before the launch come from the capture, and are neither lost nor assumed."""
        return self.problem is None and not self.is_assumed

    def read(self) -> NDArray[Any]:
        """The stored elements before the launch: (H, W, C), read-only."""
        return self.known_texels().read(self.contents)

    def private_copy(self) -> NDArray[Any]:
        """The stored elements before the launch: (H, W, C), writable."""
        return self.known_texels().arrange(self.contents.private_copy())

    def known_texels(self) -> Texels:
        if self.texels is None:
            raise CaptureError(self.origin)
        return self.texels


def sampler_from(given: str | Sampler, known: Sampler | None = None) -> Sampler:
    """Words change what they name in a known sampler. Without one they must leave nothing to guess."""
    if isinstance(given, Sampler):
        return given
    fields = _sampler_fields(given)
    if known:
        return replace(known, **fields)
    if missing := [choice for name, choice in _NEEDED.items() if name not in fields]:
        raise Error(f"The sampler {given!r} must also say {'; '.join(missing)}, since nothing else does.")
    return Sampler(**fields)


def checked_samplers(samplers: Samplers | None) -> Samplers:
    if not isinstance(samplers, Mapping | None):
        raise Error(f"samplers= takes a dict by argument offset, such as {{48: {EXAMPLE!r}}}, not {samplers!r}.")
    for key, given in (samplers or {}).items():
        if key == _UNKNOWN:
            sampler_from(given)
        elif type(key) is not int:
            raise Error(f"A sampler is set by argument offset, or for {_UNKNOWN!r}, and not for {key!r}.")
        elif not isinstance(given, Sampler):
            _sampler_fields(given)
    return dict(samplers or {})


def check_offsets(samplers: Samplers, textures: set[int]) -> None:
    if strays := [key for key in samplers if key != _UNKNOWN and key not in textures]:
        known = f"Textures are at {', '.join(map(str, sorted(textures)))}." if textures else "There are no textures."
        raise Error(f"A sampler is given for argument offset {strays[0]}, where no texture is. {known}")


def with_samplers(images: Mapping[int, Image], samplers: Samplers) -> dict[int, Image]:
    """A sampler belongs to a handle, so arguments with the same handle change together."""
    textures = {offset: image for offset, image in images.items() if image.kind == "texture"}
    chosen: dict[int, Sampler] = {}
    for offset, image in textures.items():
        if offset in samplers:
            sampler = sampler_from(samplers[offset], image.sampler)
            if chosen.setdefault(image.handle, sampler) != sampler:
                raise Error(f"Texture {offset} has the handle of another, so their samplers cannot differ.")
    changed = dict(images)
    for offset, image in textures.items():
        if image.handle in chosen:
            changed[offset] = replace(image, sampler=chosen[image.handle])
        elif image.sampler is None and _UNKNOWN in samplers:
            changed[offset] = replace(image, sampler=sampler_from(samplers[_UNKNOWN]))
    return changed


def _sampler_fields(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise Error(f"A sampler is given in words, such as {EXAMPLE!r}, not as {text!r}.")
    fields: dict[str, Any] = {}
    for word in text.replace(",", " ").split():
        if word not in _WORDS and not word.startswith("border="):
            raise Error(f"{word!r} is not a word for a sampler.{suggestion(word, _WORDS)} An example is {EXAMPLE!r}.")
        name, value = _WORDS.get(word) or ("border", _colour(word))
        if fields.setdefault(name, value) != value:
            raise Error(f"In the sampler {text!r}, {word!r} contradicts an earlier word.")
    return fields


def _colour(word: str) -> tuple[float, ...]:
    try:
        return struct.unpack("<4f", struct.pack("<4f", *map(float, word.partition("=")[2].split("/"))))
    except (ValueError, OverflowError, struct.error):
        raise Error(f"{word!r} is not a border colour, such as border=0/0/0/1.") from None
