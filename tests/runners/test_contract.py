"""What is refused before any runner starts, so none of this needs Vulkan."""

import json
import shutil

import pytest

import rrlab
from tests.support.stages import SIDECAR, command, write_capture


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "capture")


@pytest.fixture
def shader(tmp_path):
    (tmp_path / "demo.json").write_text(json.dumps(SIDECAR))
    return shutil.copy(rrlab.example_port("temporal_filter") / "correct.spv", tmp_path / "demo.spv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": "other"}, "is for the kernel other"),
        ({"block": [32]}, "is for blocks of (32, 1, 1) threads"),
        ({"textures": [8]}, "the capture has a pointer there"),
        ({"textures": [56], "surfaces": []}, "the capture has a surface there"),
        ({"textures": [64]}, "no 64-bit argument of the 64 bytes starts there"),
        ({"textures": [48, 48]}, "offset 48 twice"),
        ({"textures": ["48"]}, "must be a list of offsets"),
        ({"surfaces": [[56, "rgba8"]]}, "in the capture it is r32f"),
        ({"surfaces": [[56, "r11f_g11f_b10f"]]}, "is not one of"),
        ({"textures": [], "buffers": [24, 48]}, "the capture has a texture there"),
        ({"buffers": [8]}, '"written_buffers" has 24'),
        ({"buffers": [], "written_buffers": [48]}, "the capture has a texture there"),
        ({"probes": [[12, "%v"]], "oob": True}, "there is one debug buffer"),
    ],
)
def test_a_sidecar_that_disagrees(capture, shader, changes, message):
    shader.with_suffix(".json").write_text(json.dumps(SIDECAR | changes))
    assert message in command("stage", capture, "demo", 1, shader, status=2)


@pytest.mark.parametrize("text", ["", "[]", '{"textures": []}'])
def test_a_sidecar_that_is_none(capture, shader, text):
    shader.with_suffix(".json").write_text(text)
    assert "JSON" in command("stage", capture, "demo", 1, shader, status=2)


def test_nothing_is_made_up_for_a_texture(capture, shader):
    (capture / "run" / "run.log").unlink()
    assert "--sampler 48=" in command("stage", capture, "demo", 1, shader, status=2)
    next((capture / "dump").glob("launch-001-*texture*")).unlink()
    assert "offset 48 cannot be bound" in command("stage", capture, "demo", 1, shader, status=2)


def test_frames_count_from_1(capture, shader):
    assert "frames count from 1" in command("stage", capture, "demo", 0, shader, status=2)


def test_a_third_dimension_is_not_dropped(capture, shader):
    launch = rrlab.open_capture(capture).launch().replace(grid=(2, 2, 2))
    with pytest.raises(rrlab.Error, match="two dimensions"):
        rrlab.run_shader(launch, shader)


def test_the_work_folder_costs_no_input(capture, shader, tmp_path):
    assert "never changes one" in command("stage", capture, "demo", 1, shader, capture / "work", status=2)
    (weights := tmp_path / "weights.bin").write_bytes(b"mine")
    assert "Move it out" in command("stage", capture, "demo", 1, shader, tmp_path, "--weights", weights, status=2)
    assert weights.read_bytes() == b"mine"
