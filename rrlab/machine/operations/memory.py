"""Loads, stores, atomic operations and fences. `a` is the address, `b` what is stored, and `d` what is loaded."""

import functools
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np

from rrlab.machine import access
from rrlab.machine.effects import (
    LANE,
    MEMORY,
    Bits,
    Effects,
    Execution,
    Order,
    Relation,
    Scope,
    Strength,
    Wire,
    inputs,
    items,
    part_of,
    results,
    whole,
)
from rrlab.machine.operations.bits import LOGIC
from rrlab.machine.program import Form, Operation, require
from rrlab.machine.state import LANES, Reduction
from rrlab.machine.warp import Warp, for_all_lanes, mask_of
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan
from rrlab.numerics.formats import F32, F64, U8, unsigned
from rrlab.numerics.lanes import Buffer, Value, fence, interleave, maximum, minimum, when, where

# What an atomic operation leaves in memory, from the old value and the operand.
UPDATES: dict[str, Callable[[Value, Value], Value]] = {
    **LOGIC,
    "add": lambda old, b: old + b,
    "min": minimum,
    "max": maximum,
    "inc": lambda old, b: where(old >= b, 0, old + 1),
    "dec": lambda old, b: where((old == 0) | (old > b), b, old - 1),
    "exch": lambda old, b: b,
}


@functools.cache
def load(
    space: access.Space,
    count: int,
    strength: Strength = Strength.WEAK,
    *,
    polls: bool = False,
    acquires: bool = False,
    scope: Scope = Scope.DEVICE,
    aligned: bool = True,
) -> Operation:
    """Of `count` neighbouring elements."""

    def meaning(form: Form, warp: Warp, a: Value) -> list[Value]:
        values = access.load(warp, space, a, form.operand("d").type.element, count, aligned=aligned)
        if polls:
            access.poll(warp, space, a, values)
        if acquires:
            fence("acquire")
        return values

    order = Order.ACQUIRES if acquires else Order.NONE
    effects = Effects(loaded, reads=True, space=space, strength=strength, order=order, scope=scope)
    return Operation(meaning, effects, polls=polls)


def loaded(run: Execution) -> Iterator[Wire]:
    targets = items(run, "d")
    for number, made in enumerate(run.accesses):
        for part, target in enumerate(targets):
            yield Wire(Relation.COPY, target, part_of(whole(run, MEMORY, number), part, len(targets)), made.lanes)


@functools.cache
def store(
    space: access.Space,
    count: int,
    strength: Strength = Strength.WEAK,
    *,
    releases: bool = False,
    scope: Scope = Scope.DEVICE,
    aligned: bool = True,
) -> Operation:
    def meaning(warp: Warp, a: Value, b: list[Value]) -> None:
        require(len(b) == count, f"it takes {count} values, not {len(b)}")
        if releases:
            fence("release")
        access.store(warp, space, a, b, aligned=aligned)

    order = Order.RELEASES if releases else Order.NONE
    effects = Effects(stored, writes=True, space=space, strength=strength, order=order, scope=scope)
    return Operation(meaning, effects)


def stored(run: Execution, operand: str = "b", count: int | None = None) -> Iterator[Wire]:
    """Into all accesses, or into the first `count`."""
    sources = items(run, operand)
    for number, made in enumerate(run.accesses[:count]):
        for part, source in enumerate(sources):
            yield Wire(Relation.COPY, part_of(whole(run, MEMORY, number), part, len(sources)), source, made.lanes)


def stored_as_texel(run: Execution) -> Iterator[Wire]:
    """Each item of `c` is converted to one channel."""
    for number, made in enumerate(run.accesses):
        if made.lanes.any():
            widths, element = run.channels_at(int(made.addresses[made.lanes][0]))
            for channel, source in enumerate(items(run, "c")[: len(widths)]):
                target = Bits(MEMORY, number, sum(widths[:channel]), widths[channel])
                yield Wire(Relation.COMPUTE, target, source._replace(format=element), made.lanes)


def combine(operation: str, old: Value, b: Value, in_shared: Value) -> Value:
    """What an atomic operation or a reduction leaves in memory."""
    if old.format.is_float:
        if operation != "add":
            return arithmetic.extreme(old, b, greatest=operation == "max")
        if old.format is F32:  # only the adder at global memory flushes
            return where(in_shared, arithmetic.add(old, b), arithmetic.add(old, b, ftz=True))
        total = arithmetic.add(old, b)
        return (
            where(in_shared, total, where(is_nan(b), b, where(is_nan(old), old, total))) if old.format is F64 else total
        )
    return UPDATES[operation](old, b)


def _swapped_if_equal(old: Value, b: Value, c: Value) -> Value:
    return where(old == b, c, old)


def atomic(
    space: access.Space,
    count: int,
    update: Callable[[Value, Value, Value], Value],
    *,
    returns: bool,
    order: Order = Order.NONE,
    scope: Scope = Scope.DEVICE,
    name: str = "",
    update_with_c: Callable[[Value, Value, Value], Value] = _swapped_if_equal,
) -> Operation:
    """Lanes take effect from the lowest up. `update` takes the old value, `b`, and whether the place is shared memory.

    With an operand `c` it uses `update_with_c` instead. By default `c` replaces an old value that equals `b`.
    With an operand `room`, a lane that has fewer bytes than it needs is left out, and gets 0.
    `name` says what `update` does: if it is a key of UPDATES, then just that to integers.
    """

    def meaning(warp: Warp, a: Value, b: list[Value], c: Value | None, room: Value | None) -> list[Value]:
        require(len(b) == count, f"it cannot take {len(b)} values")
        packed = len(b[0]) // LANES
        words = interleave([value.view(unsigned(value.format.bits * packed)) for value in b]).view(b[0].format)
        each, operands = len(words) // LANES, Buffer.holding(words)
        replacements = None if c is None else Buffer.holding(c)
        addresses = for_all_lanes(access.generic(space, a))
        in_shared = Buffer.holding(access.is_in_window("shared", addresses).to(U8))

        def updated_by(old: Value, lane: Value) -> Value:
            operand = operands.read(lane * each, each)
            if replacements:
                return update_with_c(old, operand, replacements.read(lane, 1))
            return update(old, operand, in_shared[lane] != 0)

        part = warp if room is None else warp.only(mask_of(room >= each * words.format.size))
        reduction = Reduction.of(name, words.format) if each == 1 else None
        old = access.update(part, space, a, words, updated_by, reduction)
        values = old.view(unsigned(words.format.bits * packed)).split(len(b))
        if returns:
            with when(warp.block["only_reduces"] == 0) if space in (None, "global") else nullcontext():
                access.poll(warp, space, a, values)
        return values

    flow = functools.partial(updated, forgets_old=name == "exch")
    controls = ("policy", "room")
    effects = Effects(
        flow,
        controls,
        reads=True,
        writes=True,
        space=space,
        strength=Strength.ATOMIC,
        update=name if count == 1 else "",
        order=order,
        scope=scope,
    )
    return Operation(meaning, effects, polls=returns)


def updated(run: Execution, first: int = 0, *, returns_old: bool = True, forgets_old: bool = False) -> Iterator[Wire]:
    """For the accesses from `first` on. A lane finds what the lanes below it have left at its address."""
    operands, targets = inputs(run), results(run)
    for number, made in list(enumerate(run.accesses))[first:]:
        memory = whole(run, MEMORY, number)
        is_below = (made.addresses[:, None] == made.addresses) & made.lanes[:, None] & made.lanes
        is_below &= LANE[:, None] > LANE  # [lane][other lane]
        finds_old = made.lanes & ~is_below.any(axis=1) & returns_old
        if not forgets_old:
            yield Wire(Relation.COMPUTE, memory, memory, made.lanes)
        yield from (Wire(Relation.COMPUTE, memory, source, made.lanes) for source in operands)
        for part, target in enumerate(targets):
            old = part_of(memory, part, len(targets))
            yield Wire(Relation.COPY, target, old, finds_old)
            yield Wire(Relation.COMPUTE, target, old, made.lanes & ~finds_old)
        for other in np.flatnonzero(is_below.any(axis=0))[::-1].tolist():
            for source in operands:
                for target in targets if forgets_old else (memory, *targets):
                    yield Wire(Relation.COMPUTE, target, source._replace(lane=other), is_below[:, other])


@functools.cache
def fence_of(order: Order, scope: Scope, space: access.Space = None) -> Operation:
    """One host thread runs a cluster, so only a fence for the whole device has anything to do."""
    return Operation(lambda: fence() if scope is Scope.DEVICE else None, Effects(order=order, scope=scope, space=space))
