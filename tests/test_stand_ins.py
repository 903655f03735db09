"""Two layers, three ways: kernels written in CUDA and replayed, the reference models, and an H100."""

from typing import NamedTuple

import numpy as np
import pytest

import rrlab
from tests.support.layers import layer_launch


class StandIn(NamedTuple):
    name: str
    layer: str
    variant: str
    bad_blocks: set[tuple[int, int, int]]
    first_bad_stage: str

    @property
    def launch(self):
        return rrlab.example_capture(self.name).launches[0]


STAND_INS = [
    StandIn("k_enc2", "k-enc2", "vendor", {(2, 1, 0)}, "probabilities"),
    StandIn("m_enc1", "m-enc1", "clamp", {(1, 1, 0), (2, 1, 0)}, "merge"),
]
pytestmark = pytest.mark.parametrize("stand_in", STAND_INS, ids=lambda each: each.name)


def assert_same_memory(expected, actual):
    assert list(expected.buffers) == list(actual.buffers)
    for key in expected.buffers:
        np.testing.assert_array_equal(actual.buffers[key], expected.buffers[key])


def test_the_recording_has_finite_and_varied_outputs(stand_in):
    for name in ("output", "merged"):
        values = stand_in.launch.recorded.view(name)
        assert np.isfinite(values).all()
        assert len(np.unique(values)) > 100


def test_the_replay_equals_the_h100(stand_in):
    launch = stand_in.launch
    assert_same_memory(launch.recorded, rrlab.replay(launch, numerics="sm_90"))


def test_the_reference_equals_the_h100(stand_in):
    launch = stand_in.launch
    assert_same_memory(launch.recorded, rrlab.reference(launch, stand_in.variant, numerics="sm_90"))


def test_the_replay_equals_the_reference(stand_in):
    launch = stand_in.launch
    model = rrlab.reference(launch, stand_in.variant, numerics="ideal")
    assert_same_memory(model, rrlab.replay(launch, numerics="ideal"))


@pytest.mark.parametrize("numerics", ["ideal", "sm_90"])
@pytest.mark.parametrize(
    ("seed", "size", "shift"),
    [(1, (18, 12), (4, 2)), (2, (8, 8), (6, 6)), (3, (16, 24), (0, 0)), (4, (42, 10), (2, 4))],
)
def test_they_agree_on_other_launches(stand_in, seed, size, shift, numerics):
    launch = layer_launch(stand_in.layer, seed, size, shift)
    model = rrlab.reference(launch, stand_in.variant, numerics=numerics)
    assert_same_memory(model, rrlab.replay(launch, stand_in.launch.defaults.ptx, numerics=numerics))


def test_the_port_is_wrong_in_its_bad_blocks_alone(stand_in):
    launch = stand_in.launch
    port = rrlab.load_result(launch, rrlab.example_port(stand_in.name))
    difference = rrlab.compare(rrlab.reference(launch, stand_in.variant, numerics="ideal"), port)
    assert set(difference.worst_blocks(12)) == stand_in.bad_blocks


def test_the_ports_dump_agrees_up_to_its_fault(stand_in):
    stages = rrlab.stages(stand_in.launch, (2, 1), stand_in.variant, numerics="ideal")
    with np.load(rrlab.example_port(stand_in.name) / "stages-2-1.npz") as dumps:
        assert all(dumps[name].shape == stages[name].shape for name in dumps)
        differing = [name for name in dumps if not np.array_equal(dumps[name], stages[name])]
    assert differing[0] == stand_in.first_bad_stage
