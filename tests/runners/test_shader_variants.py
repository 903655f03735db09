"""The ways in which d4r's scripts vary the stage contract."""

import json
import shutil

import numpy as np
import pytest

import rrlab
from tests.support.captures import Array, Call, Surface, write_bridge
from tests.support.stages import INPUT, TOTALS, WEIGHTS, command, write_capture, write_shader
from tests.support.vulkan import compile_shader, needs_vulkan

pytestmark = needs_vulkan

TOTALS_IN_ARENA = {"layout(std430, binding = 6)": "//", "totals[args": "arena[args"}
WEIGHTS_IN_ARENA = {"layout(std430, binding = 1)": "//", "weights[args": "arena[args"}


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "capture")


def test_the_weights_may_be_at_another_argument_or_at_none(capture, tmp_path):
    def stage(edits, *options, status=0, **sidecar):
        shader = write_shader(tmp_path / "ports", edits, **sidecar)
        return command("stage", capture, "demo", 1, shader, *options, status=status)

    swapped = {"weights[args[5]": "totals[args[5]", "totals[args[3]": "weights[args[3]", "1) readonly": "1)"}
    stage(swapped, "--weights-arg", TOTALS, buffers=[WEIGHTS], written_buffers=[])
    stage({}, "--weights-arg", WEIGHTS)
    assert "start state: alloc 2" in stage({}, "--weights-arg=9999", "--arena", INPUT, status=1)
    assert "The pointers are at: 8, 16, 24, 40" in stage({}, "--weights-arg=48", status=2)


@pytest.mark.parametrize(
    ("edits", "pointers"),
    [(TOTALS_IN_ARENA, [320, 768, 1288, 0, 16]), (TOTALS_IN_ARENA | WEIGHTS_IN_ARENA, [320, 768, 1288, 0, 1808])],
)
def test_a_unified_arena_holds_every_pointer(capture, tmp_path, edits, pointers):
    shader, work = write_shader(tmp_path / "ports", edits, buffers=[]), tmp_path / "work"
    assert command("stage", capture, "demo", 1, shader, work).splitlines()[-1] == "IDENTICAL"
    assert np.fromfile(work / "params.bin", "<u8")[1:6].tolist() == pointers
    shader = write_shader(tmp_path / "ports", edits, buffers=[], written_buffers=[])
    command("stage", capture, "demo", 1, shader, "--unified-arena")


def test_a_store_between_the_allocations_of_a_unified_arena_is_no_pass(capture, tmp_path):
    edits = TOTALS_IN_ARENA | {"vec2 centre": "arena[3] = 1; vec2 centre"}
    shader = write_shader(tmp_path / "ports", edits, buffers=[])
    assert "byte 0xc of the unified arena" in command("stage", capture, "demo", 1, shader, status=2)


def test_a_packed_surface_may_be_declared_as_floats(tmp_path):
    first = np.uint32([1 | 512 << 10 | 1023 << 20 | 1 << 30, 7 | 2 << 30])
    second = np.uint32([1023 | 512 << 10 | 1 << 20 | 1 << 30, first[1]])
    calls = [Call("swap", {8: Surface(0x2000, Array(2, 1, 4, 80, texels))}) for texels in (first, second)]
    launch = rrlab.open_capture(write_bridge(tmp_path / "capture", calls)).launch(frame=2)
    (tmp_path / "swap.json").write_text(json.dumps({"textures": [], "surfaces": [[8, "rgba32f"]]}))

    def run(change):
        glsl = f"""#version 460
        layout(local_size_x = 1) in;
        layout(binding = 3, rgba32f) uniform image2D s;
        void main() {{ imageStore(s, ivec2(0), imageLoad(s, ivec2(0)).bgra {change}); }}"""
        return rrlab.run_shader(launch, shutil.copy(compile_shader(glsl), tmp_path / "swap.spv"))

    exact = run("")
    assert rrlab.compare(launch.recorded, exact).identical
    assert "no code stands for" not in " ".join(exact.notes)
    higher = run("+ vec4(0, 0.8 / 1023, 0, 0)")
    assert higher.surfaces[8].ravel().tolist() == [second[0] + (1 << 10), second[1]]
    assert "1 value that no code stands for" in " ".join(higher.notes)
    with pytest.raises(rrlab.Error, match="NaN or an infinity in surface 8"):
        run("+ uintBitsToFloat(0x7f800000)")


def test_the_probes_of_a_shader_with_its_own_block_blame_no_line(capture, tmp_path, monkeypatch):
    edits = {
        "local_size_x = 16": "local_size_x = 32",
        "// declarations": "layout(std430, binding = 7) buffer Debug { uint debug[]; };",
        "void main() {": "void main() { uint t = gl_LocalInvocationIndex; debug[t] = t; if (t >= 16) return;",
    }
    shader, work = write_shader(tmp_path / "ports", edits, probes=[[12, "%v"]]), tmp_path / "work"
    assert rrlab.run_shader(rrlab.open_capture(capture).launch(), shader).probe_dump.tolist() == [list(range(32))]
    assert "They are of 32 threads" in command("stage", capture, "demo", 1, shader)
    monkeypatch.setenv("D4R_PROBE_THREADS", "128")
    assert command("stage", capture, "demo", 1, shader, work, "--json")["probes"] is None
    assert (work / "debug.bin").stat().st_size == 512
