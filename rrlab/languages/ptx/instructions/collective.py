"""Instructions in which the lanes of a warp exchange values. The scheduler has gathered the membermask."""

import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from rrlab.languages.ptx.declare import Emitter, Modifiers, expansion, having, instruction
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine.effects import (
    LANE,
    Effects,
    Execution,
    Flags,
    Numbers,
    Order,
    Undefined,
    Wire,
)
from rrlab.machine.operations.bits import choices
from rrlab.machine.operations.warps import from_lanes, from_members
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES, Kind
from rrlab.machine.warp import Warp, lanes_of, mask_of
from rrlab.numerics.floats import is_nan, ordered
from rrlab.numerics.formats import F32, S32, U32
from rrlab.numerics.lanes import Buffer, Cell, Value, gather, loop, repeat, scratch, trailing_zeros, where

_Lanes = TypeVar("_Lanes", Value, Numbers)
_GATHERS = Effects(lambda run: from_members(run, run.values("membermask")), controls=("membermask",))


def _source_lane(mode: str, lane: _Lanes, b: _Lanes, c: _Lanes) -> tuple[_Lanes, Any]:
    """The lane that a shfl names, and whether it lies in the lane's segment."""
    b, segment = b & 31, c >> 8 & 31
    limit = lane & segment | c & 31 & ~segment
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}[mode]
    return source, source >= limit if mode == "up" else source <= limit


def _lanes_read(op: Modifiers, run: Execution) -> Numbers:
    source, is_valid = _source_lane(op.mode, LANE, run.values("b"), run.values("c"))
    return np.where(is_valid, source, LANE)


def _shuffled(op: Modifiers, run: Execution) -> Iterator[Wire]:
    yield from_lanes(run, _lanes_read(op, run))
    yield from choices(run, "b", "c")


def _reads_absent_lane(op: Modifiers, run: Execution) -> Flags:
    source = _lanes_read(op, run)
    return np.asarray(~run.members[source] | (run.values("membermask") >> source & 1 == 0))


def _shuffle_effects(op: Modifiers) -> Effects:
    absent = Undefined("reads a lane that takes no part", functools.partial(_reads_absent_lane, op))
    return Effects(functools.partial(_shuffled, op), controls=("membermask",), undefined=absent)


@instruction("shfl.sync.mode.b32 d|p:pred, a, b, c, membermask", Kind.COLLECTIVE, mode="up down bfly idx")
@having(_shuffle_effects)
def shfl(op: Modifiers, warp: Warp, a: Value, b: Value, c: Value) -> tuple[Value, Value]:
    """A lane whose source lies outside its segment keeps its own value. One that takes no part gives 0."""
    lane = warp.lane.signed
    source, is_valid = _source_lane(op.mode, lane, b.signed, c.signed)
    offered = Buffer.holding(where(lanes_of(warp.members), a, 0))
    return gather(offered, where(is_valid, source, lane).bits), is_valid


@instruction("vote.sync.{all,any,uni}.pred d, a, membermask:b32", Kind.COLLECTIVE)
@instruction("vote.sync.ballot.b32 d, a:pred, membermask", Kind.COLLECTIVE)
@having(_GATHERS)
def vote(op: Modifiers, warp: Warp, a: Value, membermask: Value) -> Value:
    voters = membermask & warp.members
    ayes = voters & mask_of(a)
    if op.ballot:
        return ayes
    return ayes == voters if op.all else ayes != 0 if op.any else (ayes == voters) | (ayes == 0)


@expansion("shfl.mode.b32 d, a, b, c", mode="up down bfly idx")
@expansion("vote.{all,any,uni}.pred d, a")
@expansion("vote.ballot.b32 d, a")
def among_active_lanes(code: Emitter, op: Modifiers, *operands: Operand) -> None:
    """The forms of chips before sm_70 have no membermask, and wait for nobody."""
    active = Register("active lanes", "b32")
    code.emit("activemask.b32", active)
    code.emit(".".join([op.mnemonic, "sync", *op.words]), *operands, active)


@instruction("match.any.sync.{b32,b64} d:b32, a, membermask:b32", Kind.COLLECTIVE)
@instruction("match.all.sync.{b32,b64} d:b32|p:pred, a, membermask:b32", Kind.COLLECTIVE)
@having(_GATHERS)
def match(op: Modifiers, warp: Warp, a: Value, membermask: Value) -> Value | tuple[Value, Value]:
    values, equals = Buffer.holding(a), scratch(U32, LANES)
    with loop(LANES) as lane:
        equals[lane] = mask_of(a == values[lane])
    members = membermask & warp.members
    alike = equals.read(0, LANES) & members
    return alike if op.any else (where(alike == members, members, 0), alike == members)


@instruction("redux.sync.operation.{u32,s32} d, a, membermask", Kind.COLLECTIVE, operation="add min max")
@instruction("redux.sync.operation.b32 d, a, membermask", Kind.COLLECTIVE, operation="and or xor")
@having(_GATHERS)
def redux(op: Modifiers, warp: Warp, a: Value, membermask: Value) -> Value:
    neutral = {"min": a.format.highest, "max": a.format.lowest, "and": -1}.get(op.operation, 0)
    masks, left, result = Buffer.holding(membermask.bits), Cell(warp.mask), Cell(a)
    with repeat(lambda: left.value != 0):  # once for each different membermask
        mask = masks[trailing_zeros(left.value)]
        total = where(lanes_of(mask & warp.members), a, neutral).reduce(op.operation)
        result.value = where(membermask.bits == mask, total, result.value)
        left.value &= mask_of(membermask.bits != mask)
    return result.value


@instruction("redux.sync.operation{.abs}{.NaN}.f32 d, a, membermask:b32", Kind.COLLECTIVE, operation="min max")
@having(_GATHERS)
def redux_floats(op: Modifiers, warp: Warp, a: Value, membermask: Value) -> Value:
    """Floats are reduced as integers of the same order. A NaN becomes the one that always wins, or always loses."""
    nan = S32.highest if (op.operation == "max") == op.NaN else S32.lowest
    found = redux(op, warp, where(is_nan(a), nan, ordered((abs(a) if op.abs else a).signed)), membermask)
    return where(found == nan, F32.nan, ordered(found))


@instruction("elect.sync d:b32|p:pred, membermask", Kind.COLLECTIVE)
def elect(warp: Warp, membermask: Value) -> tuple[Value, Value]:
    leader = trailing_zeros(membermask & warp.members)
    return leader, leader == warp.lane


@instruction("bar.warp.sync membermask", Kind.COLLECTIVE)
@having(Effects(controls=("membermask",), order=Order.MEETS))
def synchronise_warp() -> None:
    """The meeting is all there is to it."""


@instruction("activemask.b32 d")
def activemask(warp: Warp) -> Value:
    return warp.mask
