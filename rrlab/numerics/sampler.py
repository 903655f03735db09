"""The settings of a texture object."""

from dataclasses import dataclass
from typing import NamedTuple

ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")  # in the order of CUDA's codes
_FILTERS = ("point", "linear")
_READ_AS_INTEGER, _NORMALIZED_COORDINATES, _SRGB = 0x1, 0x2, 0x10


class SamplerCodes(NamedTuple):
    """As in CUDA's texture descriptor."""

    address_x: int
    address_y: int
    address_z: int
    filter: int
    flags: int


@dataclass(frozen=True)
class Sampler:
    """How a texture is sampled."""

    address: tuple[str, ...]  # for x and y, and for z if that differs from y
    filter: str  # point or linear
    normalized_coordinates: bool
    read_as_integer: bool = False
    srgb: bool = False
    border: tuple[float, ...] | None = None  # red, green, blue and alpha; the bridge does not log them

    @classmethod
    def from_codes(cls, codes: SamplerCodes, border: tuple[float, ...] | None) -> "Sampler":
        axes = codes[:2] if codes.address_z == codes.address_y else codes[:3]
        return cls(
            address=tuple(ADDRESS_MODES[code] for code in axes),
            filter=_FILTERS[codes.filter],
            normalized_coordinates=bool(codes.flags & _NORMALIZED_COORDINATES),
            read_as_integer=bool(codes.flags & _READ_AS_INTEGER),
            srgb=bool(codes.flags & _SRGB),
            border=border,
        )

    @property
    def address_by_axis(self) -> tuple[str, str, str]:
        return self.address[0], self.address[1], self.address[-1]

    @property
    def codes(self) -> SamplerCodes:
        x, y, z = map(ADDRESS_MODES.index, self.address_by_axis)
        flags = _NORMALIZED_COORDINATES if self.normalized_coordinates else 0
        flags |= _READ_AS_INTEGER if self.read_as_integer else 0
        flags |= _SRGB if self.srgb else 0
        return SamplerCodes(x, y, z, _FILTERS.index(self.filter), flags)
