"""Sizes that a capture only claims cost nothing to refuse."""

import json
import os

import pytest

import rrlab
from rrlab.model import limits
from tests.fuzz.reader_targets import DOCUMENTS, use_capture
from tests.support.captures import write_bridge

LAUNCH = "replay/replay-000001-demo_layer"
REGION = {"name": "a", "argument": 8, "dtype": "f16", "shape": [2]}


@pytest.fixture
def root(tmp_path, layer):
    return write_bridge(tmp_path, [layer])


@pytest.mark.skipif(os.name != "posix", reason="needs sparse files")
@pytest.mark.parametrize("part", [f"{LAUNCH}/manifest.txt", f"{LAUNCH}/args.bin", "run/run.log", *DOCUMENTS])
def test_a_huge_file_is_not_read(root, part):
    (root / part).touch()
    os.truncate(root / part, 64 << 30)
    with pytest.raises(rrlab.Error, match="has 68,719,476,736 bytes, and the limit is"):
        use_capture(root)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (f"alloc 2 0x1000 {1 << 40}", "The allocations take"),
        ("".join(f"alloc {key} {key:#x} 1\n" for key in range(2, 16385)), "16,385 allocations"),
        (f"variable 0 {'v' * 65537}", "up to 65,536 printable"),
        ("variable 0 v\nvariable 1 v", "v must be named once"),
    ],
    ids=["memory", "allocations", "name", "variable"],
)
def test_a_manifest_past_a_limit(root, lines, message):
    with (root / LAUNCH / "manifest.txt").open("a") as manifest:
        manifest.write(lines)
    with pytest.raises(rrlab.Error, match=message):
        rrlab.open_capture(root)


@pytest.mark.parametrize("shape", ["999999x999999x4", f"0x{10**17}x1", "5x1x99"])
def test_an_impossible_surface_is_not_made_of_zeros(root, shape):
    file = next(root.glob("dump/*surface*"))
    file.rename(file.with_name(file.name.replace("5x2x1", shape)))
    with pytest.raises(rrlab.Error, match="An image may have"):
        rrlab.open_capture(root).launch().images[56].private_copy()


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ({"*": [REGION | {"shape": [0, 2**55]}]}, "has no element"),
        ({"*": [REGION | {"shape": [0, *[2**20] * 4]}]}, "has no element"),
        ({"*": [REGION | {"shape": [2**20, 0], "planes": 2**55}]}, "has no element"),
        ({"*": [REGION] * 4097}, "4,097 regions"),
        ({f"k{number}": [] for number in range(4097)}, "4,097 kernels"),
        ({"*a" * 129: []}, "pattern longer than"),
        ({"*": [REGION | {"name": json.loads("[" * 20 + "]" * 20)}]}, "nested more than 16"),
    ],
)
def test_regions_past_a_limit(root, kernels, message):
    (root / "regions.json").write_text(json.dumps({"version": 1, "kernels": kernels}))
    with pytest.raises(rrlab.Error, match=message):
        use_capture(root)


def test_json_too_deep_for_python(root):
    (root / "rrlab.json").write_text("[" * 100_000)
    with pytest.raises(rrlab.Error, match="nested more than 16"):
        rrlab.open_capture(root)


def test_a_log_with_too_many_launches_says_how_to_go_on(root, monkeypatch):
    monkeypatch.setattr(limits, "LOG_EVENTS", 10)
    start = (root / "run/run.log").read_text()
    (root / "start.log").write_text(start)
    (root / "run/run.log").write_text(start + "cuLaunchKernel[2] other\n" * 10)
    with pytest.raises(rrlab.Error, match=r"more than 10 lines.*log="):
        rrlab.open_capture(root).launch()
    assert rrlab.open_capture(root, log="start.log").launch().images[48].sampler.filter == "linear"


def test_one_endless_line_of_a_log_does_not_hide_the_others(root):
    log = root / "run/run.log"
    log.write_text("cuTexObjectCreate cuArrayCreate " * 30_000 + "\n" + log.read_text())
    assert rrlab.open_capture(root).launch().images[48].sampler.filter == "linear"


def test_arguments_that_could_not_be_opened_again_are_refused():
    with pytest.raises(rrlab.Error, match="limit is 65,536"):
        rrlab.Launch.from_arrays(None, "k", [bytes(65_537)], 1, 1)


def test_a_number_too_long_for_python_in_the_log(tmp_path, layer):
    log = write_bridge(tmp_path, [layer], name_limit=len("launch-001-demo_layer-arg048-te")) / "run/run.log"
    log.write_text(log.read_text().replace("3x2x4", f"3x{'9' * 5000}x4"))
    assert "is not in the dump" in rrlab.open_capture(tmp_path).launch().images[48].problem
