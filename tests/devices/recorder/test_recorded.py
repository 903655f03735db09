"""What `rrlab record` wrote on a card for the scripts in programs/. The files also pin its formats."""

import tarfile
from pathlib import Path

import pytest

import rrlab

LAUNCHES = {"nvcc": 4, "triton-fused": 2, "triton-unfused": 2, "torch": 2, "cupy": 2, "numba": 1, "jax": 1}
LAUNCHES |= {"triton-unoptimised": 1, "multicast": 1, "graphs": 11, "threads": 16, "reduce-overhead": 3, "flax": 4}
LAUNCHES |= {"triton-matmul-host-clustered": 1, "triton-matmul-device-specialised": 1}
LAUNCHES |= {"triton-attention-host-plain": 1, "triton-attention-device-specialised": 1}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for name in ("recorded.tar.xz", "recorded_hopper.tar.xz"):
        with tarfile.open(Path(__file__).parents[2] / "data" / name) as archive:
            archive.extractall(folder, filter="data")
    return lambda name: rrlab.open_capture(folder / name)


@pytest.mark.parametrize(("name", "launches"), LAUNCHES.items())
def test_a_recording_replays_with_no_options(recorded, name, launches):
    verdicts = [rrlab.compare(each.recorded, rrlab.replay(each)).identical for each in recorded(name).launches]
    assert verdicts == [True] * launches


def test_two_builds_part_where_one_contracts(recorded):
    fused, unfused = (recorded(f"triton-{build}").launch("blend") for build in ("fused", "unfused"))
    x, y = (fused.view(name).to_numpy() for name in "xy")
    assert (unfused.recorded.view("out") == x * y + x).all()
    assert int((fused.recorded.view("out") != x * y + x).sum()) == 313
    assert (rrlab.replay(fused, fuse=False).view("out") == x * y + x).all()


def test_kernels_without_ptx_are_listed(recorded):
    unrecorded = recorded("torch").unrecorded
    assert [(each.launches, "no PTX" in each.reason) for each in unrecorded] == [(1, True)] * 5


def test_the_layer_norm_with_another_epsilon_is_the_first_bad_launch_of_an_eager_step(recorded):
    diff = rrlab.compare(recorded("eager"), recorded("eager-epsilon"))
    assert "layer_norm" in diff.first.kernel
    assert [each.outcome for each in diff.launches[:3]] == ["identical", "identical", "may diverge"]
    assert diff.launches[-1].outcome == "inputs differ"
    with pytest.raises(rrlab.Error, match="only machine code"):
        rrlab.replay(diff.first.actual)
