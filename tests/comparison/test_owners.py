"""Where `compare` learns which block wrote what, on a real recording."""

from dataclasses import replace

import pytest

import rrlab
from rrlab import compare
from rrlab.model.defaults import Defaults
from tests.support.results import recording


@pytest.fixture
def launch():
    return rrlab.example_capture().launches[0]


def spoilt(launch):
    out = launch.recorded.view("out").values.copy()
    out[13, 21, 5] += 1  # windows are 8x8 and shifted by 4, so this is in block (3, 2)
    return launch.recorded.replace({"out": out})


def test_blocks_are_borrowed_from_a_replay_when_something_differs(launch):
    diff = compare(launch.recorded, spoilt(launch))
    assert diff.worst_blocks() == [(3, 2, 0)]
    assert "of a replay" in diff.blocks.attrs["source"]
    assert diff.blocks.elements.sel(z=0, y=0).values.tolist() == [4 * 4 * 64] + [4 * 8 * 64] * 7


def test_equal_results_need_no_replay(launch):
    assert "nothing differs" in compare(launch.recorded, launch.recorded).blocks.attrs["source"]


@pytest.mark.parametrize(
    ("ptx", "reason"), [(None, "no PTX"), (".version 8.0\nnonsense", "replay to find them failed")]
)
def test_tiles_are_the_fallback(launch, ptx, reason):
    launch = replace(launch, defaults=Defaults(ptx))
    diff = compare(launch.recorded, spoilt(launch))
    assert diff.worst_blocks() == ["out[8:16, 16:24]"]
    assert reason in repr(diff)


def test_owners_give_blocks(case):
    case.bits[3, 0] ^= 1
    diff = compare(recording(case.launch, case.right), case.port, owners=case.run)
    assert diff.worst_blocks() == [(0, 1, 0)]
    assert "owners=" in repr(diff)
    with pytest.raises(rrlab.Error, match="knows which block wrote what"):
        compare(case.run, case.port, owners=case.port)


@pytest.mark.parametrize("name", ["window_f16", "window_fp8"])
def test_the_example_regions_fill_their_allocations(name):
    launch = rrlab.example_capture(name).launches[0]
    assert list(compare(launch.recorded, launch.recorded).outputs) == ["in", "out", "alloc 2"]


def test_ideal_arithmetic_differs_from_an_h100_as_another_interpreter_measured(launch):
    diff = compare(launch.recorded, rrlab.replay(launch, numerics="ideal"))
    out = diff.outputs["out"].figures
    assert (out["differing"], round(out["max_abs"], 3), round(out["psnr"], 1)) == (141_857, 0.016, 69.8)
    assert 'numerics="sm_90"' in diff.notes[-1]
