"""Moves, selections, logic, shifts and bit fields."""

import functools
import itertools
import operator
from collections.abc import Iterator

import numpy as np

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import chain, instruction, lowers, type_named
from rrlab.languages.rdna.instructions.control import bit_logic, nonzero
from rrlab.languages.rdna.packing import pair_of
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Bits, Effects, Execution, Relation, Wire
from rrlab.machine.operations import bits
from rrlab.machine.operations.bits import COMBINE, choices, field_moved
from rrlab.numerics.formats import PRED, S16, S32, U8, U16, U32, U64, Format
from rrlab.numerics.integers import find_lsb
from rrlab.numerics.lanes import Value, count_ones, leading_zeros, reverse_bits, where

# Moves and selections.

instruction("s_mov_b{32,64} d, a", "v_mov_b{16,32} d, a")(bits.MOVE)
instruction("s_cselect_b{32,64} d, a, b; c=scc", "s_cmov_b{32,64} d, a; b=d, c=scc")(bits.SELECT)
instruction("v_cndmask_b{16,32} d, b, a, c:mask")(bits.SELECT)

for first, second in itertools.product("lh", repeat=2):
    instruction(f"s_pack_{first}{second}_b32_b16 d:u32, a:u32, b:u32")(pair_of("lh".index(first), "lh".index(second)))


def short_immediate(code: WaveBuilder, element: Format = S32) -> Scalar:
    """The 16 bits that end a SOPK instruction, extended as the element's sign says."""
    return code.resized(code.read(1, S16 if element.is_signed else U16), element)


@lowers("s_movk_i32")
def move_immediate(code: WaveBuilder) -> None:
    code.write(0, short_immediate(code))


@lowers("s_cmovk_i32")
def select_immediate(code: WaveBuilder) -> None:
    code.write(0, code.select(code.scc, short_immediate(code), code.read(0)))


@lowers("s_sext_i32_{kind=i8,i16}")
def extend_sign(code: WaveBuilder, kind: str) -> None:
    code.write(0, code.resized(code.word(1).low(type_named(kind).element), S32))


@lowers("v_swap_{kind=b16,b32}")
def swap(code: WaveBuilder, kind: str) -> None:
    for position in (0, 1):
        code.write(position, code.read(1 - position, type_named(kind)))


# Logic.

instruction("s_not_b{32,64} d, a", flag=nonzero)(bits.INVERT)
instruction("v_not_b{16,32} d, a")(bits.INVERT)

for name, operation in COMBINE.items():
    instruction(f"s_{name}_b{{32,64}} d, a, b", flag=nonzero)(operation)
    instruction(f"v_{name}_b{{16,32}} d, a, b")(operation)

chain("v_or3_b32", COMBINE["or"], COMBINE["or"])
chain("v_xor3_b32", COMBINE["xor"], COMBINE["xor"])
chain("v_and_or_b32", COMBINE["and"], COMBINE["or"])


@lowers("{unit=s}_{logic=nand,nor,xnor,and_not1,or_not1}_{kind=b32,b64}", "{unit=v}_{logic=xnor}_{kind=b32}")
def inverting_logic(code: WaveBuilder, unit: str, logic: str, kind: str) -> None:
    result = bit_logic(code, logic, code.read(1, type_named(kind)), code.read(2, type_named(kind)))
    if unit == "s":
        code.assign("scc", code.apply(operation_of(nonzero), PRED, result=result))
    code.write(0, result)


def _blended(run: Execution) -> Iterator[Wire]:
    """In the longest pieces within which no lane's mask changes."""
    mask = run.values("a")
    changes = np.bitwise_or.reduce(mask ^ mask << 1)
    for low, high in itertools.pairwise([0, *(bit for bit in range(1, 32) if changes >> bit & 1), 32]):
        piece, is_set = Bits("d", 0, low, high - low), mask >> low & 1 != 0
        yield Wire(Relation.COPY, piece, piece._replace(operand="b"), is_set)
        yield Wire(Relation.COPY, piece, piece._replace(operand="c"), ~is_set)
        yield Wire(Relation.CHOOSE, piece, piece._replace(operand="a"))


@instruction("v_bfi_b32 d, a, b, c")
@meaning(Effects(_blended, stays_in_lane=True))
def blend(a: Value, b: Value, c: Value) -> Value:
    return a & b | ~a & c


# Shifts. Only the low bits of an amount count.


@instruction("s_lshl_b{32,64} d, a, b:u32", flag=nonzero)
@instruction("v_lshlrev_b{32,64} d, b:u32, a", "v_lshlrev_b16 d, b, a")
@meaning(Effects(functools.partial(bits.shifted_left, wraps=True), stays_in_lane=True))
def shift_left(a: Value, b: Value) -> Value:
    return a << bits.wrapped_amount(a, b)


@instruction("s_{lshr_b,ashr_i}{32,64} d, a, b:u32", flag=nonzero)
@instruction("v_{lshrrev_b,ashrrev_i}{32,64} d, b:u32, a", "v_{lshrrev_b,ashrrev_i}16 d, b:u16, a")
@meaning(Effects(functools.partial(bits.shifted_right, wraps=True), stays_in_lane=True))
def shift_right(a: Value, b: Value) -> Value:
    return a >> bits.wrapped_amount(a, b)


chain("v_lshl_or_b32", shift_left, COMBINE["or"])


def _halves_shifted(run: Execution, is_left: bool) -> Iterator[Wire]:
    for low in (0, 16):
        amount = run.values("b") >> low & 15
        start, to = (low, low + amount) if is_left else (low + amount, low)
        yield field_moved(run, "a", start, to, 16 - amount)
        if run.operands["a"].type.element.is_signed:
            yield Wire(Relation.COMPUTE, Bits("d", 0, low + 16 - amount, amount), Bits("a", 0, low + 15, 1))
        yield Wire(Relation.CHOOSE, Bits("d", 0, low, 16), Bits("b", 0, low, 4))


@instruction("v_pk_lshlrev_b16 d, b, a")
@meaning(Effects(functools.partial(_halves_shifted, is_left=True), stays_in_lane=True))
def shift_halves_left(a: Value, b: Value) -> Value:
    return shift_left(a, b)


@instruction("v_pk_{lshrrev_b,ashrrev_i}16 d, b, a")
@meaning(Effects(functools.partial(_halves_shifted, is_left=False), stays_in_lane=True))
def shift_halves_right(a: Value, b: Value) -> Value:
    return shift_right(a, b)


def _aligned(run: Execution, unit: int) -> Iterator[Wire]:
    amount = run.values("c") * unit & 31
    yield field_moved(run, "b", amount, 0, 32)
    yield field_moved(run, "a", 0, 32 - amount, amount)
    yield from choices(run, "c")


@instruction("v_alignbit_b32 d, a, b, c:u16")
@meaning(Effects(functools.partial(_aligned, unit=1), stays_in_lane=True))
def align_bits(a: Value, b: Value, c: Value) -> Value:
    """A word of the 64 bits a:b."""
    amount = bits.wrapped_amount(a, c)
    return b >> amount | a << 1 << 31 - amount


@instruction("v_alignbyte_b32 d, a, b, c:u16")
@meaning(Effects(functools.partial(_aligned, unit=8), stays_in_lane=True))
def align_bytes(a: Value, b: Value, c: Value) -> Value:
    return align_bits(a, b, c * 8)


def _permuted(run: Execution) -> Iterator[Wire]:
    for low in range(0, 32, 8):
        selector, target = run.values("c") >> low & 0xFF, Bits("d", 0, low, 8)
        byte = np.where(selector < 8, selector, selector % 4 * 2 + 1)
        is_sign = (selector >= 8) & (selector < 12)
        for name, is_picked in (("b", byte < 4), ("a", byte >= 4)):
            yield Wire(Relation.COPY, target, Bits(name, 0, byte % 4 * 8, 8), is_picked & (selector < 8))
            yield Wire(Relation.COMPUTE, target, Bits(name, 0, byte % 4 * 8 + 7, 1), is_picked & is_sign)
        yield Wire(Relation.CHOOSE, target, target._replace(operand="c"))


@instruction("v_perm_b32 d, a, b, c")
@meaning(Effects(_permuted, stays_in_lane=True))
def permute(a: Value, b: Value, c: Value) -> Value:
    """Each byte of `c` picks one of a:b. 8 to 11 give the sign of a half, 12 gives zeros, and the rest ones."""
    selector = c.view(U8)
    index = where(selector < 8, selector, selector * 2 + 1)
    picked = [
        word.view(U8)[[at // 4 * 4 + byte for at in range(len(selector))]] for word in (b, a) for byte in range(4)
    ]
    for bit in (1, 2, 4):
        picked = [where(index & bit == 0, even, odd) for even, odd in zip(picked[::2], picked[1::2], strict=True)]
    is_ones = (selector > 12) | (selector < 12) & (picked[0].signed < 0)
    return where(selector < 8, picked[0], where(is_ones, selector.like(0xFF), 0)).view(U32)


# Fields and single bits.


@instruction("v_bfe_{u,i}32 d, a, b:u32, c:u32")
@meaning(Effects(lambda run: bits.extracted(run, run.values("b") & 31, run.values("c") & 31), stays_in_lane=True))
def extract(a: Value, b: Value, c: Value) -> Value:
    return bits.extract_field(a, b & 31, c & 31)


def _described_field(run: Execution) -> Iterator[Wire]:
    description = run.values("b")
    return bits.extracted(run, description % run.operands["a"].type.bits, description >> 16 & 0x7F)


@instruction("s_bfe_{u,i}{32,64} d, a, b:u32", flag=nonzero)
@meaning(Effects(_described_field, stays_in_lane=True))
def extract_described(a: Value, b: Value) -> Value:
    """The field's start is in the low half of `b`, and its length in the high half."""
    return bits.extract_field(a, b & a.format.bits - 1, b >> 16 & 0x7F)


@instruction("s_bfm_b32 d, a, b", "v_bfm_b32 d, a, b")
def field_mask(a: Value, b: Value) -> Value:
    return shift_left(shift_left(a.like(1), a) - 1, b)


@instruction("s_bfm_b64 d, a:u32, b:u32")
def wide_field_mask(a: Value, b: Value) -> Value:
    return field_mask(a.to(U64), b)


@instruction("s_bitset{bit=0,1}_b{32,64} d, b:u32; a=d")
def set_bit(bit: str, a: Value, b: Value) -> Value:
    mask = shift_left(a.like(1), b)
    return a | mask if bit == "1" else a & ~mask


@instruction("s_bitcmp{bit=0,1}_b{32,64} a, b:u32; d=scc")
def has_bit(bit: str, a: Value, b: Value) -> Value:
    return shift_right(a, b) & 1 == int(bit)


@instruction("s_brev_b{32,64} d, a", "v_bfrev_b32 d, a")
def reverse(a: Value) -> Value:
    return reverse_bits(a)


@instruction("s_bitreplicate_b64_b32 d:u64, a")
def replicate(a: Value) -> Value:
    return _union((a >> bit & 1).to(U64) * (3 << 2 * bit) for bit in range(32))


@instruction("s_wqm_b{32,64} d, a", flag=nonzero)
def whole_quads(a: Value) -> Value:
    return _occupied_quads(a) * 15


@instruction("s_quadmask_b{32,64} d, a", flag=nonzero)
def quad_mask(a: Value) -> Value:
    occupied = _occupied_quads(a)
    return _union(occupied >> 3 * quad & 1 << quad for quad in range(a.format.bits // 4))


def _occupied_quads(a: Value) -> Value:
    """The lowest of each four bits says whether any of them is set."""
    return _union(a >> bit for bit in range(4)) & a.format.highest // 15


def _union(masks: Iterator[Value]) -> Value:
    return functools.reduce(operator.or_, masks)


# Counts. A search that finds no bit gives -1.


@instruction("s_bcnt{bit=0,1}_i32_b{32,64} d:u32, a", flag=nonzero)
def count_bits(bit: str, a: Value) -> Value:
    return count_ones(a if bit == "1" else ~a).to(U32)


@instruction("v_bcnt_u32_b32 d, a, b")
def add_count(a: Value, b: Value) -> Value:
    return count_ones(a) + b


@instruction("s_clz_i32_u{32,64} d:u32, a", "v_clz_i32_u32 d, a")
def count_leading_zeros(a: Value) -> Value:
    return where(a == 0, -1, leading_zeros(a).to(U32))


@instruction("s_cls_i32{,_i64} d:u32, a", "v_cls_i32 d:u32, a")
def count_leading_signs(a: Value) -> Value:
    return count_leading_zeros(where(a < 0, ~a, a))


@instruction("s_ctz_i32_b{32,64} d:u32, a", "v_ctz_i32_b32 d, a")
def count_trailing_zeros(a: Value) -> Value:
    return find_lsb(a, U32)
