import numpy as np
import pytest

import rrlab
from rrlab.dlss.layers import LAYERS
from tests.support.layers import layer_launch

IDLE_PTX = ".version 8.0\n.target sm_89\n.address_size 64\n.visible .entry idle(.param .u64 p) { ret; }"


@pytest.mark.parametrize("name", LAYERS)
def test_the_last_stages_are_what_the_block_stores(name):
    launch = layer_launch(name, size=(24, 24))
    stages, model = rrlab.stages(launch, (1, 1)), rrlab.reference(launch)
    last = next(stages[each] for each in ("head_output", "y", "mlp") if each in stages)
    np.testing.assert_array_equal(last, model.view("output").values[last.token_y, last.token_x])
    if "merge" in stages:
        np.testing.assert_array_equal(stages["merge"], model.view("merged").values[stages.cell_y, stages.cell_x])


def test_stages_follow_from_each_other_and_from_the_weights():
    launch = layer_launch("k-enc3")
    s, w = rrlab.stages(launch, (0, 1)), rrlab.weights(launch)
    np.testing.assert_allclose(
        s.Q.transpose("token", ...).values.reshape(64, -1), s.norm.values @ w.Wq.values, atol=0.02
    )
    np.testing.assert_allclose(s.scores, s.Q.values @ s.K.values.swapaxes(1, 2) + w["T"].values, atol=0.05)
    np.testing.assert_allclose(s.O, s.probabilities.values @ s.V.values, atol=0.01)


@pytest.mark.parametrize(
    ("name", "offsets"),
    [
        ("k-enc0", {"g1": 1088, "T": 13440, "bo": 29824, "W1": 34112}),
        ("k-dec3", {"g1": 99072, "T": 172992, "bo": 205760, "W1": 230912}),
        ("m-dec2", {"g1": 49920, "bo": 89024, "b2": 95616}),
    ],
)
def test_weights_come_with_their_offsets(name, offsets):
    launch = layer_launch(name)
    weights = rrlab.weights(launch)
    assert {key: int(weights[f"{key}_offset"].min()) for key in offsets} == offsets
    halves = launch.view(weights.attrs["argument"], "f16", -1).values
    np.testing.assert_array_equal(weights["T"], halves[weights.T_offset // 2])


def test_the_first_stage_that_differs_is_named():
    launch = layer_launch("k-enc2")
    stages = rrlab.stages(launch, (1, 0))
    dumps = {
        "O": stages.O.values + 1,
        "norm": stages.norm.values.astype(np.float16).tobytes(),
        "Q": stages.Q.transpose("token", ...),
        "scores": stages.scores.values.astype(np.float16).view(np.uint16),
    }
    dumps["scores"][1, 5, 7] ^= 1
    found = rrlab.compare_stages(launch, (1, 0), dumps)
    assert found.first == "scores"
    assert "head 1, token 5, key 7" in repr(found)
    assert "may also lie in K, V" in found._repr_html_()
    assert rrlab.compare_stages(launch, (1, 0), dumps, atol=0.1).first == "O"
    assert rrlab.compare_stages(launch, (1, 0), {"Q": dumps["Q"]}).first is None


@pytest.mark.parametrize(
    ("dumps", "message"),
    [
        ({"score": np.zeros(1)}, "Did you mean scores"),
        ({"Q": np.zeros((64, 64))}, "has the shape"),
        ({}, "by the name"),
    ],
)
def test_unusable_dumps_are_refused(dumps, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.compare_stages(layer_launch("k-enc2"), (0, 0), dumps)


def test_a_stage_comparison_is_a_verdict_and_says_what_it_read_as_bits():
    launch = layer_launch("k-enc2")
    norm = rrlab.stages(launch, (0, 0))["norm"].values.astype(np.float16)

    class Tensor:
        __dlpack__, __dlpack_device__ = norm.__dlpack__, norm.__dlpack_device__

    values, bits, wrong = (
        rrlab.compare_stages(launch, (0, 0), {"norm": dump}) for dump in (Tensor(), norm.view(np.uint16), -norm)
    )
    assert (values.passed, values.notes) == (True, ())
    assert bits.passed
    assert bits.notes == ("The uint16 dump of norm was read as the bits of f16, not as values.",)
    assert (wrong.status, wrong.verdict) == ("failed", "first differs at norm")


@pytest.mark.parametrize(("atol", "differing"), [(0, [1, 2, 3, 4]), (0.5, [2, 3, 4]), (2, [3, 4])])
def test_only_finite_errors_are_within_a_tolerance(atol, differing):
    launch = layer_launch("k-enc2")
    dump = rrlab.stages(launch, (0, 0))["norm"].values.astype(np.float64).ravel()
    dump[1:5] += [2.0**-40, 1, np.inf, np.nan]
    found = rrlab.compare_stages(launch, (0, 0), {"norm": dump}, atol=atol)
    assert np.flatnonzero(found.differs["norm"]).tolist() == differing


def test_a_port_has_the_layer_grid_and_model_of_its_original():
    launch = layer_launch("k-enc2")
    port = rrlab.open_port(launch, IDLE_PTX, grid=1)
    stages = rrlab.stages(launch, (1, 1))
    assert rrlab.stages(port, (1, 1)).identical(stages)
    assert rrlab.weights(port).identical(rrlab.weights(launch))
    assert rrlab.compare_stages(port, (1, 1), {"norm": stages.norm}).passed
    assert rrlab.reference(port).blocks is None
    assert rrlab.compare(rrlab.reference(launch), rrlab.reference(port)).identical
