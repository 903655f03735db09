"""Tolerances and the PSNR gate of `rrlab stage`, against figures worked out by hand."""

import math
import shutil

import numpy as np
import pytest

import rrlab
from tests.support.captures import Buffer, Call, Pointer, write_bridge
from tests.support.stages import command
from tests.support.vulkan import compile_shader, needs_vulkan

pytestmark = needs_vulkan

GLSL = """#version 460
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { uvec2 args[]; };
layout(std430, binding = 2) buffer Arena { uint arena[]; };
void main() { uint i = gl_LocalInvocationIndex, at = args[1].x / 4 + i, v = arena[args[0].x / 4 + i]; BODY }
"""
ONE, OLD = 0x38, 0x39  # 1 and 1.125 in e4m3
ONE_STEP_LOW = "arena[at] = v - uint(i == 5);"  # one of 256 values becomes 0.9375
PSNR = 20 * math.log10(1 / math.sqrt(0.0625**2 / 256))  # 48.2 dB


@pytest.fixture
def capture(tmp_path):
    """A kernel that copies 256 ones to the start of a far longer stretch of the arena."""
    before = np.full(1 << 16, OLD, np.uint8)
    before[:256], before[-1] = ONE, 0x7E
    after = before.copy()
    after[256:512] = ONE
    arena = Buffer(0x7F0000000000, before.size, before, after)
    return write_bridge(tmp_path / "capture", [Call("copy", {0: Pointer(arena, 0), 8: Pointer(arena, 256)})])


@pytest.fixture
def stage(capture, tmp_path):
    def stage(body, *options, status=0):
        shader = shutil.copy(compile_shader(GLSL.replace("BODY", body)), tmp_path / "copy.spv")
        return command("stage", capture, "copy", 1, shader, *options, status=status)

    return stage


def test_a_tolerance_needs_a_type_and_never_says_identical(stage):
    assert "unknown type" in stage(ONE_STEP_LOW, "--steps=1", status=1)
    assert "unknown type" in stage(ONE_STEP_LOW, "--min-psnr=1", status=1)
    assert stage(ONE_STEP_LOW, "--steps=1", "--arena-type=e4m3").splitlines()[-1] == "WITHIN TOLERANCE"
    assert stage(ONE_STEP_LOW, "--atol=0.06", "--arena-type=e4m3", status=1).splitlines()[-1] == "DIFFERENT"
    assert stage(ONE_STEP_LOW, "--arena-type=e4m3", status=1).splitlines()[-1] == "DIFFERENT"
    assert stage("arena[at] = v;", "--min-psnr=40").splitlines()[-1] == "IDENTICAL"


def test_the_gate_counts_neither_idle_values_nor_their_peak(stage):
    options = "--arena-type=e4m3", "--json"
    document = stage(ONE_STEP_LOW, *options, "--min-psnr=48")
    assert (document["status"], document["psnr"]) == ("passed", {"arena 8": pytest.approx(PSNR)})
    assert "below 49" in stage(ONE_STEP_LOW, *options, "--min-psnr=49", status=1)["faults"]["arena 8"]
    stage(ONE_STEP_LOW, *options, "--min-psnr=48", "--atol=0.01", status=1)


@pytest.mark.parametrize("limit", ["--min-psnr=10", "--atol=1"])
def test_no_limit_excuses_a_nan_or_a_missing_store(stage, limit):
    assert "a NaN" in stage("arena[at] = i == 5 ? v | 0x7f : v;", "--arena-type=e4m3", limit, status=1)
    assert "4 elements never stored" in stage("if (i != 5) arena[at] = v;", "--arena-type=e4m3", limit, status=1)


def test_a_value_that_equals_the_old_one_by_chance_is_no_missing_store(stage):
    stage("arena[at] = v + uint(i == 5);", "--arena-type=e4m3", "--min-psnr=10")


@pytest.mark.parametrize(("option", "message"), [("--min-psnr=nan", "finite"), ("--arena-type=e4m4", "e4m3")])
def test_a_bad_option_is_named(stage, option, message):
    assert message in stage(ONE_STEP_LOW, option, status=2)


def test_known_regions_keep_their_type_in_a_typed_arena(capture, tmp_path):
    shader = shutil.copy(compile_shader(GLSL.replace("BODY", ONE_STEP_LOW)), tmp_path / "copy.spv")
    launch = rrlab.open_capture(capture, regions=rrlab.Region("tail", 8, "u8", 3, offset=128)).launch()
    run = rrlab.run_shader(launch, shader, arena_type="f16")
    shapes = {name: (each.dtype, *each.shape) for name, each in run.launch.regions.items()}
    assert shapes == {
        "tail": ("u8", 3),
        "arena 0": ("f16", 128),
        "arena 8": ("f16", 64),
        "arena 8+0x84": ("f16", (65536 - 256 - 0x84) // 2),
    }
    assert rrlab.compare(launch.recorded, run, steps=1).passed
