"""Errors, steps, PSNR, non-finite values and tolerances."""

import math

import ml_dtypes
import numpy as np
import pytest

import rrlab
from rrlab import compare

SMALL_FLOATS = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, np.float16]


def test_equal_bytes_are_identical(case):
    diff = compare(case.run, case.port)
    assert (diff.identical, diff.passed, diff.verdict) == (True, True, "identical: 48 bytes")
    assert diff.worst_blocks() == []
    assert dict(diff.blocks.sizes) == {"z": 1, "y": 2, "x": 3}
    assert (diff.blocks.psnr == math.inf).all()
    assert diff.blocks.peak.values.ravel().tolist() == [4, 8, 12, 16, 20, 24]


def test_figures_follow_their_definitions(case):
    case.values[5, :2] += [3, -4]
    block = compare(case.run, case.port).blocks.sel(x=2, y=1, z=0)
    assert (block.differing, block.max_abs, block.max_steps, block.peak, block.rms) == (2, 4, 256, 24, 2.5)
    assert block.psnr == pytest.approx(20 * math.log10(24 / 2.5))


def test_the_peak_is_at_least_one():
    assert compare(np.float32([0.25]), np.float32([0.375])).figures["psnr"] == pytest.approx(20 * math.log10(8))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_neighbouring_values_are_one_step_apart(dtype):
    size = np.dtype(dtype).itemsize
    with np.errstate(invalid="ignore"):
        values = np.arange(256**size).astype(f"u{size}").view(dtype).astype(np.float64)
    ordered = np.unique(values[np.isfinite(values)]).astype(dtype)
    for distance in (1, 2, len(ordered) - 1):
        diff = compare(ordered[:-distance], ordered[distance:], steps=distance - 1)
        assert diff.figures["max_steps"] == distance
        assert diff.figures["failing"] == len(ordered) - distance
        assert compare(ordered[distance:], ordered[:-distance], steps=distance).passed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_steps_cross_zero(dtype):
    tiny = np.array([np.finfo(dtype).smallest_subnormal])
    assert compare(tiny, -tiny).figures["max_steps"] == 2


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_neither_wrap_nor_round(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert compare(np.array([high], dtype), np.array([high - 1], dtype)).figures["max_abs"] == 1
    figures = compare(np.array([low], dtype), np.array([high], dtype)).figures
    assert (figures["max_abs"], figures["peak"]) == (float(high - low), max(1, -low))


def test_the_sign_of_zero_is_a_difference_and_is_named():
    diff = compare(np.float16([0.0, 1]), np.float16([-0.0, 1]))
    assert not diff.identical
    assert not diff.passed
    assert [diff.figures[name] for name in ("differing", "signed_zero", "wrong", "max_steps")] == [1, 1, 0, 0]
    assert "-0 against +0" in repr(diff)
    assert "-0 (0x8000)" in repr(diff)
    assert compare(np.float16([0.0]), np.float16([-0.0]), atol=0).passed


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("swap", [False, True])
def test_a_nonfinite_value_ranks_worst_and_passes_no_tolerance(case, bad, swap):
    case.values[0] = 60000
    case.values[4, 1] = bad
    sides = (case.port, case.run) if swap else (case.run, case.port)
    diff = compare(*sides, atol=1e30, rtol=1e30, steps=10**30)
    assert diff.worst_blocks() == [(1, 1, 0), (0, 0, 0)]
    assert not diff.passed
    assert diff.tolerance_needed == {}
    assert (diff.figures["psnr"], diff.blocks.max_abs.max()) == (-math.inf, math.inf)
    assert diff.figures["nonfinite_expected" if swap else "nonfinite_actual"] == 1


def test_equal_nans_are_identical_but_counted():
    values = np.float16([np.nan, np.inf, 3])
    diff = compare(values, values)
    assert diff.identical
    assert [diff.figures[name] for name in ("nonfinite_expected", "nonfinite_actual", "peak")] == [2, 2, 3]
    assert "2 expected, 2 actual, 0 differing" in repr(diff)


def test_nans_with_other_bits_differ():
    diff = compare(*(np.uint16([bits]).view(np.float16) for bits in (0x7E00, 0x7FFF)), steps=1000)
    assert not diff.passed


@pytest.mark.parametrize(
    ("tolerance", "passes"),
    [
        ({"atol": 0.5}, True),
        ({"atol": 0.49}, False),
        ({"rtol": 0.125}, True),
        ({"rtol": 0.12}, False),
        ({"atol": 0.25, "rtol": 0.0625}, True),
        ({"steps": 128}, True),
        ({"steps": 127}, False),
        ({"steps": 128, "atol": 0}, True),
    ],
)
def test_tolerances_decide_passed_and_not_identical(case, tolerance, passes):
    case.values[0, 3] = 4.5
    diff = compare(case.run, case.port, **tolerance)
    assert (diff.passed, diff.identical) == (passes, False)
    assert diff.verdict.startswith("within" if passes else "different")


@pytest.mark.parametrize("seed", range(10))
def test_the_tolerance_needed_passes_and_is_tight(seed):
    random = np.random.default_rng(seed)
    expected = random.normal(size=50).astype(np.float32)
    actual = expected + random.normal(0, 1e-3, 50).astype(np.float32)
    needed = compare(expected, actual).tolerance_needed
    assert list(needed) == ["atol", "rtol", "steps"]
    for name, limit in needed.items():
        assert compare(expected, actual, **{name: limit}).passed
        assert not compare(expected, actual, **{name: limit * 0.98}).passed


def test_no_rtol_admits_a_change_of_zero():
    assert compare(np.int32([0]), np.int32([2])).tolerance_needed == {"atol": 2, "steps": 2}


def test_blocks_that_fail_rank_above_larger_errors_that_pass(case):
    case.values[0, 0] += 0.5
    case.values[5, 3] += 1
    assert compare(case.run, case.port).worst_blocks() == [(2, 1, 0), (0, 0, 0)]
    assert compare(case.run, case.port, rtol=0.1).worst_blocks() == [(0, 0, 0), (2, 1, 0)]


@pytest.mark.parametrize("limit", [-1, math.nan, math.inf, "1"])
def test_a_senseless_tolerance_is_refused(case, limit):
    with pytest.raises(rrlab.Error, match="atol must be"):
        compare(case.run, case.port, atol=limit)
