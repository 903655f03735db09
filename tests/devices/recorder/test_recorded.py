"""What `rrlab record` wrote on an H100 for the scripts in programs/. The files also pin version 1 of its formats."""

import tarfile
from pathlib import Path

import pytest

import rrlab

LAUNCHES = {"nvcc": 4, "triton-fused": 2, "triton-unfused": 2, "torch": 2, "cupy": 2, "numba": 1, "jax": 1}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(Path(__file__).parents[2] / "data" / "recorded.tar.xz") as archive:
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
