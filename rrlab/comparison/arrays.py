"""Plain NumPy arrays in the place of a Result. They are copied, as a Comparison reads them again when asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.capture.lookup import Lookup
from rrlab.capture.regions import Placement, Region
from rrlab.capture.storing import are_bits, bits_note
from rrlab.comparison.elements import Bits, ElementType, bits_of
from rrlab.comparison.pair import Pair, Side, Target, type_text
from rrlab.comparison.pairing import Lineup
from rrlab.comparison.spans import Spans
from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.numerics.formats import F32, F64, Format, dtype_of, format_of

Array: TypeAlias = NDArray[Any]
Role: TypeAlias = Literal["expected", "actual"]


def line_up_arrays(expected: Array, actual: Array) -> Lineup:
    if expected.shape != actual.shape:
        raise Error(f"The arrays have different shapes: {expected.shape} and {actual.shape}.")
    layout = Region("array", 0, format_of(expected.dtype), expected.shape)
    side = Side(bits_of(expected.copy()))
    mirrored = Pair(layout, ElementType.plain(layout.format), None, side, side, Spans.of(0, expected.size))
    notes: list[str] = []
    pair = _with_values(mirrored, actual.copy(), "actual", notes)
    return Lineup([pair] if pair.size else [], notes)


def substitute(mirrored: Lineup, launch: Launch, arrays: Array | Mapping[str, Array], role: Role) -> Lineup:
    """From a Result lined up with itself, keep the outputs that the arrays stand for, and put those on one side."""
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
    return Lineup(pairs, notes)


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
