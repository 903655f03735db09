"""mbarrier. A barrier is one word of shared memory, whose upper half has the fields of the states of an H200:

bit 63: phase | 43-62: minus the pending arrivals | 42: only bytes are pending | 21-41: bytes | 1-20: minus the expected
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from rrlab.languages.ptx.declare import Modifiers, having, instruction
from rrlab.languages.ptx.instructions.movement import scope_of
from rrlab.machine import access
from rrlab.machine.access_logs import note_outcome
from rrlab.machine.effects import (
    MEMORY,
    Effects,
    Execution,
    Flight,
    Order,
    Relation,
    Scope,
    Strength,
    Wire,
    inputs,
    whole,
)
from rrlab.machine.operations.memory import updated
from rrlab.machine.program import Failure
from rrlab.machine.state import Fault
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Cell, Value, constant, trailing_zeros, when, where

_MOST = (1 << 20) - 1  # of each count
_BYTES = (1 << 21) - 1
_ANY_BLOCK = "shared shared::cta shared::cluster"
_ARRIVE = "mbarrier.{arrive,arrive_drop}{.release,.relaxed}{.cta,.cluster}"
_WAIT = "{.acquire,.relaxed}{.cta,.cluster}{.smem}.b64 p:pred, [a]"
_BAD_COUNT = Failure("expects {value:,} arrivals", "An mbarrier counts from 1 to 1,048,575.")
_OVERRUN = Failure(
    "brings more arrivals than the mbarrier at {place} has pending",
    "Check that it is initialised, and with which count.",
)
_UPDATES = Effects(
    functools.partial(updated, returns_old=False),
    reads=True,
    writes=True,
    space="shared",
    strength=Strength.ATOMIC,
    order=Order.POSTS,
)


def posting(op: Modifiers) -> Order:
    return Order.POSTS | Order.RELAXED if op.relaxed else Order.POSTS


def _initialised(run: Execution) -> list[Wire]:
    return [Wire(Relation.COMPUTE, whole(run, MEMORY), source) for source in inputs(run)]


def _tested(run: Execution) -> list[Wire]:
    return [Wire(Relation.COMPUTE, whole(run, "p"), source) for source in (whole(run, MEMORY), *inputs(run))]


@dataclass(frozen=True)
class _Barrier:
    """Each field is a u64."""

    phase: Value
    pending: Value
    bytes: Value
    expected: Value

    @staticmethod
    def of(word: Value) -> "_Barrier":
        return _Barrier(word >> 63, -(word >> 43) & _MOST, word >> 21 & _BYTES, -(word >> 1) & _MOST)

    @property
    def word(self) -> Value:
        counts = (-self.pending & _MOST) << 43 | (self.bytes & _BYTES) << 21 | (-self.expected & _MOST) << 1
        return self.phase << 63 | (self.pending == 0).to(U64) << 42 | counts

    def settled(self) -> "_Barrier":
        """In the next phase, if nothing is pending."""
        is_complete = (self.pending == 0) & (self.bytes & _BYTES == 0)
        pending = where(is_complete, self.expected, self.pending)
        return replace(self, phase=self.phase ^ is_complete.to(U64), pending=pending)


@instruction("mbarrier.init{.smem}.b64 [a], count:u32")
@having(Effects(_initialised, writes=True, space="shared"), _BAD_COUNT)
def init(op: Modifiers, warp: Warp, a: Value, count: Value) -> None:
    warp.fail_in(mask_of(count - 1 >= _MOST) & warp.mask, Fault.OWN, count)
    count = count.to(U64)
    fresh = _Barrier(phase=count.like(0), pending=count, bytes=count.like(0), expected=count)
    access.store(warp, "shared", access.shared_address(warp, op.smem, a), [fresh.word])
    warp.note_progress()


@instruction("mbarrier.inval{.smem}.b64 [a]")
@having(Effects(writes=True, space="shared", strength=Strength.COHERENT))
def inval(op: Modifiers, warp: Warp, a: Value) -> None:
    access.store(warp, "shared", access.shared_address(warp, op.smem, a), [warp.lane.to(U64).like(0)])


@instruction(f"{_ARRIVE}{{.noComplete}}{{.space}}.b64 d, [a], count:u32?", space=_ANY_BLOCK)
@instruction(f"{_ARRIVE}.expect_tx{{.space}}.b64 d, [a], size:u32", space=_ANY_BLOCK)
@having(lambda op: replace(_UPDATES, order=posting(op), scope=scope_of(op, Scope.BLOCK)), _OVERRUN)
def arrive(op: Modifiers, warp: Warp, a: Value, count: Value | None, size: Value | None) -> Value:
    """The state is the upper half of the barrier as it was. A card leaves the lower half undefined."""
    return _arrive(warp, access.shared_address(warp, op.space, a), count, size, drops=op.arrive_drop) & -1 << 32


@instruction("cp.async.mbarrier.arrive{.noinc}{.smem}.b64 [a]")
@having(replace(_UPDATES, order=Order.AWAITS | Order.POSTS, flight=Flight.COPY), _OVERRUN)
def arrive_after_copies(op: Modifiers, warp: Warp, a: Value) -> None:
    """The copies are over already. Without .noinc, the arrival only undoes the increment that goes before it."""
    address = access.shared_address(warp, op.smem, a)
    if op.noinc:
        _arrive(warp, address)
    else:
        access.locate(warp, "shared", address, U64.size, write=True)
        note_outcome(warp, constant(0, U32))


@instruction("mbarrier.{expect_tx,complete_tx}{.relaxed}{.cta,.cluster}{.space}.b64 [a], size:u32", space=_ANY_BLOCK)
@having(_UPDATES)
def count_bytes(op: Modifiers, warp: Warp, a: Value, size: Value) -> None:
    complete_bytes(warp, access.shared_address(warp, op.space, a), -size if op.expect_tx else size)


@instruction(f"mbarrier.test_wait{_WAIT}, state")
@instruction(f"mbarrier.try_wait{_WAIT}, state, time_limit:u32?")
@instruction(f"mbarrier.test_wait.parity{_WAIT}, parity:u32")
@instruction(f"mbarrier.try_wait.parity{_WAIT}, parity:u32, time_limit:u32?")
@having(Effects(_tested, reads=True, space="shared", strength=Strength.COHERENT, order=Order.COLLECTS))
def wait(op: Modifiers, warp: Warp, a: Value, state: Value, parity: Value) -> Value:
    """Whether that phase is over. If not, the other threads get their turn."""
    address = access.shared_address(warp, op.smem, a)
    (word,) = access.load(warp, "shared", address, U64)
    is_over = _Barrier.of(word).phase != (parity.to(U64) & 1 if op.parity else _Barrier.of(state).phase)
    failed = mask_of(~is_over) & warp.mask
    note_outcome(warp, warp.mask & ~failed)
    with when(failed != 0):
        lane = trailing_zeros(failed)
        warp.give_way(lane, access.generic("shared", address)[lane])
    return is_over


@instruction("mbarrier.pending_count.b64 d:u32, state")
def pending_count(state: Value) -> Value:
    return _Barrier.of(state).pending.to(U32)


def complete_copy(warp: Warp, space: access.Space, target: Value, barrier: Value, size: Value) -> None:
    """What an asynchronous operation does when it ends. Its target and its mbarrier are addresses of one space."""
    target, barrier = (access.shared_address(warp, space, each) for each in (target, barrier))
    is_apart = access.rank_of(target) != access.rank_of(barrier)
    warp.fail_in(mask_of(is_apart) & warp.mask, Fault.OTHER_BLOCK, access.generic("shared", barrier))
    complete_bytes(warp, barrier, size)


def complete_bytes(warp: Warp, address: Value, size: Value) -> None:
    """The address is one of the cluster's shared memory."""
    sizes = Buffer.holding(size.to(U64))
    _update(warp, address, lambda old, lane: replace(old, bytes=old.bytes + sizes[lane]))


def _arrive(
    warp: Warp, address: Value, count: Value | None = None, size: Value | None = None, drops: bool = False
) -> Value:
    counts = Buffer.holding(warp.lane.like(1) if count is None else count)
    sizes = Buffer.holding(warp.lane.like(0) if size is None else size)

    def arrived(old: _Barrier, lane: Value) -> _Barrier:
        count = counts[lane].to(U64)
        with when((count > old.pending).any(), likely=False):
            warp.describe_fault(Fault.OWN, lane, access.generic("shared", address)[lane])
            warp.fail()
        expected = old.expected - count if drops else old.expected
        return _Barrier(old.phase, old.pending - count, old.bytes - sizes[lane].to(U64), expected)

    return _update(warp, address, arrived)


def _update(warp: Warp, address: Value, change: Callable[[_Barrier, Value], _Barrier]) -> Value:
    """Lanes take effect from the lowest up."""
    warp.note_progress()
    ending = Cell(constant(0, U32))  # the lanes that end a phase

    def changed(old: Value, lane: Value) -> Value:
        new = change(_Barrier.of(old), lane).settled()
        ending.value |= (new.phase != _Barrier.of(old).phase).any().to(U32) << lane
        return new.word

    words = access.update(warp, "cluster", address, warp.lane.to(U64), changed)
    note_outcome(warp, ending.value)
    return words
