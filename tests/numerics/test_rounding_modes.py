"""Conversions and arithmetic in every rounding mode, against exact rational arithmetic on seeded operands."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support.kernels import apply

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
INTEGERS = {"s16": np.int16, "u32": np.uint32, "s32": np.int32, "u64": np.uint64, "s64": np.int64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
COUNT = 512


def rounded(exact, dtype, mode, saturating=False):
    """As a Python float. `exact` is not zero."""
    limits = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    size, largest = abs(MODES[mode](exact / unit)) * unit, float(limits.max)
    if size > largest:
        size = largest if saturating or mode in ("rz", "rm" if exact > 0 else "rp") else math.inf
    return float(size) if exact > 0 else -float(size)


def operands(dtype, seed, like=None):
    """Finite and not zero. Most lie at the ends and in the middle of the range of `like`, and many make ties."""
    rng, own, near = np.random.default_rng(seed), ml_dtypes.finfo(dtype), ml_dtypes.finfo(like or dtype)
    places = rng.choice([near.minexp - near.nmant, near.minexp, near.minexp // 2, 0, 0, 0, near.maxexp - 1], COUNT)
    anywhere = rng.integers(near.minexp, near.maxexp, COUNT)
    exponents = np.where(rng.random(COUNT) < 0.7, places + rng.integers(-3, 4, COUNT), anywhere)
    fraction = rng.integers(1 << own.nmant, size=COUNT) & -1 << rng.integers(own.nmant + 1, size=COUNT)
    fraction = (fraction + rng.choice([-1, 0, 0, 1], COUNT)) % (1 << own.nmant)
    sizes = np.ldexp(1 + fraction / 2.0**own.nmant, exponents.clip(own.minexp - own.nmant, own.maxexp - 1))
    return (sizes * rng.choice([-1, 1], COUNT)).astype(dtype)


def exactly(values):
    return [Fraction(each) for each in (values if values.dtype.kind in "iu" else values.astype(np.float64)).tolist()]


def assert_rounded(got, exact, mode, saturating=False):
    """Terms that cancel give -0 only when rounding down."""
    zero = -0.0 if mode == "rm" else 0.0
    expected = [rounded(each, got.dtype, mode, saturating) if each else zero for each in exact]
    assert [each.hex() for each in got.astype(np.float64).tolist()] == [each.hex() for each in expected]


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        *itertools.product([*OPERATIONS, "fma"], ["f32", "f64"], MODES),
        *itertools.product(["add", "sub", "mul", "fma"], ["f16", "bf16"], ["rn"]),
    ],
)
def test_arithmetic(name, kind, mode):
    dtype = FLOATS[kind]
    a, b, c = (operands(dtype, seed) for seed in range(3))
    if name == "fma":
        with np.errstate(all="ignore"):
            cancelling = -(a * b)
            c = np.where((np.arange(COUNT) % 3 == 0) & np.isfinite(cancelling), cancelling, c)
        exact = [x * y + z for x, y, z in zip(exactly(a), exactly(b), exactly(c), strict=True)]
        assert_rounded(apply(f"fma.{mode}.{kind} d, a, b, c", a, b, c, result=dtype), exact, mode)
    else:
        exact = list(map(OPERATIONS[name], exactly(a), exactly(b)))
        assert_rounded(apply(f"{name}.{mode}.{kind} d, a, b", a, b, result=dtype), exact, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("target", "source"), [*itertools.combinations(FLOATS, 2), ("bf16", "f16")])
def test_narrowing(target, source, mode):
    a = operands(FLOATS[source], 3, like=FLOATS[target])
    assert_rounded(apply(f"cvt.{mode}.{target}.{source} d, a", a, result=FLOATS[target]), exactly(a), mode)


@pytest.mark.parametrize("target", FP8)
def test_narrowing_to_8_bits_saturates(target):
    a = operands(np.float32, 4, like=FP8[target])
    got = apply(f"cvt.rn.satfinite.{target}x2.f32 d, 0f00000000, a", a, result=np.uint16)
    assert_rounded(got.astype(np.uint8).view(FP8[target]), exactly(a), "rn", saturating=True)


@pytest.mark.parametrize(("target", "source"), [("f32", "f16"), ("f32", "bf16"), ("f64", "f16"), ("f64", "f32")])
def test_widening_is_exact(target, source):
    a = operands(FLOATS[source], 5)
    assert exactly(apply(f"cvt.{target}.{source} d, a", a, result=FLOATS[target])) == exactly(a)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("kind", "integer"), list(zip([*FLOATS, "f32", "f32"], [*INTEGERS, "u64"], strict=True)))
def test_conversions_from_and_to_integers(kind, integer, mode):
    rng, limits, dtype = np.random.default_rng(6), np.iinfo(INTEGERS[integer]), INTEGERS[integer]
    whole = rng.integers(limits.min, limits.max, COUNT, dtype) >> rng.integers(limits.bits, size=COUNT, dtype=dtype)
    whole = (whole << rng.integers(limits.bits // 2, size=COUNT, dtype=dtype)) | rng.integers(
        2, size=COUNT, dtype=dtype
    )
    whole = whole[whole != 0]
    assert_rounded(apply(f"cvt.{mode}.{kind}.{integer} d, a", whole, result=FLOATS[kind]), exactly(whole), mode)

    a = np.concatenate([operands(FLOATS[kind], 7), whole.astype(FLOATS[kind])])
    expected = [min(max(MODES[mode](each), limits.min), limits.max) for each in exactly(a)]
    assert apply(f"cvt.{mode}i.{integer}.{kind} d, a", a, result=dtype).tolist() == expected
