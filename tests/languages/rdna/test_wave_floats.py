"""Float arithmetic, against exact fractions and the rules of AMD's manuals."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.support.effects import broken_declarations
from tests.support.rdna import needs_clang, on_both_targets, run, wave_port
from tests.support.rdna_floats import F16, F32, F64, ROUNDINGS, check, in_modes, operands

pytestmark = needs_clang


def product(kind, a, b):
    """With the sign of a zero."""
    x, y = kind.number(a), kind.number(b)
    return Fraction(x) * Fraction(y) if all(math.isfinite(each) and each for each in (x, y)) else x * y


def total(x, y, rounding):
    if not all(isinstance(each, Fraction) or math.isfinite(each) for each in (x, y)):
        return sum(each for each in (x, y) if not isinstance(each, Fraction))
    if exact := Fraction(x) + Fraction(y):
        return exact
    signs = [not each and math.copysign(1, each) < 0 for each in (x, y)]
    is_negative = (bool(x) or any(signs)) if rounding == "rm" else all(signs)
    return -0.0 if is_negative else 0.0


def fused(kind, rounding="rn", sources=None):
    def model(*bits):
        kinds = sources or [kind] * 3
        x, y, z = (each.number(value) for each, value in zip(kinds, bits, strict=True))
        if not (math.isnan(x) or math.isnan(y)) and math.isnan(x * y):
            return kind.invalid
        nans = [kind.nan_from(each, value) for each, value in zip(kinds, bits, strict=True) if each.is_nan(value)]
        return nans[0] if nans else kind.encoded(total(product(F64, *map(F64.encoded, (x, y))), z, rounding), rounding)

    return model


def arithmetic_of(kind, rounding):
    def add(a, b):
        return kind.first_nan(a, b) or kind.encoded(total(kind.number(a), kind.number(b), rounding), rounding)

    def multiply(a, b):
        return kind.first_nan(a, b) or kind.encoded(product(kind, a, b), rounding)

    models = {f"v_add_{kind} d, a, b": add, f"v_mul_{kind} d, a, b": multiply}
    if kind is not F64:
        models[f"v_sub_{kind} d, a, b"] = lambda a, b: add(a, b ^ kind.sign)
        models[f"v_subrev_{kind} d, a, b"] = lambda a, b: add(b, a ^ kind.sign)
    return models | {f"v_fma_{kind} d, a, -b, |c|": signed(fused(kind, rounding), kind)}


def signed(model, kind):
    return lambda a, b, c: model(a, b ^ kind.sign, c & ~kind.sign)


@pytest.mark.parametrize("kind", [F16, F32, F64], ids=str)
def test_arithmetic_rounds_once_as_the_mode_says(kind):
    models = {
        in_modes(text, rounding): model
        for rounding in ROUNDINGS
        for text, model in arithmetic_of(kind, rounding).items()
    }
    check(models, kind, operands(kind))


@on_both_targets
def test_forms_with_literals_and_accumulators(target):
    models = {
        "v_mov_b32 d, c\n v_fmac_f32 d, a, b": fused(F32),
        "v_fmaak_f32 d, a, b, 0x40490fdb": lambda a, b: fused(F32)(a, b, 0x40490FDB),
        "v_fmamk_f32 d, a, 0x40490fdb, b": lambda a, b: fused(F32)(a, 0x40490FDB, b),
    }
    check(models, F32, operands(F32), target)
    models = {
        "v_mov_b32 d, c\n v_fmac_f16 d, a, b": fused(F16),
        "v_fmaak_f16 d, a, b, 0x4248": lambda a, b: fused(F16)(a, b, 0x4248),
        "v_fmamk_f16 d, a, 0x4248, b": lambda a, b: fused(F16)(a, 0x4248, b),
    }
    check(models, F16, operands(F16), target)


def test_packed_halves_are_chosen_and_negated_one_by_one():
    a, b, c = (low | np.roll(low, 7) << 16 for low in operands(F16))
    text = """
        v_pk_fma_f16 v4, v1, v2, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1] neg_hi:[0,0,1]
        v_mov_b32 v5, v3
        v_pk_fmac_f16 v5, v1, v2
        v_pk_mul_f16 v6, v1, 2.0 op_sel_hi:[1,0]
        v_pk_add_f16 v7, v1, v2
    """
    found = run(text, {"v1": a.astype("u4"), "v2": b.astype("u4"), "v3": c.astype("u4")}, "v4 v5 v6 v7")
    fma, (add, multiply, *_) = fused(F16), arithmetic_of(F16, "rn").values()
    for lane, words in enumerate(zip(a.tolist(), b.tolist(), c.tolist(), strict=True)):
        (a1, a0), (b1, b0), (c1, c0) = (divmod(each, 1 << 16) for each in words)
        assert [divmod(int(each[lane]), 1 << 16) for each in found.values()] == [
            (fma(a1, b0, c1 ^ 0x8000), fma(a1, b0, c0)),
            (fma(a1, b1, c1), fma(a0, b0, c0)),
            (multiply(a1, 0x4000), multiply(a0, 0x4000)),
            (add(a1, b1), add(a0, b0)),
        ]


@pytest.mark.parametrize("rounding", ["rn", "rz"])
def test_a_mixed_sum_is_rounded_once(rounding):
    """Half of the cases are a hair off a tie between two f16, subnormals included."""
    a, b, _ = operands(F32)
    halves = operands(F16)[2]
    random = np.random.default_rng(1)
    ties = random.integers(0, 0x7C00, len(a)).astype("u2") >> random.choice([0, 6], len(a)).astype("u2")
    half_place = np.spacing(ties.view("f2"), dtype="f2").astype("f4") / 2
    near = [half_place * np.float32(1 + 2**-23), random.choice(np.float32([1 - 2**-23, 1 - 2**-24, 1]), len(a))]
    columns = [np.concatenate(pair) for pair in zip((a, b, halves), (*(x.view("u4") for x in near), ties), strict=True)]
    to_half, to_single = (fused(kind, rounding, [F32, F32, F16]) for kind in (F16, F32))
    models = {
        "v_mov_b32 d, -1\n v_fma_mixlo_f16 d, a, b, c op_sel_hi:[0,0,1]": lambda *x: to_half(*x) | 0xFFFF0000,
        "v_mov_b32 d, 7\n v_fma_mixhi_f16 d, a, b, c op_sel_hi:[0,0,1]": lambda *x: to_half(*x) << 16 | 7,
        "v_lshlrev_b32 d, 16, c\n v_fma_mix_f32 d, a, b, d op_sel:[0,0,1] op_sel_hi:[0,0,1]": to_single,
        "v_fma_mix_f32 d, a, 1.0, -|c| op_sel_hi:[0,0,1]": lambda a, _, c: to_single(a, F32.one, c | 0x8000),
        "v_fma_mix_f32 d, a, b, 1.0 op_sel_hi:[0,0,1]": lambda a, b, _: to_single(a, b, F16.one),
    }
    check({in_modes(text, rounding): model for text, model in models.items()}, F32, columns)


def extreme(kind, which, family):
    def model(a, b):
        signalling = [each for each in (a, b) if kind.is_nan(each) and not each & kind.quiet]
        numbers = [each for each in (a, b) if not kind.is_nan(each)]
        if signalling and family != "_num":
            return kind.first_nan(*signalling)
        if not numbers or (family == "imum" and len(numbers) < 2):
            return kind.first_nan(a, b)
        return {"min": min, "max": max}[which](numbers, key=lambda each: (kind.number(each), -(each & kind.sign)))

    return model


@pytest.mark.parametrize(("family", "target"), [("", "gfx1100"), ("_num", "gfx1201"), ("imum", "gfx1201")])
@pytest.mark.parametrize("kind", [F16, F32, F64], ids=str)
def test_extremes_treat_nan_as_their_family_does(kind, family, target):
    least, greatest = (extreme(kind, which, family) for which in ("min", "max"))

    def middle(a, b, c):
        if kind.first_nan(a, b, c):
            return least(least(a, b), c)
        numbers = [kind.number(each) for each in (a, b, c)]
        return greatest(*(each for place, each in enumerate((a, b, c)) if place != numbers.index(max(numbers))))

    models = {f"v_min{family}_{kind} d, a, b": least, f"v_max{family}_{kind} d, a, b": greatest}
    ending, suffix = ("imum", "") if family == "imum" else ("", family)
    if kind is not F64:
        models[f"v_max{ending}3{suffix}_{kind} d, a, b, c"] = lambda a, b, c: greatest(greatest(a, b), c)
        models[f"v_min{ending}max{ending}{suffix}_{kind} d, a, b, c"] = lambda a, b, c: greatest(least(a, b), c)
        models |= {} if ending else {f"v_med3{suffix}_{kind} d, a, b, c": middle}
    check(models, kind, operands(kind), target)


@pytest.mark.parametrize("kind", [F16, F32, F64], ids=str)
def test_whole_numbers_and_exponents(kind):
    def of_number(function):
        return lambda a: kind.first_nan(a) or kind.encoded(function(kind.number(a)))

    def fraction(a):
        x = kind.number(a)
        if not math.isfinite(x):
            return kind.first_nan(a) or kind.invalid
        return min(kind.encoded(Fraction(x) % 1), kind.one - 1)

    def scaled(power):
        return of_number(lambda x: Fraction(x) * Fraction(2) ** power if x and math.isfinite(x) else x)

    whole = {"trunc": np.trunc, "floor": np.floor, "ceil": np.ceil, "rndne": np.rint}
    models = {f"v_{name}_{kind} d, a": of_number(function) for name, function in whole.items()}
    models |= {f"v_fract_{kind} d, a": fraction, f"v_frexp_mant_{kind} d, a": of_number(lambda x: math.frexp(x)[0])}
    models |= {f"v_ldexp_{kind} d, a, {power}": scaled(power) for power in (-2000, -140, -13, 5, 200)}
    check(models, kind, operands(kind))
    result = F16 if kind is F16 else F32
    exponent = {f"v_frexp_exp_i{result.bits}_{kind} d, a": lambda a: math.frexp(kind.number(a))[1] % (1 << result.bits)}
    check(exponent, kind, operands(kind), result=result)


def results(cases, target="gfx1100"):
    """Of lines that write `d`. They may read the registers that hold a signalling NaN, 1.5 and the least subnormal."""
    inputs = {"v1": 0x7F800001, "v2": 0x3FC00000, "v3": 1, "s4": 0x3FC00000, "s5": 0x40003E00}
    names = [
        f"{'s' if text.split(' d,')[0].split()[-1].startswith(('s_', 'v_s_')) else 'v'}{10 + number}"
        for number, text in enumerate(cases)
    ]
    text = "\n".join(text.replace(" d,", f" {name},") for text, name in zip(cases, names, strict=True))
    found = run(text, inputs | dict.fromkeys(names, 0), names, target)
    return {text: int(found[name][0]) for text, name in zip(cases, names, strict=True)}


def test_flushing_saturation_and_quieting_follow_the_mode():
    cases = {
        "v_add_f32 d, v3, v3": 2,
        "s_denorm_mode 12\n v_add_f32 d, -v3, -v3": 0x80000000,
        "v_mul_f32 d, 0x00800000, v2": 0x00C00000,
        "v_mul_f32_e64 d, 0x00800000, 0.5": 0,
        "v_max_f32 d, v3, v3": 0,
        "v_add_f16 d, v3, v3": 2,
        "s_denorm_mode 3\n v_add_f16 d, v3, v3": 0,
        "v_cvt_f32_f16 d, v3": 0,
        "v_mul_f16_e64 d, 0x7b00, 2.0": 0x7C00,
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\n v_mul_f16_e64 d, 0x7b00, 2.0": 0x7BFF,
        "v_mul_f16_e64 d, 0x7c00, 2.0": 0x7C00,
        "v_cvt_f16_f32 d, 0xc8000000": 0xFBFF,
        "v_rcp_f16 d, 0": 0x7C00,
        "v_add_f32 d, v1, v2": 0x7FC00001,
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 9, 1), 0\n v_add_f32 d, v1, v2": 0x7F800001,
        "v_max_f32 d, v1, v2": 0x3FC00000,
    }
    assert results(cases) == cases


def test_output_modifiers():
    cases = {
        "v_add_f32 d, v2, v2 clamp": F32.one,
        "v_mul_f32 d, -v2, 0 clamp": 0,
        "v_add_f32 d, v1, v2 clamp": 0,
        "v_pk_mul_f16 d, s5, 0.5 op_sel_hi:[1,0] neg_hi:[1,0] clamp": 0x3A00,
        "v_min3_f32 d, v2, 2.0, 4.0 clamp": F32.one,
        "v_add_f32 d, v2, v2 mul:2": 0x40C00000,
        "v_mul_f32 d, v2, 1.0 clamp div:2": 0x3F400000,
        "v_mul_f32 d, -v3, 1.0 mul:4": 0,
        "v_mul_f32 d, 0x80800000, 1.0 div:2": 0x80000000,
        "v_add_f16 d, s5, 0.5 mul:4": 0x4800,
    }
    assert results(cases, "gfx1201") == cases
    cases = {
        "v_add_f32 d, v2, v2 mul:2": 0x40400000,
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 8, 2), 0\n v_add_f32 d, v2, v2 mul:2": 0x40400000,
        "s_denorm_mode 0\n v_add_f32 d, v2, v2 mul:2": 0x40C00000,
        "v_add_f32 d, v1, v2 clamp": 0x7F800001,
    }
    assert results(cases) == cases


def test_scalar_forms():
    cases = {
        "s_add_f32 d, s4, 1.0": 0x40200000,
        "s_sub_f16 d, s5, 2.0": 0xB800,
        "s_fmamk_f32 d, s4, 0x41200000, s4": 0x41840000,
        "s_fmac_f32 d, s4, s4": 0x40100000,
        "s_max_num_f32 d, 0x7fc00000, s4": 0x3FC00000,
        "s_minimum_f32 d, 0x7fc00000, s4": 0x7FC00000,
        "s_rndne_f16 d, s5": 0x4000,
        "s_cvt_hi_f32_f16 d, s5": 0x40000000,
        "s_cvt_i32_f32 d, s4": 1,
        "s_cvt_f32_i32 d, -3": 0xC0400000,
        "s_cvt_pk_rtz_f16_f32 d, s4, 0x3f803fff": 0x3C013E00,
        "v_s_rcp_f16 d, -2.0": 0xB800,
        "v_s_exp_f32 d, 4.0": 0x41800000,
    }
    assert results(cases, "gfx1201") == cases


def test_dot_products():
    """s5 is 1.5 and 2 as f16, and 0, 1.75, 0 and 2 as E4M3."""
    cases = {
        "v_dot2_f32_f16 d, s5, s5, 1.0": F32.encoded(7.25),
        "v_dot2_f32_f16 d, s5, s5, 1.0 neg_lo:[1,0,1]": F32.encoded(0.75),
        "v_dot2_f32_bf16 d, s4, 0x40404000, v2": F32.encoded(6.0),
        "v_dot2_f16_f16 d, -s5, s5, s5 op_sel:[0,0,1,1]": F16.encoded(-4.25) << 16,
        "v_dot2_bf16_bf16 d, s4, s4, s4 op_sel:[0,0,1,0]": F32.encoded(3.75) >> 16,
        "v_dot4_f32_fp8_fp8 d, s5, s5, v2": F32.encoded(8.5625),
        "v_dot4_f32_fp8_bf8 d, s5, s5, v2 neg_lo:[0,0,1]": F32.encoded(5.125),
    }
    assert results(cases, "gfx1201") == cases
    found = run("v_dot2acc_f32_f16 v1, v2, v2", {"v1": F32.one, "v2": 0x40003E00}, "v1")
    assert found["v1"][0] == F32.encoded(7.25)


def test_forms_for_graphics():
    cases = {
        "v_mul_dx9_zero_f32 d, 0, v1": 0,
        "v_fma_dx9_zero_f32 d, v1, 0, v2": 0x3FC00000,
        "v_mullit_f32 d, v2, 2.0, 1.0": 0x40400000,
        "v_mullit_f32 d, v2, 2.0, 0": 0xFF7FFFFF,
        "v_cubeid_f32 d, 1.0, -2.0, v2": F32.encoded(3.0),
        "v_cubesc_f32 d, 4.0, -2.0, v2": F32.encoded(-1.5),
        "v_cubetc_f32 d, 1.0, -2.0, v2": F32.encoded(-1.5),
        "v_cubema_f32 d, 1.0, 0.5, -v2": F32.encoded(-3.0),
    }
    assert results(cases) == cases


def test_declared_effects_hold():
    text = """
        v_pk_fma_f16 v4, v1, v2, v3
        v_fma_mixhi_f16 v4, v1, v2, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]
        v_dot2_f32_f16 v4, v1, v2, v3
        v_div_scale_f32 v4, vcc_lo, v1, v2, v1
        v_cvt_pk_rtz_f16_f32 v4, v1, v2
        v_pack_b32_f16 v4, v1, v2 op_sel:[1,0,0]
        v_cvt_pk_u8_f32 v4, v1, v2, v3
        v_cvt_f32_ubyte2 v4, v1
        v_cvt_pk_fp8_f32 v4, v1, v2 op_sel:[0,0,1]
        v_cvt_pk_f32_fp8 v[4:5], v1
        v_cvt_sr_bf8_f32 v4, v1, v2 byte_sel:2
        v_sat_pk_u8_i16 v4, v1
    """
    inputs = dict(zip(("v1", "v2", "v3"), np.random.default_rng(0).integers(1 << 32, size=(3, 32)), strict=True))
    assert broken_declarations(wave_port(text, inputs, ["v4", "v5"], "gfx1201")) == []


def test_an_inline_constant_is_both_factors_of_a_dot_product():
    """Except in v_dot2_f32_f16, where op_sel says so."""
    text = """
        v_dot2acc_f32_f16 v3, 2.0, v1
        v_dot2_f16_f16 v4, v1, 2.0, 0
        v_dot2_f32_bf16 v5, v2, 2.0, 0
        v_dot2_f32_f16 v6, v1, 2.0, 0 op_sel_hi:[1,0,1]
        v_dot2_f32_f16 v7, v1, 2.0, 0
    """
    found = run(text, {"v1": np.float16([1, 3]), "v2": 0x40403F80, "v3": 0, "v4": 0}, "v3 v4 v5 v6 v7")
    eight = F32.encoded(8.0)
    assert [each[0] for each in found.values()] == [eight, F16.encoded(8.0), eight, eight, F32.encoded(2.0)]
