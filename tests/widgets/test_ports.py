"""The views show a port's own blocks, and step its own code."""

import pytest

import rrlab
from tests.cli.counting import write_capture, write_port
from tests.support.kernels import launch_of
from tests.support.shaders import compiled, glsl, needs_compilers


def opened(folder, is_recorded=True, grid=4):
    launch = rrlab.open_capture(write_capture(folder / "capture", is_recorded)).launch()
    return launch, rrlab.open_port(launch, write_port(folder, wrong_at=5), grid=grid, block=2)


def assert_steps_the_port(bench):
    assert bench.map.block == bench.blocks.block == (2, 0, 0)
    assert bench.debugger.launch.kernel == "ported"
    bench.detail.element = (5,)
    bench.suspect = None
    assert (bench.debugger.launch.kernel, bench.debugger.block, bench.stepper.thread) == ("ported", (2, 0, 0), 1)
    assert "in the port" in bench.stepper._landmark["text"]
    assert "gives the actual value" in bench.stepper._landmark["text"]


@pytest.mark.parametrize(("is_recorded", "expected"), [(True, "recording"), (False, "original")])
def test_exploring_a_port(tmp_path, is_recorded, expected):
    bench = rrlab.explore(opened(tmp_path, is_recorded)[1])
    assert (bench.sides.expected, bench.sides.actual) == (expected, "replay")
    assert_steps_the_port(bench)


def test_a_ports_replay_as_the_actual_side_of_its_original(tmp_path):
    launch, port = opened(tmp_path)
    assert_steps_the_port(rrlab.explore(launch, actual=rrlab.replay(port)))


def test_a_port_that_faults_can_be_stepped(tmp_path):
    bench = rrlab.explore(opened(tmp_path, grid=4000)[1])
    bench.blocks.block = (3999, 0, 0)
    assert bench.debugger.launch.kernel == "ported"
    assert bench.debugger.error


def test_the_map_follows_blame_to_the_block_of_its_suspect(tmp_path):
    launch, port = opened(tmp_path)
    bench = rrlab.explore(launch, port=port)
    bench.blocks.block = (0, 0, 0)
    bench._find_suspects()
    assert bench.debugger.block == bench.map.block == bench.detail.block == bench.blocks.block == (2, 0, 0)
    assert bench.suspect == 0


@needs_compilers
def test_a_suspect_line_without_a_step_is_the_one_that_is_marked(tmp_path):
    declarations = "layout(binding = 0) buffer Out { uint o[]; };\nconst uint SCALE = 5;\n"
    (tmp_path / "port.spv").write_bytes(compiled(glsl(declarations, "o[i] = i * SCALE;", width=32), "-g"))
    launch = launch_of("mul.lo.u32 %r0, %i, 3; st.global.u32 [%mine], %r0;")
    bench = rrlab.explore(launch, port=rrlab.open_port(launch, tmp_path / "port.spv", bindings={0: "arg1"}))
    bench.detail.element = (5,)
    bench.suspect = next(at for at, each in enumerate(bench.blame.suspects) if "const uint" in each.code)
    line = bench.blame.suspects[bench.suspect].source.line
    assert bench.stepper._landmark["place"]["line"] == line != bench.debugger.source.line
