"""The example runner on lavapipe. No real device is used, since two of the shaders would take it down."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import rrlab
from tests.support.vulkan import compile_shader, needs_vulkan

EXAMPLE = Path(__file__).parents[2] / "data.example" / "candidates"

CRASH = """#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(local_size_x = 32) in;
layout(buffer_reference, std430) buffer Nowhere { uint value; };
void main() { Nowhere nowhere = Nowhere(uvec2(16, 0)); nowhere.value = 1; }
"""
# lavapipe leaves any loop after 65,535 turns, so each turn has to be slow.
HANG = f"""#version 460
layout(local_size_x = 32) in;
layout(std430, binding = 5) buffer Head {{ uint count; }};
void main() {{ while (atomicAdd(count, 2) != 1) {{ {"atomicAdd(count, 2); " * 100} }} }}
"""


@pytest.fixture
def example(tmp_path, monkeypatch):
    drivers = [str(path) for path in Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")]
    if not drivers:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs lavapipe (Debian: mesa-vulkan-drivers)")
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(name, ":".join(drivers))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # what is killed cannot tidy up
    return shutil.copytree(EXAMPLE, tmp_path / "the example")


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_has_the_hashes_that_it_lists():
    hashes = json.loads((EXAMPLE / "model/model.json").read_text())["sha256"]
    assert len(hashes) == 3
    assert hashes == {name: hashlib.sha256((EXAMPLE / "model" / name).read_bytes()).hexdigest() for name in hashes}


@needs_vulkan
@pytest.mark.sweep
def test_an_exact_a_wrong_a_crashing_and_a_hanging_shader(example, tmp_path):
    case = example / "one frame.txt"
    case.write_text("\n".join((example / "case.txt").read_text().splitlines()[:-1]))
    for label, glsl in (("crash", CRASH), ("hang", HANG)):
        (example / label).mkdir()
        shutil.copyfile(compile_shader(glsl), example / label / "network.spv")

    start = time.monotonic()
    subprocess.run([sys.executable, "runner.py", "model", case, "earlier", "2"], cwd=example, check=True, timeout=300)
    patience = 5 + 4 * (time.monotonic() - start)
    colour = np.fromfile(example / "images/colour-0.bin", np.uint8).reshape(32, 32, 4)[..., :3]
    image = np.fromfile(example / "earlier/frame-0.312.bin", "<f2").reshape(256, 256, 4)[..., :3]
    assert np.array_equal(image, colour.repeat(8, 0).repeat(8, 1) / 256)

    before, output = files_of(example), tmp_path / "the output"
    candidates = {label: example / label for label in ("crash", "hang", "one-bit", "hoisted")}
    options = {"repeats": 2, "rounds": 1, "timeout": patience, "cwd": example}
    builds = rrlab.run_candidates(example / "runner.py", example / "model", case, output, candidates, **options)

    outcomes = {"crash": "crashed", "hang": "timed out", "one-bit": "different", "hoisted": "exact"}
    assert builds.outcomes == {"baseline": "exact"} | outcomes, builds
    rows = {row["label"]: row for row in builds.summary()["runs"]}
    assert "SIGSEGV" in rows["crash"]["detail"]
    assert rows["hoisted"]["objects"]["network.spv"] != builds.summary()["modelSha256"]["network.spv"]
    assert rows["hoisted"]["measuredMedianUs"] > 0
    (found,) = builds.compare("one-bit").differences()
    assert (found.output, found.index) == ("frame-0.head.bin", (21, 37, 18))
    assert int(found.expected_bits, 16) ^ int(found.actual_bits, 16) == 1

    kept = sorted(path.relative_to(output).as_posix() for path in output.rglob("frame-*"))
    assert kept == ["baseline/frames/frame-0.head.bin", "one-bit/frames/frame-0.head.bin"]
    assert files_of(example) == before
    commands = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
    assert [words for words in commands if str(tmp_path) in " ".join(words)] == []
