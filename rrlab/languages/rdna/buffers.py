"""Loads and stores with a range check: each word that lies beyond a lane's `room` reads as 0, or is not written.

The first access is that of the lanes that are wholly in range. If others are partly so, one follows for each word
but the last.
"""

import functools
from collections.abc import Iterator

from rrlab.machine import access
from rrlab.machine.effects import (
    MEMORY,
    Bits,
    Effects,
    Execution,
    Flags,
    Relation,
    Strength,
    Wire,
    items,
    part_of,
    whole,
)
from rrlab.machine.program import Form, Operation
from rrlab.machine.state import LANES
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Buffer, Value, loop, when


@functools.cache
def checked_load(count: int, strength: Strength) -> Operation:
    polls = strength is not Strength.WEAK

    def meaning(form: Form, warp: Warp, a: Value, room: Value) -> list[Value]:
        element = form.operand("d").type.element
        within = warp.only(mask_of(room >= element.size * count))
        values = access.load(within, "global", a, element, count, aligned=False)
        if count > 1:
            words = Buffer.holding(*values)
            for number, part in _words_in_range(warp, room, count):
                (word,) = access.load(part, "global", a + 4 * number, U32, aligned=False)
                words[number * LANES] = words.read(number * LANES, LANES) | word
            values = [words.read(number * LANES, LANES) for number in range(count)]
        if polls:
            access.poll(warp, "global", a, values)
        return values

    effects = Effects(_loaded, ("room",), reads=True, space="global", strength=strength)
    return Operation(meaning, effects, polls=polls)


@functools.cache
def checked_store(count: int, strength: Strength) -> Operation:
    def meaning(warp: Warp, a: Value, b: list[Value], room: Value) -> None:
        access.store(warp.only(mask_of(room >= b[0].format.size * count)), "global", a, b, aligned=False)
        if count > 1:
            words = Buffer.holding(*b)
            for number, part in _words_in_range(warp, room, count):
                access.store(part, "global", a + 4 * number, [words.read(number * LANES, LANES)], aligned=False)

    return Operation(meaning, Effects(_stored, ("room",), writes=True, space="global", strength=strength))


def _words_in_range(warp: Warp, room: Value, count: int) -> Iterator[tuple[Value, Warp]]:
    """Emits a loop: it yields a word's number, with those of the lanes that are cut off that still have the word."""
    cut_off = warp.only(mask_of((room >= 4) & (room < 4 * count)))
    with when(cut_off.mask != 0, likely=False), loop(count - 1) as number:
        yield number.to(U64), cut_off.only(mask_of(room >= 4 * number.to(U64) + 4))


def _pairs(run: Execution, operand: str) -> Iterator[tuple[Bits, Bits, Flags]]:
    """Each register with its memory, and the lanes in which they belong together."""
    registers = items(run, operand)
    for part, register in enumerate(registers):
        yield register, part_of(whole(run, MEMORY), part, len(registers)), run.accesses[0].lanes
    for number, made in enumerate(run.accesses[1:]):
        yield registers[number], whole(run, MEMORY, 1 + number), made.lanes


def _loaded(run: Execution) -> Iterator[Wire]:
    return (Wire(Relation.COPY, register, memory, lanes) for register, memory, lanes in _pairs(run, "d"))


def _stored(run: Execution) -> Iterator[Wire]:
    return (Wire(Relation.COPY, memory, register, lanes) for register, memory, lanes in _pairs(run, "b"))
