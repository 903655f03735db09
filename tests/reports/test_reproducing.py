"""A report's command, run with its placeholders filled in, gives the verdict and the status of the report."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from tests.support.candidates import FLIP, RUNNER, Bench
from tests.support.captures import Buffer, Call, Pointer, write_bridge
from tests.support.kernels import launch_of
from tests.support.reports import Report, command, filled_in, report_of, reproduced

# Adds STEP to the float that its argument points to.
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 p) {
  .reg .u64 %p; .reg .f32 %f;
  ld.param.u64 %p, [p]; ld.global.f32 %f, [%p]; add.f32 %f, %f, STEP; st.global.f32 [%p], %f;
}"""
REGIONS = {"version": 1, "kernels": {"k": [{"name": "x", "argument": 0, "dtype": "f32", "shape": [2]}]}}


def write_run(root, *afters):
    """A frame for each value that was recorded in place of 1.0."""
    buffers = [Buffer(1 << 40, 8, np.float32([1, 0]), np.float32([after, 0])) for after in afters]
    write_bridge(root, [Call("k", {0: Pointer(buffer)}, block=(1, 1, 1)) for buffer in buffers])
    (root / "ptx").mkdir()
    (root / "ptx" / "k.ptx").write_text(PTX.replace("STEP", "1.0"))
    return root


@pytest.fixture
def paths(tmp_path):
    """Only frame 2 of the capture differs from its replay. With DUMP or PTX, only frame 2 agrees."""
    folder = tmp_path / "it's $(private)"
    other = write_run(folder / "other", 2.5, 2, 2.5)
    (folder / "half.ptx").write_text(PTX.replace("STEP", "1.5"))
    (folder / "my regions.json").write_text(json.dumps(REGIONS))
    return {
        "CAPTURE": write_run(folder / "capture", 2, 2.5, 2),
        "DUMP": other / "dump",
        "LOG": other / "run" / "run.log",
        "PTX": folder / "half.ptx",
        "REGIONS": folder / "my regions.json",
    }


def assert_reproduces(subject, folder, paths):
    report = report_of(subject, folder)
    assert b"private" not in report.everything
    used = {name: path for name, path in paths.items() if name in report.commands[-1].split()}
    assert reproduced(report, folder, subject.status.exit_code, **used) == subject.verdict
    assert reproduced(report_of(subject, folder, include="paths"), folder, subject.status.exit_code) == subject.verdict


@pytest.mark.parametrize(
    ("names", "options", "status"),
    [((), {}, 1), (("dump", "log"), {}, 0), (("ptx",), {}, 0), (("regions",), {"atol": 0.5}, 0)],
)
def test_a_launch_with_what_its_capture_was_opened_with(names, options, status, paths, tmp_path):
    launch = rrlab.open_capture(paths["CAPTURE"], **{name: paths[name.upper()] for name in names}).launch(frame=2)
    diff = rrlab.compare(launch.recorded, rrlab.replay(launch), **options)
    assert diff.status.exit_code == status
    assert_reproduces(diff, tmp_path, paths)
    used = {name: paths[name] for name in ("CAPTURE", *map(str.upper, names))}
    assert reproduced(report_of(launch, tmp_path, **options), tmp_path, status, **used) == diff.verdict

    words = [f"--{name}={value}" for name, value in [*options.items(), *((n, paths[n.upper()]) for n in names)]]
    command(paths["CAPTURE"], "--frame=2", *words, "--out", tmp_path / "typed.html", status=status)
    assert reproduced(Report(tmp_path / "typed.html"), tmp_path, status, **used) == diff.verdict


@pytest.mark.parametrize("as_text", [False, True])
def test_ptx_that_went_to_replay(as_text, paths, tmp_path):
    launch = rrlab.open_capture(paths["CAPTURE"]).launch(frame=2)
    diff = rrlab.compare(launch.recorded, rrlab.replay(launch, paths["PTX"].read_text() if as_text else paths["PTX"]))
    assert diff.identical
    report = report_of(diff, tmp_path)
    assert reproduced(report, tmp_path, 0, CAPTURE=paths["CAPTURE"], PTX=paths["PTX"]) == diff.verdict


def test_how_a_replay_ran(tmp_path):
    launch = launch_of("ld.global.u32 %r1, [%in+64]; add.u32 %r1, %r1, 7; st.global.u32 [%mine], %r1;")
    root = launch.save(tmp_path / "capture", recorded=rrlab.replay(launch, out_of_range="zero"))
    launch = rrlab.open_capture(root).launch()
    run = rrlab.replay(launch, fuse=True, blocks=iter([(0, 0)]), out_of_range="zero", max_steps=999)
    diff = rrlab.compare(launch.recorded, run, ignore=iter([(0, range(4))]), steps=1.5)
    assert_reproduces(diff, tmp_path, {"CAPTURE": root})
    assert {"--max-steps=999", "--fuse", "--ignore=alloc0:0x0-0x4"} <= set(report_of(diff, tmp_path).text.split())


def test_samplers_of_both_calls_add_up(tmp_path):
    root = rrlab.example_capture("temporal_filter").path
    plain = rrlab.open_capture(root).launch(frame=3)
    offset = next(key for key, image in plain.images.items() if image.sampler and image.sampler.filter == "linear")
    launch = rrlab.open_capture(root, samplers={offset: "point"}).launch(frame=3)
    diff = rrlab.compare(launch.recorded, rrlab.replay(launch, samplers={offset: "border"}))
    assert not diff.passed
    assert_reproduces(diff, tmp_path, {"CAPTURE": root})


def test_folders_against_the_recording_a_replay_and_each_other(paths, tmp_path):
    launch = rrlab.open_capture(paths["CAPTURE"], regions=paths["REGIONS"]).launch(frame=2)
    paths |= {"ACTUAL": launch.recorded.save(tmp_path / "a"), "EXPECTED": rrlab.replay(launch).save(tmp_path / "b")}
    actual = rrlab.load_result(launch, paths["ACTUAL"])
    sides = [launch.recorded, rrlab.replay(launch), rrlab.load_result(launch, paths["EXPECTED"])]
    diffs = [rrlab.compare(expected, actual) for expected in sides]
    assert [diff.passed for diff in diffs] == [True, False, False]
    for diff in diffs:
        assert_reproduces(diff, tmp_path, paths)


def test_two_runs_with_their_own_dumps_and_frames(paths, tmp_path):
    first, second = rrlab.open_capture(paths["CAPTURE"]), rrlab.open_capture(paths["CAPTURE"], dump=paths["DUMP"])
    paths |= {"ACTUAL": paths["CAPTURE"], "ACTUAL_DUMP": paths["DUMP"]}
    both = rrlab.compare(first, second)
    crossed = rrlab.compare(first.launch(frame=2), second.launch(frame=3))
    assert (both.passed, crossed.passed) == (False, True)
    for diff in (both, both.launches[1], crossed):
        assert_reproduces(diff, tmp_path, paths)


def test_a_capture_of_one_launch(tmp_path):
    root = write_run(tmp_path / "capture", 2)
    report = report_of(rrlab.open_capture(root), tmp_path)
    assert reproduced(report, tmp_path, 0, CAPTURE=root) == "passed: of 1 launch, 1 passed"


@pytest.mark.parametrize(
    "options",
    [{"sample": 9, "worst": 3, "layer": "enc2"}, {"blocks": [(0, 0)], "ptx": False, "real_capture": True}],
)
def test_validations_of_a_launch_a_capture_and_a_row(options, tmp_path):
    capture, port = rrlab.example_capture("k_enc2"), rrlab.example_port("k_enc2")
    paths = {"CAPTURE": capture.path, "PORT": port}
    one = rrlab.validate(capture.launch(), rrlab.load_result(capture.launch(), port), variant="vendor", **options)
    assert "only" in one.verdict
    assert reproduced(report_of(one, tmp_path), tmp_path, one.status.exit_code, **paths) == one.verdict
    table = rrlab.validate(capture, port, variant="vendor", **options)
    report = report_of(table, tmp_path)
    assert reproduced(report, tmp_path, table.status.exit_code, **paths) == table.verdict
    assert reproduced(report, tmp_path, one.status.exit_code, index=0, **paths) == one.verdict


def test_a_case_names_the_launch_that_it_was_made_from(paths, tmp_path):
    folder = rrlab.make_case(rrlab.open_capture(paths["CAPTURE"]).launch(frame=3), tmp_path / "case").folder
    np.float32([3, 0]).tofile(folder / "out-0.bin")
    diff = rrlab.compare_case(folder, ignore="alloc0:4-8")
    text = report_of(diff, tmp_path).text
    assert "launch\nreplay-000003-k" in text
    assert "replay-000001" not in text
    assert_reproduces(diff, tmp_path, {"CASE": folder})


def test_builds(tmp_path):
    bench = Bench(tmp_path)
    objects = bench.objects("bad", FLIP)
    paths = {"RUNNER": RUNNER, "MODEL": bench.model, "CASE": bench.case, "CWD": bench.root, "CANDIDATE_1": objects}
    builds = rrlab.run_candidates(
        RUNNER, bench.model, bench.case, bench.output, {"bad": objects}, rounds=1, cwd=bench.root
    )
    words = filled_in(report_of(builds, tmp_path), paths | {"OUTPUT": tmp_path / "again"})
    result = CliRunner().invoke(main, [*words, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, builds.verdict)


def test_what_no_command_can_do_gets_none(paths, tmp_path):
    launch = rrlab.open_capture(paths["CAPTURE"]).launch()
    run, region = rrlab.replay(launch), rrlab.Region("x", 0, "f32", 2)
    other = rrlab.open_capture(paths["CAPTURE"]).launch(frame=2)
    for subject in [
        launch.replace(grid=2),
        rrlab.open_capture(paths["CAPTURE"], regions=region),
        rrlab.compare(launch.recorded, run, regions=region),
        rrlab.compare(launch.recorded, run.replace(buffers={0: np.zeros(8, np.uint8)})),
        rrlab.compare(other.recorded, run),
        rrlab.compare(run, rrlab.replay(launch, paths["PTX"])),
    ]:
        report = report_of(subject, tmp_path)
        assert report.commands == []
        assert "No command reproduces this report" in report.text


@pytest.mark.parametrize("pattern", ["dump/launch-001-*", "replay/replay-000001-k/alloc-0.bin"])
@pytest.mark.parametrize("frame", [(), ("--frame=1",)])
@pytest.mark.parametrize("is_removed", [False, True])
def test_what_could_not_be_judged_names_its_cause(pattern, frame, is_removed, tmp_path):
    root = write_run(tmp_path / "private" / "capture", 2, 2)
    [file] = root.glob(pattern)
    file.unlink() if is_removed else file.write_bytes(b"\0")
    document = json.loads(command(root, *frame, "--out", tmp_path / "r.html", "--json", status=2).stdout)
    assert (document["status"], document["outcome"]) == ("could not judge", "error")
    cause = "no file of launch 1" if is_removed and "dump" in pattern else f"{file.name} is "
    assert cause in " ".join([document["verdict"], *document["causes"]])
    report = Report(tmp_path / "r.html")
    assert cause in report.text
    assert b'class="verdict error"' in report.everything
    assert b"private" not in report.everything
    assert reproduced(report, tmp_path, 2, CAPTURE=root) == document["verdict"]


def test_a_capture_without_recordings_is_no_pass(paths, tmp_path):
    shutil.rmtree(paths["CAPTURE"] / "dump")
    (paths["CAPTURE"] / "run" / "run.log").unlink()
    assert "3 not compared" in command(paths["CAPTURE"], "--out", tmp_path / "r.html", status=2).output


def test_the_dump_or_log_of_something_else_is_refused_on_opening(paths, tmp_path):
    other = write_bridge(tmp_path / "unrelated", [Call("j", {0: Pointer(Buffer(1 << 40, 8))})])
    for options, message in [
        ({"dump": other / "dump"}, "holds no dump of this capture"),
        ({"dump": "replay"}, "holds no dump of this capture"),
        ({"dump": "absent"}, "is not a folder"),
        ({"log": other / "run" / "run.log"}, "is not this capture's log"),
        ({"log": paths["PTX"]}, "is not this capture's log"),
    ]:
        with pytest.raises(rrlab.Error, match=message):
            rrlab.open_capture(paths["CAPTURE"], **options)


def test_a_device_that_nothing_names_is_not_guessed(paths, tmp_path):
    capture = rrlab.open_capture(paths["CAPTURE"])
    assert capture.defaults.device is None
    assert "Recorded on" not in report_of(capture, tmp_path).text


@pytest.mark.parametrize("name", ["k.cu", "mine.html"])
def test_a_report_replaces_only_a_report(name, paths, tmp_path):
    (file := tmp_path / name).write_text("<!doctype html><p>mine")
    assert "left as it is" in command(paths["CAPTURE"], "--out", file, status=2).output
    with pytest.raises(rrlab.Error, match="left as it is"):
        rrlab.report(rrlab.compare(np.zeros(1), np.ones(1)), file)
    assert file.read_text() == "<!doctype html><p>mine"
    file.write_text("")
    for title in ("first", "second"):
        assert title in Report(rrlab.report(rrlab.compare(np.zeros(1), np.ones(1)), file, title=title)).text
