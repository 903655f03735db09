"""Surfaces as channels with values, whatever their array format."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.elements import Bits, ElementType, bits_of
from rrlab.comparison.pair import Place, Target
from rrlab.model.images import IMAGE_DIMS, Texels
from rrlab.model.regions import Region
from rrlab.numerics.formats import U16

_PACKED = "unorm10_10_10_2"
_PACKED_SHIFTS = (0, 10, 20, 30)
_PACKED_MASKS = (1023, 1023, 1023, 3)


def channel_count(texels: Texels) -> int:
    return len(_PACKED_MASKS) if texels.format.name == _PACKED else texels.shape[-1]


def channel_type(texels: Texels) -> ElementType:
    stored = texels.format.element
    if texels.format.name == _PACKED:
        return ElementType(_PACKED, U16, _PACKED_MASKS)
    if "norm" in texels.requested_format.name and not stored.is_float:
        return ElementType(texels.requested_format.name.partition("x")[0], stored, (stored.highest,))
    return ElementType.plain(stored)


def image_layout(name: str, offset: int, texels: Texels) -> tuple[Region, ElementType, Place]:
    element, shape = channel_type(texels), (*texels.shape[:2], channel_count(texels))
    layout = Region(name, offset, element.format, shape, IMAGE_DIMS)
    return layout, element, Place(Target("surface", offset), 0, texels.size, texels.size // math.prod(shape))


def channel_bits(stored: NDArray[Any], texels: Texels) -> Bits:
    """One element for each channel of each texel."""
    bits = bits_of(stored)
    if texels.format.name != _PACKED:
        return bits
    fields = [
        (bits >> shift & mask).astype(np.uint16) for shift, mask in zip(_PACKED_SHIFTS, _PACKED_MASKS, strict=True)
    ]
    return bits_of(np.stack(fields, axis=-1))
