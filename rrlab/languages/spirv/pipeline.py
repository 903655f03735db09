"""All that a pipeline and a device add to a module: what is bound, the constants, and the shape of a subgroup."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from rrlab.model.images import Texels
from rrlab.numerics.layouts import FRAGMENT_LAYOUTS
from rrlab.numerics.sampler import Sampler

SUBGROUP_SIZES = (32, 64)


class AllocationPart(NamedTuple):
    """`size` bytes of one of the launch's allocations from `offset` on, seen from `start` on in a buffer."""

    allocation: int
    offset: int
    size: int
    start: int = 0


class ImageArgument(NamedTuple):
    """The launch's texture or surface at an argument offset."""

    offset: int
    only_filter: bool = False  # as in the stage contract, the sampler clamps and takes normalised coordinates


class LaunchImage(NamedTuple):
    """All of a launch's image that a shader's code depends on."""

    handle: int
    kind: str | None
    texels: Texels | None
    sampler: Sampler | None


# A buffer is parts of allocations, or bytes that no Result shows.
Bound: TypeAlias = tuple[AllocationPart, ...] | bytes | ImageArgument | Sampler


class Descriptor(NamedTuple):
    set: int
    binding: int
    element: int = 0  # of an array of descriptors

    def __str__(self) -> str:
        text = f"binding {self.binding}[{self.element}]" if self.element else f"binding {self.binding}"
        return f"{text} of set {self.set}" if self.set else text


@dataclass(frozen=True)
class Pipeline:
    bindings: tuple[tuple[Descriptor, Bound], ...] = ()
    push_constants: bytes = b""
    constants: tuple[tuple[int, bool | int | float], ...] = ()  # specialisation constants, by their ids
    subgroup: int = 32
    fragments: str = FRAGMENT_LAYOUTS[0]
    entry: str | None = None  # by default the only compute shader, or the one called main
    whole_words: bool = False  # as in the stage contract, the last word of an allocation may reach past its end
