"""Today's code on the files that the release wrote. make.py says how each came about."""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import rrlab
from rrlab.batch.scan import ScanState
from rrlab.cli import main
from tests.support.candidates import RUNNER
from tests.support.vulkan import needs_vulkan

ARCHIVE = Path(__file__).with_name("files.tar.xz")
MADE_IN = "/tmp/rrlab"
WITH_PATHS = ("a case/manifest", "a case/expect", "a case/case.json", "work/manifest", "json/*.json")

with tarfile.open(ARCHIVE) as listed:
    RUNS = [Path(name).stem for name in listed.getnames() if name.startswith("json/")]

# Wording may change, and the rest depend on the machine. These keys must stay, whatever they hold.
FREE_KEYS = re.compile(r"(\w+_)?(verdict|notes)|error|reason|detail|faults|source|device|compile_seconds|runnerSha256")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory holds the files, as if the release had written them there."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for pattern in WITH_PATHS:
        for file in tmp_path.glob(pattern):
            file.write_text(file.read_text("utf-8").replace(MADE_IN, tmp_path.as_posix()), "utf-8")
            os.utime(file, (0, 0))  # as in the archive, so that no output is older than its case
    shutil.copytree(rrlab.example_capture("k_enc2").path, tmp_path / "k_enc2")
    shutil.copytree(rrlab.example_port("k_enc2"), tmp_path / "k_enc2-port")
    shutil.copy(RUNNER, tmp_path / "runner.py")
    monkeypatch.chdir(tmp_path)


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def run_again(name):
    """Runs a command as make.py did, and gives what it printed then and now."""
    released = read_json(f"json/{name}.json")
    done = CliRunner().invoke(main, released["words"])
    assert done.exit_code == released["status"], done.output
    return released["printed"], json.loads(done.stdout)


def losses(old, new, where=""):
    """Where `new` lacks a key or a value of `old`. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = [f"{where}/{key} is gone" for key in old if key not in new]
        kept = [key for key in old if key in new and not FREE_KEYS.fullmatch(key)]
        return found + [loss for key in kept for loss in losses(old[key], new[key], f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [loss for at, each in enumerate(old) for loss in losses(each, new[at], f"{where}/{at}")]
    if isinstance(old, float):  # sums and logarithms round otherwise on other machines
        old = pytest.approx(old, rel=1e-9, nan_ok=True)
    elif isinstance(old, str) and isinstance(new, str):
        old, new = old.replace("\\", "/"), new.replace("\\", "/")
    return [] if old == new else [f"{where} was {old!r} and is {new!r}"]


def test_losses_are_noticed():
    old = {"rows": [{"count": 1, "rms": 0.5}], "notes": ["a"]}
    assert losses(old, {"rows": [{"count": 1, "rms": 0.5, "more": 2}], "notes": []}) == []
    assert len(losses(old, {"rows": [{"count": 2, "rms": 0.6}]})) == 3
    assert len(losses(old, old | {"rows": []})) == 1


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_vulkan] if name in ("stage", "dispatch") else []) for name in RUNS]
)
def test_a_command_keeps_its_status_and_json_and_may_replace_what_it_wrote(name):
    shutil.rmtree("builds")  # only candidates needs a new folder
    assert losses(*run_again(name)) == []


def test_a_saved_launch_with_its_regions_and_defaults():
    (launch,) = rrlab.open_capture("arrays").launches
    values = np.arange(32, dtype=np.float32).reshape(4, 8)
    assert (launch.kernel, launch.grid, launch.block) == ("twice", (1, 1, 1), (32, 1, 1))
    assert (launch.defaults.numerics, launch.defaults.fuse) == (None, None)
    np.testing.assert_array_equal(launch.view("arg0"), values, strict=True)
    np.testing.assert_array_equal(launch.recorded.view("arg0"), 2 * values, strict=True)
    assert rrlab.compare(launch.recorded, rrlab.replay(launch)).identical


@pytest.mark.parametrize(("path", "frame"), [("images", 1), ("a case/launch", 1), ("bridge", 3)])
def test_images_and_samplers(path, frame):
    original = rrlab.example_capture("temporal_filter").launch(frame=3)
    launch = rrlab.open_capture(path).launch(frame=frame)
    assert (launch.args, launch.defaults.device) == (original.args, original.defaults.device)
    assert list(launch.images) == list(range(24, 88, 8))
    for offset, image in original.images.items():
        assert (launch.images[offset].format, launch.images[offset].sampler) == (image.format, image.sampler)
        np.testing.assert_array_equal(launch.view(offset), original.view(offset))
    for offset in (64, 72, 80):
        np.testing.assert_array_equal(launch.recorded.view(offset), original.recorded.view(offset))
    assert rrlab.compare(launch.recorded, rrlab.replay(launch, original.defaults.ptx)).identical


def test_a_recording_with_a_variable_a_border_and_a_launch_left_out():
    capture = rrlab.open_capture("recording")
    twice, sample = capture.launches
    assert capture.broken == ()
    assert [(each.kernel, each.launches) for each in capture.unrecorded] == [("twice", 1)]
    assert (sample.defaults.numerics, sample.defaults.fuse) == ("sm_90", True)
    assert sample.defaults.device == "Stand-in, with a driver for CUDA 12.4"
    assert [each.variable for each in sample.allocations.values()] == ["bias", None]
    assert sample.view(0).values.ravel().tolist() == [1, 2, 4, 5]
    assert twice.recorded.view(0, "f32").values.tolist() == list(range(0, 64, 2))
    assert rrlab.replay(sample).view(8, "f32").values.tolist() == [3 + 4]
    assert all(rrlab.compare(each.recorded, rrlab.replay(each)).identical for each in capture.launches)


def test_a_ports_buffers():
    launch = rrlab.open_capture("arrays").launch()
    (found,) = rrlab.compare(launch.recorded, rrlab.load_result(launch, "wrong")).differences()
    assert (found.output, found.index, found.expected, found.actual) == ("arg0", (1, 3), 22, -1)


def test_a_ports_surfaces():
    launch = rrlab.open_capture("bridge").launch(frame=3)
    assert rrlab.compare(launch.recorded, rrlab.load_result(launch, "replayed")).identical
    faulty = rrlab.compare(launch.recorded, rrlab.load_result(launch, "staged")).summary()
    assert losses(read_json("json/stage.json")["printed"]["comparison"]["outputs"], faulty["outputs"]) == []


def test_a_sidecar_and_its_dump_of_probes():
    debugger = rrlab.debug(rrlab.open_capture("bridge").launch(frame=3), (0, 0))
    assert rrlab.compare_probes(debugger, "shaders/faulty.json", "work/debug.bin").first.line == 120


@needs_vulkan
@pytest.mark.parametrize(
    ("shader", "manifest", "outputs"),
    [("faulty", "work/manifest", "work/surf??.bin"), ("case_faulty", "a case/manifest", "a case/out-*.bin")],
)
def test_a_manifest_gives_the_same_outputs(shader, manifest, outputs):
    released = {file: file.read_bytes() for file in Path().glob(outputs)}
    assert len(released) >= 3
    for file in released:
        file.unlink()
    assert CliRunner().invoke(main, ["dispatch", f"shaders/{shader}.spv", manifest]).exit_code == 0
    assert {file: file.read_bytes() for file in released} == released


def test_a_case_remembers_its_last_comparison():
    for name, written in read_json("a case/compared.json")["written"].items():
        os.utime(Path("a case", name), ns=(written, written))
    if Path("a case", name).stat().st_mtime_ns != written:
        pytest.skip("This file system does not keep times to the nanosecond.")
    assert "OLD OUTPUTS" in repr(rrlab.compare_case("a case"))


def test_a_case_can_be_compared_by_its_expect_file_alone():
    Path("a case/case.json").unlink()
    released = read_json("json/case-cmp.json")["printed"]["comparison"]["outputs"]
    outputs = rrlab.compare_case("a case").summary()["outputs"]
    assert {name: each["differing"] for name, each in outputs.items()} == {
        name: each["differing"] for name, each in released.items() if name.startswith("surface")
    }


def test_a_summary_of_builds_and_a_models_copy_keep_their_keys():
    Path("builds").rename("released builds")
    run_again("candidates")
    for file in ("summary.json", "flipped/model/model.json"):
        assert losses(read_json(f"released builds/{file}"), read_json(f"builds/{file}")) == []


def test_a_scans_state_is_read_whole_and_added_to():
    released = Path("scan.jsonl").read_bytes()
    rows = ScanState("scan.jsonl", []).rows
    assert [(row["replay"], row["replay_differing"]) for row in rows.values()] == [("identical", 0), ("different", 2)]
    table = rrlab.scan(rrlab.open_capture("recording-2"), state="scan.jsonl")  # the files moved, so both run again
    assert table.replay.values.tolist() == ["identical", "different"]
    assert Path("scan.jsonl").read_bytes().startswith(released)
    assert ScanState("scan.jsonl", []).rows.keys() > rows.keys()


@pytest.mark.parametrize(("suffix", "engine"), [("nc", "netcdf4"), ("zarr", "zarr")])
def test_a_scans_table_has_what_a_new_one_has(suffix, engine):
    released = xr.load_dataset(f"scan.{suffix}", engine=engine).to_dict()
    assert released["attrs"]["version"] == 1
    for key in released["attrs"].keys() & {"capture", "port"}:
        released["attrs"][key] = released["attrs"][key].replace(MADE_IN, Path.cwd().as_posix())
    run_again(f"scan-{suffix}")
    table = xr.load_dataset(f"scan.{suffix}", engine=engine)
    assert Path(table.attrs["capture"]).parent == Path.cwd()
    assert losses(released, table.to_dict()) == []


def test_a_report_is_replaced_by_one_of_the_same_version():
    version = '<meta name="rrlab-report-version" content="1">'
    assert version in Path("report.html").read_text("utf-8")
    page = rrlab.report(rrlab.compare_case("a case"), "report.html", title="A later one").read_text("utf-8")
    assert version in page
    assert "A later one" in page
