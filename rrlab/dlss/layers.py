"""The sixteen layers, each a row of data."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from rrlab.errors import Error, suggestion
from rrlab.numerics.formats import E4M3, F16, Format

WINDOW = 8  # a block covers this many tokens along each axis
HEAD_WIDTH = 32
PLANE = 32  # M stores its tensors in planes of this many channels


class Tensor(NamedTuple):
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
    def tensors(self) -> list[Tensor]:
        first, skip, full, merged = (
            (8, 16, 32 if self.merges_to else 24, 24) if self.network == "K" else (24, 32, 40, 48)
        )
        every = [
            Tensor("input", first, self.expands_from or self.embeds_from or self.channels, bool(self.expands_from)),
            Tensor("skip", skip, self.channels if self.expands_from else 0),
            Tensor("output", full, self.projects_to or self.channels, is_output=True),
            Tensor("merged", merged, self.merges_to, is_half_size=True, is_output=True),
        ]
        return [tensor for tensor in every if tensor.channels]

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
