"""What the lanes of a subgroup of 32 or 64 do together. Those that run a step at the same time take part.

`a` is what each lane offers, and `lane` its number in the subgroup. In a subgroup of 64, `other` is the same register
as `a`, but read in the other half, and `others` is the mask of that half's lanes.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto

import numpy as np

from rrlab.machine.effects import LANE, Effects, Execution, Flags, Numbers, Order, Relation, Undefined, Wire, whole
from rrlab.machine.operations.bits import choices
from rrlab.machine.program import Operation
from rrlab.machine.state import LANES, OTHER_LANES
from rrlab.machine.warp import Warp, lanes_of, mask_of
from rrlab.numerics.formats import PRED, U8, U32, U64
from rrlab.numerics.lanes import (
    Buffer,
    Cell,
    Value,
    concatenate,
    constant,
    gather,
    leading_zeros,
    load,
    loop,
    trailing_zeros,
    when,
    where,
)

Combine = Callable[[Value, Value], Value]
_CONTROLS = ("lane", "others")


class Span(Enum):
    """Whose values a lane's result combines."""

    CLUSTER = auto()
    INCLUSIVE = auto()  # its own, and those of the lanes below it
    EXCLUSIVE = auto()


# The whole subgroup, as a handler sees it.


def _joined(lane: Value, own: Value, other: Value | None) -> Value:
    if other is None:
        return own
    is_upper = lane[0] >= LANES
    return concatenate([where(is_upper, other, own), where(is_upper, own, other)])


def _uniform(warp: Warp, register: Value) -> Value:
    return register[trailing_zeros(warp.mask)]


def _present(warp: Warp, lane: Value, others: Value | None) -> Value:
    return _joined(lane, warp.active, None if others is None else lanes_of(_uniform(warp, others)))


def _own_half(lane: Value, values: Value) -> Value:
    return values if len(values) == LANES else where(lane[0] >= LANES, values[LANES:], values[:LANES])


# The same, as the flows see it.


def _taking_part(run: Execution) -> Flags:
    if "others" not in run.operands:
        return run.members
    others = np.equal(run.values("others")[run.members][0] >> LANE & 1, 1)
    return np.concatenate([others, run.members] if run.values("lane")[0] >= LANES else [run.members, others])


def _from_each(run: Execution, counts_for: Callable[[int], Flags]) -> Iterator[Wire]:
    """`counts_for` says which of the warp's results depend on one lane of the subgroup."""
    first = int(run.values("lane")[0])
    for each in np.flatnonzero(_taking_part(run)).tolist():
        source = whole(run, "a" if each ^ first < LANES else "other")._replace(lane=each ^ first)
        yield Wire(Relation.COMPUTE, whole(run, "d"), source, counts_for(each))


# Between the halves.


def _other_lanes(warp: Warp) -> Value:
    return load(warp.registers + OTHER_LANES, U32)


OTHERS = Operation(_other_lanes, Effects(reads_other_half=True))
BARRIER = Operation(lambda: None, Effects(controls=_CONTROLS, order=Order.MEETS))


# Votes and shuffles.


def _first(warp: Warp, lane: Value, others: Value | None) -> Value:
    return trailing_zeros(_present(warp, lane, others).joined()).to(U32)


def _ballot(warp: Warp, lane: Value, a: Value, other: Value | None, others: Value | None) -> Value:
    ayes = (mask_of(a) & warp.mask).to(U64)
    if other is None or others is None:
        return ayes
    other_ayes = (mask_of(other) & _uniform(warp, others)).to(U64)
    return where(lane[0] >= LANES, ayes << LANES | other_ayes, other_ayes << LANES | ayes)


def _counted(run: Execution) -> Iterator[Wire]:
    wires = _from_each(run, lambda _: run.members)
    for each, wire in zip(np.flatnonzero(_taking_part(run)).tolist(), wires, strict=True):
        yield wire._replace(target=wire.target._replace(low=each, width=1))


def _shuffle(warp: Warp, lane: Value, a: Value, b: Value, other: Value | None, others: Value | None) -> Value:
    """The `a` of lane `b`, which wraps. A lane that takes no part gives 0."""
    values = _joined(lane, a, other)
    offered = where(_present(warp, lane, others), values.to(U8) if a.format is PRED else values.bits, 0)
    taken = gather(Buffer.holding(offered), b & len(offered) - 1)
    return taken != 0 if a.format is PRED else taken


def _shuffled(run: Execution) -> Iterator[Wire]:
    present, d = _taking_part(run), whole(run, "d")
    source = run.values("b") % len(present)
    seen_from_here = source ^ run.values("lane")[0]
    for name, lanes in (("a", seen_from_here < LANES), ("other", seen_from_here >= LANES)):
        if name in run.operands:
            yield Wire(Relation.COPY, d, whole(run, name)._replace(lane=seen_from_here), lanes & present[source])
    yield from choices(run, "b")


def _names_no_lane(run: Execution) -> Flags:
    return np.isin(run.values("b"), np.flatnonzero(_taking_part(run)), invert=True)


_NO_LANE = Undefined("reads an invocation that is inactive, or outside the subgroup", _names_no_lane)

FIRST_LANE = Operation(_first, Effects(controls=_CONTROLS))
BALLOT = Operation(_ballot, Effects(_counted, _CONTROLS, reads_other_half=True))  # as a u64
SHUFFLE = Operation(_shuffle, Effects(_shuffled, _CONTROLS, only_moves=True, undefined=_NO_LANE, reads_other_half=True))


# Reductions and scans.

_TOO_WIDE = Undefined("has clusters that are larger than the subgroup", lambda run: run.members)


def combining(combine: Combine, identity: int, span: Span, cluster: int, size: int, *, rounds: bool) -> Operation:
    """`identity` is given by its bits. With `rounds`, the order of the terms matters, and is that of an H200."""

    def meaning(warp: Warp, lane: Value, a: Value, other: Value | None, others: Value | None) -> Value:
        present, values, width = _present(warp, lane, others), _joined(lane, a, other), min(cluster, size)
        neutral = constant(identity, a.bits.format, size).view(a.format)
        filled = where(present, values, neutral)
        if span is Span.CLUSTER:
            result = Cell(_reduced(filled, combine, width))
        else:
            scanned = _scanned(filled, combine)
            result = Cell(scanned if span is Span.INCLUSIVE else _from_below(scanned, neutral))
        if rounds:
            with when(~present.all()):
                result.value = _skipping_gaps(values, present, combine, neutral, span, width)
        return _own_half(lane, result.value)

    def counts_for(lanes: Numbers, source: int) -> Flags:
        if span is Span.CLUSTER:
            return np.equal(lanes // cluster, source // cluster)
        return lanes >= source if span is Span.INCLUSIVE else lanes > source

    def flow(run: Execution) -> Iterator[Wire]:
        return _from_each(run, functools.partial(counts_for, run.values("lane")))

    undefined = _TOO_WIDE if cluster > size else None
    return Operation(meaning, Effects(flow, _CONTROLS, undefined=undefined, reads_other_half=True))


def _distances(size: int) -> list[int]:
    return [1 << power for power in range(size.bit_length() - 1)]


def _reduced(values: Value, combine: Combine, cluster: int) -> Value:
    """A butterfly that begins with neighbours."""
    for distance in _distances(cluster):
        lanes = range(len(values))
        values = combine(values[[each & ~distance for each in lanes]], values[[each | distance for each in lanes]])
    return values


def _scanned(values: Value, combine: Combine) -> Value:
    """Each lane takes in the one that is 1 below it, then 2, 4 and so on."""
    for distance in _distances(len(values)):
        below = values[[max(each - distance, 0) for each in range(len(values))]]
        values = where(constant(range(len(values)), U32) >= distance, combine(below, values), values)
    return values


def _from_below(values: Value, neutral: Value) -> Value:
    return concatenate([neutral, values])[len(values) - 1 : 2 * len(values) - 1]


def _skipping_gaps(values: Value, present: Value, combine: Combine, neutral: Value, span: Span, cluster: int) -> Value:
    """The same scan within each cluster, as if the lanes that take part were neighbours."""
    size = len(values)

    def highest(masks: Iterable[int]) -> Value:
        """For each lane, of those in its mask that take part. Where there is none, a number past the end."""
        return 63 - leading_zeros(constant(masks, U64) & present.joined().to(U64)).to(U8)

    def at(vector: Value, lanes: Value) -> Value:
        return gather(Buffer.holding(vector), lanes & size - 1)

    clusters = [(1 << cluster) - 1 << each // cluster * cluster for each in range(size)]
    neighbour = highest(mask & (1 << each) - 1 for each, mask in enumerate(clusters))
    totals, links = Cell(values), Cell(neighbour)
    with loop(len(_distances(cluster))):
        is_linked = links.value < size
        totals.value = where(is_linked, combine(at(totals.value, links.value), totals.value), totals.value)
        links.value = where(is_linked, at(links.value, links.value), links.value)
    if span is Span.INCLUSIVE:
        return totals.value
    last = highest(clusters) if span is Span.CLUSTER else neighbour
    return where(last < size, at(totals.value, last), neutral)
