"""Textures and surfaces as arguments of `Launch.from_arrays`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.contents import InMemory
from rrlab.capture.files import bytes_of
from rrlab.capture.images import ARRAY_FORMATS, ArrayFormat, Image, Texels
from rrlab.capture.samplers import sampler_from
from rrlab.capture.storing import as_array, is_array
from rrlab.errors import Error
from rrlab.numerics.formats import format_of
from rrlab.numerics.sampler import Sampler


@dataclass(frozen=True, eq=False)
class Texture:
    """A texture object over stored elements of shape (W,), (H, W) or (H, W, C).

    `sampler` is words, such as "linear,clamp,normalized". `format` is needed where the dtype does not tell it:
    "unorm8", "unorm16", "snorm8", "snorm16" or "unorm10_10_10_2". Images over the same array share their memory.
    """

    texels: ArrayLike = field(repr=False)
    sampler: str | Sampler | None = None
    _: KW_ONLY
    format: str | None = None


@dataclass(frozen=True, eq=False)
class Surface:
    """A surface object. `texels`, which it holds before the launch, and `format` are as for a Texture."""

    texels: ArrayLike = field(repr=False)
    _: KW_ONLY
    format: str | None = None


def images_of(arguments: dict[int, Texture | Surface]) -> dict[int, Image]:
    """By position. Handles count from 1, as on NVIDIA's cards."""
    images: dict[int, Image] = {}
    arrays = {position: _array(position, argument) for position, argument in arguments.items()}
    for position, argument in arguments.items():
        texels = _texels(position, argument, arrays[position])
        sharing = [earlier for earlier in images if np.may_share_memory(arrays[earlier], arrays[position])]
        if sharing:
            first = images[sharing[0]]
            if first.texels != texels or arguments[sharing[0]].texels is not argument.texels:
                raise Error(
                    f"args[{position}] overlaps args[{sharing[0]}]. Give both one array and format, or copy one."
                )
            key, contents = first.id, first._contents
        else:
            key, contents = len({each.id for each in images.values()}), InMemory(bytes_of(arrays[position].copy()))
        given = argument.sampler if isinstance(argument, Texture) else None
        images[position] = Image(
            key,
            "texture" if isinstance(argument, Texture) else "surface",
            len(images) + 1,
            texels,
            None if given is None else sampler_from(given),
            "an array",
            contents,
        )
    return images


def _array(position: int, argument: Texture | Surface) -> NDArray[Any]:
    array = as_array(argument.texels, f"args[{position}]") if is_array(argument.texels) else None
    if array is None or not 1 <= array.ndim <= 3 or not array.size:
        raise Error(
            f"args[{position}] needs its texels as a NumPy array or a tensor of shape (W,), (H, W) or (H, W, C)."
        )
    return array


def _texels(position: int, argument: Texture | Surface, array: NDArray[Any]) -> Texels:
    height, width, count = np.atleast_3d(array).shape
    fitting = [
        each
        for each in ARRAY_FORMATS.values()
        if each.element == format_of(array.dtype) and count in ((each.elements,) if each.elements else (1, 2, 4))
    ]
    chosen = next((each for each in fitting if argument.format in (None, each.name, each.family)), None)
    if chosen is None:
        raise Error(f"args[{position}] has {count} x {array.dtype} in a texel. {_advice(argument.format, fitting)}")
    return Texels(width, height, 4 if chosen.is_packed else count, chosen, chosen)


def _advice(name: str | None, fitting: list[ArrayFormat]) -> str:
    if fitting:
        return f"Its format can be {' or '.join(each.family for each in fitting)}, but not {name!r}."
    return "CUDA's arrays have 1, 2 or 4 integers of up to 32 bits, or as many float16 or float32."
