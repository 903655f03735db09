"""Transcendental instructions, and the compiled sequences that make exact quotients and roots of them."""

import math
from fractions import Fraction

import numpy as np
import pytest

import rrlab
from rrlab.numerics.profiles import PROFILES
from tests.support.rdna import compiled, needs_clang, on_both_targets, port_of, wave_port
from tests.support.rdna_floats import F16, F32, F64, computed, operands

pytestmark = needs_clang
COUNT = 1 << 14
TYPES = {"f4": "float", "f8": "double", "f2": "_Float16", "u4": "unsigned", "i2": "short", "u8": "unsigned long"}
SOURCE = """
#define KERNEL extern "C" __attribute__((global)) void
#define INDEX (__builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x())
KERNEL root_f4(float *d, float *a) { d[INDEX] = __builtin_sqrtf(a[INDEX]); }
KERNEL root_f8(double *d, double *a) { d[INDEX] = __builtin_sqrt(a[INDEX]); }
KERNEL root_f2(_Float16 *d, _Float16 *a) { d[INDEX] = __builtin_sqrtf16(a[INDEX]); }
KERNEL estimates(float *d, float *a) {
  float x = a[INDEX], scale = __builtin_amdgcn_rsqf(x), inverse = __builtin_amdgcn_rcpf((float)(unsigned)x);
  d[INDEX] = __builtin_fmaf(x * scale, scale * 0.5f, 1) + x * inverse / x;
}
""" + "".join(
    f"KERNEL divide_{dtype}({name} *d, {name} *a, {name} *b) {{ d[INDEX] = a[INDEX] / b[INDEX]; }}\n"
    for dtype, name in TYPES.items()
)
BUILDS = [("gfx1100", "-O2", "sm_90"), ("gfx1201", "-O0", "ideal")]


def hard_operands(dtype):
    """Any bits, subnormals, significands of nearly all ones, and quotients that tie between subnormals."""
    random, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    bits = random.integers(0, 1 << 8 * size, (2, COUNT), f"u{size}")
    part = COUNT // 8
    for row, start in ((0, part), (1, part + part // 2)):
        bits[row, start : start + part] >>= random.integers(0, 8 * size, part, f"u{size}")
    if dtype[0] != "f":
        bits[1, : part // 2] = ~random.integers(0, 300, part // 2, f"u{size}")
        return np.where(bits == 0, 1, bits).view(dtype)
    kind = {2: F16, 4: F32, 8: F64}[size]
    bits[:, :256] = [each[:256] for each in operands(kind)[:2]]
    bits[1, 3 * part : 4 * part] |= 2 * kind.quiet - 4
    bits[0, 4 * part : 5 * part] >>= 8 * size - kind.fraction_bits - 1
    bits[1, 4 * part : 5 * part] = random.integers(1, 30, part).astype(dtype).view(f"u{size}")
    return bits.view(dtype)


def replayed(kernel, inputs, target, level, numerics, *options):
    port = port_of(
        compiled(SOURCE, target, level, *options), [np.zeros_like(inputs[0]), *inputs], COUNT // 256, 256, kernel
    )
    result = rrlab.replay(port, progress=False, numerics=numerics)
    return result.view("arg0").values, [note for note in result.notes if "approximated" in note]


def assert_same(found, expected):
    """Any NaN stands for any other."""
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("build", BUILDS, ids="".join)
@pytest.mark.parametrize("dtype", TYPES)
def test_division_is_exact_under_any_profile(dtype, build):
    a, b = hard_operands(dtype)
    found, notes = replayed(f"divide_{dtype}", [a, b], *build)
    with np.errstate(all="ignore"):
        expected = a // b if dtype[0] == "u" else (a / b).astype(dtype)
        if dtype == "f2":  # clang 19 only multiplies by the reciprocal, which can miss a tie between subnormals
            is_tie = a.astype("f8") / b * 2.0**24 % 1 == 0.5
            found, expected = found[~is_tie], expected[~is_tie]
    assert_same(found, expected)
    assert dtype == "f2" or not notes


@pytest.mark.parametrize("build", BUILDS, ids="".join)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_square_roots_are_exact_under_any_profile(dtype, build):
    a = hard_operands(dtype)[1]
    found, notes = replayed(f"root_{dtype}", [a], *build)
    with np.errstate(all="ignore"):
        assert_same(found, np.sqrt(a))
    assert bool(notes) == (dtype == "f2")


def test_division_and_roots_in_a_kernel_that_flushes():
    def flushed(x):
        return np.where(abs(x) < 2.0**-126, np.copysign(0, x), x).astype("f4")

    a, b = hard_operands("f4")
    build = (*BUILDS[0], "-fgpu-flush-denormals-to-zero")
    with np.errstate(all="ignore"):
        for kernel, expected in (("divide", flushed(flushed(a) / flushed(b))), ("root", np.sqrt(flushed(a)))):
            found, notes = replayed(f"{kernel}_f4", [a, b][: 2 if kernel == "divide" else 1], *build)
            assert_same(found, expected)
            assert not notes


def test_estimates_that_only_resemble_those_sequences_are_noted():
    _, (note,) = replayed("estimates", [np.ones(COUNT, "f4")], *BUILDS[0])
    assert note.endswith("these are approximated: v_rcp_iflag_f32, v_rsq_f32.")


@pytest.mark.parametrize("numerics", PROFILES)
def test_what_ran_is_noted_under_any_profile(numerics):
    text = """
        v_exp_f32 v1, v1
        v_dot2_f32_f16 v1, v1, v1, v1
        v_wmma_f32_16x16x16_f16 v[8:15], v[16:23], v[24:31], 0
        s_cbranch_execnz 1
        v_sin_f32 v1, v1
    """
    notes = rrlab.replay(wave_port(text, {"v1": 0}, ["v1"]), progress=False, numerics=numerics).notes
    assert [note.partition("approximated: ")[2] for note in notes if "No Radeon" in note] == [
        "v_dot2_f32_f16, v_wmma_f32_16x16x16_f16.",
        "v_exp_f32.",
    ]


FUNCTIONS = {
    "exp": np.exp2,
    "log": np.log2,
    "rcp": np.reciprocal,
    "rsq": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "sin": lambda x: np.sin(math.tau * x),
    "cos": lambda x: np.cos(math.tau * x),
}


@pytest.mark.parametrize("kind", [F16, F32], ids=str)
def test_the_ideal_functions_are_correctly_rounded(kind):
    dtype, bits = f"f{kind.bits // 8}", f"u{kind.bits // 8}"
    x = np.random.default_rng(0).uniform(0.01, 9, 256).astype(dtype)
    x = x[x * 4 % 1 != 0]
    found = computed([f"v_{name}_{kind} d, a" for name in FUNCTIONS], kind, [x.view(bits)], numerics="ideal")
    expected = [function(x.astype("f8")).astype(dtype).view(bits) for function in FUNCTIONS.values()]
    np.testing.assert_array_equal(list(found.values()), expected)


def test_a_port_can_equal_its_original():
    """PTX's .approx.ftz under the same profile. These inputs are exact in turns."""
    x = np.random.default_rng(0).uniform(0.01, 9, 32).astype("f4")
    names = {"exp": "ex2", "log": "lg2", "rcp": "rcp", "rsq": "rsqrt", "sqrt": "sqrt"}
    lines = [
        f"{name}.approx.ftz.f32 y, x; st.global.f32 [p + {128 * row}], y;" for row, name in enumerate(names.values())
    ]
    ptx = f""".version 8.0 .target sm_90 .address_size 64 .entry test(.param .u64 data) {{
        .reg .u64 p; .reg .u32 t; .reg .f32 x, y; ld.param.u64 p, [data]; mov.u32 t, %tid.x; mad.wide.u32 p, t, 4, p;
        ld.global.f32 x, [p]; {" ".join(lines)} }}"""
    launch = rrlab.Launch.from_arrays(ptx, "test", [np.tile(x, (len(names), 1))], 1, 32)
    original = rrlab.replay(launch, progress=False, numerics="sm_90").view("arg0").values.view("u4")
    texts = [f"v_{name}_f32 d, a" for name in (*names, "sin", "cos")]
    *found, sine, cosine = computed(texts, F32, [x.view("u4")], numerics="sm_90").values()
    np.testing.assert_array_equal(found, original)
    for name, values in (("sin", sine), ("cos", cosine)):
        np.testing.assert_allclose(values.astype("u4").view("f4"), FUNCTIONS[name](x.astype("f8")), atol=2e-6)


@on_both_targets
def test_special_operands_of_functions(target):
    """As the manuals list them."""
    minus_infinity, minus_zero = F32.sign | F32.infinity, F32.sign
    column = [minus_infinity, minus_zero, 1, F32.infinity, F32.infinity + 5]
    expected = {
        "v_exp_f32 d, a": [0, F32.one, F32.one, F32.infinity],
        "v_log_f32 d, a": [F32.invalid, minus_infinity, minus_infinity, F32.infinity],
        "v_rcp_f32 d, a": [minus_zero, minus_infinity, F32.infinity, 0],
        "v_rsq_f32 d, a": [F32.invalid, minus_infinity, F32.infinity, 0],
        "v_sqrt_f32 d, a": [F32.invalid, minus_zero, 0, F32.infinity],
        "v_cos_f32 d, a": [F32.invalid, F32.one, F32.one, F32.invalid],
    }
    found = computed(list(expected), F32, [column], target, numerics="ideal" if target == "gfx1100" else "sm_90")
    assert {text: bits.tolist() for text, bits in found.items()} == {
        text: [*bits, 0x7FC00005] for text, bits in expected.items()
    }


def test_the_segments_of_two_over_pi():
    """The double nearest to a multiple of pi / 2 is 4.687e-19 from it (Muller, Elementary Functions)."""
    hardest = 6381956970095103 * 2.0**797
    texts = [f"v_trig_preop_f64 d, a, {segment}" for segment in range(4)]
    segments = np.array(list(computed(texts, F64, [[F64.one, F64.encoded(hardest)]]).values())).view("f8")
    assert float(sum(map(Fraction, segments[:, 0]))) == 2 / math.pi
    quarters = Fraction(hardest) * sum(map(Fraction, segments[:, 1]))
    assert abs(quarters - round(quarters)) * math.pi / 2 == pytest.approx(4.687e-19, rel=1e-3, abs=0)
