"""`rrlab dispatch`, and what it says and leaves when the built-in runner cannot finish."""

import json
import os
import re
import shutil
import struct
from pathlib import Path

import pytest
from click.testing import CliRunner

from rrlab.cli import main
from rrlab.devices.vulkan.client import Workspace
from tests.support.recordings import capture_path
from tests.support.vulkan import compute_shader, counting_shader, default_device, needs_vulkan, stored

pytestmark = needs_vulkan


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(counting_shader(), "my stage.spv")
    stored(Path("p"), struct.pack("<Q", 16))
    stored(Path("the out"), b"from an earlier run")
    Path("manifest").write_text('param p\ngrid 2 1\noutbuf "the out" 64\n')


@pytest.fixture
def lavapipe():
    """Shaders that misbehave are kept off a GPU, which may be drawing the user's screen."""
    if "llvmpipe" not in default_device().name:
        pytest.skip("runs only on lavapipe")


def dispatch(*arguments, status=0):
    result = CliRunner().invoke(main, ["dispatch", *map(str, arguments)], catch_exceptions=False)
    assert (result.exit_code, "Traceback" in result.output) == (status, False), result.output
    return result


def failure(*options, shader="my stage.spv"):
    message = dispatch(shader, "manifest", *options, status=2).stderr
    assert not Path("the out").exists()
    return message


def test_it_prints_what_kvk_does():
    result = dispatch("my stage.spv", "manifest", 3, 32)
    assert Path("the out").read_bytes() == struct.pack("<16I", *range(16, 64, 3))
    assert re.fullmatch(r"my stage.spv: \S+ us per dispatch \(median of 9 submits of 3, min \S+\)\n", result.stdout)
    assert re.match(r"pipeline compile: \d+ ms\n", result.stderr)
    assert dispatch("my stage.spv", "manifest", "--timeout", "inf").stdout == ""


def test_json_names_the_device():
    report = json.loads(dispatch("my stage.spv", "manifest", "--json").stdout)
    listed = json.loads(dispatch("--devices", "--json").stdout)["devices"]
    assert report["device"] in [device["name"] for device in listed]
    assert f"{report['device']}: " in dispatch("--devices").stdout


def test_too_few_arguments():
    assert "SHADER and MANIFEST" in dispatch("my stage.spv", status=2).stderr


def test_an_invalid_shader_leaves_no_old_output():
    assert "manifest is not SPIR-V" in failure(shader="manifest")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a file that is always full")
def test_a_full_disk_is_a_plain_error(monkeypatch):
    lay_out = Workspace.lay_out

    def with_no_room_for_the_answer(workspace, *arguments):
        (workspace.folder / "answer.json").symlink_to("/dev/full")
        return lay_out(workspace, *arguments)

    monkeypatch.setattr(Workspace, "lay_out", with_no_room_for_the_answer)
    assert "No space left on device" in failure()


def test_no_driver(monkeypatch):
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(variable, os.path.abspath("none.json"))
    assert "No Vulkan driver was found" in failure()


@pytest.mark.parametrize(
    ("raised", "message"), [("ImportError", "pip install 'rrlab[vulkan]'"), ("OSError", "loader is not installed")]
)
def test_no_binding_or_no_loader(tmp_path, monkeypatch, raised, message):
    (tmp_path / "vulkan.py").write_text(f"raise {raised}")
    monkeypatch.syspath_prepend(tmp_path)
    assert message in failure()


def test_a_subgroup_size_that_the_device_lacks():
    shader = compute_shader(
        "layout(binding = 1) buffer O { uint size; };",
        "size = gl_SubgroupSize;",
        extensions="KHR_shader_subgroup_basic",
    )
    assert "lacks what this dispatch needs: subgroups of 256 (it has" in failure(1, 256, shader=shader)


def test_a_shader_that_takes_the_driver_down(lavapipe):
    shader = compute_shader(
        "layout(buffer_reference) buffer Word { uint value; }; layout(binding = 0) buffer P { Word wild; };",
        "wild.value = i;",
        extensions="EXT_buffer_reference",
    )
    assert re.search(r"(was killed by SIG\w+|crashed with code \w+) while running the shader", failure(shader=shader))


def test_a_shader_that_the_driver_cannot_compile(lavapipe):
    code, multiply = Path("my stage.spv").read_bytes(), struct.pack("<HH", 132, 5)
    assert code.count(multiply) == 1
    stored(Path("my stage.spv"), code.replace(multiply, struct.pack("<HH", 9999, 5)))
    assert "while compiling the shader. Check the file with `spirv-val`" in failure()


def test_a_shader_that_does_not_end(lavapipe):
    Path("manifest").write_text('param p\ngrid 60000 60000\noutbuf "the out" 64\n')
    shader = compute_shader("layout(binding = 1) buffer O { uint n; };", "while (atomicOr(n, 0) == 0) {}")
    assert "was stopped after 2 s (see --timeout)" in failure("--timeout", 2, shader=shader)


def test_a_capture_is_never_written():
    victim = next(shutil.copytree(capture_path("mma_f16"), Path("capture")).glob("replay/*/args.bin"))
    before = victim.read_bytes()
    Path("manifest").write_text(f'param p\noutbuf "{victim}" 64\n')
    assert "is part of a capture" in dispatch("my stage.spv", "manifest", status=2).stderr
    assert victim.read_bytes() == before


def test_an_output_that_cannot_be_written_takes_the_others_with_it():
    Path("manifest").write_text('param p\noutbuf "the out" 64\noutbuf p/inside 4\n')
    assert "inside" in failure()
    assert sorted(os.listdir()) == ["manifest", "my stage.spv", "p"]
