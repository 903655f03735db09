"""The expected stages are read from the stand-ins' CUDA source, where each of these instructions has one use."""

import functools

import pytest

import rrlab
from rrlab.dlss.locating import stage_at


@functools.cache
def recorded(name):
    return rrlab.debug(rrlab.example_capture(name).launches[0], (1, 1))


def stage_of(run, opcode=None, *, line=None, last=False):
    run.goto(run.steps if last else 0)
    assert run.run_to(line, opcode=opcode, backwards=last)
    return stage_at(run, run.step, 32 * run.warp + (run.mask & -run.mask).bit_length() - 1)


def edited(change):
    launch = rrlab.example_capture("k_enc2").launches[0]
    return rrlab.debug(launch, (1, 1), ptx=change(recorded("k_enc2").text))


@pytest.mark.parametrize(
    ("name", "opcode", "last", "stage"),
    [
        ("k_enc2", "rsqrt", False, "norm"),
        ("k_enc2", "wmma.mma", False, "Q"),
        ("k_enc2", "min.f16x2", False, "exponentials"),  # a clamp, whose results are mostly the scores themselves
        ("k_enc2", "ex2", False, "exponentials"),
        ("k_enc2", "rcp", False, "probabilities"),
        ("k_enc2", "movmatrix", True, "O"),
        ("k_enc2", "abs.f16x2", False, "mlp_activation"),
        ("k_enc2", "st.global", False, "mlp"),
        ("k_enc2", "wmma.mma", True, "merge"),
        ("k_enc2", "bar", False, None),
        ("m_enc1", "rsqrt", False, "norm"),
        ("m_enc1", "rsqrt", True, "mlp_input"),
        ("m_enc1", "neg.f16x2", False, "exponentials"),
        ("m_enc1", "abs.f16x2", False, "mlp_activation"),
        ("m_enc1", "st.global", False, "y"),
        ("m_enc1", "st.global", True, "merge"),
    ],
)
def test_a_step_is_tied_to_its_stage(name, opcode, last, stage):
    assert stage_of(recorded(name), opcode, last=last) == stage


def test_an_index_that_many_stages_use_has_none():
    run = recorded("k_enc2")
    line = next(number for number, text in enumerate(run.text.split("\n"), 1) if "%tid.x" in text)
    assert stage_of(run, line=line) is None


def test_of_a_kernel_that_leaves_the_reference_only_weights_and_equal_values_count():
    run = edited(lambda ptx: ptx.replace("rcp.approx", "rsqrt.approx"))
    assert stage_of(run, "ex2") == "exponentials"
    assert stage_of(run, "wmma.mma", last=True) == "merge"
    assert stage_of(run, "rsqrt", last=True) is None  # the next thing known to take its results is the projection
    assert stage_of(run, "abs.f16x2") is None


def test_another_kernel_has_no_stages():
    assert stage_of(recorded("temporal_filter"), "tex") is None


def test_blame_names_the_stage():
    run = recorded("k_enc2")
    port = rrlab.open_port(run.launch, run.text.replace("abs.f16x2", "neg.f16x2", 1))
    assert rrlab.blame(run.launch, port).suspects[0].stage == "mlp_activation"
