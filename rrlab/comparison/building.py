"""From the arguments of `compare` to a Comparison. Arrays are copied, as a Comparison reads them again when asked."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison, SideNames
from rrlab.comparison.elements import Bits, ElementType, Tolerance, bits_of
from rrlab.comparison.pair import Pair, Side, Target, any_stored, differs, type_text
from rrlab.comparison.pairing import (
    Coverage,
    FindOwners,
    Ignored,
    IgnoreLike,
    Pairing,
    choose_regions,
    is_of_port,
    is_partial,
    pair_results,
    share_blocks,
    targets_of,
    written_by,
)
from rrlab.comparison.partition import Blocks, Partition, Tiles
from rrlab.comparison.spans import Spans
from rrlab.comparison.tally import tally_pair
from rrlab.display import count_text, shape_text
from rrlab.errors import Error
from rrlab.model.arguments import are_bits, as_array, bits_note, is_array
from rrlab.model.images import IMAGE_DIMS
from rrlab.model.memory import Lookup
from rrlab.model.regions import Placement, Region
from rrlab.numerics.formats import F32, F64, Format, dtype_of, format_of
from rrlab.numerics.profiles import PROFILES

Array: TypeAlias = NDArray[Any]
Role: TypeAlias = Literal["expected", "actual"]
Comparable: TypeAlias = Result | ArrayLike | Mapping[str, ArrayLike]
_Checked: TypeAlias = Result | Array | dict[str, Array]

_MOST_BLOCKS = 1 << 24  # figures take up to 160 bytes a block


class Ownership(NamedTuple):
    """Results that know which block wrote what, and where they come from or why there are none."""

    results: tuple[Result, ...]
    source: str


Borrow: TypeAlias = Callable[[Sequence[Launch], bool], Ownership]


def build_comparison(
    expected: Comparable,
    actual: Comparable,
    tolerance: Tolerance,
    ignore: IgnoreLike,
    regions: Sequence[Region],
    borrow: Borrow,
) -> Comparison:
    """`borrow` is asked only when the sides' writes do not serve. It is told whether the answer is worth any work."""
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
        if listing := {role: result for role, result in results.items() if result.writes is not None}:
            return _listed_ownership(listing)
        return borrow([result.launch for result in sorted(known, key=_claim_to_blocks, reverse=True)], is_needed)

    @cache
    def original_owners() -> Sequence[Result]:
        """Only the original's code can tell that some memory is no output."""
        owners = ownership(True).results
        if any(map(is_of_port, (*known, *owners))) and all(map(is_of_port, owners)):
            owners = borrow([result.launch.original or result.launch for result in known], True).results
        return [owner for owner in owners if not is_of_port(owner)]

    has_partial_side = any(map(is_partial, known))
    coverage = Coverage(known, ownership(has_partial_side).results)
    pairing = _pair_sides(sides, ignore, regions, coverage, original_owners)
    if pairing.pairs and not any_stored(pairing.pairs):
        pairing = _of_inputs_alone(pairing, known, is_whole=len(known) == 2 and not ignore)
    names = SideNames(known[0].launch.kernel if known else None, *map(_described, sides.values()))
    return compare_pairing(names, pairing, known, tolerance, lambda differ: ownership(has_partial_side or differ))


def compare_pairing(
    names: SideNames,
    pairing: Pairing,
    sides: tuple[Result, ...],
    tolerance: Tolerance,
    ownership: Callable[[bool], Ownership],
) -> Comparison:
    """`ownership` is told whether anything differs."""
    unequal = [pair for pair in pairing.pairs if differs(pair)]
    partition = _partition(pairing, sides, ownership(bool(unequal)))
    notes = [*pairing.notes, *(note for result in sides for note in result.notes)]
    if unequal:
        notes += _profile_advice(sides)
    tallies = {pair: tally_pair(pair, partition, tolerance) if pair in unequal else None for pair in pairing.pairs}
    return Comparison(names, replace(pairing, notes=list(dict.fromkeys(notes))), partition, tolerance, tallies)


def _listed_ownership(listing: Mapping[Role, Result]) -> Ownership:
    roles, results = list(listing), tuple(listing.values())
    if not share_blocks(results[0].launch, results[-1].launch):
        roles = [max(reversed(roles), key=lambda role: _claim_to_blocks(listing[role]))]  # on a tie, the actual side
        results = results if roles == ["expected"] else results[::-1]
    source = f"from the writes of the {' and the '.join(roles)} side"
    if any(map(is_of_port, results)):
        source += f", on the grid of {code_text(results[0].launch)}"
    return Ownership(results, source)


def _claim_to_blocks(result: Result) -> tuple[bool, bool]:
    """A partial run decides what is compared. Otherwise the blocks to debug are a port's."""
    return is_partial(result), is_of_port(result)


def code_text(launch: Launch) -> str:
    return f"the {'port' if launch.original else 'original'} {launch.kernel} ({shape_text(launch.grid)})"


def _of_inputs_alone(pairing: Pairing, sides: Sequence[Result], *, is_whole: bool) -> Pairing:
    """Equal inputs say nothing of a kernel, unless it is known to write nothing and all its memory was compared."""
    lists = [written_by(side, target) for side in sides if side.writes is not None for target in targets_of(side)]
    if is_whole and lists and not any(written and written.size for written in lists):
        return replace(pairing, notes=[*pairing.notes, "The kernel writes no memory in this launch."])
    return replace(pairing, gaps=(*pairing.gaps, "only inputs were compared, which neither side changed"))


def _dimension_orders(expected: Comparable, actual: Comparable, given: Sequence[Region]) -> list[Sequence[str]]:
    """What a labelled array may have to be transposed to."""
    launches = [side.launch for side in (expected, actual) if isinstance(side, Result)]
    if not launches:
        return [getattr(expected, "dims", ())]
    regions = [*given, *(region for launch in launches for region in launch.regions.values())]
    orders: list[Sequence[str]] = [region.dims for region in regions]
    return [*orders, IMAGE_DIMS] if launches[0].images else orders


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


def _pair_sides(
    sides: Mapping[Role, _Checked],
    ignore: IgnoreLike,
    regions: Sequence[Region],
    coverage: Coverage,
    find_owners: FindOwners,
) -> Pairing:
    if not (results := coverage.sides):
        expected, actual = sides.values()
        if ignore or regions or not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
            raise Error("Named arrays, ignore= and regions= refer to a launch, so one side must be a Result.")
        return _pair_arrays(expected, actual)
    launch = results[0].launch
    placements = choose_regions([result.launch for result in results], regions)
    pairing = pair_results(results[0], results[-1], placements, Ignored.parse(ignore, launch), coverage, find_owners)
    for role, side in sides.items():
        if not isinstance(side, Result):
            return _with_arrays(pairing, results[0], side, role)
    return pairing


def _with_arrays(mirrored: Pairing, result: Result, arrays: Array | dict[str, Array], role: Role) -> Pairing:
    """Only what has an array is compared, so the Result's gaps count only when an array finds no place."""
    try:
        return _substitute(mirrored, result.launch, arrays, role)
    except Error as error:
        if not mirrored.gaps:
            raise
        return Pairing([], [str(error)], mirrored.gaps)


def _partition(pairing: Pairing, sides: tuple[Result, ...], ownership: Ownership) -> Partition:
    if not ownership.results:
        return Tiles(pairing.pairs, f"not blocks, since {ownership.source}")
    if math.prod(ownership.results[0].launch.grid) > _MOST_BLOCKS:
        return Tiles(pairing.pairs, f"not blocks, since the grid has more than {_MOST_BLOCKS:,}")
    return Blocks(Coverage(sides, ownership.results), ownership.source)


def _described(side: _Checked) -> str:
    if not isinstance(side, Result):
        return "arrays" if isinstance(side, dict) else f"array of {side.dtype}"
    origin = f"{side.origin} of the port {side.launch.kernel}" if is_of_port(side) else side.origin
    settings = [f"numerics={side.numerics}"] if side.numerics else []
    if side.fuse:
        settings.append("fuse=True")
    return f"{origin} ({', '.join(settings)})" if settings else origin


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


def _pair_arrays(expected: Array, actual: Array) -> Pairing:
    if expected.shape != actual.shape:
        raise Error(f"The arrays have different shapes: {expected.shape} and {actual.shape}.")
    layout = Region("array", 0, format_of(expected.dtype), expected.shape)
    side = Side(bits_of(expected.copy()))
    mirrored = Pair(layout, ElementType.plain(layout.format), None, side, side, Spans.of(0, expected.size))
    notes: list[str] = []
    pair = _with_values(mirrored, actual.copy(), "actual", notes)
    return Pairing([pair] if pair.size else [], notes)


def _substitute(mirrored: Pairing, launch: Launch, arrays: Array | Mapping[str, Array], role: Role) -> Pairing:
    """From a Result paired with itself, keep the outputs that the arrays stand for, and put those on one side."""
    slots = _slots(mirrored.pairs, launch)
    named = arrays if isinstance(arrays, Mapping) else {_only_fit(slots, arrays): arrays}
    pairs: list[Pair] = []
    notes = list(mirrored.notes)
    for name, array in named.items():
        slot = slots[name]
        if not slot.fits(array):
            raise Error(f"{name!r} is {slot}, but its array is {array.dtype} of shape {array.shape}.")
        array = array.copy()
        if slot.size is not None and _is_raw(array):
            notes += [note for pair in slot.pairs for note in _notes_on_bits(pair, array, role)]
            pairs += [_with_bits(pair, pair.place.cut(bits_of(array)), role) for pair in slot.pairs if pair.place]
        else:
            (pair,) = slot.pairs
            pairs.append(_with_values(pair if pair.element else _typed_as(pair, array), array, role, notes))
    names = [pair.name for pair in pairs]
    if len(set(names)) < len(names):
        raise Error("Give an array for an allocation or for its regions, not for both.")
    if others := [pair.name for pair in mirrored.pairs if pair.name not in names]:
        notes.append(f"Left out, for want of an array: {', '.join(others)}.")
    return Pairing(pairs, notes)


@dataclass(frozen=True)
class _Slot:
    """What an array can stand for: one region or surface, or a whole allocation of `size` bytes."""

    pairs: list[Pair]
    size: int | None = None

    def __str__(self) -> str:
        first = self.pairs[0]
        return type_text(first.layout, first.element) if self.size is None else count_text(self.size, "byte")

    def fits(self, array: Array) -> bool:
        if self.size is None:
            return array.shape == self.pairs[0].layout.shape
        return array.nbytes == self.size and (_is_raw(array) or not any(pair.element for pair in self.pairs))


def _slots(pairs: Sequence[Pair], launch: Launch) -> Mapping[str, _Slot]:
    slots = {pair.name: _Slot([pair]) for pair in pairs if pair.element}
    for key, allocation in launch.allocations.items():
        target = Target("alloc", key)
        if inside := [pair for pair in pairs if pair.place and pair.place.target == target]:
            slots[str(target)] = _Slot(inside, allocation.size)
    return Lookup("output to compare named", slots)


def _is_raw(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim == 1


def _only_fit(slots: Mapping[str, _Slot], array: Array) -> str:
    """The name of the one that has the array's shape. Of several, the one that the launch wrote."""
    fitting = {name: slot.pairs for name, slot in slots.items() if slot.fits(array)}
    written = {name: pairs for name, pairs in fitting.items() if any(pair.expected.may_have_stored() for pair in pairs)}
    best = written or fitting
    if len({tuple(pairs) for pairs in best.values()}) == 1:  # a region of bytes may fill its allocation
        return next(iter(best))
    listed = "; ".join(f"{name!r}, {slots[name]}" for name in best or slots) or "none"
    if best:
        raise Error(f"The array fits several outputs: {listed}. Name one, as in {{{next(iter(best))!r}: array}}.")
    raise Error(f"The array, {array.dtype} of shape {array.shape}, fits no output. The outputs are: {listed}.")


def _with_bits(pair: Pair, bits: Bits, role: Role) -> Pair:
    side = Side(bits, None, pair.expected.read_start)
    return replace(pair, expected=side) if role == "expected" else replace(pair, actual=side)


def _with_values(pair: Pair, array: Array, role: Role, notes: list[str]) -> Pair:
    notes += _notes_on_bits(pair, array, role)
    if (stored := _exactly(array, pair)) is None:
        narrow = all(each.is_float and each.bits <= 32 for each in (pair.layout.format, format_of(array.dtype)))
        wide = F32 if narrow else F64
        notes.append(
            f"{pair.name!r} cannot hold the values of the {role} array, so both sides are compared as {wide}, "
            f"in steps of {wide}. Round the array first to compare stored bits."
        )
        pair, stored = _widened(pair, wide), _as_float(array, wide)
    return _with_bits(pair, _in_memory_order(stored, pair.layout), role)


def _notes_on_bits(pair: Pair, array: Array, role: Role) -> list[str]:
    """Small integers are the bits of tiny floats, which any tolerance would let pass for zeros."""
    if not are_bits(array.dtype, pair.layout.format):
        return []
    note = bits_note(f"The {role} array for {pair.name!r}", array.dtype, pair.layout.format)
    return [f"{note} Errors and tolerances are of those {pair.layout.format} values."]


def _typed_as(pair: Pair, array: Array) -> Pair:
    """Bytes of unknown type take the array's type and shape."""
    assert pair.place
    layout = Region(pair.name, 0, format_of(array.dtype), array.shape)
    place = replace(pair.place, element_size=array.itemsize)
    side = pair.expected.converted(place.cut, place.elements)
    return Pair(layout, ElementType.plain(layout.format), place, side, side, place.elements(pair.scope))


def _exactly(array: Array, pair: Pair) -> Array | None:
    """The array as the output's stored elements, if that loses nothing."""
    assert pair.element
    stored_as, given = pair.element.format, format_of(array.dtype)
    if given == stored_as or are_bits(array.dtype, stored_as):
        return array
    if pair.element.full_scale and given.is_float:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        stored = array.astype(dtype_of(stored_as))
        same = (stored.astype(array.dtype) == array) & (stored.astype(np.float64) == array.astype(np.float64))
        return stored if (same | np.isnan(stored) & np.isnan(array)).all() else None


def _as_float(array: Array, wide: Format) -> Array:
    with np.errstate(invalid="ignore"):
        values = array.astype(dtype_of(wide))
        if array.dtype.kind in "iu" and (values.astype(array.dtype) != array).any():
            raise Error(f"{wide} cannot hold these {array.dtype} values exactly. Give both sides the same type.")
    return values


def _widened(pair: Pair, wide: Format) -> Pair:
    element, layout = pair.element, pair.layout
    assert element

    def widen(bits: Bits) -> Bits:
        if element.full_scale:
            return bits_of(element.values(bits, np.arange(len(bits))))
        return bits_of(_as_float(bits.view(dtype_of(element.format)), wide))

    side = pair.expected.converted(widen)
    layout = Region(pair.name, 0, wide, layout.shape, layout.dims, strides=layout.strides, planes=layout.planes)
    return replace(pair, layout=layout, element=ElementType.plain(wide), expected=side, actual=side)


def _in_memory_order(stored: Array, layout: Region) -> Bits:
    if layout.strides is None and layout.planes is None:
        return bits_of(stored)
    placement = Placement(layout, 0, 0)
    memory = np.zeros(placement.stop, np.uint8)
    placement.write(memory, bits_of(stored).view(dtype_of(layout.format)))
    return memory.view(f"u{layout.format.size}")
