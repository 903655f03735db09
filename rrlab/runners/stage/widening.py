"""A 10:10:10:2 surface that a shader declares as rgba32f, where each channel is its code over the largest code.

ZLUDA backs such an array with floats, and d4r's engine follows it (published in its compile_rr2.py).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.model.contents import Bytes, bytes_of
from rrlab.model.images import Image

_SHIFTS = np.array([0, 10, 20, 30], np.uint32)
_LARGEST = np.array([1023, 1023, 1023, 3], np.uint32)
_SLACK = 1e-3  # of a code; a float division is off by less


def is_widened(image: Image, declared: str | None) -> bool:
    return declared == "rgba32f" and image.format is not None and image.format.is_packed


def widened(packed: NDArray[Any]) -> NDArray[np.float32]:
    codes = packed.reshape(-1, 1) >> _SHIFTS & _LARGEST
    return np.asarray(codes.astype(np.float32) / _LARGEST.astype(np.float32))


def narrowed(data: Bytes, offset: int) -> tuple[Bytes, str]:
    """The packed texels that are nearest to the floats, and a note."""
    scaled = data.view("<f4").reshape(-1, 4).astype(np.float64) * _LARGEST
    if not np.isfinite(scaled).all():
        raise Error(f"The shader stored a NaN or an infinity in surface {offset}, where 10:10:10:2 has no such value.")
    codes = np.rint(np.clip(scaled, 0, _LARGEST))
    note = f"Surface {offset} is 10:10:10:2, but was bound as rgba32f, and is compared by the nearest codes."
    if rounded := int((np.abs(scaled - codes) > _SLACK).sum()):
        note += f" The shader left {count_text(rounded, 'value')} that no code stands for, which a float image keeps."
    return bytes_of(np.bitwise_or.reduce(codes.astype(np.uint32) << _SHIFTS, axis=1)), note
