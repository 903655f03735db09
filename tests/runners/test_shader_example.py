"""The GLSL port of `temporal_filter`, against what an H100 recorded."""

import shutil

import pytest

import rrlab
from tests.support.stages import command
from tests.support.vulkan import compile_shader, needs_vulkan

pytestmark = needs_vulkan

CAPTURE = rrlab.example_capture("temporal_filter")
PORT = rrlab.example_port("temporal_filter")


def built(folder, *definitions):
    head = "\n".join(["#version 460", *(f"#define {each}" for each in definitions)])
    source = (PORT / "temporal_filter.comp").read_text("utf-8").replace("#version 460", head)
    shutil.copy(PORT / "correct.json", folder / "built.json")
    return shutil.copy(compile_shader(source), folder / "built.spv")


@pytest.mark.parametrize("frame", [1, 2, 3])
def test_the_correct_port_has_the_card_s_bytes_and_registers(frame):
    document = command("stage", CAPTURE.path, "temporal", frame, PORT / "correct.spv", "--poison", "--json")
    assert (document["verdict"], document["probes"]) == ("IDENTICAL", [])


def test_the_planted_bug_is_placed_in_its_blocks_and_its_statement():
    launch = CAPTURE.launch(frame=3)
    run = rrlab.run_shader(launch, PORT / "faulty.spv")
    diff = rrlab.compare(launch.recorded, run)
    assert sorted(diff.worst_blocks(6)) == [(0, 0, 0), (0, 1, 0), (0, 2, 0)]  # the left edge
    assert {(each.output, each.index[1]) for each in diff.differences()} == {("surface 80", 0)}
    found = rrlab.compare_probes(rrlab.debug(launch, (0, 0)), run.probes, run.probe_dump)
    assert [each.register for each in found.differences] == ["%f64", "%f71"]
    assert found.first.statement.startswith("tex.2d")


def test_the_source_is_that_of_the_shipped_shaders(tmp_path):
    command("stage", CAPTURE.path, "temporal", 3, built(tmp_path))
    shader = built(tmp_path, "FAULT", "PROBED 0, 2")
    document = command("stage", CAPTURE.path, "temporal", 3, shader, "--probe-block", "0,2", "--json", status=1)
    assert [(each["line"], each["threads"]) for each in document["probes"]] == [(120, 2), (124, 2)]


@pytest.mark.parametrize("frame", [1, 3])
def test_the_port_as_a_case(frame, tmp_path):
    folder = tmp_path / "my case"
    command("case", "make", CAPTURE.path, "temporal", frame, folder)
    command("dispatch", PORT / "case_correct.spv", folder / "manifest")
    assert command("case", "cmp", folder).splitlines()[-1] == "BYTE-IDENTICAL"
    command("dispatch", PORT / "case_faulty.spv", folder / "manifest")
    blocks = command("case", "cmp", folder, "--json", status=1)["comparison"]["blocks"]
    assert sorted(blocks["worst"]) == [[0, 0, 0], [0, 1, 0], [0, 2, 0]]
