"""Integer and bit instructions, against models in Python's own integers that follow AMD's manuals."""

import inspect
import itertools
import operator
import re

import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.rdna import CLANG, compiled, needs_clang, on_both_targets, port_of, run, wave_port

pytestmark = needs_clang

EDGES = [0, 1, 2**31 - 1, 2**31, 2**32 - 1, 0x7FFF8000, 0x00800021, 0x0020001F]
RANDOM = np.random.default_rng(15)
# The low words of a, b and c meet every edge, and are then random, of all sizes and with small bytes.
LOW = np.vstack(
    [
        list(itertools.product(EDGES, repeat=3)),
        RANDOM.integers(2**32, size=(128, 3)) >> RANDOM.integers(32, size=(128, 3)),
        RANDOM.integers(2**32, size=(128, 3)) & [2**32 - 1, 2**32 - 1, 0x0F0F0F0F],
    ]
)
HIGH = np.where(RANDOM.random(LOW.shape) < 0.6, RANDOM.choice(EDGES[:5], LOW.shape), RANDOM.permutation(LOW))
CARRY = RANDOM.integers(2, size=len(LOW))
OLD = 0x5A5AA5A5  # in each word of the result's registers


def u(x, bits=32):
    return x % 2**bits


def i(x, bits=32):
    return u(x + 2 ** (bits - 1), bits) - 2 ** (bits - 1)


def fit(x, kind, bits=32):
    lowest = 0 if kind is u else -(2 ** (bits - 1))
    return min(max(x, lowest), lowest + 2**bits - 1)


def parts(x, bits, kind=u):
    return [kind(x >> low, bits) for low in range(0, 32, bits)]


def joined(numbers, bits):
    return sum(u(each, bits) << bits * at for at, each in enumerate(numbers))


def low_half(x):
    return joined([x, OLD >> 16], 16)


def with_scc(x, bits=32):
    return x, u(x, bits) != 0


def carried(x, kind=u):
    return x, kind(x) != x


def digits(x, bits):
    return f"{u(x, bits):0{bits}b}"


def field(x, start, length, kind):
    return kind(x >> start, length) if length else 0


def sad(a, b, bits=8, masked=False):
    return sum(abs(x - y) for x, y in zip(parts(a, bits), parts(b, bits), strict=True) if y or not masked)


def dot(a, b, bits, first=u, second=u):
    return sum(map(operator.mul, parts(a, bits, first), parts(b, bits, second)))


def perm(a, b, c):
    data = parts(b, 8) + parts(a, 8)
    table = [*data, *(-(each >> 7) for each in data[1::2]), 0, 255]
    return joined([table[min(each, 13)] for each in parts(c, 8)], 8)


# Each line has a model that gives the result, or the result and the flag, or only the flag as a bool. Capitals are
# pairs of registers, and `k` is the carry in and out. A flag that the model does not give must stay.

LOGIC = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "and_not1": lambda a, b: a & ~b,
    "or_not1": lambda a, b: a | ~b,
}


def scalar_bits(n):
    d, x, y = "dab" if n == 32 else "DAB"
    old = joined([OLD, OLD], 32)
    return {
        **{f"s_{name}_b{n} {d}, {x}, {y}": lambda a, b, f=f: with_scc(f(a, b), n) for name, f in LOGIC.items()},
        f"s_not_b{n} {d}, {x}": lambda a: with_scc(~a, n),
        f"s_cselect_b{n} {d}, {x}, {y}": lambda a, b, k: a if k else b,
        f"s_cmov_b{n} {d}, {x}": lambda a, k: a if k else old,
        f"s_lshl_b{n} {d}, {x}, b": lambda a, b: with_scc(a << b % n, n),
        f"s_lshr_b{n} {d}, {x}, b": lambda a, b: with_scc(a >> b % n, n),
        f"s_ashr_i{n} {d}, {x}, b": lambda a, b: with_scc(i(a, n) >> b % n, n),
        f"s_bfe_u{n} {d}, {x}, b": lambda a, b: with_scc(field(a, b % n, u(b >> 16, 7), u), n),
        f"s_bfe_i{n} {d}, {x}, b": lambda a, b: with_scc(field(i(a, n), b % n, u(b >> 16, 7), i), n),
        f"s_bfm_b{n} {d}, a, b": lambda a, b: 2 ** (a % n) - 1 << b % n,
        f"s_bitset0_b{n} {d}, a": lambda a: old & ~(2 ** (a % n)),
        f"s_bitset1_b{n} {d}, a": lambda a: old | 2 ** (a % n),
        f"s_bitcmp0_b{n} {x}, b": lambda a, b: digits(a, n)[-1 - b % n] == "0",
        f"s_bitcmp1_b{n} {x}, b": lambda a, b: digits(a, n)[-1 - b % n] == "1",
        f"s_brev_b{n} {d}, {x}": lambda a: int(digits(a, n)[::-1], 2),
        f"s_bcnt0_i32_b{n} d, {x}": lambda a: with_scc(digits(a, n).count("0")),
        f"s_bcnt1_i32_b{n} d, {x}": lambda a: with_scc(digits(a, n).count("1")),
        f"s_clz_i32_u{n} d, {x}": lambda a: digits(a, n).find("1"),
        f"s_ctz_i32_b{n} d, {x}": lambda a: digits(a, n)[::-1].find("1"),
        f"s_cls_i32{'_i64' if n == 64 else ''} d, {x}": lambda a: digits(a, n).find("0" if i(a, n) < 0 else "1"),
        f"s_wqm_b{n} {d}, {x}": lambda a: with_scc(joined([15 if u(a >> q, 4) else 0 for q in range(0, n, 4)], 4), n),
        f"s_quadmask_b{n} {d}, {x}": lambda a: with_scc(joined([u(a >> q, 4) > 0 for q in range(0, n, 4)], 1), n),
    }


# The assembler takes RDNA 3's names for RDNA 4 too, and the disassembler gives the new ones.
SCALAR = {
    "s_add_u32 d, a, b": lambda a, b: carried(a + b),
    "s_sub_u32 d, a, b": lambda a, b: carried(a - b),
    "s_add_i32 d, a, b": lambda a, b: carried(i(a) + i(b), i),
    "s_sub_i32 d, a, b": lambda a, b: carried(i(a) - i(b), i),
    "s_addc_u32 d, a, b": lambda a, b, k: carried(a + b + k),
    "s_subb_u32 d, a, b": lambda a, b, k: carried(a - b - k),
    **{f"s_lshl{n}_add_u32 d, a, b": lambda a, b, n=n: carried((a << n) + b) for n in range(1, 5)},
    "s_abs_i32 d, a": lambda a: with_scc(abs(i(a))),
    "s_absdiff_i32 d, a, b": lambda a, b: with_scc(abs(i(a - b))),
    "s_mul_i32 d, a, b": lambda a, b: a * b,
    "s_mul_hi_u32 d, a, b": lambda a, b: a * b >> 32,
    "s_mul_hi_i32 d, a, b": lambda a, b: i(a) * i(b) >> 32,
    "s_min_u32 d, a, b": lambda a, b: (min(a, b), a < b),
    "s_min_i32 d, a, b": lambda a, b: (min(i(a), i(b)), i(a) < i(b)),
    "s_max_u32 d, a, b": lambda a, b: (max(a, b), a >= b),
    "s_max_i32 d, a, b": lambda a, b: (max(i(a), i(b)), i(a) >= i(b)),
    "s_movk_i32 d, 0x8001": lambda: -0x7FFF,
    "s_movk_i32 d, 0x7001": lambda: 0x7001,
    "s_cmovk_i32 d, 0xfffe": lambda k: -2 if k else OLD,
    "s_mov_b32 d, a\n s_addk_i32 d, 0xfffe": lambda a: carried(i(a) - 2, i),
    "s_mov_b32 d, a\n s_addk_i32 d, 2": lambda a: carried(i(a) + 2, i),
    "s_mov_b32 d, a\n s_mulk_i32 d, 0xfffd": lambda a: a * -3,
    "s_sext_i32_i8 d, a": lambda a: i(a, 8),
    "s_sext_i32_i8 d, 0x180": lambda: -128,
    "s_sext_i32_i16 d, a": lambda a: i(a, 16),
    "s_pack_ll_b32_b16 d, a, b": lambda a, b: joined([a, b], 16),
    "s_pack_lh_b32_b16 d, a, b": lambda a, b: joined([a, b >> 16], 16),
    "s_pack_hl_b32_b16 d, a, b": lambda a, b: joined([a >> 16, b], 16),
    "s_pack_hh_b32_b16 d, a, b": lambda a, b: joined([a >> 16, b >> 16], 16),
    "s_bitreplicate_b64_b32 D, a": lambda a: int("".join(2 * each for each in digits(a, 32)), 2),
}
SCALAR_OF_RDNA_4 = {
    "s_add_nc_u64 D, A, B": lambda a, b: a + b,
    "s_sub_nc_u64 D, A, B": lambda a, b: a - b,
    "s_mul_u64 D, A, B": lambda a, b: a * b,
}

VECTOR_BITS = {
    **{f"v_{name}_b32 d, a, b": LOGIC[name] for name in ("and", "or", "xor", "xnor")},
    "v_not_b32 d, a": lambda a: ~a,
    "v_or3_b32 d, a, b, c": lambda a, b, c: a | b | c,
    "v_xor3_b32 d, a, b, c": lambda a, b, c: a ^ b ^ c,
    "v_and_or_b32 d, a, b, c": lambda a, b, c: a & b | c,
    "v_lshl_or_b32 d, a, b, c": lambda a, b, c: a << b % 32 | c,
    "v_bfi_b32 d, a, b, c": lambda a, b, c: c ^ a & (b ^ c),
    "v_cndmask_b32 d, a, b, k": lambda a, b, k: b if k else a,
    "v_cndmask_b32 d, -a, |b|, k": lambda a, b, k: u(b, 31) if k else a ^ 2**31,
    "v_cndmask_b32 d, 1.0, -|b|, k": lambda b, k: b | 2**31 if k else 0x3F800000,
    "v_lshlrev_b32 d, a, b": lambda a, b: b << a % 32,
    "v_lshrrev_b32 d, a, b": lambda a, b: b >> a % 32,
    "v_ashrrev_i32 d, a, b": lambda a, b: i(b) >> a % 32,
    "v_lshlrev_b64 D, a, B": lambda a, b: b << a % 64,
    "v_lshrrev_b64 D, a, B": lambda a, b: b >> a % 64,
    "v_ashrrev_i64 D, a, B": lambda a, b: i(b, 64) >> a % 64,
    "v_alignbit_b32 d, a, b, c.l": lambda a, b, c: joined([b, a], 32) >> c % 32,
    "v_alignbyte_b32 d, a, b, c.l": lambda a, b, c: joined([b, a], 32) >> c % 4 * 8,
    "v_perm_b32 d, a, b, c": perm,
    "v_bfe_u32 d, a, b, c": lambda a, b, c: field(a, b % 32, c % 32, u),
    "v_bfe_i32 d, a, b, c": lambda a, b, c: field(i(a), b % 32, c % 32, i),
    "v_bfm_b32 d, a, b": lambda a, b: 2 ** (a % 32) - 1 << b % 32,
    "v_bfrev_b32 d, a": lambda a: int(digits(a, 32)[::-1], 2),
    "v_bcnt_u32_b32 d, a, b": lambda a, b: a.bit_count() + b,
    "v_clz_i32_u32 d, a": lambda a: digits(a, 32).find("1"),
    "v_ctz_i32_b32 d, a": lambda a: digits(a, 32)[::-1].find("1"),
    "v_cls_i32 d, a": lambda a: digits(a, 32).find("0" if i(a) < 0 else "1"),
    **{f"v_{name}_b16 d.l, a.l, b.l": lambda a, b, f=LOGIC[name]: low_half(f(a, b)) for name in ("and", "or", "xor")},
    "v_not_b16 d.l, a.l": lambda a: low_half(~a),
    "v_cndmask_b16 d.l, -a.l, b.l, k": lambda a, b, k: low_half(b if k else a ^ 0x8000),
    "v_lshlrev_b16 d.l, a.l, b.l": lambda a, b: low_half(b << a % 16),
    "v_lshrrev_b16 d.l, a.l, b.l": lambda a, b: low_half(u(b, 16) >> a % 16),
    "v_ashrrev_i16 d.l, a.l, b.l": lambda a, b: low_half(i(b, 16) >> a % 16),
}


def packed(function, kind):
    return lambda a, b, c: joined(map(function, *(parts(each, 16, kind) for each in (a, b, c))), 16)


VECTOR_BITS |= {
    "v_pk_lshlrev_b16 d, a, b": packed(lambda a, b, c: b << a % 16, u),
    "v_pk_lshrrev_b16 d, a, b": packed(lambda a, b, c: b >> a % 16, u),
    "v_pk_ashrrev_i16 d, a, b": packed(lambda a, b, c: b >> a % 16, i),
    "v_pk_ashrrev_i16 d, 3, b op_sel_hi:[0,1]": packed(lambda a, b, c: b >> 3, i),
}


def saturable(line, kind, exact, has_carry=False):
    """Without and with `clamp`."""

    def model(a, b, c, k, clamps=False):
        number = exact(kind(a), kind(b), kind(c), k)
        result = fit(number, kind) if clamps else number
        return (result, u(number) != number) if has_carry else result

    return {line: model, f"{line} clamp": lambda a, b, c, k: model(a, b, c, k, clamps=True)}


def vector_arithmetic(kind):
    t, wide = kind.__name__, lambda a, b, c: kind(a) * kind(b) + kind(c, 64)
    lines = {
        **saturable(f"v_add_nc_{t}32 d, a, b", kind, lambda a, b, c, k: a + b),
        **saturable(f"v_sub_nc_{t}32 d, a, b", kind, lambda a, b, c, k: a - b),
        **saturable(f"v_mul_{t}32_{t}24 d, a, b", kind, lambda a, b, c, k: kind(a, 24) * kind(b, 24)),
        **saturable(f"v_mad_{t}32_{t}24 d, a, b, c", kind, lambda a, b, c, k: kind(a, 24) * kind(b, 24) + c),
        **saturable(f"v_mad_{t}32_{t}16 d, a.l, b.l, c", kind, lambda a, b, c, k: kind(a, 16) * kind(b, 16) + c),
        f"v_mul_hi_{t}32 d, a, b": lambda a, b: kind(a) * kind(b) >> 32,
        f"v_mul_hi_{t}32_{t}24 d, a, b": lambda a, b: kind(a, 24) * kind(b, 24) >> 32,
        f"v_mad_{t}64_{t}32 D, k, a, b, C": lambda a, b, c: (wide(a, b, c), wide(a, b, c) >> 64 & 1),
        f"v_mad_{t}64_{t}32 D, null, a, b, C clamp": lambda a, b, c: fit(wide(a, b, c), kind, 64),
        f"v_mad_{t}64_{t}32 D, null, a, -3, -1": lambda a: wide(a, -3, -1),
        f"v_minmax_{t}32 d, a, b, c": lambda a, b, c: max(min(kind(a), kind(b)), kind(c)),
        f"v_maxmin_{t}32 d, a, b, c": lambda a, b, c: min(max(kind(a), kind(b)), kind(c)),
    }
    for n, half, put in ((32, "", u), (16, ".l", low_half)):
        for name, count, rank in (("min", 2, 0), ("max", 2, 1), ("min3", 3, 0), ("med3", 3, 1), ("max3", 3, 2)):

            def ranked(a, b, c, n=n, count=count, rank=rank, put=put):
                return put(sorted(kind(each, n) for each in (a, b, c)[:count])[rank])

            lines[f"v_{name}_{t}{n} " + ", ".join(each + half for each in "dabc"[: 1 + count])] = ranked
    for name, count, exact in (
        ("add", 2, lambda a, b, c: a + b),
        ("sub", 2, lambda a, b, c: a - b),
        ("mad", 3, lambda a, b, c: a * b + c),
    ):
        operands = "dabc"[: 1 + count]
        for clamp, function in (("", exact), (" clamp", lambda *abc, f=exact: fit(f(*abc), kind, 16))):
            both = lines[f"v_pk_{name}_{t}16 {', '.join(operands)}{clamp}"] = packed(function, kind)
            single = f"v_{name}{'' if name == 'mad' else '_nc'}_{t}16 {'.l, '.join(operands)}.l{clamp}"
            lines[single] = lambda a, b, c, both=both: low_half(both(a, b, c))
    return lines | {
        f"v_pk_min_{t}16 d, a, b": packed(lambda a, b, c: min(a, b), kind),
        f"v_pk_max_{t}16 d, a, b": packed(lambda a, b, c: max(a, b), kind),
    }


VECTOR = {
    **saturable("v_subrev_nc_u32 d, a, b", u, lambda a, b, c, k: b - a),
    **saturable("v_add_co_u32 d, k, a, b", u, lambda a, b, c, k: a + b, has_carry=True),
    **saturable("v_sub_co_u32 d, k, a, b", u, lambda a, b, c, k: a - b, has_carry=True),
    **saturable("v_subrev_co_u32 d, k, a, b", u, lambda a, b, c, k: b - a, has_carry=True),
    **saturable("v_add_co_ci_u32 d, k, a, b, k", u, lambda a, b, c, k: a + b + k, has_carry=True),
    **saturable("v_sub_co_ci_u32 d, k, a, b, k", u, lambda a, b, c, k: a - b - k, has_carry=True),
    **saturable("v_subrev_co_ci_u32 d, k, a, b, k", u, lambda a, b, c, k: b - a - k, has_carry=True),
    "v_add3_u32 d, a, b, c": lambda a, b, c: a + b + c,
    "v_xad_u32 d, a, b, c": lambda a, b, c: (a ^ b) + c,
    "v_lshl_add_u32 d, a, b, c": lambda a, b, c: (a << b % 32) + c,
    "v_add_lshl_u32 d, a, b, c": lambda a, b, c: a + b << c % 32,
    "v_mul_lo_u32 d, a, b": lambda a, b: a * b,
    "v_mul_lo_u16 d.l, a.l, b.l": lambda a, b: low_half(a * b),
    "v_pk_mul_lo_u16 d, a, b": packed(lambda a, b, c: a * b, u),
    "v_pk_add_u16 d, a, b op_sel:[1,0] op_sel_hi:[0,0]": lambda a, b: joined([(a >> 16) + b, a + b], 16),
    "v_add_nc_u16 d.h, a.h, b.l op_sel:[1,0,1]": lambda a, b: joined([OLD, (a >> 16) + b], 16),
    "v_mad_u32_u16 d, a.l, b.h, c op_sel:[0,1,0,0]": lambda a, b, c: u(a, 16) * (b >> 16) + c,
}
SUMS = {
    **saturable("v_dot4_u32_u8 d, a, b, c", u, lambda a, b, c, k: dot(a, b, 8) + c),
    **saturable("v_dot8_u32_u4 d, a, b, c", u, lambda a, b, c, k: dot(a, b, 4) + c),
    **saturable("v_dot4_i32_iu8 d, a, b, c", i, lambda a, b, c, k: dot(a, b, 8) + c),
    **saturable("v_dot4_i32_iu8 d, a, b, c neg_lo:[1,0,0]", i, lambda a, b, c, k: dot(a, b, 8, i, u) + c),
    **saturable("v_dot4_i32_iu8 d, a, b, c neg_lo:[1,1,0]", i, lambda a, b, c, k: dot(a, b, 8, i, i) + c),
    **saturable("v_dot8_i32_iu4 d, a, b, c neg_lo:[0,1,0]", i, lambda a, b, c, k: dot(a, b, 4, u, i) + c),
    **saturable("v_sad_u8 d, a, b, c", u, lambda a, b, c, k: sad(a, b) + c),
    **saturable("v_sad_hi_u8 d, a, b, c", u, lambda a, b, c, k: (sad(a, b) << 16) + c),
    "v_sad_u16 d, a, b, c": lambda a, b, c: sad(a, b, 16) + c,
    "v_sad_u32 d, a, b, c": lambda a, b, c: abs(a - b) + c,
    "v_msad_u8 d, a, b, c": lambda a, b, c: sad(a, b, masked=True) + c,
    "v_lerp_u8 d, a, b, c": lambda a, b, c: joined(
        [(x + y + z % 2) // 2 for x, y, z in zip(*(parts(each, 8) for each in (a, b, c)), strict=True)], 8
    ),
    "v_qsad_pk_u16_u8 D, A, b, C": lambda a, b, c: joined([sad(a >> 8 * n, b) + (c >> 16 * n) for n in range(4)], 16),
    "v_mqsad_pk_u16_u8 D, A, b, C": lambda a, b, c: joined(
        [sad(a >> 8 * n, b, masked=True) + (c >> 16 * n) for n in range(4)], 16
    ),
}
FAMILIES = {
    "scalar bits of words": scalar_bits(32),
    "scalar bits of pairs": scalar_bits(64),
    "scalar arithmetic": SCALAR,
    "vector bits": VECTOR_BITS,
    "vector arithmetic": VECTOR,
    "unsigned": vector_arithmetic(u),
    "signed": vector_arithmetic(i),
    "dots and differences": SUMS,
}


def with_halves(line, target):
    """Only newer assemblers name halves in long encodings, and only for RDNA 3. Others leave them to op_sel."""
    return re.sub(r"\.[lh]\b", "", line) if CLANG == "clang-19" or target != "gfx1100" else line


def program(lines, target="gfx1100"):
    """The text and the inputs. Line n leaves its result and its flag in the three registers from v(20 + 3 n)."""
    file = next(iter(lines))[0]
    names = {"k": "vcc_lo"}
    for number, name in zip(range(4, 12, 2), "abcd", strict=True):
        names |= {name: f"{file}{number}", name.upper(): f"{file}[{number}:{number + 1}]"}
    text = []
    for at, line in zip(itertools.count(20, 3), lines):
        text += [f"{file}_mov_b32 {file}10, {OLD}", f"{file}_mov_b32 {file}11, {OLD}"]
        text += [f"{file}_cmp_lt_u32 {'vcc_lo, ' if file == 'v' else ''}0, {file}12"]
        text += [with_halves(re.sub(r"\b[a-dA-Dk]\b", lambda found: names[found[0]], line), target)]
        text += [f"v_mov_b32 v{at}, {file}10", f"v_mov_b32 v{at + 1}, {file}11"]
        text += ["s_cselect_b32 vcc_lo, -1, 0"] if file == "s" else []
        text += [f"v_cndmask_b32 v{at + 2}, 0, 1, vcc_lo"]
    columns = [words[:, operand] for operand in range(3) for words in (LOW, HIGH)]
    return "\n".join(text), {f"{file}{4 + at}": each for at, each in enumerate(columns)} | {f"{file}12": CARRY}


def expected(line, model):
    words, wanted = re.findall(r"\w+", line), inspect.signature(model).parameters
    for low, high, k in zip(LOW.tolist(), HIGH.tolist(), CARRY.tolist(), strict=True):
        given = {name: low[at] | (high[at] << 32 if name.upper() in words else 0) for at, name in enumerate("abc")}
        result = model(**{name: each for name, each in (given | {"k": k}).items() if name in wanted})
        result, flag = (OLD, result) if isinstance(result, bool) else result if type(result) is tuple else (result, k)
        yield [u(result), u(result >> 32) if "D" in words else OLD, int(flag)]


def wrong_lines(lines, target):
    found = run(*program(lines, target), [f"v{20 + at}" for at in range(3 * len(lines))], target)
    results = np.array(list(found.values())).reshape(len(lines), 3, len(LOW), -1)[..., 0]
    return [
        line
        for (line, model), result in zip(lines.items(), results, strict=True)
        if result.T.tolist() != list(expected(line, model))
    ]


@on_both_targets
@pytest.mark.parametrize("family", FAMILIES)
def test_results_and_flags(family, target):
    assert wrong_lines(FAMILIES[family], target) == []


def test_scalar_arithmetic_of_64_bits():
    assert wrong_lines(SCALAR_OF_RDNA_4, "gfx1201") == []


@pytest.mark.parametrize("family", FAMILIES)
def test_effects_hold(family):
    text, inputs = program(FAMILIES[family])
    assert broken_declarations(wave_port(text, {name: each[-32:] for name, each in inputs.items()}, [])) == []


def test_four_sums_of_differences_in_words():
    a, b = 0x0123456789ABCDEF, 0x8000FF10
    inputs = {"v1": u(a), "v2": a >> 32, "v3": b, "v4": 1, "v5": 2**20, "v6": 3, "v7": 4}
    found = run("v_mqsad_u32_u8 v[8:11], v[1:2], v3, v[4:7]", inputs, "v8 v9 v10 v11")
    sums = [sad(a >> 8 * n, b, masked=True) + inputs[f"v{4 + n}"] for n in range(4)]
    assert [each[0] for each in found.values()] == sums


def test_a_swap_changes_only_the_lanes_of_exec():
    found = run("v_swap_b32 v1, v2", {"v1": 1, "v2": 2, "exec_lo": 1}, "v1 v2")
    assert (found["v1"][:2].tolist(), found["v2"][:2].tolist()) == ([2, 1], [1, 2])


@pytest.mark.parametrize(
    ("line", "offsets", "after"),
    [
        ("v_movrels_b32 v4, v6", [0, 1, -1], [[6, 5, 6, 7], [7, 5, 6, 7], [5, 5, 6, 7]]),
        ("v_movrels_b32 v4, v6\n v_sub_nc_u32 v4, v4, v0", [1000], [[0, 5, 6, 7]]),
        ("v_movreld_b32 v5, 9", [0, 2, -1, 1000], [[4, 9, 6, 7], [4, 5, 6, 9], [9, 5, 6, 7], [4, 5, 6, 7]]),
        ("s_mov_b32 exec_lo, 1\n v_movreld_b32 v5, 9", [1], [[4, 5, 6, 7]]),
        ("v_movrelsd_b32 v4, v6", [1], [[4, 7, 6, 7]]),
        ("v_movrelsd_2_b32 v4, v4", [0x20001], [[4, 5, 5, 7]]),
        ("v_swaprel_b32 v4, v4", [0x30001], [[4, 7, 6, 5]]),
        ("s_movrels_b32 s4, s5", [0, 2], [[5, 5, 6, 7], [7, 5, 6, 7]]),
        ("s_movrels_b64 s[4:5], s[4:5]", [2], [[6, 7, 6, 7]]),
        ("s_movreld_b32 s4, s7", [1, 2], [[4, 7, 6, 7], [4, 5, 7, 7]]),
        ("s_movreld_b64 s[4:5], s[4:5]", [2], [[4, 5, 4, 5]]),
        ("s_movrelsd_2_b32 s4, s4", [0x10003], [[4, 7, 6, 7]]),
    ],
)
def test_registers_are_indexed_by_m0(line, offsets, after):
    file = line.split("\n")[-1].strip()[0]
    registers = {f"{file}{number}": number for number in range(4, 8)}
    found = run(line, {"m0": offsets, **registers}, registers)
    assert np.array([each.reshape(len(offsets), -1)[:, -1] for each in found.values()]).T.tolist() == after


INDEXED = """
typedef unsigned Table __attribute__((ext_vector_type(32)));
extern "C" __attribute__((global)) void test(Table *tables, unsigned *found, int to, int from) {
    unsigned lane = __builtin_amdgcn_workitem_id_x();
    Table table = tables[lane];
    for (int turn = 0; turn < to; turn++) table[turn * 3 + 1] += table[from + turn];
    found[lane] = table[from];
    tables[lane] = table;
}
"""


@on_both_targets
def test_a_compiled_array_in_registers(target):
    tables = np.arange(1024, dtype=np.uint32).reshape(32, 32)
    port = port_of(compiled(INDEXED, target, "-O2"), [tables, np.zeros(32, np.uint32), np.int32(5), np.int32(4)])
    result, wanted = rrlab.replay(port, progress=False), tables.copy()
    for turn in range(5):
        wanted[:, turn * 3 + 1] += wanted[:, 4 + turn]
    assert result.view("arg0").values.tolist() == wanted.tolist()
    assert result.view("arg1").values.tolist() == wanted[:, 4].tolist()
