"""Kernels from each compiler, against what an H200 gave with and without contraction."""

import tarfile
from pathlib import Path

import pytest

import rrlab

ARCHIVES = Path(__file__).parents[2] / "data" / "producers"
PRODUCERS = ("nvcc", "nvrtc", "triton", "inductor", "cupy", "numba", "xla")


def cases_of(producer):
    with tarfile.open(ARCHIVES / f"{producer}.tar.xz") as archive:
        return sorted({f"{producer}/{name.partition('/')[0]}" for name in archive.getnames()})


CASES = [case for producer in PRODUCERS for case in cases_of(producer)]


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    root = tmp_path_factory.mktemp("producers")
    for producer in PRODUCERS:
        with tarfile.open(ARCHIVES / f"{producer}.tar.xz") as archive:
            archive.extractall(root / producer, filter="data")
    return root


def recordings(folder):
    """The launch, and the card's results by whether the assembler was free to contract."""
    (launch,) = rrlab.open_capture(folder, numerics="sm_90").launches
    return launch, {True: launch.recorded, False: rrlab.load_result(launch, folder / "unfused")}


@pytest.mark.parametrize("fuse", [False, True], ids=["unfused", "fused"])
@pytest.mark.parametrize("case", CASES)
def test_a_compilers_kernel_gives_the_cards_bytes(captures, case, fuse):
    launch, recorded = recordings(captures / case)
    assert rrlab.compare(recorded[fuse], rrlab.replay(launch, fuse=fuse)).identical


def test_contraction_shows_in_the_recordings(captures):
    _, recorded = recordings(captures / "triton/layer_norm_float32")
    assert not rrlab.compare(recorded[False], recorded[True]).identical
