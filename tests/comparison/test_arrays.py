"""NumPy arrays in the place of a Result, and tiles in the place of blocks."""

import numpy as np
import pytest

import rrlab
from rrlab import Region, compare
from tests.support.results import as_bytes, computed, make_launch, recording, shares


def test_an_array_can_be_either_side(case):
    case.values[4, 2] = 0
    for array in (case.values, case.values.astype(np.float64), case.bits, as_bytes(case.values), {"out": case.values}):
        (found,) = compare(case.run, array).differences()
        assert (found.index, found.block, found.expected, found.actual) == ((4, 2), (1, 1, 0), 19, 0)
        assert compare(array, case.run).differences()[0].expected == 0


def test_a_finer_array_is_not_rounded_into_agreement(case):
    diff = compare(case.right.astype(np.float64) + 2**-20, case.run, atol=1e-6)
    assert (diff.identical, diff.passed, diff.figures["max_abs"]) == (False, True, 2**-20)
    assert "compared as f64" in diff.notes[0]


def test_integers_are_not_wrapped_into_agreement():
    assert compare(np.uint8([255]), np.int8([-1])).figures["max_abs"] == 256
    assert compare(np.uint8([0]), np.int32([256])).figures["max_abs"] == 256
    with pytest.raises(rrlab.Error, match="cannot hold these int64 values"):
        compare(np.float64([2**60]), np.int64([2**60 + 1]))


def test_an_array_stands_for_the_output_that_was_written_and_gives_it_a_type():
    zeros, ones = np.zeros((2, 3), np.float32), np.ones((2, 3), np.float32)
    run = computed(make_launch(zeros, zeros, grid=(2, 1, 1)), zeros, ones, wrote={1: shares(12, 2)})
    diff = compare(ones * 3, run)
    assert (list(diff.outputs), diff.figures["max_abs"]) == (["alloc 1"], 2)
    assert "Left out, for want of an array: alloc 0." in diff.notes
    with pytest.raises(rrlab.Error, match=r"fits several outputs.*'alloc 0': array"):
        compare(ones, recording(run.launch, ones, ones))
    with pytest.raises(rrlab.Error, match="fits no output"):
        compare(np.ones(5), run)


def test_the_bytes_of_an_allocation_cover_its_regions():
    zeros = np.zeros(16, np.uint8)
    result = recording(make_launch(zeros, regions=[Region("t", 0, "f32", 2, offset=4)]), zeros)
    diff = compare(result, np.arange(16, dtype=np.uint8))
    assert {name: each.figures["differing"] for name, each in diff.outputs.items()} == {"t": 2, "alloc 0": 7}


@pytest.mark.parametrize(
    ("shape", "index", "tile"),
    [((20, 30, 3), (17, 9, 2), "array[16:20, 8:16]"), ((100,), (99,), "array[96:100]")],
)
def test_a_tile_is_labelled_with_its_slice(shape, index, tile):
    spoilt = np.zeros(shape)
    spoilt[index] = 1
    diff = compare(np.zeros(shape), spoilt)
    assert diff.worst_blocks() == [tile]
    assert diff.blocks.differing.sel(tile=tile) == 1
    assert diff.blocks.elements.sum() == spoilt.size
    assert diff.differences(tile)[0].index == index


def test_tiles_follow_y_and_x_in_any_layout():
    zeros = np.zeros(2 * 16 * 16 * 4, np.uint8)
    regions = [
        Region("first", 0, "u8", (2, 16, 16, 4), ["n", "y", "x", "c"]),
        Region("second", 8, "u8", (16, 16, 8), planes=4),
    ]
    launch = make_launch(zeros, zeros, regions=regions)
    spoilt = zeros.copy()
    spoilt[((1 * 16 + 3) * 16 + 12) * 4] = 1
    diff = compare(recording(launch, zeros, zeros), recording(launch, spoilt, spoilt))
    assert diff.worst_blocks() == ["first[:, 0:8, 8:16]", "second[0:8, 8:16]"]
    assert diff.differences("second[0:8, 8:16]")[0].index == (3, 12, 4)
    assert diff.outputs["second"].worst_blocks() == ["second[0:8, 8:16]"]
