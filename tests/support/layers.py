"""Synthetic launches of the K and M layers, made without rrlab's own tables so that they can check them.

Allocation 0 holds the weights. Allocation 1 is an arena with every tensor, inputs and outputs alike, as in a real
capture. Outputs and the gaps around everything start as 0xFF, which is NaN in both number formats.
"""

import struct
from collections.abc import Iterator
from math import sqrt
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from rrlab.capture.launch import Launch
from rrlab.capture.manifest import manifest_text
from rrlab.dlss.regions import known_regions
from rrlab.model.contents import InMemory
from rrlab.model.memory import Allocation, Pointer, checked_geometry

Bytes = NDArray[np.uint8]
Pair = tuple[int, int]


class Shape(NamedTuple):
    heads: int
    channels: int
    merged: int = 0  # channels of an encoder's half-resolution output
    coarse: int = 0  # channels of a decoder's half-resolution input


SHAPES = {
    "k-enc0": Shape(2, 32, merged=64),
    "k-enc1": Shape(2, 64, merged=64),
    "k-enc2": Shape(2, 64, merged=96),
    "k-enc3": Shape(4, 96, merged=128),
    "k-enc4": Shape(4, 128, merged=160),
    "k-dec5": Shape(8, 160),
    "k-dec4": Shape(4, 128, coarse=160),
    "k-dec3": Shape(4, 96, coarse=128),
    "k-dec2": Shape(2, 64, coarse=96),
    "k-dec1": Shape(2, 64, coarse=64),
    "k-dec0": Shape(2, 32, coarse=64),
    "m-enc1": Shape(2, 64, merged=96),
    "m-enc2": Shape(4, 96, merged=128),
    "m-enc3_tube": Shape(4, 128),
    "m-dec2": Shape(4, 96, coarse=128),
    "m-dec1": Shape(2, 64, coarse=96),
}

_F16, _E4M3 = np.float16, ml_dtypes.float8_e4m3fn
_POSITION_ONLY = ("k-enc0", "k-enc1", "k-dec0")
_UNWRITTEN = 0xFF
_GAP = 256
_DISTINCT_TOKENS = 4096  # a tensor picks its tokens from this many, which keeps 4K quick


def layer_launch(name: str, seed: int = 1, size: Pair = (18, 12), shift: Pair = (4, 2), drive: float = 1.0) -> Launch:
    """A launch of one layer of `SHAPES`. Sizes and shifts are not checked, so that tests can make undefined ones.

    `drive` scales the weights that push scores and merged values into their clamps. At 1, nearly every block has some.
    """
    shape, random = SHAPES[name], np.random.default_rng([seed, *name.encode()])
    if name.startswith("k-"):
        kernel, args = f"dltss_pwin_{name[2:]}_layer", bytearray(struct.pack("<2i48x2i112x", *size, *shift))
        groups = [{64: np.concatenate([*_k_weights(random, name, drive)])}, _k_tensors(random, name, size)]
    else:
        padding = 64 if name == "m-enc3_tube" else 32
        kernel, args = f"rrlite_{name[2:]}_4x4", bytearray(struct.pack(f"<8x4i{padding}x", *shift, *size))
        groups = [{0: np.concatenate([*_m_weights(random, shape, drive)])}, _m_tensors(random, shape, size)]

    allocations, pointers = {}, {}
    for number, group in enumerate(groups):
        base = 0x7F40_0000_0000 + (number << 33)
        data, deltas = _arena(group)
        allocations[number] = Allocation(number, base, data.size, InMemory(data))
        for offset, delta in deltas.items():
            struct.pack_into("<Q", args, offset, base + delta)
            pointers[offset] = Pointer(number, delta)
    grid = [(tokens + moved + 7) // 8 for tokens, moved in zip(size, shift, strict=True)]
    geometry = checked_geometry(grid, (32, 1, shape.heads), 0)
    return Launch(
        kernel, *geometry, bytes(args), allocations, dict(sorted(pointers.items())), find_regions=known_regions
    )


def write_layer_launch(folder: Path, name: str, seed: int = 1, size: Pair = (18, 12), shift: Pair = (4, 2)) -> Path:
    """Write `layer_launch(...)` so that `folder` itself is the launch folder."""
    launch = layer_launch(name, seed, size, shift)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.txt").write_text(manifest_text(launch), newline="\n")
    (folder / "args.bin").write_bytes(launch.args)
    for allocation in launch.allocations.values():
        allocation.read().tofile(folder / f"alloc-{allocation.id}.bin")
    return folder


def _arena(contents: dict[int, Bytes]) -> tuple[Bytes, dict[int, int]]:
    """One allocation with a gap around each item, and where each starts."""
    deltas, end = {}, _GAP
    for offset, item in contents.items():
        deltas[offset] = end
        end += _round_up(item.size, _GAP) + _GAP
    data = np.full(end, _UNWRITTEN, np.uint8)
    for offset, item in contents.items():
        data[deltas[offset] :][: item.size] = item
    return data, deltas


def _k_tensors(random: np.random.Generator, name: str, size: Pair) -> dict[int, Bytes]:
    """The tensors by the argument offset of their pointers."""
    _, channels, merged, coarse = SHAPES[name]
    tokens, cells = _counts(size)
    output = _unwritten(2 * tokens * (40 if name == "k-dec0" else channels))
    if coarse:
        return {8: _tokens(random, _F16, cells, coarse), 24: output, 16: _tokens(random, _F16, tokens, channels)}
    source = _tokens(random, _F16, tokens, 16 if name == "k-enc0" else channels)
    return {32: output, 8: source, 24: _unwritten(2 * cells * merged)} if merged else {8: source, 24: output}


def _m_tensors(random: np.random.Generator, shape: Shape, size: Pair) -> dict[int, Bytes]:
    """The tensors by the argument offset of their pointers."""
    _, channels, merged, coarse = shape
    tokens, cells = _counts(size)
    output, fine = _unwritten(tokens * channels), _tokens(random, _E4M3, tokens, channels, plane=32)
    if coarse:
        return {24: _tokens(random, _E4M3, cells, coarse, plane=32), 40: output, 32: fine}
    return {40: output, 24: fine, 48: _unwritten(cells * merged)} if merged else {24: fine, 40: output}


def _k_weights(random: np.random.Generator, name: str, drive: float) -> Iterator[Bytes]:
    heads, channels, merged, coarse = SHAPES[name]
    if name == "k-enc0":
        yield _bias(random, channels)
        yield _matrix(random, _F16, 16, channels)
    if coarse:
        yield _matrix(random, _F16, coarse, 4 * channels)
        yield _bias(random, 4 * channels)
    yield _gain(random, channels, sqrt(channels))  # the norm does not divide by the number of channels
    for head in range(heads):  # the last head's scores reach their clamp
        yield _matrix(random, _F16, channels, 3 * 32, 1.25 * drive if head == heads - 1 else 0.6)
    yield _normal(random, _F16, heads * 64 * 64, 0.05 if name in _POSITION_ONLY else 1.5)
    yield _bias(random, channels)
    yield _matrix(random, _F16, 32 * heads, channels)
    yield _gain(random, channels, 0.9)
    yield _bias(random, channels)
    yield _matrix(random, _F16, channels, 4 * channels)
    yield _bias(random, 4 * channels)
    yield _matrix(random, _F16, 4 * channels, channels)
    if merged:
        columns = _round_up(merged, 16 * heads)
        yield _matrix(random, _F16, 4 * channels, columns)
        yield _bias(random, columns)
    if name == "k-dec0":
        yield _bias(random, 48)
        yield _matrix(random, _F16, channels, 48)


def _m_weights(random: np.random.Generator, shape: Shape, drive: float) -> Iterator[Bytes]:
    heads, channels, merged, coarse = shape
    if coarse:
        yield _matrix(random, _E4M3, coarse, 4 * channels)
        yield _bias(random, 4 * channels)
    yield _gain(random, channels, sqrt(channels))
    for head in range(heads):  # the last head's scores reach their clamp
        yield _matrix(random, _E4M3, channels, 32, 1.5 * drive if head == heads - 1 else 0.5)
        yield _matrix(random, _E4M3, channels, 32)
        yield _normal(random, _F16, 16 * 16, 4.0)
        yield _matrix(random, _E4M3, 32, channels, 0.6)
    yield _bias(random, channels)
    yield _gain(random, channels, sqrt(channels))
    for chunk in range(channels // 8):
        yield _matrix(random, _E4M3, channels, 32)
        yield _bias(random, 32)
        yield _matrix(random, _E4M3, 32, channels, 3 / sqrt(channels))
        if chunk == 0:
            yield _bias(random, channels)
    if merged:  # some results pass the merge clamp, so that the two variants differ
        yield _matrix(random, _E4M3, 4 * channels, merged, 1.75 * drive)
        yield _bias(random, merged)


def _tokens(random: np.random.Generator, dtype: DTypeLike, count: int, channels: int, plane: int = 0) -> Bytes:
    """Tokens of varied strength, optionally split into planes of channels."""
    distinct = min(4 * count + 1, _DISTINCT_TOKENS)
    strength = np.exp2(1 - np.minimum(random.exponential(1.5, (distinct, 1)), 8))
    pool = (random.standard_normal((distinct, channels)) * strength).astype(dtype).view(np.uint8)
    planes = np.hsplit(pool, channels // plane if plane else 1)
    picks = random.integers(distinct, size=count)
    return np.concatenate([each.take(picks, axis=0).ravel() for each in planes])


def _matrix(random: np.random.Generator, dtype: DTypeLike, rows: int, columns: int, gain: float = 1.0) -> Bytes:
    """The elements are independent, so their order in storage does not matter."""
    return _normal(random, dtype, rows * columns, gain / sqrt(rows))


def _bias(random: np.random.Generator, count: int) -> Bytes:
    return _normal(random, _F16, count, 0.15)


def _gain(random: np.random.Generator, count: int, typical: float) -> Bytes:
    return (typical * random.uniform(0.75, 1.25, count)).astype(_F16).view(np.uint8)


def _normal(random: np.random.Generator, dtype: DTypeLike, count: int, deviation: float) -> Bytes:
    return random.normal(0, deviation, count).astype(dtype).view(np.uint8)


def _unwritten(size: int) -> Bytes:
    return np.broadcast_to(np.uint8(_UNWRITTEN), size)


def _counts(size: Pair) -> Pair:
    """The number of tokens, and of cells at half resolution."""
    width, height = size
    return width * height, (width // 2) * (height // 2)


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
