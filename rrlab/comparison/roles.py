"""Pairing the memory of two launches, mostly by argument offset, and sorting it into inputs and outputs.

No recording says what a kernel read. So an output is what either side changed, and an input is a tensor of known extent
that neither changed. Any other difference before the launch may or may not have mattered, and is kept as a doubt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.elements import Bits, ElementType, channel_bits
from rrlab.comparison.pair import Chunk, MemoryRange, Pair, Side, Target, chunks, differs, image_layout, type_text
from rrlab.comparison.pairing import bytes_held
from rrlab.comparison.spans import Mask, Spans
from rrlab.errors import Error
from rrlab.model.launch import why_partial
from rrlab.model.regions import Region
from rrlab.model.result import Loss, losses_of
from rrlab.numerics.formats import U8

_MOST_OFFSETS_LISTED = 8


class Bounds(Enum):
    """How much of some memory belongs to the launch."""

    KNOWN = auto()  # all of it: a region, an image, or an allocation with one pointer to its start
    OPEN = auto()  # an unknown part: an arena from one pointer to the next, or what no argument points to
    FOREIGN = auto()  # none, unless the launch writes there


class Tensor(NamedTuple):
    pair: Pair  # as it is after the launch; its place is that on the expected side
    bounds: Bounds


@dataclass
class Roles:
    inputs: list[Pair] = field(default_factory=list)
    outputs: list[Pair] = field(default_factory=list)
    leftovers: list[Pair] = field(default_factory=list)  # elements of known outputs that differ, and neither changed
    settings: list[str] = field(default_factory=list)  # arguments and samplers that differ
    doubts: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # possible outputs that cannot be compared
    omissions: dict[str, int] = field(default_factory=dict)  # where memory of open extent first differed, by name


def find_roles(expected: Result, actual: Result) -> Roles:
    roles = Roles(settings=_differing_settings(expected.launch, actual.launch))
    for tensor in [*_buffers(expected, actual, roles), *_images(expected, actual, roles)]:
        _assign(tensor, roles)
    if places := ", ".join(f"{name} + {first:,}" for name, first in roles.omissions.items()):
        roles.doubts.append(f"Memory differed before the launch from {places}, which the kernel may read.")
    return roles


def _assign(tensor: Tensor, roles: Roles) -> None:
    pair, bounds = tensor
    if pair.expected.start is None or pair.actual.start is None:
        roles.outputs.append(pair)
        if differs(pair):
            roles.doubts.append(f"What {pair.name} held before the launch is unknown.")
        return
    before = replace(pair, expected=Side(pair.expected.start), actual=Side(pair.actual.start))
    changed = _changed_range(pair)
    if bounds is Bounds.KNOWN and not changed:
        roles.inputs.append(before)
        return

    output = pair if bounds is Bounds.KNOWN else replace(pair, scope=_inside(pair.scope, changed))
    if (first := _first_difference(before)) is not None:
        untouched = _differing_and_unchanged(output)
        output = replace(output, scope=output.scope.without(untouched))
        if bounds is Bounds.KNOWN:
            roles.doubts.append(f"{pair.name!r} differed before it was written, which matters if the kernel reads it.")
            if untouched.size:
                roles.leftovers.append(replace(before, scope=untouched))
        elif bounds is Bounds.OPEN:
            roles.omissions[pair.name] = first
    if changed:
        roles.outputs.append(output)


def _changed(chunk: Chunk) -> Mask:
    """The compared elements that either side changed."""
    mask = np.zeros(len(chunk), bool)
    for side in (chunk.pair.expected, chunk.pair.actual):
        assert side.start is not None
        mask |= chunk.of(side.bits) != chunk.of(side.start)
    return mask if chunk.compared is None else mask & chunk.compared


def _changed_range(pair: Pair) -> range:
    """From the first element that either side changed to the last."""
    ends = [
        (chunk.low + int(mask.argmax()), chunk.high - int(mask[::-1].argmax()))
        for chunk in chunks(pair)
        if (mask := _changed(chunk)).any()
    ]
    return range(ends[0][0], ends[-1][1]) if ends else range(0)


def _inside(spans: Spans, part: range) -> Spans:
    return spans.within(part.start, part.stop).shifted(part.start) if part else Spans.of()


def _first_difference(pair: Pair) -> int | None:
    found = (chunk.low + int(mask.argmax()) for chunk in chunks(pair) if (mask := chunk.differing()) is not None)
    return next(found, None)


def _differing_and_unchanged(pair: Pair) -> Spans:
    return Spans.union(
        Spans.of_mask(mask & ~_changed(chunk)).shifted(chunk.low)
        for chunk in chunks(pair)
        if (mask := chunk.differing()) is not None
    )


def _differing_settings(expected: Launch, actual: Launch) -> list[str]:
    settings = [
        f"The sampler of texture {offset} differs."
        for offset, image in expected.images.items()
        if image.sampler and offset in actual.images and actual.images[offset].sampler not in (None, image.sampler)
    ]
    if len(expected.args) != len(actual.args):
        sizes = f"The arguments have {len(expected.args)} bytes on one side and {len(actual.args)} on the other."
        return [*settings, sizes]
    # Addresses and handles change from run to run.
    addresses = set.intersection(*({*each.pointers, *each.lost_pointers, *each.images} for each in (expected, actual)))
    differing = np.frombuffer(expected.args, np.uint8) != np.frombuffer(actual.args, np.uint8)
    for offset in addresses:
        differing[offset : offset + 8] = False
    if words := sorted({int(offset) // 4 * 4 for offset in np.flatnonzero(differing)}):
        listed = ", ".join(map(str, words[:_MOST_OFFSETS_LISTED]))
        if len(words) > _MOST_OFFSETS_LISTED:
            listed += " and more"
        settings.append(f"The arguments differ at {'offset' if len(words) == 1 else 'offsets'} {listed}.")
    return settings


def _buffers(expected: Result, actual: Result, roles: Roles) -> Iterator[Tensor]:
    """The regions, the other bytes at each pointer, and the rest. What cannot be paired is a gap of `roles`."""
    memories = _Memory(expected), _Memory(actual)
    offsets = sorted({offset for each in memories for offset in (*each.launch.pointers, *each.launch.lost_pointers)})
    for offset in offsets:
        if problem := next(filter(None, (memory.problem(offset) for memory in memories)), None):
            roles.gaps.append(f"Argument {offset} cannot be compared. {problem}")
    usable = [offset for offset in offsets if all(memory.has(offset) for memory in memories)]
    regions = _common_regions(expected.launch, actual.launch, usable)
    yield from (_region(memories, region) for region in regions)
    for offset in usable:
        yield from _other_bytes(memories, offset, any(region.argument == offset for region in regions))
    yield from _without_arguments(memories)
    roles.gaps += [
        f"The {role} side changed bytes of alloc {allocation} that have no counterpart on the other."
        for role, memory in zip(("expected", "actual"), memories, strict=True)
        for allocation in memory.changed_and_unclaimed()
    ]
    roles.gaps += [problem for memory in memories for problem in memory.lost_variables()]
    reached = (each.allocations[key] for each in (expected.launch, actual.launch) for key, _ in each.pointers.values())
    roles.gaps += dict.fromkeys(why_partial(allocation) for allocation in reached if allocation.is_part)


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

    def without_arguments(self) -> dict[tuple[str | int, int], MemoryRange]:
        """The allocations that no argument points to, by their variable or else their address, and their size."""
        reached = {pointer.allocation for pointer in self.launch.pointers.values()}
        others = (self.launch.allocations[key] for key in self._claimed if key not in reached)
        return {(each.variable or each.base, each.size): self._whole(each.id) for each in others}

    def _whole(self, key: int) -> MemoryRange:
        return MemoryRange(Target("alloc", key), 0, self.launch.allocations[key].size, 1)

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

    def place(self, offset: int, start: int, stop: int, element_size: int = 1) -> MemoryRange:
        """Bytes that are counted from where an argument points."""
        allocation, delta = self.launch.pointers[offset]
        return MemoryRange(Target("alloc", allocation), delta + start, delta + stop, element_size)

    def side(self, place: MemoryRange) -> Side:
        key = place.target.key
        return Side(place.cut(self._after(key)), None, lambda: place.cut(self._before(key)))

    def unclaimed(self, place: MemoryRange) -> Spans:
        return Spans.of(0, place.stop - place.start).without(place.elements(self._claimed[place.target.key]))

    def claim(self, place: MemoryRange, spans: Spans) -> None:
        """`spans` are bytes, counted from the start of the place."""
        key = place.target.key
        self._claimed[key] = Spans.union([self._claimed[key], spans.shifted(place.start)])

    def changed_and_unclaimed(self) -> Iterator[int]:
        for key in self._claimed:
            place = self._whole(key)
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
        places.append(
            MemoryRange(Target("alloc", placement.allocation), placement.start, placement.stop, region.format.size)
        )
        memory.claim(places[-1], held)
    expected, actual = map(_Memory.side, memories, places)
    scope = held.in_units(region.format.size)
    return Tensor(Pair(region, ElementType.plain(region.format), places[0], expected, actual, scope), Bounds.KNOWN)


def _other_bytes(memories: _Memories, offset: int, has_regions: bool) -> Iterator[Tensor]:
    """What both sides have around a pointer, and no region or earlier argument has taken."""
    rooms = [memory.room(offset) for memory in memories]
    above, below = map(min, *rooms)
    if rooms[0] == rooms[1] and all(memory.is_whole_allocation(offset) for memory in memories):
        bounds = Bounds.OPEN if has_regions else Bounds.KNOWN
    else:
        bounds = Bounds.FOREIGN if has_regions else Bounds.OPEN
    parts = (f"argument {offset}", 0, above, bounds), (f"below argument {offset}", -below, 0, Bounds.FOREIGN)
    for name, start, stop, kind in parts:
        yield from _unclaimed(memories, name, [memory.place(offset, start, stop) for memory in memories], kind)


def _without_arguments(memories: _Memories) -> Iterator[Tensor]:
    """The module's variables, and what stored addresses lead to. Nothing says whether this kernel reads them."""
    expected, actual = (memory.without_arguments() for memory in memories)
    for identity, place in expected.items():
        if identity in actual:
            yield from _unclaimed(memories, str(place.target), [place, actual[identity]], Bounds.OPEN)


def _unclaimed(memories: _Memories, name: str, places: Sequence[MemoryRange], bounds: Bounds) -> Iterator[Tensor]:
    """Claims what is left of a place on each side, and gives it as one tensor, if anything is."""
    # A byte that only one side has claimed still counts, as a pointer may alias another in one run alone.
    free = [memory.unclaimed(place) for memory, place in zip(memories, places, strict=True)]
    scope = free[0].intersection(free[1]) if bounds is Bounds.FOREIGN else Spans.union(free)
    if scope.size:
        for memory, place in zip(memories, places, strict=True):
            memory.claim(place, scope)
        expected, actual = map(_Memory.side, memories, places)
        yield Tensor(Pair(_bytes_named(name, places[0]), None, places[0], expected, actual, scope), bounds)


def _bytes_named(name: str, place: MemoryRange) -> Region:
    return Region(name, 0, U8, place.stop - place.start, ["byte"])


def _images(expected: Result, actual: Result, roles: Roles) -> Iterator[Tensor]:
    images = expected.launch.images, actual.launch.images
    seen = set()
    for offset in sorted({*images[0], *images[1]}):
        bound = [each[offset] for each in images if offset in each]
        name = f"{bound[0].kind or 'image'} {offset}"
        is_input = all(image.kind == "texture" for image in bound)
        if is_input and (len(bound) < 2 or any(image.problem for image in bound)):
            losses = [loss for image in bound if (loss := Loss.of(image.contents))]
            is_damaged = any(loss.is_damage for loss in losses)
            (roles.gaps if is_damaged else roles.doubts).append(_unrecorded(name, losses if is_damaged else []))
        elif not is_input and (offset not in expected.surfaces or offset not in actual.surfaces):
            losses = [loss for side in (expected, actual) if (loss := losses_of(side.surfaces).get(offset))]
            roles.gaps.append(_unrecorded(name, losses))
        elif bound[0].texels != bound[1].texels:
            raise Error(f"The size or the format of {name} differs.")
        elif (identity := (is_input, bound[0].id, bound[1].id)) not in seen:
            seen.add(identity)
            layout, element, place = image_layout(name, offset, bound[0].known_texels())
            sides = _image_side(expected, offset), _image_side(actual, offset)
            pair = Pair(layout, element, None if is_input else place, *sides, Spans.of(0, len(sides[0].bits)))
            yield Tensor(pair, Bounds.KNOWN)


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
