"""The inputs for which tests/data/layer_digests.json has the outputs of d4r's NumPy models.

Every byte comes from numbered SHAKE-256 streams, so the order of the draws is part of the definition.
"""

import hashlib
import itertools
import json
import math
import struct
from pathlib import Path

import ml_dtypes
import numpy as np

from rrlab.dlss.layers import LAYERS

CASES = json.loads((Path(__file__).parents[1] / "data" / "layer_digests.json").read_text())
_GAINS = 2.0 ** np.array([0] * 8 + [-1] * 3 + [1] * 2 + [-3, -6, -8])  # of tokens; the least reach subnormal squares
_E4M3 = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(float)


class _Draws:
    def __init__(self, layer, seed):
        self._keys = (f"{layer.name}/{seed}/{number}".encode() for number in itertools.count(1))
        self._is_half = layer.network == "K"

    def words(self, count):
        return np.frombuffer(hashlib.shake_256(next(self._keys)).digest(2 * count), "<u2").astype(int)

    def values(self, count, spread):
        return (self.words(count) - self.words(count)) / 65536 * (spread * math.sqrt(6))

    def stored(self, values):
        if self._is_half:
            return values.astype("<f2").tobytes()
        codes = np.searchsorted((_E4M3[:-1] + _E4M3[1:]) / 2, abs(values))
        return np.where(values < 0, codes | 128, codes).astype(np.uint8).tobytes()

    def vector(self, length, spread=0.1, centre=0.0):
        return (self.values(length, spread) + centre).astype("<f2").tobytes()

    def gain(self, length, centre):
        return self.vector(length, centre / 8, centre)

    def matrix(self, rows, columns, gain=1.0):
        return self.stored(self.values(rows * columns, gain / math.sqrt(rows)))

    def tensor(self, tokens, channels):
        gains = _GAINS[self.words(tokens) % 16]
        values = self.values(tokens * channels, 1.0).reshape(tokens, -1, channels if self._is_half else 32)
        return self.stored((values * gains[:, None, None]).swapaxes(0, 1).ravel())


def _k_weights(draw, layer):
    c, heads = layer.channels, layer.heads
    yield draw.gain(c, math.sqrt(c))
    yield from (draw.matrix(c, 96, 0.7 if head else 1.3) for head in range(heads))
    yield draw.vector(4096 * heads, *((1 / 16, 1 / 64) if layer.is_position_only else (1.0,)))
    yield draw.vector(c) + draw.matrix(32 * heads, c) + draw.gain(c, 1.0) + draw.vector(c)
    yield draw.matrix(c, 4 * c) + draw.vector(4 * c) + draw.matrix(4 * c, c, 0.7)
    if columns := -(-layer.merges_to // (16 * heads)) * 16 * heads:
        yield draw.matrix(4 * c, columns, 0.7) + draw.vector(columns)
    if layer.projects_to:
        yield draw.vector(48) + draw.matrix(c, 48)


def _m_weights(draw, layer):
    c, heads = layer.channels, layer.heads
    yield draw.gain(c, math.sqrt(c))
    for head in range(heads):
        yield draw.matrix(c, 32, 0.8 if head else 1.6) + draw.matrix(c, 32) + draw.vector(256, 6.0)
        yield draw.matrix(32, c, 1 / math.sqrt(heads))
    yield draw.vector(c) + draw.gain(c, math.sqrt(c))
    for chunk in range(c // 8):
        yield draw.matrix(c, 32, 1.2) + draw.vector(32) + draw.matrix(32, c, math.sqrt(8 / c))
        yield b"" if chunk else draw.vector(c)
    if layer.merges_to:
        yield draw.matrix(4 * c, layer.merges_to, 2.0) + draw.vector(layer.merges_to)


def write_case(case, folder):
    layer, (width, height), shift = LAYERS[case["layer"]], case["size"], case["shift"]
    draw, c, weights = _Draws(layer, case["seed"]), layer.channels, b""
    if layer.embeds_from:
        weights = draw.vector(c) + draw.matrix(16, c, 1.4)
    if layer.expands_from:
        weights = draw.matrix(layer.expands_from, 4 * c, 0.7) + draw.vector(4 * c)
    weights += b"".join((_k_weights if layer.network == "K" else _m_weights)(draw, layer))
    allocations = [{layer.weights_argument: weights}, {}]
    for tensor in layer.tensors:
        tokens = width * height >> 2 * tensor.is_half_size
        if tensor.is_output:
            allocations.append({tensor.argument: b"\xff" * (tokens * tensor.channels * layer.format.size)})
        else:
            allocations[1][tensor.argument] = draw.tensor(tokens, tensor.channels)

    args = bytearray(176)
    for offset, pair in zip((0, 56) if layer.network == "K" else (16, 8), (case["size"], shift), strict=True):
        struct.pack_into("<2i", args, offset, *pair)
    lines = [
        f"kernel {layer.kernel}",
        f"launch {(width + shift[0] + 7) // 8} {(height + shift[1] + 7) // 8} 1 32 1 1 0",
    ]
    for key, contents in enumerate(allocations):
        base, data, pointers = (0x7F00 + 4 * (int(draw.words(1)[0]) % 32) + key) << 32, b"", []
        for offset, content in contents.items():
            data = data.ljust(256 * (-(-len(data) // 256) + 1 + int(draw.words(1)[0]) % 4), b"\xff")
            struct.pack_into("<Q", args, offset, base + len(data))
            pointers.append(f"pointer {offset} {key} {len(data)}")
            data += content
        (folder / f"alloc-{key}.bin").write_bytes(data + b"\xff" * 256)
        lines += [f"alloc {key} {base:#x} {len(data) + 256}", *pointers]
    (folder / "args.bin").write_bytes(args)
    (folder / "manifest.txt").write_text("\n".join(lines))
    return folder
