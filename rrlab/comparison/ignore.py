"""The `ignore=` argument: surface channels and byte ranges to leave out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.comparison.pair import Place, Target
from rrlab.comparison.spans import Mask, Spans
from rrlab.comparison.texels import channel_count
from rrlab.errors import Error

Item: TypeAlias = str | tuple[int, int | range]
IgnoreLike: TypeAlias = Item | Iterable[Item]

_NUMBER = r"\s*(0x[0-9a-f]+|[0-9]+)\s*"
_CHANNEL = re.compile(rf"(?:surface)?{_NUMBER}:{_NUMBER}", re.IGNORECASE)
_BYTES = re.compile(rf"alloc{_NUMBER}(?::{_NUMBER}-{_NUMBER})?", re.IGNORECASE)
_FORMS = (
    "Give a surface's argument offset and a channel, as '56:3' or (56, 3), or an allocation and a range of its bytes, "
    "as 'alloc0:256-512' or (0, range(256, 512)). 'alloc0' is the whole allocation."
)


@dataclass(frozen=True)
class Ignored:
    """Channels of surfaces and bytes of allocations, each checked against the launch."""

    parts: tuple[tuple[Target, range], ...]

    @classmethod
    def parse(cls, ignore: IgnoreLike, launch: Launch) -> "Ignored":
        is_single = isinstance(ignore, tuple) and any(isinstance(each, int | np.integer) for each in ignore)
        is_many = isinstance(ignore, Iterable) and not isinstance(ignore, str) and not is_single
        items: Iterable[object] = ignore if is_many else [ignore]
        return cls(tuple(_checked(item, launch) for item in items))

    @property
    def notes(self) -> list[str]:
        return [
            f"Channel {part.start} of {target} is ignored."
            if target.kind == "surface"
            else f"Bytes {part.start:#x} up to {part.stop:#x} of {target} are ignored."
            for target, part in self.parts
        ]

    def covers(self, target: Target, launch: Launch) -> bool:
        """Whether all of an allocation or a surface is ignored."""
        spans = Spans.union(Spans.of(part.start, part.stop) for each, part in self.parts if each == target)
        if not spans.size:
            return False
        if target.kind == "alloc":
            return spans.size == launch.allocations[target.key].size
        texels = launch.images[target.key].texels
        return texels is not None and spans.size == channel_count(texels)

    def channels_kept(self, target: Target, count: int) -> Mask | None:
        dropped = [part.start for each, part in self.parts if each == target]
        return np.isin(np.arange(count), dropped, invert=True) if dropped else None

    def elements(self, place: Place, name: str) -> Spans:
        """The ignored elements of an allocation. Part of an element has no value, so it cannot be compared."""
        parts = [Spans.of(part.start, part.stop) for target, part in self.parts if target == place.target]
        spans = Spans.union(parts).within(place.start, place.stop)
        if ((spans.start | spans.stop) % place.element_size).any():
            raise Error(
                f"ignore= cuts an element of {name!r} in two: its elements have {place.element_size} bytes, "
                f"and start at {place}."
            )
        return spans.in_units(place.element_size)


def _checked(item: object, launch: Launch) -> tuple[Target, range]:
    match _from_text(item, launch) if isinstance(item, str) else item:
        case (int() | np.integer() as offset, int() | np.integer() as channel):
            image = launch.images[int(offset)]
            if image.kind != "surface" or image.texels is None:
                raise Error(
                    f"Cannot ignore {item!r}: the argument at offset {offset} is not a surface of known format."
                )
            if not 0 <= channel < (count := channel_count(image.texels)):
                raise Error(f"Cannot ignore {item!r}: surface {offset} has channels 0 to {count - 1}.")
            return Target("surface", int(offset)), range(channel, channel + 1)
        case (int() | np.integer() as allocation, range(step=1) as part):
            size = launch.allocations[int(allocation)].size
            if not 0 <= part.start < part.stop <= size:
                raise Error(
                    f"Cannot ignore {item!r}: it is not a range inside the {size:,} bytes of alloc {allocation}."
                )
            return Target("alloc", int(allocation)), part
    raise Error(f"Cannot ignore {item!r}. {_FORMS}")


def _from_text(text: str, launch: Launch) -> tuple[int, int | range] | None:
    if found := _CHANNEL.fullmatch(text):
        return _integer(found[1]), _integer(found[2])
    if found := _BYTES.fullmatch(text):
        allocation = _integer(found[1])
        whole = range(launch.allocations[allocation].size)
        return allocation, range(_integer(found[2]), _integer(found[3])) if found[2] else whole
    return None


def _integer(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)
