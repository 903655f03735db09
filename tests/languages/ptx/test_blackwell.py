"""Blackwell's scalar forms. No such card was at hand, so the values are those of ml_dtypes and of the manual."""

import ml_dtypes
import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.kernels import apply, launch_of, run

SMALL = {"e2m1": ml_dtypes.float4_e2m1fn, "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn}
# Every tie of the small formats, with its neighbours.
TIES = np.arange(-32, 32, 1 / 32, dtype=np.float32)
VALUES = np.concatenate([TIES, np.nextafter(TIES, 99), np.nextafter(TIES, -99), np.float32([-0.0, np.inf, -1e30])])
EIGHT = "{%t, _, _, 7, %t, _, _, _}"


def codes(values, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -largest, largest).astype(dtype).view(np.uint8).astype(np.uint16)


@pytest.mark.parametrize(("name", "dtype"), SMALL.items())
def test_small_floats_round_to_nearest_even_and_saturate(name, dtype):
    result, shift = (np.uint8, 4) if name == "e2m1" else (np.uint16, 8)
    packed = apply(f"cvt.rn.satfinite.{name}x2.f32 d, a, b", VALUES, VALUES[::-1], result=result)
    np.testing.assert_array_equal(packed, codes(VALUES, dtype) << shift | codes(VALUES[::-1], dtype))
    pairs = TIES.astype(np.float16).view(np.uint32)
    clipped = codes(np.maximum(TIES, 0), dtype)
    packed = apply(f"cvt.rn.satfinite.relu.{name}x2.f16x2 d, a", pairs, result=result)
    np.testing.assert_array_equal(packed, clipped[1::2] << shift | clipped[::2])
    nan = np.float32([-np.nan])
    assert apply(f"cvt.rn.satfinite.{name}x2.f32 d, a, b", nan, nan, result=result) >> shift == codes(np.inf, dtype)


@pytest.mark.parametrize(("name", "dtype"), SMALL.items())
def test_small_floats_widen_exactly(name, dtype):
    low = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8)
    packed = low[::-1] << 4 | low if name == "e2m1" else low[::-1].astype(np.uint16) << 8 | low
    expected = np.stack([low, low[::-1]], axis=1).view(dtype).astype(np.float16)
    assert apply(f"cvt.rn.f16x2.{name}x2 d, a", packed).tobytes() == expected.tobytes()


def test_fp8_comes_from_bf16_too():
    values = TIES.astype(ml_dtypes.bfloat16)
    packed = apply("cvt.rn.satfinite.e4m3x2.bf16x2 d, a", values.view(np.uint32), result=np.uint16)
    assert packed.tobytes() == values.astype(ml_dtypes.float8_e4m3fn).tobytes()


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [("rz", [0, 0, 0, 127, 128, 254, 255, 255]), ("rp.satfinite", [0, 0, 1, 127, 129, 254, 254, 255])],
)
def test_scales_are_powers_of_two(modifiers, expected):
    values = np.float32([0, 2.0**-127, 1.5 * 2.0**-127, 1, -2.0001, 3e38, np.inf, np.nan])
    packed = apply(f"cvt.{modifiers}.ue8m0x2.f32 d, a, b", values, values[::-1], result=np.uint16)
    assert packed.view(np.uint8).reshape(-1, 2).T.tolist() == [expected[::-1], expected]


def test_scales_widen_exactly():
    scales = np.arange(256, dtype=np.uint8)
    widened = apply("cvt.rn.bf16x2.ue8m0x2 d, a", scales.view(np.uint16)).view(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(widened.astype(np.float32), [*2.0 ** np.arange(-127, 128), np.nan])


def test_stochastic_rounding_goes_up_on_a_carry():
    a = np.uint32([0x3F80C000, 0x3F80C000, 0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF])
    random = np.uint32([0x3FFF4000, 0x40003FFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF])
    rounded = apply("cvt.rs.bf16x2.f32 d, a, b, c", a, a | 1 << 31, random)
    assert rounded.tolist() == [0x3F80BF81, 0x3F81BF80, 0x7F80FF80, 0x7F80FF80, 0x7FFF7FFF]
    assert apply("cvt.rs.relu.satfinite.bf16x2.f32 d, a, b, c", a, a | 1 << 31, random)[2] == 0x7F7F0000


def test_mixed_precision_widens_first_and_rounds_once():
    half, single = np.float16([1 + 2**-10]), np.float32([-1])
    assert apply("fma.rn.f32.f16 d, a, b, c", half, half, single, result=np.float32) == 2**-9 + 2**-20
    assert apply("sub.rp.f32.f16 d, a, b", half, single * 2**-30, result=np.float32) == 1 + 2**-10 + 2**-23
    assert apply("add.sat.f32.bf16 d, a, b", np.uint16([0x4040]), single, result=np.float32) == 1


@pytest.mark.parametrize(
    ("modifiers", "expected"), [("min", -20), ("max", 10), ("max.abs", 20), ("min.abs", 0), ("min.NaN", np.nan)]
)
def test_a_warp_reduces_floats(modifiers, expected):
    data = np.float32([np.nan, *range(-20, 11)])
    body = f"""mad.wide.u32 %rd0, %t, 4, %in; ld.global.f32 %r0, [%rd0];
    redux.sync.{modifiers}.f32 %r0, %r0, -1; st.global.f32 [%mine], %r0;"""
    np.testing.assert_array_equal(run(body, data).view(np.float32), np.full(32, expected))


def test_a_wide_store_leaves_its_sinks_alone():
    body = f"""mad.wide.u32 %rd0, %t, 32, %out; st.global.v8.u32 [%rd0], {{9, 9, 9, 9, 9, 9, 9, 9}};
    st.global.v8.u32 [%rd0], {EIGHT};"""
    assert run(body, block=2, words=16).tolist() == [0, 9, 9, 7, 0, 9, 9, 9, 1, 9, 9, 7, 1, 9, 9, 9]


def test_a_bulk_store_clears_shared_memory():
    body = """.shared .align 8 .b32 tile[32]; mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0], 5; bar.sync 0;
    setp.eq.u32 %p0, %t, 0; @%p0 st.bulk.weak.shared::cta [tile+8], 48, 0; bar.sync 0;
    ld.shared.u32 %r0, [%r0]; red.async.release.gpu.global.add.u32 [%mine], %r0;"""
    assert run(body).tolist() == [5] * 2 + [0] * 12 + [5] * 18
    assert broken_declarations(launch_of(body)) == []


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"st.global.v8.u32 [%out+16], {EIGHT}", "not a multiple of 32"),
        ("st.global.v2.u32 [%out], {%t, _}", "only a store of 256 bits"),
        (".shared .align 8 .b8 tile[64]; st.bulk.shared::cta [tile], 12, 0", "clears 12 bytes"),
        ("cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3", "does not implement stochastic rounding"),
    ],
)
def test_misuse_is_explained(statement, message):
    with pytest.raises(rrlab.Error, match=message):
        run(f"{statement};")
