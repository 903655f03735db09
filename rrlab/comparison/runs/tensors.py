"""Pairing the memory of two launches by argument offset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.elements import Bits, ElementType
from rrlab.comparison.layouts import bytes_held
from rrlab.comparison.pair import Pair, Place, Side, Target, type_text
from rrlab.comparison.spans import Spans
from rrlab.comparison.texels import channel_bits, image_layout
from rrlab.comparison.windows import differs
from rrlab.errors import Error
from rrlab.model.regions import Region
from rrlab.model.result import Loss, losses_of
from rrlab.numerics.formats import U8


class Extent(Enum):
    """How much of some memory belongs to the launch."""

    KNOWN = auto()  # all of it: a region, an image, or an allocation with one pointer to its start
    OPEN = auto()  # an unknown part: the bytes from a pointer to the next, in an arena
    FOREIGN = auto()  # none, unless the launch writes there


class Tensor(NamedTuple):
    pair: Pair  # as it is after the launch; its place is that on the expected side
    extent: Extent


@dataclass
class Tensors:
    paired: list[Tensor] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # inputs that were not recorded
    gaps: list[str] = field(default_factory=list)  # possible outputs that cannot be compared


def pair_tensors(expected: Result, actual: Result) -> Tensors:
    """The regions, the other bytes at each pointer, and the images."""
    tensors = Tensors()
    memories = _Memory(expected), _Memory(actual)
    offsets = sorted({offset for each in memories for offset in (*each.launch.pointers, *each.launch.lost_pointers)})
    for offset in offsets:
        if problem := next(filter(None, (memory.problem(offset) for memory in memories)), None):
            tensors.gaps.append(f"Argument {offset} cannot be compared. {problem}")
    usable = [offset for offset in offsets if all(memory.has(offset) for memory in memories)]
    regions = _common_regions(expected.launch, actual.launch, usable)
    tensors.paired += [_region(memories, region) for region in regions]
    for offset in usable:
        tensors.paired += _other_bytes(memories, offset, any(region.argument == offset for region in regions))
    tensors.gaps += [
        f"The {role} side changed bytes of alloc {allocation} that have no counterpart on the other."
        for role, memory in zip(("expected", "actual"), memories, strict=True)
        for allocation in memory.changed_and_unclaimed()
    ]
    tensors.gaps += [problem for memory in memories for problem in memory.lost_variables()]
    _add_images(tensors, expected, actual)
    return tensors


class _Memory:
    """One side's allocations, and which of their bytes have been paired so far."""

    def __init__(self, result: Result) -> None:
        self.launch = result.launch
        self._result = result
        self._before = cache(lambda key: result.launch.allocations[key].read())
        self._after = cache(result.buffers.__getitem__)
        self._claimed = {key: Spans.of() for key in result.buffers if not self.launch.allocations[key].problem}

    def has(self, offset: int) -> bool:
        return offset in self.launch.pointers and self.launch.pointers[offset].allocation in self._claimed

    def problem(self, offset: int) -> str | None:
        """Why the memory that an argument points to is not known both before and after."""
        if offset in self.launch.lost_pointers:
            return "The recorder failed to copy its memory."
        if offset not in self.launch.pointers or self.has(offset):
            return None
        allocation = self.launch.allocations[self.launch.pointers[offset].allocation]
        return allocation.problem or self._lack(allocation.id)

    def lost_variables(self) -> list[str]:
        """The same for allocations that no argument points to."""
        known = {*self._claimed, *(pointer.allocation for pointer in self.launch.pointers.values())}
        return [each.problem or self._lack(key) for key, each in self.launch.allocations.items() if key not in known]

    def _lack(self, key: int) -> str:
        loss = losses_of(self._result.buffers).get(key)
        return f"The {self._result.origin} lacks alloc {key}" + (f": {loss.cause}" if loss else ".")

    def room(self, offset: int) -> tuple[int, int]:
        """The bytes from a pointer to the next or to the end; and for an allocation's first pointer, those below it."""
        allocation, delta = self.launch.pointers[offset]
        deltas = [each.delta for each in self.launch.pointers.values() if each.allocation == allocation]
        stop = min((each for each in deltas if each > delta), default=self.launch.allocations[allocation].size)
        return stop - delta, delta if delta == min(deltas) else 0

    def is_whole_allocation(self, offset: int) -> bool:
        allocation = self.launch.allocations[self.launch.pointers[offset].allocation]
        return self.room(offset)[0] == allocation.size and offset not in self.launch.possible_handles

    def place(self, offset: int, start: int, stop: int, element_size: int = 1) -> Place:
        """Bytes that are counted from where an argument points."""
        allocation, delta = self.launch.pointers[offset]
        return Place(Target("alloc", allocation), delta + start, delta + stop, element_size)

    def side(self, place: Place) -> Side:
        key = place.target.key
        return Side(place.cut(self._after(key)), None, lambda: place.cut(self._before(key)))

    def unclaimed(self, place: Place) -> Spans:
        return Spans.of(0, place.stop - place.start).without(place.elements(self._claimed[place.target.key]))

    def claim(self, place: Place, spans: Spans) -> None:
        """`spans` are bytes, counted from the start of the place."""
        key = place.target.key
        self._claimed[key] = Spans.union([self._claimed[key], spans.shifted(place.start)])

    def changed_and_unclaimed(self) -> Iterator[int]:
        for key in self._claimed:
            place = Place(Target("alloc", key), 0, self.launch.allocations[key].size, 1)
            sides = Side(self._before(key)), Side(self._after(key))
            if differs(Pair(_bytes_named("rest", place), None, place, *sides, self.unclaimed(place))):
                yield key


_Memories = tuple[_Memory, _Memory]


def _common_regions(expected: Launch, actual: Launch, offsets: Sequence[int]) -> list[Region]:
    for name, region in expected.regions.items():
        if (other := actual.regions.get(name, region)) != region:
            first, second = (type_text(each, ElementType.plain(each.format)) for each in (region, other))
            fault = "laid out differently" if first == second else f"{first} on one side and {second} on the other"
            raise Error(f"Region {name!r} is {fault}.")
    return [region for region in {**expected.regions, **actual.regions}.values() if region.argument in offsets]


def _region(memories: _Memories, region: Region) -> Tensor:
    places = []
    for memory in memories:
        placement = region.place(memory.launch)
        held = bytes_held(placement).shifted(-placement.start)
        places.append(Place(Target("alloc", placement.allocation), placement.start, placement.stop, region.format.size))
        memory.claim(places[-1], held)
    expected, actual = map(_Memory.side, memories, places)
    scope = held.in_units(region.format.size)
    return Tensor(Pair(region, ElementType.plain(region.format), places[0], expected, actual, scope), Extent.KNOWN)


def _other_bytes(memories: _Memories, offset: int, has_regions: bool) -> Iterator[Tensor]:
    """What both sides have around a pointer, and no region or earlier argument has taken."""
    rooms = [memory.room(offset) for memory in memories]
    above, below = map(min, *rooms)
    if rooms[0] == rooms[1] and all(memory.is_whole_allocation(offset) for memory in memories):
        extent = Extent.OPEN if has_regions else Extent.KNOWN
    else:
        extent = Extent.FOREIGN if has_regions else Extent.OPEN
    parts = (f"argument {offset}", 0, above, extent), (f"below argument {offset}", -below, 0, Extent.FOREIGN)
    for name, start, stop, kind in parts:
        places = [memory.place(offset, start, stop) for memory in memories]
        # A byte that only one side has claimed still counts, as a pointer may alias another in one run alone.
        free = [memory.unclaimed(place) for memory, place in zip(memories, places, strict=True)]
        scope = free[0].without(free[0].without(free[1])) if kind is Extent.FOREIGN else Spans.union(free)
        if start < stop and scope.size:
            for memory, place in zip(memories, places, strict=True):
                memory.claim(place, scope)
            expected, actual = map(_Memory.side, memories, places)
            yield Tensor(Pair(_bytes_named(name, places[0]), None, places[0], expected, actual, scope), kind)


def _bytes_named(name: str, place: Place) -> Region:
    return Region(name, 0, U8, place.stop - place.start, ["byte"])


def _add_images(tensors: Tensors, expected: Result, actual: Result) -> None:
    images = expected.launch.images, actual.launch.images
    seen = set()
    for offset in sorted({*images[0], *images[1]}):
        bound = [each[offset] for each in images if offset in each]
        name = f"{bound[0].kind or 'image'} {offset}"
        is_input = all(image.kind == "texture" for image in bound)
        if is_input and (len(bound) < 2 or any(image.problem for image in bound)):
            losses = [loss for image in bound if (loss := Loss.of(image.contents))]
            is_damaged = any(loss.is_damage for loss in losses)
            (tensors.gaps if is_damaged else tensors.unread).append(_unrecorded(name, losses if is_damaged else []))
        elif not is_input and (offset not in expected.surfaces or offset not in actual.surfaces):
            losses = [loss for side in (expected, actual) if (loss := losses_of(side.surfaces).get(offset))]
            tensors.gaps.append(_unrecorded(name, losses))
        elif bound[0].texels != bound[1].texels:
            raise Error(f"The size or the format of {name} differs.")
        elif (identity := (is_input, bound[0].id, bound[1].id)) not in seen:
            seen.add(identity)
            layout, element, place = image_layout(name, offset, bound[0].known_texels())
            sides = _image_side(expected, offset), _image_side(actual, offset)
            pair = Pair(layout, element, None if is_input else place, *sides, Spans.of(0, len(sides[0].bits)))
            tensors.paired.append(Tensor(pair, Extent.KNOWN))


def _unrecorded(name: str, losses: Sequence[Loss]) -> str:
    causes = dict.fromkeys(loss.cause for loss in losses)
    return " ".join([f"The contents of {name} are not recorded on both sides.", *causes])


def _image_side(result: Result, offset: int) -> Side:
    image = result.launch.images[offset]
    texels = image.known_texels()

    def start() -> Bits | None:
        return channel_bits(image.read(), texels) if image.is_known else None

    after = result.surfaces[offset] if image.kind == "surface" else image.read()
    return Side(channel_bits(after, texels), None, start)
