"""64-bit FNV-1a, by which d4r identifies PTX modules and dump files."""

import numpy as np
from numpy.typing import NDArray

_START = 0xCBF29CE484222325
_PRIME = 1099511628211
_CHUNK = 1 << 16


def fnv1a(data: NDArray[np.uint8], state: int = _START) -> int:
    """Compute `state = (state ^ byte) * PRIME` over the data, without a Python loop over bytes.

    The xor only adds a small number that depends on the state's low byte. Once those are known, the rest is a
    polynomial in the prime.
    """
    powers = np.cumprod(np.full(min(data.size, _CHUNK), _PRIME, np.uint64))[::-1].copy()
    for start in range(0, data.size, _CHUNK):
        chunk = data[start : start + _CHUNK]
        low = _low_bytes(state & 0xFF, chunk)
        added = ((low ^ chunk).astype(np.int64) - low).view(np.uint64)
        weights = powers[-chunk.size :]
        state = (state * int(weights[0]) + int(added @ weights)) % (1 << 64)
    return state


def _low_bytes(first: int, chunk: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The state's low byte before each step. The prime is odd, so each bit is a running xor of the bits below it."""
    low = np.zeros_like(chunk)
    for bit in (1 << position for position in range(8)):
        flips = (low ^ chunk) * np.uint8(_PRIME & 0xFF)
        low[1:] |= np.bitwise_xor.accumulate(flips[:-1]) & bit
        low ^= np.uint8(first & bit)
    return low
