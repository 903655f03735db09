"""Lining up two Results: one Pair for each region, each surface, and the rest of each allocation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rrlab.capture.regions import Placement, Region
from rrlab.capture.result import Result
from rrlab.comparison.coverage import Coverage, targets_of, written_by
from rrlab.comparison.elements import ElementType
from rrlab.comparison.ignore import Ignored
from rrlab.comparison.layouts import bytes_held, overlap_notes
from rrlab.comparison.pair import Pair, Place, Side, Target, type_text
from rrlab.comparison.spans import Spans
from rrlab.comparison.texels import channel_bits, image_layout
from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.numerics.formats import U8


@dataclass(frozen=True)
class Lineup:
    """What there is to compare, and what is left out."""

    pairs: list[Pair]
    notes: list[str] = field(default_factory=list)
    lacking: tuple[str, ...] = ()  # outputs that the expected side changed and the actual side does not have

    @property
    def is_conclusive(self) -> bool:
        return bool(self.pairs) and not self.lacking


def line_up(
    expected: Result, actual: Result, regions: Sequence[Placement], ignored: Ignored, coverage: Coverage
) -> Lineup:
    in_expected, in_actual = targets_of(expected), targets_of(actual)
    only_expected = [target for target in in_expected if target not in in_actual]
    only_actual = [target for target in in_actual if target not in in_expected]
    notes = [
        *coverage.notes,
        *(f"The actual side lacks {target}, so it is left out." for target in only_expected),
        *(f"The expected side lacks {target}, so it is left out." for target in only_actual),
        *ignored.notes,
        *overlap_notes(regions),
    ]
    shared = [target for target in in_expected if target in in_actual]
    pairs: list[Pair] = []
    for target in shared:
        whole = _whole(expected, actual, target)
        if coverage.ran is not None:
            whole = _narrowed(whole, coverage.writes(target))
        if target.kind == "alloc":
            pairs += _divide(whole, [each for each in regions if each.allocation == target.key], ignored)
        else:
            pairs.append(_surface(whole, target, ignored, coverage, notes))

    lacking = tuple(str(target) for target in only_expected if _is_output(expected, target))
    if (lacking or any(_is_output(actual, target) for target in only_actual)) and not any(
        _is_output(side, target) for side in (expected, actual) for target in shared
    ):
        return Lineup([], [*notes, "What remains is only input, which neither side changed."], lacking)
    names = [pair.name for pair in pairs]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise Error(f"A region cannot be named {clashes[0]!r}, which is the name of other memory.")
    return Lineup([pair for pair in pairs if pair.size], notes, lacking)


def _whole(expected: Result, actual: Result, target: Target) -> Pair:
    """An allocation as bytes, or a surface as channels."""
    layout, element, place = _describe(expected, target)
    other_layout, other_element, _ = _describe(actual, target)
    if (layout, element) != (other_layout, other_element):
        raise Error(
            f"The results are not of the same launch: {target} is {type_text(layout, element)} on the expected side, "
            f"and {type_text(other_layout, other_element)} on the actual side."
        )
    sides = _side(expected, place), _side(actual, place)
    return Pair(layout, element, place, *sides, Spans.of(0, len(sides[0].bits)))


def _describe(result: Result, target: Target) -> tuple[Region, ElementType | None, Place]:
    if target.kind == "alloc":
        size = result.launch.allocations[target.key].size
        return Region(str(target), 0, U8, size, ["byte"]), None, Place(target, 0, size, 1)
    return image_layout(str(target), target.key, result.launch.images[target.key]._known_texels())


def _side(result: Result, place: Place) -> Side:
    launch, key = result.launch, place.target.key
    written = written_by(result, place.target)
    if place.target.kind == "alloc":
        allocation = launch.allocations[key]
        return Side(result.buffers[key], written, lambda: None if allocation.problem else allocation.read())
    image, texels = launch.images[key], launch.images[key]._known_texels()
    return Side(
        channel_bits(result.surfaces[key], texels),
        written and place.elements(written),
        lambda: channel_bits(image.read(), texels) if image.is_known else None,
    )


def _is_output(result: Result, target: Target) -> bool:
    return _side(result, _describe(result, target)[2]).may_have_stored()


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
