"""Where memory instructions access, and how strongly.

The operands that give the place follow a load's result. Those of the other instructions vary with the family:

    ds_store       address, data
    flat_store     address, data
    global_store   address, data, scalar base
    scratch_store  address, data, scalar base
    buffer_store   data, address, descriptor, scalar offset
"""

from typing import NamedTuple

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.machine.access import Space
from rrlab.machine.building import At, Scalar, operation_of
from rrlab.machine.effects import Strength
from rrlab.machine.operations.integers import add
from rrlab.machine.program import Failure, Operation, require
from rrlab.machine.state import Fault
from rrlab.machine.warp import Warp, mask_of
from rrlab.numerics.formats import U32, U64
from rrlab.numerics.lanes import Value, where

_SPACES: dict[str, Space] = {"ds": "shared", "flat": None, "scratch": "local", "global": "global"}
_UNLIMITED = 1 << 32  # bytes of room
# How a buffer's descriptor has its range checked.
_INDEX_AND_OFFSET, _INDEX, _EMPTY, _RAW = range(4)


class Place(NamedTuple):
    space: Space
    at: At
    room: Scalar | None = None  # in a buffer, how many bytes from there on are in range

    @property
    def operands(self) -> dict[str, At | Scalar]:
        return {"a": self.at} if self.room is None else {"a": self.at, "room": self.room}


def strength_of(code: WaveBuilder, *, stores: bool) -> Strength:
    """From the cache policy, as LLVM sets it. RDNA 3's atomic stores, and all accesses to LDS, look like plain ones."""
    glc, slc, dlc = map(code.flag, ("glc", "slc", "dlc"))
    code.option("th")
    if code.option("scope") not in (None, "SCOPE_CU"):
        return Strength.COHERENT
    if stores:
        return Strength.VOLATILE if dlc and not slc else Strength.WEAK
    return Strength.WEAK if not glc else Strength.VOLATILE if dlc else Strength.COHERENT


def vector_place(code: WaveBuilder, family: str, position: int) -> Place:
    """`position` is that of the vector address. The scalar one is the last operand."""
    if family == "buffer":
        return _buffer_place(code)
    has_base = family in ("global", "scratch") and not _is_off(code, -1)
    if family == "global" and has_base:
        base = code.apply(operation_of(_pointer_plus), U64, a=code.words(-1), b=code.read(position))
    elif family in ("global", "flat"):
        base = code.read(position, U64)
    elif _is_off(code, position):
        base = code.read(-1) if has_base else Scalar.of(0)
    elif has_base:
        base = code.apply(operation_of(add), U32, code.read(-1), code.read(position))
    else:
        base = code.read(position)
    return Place(_SPACES[family], At(base, code.number("offset")))


def place_by_lane(code: WaveBuilder, family: str) -> Place:
    """Of the addtid forms, whose lanes take successive words."""
    steps = code.preset("lane_offset", lambda geometry: 4 * geometry.lane, is_visible=False)
    if family == "ds":
        base = code.apply(operation_of(_low_half_plus), U32, code.register("m0"), steps)
    else:
        base = code.apply(operation_of(_pointer_plus), U64, a=code.words(-1), b=steps)
    return Place(_SPACES[family], At(base, code.number("offset")))


def places_of_pair(code: WaveBuilder, position: int, kind: str, stride: str) -> list[Place]:
    """Of the 2addr forms, whose offsets count elements of a kind such as b32, or with a stride 64 times as many."""
    unit = int(kind[1:]) // 8 * (64 if stride else 1)
    return [Place("shared", At(code.read(position), unit * code.number(name))) for name in ("offset0", "offset1")]


def scalar_place(code: WaveBuilder, family: str, size: int) -> Place:
    """Each part of the address loses the bits that would misalign a word, or a smaller value."""
    kept = -min(size, 4)
    register = {"c": code.read(2)} if code.operands[2].registers else {}
    offset = (code.number("offset") + (code.read(2).signed.number or 0)) & kept
    if family == "s":
        base = code.apply(operation_of(_scalar_address, kept=kept), U64, a=code.words(1), **register)
        return Place("global", At(base, offset, is_common=True))
    require(offset >= 0, "its offset is negative")
    address, room = code.fresh(U64), code.fresh(U64)
    operation = operation_of(_in_scalar_buffer, kept=kept)
    code.emit(operation, [address, room], a=_descriptor(code, 1), b=Scalar.of(offset), **register)
    return Place("global", At(address), room)


def _buffer_place(code: WaveBuilder) -> Place:
    names = [name for name, flag in (("index", "idxen"), ("offset", "offen")) if code.flag(flag)]
    words = code.words(1) if names else []
    require(len(words) == len(names), f"its address takes {len(names)} registers")
    sources = {"b": Scalar.of(code.number("offset")), "c": code.read(3), **dict(zip(names, words, strict=True))}
    address, room = code.fresh(U64), code.fresh(U64)
    code.emit(_IN_BUFFER, [address, room], a=_descriptor(code, 2), **sources)
    return Place("global", At(address), room)


def _descriptor(code: WaveBuilder, position: int) -> list[Scalar]:
    require(len(words := code.words(position)) == 4, "a descriptor takes four registers")
    return words


def _is_off(code: WaveBuilder, position: int) -> bool:
    return code.operands[position].text in ("off", "null")


def _low_half_plus(a: Value, b: Value) -> Value:
    return (a & 0xFFFF) + b


def _pointer(words: list[Value]) -> Value:
    require(len(words) == 2, "it takes a pair of registers")
    return words[0].to(U64) | words[1].to(U64) << 32


def _pointer_plus(a: list[Value], b: Value) -> Value:
    return _pointer(a) + b.to(U64)


def _scalar_address(kept: int, a: list[Value], c: Value | None) -> Value:
    base = _pointer(a) & kept
    return base if c is None else base + (c & kept).to(U64)


class _Descriptor(NamedTuple):
    base: Value
    stride: Value
    records: Value
    is_swizzled: Value
    adds_lane: Value
    check: Value

    @staticmethod
    def of(words: list[Value]) -> "_Descriptor":
        low, high, records, flags = words
        base, stride = _pointer([low, high & 0xFFFF]), (high >> 16 & 0x3FFF).to(U64)
        return _Descriptor(base, stride, records.to(U64), high >> 30 != 0, flags >> 23 & 1 != 0, flags >> 28 & 3)


def _room(offset: Value, size: Value) -> Value:
    return where(offset < size, size - offset, 0)


def _in_scalar_buffer(kept: int, a: list[Value], b: Value, c: Value | None) -> list[Value]:
    buffer = _Descriptor.of(a)
    offset = b.to(U64) if c is None else b.to(U64) + (c & kept).to(U64)
    size = where(buffer.stride == 0, buffer.records, buffer.records * buffer.stride)
    return [(buffer.base & kept) + offset, _room(offset, size)]


def _in_buffer(
    warp: Warp, a: list[Value], b: Value, c: Value, index: Value | None, offset: Value | None
) -> list[Value]:
    """The address and the room. `b` is the instruction's own offset, and `c` the scalar one."""
    buffer, start = _Descriptor.of(a), c.to(U64)
    warp.fail_in(mask_of(buffer.is_swizzled & (buffer.stride != 0)) & warp.mask, Fault.OWN)
    own_lane = where(buffer.adds_lane, warp.lane, 0)
    index = (own_lane if index is None else index + own_lane).to(U64)
    offset = (b if offset is None else b + offset).to(U64)

    has_record = where(buffer.check == _EMPTY, buffer.records != 0, index < buffer.records)
    in_record = where(buffer.check == _INDEX_AND_OFFSET, _room(offset, buffer.stride), _UNLIMITED)
    room = where(buffer.check == _RAW, _room(start + offset, buffer.records), where(has_record, in_record, 0))
    return [buffer.base + start + index * buffer.stride + offset, room]


_IN_BUFFER = Operation(_in_buffer, failure=Failure("uses a swizzled buffer, which is not implemented"))
