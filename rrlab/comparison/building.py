"""From the arguments of `compare` to a Comparison."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rrlab.capture.launch import Result
from rrlab.comparison.arrays import Array, Role, line_up_arrays, substitute
from rrlab.comparison.blocks import Blocks
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.coverage import Coverage, is_partial, targets_of, written_by
from rrlab.comparison.ignore import Ignored, IgnoreLike
from rrlab.comparison.layouts import choose_regions
from rrlab.comparison.pairing import Lineup, line_up
from rrlab.comparison.partition import Partition
from rrlab.comparison.summaries import Parties
from rrlab.comparison.tally import tally_pair
from rrlab.comparison.tiles import Tiles
from rrlab.comparison.tolerance import Tolerance
from rrlab.comparison.windows import any_stored, differs
from rrlab.errors import Error
from rrlab.model.arguments import as_array, is_array
from rrlab.model.images import IMAGE_DIMS
from rrlab.model.regions import Region
from rrlab.numerics.profiles import PROFILES

Comparable: TypeAlias = Result | ArrayLike | Mapping[str, ArrayLike]
_Checked: TypeAlias = Result | Array | dict[str, Array]

_MOST_BLOCKS = 1 << 24  # figures take up to 160 bytes a block


class Ownership(NamedTuple):
    """Results that know which block wrote what, and where they come from or why there are none."""

    results: tuple[Result, ...]
    source: str


Borrow: TypeAlias = Callable[[Sequence[Result], bool], Ownership]


def build_comparison(
    expected: Comparable,
    actual: Comparable,
    tolerance: Tolerance,
    ignore: IgnoreLike,
    regions: Sequence[Region],
    borrow: Borrow,
) -> Comparison:
    """`borrow` is asked only when no side lists its writes. It is told whether the answer is worth any work."""
    orders = _dimension_orders(expected, actual, regions)
    sides: dict[Role, _Checked] = {
        "expected": _checked(expected, "expected", orders),
        "actual": _checked(actual, "actual", orders),
    }
    results = {role: side for role, side in sides.items() if isinstance(side, Result)}
    known = tuple(results.values())

    @cache
    def ownership(is_needed: bool) -> Ownership:
        if not known:
            return Ownership((), "arrays have no blocks")
        listing = {role: result for role, result in results.items() if result.writes is not None}
        if not listing:
            return borrow(known, is_needed)
        return Ownership(tuple(listing.values()), f"from the writes of the {' and the '.join(listing)} side")

    has_partial_side = any(map(is_partial, known))
    coverage = Coverage(known, ownership(has_partial_side).results)
    lineup = _line_up(sides, ignore, regions, coverage, lambda: ownership(True).results)
    if lineup.pairs and not any_stored(lineup.pairs):
        lineup = _of_inputs_alone(lineup, known, is_whole=len(known) == 2 and not ignore)
    parties = Parties(known[0].launch.kernel if known else None, *map(_described, sides.values()))
    return compare_lineup(parties, lineup, known, tolerance, lambda differ: ownership(has_partial_side or differ))


def compare_lineup(
    parties: Parties,
    lineup: Lineup,
    sides: tuple[Result, ...],
    tolerance: Tolerance,
    ownership: Callable[[bool], Ownership],
) -> Comparison:
    """`ownership` is told whether anything differs."""
    unequal = [pair for pair in lineup.pairs if differs(pair)]
    partition = _partition(lineup, sides, ownership(bool(unequal)))
    notes = [*lineup.notes, *(note for result in sides for note in result.notes)]
    if unequal:
        notes += _profile_advice(sides)
    tallies = {pair: tally_pair(pair, partition, tolerance) if pair in unequal else None for pair in lineup.pairs}
    return Comparison(parties, replace(lineup, notes=list(dict.fromkeys(notes))), partition, tolerance, tallies)


def _of_inputs_alone(lineup: Lineup, sides: Sequence[Result], *, is_whole: bool) -> Lineup:
    """Equal inputs say nothing of a kernel, unless it is known to write nothing and all its memory was compared."""
    lists = [written_by(side, target) for side in sides if side.writes is not None for target in targets_of(side)]
    if is_whole and lists and not any(written and written.size for written in lists):
        return replace(lineup, notes=[*lineup.notes, "The kernel writes no memory in this launch."])
    return replace(lineup, gaps=(*lineup.gaps, "only inputs were compared, which neither side changed"))


def _dimension_orders(expected: Comparable, actual: Comparable, given: Sequence[Region]) -> list[Sequence[str]]:
    """What a labelled array may have to be transposed to."""
    launches = [side.launch for side in (expected, actual) if isinstance(side, Result)]
    if not launches:
        return [getattr(expected, "dims", ())]
    regions = [*given, *(region for launch in launches for region in launch.regions.values())]
    return [*(region.dims for region in regions), *[IMAGE_DIMS] * bool(launches[0].images)]


def _checked(side: Comparable, role: Role, orders: Sequence[Sequence[str]]) -> _Checked:
    if isinstance(side, Result):
        return side
    if isinstance(side, Mapping):
        return {name: _as_array(values, f"{role}[{name!r}]", orders) for name, values in side.items()}
    return _as_array(side, role, orders)


def _as_array(values: object, what: str, orders: Sequence[Sequence[str]]) -> Array:
    if not (is_array(values) or isinstance(values, np.generic | list | tuple | memoryview)):
        raise Error(
            f"{what} must be a Result or a NumPy array, not {type(values).__name__}. "
            "Results come from launch.recorded, rrlab.replay and rrlab.load_result, and captures from open_capture."
        )
    return np.atleast_1d(as_array(values, what, orders))


def _line_up(
    sides: Mapping[Role, _Checked],
    ignore: IgnoreLike,
    regions: Sequence[Region],
    coverage: Coverage,
    find_owners: Callable[[], Sequence[Result]],
) -> Lineup:
    if not (results := coverage.sides):
        expected, actual = sides.values()
        if ignore or regions or not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
            raise Error("Named arrays, ignore= and regions= refer to a launch, so one side must be a Result.")
        return line_up_arrays(expected, actual)
    launch = results[0].launch
    placements = choose_regions([result.launch for result in results], regions)
    lineup = line_up(results[0], results[-1], placements, Ignored.parse(ignore, launch), coverage, find_owners)
    for role, side in sides.items():
        if not isinstance(side, Result):
            return _with_arrays(lineup, results[0], side, role)
    return lineup


def _with_arrays(mirrored: Lineup, result: Result, arrays: Array | dict[str, Array], role: Role) -> Lineup:
    """Only what has an array is compared, so the Result's gaps count only when an array finds no place."""
    try:
        return substitute(mirrored, result.launch, arrays, role)
    except Error as error:
        if not mirrored.gaps:
            raise
        return Lineup([], [str(error)], mirrored.gaps)


def _partition(lineup: Lineup, sides: tuple[Result, ...], ownership: Ownership) -> Partition:
    if not ownership.results:
        return Tiles(lineup.pairs, f"not blocks, since {ownership.source}")
    if math.prod(ownership.results[0].launch.grid) > _MOST_BLOCKS:
        return Tiles(lineup.pairs, f"not blocks, since the grid has more than {_MOST_BLOCKS:,}")
    return Blocks(Coverage(sides, ownership.results), ownership.source)


def _described(side: _Checked) -> str:
    if not isinstance(side, Result):
        return "arrays" if isinstance(side, dict) else f"array of {side.dtype}"
    settings = [f"numerics={side.numerics}"] * bool(side.numerics) + ["fuse=True"] * bool(side.fuse)
    return f"{side.origin} ({', '.join(settings)})" if settings else side.origin


def _profile_advice(results: Sequence[Result]) -> list[str]:
    used = list(dict.fromkeys(result.numerics for result in results if result.numerics))
    if len(used) > 1:
        return [f"The sides were computed under different numerics profiles, {' and '.join(used)}."]
    if not used or (len(results) == 2 and all(result.numerics for result in results)):
        return []
    others = ", ".join(f'"{name}" ({each.description})' for name, each in PROFILES.items() if name != used[0])
    return [
        f"One side was computed under {used[0]}. Other arithmetic may explain this: rrlab.find_numerics(launch) tries "
        f"fuse= both ways, and numerics={others}."
    ]
