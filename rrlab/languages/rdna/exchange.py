"""Operations by which each lane takes the word of another, and the patterns that say whose.

A pattern gives the source from a lane's number and its selector, in operators that both lanes and arrays have. So one
function serves an operation's meaning and its wires.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from rrlab.machine.effects import EVERY_LANE, LANE, Effects, Execution, Numbers, Relation, Wire, lanewise, whole
from rrlab.machine.operations.bits import choices
from rrlab.machine.program import Operation
from rrlab.machine.state import LANES
from rrlab.machine.warp import mask_of
from rrlab.numerics.formats import U32
from rrlab.numerics.lanes import Buffer, Value, constant, gather, where

Pattern: TypeAlias = Callable[[Any, Any], Any]  # gives LANES or more where there is no source

ROW = 16  # lanes


def in_quad(lane: Any, selectors: Any) -> Any:
    return lane & ~3 | selectors >> (lane & 3) * 2 & 3


def in_eight(lane: Any, selectors: Any) -> Any:
    return lane & ~7 | selectors >> (lane & 7) * 3 & 7


def in_row(lane: Any, place: Any) -> Any:
    return lane & ROW | place & ROW - 1


def in_other_row(lane: Any, place: Any) -> Any:
    return in_row(lane, place) ^ ROW


def listed_in_row(lane: Any, selectors: Any) -> Any:
    return in_row(lane, selectors >> (lane & ROW - 1) * 4)


def listed_in_other_row(lane: Any, selectors: Any) -> Any:
    return listed_in_row(lane, selectors) ^ ROW


def above(lane: Any, distance: Any) -> Any:
    place = (lane & ROW - 1) + distance
    return in_row(lane, place) | (place & ROW) << 1  # past either end of the row, there is none


def below(lane: Any, distance: Any) -> Any:
    return above(lane, -distance)


def rotated(lane: Any, distance: Any) -> Any:
    return in_row(lane, lane - distance)


def flipped(lane: Any, bits: Any) -> Any:
    return in_row(lane, lane ^ bits)


def addressed(lane: Any, address: Any) -> Any:
    return address >> 2 & LANES - 1


@functools.cache
def fetching(pattern: Pattern) -> Operation:
    """The `a` of the lane that the selector `b` names. It is 0 if there is none, or if `c` is given and false there."""

    def meaning(a: Value, b: Value, c: Value | None) -> Value:
        source = _sources(pattern, b)
        return where(_is_present(source, c), gather(Buffer.holding(a), source & LANES - 1), 0)

    def flow(run: Execution) -> Iterator[Wire]:
        source: Numbers = pattern(LANE, run.values("b"))
        lane = source % LANES
        offers = run.values("c")[lane] != 0 if "c" in run.operands else EVERY_LANE
        yield Wire(Relation.COPY, whole(run, "d"), whole(run, "a")._replace(lane=lane), offers & (source < LANES))
        yield from choices(run, "b")
        yield from _asked_there(run, Relation.CHOOSE, lane)

    return Operation(meaning, Effects(flow, only_moves=True))


@functools.cache
def finding(pattern: Pattern) -> Operation:
    """Whether `a` holds, and `fetching` has a lane to take from."""

    def meaning(a: Value, b: Value, c: Value | None) -> Value:
        return a & _is_present(_sources(pattern, b), c)

    def flow(run: Execution) -> Iterator[Wire]:
        yield from lanewise(run)
        yield from _asked_there(run, Relation.COMPUTE, np.asarray(pattern(LANE, run.values("b"))) % LANES)

    return Operation(meaning, Effects(flow))


def _sources(pattern: Pattern, selector: Value) -> Value:
    source: Value = pattern(constant(range(LANES), selector.format), selector)
    return source.to(U32)


def _is_present(source: Value, offers: Value | None) -> Value:
    exists = source < LANES
    return exists if offers is None else exists & (mask_of(offers) >> (source & LANES - 1) & 1 != 0)


def _asked_there(run: Execution, relation: Relation, lane: Numbers) -> Iterator[Wire]:
    if "c" in run.operands:
        yield Wire(relation, whole(run, "d"), whole(run, "c")._replace(lane=lane))
