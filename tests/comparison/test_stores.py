"""Missing and stray stores, partial runs, and what one side lacks."""

import numpy as np
import pytest

import rrlab
from rrlab import compare
from tests.support.results import computed, make_launch, recording, shares


def kinds(diff):
    return [each.kind for each in diff.differences()]


def test_only_a_list_of_writes_proves_a_store_missing(case):
    case.values[2] = case.before[2]
    assert kinds(compare(case.run, case.port)) == ["unchanged_in_actual"] * 4
    skipped = computed(case.launch, case.values, wrote={0: shares(8, [0, 1, 3, 4, 5])})
    diff = compare(case.run, skipped, atol=100)
    assert (kinds(diff), diff.worst_blocks(), diff.passed) == (["missing"] * 4, [(2, 0, 0)], False)
    assert "stores are missing" in repr(diff)


def test_storing_the_start_value_is_a_wrong_value(case):
    case.values[2, 0] = case.before[2, 0]
    assert kinds(compare(case.run, computed(case.launch, case.values, wrote={0: shares(8, 6)}))) == ["wrong"]


def test_a_stray_store_is_found_outside_every_block(case):
    case.right[5] = case.before[5]
    model = computed(case.launch, case.right, wrote={0: shares(8, 5)})
    diff = compare(model, case.port, atol=100)
    assert (kinds(diff), diff.figures["unowned"], diff.passed) == (["stray"] * 4, 4, False)
    assert diff.worst_blocks() == []
    assert diff.verdict.startswith("different: 4 elements differ, 4 outside any block")
    assert "out[5, 3]" in repr(diff)

    recorded = recording(case.launch, case.right)
    assert kinds(compare(recorded, case.port)) == ["unchanged_in_expected"] * 4
    assert kinds(compare(recorded, case.port, owners=model)) == ["stray"] * 4
    assert compare(model, computed(case.launch, case.values, wrote={0: shares(8, 6)})).worst_blocks() == [(2, 1, 0)]


def test_a_partial_run_is_compared_on_what_it_wrote_and_says_so(case):
    after = case.before.copy()
    after[4] = case.right[4]
    partial = computed(case.launch, after, wrote={0: shares(8, [4])}, blocks=[4])
    diff = compare(case.port, partial)
    assert diff.verdict == "identical: 8 bytes, written by 1 of 6 blocks"
    assert diff.blocks.ran.values.ravel().tolist() == [False] * 4 + [True, False]
    assert np.isnan(diff.blocks.psnr.values).sum() == 5
    case.bits[4, 3] ^= 1
    assert compare(case.port, partial).worst_blocks() == [(1, 1, 0)]


def test_a_partial_run_cannot_hide_a_store_that_it_misses(case):
    after = case.before.copy()
    after[4, :3] = case.right[4, :3]
    assert kinds(compare(case.run, computed(case.launch, after, wrote={0: ([32], [38], [4])}, blocks=[4]))) == [
        "missing"
    ]


def test_comparing_nothing_is_not_identical(case):
    first, second = (computed(case.launch, case.right, wrote={0: shares(8, [n])}, blocks=[n]) for n in (0, 1))
    for diff in (
        compare(first, second),
        compare(case.run, case.port, ignore="alloc0"),
        compare(case.run, recording(case.launch)),
        compare(case.run, {}),
        compare(np.zeros(0), np.zeros(0)),
    ):
        assert (diff.identical, diff.passed, diff.status) == (False, False, "could not judge")
        assert diff.summary()["figures"]["elements"] == 0
        assert diff.blocks.differing.sum() == 0
        assert "could not judge: " in repr(diff)


def test_a_partial_result_without_writes_needs_owners(case):
    partial = rrlab.Result(case.launch, {0: case.right}, origin="port", blocks=[1])
    with pytest.raises(rrlab.Error, match="ran only some blocks"):
        compare(case.port, partial)
    assert compare(case.port, partial, owners=case.run).figures["elements"] == 4


def test_what_one_side_lacks_is_left_out_and_named():
    zeros, ones = np.zeros(8, np.uint8), np.ones(8, np.uint8)
    launch = make_launch(zeros, zeros, zeros)
    whole = recording(launch, ones, ones, zeros)

    lacks_input = compare(whole, recording(launch, ones, ones, None))
    assert lacks_input.identical
    assert lacks_input.notes == ("The actual side lacks alloc 2, so it is left out.",)

    lacks_output = compare(whole, recording(launch, ones, None, zeros))
    assert (lacks_output.identical, lacks_output.passed) == (False, False)
    assert lacks_output.verdict.startswith("could not judge: the actual side lacks alloc 1")

    assert not compare(recording(launch, None, None, zeros), whole).identical


def test_results_of_other_launches_are_refused(case):
    longer = np.zeros(50, np.uint8)
    with pytest.raises(rrlab.Error, match=r"alloc 0 is 48 bytes on the expected side, and 50 bytes"):
        compare(case.run, recording(make_launch(longer), longer))
    with pytest.raises(rrlab.Error, match="different grids"):
        compare(case.run, computed(make_launch(case.before), case.right, wrote={}))
    with pytest.raises(rrlab.Error, match="another launch"):
        compare(case.port, case.port, owners=computed(make_launch(longer), longer, wrote={}))
    with pytest.raises(rrlab.Error, match="A Launch cannot be compared with a Result"):
        compare(case.launch, case.run)
