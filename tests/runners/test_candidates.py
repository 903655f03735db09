"""The protocol, the gates and the summary, with a runner that needs no GPU."""

import hashlib
import json
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import rrlab
from rrlab.runners.candidates.products import ProductDifference
from tests.support.candidates import FLIP, RUNNER, Bench

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_an_exact_candidate_passes_and_the_summary_has_d4rs_keys(bench):
    builds = bench.run({"fast": "median = 50"})
    assert (builds.passed, builds.verdict) == (True, "passed: 1 of 1 candidate exact")
    summary, ramp = bench.summary, sha256(struct.pack("<32e", *range(1, 33)))
    assert summary == builds.summary()
    assert summary.keys() >= {"synthetic", "gameAccessed", "exactGate", "timingScope"}
    assert summary["passed"] is True
    assert summary["runnerSha256"] == sha256(RUNNER.read_bytes())
    assert summary["caseSha256"] == sha256(bench.case.read_bytes())
    assert summary["caseFilesSha256"] == {"an image": sha256(b"abc")}
    assert summary["modelSha256"]["layer.spv"] == sha256(b"")
    expected = {
        "objects": {"layer.spv": sha256(b"median = 50")},
        "exitCode": 0,
        "hashes": {f"frame-{n}.{kind}.bin": ramp for n in (0, 1) for kind in ("312", "288", "296", "304", "head")},
        "finiteNonuniformOutput": True,
        "differentProducts": [],
        "exact": True,
        "measuredMedianUs": 50,
        "measuredMinUs": 49,
    }
    assert {key: bench.rows["fast"][key] for key in expected} == expected
    assert bench.products == []


def test_the_runner_gets_a_private_model_and_no_d4r_variables(bench, monkeypatch):
    monkeypatch.setenv("D4R_FAST", "1")
    monkeypatch.setenv("MINE", "1")
    (bench.model / "hip").mkdir()
    (bench.model / "hip/enc0.hsaco").write_text("old")
    bench.baseline("(model / 'cache').write_text('')")
    before = {path: path.read_bytes() for path in bench.model.rglob("*") if path.is_file()}
    assert bench.run(candidates={"new": bench.objects("new", "new", "enc0.hsaco")}, repeats=7).passed
    call, home = bench.calls[-1], bench.output.resolve() / "new"
    assert call["words"] == [str(home / "model"), str(bench.case), str(home / "frames"), "7", "hip"]
    assert ("MINE" in call["env"], "D4R_FAST" in call["env"]) == (True, False)
    assert (home / "model/hip/enc0.hsaco").read_text() == "new"
    assert json.loads((home / "model/model.json").read_text()) == {
        "sha256": {"layer.spv": "old", "other.bin": "kept", "enc0.hsaco": sha256(b"new")},
        "variant": "hdr",
        "experimentalOverlay": {"enc0.hsaco": sha256(b"new")},
    }
    assert {path: path.read_bytes() for path in bench.model.rglob("*") if path.is_file()} == before


def test_rounds_are_interleaved_and_the_first_run_is_not_timed(bench):
    bench.baseline("median = [900, 100, 120, 110][run - 1]")
    builds = bench.run({"a": "median = 50 + run", "b": "median = 105"}, rounds=3)
    order = ["baseline", "baseline", "a", "b", "a", "b", "baseline", "b", "baseline", "a"]
    assert [call["label"] for call in bench.calls] == order
    assert bench.calls[0]["words"][3:] == ["25"]
    assert bench.rows["baseline"]["roundMediansUs"] == [100, 120, 110]
    assert (bench.rows["a"]["measuredMedianUs"], bench.rows["a"]["measuredMinUs"]) == (52, 50)
    lines = {line.split()[0]: line for line in repr(builds).splitlines()}
    assert "100.0 to 120.0" in lines["baseline"]
    assert lines["a"].endswith("2.12x")
    assert lines["b"].endswith("1.05x (ranges overlap)")


def test_one_wrong_bit_is_kept_and_placed(bench):
    builds = bench.run({"bad": FLIP, "good": "pass"})
    assert (builds.passed, builds.outcomes) == (False, {"baseline": "exact", "bad": "different", "good": "exact"})
    assert bench.products == ["bad/frames/frame-1.288.bin", "baseline/frames/frame-1.288.bin"]
    assert bench.rows["bad"]["differences"] == {
        "frame-1.288.bin": {"elements": 32, "differing": 1, "maxAbs": 1 / 64, "maxSteps": 1, "worst": [1, 2, 3]}
    }
    assert "y 1, x 2, channel 3" in repr(builds)
    (found,) = builds.compare("bad").differences()
    assert (found.output, found.index, found.expected, found.actual) == ("frame-1.288.bin", (1, 2, 3), 28, 28 + 1 / 64)


@pytest.mark.parametrize(("wrong", "is_finite"), [(3, True), (10**6, True), (3, False)])
def test_the_figures_of_a_product_are_those_of_a_comparison(wrong, is_finite):
    random = np.random.default_rng(wrong)
    old, other = random.normal(size=(2, 200, 100, 4)).astype(np.float16)
    new, at = old.copy(), random.integers(old.size, size=wrong)
    new.flat[at] = other.flat[at] if is_finite else np.nan
    old[0, 0, 0] = new[0, 0, 0] = np.nan  # equal bits are no difference
    diff = rrlab.compare(old, new)
    figures = (diff.figures[name] for name in ("elements", "differing", "max_abs", "max_steps"))
    assert ProductDifference.between(old, new) == ProductDifference(*figures, diff.differences(limit=1)[0].index)
    assert ProductDifference.between(old, new).differing == np.count_nonzero(old.view("u2") != new.view("u2"))


def test_compare_takes_one_frame_and_explains_what_it_cannot_do(bench):
    builds = bench.run({"bad": FLIP + "\nproducts['frame-0.head.bin'][0] ^= 1\nproducts['frame-0.312.bin'][0] ^= 1"})
    assert list(builds.compare("bad").outputs) == ["frame-0.312.bin", "frame-0.head.bin"]
    assert list(builds.compare("bad", frame=1).outputs) == ["frame-1.288.bin"]
    (bench.output / "bad/frames/frame-1.288.bin").write_bytes(struct.pack("<32e", *range(1, 33)))
    problems = [("bda", 0, "no build 'bda'"), ("baseline", 0, "'exact'"), ("bad", 2, "0, 1"), ("bad", 1, "changed")]
    for label, frame, message in problems:
        with pytest.raises(rrlab.Error, match=message):
            builds.compare(label, frame=frame)


FAULTS = {
    "exit": ("raise SystemExit('out of luck')", "crashed", "exited with status 1: out of luck"),
    "lacks": ("del products['frame-1.head.bin']", "wrong files", "missing or empty: frame-1.head.bin"),
    "empty": ("products['frame-0.304.bin'] = b''", "wrong files", "missing or empty: frame-0.304.bin"),
    "extra": ("products['frame-2.312.bin'] = b'ab'", "wrong files", "unexpected: frame-2.312.bin"),
    "nan": ("products['frame-0.296.bin'][1] = 0x7E", "not finite", "NaN or infinity in frame-0.296.bin"),
    "black": ("products['frame-0.312.bin'] = (bytes(7) + b'<') * 8", "uniform", "no variation in frame-0.312.bin"),
    "longer": ("products['frame-0.288.bin'] += b'a'", "different", "differs in frame-0.288.bin"),
    "flaky": (f"if run == 2: {FLIP}", "different", "run 2: differs in frame-1.288.bin"),
}


def test_each_fault_gets_its_row_and_stops_no_other_build(bench):
    builds = bench.run({label: code for label, (code, _, _) in FAULTS.items()} | {"good": "pass"}, rounds=2)
    rows = bench.rows
    assert {label: (rows[label]["outcome"], rows[label]["detail"]) for label in FAULTS} == {
        label: fault[1:] for label, fault in FAULTS.items()
    }
    assert [label for label, row in rows.items() if row["exact"]] == ["baseline", "good"]
    assert [label for label, row in rows.items() if not row["finiteNonuniformOutput"]] == ["exit", "black"]
    assert [rows[label]["runCount"] for label in ("exit", "flaky", "good")] == [1, 2, 2]
    assert (bench.output / rows["flaky"]["folder"] / "frames/frame-1.288.bin").exists()
    assert "65 bytes against 64" in repr(builds)
    assert (bench.summary["passed"], builds.status) == (False, "failed")


def test_a_hang_is_killed(bench):
    hang = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(100)"
    builds = bench.run({"hang": hang, "good": "pass"}, timeout=3)
    assert builds.outcomes["good"] == "exact"
    assert builds.verdict == "could not judge: hang timed out after 3 s; 1 of 2 candidates exact"
    row = bench.rows["hang"]
    assert (row["outcome"], row["exitCode"], row["exact"]) == ("timed out", None, False)
    assert not psutil.pid_exists(int((bench.root / "pid").read_text()))


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        (f"if run == 2: {FLIP}", "not deterministic"),
        (f"if run == 3: {FLIP}", "not deterministic"),
        ("raise SystemExit(1)", "crashed"),
        ("products.clear()", "wrong files"),
    ],
)
def test_no_candidate_is_judged_against_an_unsound_baseline(bench, code, outcome):
    bench.baseline(code)
    builds = bench.run({"good": "pass", "bad": FLIP}, rounds=2)
    assert builds.outcomes == {"baseline": outcome, "good": "not judged", "bad": "not judged"}
    assert (builds.passed, builds.status, bench.summary["status"]) == (False, "could not judge", "could not judge")
    assert not any(row["exact"] for row in bench.rows.values())


def test_the_summary_is_written_after_every_run_and_passes_only_at_the_end(bench):
    bench.run({"spy": "import shutil; shutil.copy(output.parents[1] / 'summary.json', 'seen.json')"})
    seen = json.loads((bench.root / "seen.json").read_text())
    assert [row["label"] for row in seen["runs"]] == ["baseline"]
    assert "passed" not in seen


@needs_links
def test_only_this_runs_products_are_deleted(bench):
    (precious := bench.root / "precious").mkdir()
    (precious / "frame-0.312.bin").write_bytes(struct.pack("<32e", *range(1, 33)))
    link = f"(output / 'frame-0.312.bin').symlink_to({str(precious / 'frame-0.312.bin')!r})"
    codes = {
        "file": f"{link}; del products['frame-0.312.bin']",
        "folder": f"output.rmdir(); output.symlink_to({str(precious)!r})",
        "notes": "(output / 'timings.csv').write_text('frame,gpu_us')",
    }
    outcomes = bench.run(codes).outcomes
    assert outcomes == {"baseline": "exact", "file": "wrong files", "folder": "wrong files", "notes": "exact"}
    assert len(list(precious.iterdir())) == 10
    assert [path.name for path in (bench.output / "notes/frames").iterdir()] == ["timings.csv"]


def test_notes_say_when_an_exact_candidate_proves_little(bench):
    bench.describe({"sha256": {}, "layers": ["layer"]})
    bench.baseline("median = None")
    text = repr(bench.run({"same": "median = None"}, hip=True))
    assert "layer.spv of same has the same bytes" in text
    assert "layer.spv of same may never be loaded" in text
    assert "no timing line" in text
    assert "measuredMedianUs" not in bench.rows["same"]


@pytest.mark.parametrize(
    ("label", "name", "message"),
    [
        ("good", "layer.spv", "'good' is taken"),
        ("Baseline", "layer.spv", "is taken"),
        ("../up", "layer.spv", "letters, digits"),
        ("", "layer.spv", "letters, digits"),
        ("late", "layer.txt", "no .hsaco or .spv"),
        ("late", "layer.SPV", "judged without .*layer.SPV"),
        ("late", "hip/enc0.hsaco", "judged without .*enc0.hsaco"),
        ("late", "layr.spv", "which the model lacks. Did you mean layer.spv"),
        ("late", "enc0.hsaco", "loads only with hip"),
        ("late", None, "names no folder"),
    ],
)
def test_a_bad_candidate_is_refused_before_anything_runs(bench, label, name, message):
    (bench.model / "hip").mkdir()
    (bench.model / "hip/enc0.hsaco").touch()
    candidates = [("good", bench.objects("good", "")), (label, bench.objects("late", "", name) if name else "")]
    with pytest.raises(rrlab.Error, match=message):
        bench.run(candidates=candidates, hip=False)
    assert not bench.output.exists()


@pytest.mark.parametrize(
    ("file", "text", "options", "message"),
    [
        ("a case", "output 4 2\n", {}, "no frame or frame_auto line"),
        ("a case", "image 0 gone 1 1 1 8\nframe_auto 0\n", {}, "Line 1 .* names gone"),
        ("the model/model.json", "{", {}, "is not valid JSON"),
        ("the model/model.json", "[]", {}, 'no "sha256"'),
        ("new output", "mine", {}, "exists"),
        ("other", "", {"repeats": 1001}, "at most 1000"),
        ("other", "", {"rounds": 0}, "rounds must be"),
        ("other", "", {"timeout": float("nan")}, "timeout must be"),
        ("other", "", {"candidates": "folder"}, "maps labels to folders"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(bench, file, text, options, message):
    (bench.root / file).write_text(text)
    with pytest.raises(rrlab.Error, match=message):
        bench.run(**options)
    assert not bench.output.is_dir()


def test_an_output_folder_must_be_empty_and_outside_the_model(bench):
    bench.output.mkdir()
    assert bench.run().verdict == "passed: the baseline repeats itself"
    with pytest.raises(rrlab.Error, match="exists"):
        bench.run({"bad": FLIP})
    assert bench.summary["passed"]
    bench.output = bench.model / "output"
    with pytest.raises(rrlab.Error, match="inside the model"):
        bench.run()


def test_a_killed_trial_is_set_aside_by_the_next(bench):
    kill = bench.objects("kill", "import os; os.kill(os.getppid(), 9)")  # its parent is the command below
    paths = {"runner": RUNNER, "model": bench.model, "case": bench.case, "output": bench.output}
    words = [f"--{name}={path}" for name, path in paths.items()]
    command = [sys.executable, "-m", "rrlab", "candidates", *words, f"--candidate=kill={kill}"]
    assert subprocess.run(command, cwd=bench.root, check=False).returncode != 0
    assert bench.summary["status"] == "could not judge"
    (mine := bench.output / "mine").write_text("mine")
    with pytest.raises(rrlab.Error, match="exists"):
        bench.run()
    mine.unlink()
    assert bench.run().passed
    assert sorted(path.name for path in bench.output.iterdir()) == ["baseline", "interrupted.1", "summary.json"]
    assert (bench.output / "interrupted.1/kill/model/layer.spv").exists()


def test_a_trial_that_still_runs_keeps_its_folder(bench):
    bench.output.mkdir()
    parent = psutil.Process().parent()
    mark = {"version": 1, "labels": ["baseline"], "process": parent.pid, "started": parent.create_time()}
    (bench.output / "unfinished.json").write_text(json.dumps(mark))
    with pytest.raises(rrlab.Error, match="is in use"):
        bench.run()


def test_a_full_disk_is_not_the_fault_of_a_build(bench, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(rrlab.Error, match="is full"):
        bench.run({"short": "products['frame-1.head.bin'] = b'ab'"})


def test_a_case_from_windows_is_read(bench):
    bench.case.write_bytes(b"\xef\xbb\xbf" + bench.case.read_text().replace("\n", "\r\n").encode())
    assert bench.run({"bad": FLIP}).compare("bad").differences()[0].index == (1, 2, 3)
