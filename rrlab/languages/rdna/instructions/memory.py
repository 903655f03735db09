"""Loads, stores and fences. Only scalar loads and atomic operations need an aligned address."""

import functools
from collections.abc import Iterator

from rrlab.languages.rdna.addresses import (
    Place,
    place_by_lane,
    places_of_pair,
    scalar_place,
    strength_of,
    vector_place,
)
from rrlab.languages.rdna.buffers import checked_load, checked_store
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import lowers, type_named
from rrlab.machine.building import Scalar
from rrlab.machine.effects import LANE, Bits, Effects, Execution, Order, Relation, Scope, Strength, Wire
from rrlab.machine.operations import memory
from rrlab.machine.program import Operation, require
from rrlab.machine.state import LANES
from rrlab.numerics.formats import U8, U16, U32, Format
from rrlab.numerics.lanes import Value, interleave

_VECTOR = "{family=global,flat,scratch,buffer}"
_ANY = "{family=ds,global,flat,scratch,buffer}"
_SIDE = 8  # of the blocks that a transposing load turns


def _layout(kind: str) -> tuple[Format, int]:
    """The element and the count of a suffix such as i8 or b96."""
    bits = int(kind[1:])
    return (U32, bits // 32) if bits >= 32 else (type_named(kind).element, 1)


def _load(code: WaveBuilder, place: Place, kind: str, register: Format = U32) -> list[Scalar]:
    """Into new registers. A narrower value is extended as its sign says."""
    (element, count), strength = _layout(kind), strength_of(code, stores=False)
    if place.room is None:
        operation = memory.load(place.space, count, strength, polls=strength is not Strength.WEAK, aligned=False)
    else:
        operation = checked_load(count, strength)
    results = [code.fresh(register) for _ in range(count)]
    code.emit(operation, [each.low(element) for each in results], **place.operands)
    return results


def _store(code: WaveBuilder, place: Place, kind: str, words: list[Scalar]) -> None:
    (element, count), strength = _layout(kind), strength_of(code, stores=True)
    require(len(words) == count, f"it stores {count} registers, not {len(words)}")
    if place.room is None:
        operation = memory.store(place.space, count, strength, aligned=False)
    else:
        operation = checked_store(count, strength)
    code.emit(operation, **place.operands, b=[each.low(element) for each in words])


# Loads.


@lowers("{family=s,s_buffer}_load_{kind=i8,u8,i16,u16,b32,b64,b96,b128,b256,b512}")
def scalar_load(code: WaveBuilder, family: str, kind: str) -> None:
    code.write_words(0, _load(code, scalar_place(code, family, int(kind[1:]) // 8), kind))


@lowers(_ANY + "_load_{kind=i8,u8,i16,u16,b32,b64,b96,b128}")
def load(code: WaveBuilder, family: str, kind: str) -> None:
    code.write_words(0, _load(code, vector_place(code, family, 1), kind))


@lowers(_VECTOR + "_load_d16{high=,_hi}_{kind=i8,u8,b16}", "{family=ds}_load_{kind=i8,u8,u16}_d16{high=,_hi}")
def load_half(code: WaveBuilder, family: str, kind: str, high: str) -> None:
    (half,) = _load(code, vector_place(code, family, 1), kind, U16)
    require(code.operands[0].is_vector, "it loads into a vector register")
    code.assign(code.operands[0].registers[0], half, 1 if high else 0)


@lowers("{family=ds,global}_load_addtid_b32")
def load_by_lane(code: WaveBuilder, family: str) -> None:
    code.write_words(0, _load(code, place_by_lane(code, family), "b32"))


@lowers("ds_load_2addr{stride=,_stride64}_{kind=b32,b64}")
def load_pair(code: WaveBuilder, stride: str, kind: str) -> None:
    places = places_of_pair(code, 1, kind, stride)
    code.write_words(0, [word for place in places for word in _load(code, place, kind)])


@functools.cache
def _transposing(element: Format) -> Operation:
    """Eight lanes get a column each of a block of 8 x 8, whose rows are what eight lanes have loaded.

    For 16 bits those are the same lanes. For 8 bits, each half of the wave takes its rows in alternate fours.
    """
    column, per_word = LANE % _SIDE, 32 // element.bits
    if element is U16:
        loaders = [LANE - column + row for row in range(_SIDE)]
    else:
        loaders = [LANE & 16 | (LANE & 8) >> 1 | (row & 4) << 1 | row & 3 for row in range(_SIDE)]

    def meaning(a: list[Value]) -> list[Value]:
        order = [int(_SIDE * lanes[lane] + column[lane]) for lane in range(LANES) for lanes in loaders]
        return interleave(a).view(element)[order].view(U32).split(len(a))

    def flow(run: Execution) -> Iterator[Wire]:
        for row, lanes in enumerate(loaders):
            target = Bits("d", row // per_word, element.bits * (row % per_word), element.bits)
            for item in range(_SIDE // per_word):
                source = Bits("a", item, element.bits * (column % per_word), element.bits, lanes)
                yield Wire(Relation.COPY, target, source, column // per_word == item)

    return Operation(meaning, Effects(flow, only_moves=True))


@lowers("global_load_tr_{kind=b64,b128}")
def load_transposed(code: WaveBuilder, kind: str) -> None:
    rows = _load(code, vector_place(code, "global", 1), kind)
    columns = [code.fresh(U32) for _ in rows]
    code.emit(_transposing(U16 if kind == "b128" else U8), columns, a=rows)
    code.write_words(0, columns)


# Stores.


@lowers(_ANY + "_store_{kind=b8,b16,b32,b64,b96,b128}")
@lowers(_VECTOR + "_store_d16{high=_hi}_{kind=b8,b16}", "{family=ds}_store_{kind=b8,b16}_d16{high=_hi}")
def store(code: WaveBuilder, family: str, kind: str, high: str = "") -> None:
    data = 0 if family == "buffer" else 1
    words = code.words(data)
    if high or code.operands[data].half:
        words = [code.half(words[0], 1, U16)]
    _store(code, vector_place(code, family, 0), kind, words)


@lowers("{family=ds,global}_store_addtid_b32")
def store_by_lane(code: WaveBuilder, family: str) -> None:
    _store(code, place_by_lane(code, family), "b32", code.words(0))


@lowers("ds_store_2addr{stride=,_stride64}_{kind=b32,b64}")
def store_pair(code: WaveBuilder, stride: str, kind: str) -> None:
    for position, place in enumerate(places_of_pair(code, 0, kind, stride), 1):
        _store(code, place, kind, code.words(position))


# Caches. There are none here, so all that is left of these is the order that they give.


@lowers("buffer_gl{0,1}_inv", "global_{inv,wb,wbinv}", "s_{gl1,dcache}_inv")
def fence(code: WaveBuilder) -> None:
    reaches_far = code.option("scope") in ("SCOPE_DEV", "SCOPE_SYS") or "gl1" in code.statement.mnemonic
    code.option("th")
    code.emit(memory.fence_of(Order.FENCES, Scope.DEVICE if reaches_far else Scope.BLOCK))


@lowers("ds_nop", "s_atc_probe{,_buffer}")
def do_nothing(code: WaveBuilder) -> None:
    code.option("offset")
