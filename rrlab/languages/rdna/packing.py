"""Operations on how values lie in registers: a wave's flags as the bits of a word, and 16-bit halves."""

import functools
from collections.abc import Iterator

from rrlab.machine.effects import EVERY_LANE, LANE, Bits, Effects, Execution, Relation, Wire, whole
from rrlab.machine.operations.bits import field_moved
from rrlab.machine.program import Operation
from rrlab.machine.state import LANES
from rrlab.machine.warp import mask_of
from rrlab.numerics.formats import U16, U32
from rrlab.numerics.lanes import Value, constant


def _as_word(a: Value, b: Value | None) -> Value:
    """With `b`, the lanes in which that is false give 0."""
    return mask_of(a if b is None else a & b)


def _gathered(run: Execution) -> Iterator[Wire]:
    counts = run.values("b") != 0 if "b" in run.operands else EVERY_LANE
    for lane in range(LANES):
        bit = Bits("d", 0, lane, 1)
        if counts[lane]:
            yield Wire(Relation.COPY, bit, Bits("a", 0, 0, 1, lane))
        if "b" in run.operands:
            yield Wire(Relation.CHOOSE, bit, Bits("b", 0, 0, 1, lane))


def _as_flags(a: Value) -> Value:
    return a & constant([1 << lane for lane in range(LANES)], U32) != 0


def _own_bit(run: Execution) -> Iterator[Wire]:
    yield Wire(Relation.COPY, whole(run, "d"), Bits("a", 0, LANE, 1))


AS_WORD = Operation(_as_word, Effects(_gathered, only_moves=True))
AS_FLAGS = Operation(_as_flags, Effects(_own_bit, only_moves=True, stays_in_lane=True))
HIGH_HALF = Operation(
    lambda a: (a >> 16).to(U16),
    Effects(lambda run: [field_moved(run, "a", 16, 0, 16)], only_moves=True, stays_in_lane=True),
)


@functools.cache
def pair_of(half_of_a: int, half_of_b: int) -> Operation:
    """One half of `a`, below one half of `b`. Both are unsigned, and the low half is number 0."""

    def meaning(a: Value, b: Value) -> Value:
        return a.to(U32) >> 16 * half_of_a & 0xFFFF | b.to(U32) >> 16 * half_of_b << 16

    def flow(run: Execution) -> list[Wire]:
        return [field_moved(run, "a", 16 * half_of_a, 0, 16), field_moved(run, "b", 16 * half_of_b, 16, 16)]

    return Operation(meaning, Effects(flow, only_moves=True, stays_in_lane=True))
