"""Reprs, the summary, and the listing of elements."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rrlab
from rrlab import Region, compare
from tests.support.results import computed, shares


def test_reprs_show_what_differs(case):
    case.bits[4, 1] += 2
    diff = compare(case.run, case.port)
    for text in (repr(diff), diff._repr_html_()):
        for part in ("1 element differs in 1 of 6 blocks", "(1, 1, 0)", "out[4, 1]", "18.031 (0x4c82)", "steps=2"):
            assert part in text


def test_names_stay_text(case):
    case.bits[0, 0] += 1
    diff = compare(case.run, case.port, regions=Region("<img src=x>", 0, "f16", 24))
    for html in (diff._repr_html_(), diff.differences()._repr_html_()):
        assert "<img" not in html
        assert "&lt;img src=x&gt;" in html


def test_the_summary_is_strict_json(case):
    case.values[1, 0] = np.nan
    summary = json.loads(json.dumps(compare(case.run, case.port, atol=np.float32(0.5)).summary(), allow_nan=False))
    assert (summary["identical"], summary["passed"], summary["tolerance"]) == (False, False, {"atol": 0.5})
    assert summary["outputs"]["out"]["psnr"] == "-inf"
    assert summary["blocks"]["worst"] == [[1, 0, 0]]


def test_other_profiles_are_suggested_only_when_they_could_help(case):
    assert compare(case.port, case.run).notes == ()
    case.bits[0, 0] += 1
    assert 'numerics="ideal"' in compare(case.port, case.run).notes[-1]
    assert compare(case.run, computed(case.launch, case.values, wrote={0: shares(8, 6)})).notes == ()
    other = computed(case.launch, case.values, wrote={0: shares(8, 6)}, numerics="ideal")
    assert "different numerics profiles, sm_90 and ideal" in compare(case.run, other).notes[-1]


def test_the_worst_elements_come_first(case):
    case.values += np.arange(24).reshape(6, 4) % 7
    diff = compare(case.run, case.port)
    assert [each.index for each in diff.differences(limit=4)] == [(1, 2), (3, 1), (5, 0), (1, 1)]
    assert [each.error for each in diff.differences((1, 0))] == [6, 5, 4]
    assert diff.differences(limit=0) == []
    assert "4 of 20 elements" in repr(diff.differences(limit=4))


def test_misuse_is_explained(case):
    diff = compare(case.run, case.port)
    with pytest.raises(rrlab.Error, match=r"inside the grid \(3, 2, 1\)"):
        diff.differences((3, 0))
    with pytest.raises(rrlab.Error, match="Did you mean out"):
        diff.outputs["outt"]
    with pytest.raises(rrlab.Error, match="whole number"):
        diff.worst_blocks(-1)
    with pytest.raises(rrlab.Error, match="neither true nor false"):
        bool(diff)


def test_a_verdict_needs_no_slow_import():
    program = (
        "import sys, numpy, rrlab; diff = rrlab.compare(numpy.ones(3), numpy.zeros(3)); repr(diff); diff.summary(); "
        "print(*{'xarray', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""


def flushed(case, rows):
    """A run whose `rows` hold the largest f16 subnormal, which the port has as zero."""
    case.right[rows], case.values[rows] = 1023 * 2.0**-24, 0
    return computed(case.launch, case.right, wrote={0: shares(8, 6)})


def test_subnormals_that_became_zero_are_named(case):
    run = flushed(case, slice(0, 5))
    diff = compare(run, case.port)
    assert diff.status == "failed"
    assert diff.verdict.endswith("all are subnormals that became zero on the actual side")
    assert compare(case.port, run).verdict.endswith("on the expected side")
    assert (diff.figures["flushed_in_actual"], diff.figures["flushed_in_expected"]) == (20, 0)

    case.right[0, 0] = 2.0**-14  # the smallest normal
    assert "all are" not in compare(run, case.port).verdict


def test_subnormals_that_became_zero_do_not_crowd_out_a_smaller_error(case):
    run = flushed(case, slice(0, 5))
    case.right[5, 2] = case.values[5, 2] = 2.0**-13
    case.bits[5, 2] += 1
    diff = compare(run, case.port)
    assert diff.worst_blocks(1) == [(2, 1, 0)]
    assert [each.index for each in diff.differences(limit=2)] == [(5, 2), (0, 0)]
    text = repr(diff)
    assert "20 became zero on the actual side" in text
    assert "out[5, 2]" in text
    assert "(0, 0, 0)" not in text


def test_any_array_like_is_taken(case):
    class Foreign:
        __dlpack__, __dlpack_device__ = case.values.__dlpack__, case.values.__dlpack_device__

    for values in (Foreign(), case.values.tolist()):
        assert compare(case.run, values).identical
    for wrong in (["a"], [case.run], "text"):
        with pytest.raises(rrlab.Error):
            compare(wrong, wrong)
