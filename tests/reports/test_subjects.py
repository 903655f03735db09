"""Each kind of subject, from Python and from the command, which must reproduce it."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pytest

import rrlab
from rrlab.reports.section import Section, section_of
from tests.benchmarks.reports import noisy_comparison
from tests.support.captures import Buffer, Call, Pointer, write_bridge
from tests.support.reports import Report, command, report_of, reproduced
from tests.support.stepped import flip_launch


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_comparison_has_its_verdict_coverage_profile_hashes_versions_and_command(tmp_path):
    capture = rrlab.example_capture()
    launch = capture.launches[0]
    run = rrlab.replay(launch, numerics="ideal", blocks=[(3, 1), (0, 2)])
    diff = rrlab.compare(launch.recorded, run, atol=1e-9, ignore=(0, range(16)))
    report = report_of(diff, tmp_path, include="paths")
    inputs = [*launch.path.glob("*.bin"), capture.path / "ptx" / "window_f16.ptx"]
    for text in (diff.verdict, "2 of 48 blocks", "numerics=ideal", f"numba {version('numba')}", *map(sha256, inputs)):
        assert text in report.text
    assert report.models[0]["block"] == list(diff.worst_blocks(1)[0])
    assert "--ignore=alloc0:0x0-0x10" in report.commands[0]
    assert reproduced(report, tmp_path, 1) == diff.verdict


def test_a_ports_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launch = rrlab.example_capture().launches[0]
    diff = rrlab.compare(
        launch.recorded, rrlab.load_result(launch, rrlab.replay(launch, numerics="ideal").save("port"))
    )
    assert reproduced(report_of(diff, tmp_path, include="paths"), tmp_path, 1) == diff.verdict


def test_the_command_hashes_the_inputs_of_a_port_that_is_right(tmp_path):
    launch = rrlab.example_capture().launches[0]
    command(launch.path, launch.recorded.save(tmp_path / "port"), "--out", tmp_path / "r.html", status=0)
    assert sha256(launch.path / "args.bin") in Report(tmp_path / "r.html").text


def test_arrays_and_nothing_at_all(tmp_path):
    report = report_of(rrlab.compare(np.zeros(9), np.full(9, np.nan), atol=1), tmp_path)
    assert "9 elements differ" in report.text
    assert report.commands == []
    assert "No command reproduces this report: it compares arrays" in report.text
    result = rrlab.Result.from_arrays(rrlab.Launch.from_arrays(None, "k", [np.zeros(4)], 1, 1))
    assert "could not judge" in report_of(rrlab.compare(result, result, ignore="alloc0"), tmp_path).text


def test_a_validation(tmp_path, monkeypatch):
    port = rrlab.example_port("k_enc2")
    monkeypatch.chdir(port.parent)
    validation = rrlab.validate(rrlab.example_capture("k_enc2").launches[0], port, variant="vendor")
    report = report_of(validation, tmp_path, include="paths")
    assert "12 of 12 blocks checked, the port fails in 1" in report.text
    assert [model["block"] for model in report.models] == [[2, 1, 0]]
    assert reproduced(report, tmp_path, 1) == validation.verdict


def test_a_table_of_validations(tmp_path):
    root = shutil.copytree(rrlab.example_capture("k_enc2").path, tmp_path / "capture")
    [first] = (root / "replay").iterdir()
    shutil.copytree(first, first.with_name(first.name.replace("01", "02", 1)))
    shutil.copytree(rrlab.example_port("k_enc2"), tmp_path / "PORTS" / first.name)
    table = rrlab.validate(rrlab.open_capture(root), tmp_path / "PORTS", variant="vendor", ptx=False)
    report = report_of(table, tmp_path)
    for text in ("1 failed, 1 could not be checked", "(2, 1, 0)", "is not a folder", sha256(first / "args.bin")):
        assert text in report.text
    assert reproduced(report, tmp_path, 2, CAPTURE=root, PORT=tmp_path / "PORTS") == table.verdict


def test_launches_that_were_not_recorded_are_not_hidden(tmp_path):
    launch = flip_launch()
    launch.save(tmp_path / "capture", recorded=rrlab.replay(launch))
    missed = {"kernel": "sgemm", "launches": 7, "reason": "It has no PTX."}
    journal = {"version": 1, "seen": 8, "recorded": 1, "bytes": 512, "unrecorded": [missed]}
    (tmp_path / "capture" / "recording.json").write_text(json.dumps(journal))
    text = report_of(rrlab.open_capture(tmp_path / "capture"), tmp_path).text
    assert "7 more that were not recorded" in text
    assert "sgemm" in text


def test_two_captures(tmp_path):
    def run(name, second):
        calls = [Call("k", {0: Pointer(Buffer(1 << 40, 8, after=bytes([value] * 8)))}) for value in (1, second)]
        return rrlab.open_capture(write_bridge(tmp_path / name, calls))

    diff = rrlab.compare(run("off", 2), run("on", 3))
    report = report_of(diff, tmp_path, include="paths")
    assert "frame 2 of k is the first launch whose inputs agree" in report.text
    assert len(report.models) == 1
    assert reproduced(report, tmp_path, 1) == diff.verdict
    assert reproduced(report_of(diff.first, tmp_path, include="paths"), tmp_path, 1).startswith("diverges")
    with pytest.raises(rrlab.Error, match="never changes"):
        rrlab.report(diff, tmp_path / "on" / "report.html")


def test_a_broken_launch_hides_no_other(tmp_path):
    root = shutil.copytree(rrlab.example_capture("temporal_filter").path, tmp_path / "capture")
    _, second, third = sorted((root / "replay").iterdir())
    (second / "manifest.txt").write_text("kernel")
    (third / "alloc-0.bin").write_bytes(b"")
    (second.with_name("replay-000004-lost")).mkdir()
    report = report_of(rrlab.open_capture(root), tmp_path, include="paths")
    verdict = "incomplete: of 4 launches, 1 passed, 3 could not be replayed"
    assert verdict in report.text
    assert [line[:13] for line in report.text.splitlines() if line.startswith("replay-")] == [
        f"replay-00000{number}" for number in (1, 2, 3, 4)
    ]
    assert reproduced(report, tmp_path, 2) == verdict


def test_the_command_replays_a_capture_and_tells_how(tmp_path):
    capture = rrlab.example_capture("temporal_filter").path
    assert "3 passed" in command(capture, "--out", tmp_path / "a b.html", "--steps", 0, status=0).output
    assert Report(tmp_path / "a b.html").commands == ["rrlab report CAPTURE --steps=0"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--variant", "vendor"], "need --validate"),
        (["--validate"], "one port"),
        (["port", "--validate", "--atol", "1"], "its own limits"),
        (["a", "b", "c"], "at most two"),
        (["port", "--block", "0,0"], "compared whole"),
        (["--excerpt", "0,0"], "--include ptx"),
    ],
)
def test_the_command_refuses_what_it_would_ignore(words, message, tmp_path):
    assert message in command(rrlab.example_capture().path, *words, "--out", tmp_path / "r.html", status=2).output
    assert list(tmp_path.iterdir()) == []


def test_bad_requests_write_nothing(tmp_path):
    root = shutil.copytree(rrlab.example_capture("temporal_filter").path, tmp_path / "capture")
    before, diff = sorted(tmp_path.rglob("*")), rrlab.compare(np.zeros(1), np.ones(1))
    for subject, name, options, message in [
        (3, "r.html", {}, "no report of a int"),
        (diff, "r.html", {"include": "path"}, "Did you mean paths"),
        (diff, "r.html", {"atol": 1}, "Give them to rrlab.compare"),
        (diff, "absent/r.html", {}, "no folder"),
        (diff, "", {}, "is a folder"),
        (rrlab.open_capture(root), "capture/r.html", {}, "never changes"),
    ]:
        with pytest.raises(rrlab.Error, match=message):
            rrlab.report(subject, tmp_path / name, **options)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_new_kind_of_subject_needs_one_function(tmp_path):
    @dataclass
    class Builds:
        folder: str

    section_of.register(Builds, lambda builds, _: Section("Builds", "passed", f"all in {builds.folder} <agree>"))
    assert "all in …/builds <agree>" in report_of(Builds("/home/someone/builds"), tmp_path).text


def test_the_report_of_a_4k_layer_is_small(tmp_path):
    diff = noisy_comparison((241, 136, 1))
    assert int((diff.blocks.differing > 0).sum()) == 241 * 136
    assert rrlab.report(diff, tmp_path / "report.html").stat().st_size < 5e6 / 2  # a validation may have two maps
