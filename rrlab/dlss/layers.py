"""The sixteen layers, each a row of data, and where each weight of a layer lies from its weights pointer."""

import functools
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error, suggestion
from rrlab.numerics.formats import E4M3, F16, Format

WINDOW = 8  # a block covers this many tokens along each axis
HEAD_WIDTH = 32
PLANE = 32  # M stores its tensors in planes of this many channels
Offsets = NDArray[np.int64]
_TILE_BYTES = 512
_CHUNK = 32  # of the MLP's hidden channels, or of K's input channels


class LayerTensor(NamedTuple):
    name: str
    argument: int  # offset of its pointer
    channels: int
    is_half_size: bool = False
    is_output: bool = False


@dataclass(frozen=True)
class Layer:
    network: str  # K or M
    short: str
    heads: int
    channels: int
    merges_to: int = 0  # channels of the half-size output
    expands_from: int = 0  # channels of the half-size input
    embeds_from: int = 0
    projects_to: int = 0
    is_position_only: bool = False

    @property
    def name(self) -> str:
        return f"{self.network.lower()}-{self.short}"

    @property
    def kernel(self) -> str:
        return f"dltss_pwin_{self.short}_layer" if self.network == "K" else f"rrlite_{self.short}_4x4"

    @property
    def format(self) -> Format:
        """Of its tensors and matrices."""
        return F16 if self.network == "K" else E4M3

    @property
    def weights_argument(self) -> int:
        return 64 if self.network == "K" else 0

    @property
    def args_size(self) -> int:
        """How much of the parameter block the model reads."""
        return 72 if self.network == "K" else 56

    @property
    def tensors(self) -> list[LayerTensor]:
        first, skip, full, merged = (
            (8, 16, 32 if self.merges_to else 24, 24) if self.network == "K" else (24, 32, 40, 48)
        )
        every = [
            LayerTensor(
                "input", first, self.expands_from or self.embeds_from or self.channels, bool(self.expands_from)
            ),
            LayerTensor("skip", skip, self.channels if self.expands_from else 0),
            LayerTensor("output", full, self.projects_to or self.channels, is_output=True),
            LayerTensor("merged", merged, self.merges_to, is_half_size=True, is_output=True),
        ]
        return [tensor for tensor in every if tensor.channels]

    @property
    def outputs(self) -> list[LayerTensor]:
        return [tensor for tensor in self.tensors if tensor.is_output]

    def size_and_shift(self, args: bytes) -> tuple[tuple[int, int], tuple[int, int]]:
        """Each as (x, y), in tokens."""
        size, shift = (0, 56) if self.network == "K" else (16, 8)
        return struct.unpack_from("<2i", args, size), struct.unpack_from("<2i", args, shift)

    def places(self, is_half_size: bool = False) -> list[tuple[int, int]]:
        """For each row of a block's matrices, the (x, y) of its token or cell. M goes by windows of 4 x 4."""
        if is_half_size or self.network == "K":
            side = WINDOW >> is_half_size
            return [(x, y) for y in range(side) for x in range(side)]
        return [(left + x, top + y) for top in (0, 4) for left in (0, 4) for y in range(4) for x in range(4)]


LAYERS = {
    layer.name: layer
    for layer in (
        Layer("K", "enc0", 2, 32, merges_to=64, embeds_from=16, is_position_only=True),
        Layer("K", "enc1", 2, 64, merges_to=64, is_position_only=True),
        Layer("K", "enc2", 2, 64, merges_to=96),
        Layer("K", "enc3", 4, 96, merges_to=128),
        Layer("K", "enc4", 4, 128, merges_to=160),
        Layer("K", "dec5", 8, 160),
        Layer("K", "dec4", 4, 128, expands_from=160),
        Layer("K", "dec3", 4, 96, expands_from=128),
        Layer("K", "dec2", 2, 64, expands_from=96),
        Layer("K", "dec1", 2, 64, expands_from=64),
        Layer("K", "dec0", 2, 32, expands_from=64, projects_to=40, is_position_only=True),
        Layer("M", "enc1", 2, 64, merges_to=96),
        Layer("M", "enc2", 4, 96, merges_to=128),
        Layer("M", "enc3_tube", 4, 128),
        Layer("M", "dec2", 4, 96, expands_from=128),
        Layer("M", "dec1", 2, 64, expands_from=96),
    )
}
LAYERS_BY_KERNEL = {layer.kernel: layer for layer in LAYERS.values()}


def layers_named(name: str) -> list[Layer]:
    """A bare name such as "enc1" can be one of K's and one of M's."""
    if layers := [layer for layer in LAYERS.values() if name in (layer.name, layer.short, layer.kernel)]:
        return layers
    raise Error(f"Unknown layer {name!r}.{suggestion(str(name), LAYERS)} The layers are {', '.join(LAYERS)}.")


class Weight(NamedTuple):
    offsets: Offsets
    format: Format


class WeightLayout(NamedTuple):
    """Matrices are [input][output], with the heads side by side or stacked. Tables are [head][query][key]."""

    weights: dict[str, Weight]
    size: int


class _Cursor:
    """Hands out items that follow each other without gaps."""

    def __init__(self, element: Format) -> None:
        self._element, self.end = element, 0

    def vector(self, length: int) -> Offsets:
        return self._take(2 * np.arange(length), F16)

    def matrix(self, rows: int, columns: int, *, across_first: bool = False) -> Offsets:
        """In tiles that hold what the 32 lanes load as the B fragments of two mma, 16 bytes each."""
        k, n = np.indices((rows, columns))
        size = self._element.size
        depth = 32 // size
        tile = columns // 16 * (k // depth) + n // 16 if across_first else rows // depth * (n // 16) + k // depth
        byte = k % depth * size
        inside = 64 * (n % 8) + 16 * (byte % 16 // 4) + 8 * (n % 16 // 8) + 4 * (byte // 16) + byte % 4
        return self._take(_TILE_BYTES * tile + inside, self._element)

    def table(self, side: int) -> Offsets:
        """In tiles that hold C fragments."""
        i, j = np.indices((side, side))
        inside = 64 * (i % 8) + 16 * (j % 8 // 2) + 8 * (j % 16 // 8) + 4 * (i % 16 // 8) + 2 * (j % 2)
        return self._take(_TILE_BYTES * (side // 16 * (j // 16) + i // 16) + inside, F16)

    def _take(self, offsets: Offsets, element: Format) -> Offsets:
        start, self.end = self.end, self.end + offsets.size * element.size
        return start + offsets


@functools.cache
def weight_layout(layer: Layer) -> WeightLayout:
    at = _Cursor(layer.format)
    found: dict[str, Offsets] = {}
    if layer.embeds_from:
        found |= {"be": at.vector(layer.channels), "We": at.matrix(layer.embeds_from, layer.channels)}
    if layer.expands_from:
        found |= {"Wx": at.matrix(layer.expands_from, 4 * layer.channels), "bx": at.vector(4 * layer.channels)}
    found |= _k_core(layer, at) if layer.network == "K" else _m_core(layer, at)
    if layer.merges_to:
        # Each head's share of the columns is padded to whole tiles.
        share = layer.merges_to // layer.heads
        padded = -(-share // 16) * 16
        columns = np.arange(layer.heads * padded).reshape(layer.heads, padded)[:, :share].ravel()
        found |= {"Wm": at.matrix(4 * layer.channels, layer.heads * padded)[:, columns]}
        found |= {"bm": at.vector(layer.heads * padded)[columns]}
    if layer.projects_to:
        padded = -(-layer.projects_to // 16) * 16
        found |= {"bp": at.vector(padded), "Wp": at.matrix(layer.channels, padded)}
    formats = {name: E4M3 if name[0] == "W" and layer.network == "M" else F16 for name in found}
    return WeightLayout({name: Weight(offsets, formats[name]) for name, offsets in found.items()}, at.end)


def _k_core(layer: Layer, at: _Cursor) -> dict[str, Offsets]:
    c, heads = layer.channels, range(layer.heads)
    found = {"g1": at.vector(c)}
    pieces = np.array([[[at.matrix(_CHUNK, HEAD_WIDTH) for _ in "qkv"] for _ in range(c // _CHUNK)] for _ in heads])
    for number, name in enumerate(("Wq", "Wk", "Wv")):
        if name == "Wv" or not layer.is_position_only:
            found[name] = np.hstack(list(pieces[:, :, number].reshape(layer.heads, c, HEAD_WIDTH)))
    return found | {
        "T": np.array([at.table(64) for _ in heads]),
        "bo": at.vector(c),
        "Wo": np.vstack([at.matrix(HEAD_WIDTH, c) for _ in heads]),
        "g2": at.vector(c),
        "b2": at.vector(c),
        "W1": at.matrix(c, 4 * c),
        "b1": at.vector(4 * c),
        "W2": np.vstack([at.matrix(_CHUNK, c) for _ in range(4 * c // _CHUNK)]),
    }


def _m_core(layer: Layer, at: _Cursor) -> dict[str, Offsets]:
    c = layer.channels

    def head() -> tuple[Offsets, ...]:
        queries, values = (at.matrix(c, HEAD_WIDTH, across_first=True) for _ in "qv")
        return queries, values, at.table(16), at.matrix(HEAD_WIDTH, c)

    def chunk() -> tuple[Offsets, ...]:
        return at.matrix(c, _CHUNK), at.vector(_CHUNK), at.matrix(_CHUNK, c)

    found = {"g1": at.vector(c)}
    wq, wv, tables, wo = zip(*(head() for _ in range(layer.heads)), strict=True)
    found |= {"Wq": np.hstack(wq), "Wv": np.hstack(wv), "T": np.array(tables), "Wo": np.vstack(wo)}
    found |= {"bo": at.vector(c), "g2": at.vector(c)}
    first, found["b2"] = chunk(), at.vector(c)
    w1, b1, w2 = zip(first, *(chunk() for _ in range(4 * c // _CHUNK - 1)), strict=True)
    return found | {"W1": np.hstack(w1), "b1": np.hstack(b1), "W2": np.vstack(w2)}
