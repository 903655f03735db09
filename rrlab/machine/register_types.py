"""The types that PTX instructions name."""

from typing import NamedTuple

from rrlab.numerics.formats import BF16, E4M3, E5M2, F16, F32, FORMATS, PRED, S16, U16, Format, unsigned


class Type(NamedTuple):
    """What one lane holds: an element, or several packed with the first in the low bits."""

    element: Format
    packed: int = 1

    @property
    def bits(self) -> int:
        return self.element.bits * self.packed


TYPES = {
    **{name: Type(element) for name, element in FORMATS.items()},
    **{f"b{bits}": Type(unsigned(bits)) for bits in (8, 16, 32, 64, 128)},
    **{f"{element}x2": Type(element, 2) for element in (U16, S16, E4M3, E5M2, F16, BF16, F32)},
    "tf32": Type(F32),
    "pred": Type(PRED),
}
