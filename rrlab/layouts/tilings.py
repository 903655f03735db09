"""Stored weights as fragments. A tile is 512 bytes, of which each lane loads 16 into four registers."""

import numpy as np

from rrlab.dlss.layers import LAYERS, Weight, weight_layout
from rrlab.layouts.fragment import EMPTY, Fragment, Numbers

_LANES, _LANE_BYTES, _REGISTER_BYTES = 32, 16, 4
_TILE_BYTES = _LANES * _LANE_BYTES
_TILES = {"k-tile": "k-enc2", "m-tile": "m-enc1"}  # all of a network's layers have the same tiles

NAMES = (*_TILES, *LAYERS)


def matrices(name: str) -> list[str]:
    return list(_weights(name))


def fragment(name: str, matrix: str) -> Fragment:
    offsets, element = _weights(name)[matrix]
    starts = _tile_starts(offsets)
    tile = np.searchsorted(starts, offsets, side="right") - 1
    lane, byte = np.divmod(offsets - starts[tile], _LANE_BYTES)
    held = np.full((_LANES, len(starts), _LANE_BYTES // element.size), EMPTY)
    held[lane, tile, byte // element.size] = np.arange(offsets.size).reshape(offsets.shape)
    held = held.reshape(_LANES, -1, _REGISTER_BYTES // element.size)
    notes = [
        "Rows are queries and columns are keys." if matrix == "T" else "Rows are inputs and columns are outputs.",
        "Lane l loads bytes 16l to 16l + 15 of a tile."
        if name in _TILES
        else "Offsets count from the weights pointer. Registers 4t to 4t + 3 are tile t, in the order of addresses.",
    ]
    evidence = "as the reference models read it"
    return Fragment(name, matrix, element.name, offsets.shape, evidence, held, element.bits, notes, offsets)


def _weights(name: str) -> dict[str, Weight]:
    weights = weight_layout(LAYERS[_TILES.get(name, name)]).weights
    if name not in _TILES:
        return {key: weight for key, weight in weights.items() if weight.offsets.ndim > 1}
    matrix, table = weights["Wo"], weights["T"]
    of_matrix, of_table = matrix.offsets[: 32 // matrix.format.size, :16], table.offsets[0, :16, :16]
    return {
        "W": Weight(of_matrix - of_matrix.min(), matrix.format),
        "T": Weight(of_table - of_table.min(), table.format),
    }


def _tile_starts(offsets: Numbers) -> Numbers:
    """Other items lie between a weight's tiles, and a tile may be padded, but never at its first byte."""
    ordered, starts, next_one = np.sort(offsets, axis=None), [], 0
    while next_one < len(ordered):
        starts.append(ordered[next_one])
        next_one = int(np.searchsorted(ordered, starts[-1] + _TILE_BYTES))
    return np.array(starts)
