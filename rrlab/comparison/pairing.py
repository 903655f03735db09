"""Pairing two Results: one Pair for each region, each surface, and the rest of each allocation.

What is left out, because of `ignore=`, a partial run or a loss, is noted.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.elements import ElementType, channel_bits, channel_count
from rrlab.comparison.pair import MemoryRange, Pair, Side, Target, image_layout, type_text
from rrlab.comparison.spans import Indices, Mask, Spans
from rrlab.display import count_text
from rrlab.errors import CaptureError, Error
from rrlab.model.regions import Placement, Region
from rrlab.model.result import Loss, losses_of
from rrlab.numerics.formats import U8
from rrlab.options import as_list

Item: TypeAlias = str | tuple[int, int | range]
IgnoreLike: TypeAlias = Item | Iterable[Item]
# Results of the original's code that list their writes. It may replay, so it is called only to settle a doubt.
FindOwners: TypeAlias = Callable[[], Sequence[Result]]

_WHAT_DIVIDES_WORK = ("kernel", "grid", "block", "defaults.ptx", "code")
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
        return cls(tuple(_ignored_part(item, launch) for item in ignored_items(ignore)))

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

    def elements(self, place: MemoryRange, name: str) -> Spans:
        """The ignored elements of an allocation. Part of an element has no value, so it cannot be compared."""
        parts = [Spans.of(part.start, part.stop) for target, part in self.parts if target == place.target]
        spans = Spans.union(parts).within(place.start, place.stop)
        if ((spans.start | spans.stop) % place.element_size).any():
            raise Error(
                f"ignore= cuts an element of {name!r} in two: its elements have {place.element_size} bytes, "
                f"and start at {place}."
            )
        return spans.in_units(place.element_size)


def ignored_items(ignore: IgnoreLike) -> list[Item]:
    """A tuple with a number in it is one item, and any other is several."""
    is_one = isinstance(ignore, tuple) and any(isinstance(each, int | np.integer) for each in ignore)
    return as_list([ignore] if is_one else ignore)


def _ignored_part(item: object, launch: Launch) -> tuple[Target, range]:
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


def is_partial(result: Result) -> bool:
    return result.blocks is not None and len(np.unique(result.blocks)) < math.prod(result.launch.grid)


def targets_of(result: Result, *, with_lost: bool = False) -> list[Target]:
    """Its allocations and surfaces. A surface that is bound to several arguments counts once."""
    images = result.launch.images
    keys, offsets = sorted(result.buffers), sorted(result.surfaces)
    if with_lost:
        keys += losses_of(result.buffers)
        offsets += losses_of(result.surfaces)
    surfaces = {images[offset].id: offset for offset in reversed(offsets)}
    return [*(Target("alloc", key) for key in keys), *(Target("surface", key) for key in sorted(surfaces.values()))]


def _aliases(result: Result, target: Target) -> list[Target]:
    """Every name of the target's memory."""
    if target.kind == "alloc":
        return [target]
    images = result.launch.images
    return [Target("surface", offset) for offset, image in images.items() if image.id == images[target.key].id]


def is_of_port(result: Result) -> bool:
    return result.launch.original is not None


def share_blocks(first: Launch, second: Launch) -> bool:
    """Whether a block's number means the same in both. Even on the original's grid, a port may divide the work anew."""
    if first.original is None or second.original is None:
        return first.original is second.original
    return all(attrgetter(name)(first) == attrgetter(name)(second) for name in _WHAT_DIVIDES_WORK)


@dataclass(frozen=True)
class Coverage:
    """What the sides ran and wrote. Blocks are those of the first owner."""

    sides: tuple[Result, ...]
    owners: tuple[Result, ...]  # whatever knows which block wrote what: the sides, or else a Result to borrow from

    def __post_init__(self) -> None:
        partial = [side for side in self.sides if is_partial(side)]
        grids = {(result.launch.original or result.launch).grid for result in (*self.owners, *partial)}
        if len(grids) > 1:
            raise Error(f"The results come from different grids, {' and '.join(map(str, sorted(grids)))}.")
        if any(side.writes is None and not self._is_numbered(side) for side in partial):
            raise Error(
                "One side ran only some blocks, and nothing says what those blocks write. "
                "Pass a replay of them as owners=."
            )

    @property
    def numbered(self) -> list[Result]:
        """The owners whose blocks are the comparison's."""
        return [owner for owner in self.owners if self._is_numbered(owner)]

    @cached_property
    def ran(self) -> Indices | None:
        """The blocks that both sides ran, or None for the whole grid."""
        sides = [side for side in self.sides if is_partial(side) and self._is_numbered(side)]
        lists = [side.blocks for side in sides if side.blocks is not None]
        return np.intersect1d(lists[0], lists[-1]) if lists else None

    @property
    def notes(self) -> list[str]:
        if self.ran is None:
            return []
        share = f"{len(self.ran):,} of {math.prod(self.owners[0].launch.grid):,} blocks"
        notes = [f"Partial run: only what {share} wrote is compared."]
        if self._other_partial_sides:
            notes.append("The other side ran only some of its own blocks, and what they did not write is left out too.")
        return notes

    def writes(self, target: Target, *window: int) -> list[Spans]:
        """For each numbered owner, what `Target.owned` gives, of the blocks which both sides ran."""
        parts = [
            reduce(Spans.overlaid_on, (each.owned(owner.writes, *window) for each in _aliases(owner, target)))
            for owner in self.numbered
            if owner.writes is not None
        ]
        return parts if self.ran is None else [part.where(np.isin(part.owner, self.ran)) for part in parts]

    def scope(self, target: Target) -> Spans:
        """The bytes that a partial run leaves to compare."""
        scope = Spans.union(self.writes(target))
        for side in self._other_partial_sides:
            scope = scope.intersection(written_by(side, target) or Spans.of())
        return scope

    @property
    def _other_partial_sides(self) -> list[Result]:
        return [side for side in self.sides if is_partial(side) and not self._is_numbered(side)]

    def _is_numbered(self, result: Result) -> bool:
        return bool(self.owners) and share_blocks(self.owners[0].launch, result.launch)


def written_by(result: Result, target: Target) -> Spans | None:
    """The bytes that were written, if the Result knows."""
    if result.writes is None:
        return None
    return reduce(Spans.overlaid_on, (each.written(result.writes) for each in _aliases(result, target)))


def choose_regions(launches: Iterable[Launch], given: Sequence[Region]) -> list[Placement]:
    """The given regions, and then those of the launches. One that is given displaces any with its name or its bytes."""
    first, *others = launches
    explicit = {region.name: region.place(first) for region in given}
    if len(explicit) < len(given):
        raise Error("Two of the regions have the same name.")
    chosen = dict(explicit)
    for launch in dict.fromkeys([first, *others]):
        settled = list(chosen.values())
        for name, region in launch.regions.items():
            placement = region.place(launch)
            if name not in chosen and not any(share_bytes(placement, each) for each in settled):
                chosen[name] = placement
    return list(chosen.values())


def overlap_notes(placements: Sequence[Placement]) -> list[str]:
    return [
        f"Regions {first.region.name!r} and {second.region.name!r} share bytes, which count in both."
        for first, second in combinations(placements, 2)
        if share_bytes(first, second)
    ]


def share_bytes(first: Placement, second: Placement) -> bool:
    if first.allocation != second.allocation or first.stop <= second.start or second.stop <= first.start:
        return False
    mine = bytes_held(first)
    return mine.without(bytes_held(second)).size < mine.size


def bytes_held(placement: Placement) -> Spans:
    """All of its extent, unless its strides leave gaps."""
    region = placement.region
    if region.strides is None or placement.start == placement.stop:
        return Spans.of(placement.start, placement.stop)
    starts, run = np.zeros(1, np.int64), 1
    for stride, length in sorted(zip(region.strides, region.shape, strict=True)):
        if len(starts) == 1 and stride == run:
            run *= length
        else:
            starts = np.add.outer(np.arange(length) * stride, starts).ravel()
    size = region.format.size
    return Spans.of(placement.start + starts * size, placement.start + (starts + run) * size)


@dataclass(frozen=True)
class Pairing:
    """What there is to compare, and what is left out."""

    pairs: list[Pair]
    notes: list[str] = field(default_factory=list)
    gaps: tuple[str, ...] = ()  # why equal pairs would not prove the two sides equal, each as a clause
    find_causes: Callable[[], list[str]] = list  # gives notes on a failure, which take too long to make unasked


def pair_results(
    expected: Result,
    actual: Result,
    regions: Sequence[Placement],
    ignored: Ignored,
    coverage: Coverage,
    find_owners: FindOwners,
) -> Pairing:
    notes = [*coverage.notes, *ignored.notes, *overlap_notes(regions)]
    pairs: list[Pair] = []
    gaps: list[str] = []
    for target in sorted({each for side in (expected, actual) for each in targets_of(side, with_lost=True)}):
        first, second = _read(expected, target), _read(actual, target)
        if not (isinstance(first, Side) and isinstance(second, Side)):
            lacking = {
                role: side for role, side in (("expected", first), ("actual", second)) if not isinstance(side, Side)
            }
            if _is_a_ports_own(target, expected.launch, actual.launch):
                notes.append(f"Only the port has {target}, so it is not compared.")
                continue
            notes += [f"The {role} side lacks {target}, so it is left out." for role in lacking]
            if not ignored.covers(target, expected.launch) and _matters(target, first, second, coverage, find_owners):
                gaps += _gaps(target, lacking)
            continue
        whole = _whole(expected, actual, target, first, second)
        if coverage.ran is not None:
            whole = _narrowed(whole, [coverage.scope(target)])
        if target.kind == "alloc":
            pairs += _divide(whole, [each for each in regions if each.allocation == target.key], ignored)
        else:
            pairs.append(_surface(whole, target, ignored, coverage, find_owners, notes))

    gaps += _uncaptured(expected, actual, find_owners)
    names = [pair.name for pair in pairs]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise Error(f"A region cannot be named {clashes[0]!r}, which is the name of other memory.")
    return Pairing([pair for pair in pairs if pair.size], notes, tuple(gaps))


def _is_a_ports_own(target: Target, *launches: Launch) -> bool:
    """Such as a shader's scratch buffer, which the original knows nothing of."""

    def has(launch: Launch) -> bool:
        return target.key in (launch.allocations if target.kind == "alloc" else launch.images)

    return not all(map(has, launches)) and not any(has(each.original or each) for each in launches)


def _read(result: Result, target: Target) -> Side | Loss | None:
    """None when the Result was made without it."""
    arrays = result.buffers if target.kind == "alloc" else result.surfaces
    if target.key not in arrays:
        return losses_of(arrays).get(target.key)
    try:
        return _side(result, _describe(result, target)[2])
    except CaptureError as error:  # the file changed after it was opened
        return Loss(str(error), is_damage=True)


def _matters(
    target: Target,
    expected: Side | Loss | None,
    actual: Side | Loss | None,
    coverage: Coverage,
    find_owners: FindOwners,
) -> bool:
    """Whether memory that a side lacks stands in the way of a pass. Only what is known to be no output does not."""
    sides = expected, actual
    if any(isinstance(side, Loss) and side.is_damage for side in sides):
        return True
    if any(isinstance(side, Side) and side.may_have_stored() for side in sides):
        return True
    if not isinstance(expected, Loss):
        return False
    # That the actual side left it alone proves nothing by itself: its stores may be missing.
    owners = [owner for owner in find_owners() if coverage.ran is not None or not is_partial(owner)]
    return not owners or any((written := written_by(owner, target)) and written.size for owner in owners)


def _uncaptured(expected: Result, actual: Result, find_owners: FindOwners) -> list[str]:
    """Memory that neither side has, though the kernel may write it. A replay that did so would have stopped."""
    launch = expected.launch
    offsets = [*launch.lost_pointers, *(offset for offset, image in launch.images.items() if image.kind is None)]
    if not offsets or (expected.writes is not None and actual.writes is not None) or find_owners():
        return []
    return [f"the capture lacks the memory behind argument {offset}, which the kernel may write" for offset in offsets]


def _gaps(target: Target, lacking: Mapping[str, Loss | None]) -> list[str]:
    subjects = {f"the {role} side lacks": loss for role, loss in lacking.items()}
    if len(lacking) == 2 and lacking["expected"] == lacking["actual"]:  # as for a Result that is paired with itself
        subjects = {"nothing is known of": lacking["expected"]}
    return [
        f"{subject} {target}" + (f" ({loss.cause.removesuffix('.')})" if loss else "")
        for subject, loss in subjects.items()
    ]


def _whole(expected: Result, actual: Result, target: Target, first: Side, second: Side) -> Pair:
    """An allocation as bytes, or a surface as channels."""
    layout, element, place = _describe(expected, target)
    other_layout, other_element, _ = _describe(actual, target)
    if (layout, element) != (other_layout, other_element):
        raise Error(
            f"The results are not of the same launch: {target} is {type_text(layout, element)} on the expected side, "
            f"and {type_text(other_layout, other_element)} on the actual side."
        )
    return Pair(layout, element, place, first, second, Spans.of(0, len(first.bits)))


def _describe(result: Result, target: Target) -> tuple[Region, ElementType | None, MemoryRange]:
    if target.kind == "alloc":
        size = result.launch.allocations[target.key].size
        return Region(str(target), 0, U8, size, ["byte"]), None, MemoryRange(target, 0, size, 1)
    return image_layout(str(target), target.key, result.launch.images[target.key].known_texels())


def _side(result: Result, place: MemoryRange) -> Side:
    launch, key = result.launch, place.target.key
    written = written_by(result, place.target)
    if place.target.kind == "alloc":
        allocation = launch.allocations[key]
        return Side(result.buffers[key], written, lambda: None if allocation.problem else allocation.read())
    image, texels = launch.images[key], launch.images[key].known_texels()
    return Side(
        channel_bits(result.surfaces[key], texels),
        written and place.elements(written),
        lambda: channel_bits(image.read(), texels) if image.is_known else None,
    )


def _narrowed(pair: Pair, writes: Sequence[Spans]) -> Pair:
    assert pair.place
    return replace(pair, scope=pair.place.elements(Spans.union(writes)))


def _surface(
    whole: Pair, target: Target, ignored: Ignored, coverage: Coverage, find_owners: FindOwners, notes: list[str]
) -> Pair:
    pair = replace(whole, channels=ignored.channels_kept(target, whole.layout.shape[-1]))
    if coverage.ran is not None or all(side.launch.images[target.key].is_known for side in coverage.sides):
        return pair
    unknown = f"The contents of {target} before the launch are unknown"
    owners = [side for side in coverage.sides if side.writes is not None]
    if len(owners) == 1 and is_of_port(owners[0]):
        # The port's writes alone would leave out the very texels that it fails to write.
        originals = [each for each in find_owners() if not is_partial(each)]
        owners = [*owners, *originals] if originals else []
    if not owners:
        notes.append(f"{unknown}, so texels that the kernel does not write can differ for that reason alone.")
        return pair
    pair = _narrowed(pair, [written for owner in owners if (written := written_by(owner, target))])
    if unwritten := -((pair.scope.size - whole.scope.size) // whole.layout.shape[-1]):
        notes.append(f"{unknown}, so what no block wrote is left out: {count_text(unwritten, 'texel')}.")
    return pair


def _divide(whole: Pair, regions: Sequence[Placement], ignored: Ignored) -> Iterator[Pair]:
    """The regions of an allocation, and then its other bytes."""
    assert whole.place
    unwanted = Spans.of(0, whole.place.stop).without(whole.scope)
    held = [bytes_held(placement) for placement in regions]
    for placement, spans in zip(regions, held, strict=True):
        region = placement.region
        place = MemoryRange(whole.place.target, placement.start, placement.stop, region.format.size)
        scope = place.elements(spans.without(unwanted)).without(ignored.elements(place, region.name))
        expected, actual = (side.converted(place.cut, place.elements) for side in (whole.expected, whole.actual))
        yield Pair(region, ElementType.plain(region.format), place, expected, actual, scope)
    yield replace(whole, scope=whole.scope.without(Spans.union([*held, ignored.elements(whole.place, whole.name)])))
