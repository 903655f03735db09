"""Textures and surfaces: CUDA's array formats, and the image that an argument refers to."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from rrlab.capture import limits
from rrlab.capture.contents import Contents, Zeros
from rrlab.capture.snapshots import Bytes
from rrlab.errors import CaptureError
from rrlab.numerics.formats import F16, F32, S8, S16, S32, U8, U16, U32, Format, dtype_of
from rrlab.numerics.sampler import Sampler

Kind = Literal["texture", "surface"]

IMAGE_DIMS = ("y", "x", "channel")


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


_PLAIN = {1: U8, 2: U16, 3: U32, 8: S8, 9: S16, 10: S32, 16: F16, 32: F32}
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
    """The size and format of an image. The slices of a 3D image follow each other, as more rows."""

    width: int
    height: int
    channels: int
    format: ArrayFormat  # of the stored bytes
    requested_format: ArrayFormat  # what the application asked for, which decides how a texel is read
    depth: int = 1
    is_untyped: bool = False  # linear memory, recorded as a row of bytes without its format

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
    _contents: Contents = field(repr=False)

    @property
    def shape(self) -> tuple[int, int, int] | None:
        return self.texels.shape if self.texels else None

    @property
    def format(self) -> ArrayFormat | None:
        return self.texels.format if self.texels else None

    @property
    def problem(self) -> str | None:
        """Why the contents cannot be read, or None when they can."""
        return self._contents.problem()

    @property
    def is_known(self) -> bool:
        """Whether the contents before the launch come from the capture, and are neither lost nor assumed."""
        return self.problem is None and not isinstance(self._contents, Zeros)

    def read(self) -> NDArray[Any]:
        """The stored elements before the launch: (H, W, C), read-only."""
        return self.known_texels().read(self._contents)

    def private_copy(self) -> NDArray[Any]:
        """The stored elements before the launch: (H, W, C), writable."""
        return self.known_texels().arrange(self._contents.private_copy())

    def known_texels(self) -> Texels:
        if self.texels is None:
            raise CaptureError(self.origin)
        return self.texels
