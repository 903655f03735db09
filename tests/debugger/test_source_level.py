"""Lines and variables of the source, in shaders and in PTX."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.support import kernels
from tests.support.shaders import compiled, glsl, needs_compilers, shader_launch

SHADER = """#version 460
layout(local_size_x = 64) in;
layout(binding = 0) buffer Out { float o[]; };
struct Light { vec2 at; float w; };
shared float tile[8][8];
float twice(float v) {
  float r = v * 2;
  return r;
}
void main() {
  uint i = gl_GlobalInvocationID.x;
  Light l;
  l.at = vec2(i, 1); l.w = 0;
  float a[3];
  for (int j = 0; j < 3; j++) {
    a[j] = twice(l.at.x + j);
    l.w += a[j];
  }
  bool odd = (i & 1) == 1;
  tile[i / 8][i % 8] = twice(l.w);
  barrier();
  for (uint i = 25; i < 26; i++)
    l.w = tile[i / 8][i % 8];
  o[i] = odd ? l.w : a[i % 3];
}
"""
THREAD = np.arange(64)
SUM = 6 * THREAD + 6


def launch_of(*flags, optimised=False):
    module = compiled(SHADER, *flags)
    if optimised:
        module = subprocess.check_output(["spirv-opt", "-O", "-", "-o", "-"], input=module)
    return shader_launch(module, [np.zeros(64, np.float32)])


def lines_walked(debugger, count, **how):
    return [debugger.next_line(**how) and debugger.source.line for _ in range(count)]


@needs_compilers
@pytest.mark.parametrize("flag", ["-g", "-gVS"])
class TestShaders:
    def test_lines_go_into_and_over_calls_and_back(self, flag):
        debugger = rrlab.debug(launch_of(flag))
        assert debugger.run_to("port.comp:16")
        start = debugger.step
        assert debugger.source.text == "a[j] = twice(l.at.x + j);"
        assert lines_walked(debugger, 4) == [7, 8, 16, 17]
        assert lines_walked(debugger, 4, backwards=True) == [16, 8, 7, 16]
        assert debugger.step == start
        assert lines_walked(debugger, 3, over=True) == [17, 15, 16]

    def test_a_breakpoint_stops_once_each_time_a_line_is_reached(self, flag):
        debugger = rrlab.debug(launch_of(flag))
        debugger.breakpoints.add("some/folder/port.comp:16")
        assert debugger.breakpoints == {"port.comp:16"}
        stops = [(debugger.warp, int(debugger.variable("j")[32 * debugger.warp])) for _ in iter(debugger.resume, False)]
        assert stops == [(warp, j) for warp in (0, 1) for j in range(3)]

    def test_variables_of_every_kind(self, flag):
        debugger = rrlab.debug(launch_of(flag))
        debugger.run_to("port.comp:23")
        assert debugger.variable("l.at").values.tolist() == [[each, 1] for each in THREAD]
        assert (debugger.variable("l")["w"] == SUM).all()
        assert (debugger.variable("a").values == 2 * (THREAD[:, None] + np.arange(3))).all()
        assert (debugger.variable("tile").values == 2 * SUM.reshape(8, 8)).all()
        assert debugger.variable("tile[3][1]") == 2 * SUM[25]
        assert debugger.variable("odd").values.tolist() == [False, True] * 32
        assert (debugger.variable("gl_GlobalInvocationID.x") == THREAD).all()
        debugger.goto(debugger.steps)
        assert debugger.variable("o[1]") == 2 * SUM[25]

    def test_a_name_means_the_innermost_variable_of_this_call(self, flag):
        debugger = rrlab.debug(launch_of(flag))
        debugger.run_to("port.comp:20", thread=5)
        debugger.run_to("port.comp:8", thread=5)
        assert (debugger.variable("v")[5], debugger.variable("r")[5]) == (SUM[5], 2 * SUM[5])
        assert not {"l", "param"} & set(debugger.variables())
        debugger.run_to("port.comp:23", thread=5)
        assert debugger.variable("i")[5] == 25
        debugger.run_to("port.comp:24", thread=5)
        assert debugger.variable("i")[5] == 5

    def test_why_speaks_of_variables_and_passes_over_copies(self, flag):
        found = rrlab.why(launch_of(flag), "arg0", 1)
        named = [link.variable for link in found.chain if link.variable]
        assert named[:5] == ["o[1]", "l.w", "tile[3][1]", "r", "l.w"]
        assert not any("param" in link.where for link in found.links)
        loads = [link for link in found.links if "OpLoad" in link.statement]
        assert {found.links.index(link) for link in loads} <= {link.parent for link in found.links if link.memory}
        element = found.debugger.why("a[2]", 1).chain[0]
        assert (element.where, element.value, element.source.line) == ("a[2]", 6, 7)


@needs_compilers
def test_an_optimised_shader_keeps_its_names_and_calls():
    debugger = rrlab.debug(launch_of("-gVS", optimised=True))
    debugger.run_to("port.comp:20", thread=5)
    assert debugger.variable("l.w")[5] == SUM[5]
    debugger.run_to("port.comp:24", thread=5)
    assert debugger.variable("i")[5] == 5
    assert debugger.variable("l.w")[5] == 2 * SUM[25]


@needs_compilers
@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda d: d.variable("tiel"), "No variable 'tiel' is in scope at this step. Did you mean tile"),
        (lambda d: d.variable("r"), "No variable 'r' is in scope"),
        (lambda d: d.variable("l.x"), "l has no member 'x'"),
        (lambda d: d.variable("a[3]"), "a has 3 elements"),
        (lambda d: d.variable("a[i]"), "with numbers as indices"),
        (lambda d: d.run_to("port.comp:4"), "The nearest lines with some: 7, 8"),
        (lambda d: d.breakpoints.add("prot.comp:7"), "Did you mean port.comp"),
    ],
)
def test_what_is_not_there_is_explained(ask, message):
    debugger = rrlab.debug(launch_of("-gVS"))
    debugger.run_to("port.comp:24")
    with pytest.raises(rrlab.Error, match=message):
        ask(debugger)


@needs_compilers
def test_a_stripped_shader_has_a_listing_and_advice():
    debugger = rrlab.debug(launch_of("-g0"))
    assert debugger.run_to(opcode="OpFMul")
    assert "OpFMul %f32" in debugger.statement
    assert "warp" not in repr(debugger)
    with pytest.raises(rrlab.Error, match="glslang -g"):
        debugger.next_line()


@needs_compilers
def test_the_stepper_follows_lines_and_variables():
    stepper = rrlab.widgets.Stepper(rrlab.debug(launch_of("-gVS")), watched=["l.at"], breakpoints=["port.comp:17"])
    stepper.set_state({"_shown": True, "_commands": [[1, "resume", False]]})
    stepper.thread = 3
    assert {
        "name": "l",
        "parts": [("l.at.x", "3.0"), ("l.at.y", "1.0"), ("l.w", "0.0")],
        "isCut": False,
    } in stepper._scene["variables"]
    assert stepper._scene["groups"][0]["registers"][0]["values"][3] == ["3.0", "1.0"]
    stepper.set_state({"_commands": [[2, "next_line", True, False]]})
    assert stepper._scene["place"]["line"] == 15
    assert stepper.explain("l.w").chain[0].value == 6


@needs_compilers
def test_lines_of_an_included_file(tmp_path):
    (tmp_path / "square.glsl").write_text("uint square(uint x) {\n  return x * x;\n}\n")
    declarations = '#include "square.glsl"\nlayout(binding = 0) buffer Out { uint o[]; };'
    source = glsl(declarations, "o[i] = square(i);", extensions="GOOGLE_include_directive")
    debugger = rrlab.debug(shader_launch(compiled(source, "-gVS", f"-I{tmp_path}"), [np.zeros(32, np.uint32)]))
    assert debugger.run_to("square.glsl:2")
    assert debugger.source.text == "return x * x;"
    assert debugger.variable("x")[7] == 7
    assert "// square.glsl:2" in debugger.text


def kernel_launch(build):
    text = (Path(__file__).parents[1] / "data" / "debug_builds" / f"{build}.ptx").read_text(encoding="utf-8")
    return rrlab.Launch.from_arrays(text, "k", [np.zeros(32, np.float32), np.int32(7)], 1, 32)


def test_ptx_with_debug_information_has_variables():
    debugger, thread = rrlab.debug(kernel_launch("debug")), np.arange(32)
    assert [int(debugger.variable("j")[0]) for _ in iter(lambda: debugger.run_to("k.cu:11"), False)] == [0, 1, 2]
    debugger.run_to("k.cu:4")
    assert (debugger.variable("r") == 2 * (thread + thread % 3)).all()
    debugger.run_to("k.cu:14")
    assert (debugger.variable("i") == thread).all()
    debugger.run_to("k.cu:16")
    assert (debugger.variable("i") == 5).all()
    assert (debugger.variable("p.n[1]") == 7).all()
    assert debugger.variable("n") == 7
    assert (debugger.variable("a").values == thread[:, None] + np.arange(3)).all()
    assert debugger.variable("tile[3][1]") == 52
    assert "tile[0][5]" in [link.where for link in rrlab.why(debugger.launch, "arg0", 0).links]


def test_ptx_steps_into_and_over_a_call():
    debugger = rrlab.debug(kernel_launch("debug"))
    debugger.run_to("k.cu:13")
    start = debugger.step
    assert lines_walked(debugger, 5) == [2, 3, 4, 13, 14]
    debugger.goto(start)
    assert lines_walked(debugger, 1, over=True) == [14]


def test_ptx_with_lines_alone_says_how_to_get_variables():
    debugger = rrlab.debug(kernel_launch("lineinfo"))
    assert debugger.run_to("k.cu:14")
    assert debugger.statement.startswith("bar.sync")
    with pytest.raises(rrlab.Error, match="nvcc -G"):
        debugger.variable("i")


def test_the_source_beside_the_ptx_of_a_launch_from_arrays_is_found(tmp_path):
    body = ".loc 1 2 0\nst.global.u32 [%mine], %i;"
    (tmp_path / "k.ptx").write_text(kernels.launch_of(body).defaults.ptx + '\n.file 1 "/elsewhere/k.cu"\n')
    (tmp_path / "k.cu").write_text("// first\nout[i] = i;\n")
    launch = rrlab.Launch.from_arrays(tmp_path / "k.ptx", "k", [None, np.zeros(32, np.uint32)], 1, 32)
    assert rrlab.why(launch, "arg1", 3).chain[0].source.text == "out[i] = i;"
