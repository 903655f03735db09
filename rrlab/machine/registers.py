"""What steps name: registers and constants, with the types of what they hold, and labels."""

from dataclasses import dataclass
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
WIDTHS = {name: kind.bits for name, kind in TYPES.items()}


@dataclass(eq=False, slots=True)
class Register:
    """One value for each lane. Registers compare by identity, so two of one name in different scopes stay apart."""

    name: str
    type: str  # a key of TYPES
    is_visible: bool = False  # the user's code names it, and it is not just a front end's temporary

    @property
    def width(self) -> int:
        return WIDTHS[self.type]

    @property
    def size(self) -> int:
        """Bytes in one lane. A predicate counts as one."""
        return -(-self.width // 8)


class Constant(NamedTuple):
    """The same bits in every lane. A true predicate has a bit for each lane."""

    bits: int
    width: int

    @property
    def size(self) -> int:
        return -(-self.width // 8)


class Not(NamedTuple):
    """The opposite of a predicate."""

    predicate: Register


@dataclass(eq=False, slots=True)
class Label:
    name: str
