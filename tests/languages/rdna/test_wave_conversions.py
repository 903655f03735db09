"""Conversions, against exact fractions and ml_dtypes."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support.rdna import needs_clang, run
from tests.support.rdna_floats import F16, F32, F64, ROUNDINGS, check, computed, in_modes, operands

pytestmark = needs_clang
FP8 = [("fp8", ml_dtypes.float8_e4m3fn, 0xFF), ("bf8", ml_dtypes.float8_e5m2, 0xFE)]


def as_float(source, target, rounding="rn"):
    return lambda a: target.nan_from(source, a) if source.is_nan(a) else target.encoded(source.number(a), rounding)


def as_integer(source, name, whole=math.trunc):
    limits = np.iinfo(f"{name[0]}{int(name[1:]) // 8}")

    def model(a):
        if source.is_nan(a):
            return 0
        x = Fraction(min(max(source.number(a), -1e30), 1e30))
        return min(max(whole(x), limits.min), limits.max) % (1 << limits.bits)

    return model


def packed(model):
    return lambda a, b: model(a) | model(b) << 16


def signed(bits, width):
    return (bits + (1 << width - 1)) % (1 << width) - (1 << width - 1)


@pytest.mark.parametrize(("source", "target"), [(F32, F16), (F16, F32), (F64, F32), (F32, F64)], ids=str)
def test_among_floats(source, target):
    models = {in_modes(f"v_cvt_{target}_{source} d, a", each): as_float(source, target, each) for each in ROUNDINGS}
    check(models, source, operands(source), result=target)


def test_from_and_to_32_bits():
    models = {
        "v_cvt_pk_rtz_f16_f32 d, a, b": packed(as_float(F32, F16, "rz")),
        "v_pack_b32_f16 d, a, b": packed(lambda a: F16.first_nan(a & 0xFFFF) or a & 0xFFFF),
        "v_cvt_f32_ubyte0 d, a": lambda a: F32.encoded(a & 255),
        "v_cvt_f32_ubyte2 d, a": lambda a: F32.encoded(a >> 16 & 255),
        "v_cvt_off_f32_i4 d, a": lambda a: F32.encoded(signed(a, 4) / 16),
        "v_cvt_i32_i16 d, a": lambda a: signed(a, 16) % 2**32,
        "v_cvt_u32_u16 d, a": lambda a: a & 0xFFFF,
        "v_cvt_pk_i16_i32 d, a, b": packed(lambda a: min(max(signed(a, 32), -32768), 32767) & 0xFFFF),
        "v_cvt_pk_u16_u32 d, a, b": packed(lambda a: min(a, 65535)),
        "v_mov_b32 d, 0\n v_sat_pk_u8_i16 d, a": lambda a: sum(
            min(max(signed(a >> 16 * half, 16), 0), 255) << 8 * half for half in range(2)
        ),
        "v_cvt_pk_u8_f32 d, a, b, c": lambda a, b, c: (
            c & ~(255 << b % 4 * 8) | as_integer(F32, "u8", round)(a) << b % 4 * 8
        ),
        "v_cvt_pk_norm_i16_f32 d, a, b": packed(as_integer(F32, "i16", lambda x: round(max(x, -1) * 32767))),
        "v_cvt_pk_norm_u16_f32 d, a, b": packed(as_integer(F32, "u16", lambda x: round(x * 65535))),
    }
    for name, whole in (("floor", math.floor), ("nearest", lambda x: math.floor(x + Fraction(1, 2)))):
        models[f"v_cvt_{name}_i32_f32 d, a"] = lambda a, *, whole=whole: as_integer(F32, "i32", whole)(
            a & F32.sign | F32.infinity if F32.is_nan(a) else a
        )
    for sign in "iu":
        models[f"v_cvt_{sign}32_f32 d, a"] = as_integer(F32, f"{sign}32")
        models[f"v_cvt_pk_{sign}16_f32 d, a, b"] = packed(as_integer(F32, f"{sign}16"))
    for each in ROUNDINGS:
        models[in_modes("v_cvt_f32_i32 d, a", each)] = lambda a, *, each=each: F32.encoded(signed(a, 32), each)
    check(models, F32, operands(F32))


def test_from_and_to_16_and_64_bits():
    models = {
        "v_cvt_f16_u16 d, a": F16.encoded,
        "v_cvt_f16_i16 d, a": lambda a: F16.encoded(signed(a, 16)),
        "v_cvt_i16_f16 d, a": as_integer(F16, "i16"),
        "v_cvt_u16_f16 d, a": as_integer(F16, "u16"),
        "v_cvt_norm_i16_f16 d, a": as_integer(F16, "i16", lambda x: round(max(x, -1) * 32767)),
    }
    check(models, F16, operands(F16))
    check({f"v_cvt_{name}_f64 d, a": as_integer(F64, name) for name in ("i32", "u32")}, F64, operands(F64), result=F32)
    check({"v_cvt_f64_i32 d, a": lambda a: F64.encoded(signed(a, 32))}, F32, operands(F32), result=F64)


@pytest.mark.parametrize(("name", "dtype", "nan"), FP8)
def test_every_fp8_is_widened(name, dtype, nan):
    codes = np.arange(256, dtype="u4")
    values = codes.astype("u1").view(dtype).astype("f4")
    expected = np.where(np.isnan(values), F32.invalid, values.view("u4"))
    text = f"v_cvt_f32_{name}_e64 v2, v1 byte_sel:2\n v_cvt_pk_f32_{name}_e64 v[4:5], v1 op_sel:[1,0]"
    found = run(text, {"v1": codes << 16 | codes[::-1] << 24 | 0x1234}, "v2 v4 v5", "gfx1201")
    np.testing.assert_array_equal([found["v2"], found["v4"], found["v5"][::-1]], [expected] * 3)


@pytest.mark.parametrize(("name", "dtype", "nan"), FP8)
def test_narrowing_to_fp8_saturates_only_if_the_mode_says_so(name, dtype, nan):
    ties = np.arange(0x3500, 0x4900, 8, dtype="u4") << 16
    bits = np.concatenate([ties, ties + 1, ties - 1 | F32.sign, operands(F32)[0].astype("u4")])
    x, largest = bits.view("f4"), float(ml_dtypes.finfo(dtype).max)
    with np.errstate(all="ignore"):
        plain, saturated = (
            np.where(np.isnan(x), nan, each.astype(dtype).view("u1")).astype("u4")
            for each in (x, np.where(np.isinf(x), x, x.clip(-largest, largest)))
        )
    texts = [
        f"v_mov_b32 d, 5\n v_cvt_pk_{name}_f32 d, 0, a op_sel:[0,0,1]",
        f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\n v_mov_b32 d, -1\n v_cvt_pk_{name}_f32 d, a, 0",
    ]
    found = computed(texts, F32, [bits], "gfx1201").values()
    np.testing.assert_array_equal(list(found), [plain << 24 | 5, saturated | 0xFFFF0000])


def test_stochastic_rounding_adds_a_fraction_of_the_last_place():
    x = np.float32([1.03125, 1.03125, -1.03125, 2**-10, 2**-10, 449, 449])
    chance = [0xBFFFFFFF, 0xC0000000, 0xC0000000, 0x7FFFFFFF, 0x80000000, 0, 0xFFFFFFFF]
    (found,) = computed(
        ["v_mov_b32 d, -1\n v_cvt_sr_fp8_f32 d, a, b byte_sel:1"], F32, [x.view("u4"), chance], "gfx1201"
    ).values()
    assert found.tolist() == [0xFFFF00FF | code << 8 for code in (0x38, 0x39, 0xB9, 0, 1, 0x7E, 0x7F)]
