"""Logic, shifts and bit fields."""

import functools
import operator
from collections.abc import Iterator

import numpy as np

from rrlab.languages.ptx.declare import Modifiers, having, instruction, reuse
from rrlab.machine.effects import (
    Bits,
    Effects,
    Execution,
    Relation,
    Wire,
    whole,
)
from rrlab.machine.operations import bits
from rrlab.machine.operations.bits import LOGIC, choices, shift_left
from rrlab.machine.program import Operation, require
from rrlab.numerics.formats import S32, U32, U64
from rrlab.numerics.lanes import Value, count_ones, leading_zeros, minimum, reverse_bits, where

BITS = "b16 b32 b64"
FIELDED = "u32 u64 s32 s64"

# For each mode of prmt, the source bytes that the selectors 0 to 3 stand for, as the default mode would spell them.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@reuse("{and,or,xor}.type d, a, b", type=f"pred {BITS}")
def logic(op: Modifiers) -> Operation:
    return bits.COMBINE[op.mnemonic]


@reuse("not.type d, a", type=f"pred {BITS}")
def invert() -> Operation:
    return bits.INVERT


@instruction("cnot.type d, a", type=BITS)
def cnot(a: Value) -> Value:
    return (a == 0).to(a.format)


@instruction("lop3.b32 d, a, b, c, #table")
@instruction("lop3.combine.b32 d|p:pred, a, b, c, #table, e:pred", combine="or and")
def lop3(op: Modifiers, a: Value, b: Value, c: Value, table: int, e: Value) -> Value | tuple[Value, Value]:
    """Each result bit is bit 4a + 2b + c of the table."""
    require(0 <= table < 256, "its table must be from 0 to 255")
    terms = [(a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8)]
    d = functools.reduce(operator.or_, (term for row, term in enumerate(terms) if table >> row & 1), a.like(0))
    return (d, LOGIC[op.combine](d != 0, e)) if op.combine else d


@reuse("shl.type d, a, b:u32", type=BITS)
@reuse("shr.type d, a, b:u32", type=f"{BITS} u16 u32 u64 s16 s32 s64")
def shift(op: Modifiers) -> Operation:
    return bits.SHIFT_LEFT if op.mnemonic == "shl" else bits.SHIFT_RIGHT


@instruction("shf.{l,r}.{clamp,wrap}.b32 d, a, b, c")
def shf(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    """Funnel shift of the 64-bit value b:a."""
    n = _amount(op, c).to(U64)
    return (_joined(b, a) << n >> 32 if op.l else _joined(b, a) >> n).to(U32)


@instruction("popc.{b32,b64} d:u32, a")
def popc(a: Value) -> Value:
    return count_ones(a).to(U32)


@instruction("clz.{b32,b64} d:u32, a")
def clz(a: Value) -> Value:
    return leading_zeros(a).to(U32)


@instruction("brev.{b32,b64} d, a")
def brev(a: Value) -> Value:
    return reverse_bits(a)


@instruction("bfind{.shiftamt}.type d:u32, a", type=FIELDED)
def bfind(op: Modifiers, a: Value) -> Value:
    """The highest bit that differs from the sign."""
    width = a.format.bits
    above = clz(where(a < 0, ~a, a))
    return where(above == width, -1, above if op.shiftamt else width - 1 - above)


@instruction("fns.b32 d, mask, base, offset:s32")
def fns(mask: Value, base: Value, offset: Value) -> Value:
    """The offset-th set bit, counting up or down from the base."""
    is_down = offset < 0
    upward, start = where(is_down, reverse_bits(mask), mask), where(is_down, 31 - base, base)
    candidates = upward & where(offset == 0, shift_left(mask.like(1), start), ~_low_bits(mask, start))
    found, wanted = mask.like(-1), where(offset == 0, 1, abs(offset).bits)
    for bit in reversed(range(32)):
        found = where(
            count_ones(candidates & (2 << bit) - 1) == wanted, where(is_down, found.like(31 - bit), bit), found
        )
    return where(offset == S32.lowest, 0, found)


@instruction("bfe.type d, a, b:u32, c:u32", type=FIELDED)
def bfe(a: Value, b: Value, c: Value) -> Value:
    """The `c` bits from bit `b` up."""
    return bits.extract_field(a, _bit_count(a, b), _bit_count(a, c))


def _inserted(run: Execution) -> Iterator[Wire]:
    width = whole(run, "d").width
    start, length = (run.values(name) & 0xFF if width == 32 else run.values(name) for name in "ce")
    return bits.field_inserted(run, "b", "a", start, length)


@instruction("bfi.{b32,b64} d, a, b, c:u32, e:u32")
@having(Effects(_inserted))
def bfi(a: Value, b: Value, c: Value, e: Value) -> Value:
    """Put the low `e` bits of `a` into `b` at bit `c`."""
    return bits.insert_field(b, a, _bit_count(a, c), _bit_count(a, e))


@instruction("szext.{clamp,wrap}.{u32,s32} d, a, b:u32")
def szext(op: Modifiers, a: Value, b: Value) -> Value:
    return bits.extract_field(a, b.like(0), _amount(op, b))


@instruction("bmsk.{clamp,wrap}.b32 d, a, b")
def bmsk(op: Modifiers, a: Value, b: Value) -> Value:
    return shift_left(_low_bits(a, _amount(op, b)), _amount(op, a))


def _permuted(op: Modifiers, run: Execution) -> Iterator[Wire]:
    selectors = np.take(_PERMUTATIONS[op.mode], run.values("c") & 3) if op.mode else run.values("c")
    for byte in range(4):
        nibble, target = selectors >> 4 * byte & 15, Bits("d", 0, 8 * byte, 8)
        for name, is_picked in (("a", nibble & 4 == 0), ("b", nibble & 4 != 0)):
            yield Wire(Relation.COPY, target, Bits(name, 0, 8 * (nibble & 3), 8), is_picked & (nibble < 8))
            yield Wire(Relation.COMPUTE, target, Bits(name, 0, 8 * (nibble & 3) + 7, 1), is_picked & (nibble >= 8))
    yield from choices(run, "c")


@instruction("prmt.b32{.mode} d, a, b, c", mode=" ".join(_PERMUTATIONS))
@having(lambda op: Effects(functools.partial(_permuted, op)))
def prmt(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    """Each nibble of `c` picks a byte of b:a, and its top bit replicates that byte's sign."""
    if op.mode:
        zero, one, two, three = map(c.like, _PERMUTATIONS[op.mode])
        c = where(c & 2 == 0, where(c & 1 == 0, zero, one), where(c & 1 == 0, two, three))
    result = a.like(0)
    for byte in range(4):
        nibble = c >> 4 * byte
        on_top = (where(nibble & 4 == 0, a, b) << (~nibble & 3) * 8).view(S32)
        result |= where(nibble & 8 == 0, on_top, on_top >> 31).bits >> 24 << 8 * byte
    return result


def _amount(op: Modifiers, n: Value) -> Value:
    return minimum(n, 32) if op.clamp else n & 31


def _bit_count(of: Value, n: Value) -> Value:
    """The manual takes the low byte. An H100 does so only for 32-bit values."""
    return n & 0xFF if of.format.bits == 32 else n


def _joined(high: Value, low: Value) -> Value:
    return high.to(U64) << 32 | low.to(U64)


def _low_bits(like: Value, count: Value) -> Value:
    return ~shift_left(like.like(-1), count)
