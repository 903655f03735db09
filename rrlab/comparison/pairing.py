"""Lining up two Results: one Pair for each region, each surface, and the rest of each allocation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rrlab.capture.launch import Result
from rrlab.comparison.coverage import Coverage, is_partial, targets_of, written_by
from rrlab.comparison.elements import ElementType
from rrlab.comparison.ignore import Ignored
from rrlab.comparison.layouts import bytes_held, overlap_notes
from rrlab.comparison.pair import Pair, Place, Side, Target, type_text
from rrlab.comparison.spans import Spans
from rrlab.comparison.texels import channel_bits, image_layout
from rrlab.display import count_text
from rrlab.errors import CaptureError, Error
from rrlab.model.regions import Placement, Region
from rrlab.model.result import Loss, losses_of
from rrlab.numerics.formats import U8


@dataclass(frozen=True)
class Lineup:
    """What there is to compare, and what is left out."""

    pairs: list[Pair]
    notes: list[str] = field(default_factory=list)
    gaps: tuple[str, ...] = ()  # why equal pairs would not prove the two sides equal, each as a clause


def line_up(
    expected: Result,
    actual: Result,
    regions: Sequence[Placement],
    ignored: Ignored,
    coverage: Coverage,
    find_owners: Callable[[], Sequence[Result]],
) -> Lineup:
    """`find_owners` gives Results that list their writes. It may replay, so it is called only to settle a doubt."""
    notes = [*coverage.notes, *ignored.notes, *overlap_notes(regions)]
    pairs: list[Pair] = []
    gaps: list[str] = []
    for target in _targets(expected, actual):
        first, second = _read(expected, target), _read(actual, target)
        if not (isinstance(first, Side) and isinstance(second, Side)):
            lacking = {
                role: side for role, side in (("expected", first), ("actual", second)) if not isinstance(side, Side)
            }
            notes += [f"The {role} side lacks {target}, so it is left out." for role in lacking]
            if not ignored.covers(target, expected.launch) and _matters(target, first, second, coverage, find_owners):
                gaps += _gaps(target, lacking)
            continue
        whole = _whole(expected, actual, target, first, second)
        if coverage.ran is not None:
            whole = _narrowed(whole, coverage.writes(target))
        if target.kind == "alloc":
            pairs += _divide(whole, [each for each in regions if each.allocation == target.key], ignored)
        else:
            pairs.append(_surface(whole, target, ignored, coverage, notes))

    gaps += _uncaptured(expected, actual, find_owners)
    names = [pair.name for pair in pairs]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise Error(f"A region cannot be named {clashes[0]!r}, which is the name of other memory.")
    return Lineup([pair for pair in pairs if pair.size], notes, tuple(gaps))


def _targets(expected: Result, actual: Result) -> list[Target]:
    """What either side has, or has lost."""
    return sorted({target for side in (expected, actual) for target in targets_of(side, with_lost=True)})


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
    find_owners: Callable[[], Sequence[Result]],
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


def _uncaptured(expected: Result, actual: Result, find_owners: Callable[[], Sequence[Result]]) -> list[str]:
    """Memory that neither side has, though the kernel may write it. A replay that did so would have stopped."""
    launch = expected.launch
    offsets = [*launch.lost_pointers, *(offset for offset, image in launch.images.items() if image.kind is None)]
    if not offsets or expected.writes is not None or actual.writes is not None or find_owners():
        return []
    return [f"the capture lacks the memory behind argument {offset}, which the kernel may write" for offset in offsets]


def _gaps(target: Target, lacking: Mapping[str, Loss | None]) -> list[str]:
    subjects = {f"the {role} side lacks": loss for role, loss in lacking.items()}
    if len(lacking) == 2 and lacking["expected"] == lacking["actual"]:  # as for a Result that is lined up with itself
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


def _describe(result: Result, target: Target) -> tuple[Region, ElementType | None, Place]:
    if target.kind == "alloc":
        size = result.launch.allocations[target.key].size
        return Region(str(target), 0, U8, size, ["byte"]), None, Place(target, 0, size, 1)
    return image_layout(str(target), target.key, result.launch.images[target.key].known_texels())


def _side(result: Result, place: Place) -> Side:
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


def _surface(whole: Pair, target: Target, ignored: Ignored, coverage: Coverage, notes: list[str]) -> Pair:
    pair = replace(whole, channels=ignored.channels_kept(target, whole.layout.shape[-1]))
    if coverage.ran is not None or all(side.launch.images[target.key].is_known for side in coverage.sides):
        return pair
    unknown = f"The contents of {target} before the launch are unknown"
    if all(side.writes is None for side in coverage.sides):
        notes.append(f"{unknown}, so texels that the kernel does not write can differ for that reason alone.")
        return pair
    pair = _narrowed(pair, coverage.writes(target))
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
        place = Place(whole.place.target, placement.start, placement.stop, region.format.size)
        scope = place.elements(spans.without(unwanted)).without(ignored.elements(place, region.name))
        expected, actual = (side.converted(place.cut, place.elements) for side in (whole.expected, whole.actual))
        yield Pair(region, ElementType.plain(region.format), place, expected, actual, scope)
    yield replace(whole, scope=whole.scope.without(Spans.union([*held, ignored.elements(whole.place, whole.name)])))
