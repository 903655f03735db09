"""Exchanges among the lanes of a wave."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rrlab.languages.rdna import exchange
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import instruction, lowers
from rrlab.languages.rdna.dpp import prepare_exchange
from rrlab.languages.rdna.exchange import Pattern
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import LANE, Effects, Execution, Relation, Wire, whole
from rrlab.machine.operations.bits import MOVE, choices
from rrlab.machine.operations.integers import add
from rrlab.machine.state import LANES
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Value, count_ones, loop, trailing_zeros, where

_LANE_BITS = 5
_QUAD_MODE, _ROTATE_MODE, _FFT_MODE = 0x8000, 0xC000, 0xE000  # the lowest offsets of ds_swizzle's modes
_ROTATES_RIGHT = 0x400

# Between a scalar register and one lane. These ignore EXEC.


def _from_lane(run: Execution, lane: int) -> Wire:
    return Wire(Relation.COPY, whole(run, "d"), whole(run, "a")._replace(lane=lane))


def _read(run: Execution) -> Iterator[Wire]:
    yield _from_lane(run, int(run.values("b")[0]) % LANES)
    yield Wire(Relation.CHOOSE, whole(run, "d"), whole(run, "b")._replace(lane=0))


def _read_first(run: Execution) -> Iterator[Wire]:
    first = int(run.values("b").argmax())
    yield _from_lane(run, first)
    for lane in range(first + 1 if run.values("b").any() else LANES):
        yield Wire(Relation.CHOOSE, whole(run, "d"), whole(run, "b")._replace(lane=lane))


def _written(run: Execution) -> Iterator[Wire]:
    is_chosen = np.equal(run.values("b") % LANES, LANE)
    yield Wire(Relation.COPY, whole(run, "d"), whole(run, "a"), is_chosen)
    yield Wire(Relation.COPY, whole(run, "d"), whole(run, "c"), ~is_chosen)
    yield from choices(run, "b")


@meaning(Effects(_read, only_moves=True))
def _one_lane(a: Value, b: Value) -> Value:
    return a[b[0] & LANES - 1]


@meaning(Effects(_read_first, only_moves=True))
def first_lane(a: Value, b: Value) -> Value:
    """Lane 0 if `b` holds in none."""
    return a[trailing_zeros(mask_of(b)) & LANES - 1]


@meaning(Effects(_written, only_moves=True, stays_in_lane=True))
def _with_lane(warp: Warp, a: Value, b: Value, c: Value) -> Value:
    return where(warp.lane == b & LANES - 1, a, c)


@lowers("v_readlane_b32")
def read_lane(code: WaveBuilder) -> None:
    code.guard = None
    code.write(0, code.apply(operation_of(_one_lane), U32, code.read(1), code.read(2)))


@lowers("v_readfirstlane_b32")
def read_first_lane(code: WaveBuilder) -> None:
    code.guard = None
    code.write(0, code.apply(operation_of(first_lane), U32, code.read(1), code.exec))


@lowers("v_writelane_b32")
def write_lane(code: WaveBuilder) -> None:
    code.guard = None
    code.write(0, code.apply(operation_of(_with_lane), U32, code.read(1), code.read(2), code.read(0)))


# Counting the lanes below one's own. A wave of 32 has none in the high word of a mask.


@instruction("v_mbcnt_lo_u32_b32 d:u32, a, b:u32")
def count_below(warp: Warp, a: Value, b: Value) -> Value:
    return count_ones(a & (a.like(1) << warp.lane) - 1) + b


instruction("v_mbcnt_hi_u32_b32 d, b, a")(MOVE)


# Within and between rows.


@lowers("v_permlane{across=,x}16_b32")
def permute_rows(code: WaveBuilder, across: str) -> None:
    low, high = code.read(2), code.read(3)
    if low.number is None or high.number is None:
        selectors = code.joined([low, high])
    else:
        selectors = Scalar.of(high.number << 32 | low.number, U64)
    _permute(code, exchange.listed_in_other_row if across else exchange.listed_in_row, selectors)


@lowers("v_permlane{across=,x}16_var_b32")
def permute_rows_by_lane(code: WaveBuilder, across: str) -> None:
    _permute(code, exchange.in_other_row if across else exchange.in_row, code.read(2))


def _permute(code: WaveBuilder, pattern: Pattern, selector: Scalar) -> None:
    """Its op_sel stands for DPP's fi and bound_ctrl."""
    fi, bound_ctrl = (bool(code.chosen("op_sel", position)) for position in (1, 2))
    exchanged = prepare_exchange(code, pattern, selector, fetches_inactive=fi, zero_fills=fi or bound_ctrl)
    code.write(0, exchanged(code.word(1)))


@lowers("v_permlane64_b32")
def swap_halves(code: WaveBuilder) -> None:
    """In a wave of 32 it does nothing."""


# Through the crossbar of LDS, whose memory they leave alone.


@lowers("ds_bpermute{fi=,_fi}_b32")
def pull(code: WaveBuilder, fi: str) -> None:
    exchanged = prepare_exchange(code, exchange.addressed, _address(code), fetches_inactive=bool(fi))
    code.write(0, exchanged(code.read(2)))


@lowers("ds_permute_b32")
def push(code: WaveBuilder) -> None:
    code.write(0, code.apply(operation_of(_pushed), U32, code.read(2), _address(code)))


def _address(code: WaveBuilder) -> Scalar:
    offset = code.number("offset")
    return code.apply(operation_of(add), U32, code.read(1), Scalar.of(offset)) if offset else code.read(1)


def _received(run: Execution) -> Iterator[Wire]:
    senders, targets = np.full(LANES, -1), exchange.addressed(LANE, run.values("b"))
    for lane in LANE[run.members].tolist():
        senders[targets[lane]] = lane
        yield Wire(Relation.CHOOSE, whole(run, "d"), whole(run, "b")._replace(lane=lane))
    yield Wire(Relation.COPY, whole(run, "d"), whole(run, "a")._replace(lane=senders % LANES), senders >= 0)


@meaning(Effects(_received, only_moves=True))
def _pushed(warp: Warp, a: Value, b: Value) -> Value:
    """Of several senders the highest wins, and a lane without one gets 0."""
    words, received = Buffer.holding(a), Buffer.holding(a.like(0), a.like(0))
    targets = Buffer.holding(where(warp.active, exchange.addressed(warp.lane, b), LANES))
    with loop(LANES) as lane:
        received[targets[lane]] = words[lane]
    return received.read(0, LANES)


@lowers("ds_swizzle_b32")
def swizzle(code: WaveBuilder) -> None:
    """LLVM spells the offset in many ways, so it is taken from the encoding."""
    code.require_operands(2)
    code.option("offset")
    offset = int.from_bytes(code.instruction.encoding[:2], "little")
    if offset >= _FFT_MODE:
        pattern: Pattern = _bit_reversed
    elif offset >= _ROTATE_MODE:
        pattern = _rotated_right if offset & _ROTATES_RIGHT else _rotated_left
    else:
        pattern = exchange.in_quad if offset >= _QUAD_MODE else _masked
    code.write(0, prepare_exchange(code, pattern, Scalar.of(offset))(code.read(1)))


def _masked(lane: Any, offset: Any) -> Any:
    """Its fields are masks for and, or and xor."""
    return ((lane & offset | offset >> _LANE_BITS) ^ offset >> 2 * _LANE_BITS) & LANES - 1


def _rotated_left(lane: Any, offset: Any) -> Any:
    """Its fields are the bits of the lane that stay, and the distance."""
    return (lane & offset | lane + (offset >> _LANE_BITS) & ~offset) & LANES - 1


def _rotated_right(lane: Any, offset: Any) -> Any:
    return (lane & offset | lane - (offset >> _LANE_BITS) & ~offset) & LANES - 1


def _bit_reversed(lane: Any, offset: Any) -> Any:
    backwards = sum((lane >> bit & 1) << _LANE_BITS - 1 - bit for bit in range(_LANE_BITS))
    return backwards >> sum(offset >> bit & 1 for bit in range(_LANE_BITS)) | lane & offset
