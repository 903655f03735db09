"""`compare_device`, on made-up devices: another profile's replay, or a build in which one instruction is a step off."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.rdna import compiled, needs_clang

_SOURCE = """
#define BITS(x) __builtin_bit_cast(int, x)
#define OFF(n, x) __builtin_bit_cast(float, BITS(x) + (ODD == n && at % EVERY == 0 ? STEPS : 0))
extern "C" __attribute__((global)) void test(const float* x, float* first, float* second, float* third) {
    int at = 32 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x();
    first[at] = 3 * OFF(1, __builtin_amdgcn_exp2f(x[at]));
    second[at] = OFF(2, __builtin_amdgcn_exp2f(-x[at])) * OFF(3, __builtin_amdgcn_rcpf(x[at]));
    third[at] = OFF(4, x[at] + 1);
#ifdef RACE
    __attribute__((shared)) float passed[64];
    passed[at % 64] = x[at];
    third[at] = passed[63 - at % 64] + __builtin_amdgcn_rsqf(x[at]);
#endif
}
"""
EXAMPLE = rrlab.example_capture("k_enc2")
LAYER = rrlab.example_port("k_enc2")


def port_of(odd=0, every=1, steps=1, *more, grid=4, block=32):
    x = np.random.default_rng(0).uniform(1, 2, grid * block).astype(np.float32)
    launch = rrlab.Launch.from_arrays(None, "test", [x, *(np.zeros_like(x) for _ in range(3))], grid, block)
    options = f"-DODD={odd}", f"-DEVERY={every}", f"-DSTEPS={steps}", *more
    return rrlab.open_port(launch, compiled(_SOURCE, "gfx1201", "-O2", "-gline-tables-only", *options))


def found_with(tmp_path, *fault, **geometry):
    folder = rrlab.replay(port_of(*fault, **geometry)).save(tmp_path / "device")
    return rrlab.compare_device(port_of(**geometry), folder)


@needs_clang
def test_a_device_that_agrees_passes(tmp_path):
    found = found_with(tmp_path)
    assert (found.passed, found.causes) == (True, ())


@needs_clang
@pytest.mark.parametrize(
    ("odd", "steps", "grid", "cause", "change"),
    [
        (1, 1, 4, "v_exp_f32 at port.cu:6", "one step farther from zero"),
        (2, -1, 40, "v_exp_f32 at port.cu:7", "one step nearer to zero"),
        (3, 1, 4, "v_rcp_f32 at port.cu:7", "one step farther from zero"),
    ],
)
def test_an_instruction_that_is_a_step_off_is_proven(tmp_path, odd, steps, grid, cause, change):
    found = found_with(tmp_path, odd, 1, steps, grid=grid)
    assert (found.status, found.is_explained) == ("failed", True)
    assert [(str(each), each.change) for each in found.causes] == [(cause, change)]


@needs_clang
def test_one_that_is_sometimes_off_is_named_and_not_confirmed(tmp_path):
    found = found_with(tmp_path, 3, 3, 1)
    assert not found.is_explained
    assert "Not confirmed: the rounding of v_rcp_f32 at port.cu:7 is the likeliest" in found.verdict


@needs_clang
@pytest.mark.parametrize(("fault", "words"), [((4,), "no approximated instruction"), ((1, 1, 5000), "far greater")])
def test_other_differences_are_not_put_down_to_rounding(tmp_path, fault, words):
    found = found_with(tmp_path, *fault)
    assert not found.is_explained
    assert "Not explained" in found.verdict
    assert words in found.verdict


@needs_clang
def test_an_undefined_result_is_named_first():
    port = port_of(0, 1, 1, "-DRACE", grid=1, block=64)
    result = rrlab.replay(port)
    found = rrlab.compare_device(port, result.replace({"arg3": result.view("arg3").values[::-1]}))
    assert found.explanation.startswith("The port's result is not defined")
    assert "race" in [each.kind for each in found.findings]


def test_an_h100s_bytes_are_explained_by_its_profile(tmp_path):
    folder = EXAMPLE.launches[0].recorded.save(tmp_path / "device")
    words = ["device", EXAMPLE.path, LAYER / "correct.hsaco", "--observed", folder, "--json"]
    done = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
    found = json.loads(done.stdout)
    assert (done.exit_code, found["is_explained"], found["profiles"]["sm_90"]) == (1, True, 0)
    assert all("sm_90" in cause["change"] for cause in found["causes"])
    assert CliRunner().invoke(main, [*map(str, words), "--numerics=sm_90"]).exit_code == 0


def test_a_bug_in_a_layer_is_not_put_down_to_rounding():
    correct, faulty = (rrlab.open_port(EXAMPLE.launches[0], LAYER / f"{name}.hsaco") for name in ("correct", "faulty"))
    assert "Not explained" in rrlab.compare_device(correct, rrlab.replay(faulty, numerics="ideal")).verdict
