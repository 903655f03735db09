"""Stepping, why, the checks and the fragment viewer on code objects, with lines of HIP."""

import json
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.widgets import FragmentViewer
from tests.support.portable import built
from tests.support.rdna import needs_clang, on_both_targets, port_of, wave_port

pytestmark = [needs_clang, on_both_targets]
PORTS = Path(__file__).parents[2] / "data" / "ports"


def good_port(name, target):
    case = json.loads((PORTS / "index.json").read_text())[name]
    launch = rrlab.open_capture(PORTS / name / "capture").launch()
    return rrlab.open_port(
        launch, PORTS / name / target / "good" / "port.hsaco", grid=case["grid"], block=case["block"]
    )


def test_stepping_by_lines_of_hip(target):
    debugger = rrlab.debug(good_port("blur", target), (1, 1), sources=PORTS / "blur" / target / "good" / "port.cu")
    assert debugger.run_to("port.cu:25")
    assert debugger.source.text == "float gain = 0.5f + c * 0.21f;"
    assert debugger.run_to(opcode="s_barrier", backwards=True)
    assert debugger.source.place == "port.cu:16"
    pixels = debugger.launch.view("arg0").values
    assert (debugger.memory("shared", "f32", 0, 144).values.reshape(12, 12) == pixels[6:18, 6:18]).all()


def test_why_leads_through_lds_to_the_pixels_under_the_taps(target):
    found = rrlab.why(good_port("blur", target), "arg2", (11, 12))
    assert (found.block, found.chain[0].source.place) == ((1, 1, 0), "port.cu:28")
    assert {"port.cu:25", "port.cu:21", "port.cu:14"} <= {link.source.place for link in found.chain if link.source}
    pixels = {link.element for link in found.links if (link.element or "").startswith("arg0")}
    assert pixels == {f"arg0[{y}, {x}]" for y in range(9, 14) for x in range(10, 15)}


def test_the_viewer_and_the_debugger_show_a_wmma_of_the_source(target):
    port = good_port("mlp", target)
    debugger = rrlab.debug(port, (0, 0))
    assert debugger.run_to(opcode="v_wmma")
    assert debugger.source.place == "port.hip:14"
    chip = {"gfx1100": "rdna3", "gfx1201": "rdna4"}[target]
    name = f"{chip}.wave32.v_wmma_f32_16x16x16_f16"
    assert FragmentViewer(debugger).instruction == rrlab.fragments(debugger.statement).instruction == name

    places = debugger.origins("B").offset.values // 2
    assert (debugger.matrices()["B"].values == port.view("arg1").values.ravel()[places]).all()
    assert (np.sort(places, axis=0) - places.min() == 48 * np.arange(16)[:, None] + np.arange(16)).all()


@pytest.mark.parametrize("name", ["blur", "mlp"])
def test_check_is_silent_on_a_good_port(name, target):
    findings = rrlab.check(good_port(name, target))
    assert findings.passed
    assert list(findings) == []


FAULTY = """extern "C" __global__ void race(int *out) {
    __shared__ int tile[64];
    tile[threadIdx.x] = out[threadIdx.x];
    out[threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void unwritten(int *out) {
    __shared__ int tile[64];
    if (threadIdx.x < 60) tile[threadIdx.x] = out[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void beyond(int *out) {
    out[threadIdx.x + 1] = 1;
}
"""


@pytest.mark.parametrize(
    ("kernel", "kind", "lines"),
    [("race", "race", (3, 4)), ("unwritten", "unwritten shared memory", (10,)), ("beyond", "out of range", (13,))],
)
def test_check_names_the_line_of_a_fault(kernel, kind, lines, target):
    code = built(FAULTY, target, "-O2", "-gline-tables-only")
    findings = rrlab.check(port_of(code, [np.arange(1, 65, dtype=np.int32)], block=64, kernel=kernel))
    assert not findings.passed
    assert next(each.source.line for each in findings if each.kind == kind) in lines


def test_check_finds_a_vector_register_that_nothing_has_written(target):
    findings = rrlab.check(wave_port("v_add_f32 v1, v1, v2", {"v1": 0}, ["v1"], target))
    assert [(each.kind, each.severity) for each in findings] == [("undefined register", "error")]


def test_a_chain_has_an_instruction_of_several_steps_once(target):
    port = wave_port("v_add3_u32 v2, v1, v1, 1\n v_lshlrev_b64 v[4:5], 1, v[1:2]", {"v1": 3}, ["v5"], target)
    chain = rrlab.why(port, "arg1", (0, 0, 0)).chain
    assert [link.register for link in chain if link.statement.startswith(("v_lshlrev_b64", "v_add3"))] == ["v5", "v2"]
