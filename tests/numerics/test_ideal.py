"""The ideal profile and the rounding of formats, against exact rational arithmetic."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support import vectors
from tests.support.kernels import apply

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
MMA = [
    form
    for form in vectors.forms("instructions.npz")
    if form["name"].startswith("mma.") and form["matrix"]["c"] != "s32"
]


def nearest(exact, dtype):
    """Round a Fraction once, ties to even."""
    limits = np.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    with np.errstate(over="ignore"):
        return dtype(np.copysign(float(round(exact / unit) * unit), -1 if exact < 0 else 1))


def matrices(data, kind, rows, is_accumulator=False):
    """From each lane's bytes, by the manual's figures of the fragments. B comes out transposed."""
    if kind == "tf32":
        data = (np.ascontiguousarray(data).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.uint8)
    with np.errstate(invalid="ignore"):
        values = np.ascontiguousarray(data).view(DTYPES[kind]).astype(np.float64)
    run = 2 if is_accumulator else 4 // np.dtype(DTYPES[kind]).itemsize
    lane, i = np.indices(values.shape[1:])
    bands = rows // 8
    matrix = np.empty((len(values), rows, values[0].size // rows))
    matrix[:, lane // 4 + 8 * (i // run % bands), run * (lane % 4) + i % run + 4 * run * (i // run // bands)] = values
    return matrix


@pytest.mark.parametrize("form", MMA, ids=lambda form: form["name"])
def test_a_matrix_product_is_the_exact_sum_rounded_once(form):
    shape = form["matrix"]
    data = vectors.given(form).reshape(form["grid"], 32, -1)[:8]  # one tile of each kind of operands
    a_size = 16 * shape["k"] * np.dtype(DTYPES[shape["a"]]).itemsize // 32
    a, b, c = np.split(data, [a_size, a_size * 3 // 2], axis=2)
    a, b, c = matrices(a, shape["a"], 16), matrices(b, shape["b"], 8), matrices(c, shape["c"], 16, True)
    got = matrices(vectors.replayed(form, numerics="ideal").reshape(form["grid"], 32, -1)[:8], shape["c"], 16, True)
    expected = np.empty_like(got)
    for tile, row, column in np.ndindex(got.shape):
        with np.errstate(invalid="ignore"):
            terms = [*(a[tile, row] * b[tile, column]), c[tile, row, column]]
            is_finite = np.isfinite(terms).all()
            expected[tile, row, column] = (
                nearest(sum(map(Fraction, terms)), DTYPES[shape["c"]]) if is_finite else sum(terms)
            )
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_fma_rounds_once(dtype):
    rng, bits = np.random.default_rng(1), 8 * np.dtype(dtype).itemsize
    a, b = (rng.integers(1, 1 << np.finfo(dtype).nmant // 2 + 2, 2000).astype(dtype) for _ in range(2))
    c = (rng.choice([-1, 1], 2000) * np.finfo(dtype).tiny).astype(dtype)  # it only breaks ties
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c, strict=True)]
    got = apply(f"fma.rn.f{bits} d, a, b, c", a, b, c, result=dtype)
    np.testing.assert_array_equal(got, [nearest(each, dtype) for each in exact])


@pytest.mark.parametrize(
    ("name", "function"),
    [("ex2", np.exp2), ("lg2", np.log2), ("rcp", np.reciprocal), ("sqrt", np.sqrt), ("sin", np.sin), ("tanh", np.tanh)],
)
def test_approximate_functions_are_rounded_from_double_precision(name, function):
    x = np.random.default_rng(2).uniform(0.01, 9, 4000).astype(np.float32)
    got = apply(f"{name}.approx.f32 d, a", x, result=np.float32, numerics="ideal")
    np.testing.assert_array_equal(got, function(x.astype(np.float64)).astype(np.float32))


def test_the_half_exponential_is_correctly_rounded_for_every_operand():
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        expected = np.exp2(x.astype(np.float64)).astype(np.float16)
    np.testing.assert_array_equal(apply("ex2.approx.f16 d, a", x, result=np.float16, numerics="ideal"), expected)
