"""The settings of a texture object."""

from dataclasses import dataclass

ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")  # in the order of CUDA's codes


@dataclass(frozen=True)
class Sampler:
    """How a texture is sampled."""

    address: tuple[str, str]  # for x and y
    filter: str  # point or linear
    normalized_coordinates: bool
    read_as_integer: bool = False
    srgb: bool = False
    border: tuple[float, ...] | None = None  # red, green, blue and alpha; the bridge does not log them
