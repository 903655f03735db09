"""The port and the model against replayed PTX, without the blind spots of d4r's script."""

import numpy as np
import pytest

import rrlab
from rrlab.capture.ptx import find_modules
from tests.support.fatbins import empty_module
from tests.support.layers import layer_launch
from tests.support.ports import edited, stand_in, tokens_of, with_byte


def replayed(validation):
    return [line.split()[2] for line in validation.lines() if line.startswith("PTX_REFERENCE")]


@pytest.mark.parametrize(("name", "variant", "bad"), [("k_enc2", "vendor", [2]), ("m_enc1", None, [2, 1])])
def test_the_example_ports_fail_in_their_bad_blocks(name, variant, bad):
    launch, correct = stand_in(name)
    validation = rrlab.validate(launch, rrlab.example_port(name), variant=variant)
    assert (validation.at_fault, validation.worst_blocks()) == (("port",), [(x, 1, 0) for x in bad])
    assert validation.comparisons["model against PTX"].identical
    assert replayed(validation) == [f"{'window' if variant else 'block'}=2,1"]  # the lines stop at a failure
    assert rrlab.validate(launch, correct, variant=variant).verdict == (
        "passed against the PTX: 12 of 12 blocks checked, all byte-identical"
    )


@pytest.mark.parametrize("name", ["k_enc2", "m_enc1"])
def test_an_h100_passes_under_its_own_numerics(name):
    launch, _ = stand_in(name)
    validation = rrlab.validate(launch, launch.recorded, numerics="sm_90", variant="vendor" if "k" in name else None)
    assert validation.passed
    assert 'try numerics="sm_90"' in rrlab.validate(launch, launch.recorded).notes[-1]
    assert [each.identical for each in validation.comparisons.values()] == [True] * 3


def test_a_fault_outside_the_sample_is_found_and_a_sample_says_how_small_it_is():
    launch, ptx = layer_launch("m-enc1", size=(44, 30)), stand_in("m_enc1")[0].defaults.ptx
    port = edited(rrlab.reference(launch), "output", (9, 9, 0), lambda bits: bits ^ 0x10)
    assert rrlab.validate(launch, port, ptx=ptx, real_capture=True).worst_blocks() == [(1, 1, 0)]
    assert rrlab.validate(launch, port, ptx=ptx, real_capture=True, sample=1).verdict.startswith(
        "passed against the PTX: only 2 of 24 blocks checked (the worst of 8 against the model)"
    )


def test_a_stray_store_fails_a_sample():
    launch, correct = stand_in("m_enc1")
    assert rrlab.validate(launch, with_byte(correct, 1, 0, 7), sample=12).at_fault == ("port",)


def test_named_blocks_are_all_replayed():
    launch, correct = stand_in("m_enc1")
    validation = rrlab.validate(launch, correct, blocks=[(3, 2), (0, 1), (1, 0)], worst=2)
    assert replayed(validation) == ["block=0,1", "block=1,0", "block=3,2"]
    assert validation.lines()[-1] == "PASS M_PTX_REFERENCE layer=enc1 blocks=3 nan_inf=0"


def test_a_nan_ranks_worst():
    launch, correct = stand_in("m_enc1")
    wrong = edited(correct, "output", np.s_[:, :, 0], lambda _: 0x7E)
    validation = rrlab.validate(launch, edited(wrong, "output", (17, 23, 5), lambda _: 0x7F), sample=12, worst=1)
    assert validation.worst_blocks(1) == [(3, 2, 0)]
    assert [line.split()[0] for line in validation.lines()] == ["PTX_REFERENCE", "FAIL"]


def test_a_sampled_block_that_fails_by_steps_is_not_crowded_out_by_larger_errors():
    launch, port = stand_in("m_enc1")
    magnitudes = np.abs(port.view("output").values)
    for block, size, flipped in (((1, 1), 1.0, 1), ((2, 1), 1.0, 1), ((1, 0), 2**-7, 2)):
        chosen = np.zeros(magnitudes.shape, bool)
        chosen[tokens_of(block)] = True
        index = tuple(np.argwhere(chosen & (magnitudes == size))[0])
        port = edited(port, "output", index, lambda bits, flipped=flipped: bits ^ flipped)
    validation = rrlab.validate(launch, port, real_capture=True, sample=12)
    assert (validation.passed, validation.worst_blocks(1)) == (False, [(1, 0, 0)])


def test_a_model_that_leaves_the_ptx_fails_and_the_port_is_not_blamed():
    launch, correct = stand_in("m_enc1")
    validation = rrlab.validate(launch, correct, variant="noclamp")
    assert (validation.passed, validation.at_fault, validation.worst_blocks()) == (False, ("model",), [])
    assert validation.verdict.endswith("the port passes and the model fails in 2")
    assert validation.lines()[-1].startswith(
        "FAIL M_PTX_REFERENCE the port agrees with the PTX, but the model does not"
    )
    assert any('variant="clamp"' in note for note in validation.notes)


@pytest.mark.parametrize("sample", [None, 12])
@pytest.mark.parametrize("is_idle", [False, True])
def test_ptx_that_stores_nothing_passes_nothing(sample, is_idle):
    launch, correct = stand_in("m_enc1")
    ptx = empty_module(launch.kernel).replace("()", "(.param .align 8 .b8 arguments[56])")
    validation = rrlab.validate(
        launch, rrlab.Result.from_arrays(launch) if is_idle else correct, ptx=ptx, sample=sample
    )
    assert validation.at_fault == ("port", "model")
    cause = "the PTX stores nothing" if is_idle else "stored by the port and not by the PTX"
    assert cause in validation.lines()[-1]
    assert cause in repr(validation)
    assert not validation.summary()["passed"]


def test_ptx_can_be_left_out():
    launch, correct = stand_in("m_enc1")
    assert list(rrlab.validate(launch, correct, ptx=False).comparisons) == ["port against model"]


def renamed_port(launch, prologue=""):
    """The launch's own PTX under another name, with statements put before its first."""
    text = find_modules(launch.defaults.ptx, launch.kernel)[-1].data.decode().replace(launch.kernel, "ported")
    body = text.index("{", text.index(".entry ported")) + 1
    return rrlab.open_port(launch, text[:body] + prologue + text[body:])


def test_a_port_is_replayed_and_stands_for_its_original():
    launch, _ = stand_in("m_enc1")
    port = renamed_port(launch)
    verdict = "passed against the PTX: 12 of 12 blocks checked, all byte-identical"
    assert rrlab.validate(launch, port).verdict == verdict
    assert rrlab.validate(port, rrlab.replay(port, numerics="ideal", fuse=False)).verdict == verdict


def test_a_wrong_port_is_judged_by_the_originals_ptx_and_blocks():
    launch, _ = stand_in("m_enc1")
    idle = renamed_port(launch, "ret;")
    assert rrlab.validate(idle, idle).at_fault == ("port",)
    two_rows = rrlab.open_port(launch, launch.defaults.ptx, grid=(4, 2))
    assert sorted(rrlab.validate(launch, two_rows).worst_blocks(12)) == [(x, 2, 0) for x in range(4)]


def test_only_a_port_of_the_launch_is_replayed():
    launch, _ = stand_in("m_enc1")
    with pytest.raises(rrlab.Error, match="not a port"):
        rrlab.validate(launch, launch)
    with pytest.raises(rrlab.Error, match="of another launch"):
        rrlab.validate(layer_launch("k-enc2"), renamed_port(launch))
    with pytest.raises(rrlab.Error, match="is of one launch"):
        rrlab.validate(rrlab.example_capture("m_enc1"), renamed_port(launch))
