"""`rrlab blame`, `why` and `check`, and the verdicts that point to the first."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.comparison.advice import FIND_THE_LINE
from tests.cli.counting import write_capture, write_port
from tests.support.kernels import launch_of
from tests.support.reports import Report, filled_in, report_of
from tests.support.shell import words_of

GEOMETRY = ("--port-grid", "4", "--port-block", "2")
BLUR = Path(__file__).parents[1] / "data" / "ports" / "blur"
CLAMP = "port.comp:29"  # where bug-4 was planted


@pytest.fixture
def folder(tmp_path):
    """With a name that a shell would take apart."""
    (folder := tmp_path / "Tom's $ports; new").mkdir()
    return folder


@pytest.fixture
def capture(folder):
    return write_capture(folder / "capture")


@pytest.fixture(scope="module")
def blamed():
    launch = rrlab.open_capture(BLUR / "capture").launch()
    return rrlab.blame(
        launch, rrlab.open_port(launch, BLUR / "glsl/bug-4/port.spv", grid=(4, 3)), fuse=False, atol=1e-3
    )


def advised(output):
    (command,) = (line for line in output.splitlines() if line.startswith("  rrlab blame "))
    return words_of(command)[1:]


def advised_call(verdict, **names):
    return eval(dict(verdict.describe().facts)[FIND_THE_LINE], {"rrlab": rrlab, **names})


def test_blame_has_the_status_of_its_verdict(run, capture, folder):
    assert run("blame", capture, write_port(folder), *GEOMETRY, "--json")["suspects"] == []
    wrong = ["--port", write_port(folder, 5), *GEOMETRY]
    assert run("blame", capture, *wrong, "--json", status=1)["suspects"][0]["line"] == 9
    assert "that element is right" in run("blame", capture, *wrong, "--element=arg0[4]", status=1)
    run("blame", capture, *wrong, "--atol=1")
    assert run("blame", capture, *wrong, "--ignore=alloc0", "--json", status=2)["status"] == "could not judge"


def test_a_second_capture_runs_its_own_code(run, capture, folder):
    code = write_port(folder, 5).read_text()
    rrlab.Launch.from_arrays(code, "ported", [np.full(8, 10, np.uint32)], 2, 4).save(folder / "second")
    found = run("blame", capture, folder / "second", "--ptx", capture / "ptx", "--json", status=1)
    assert found["suspects"][0]["line"] == 9
    assert "only --port-kernel applies" in run("blame", capture, folder / "second", *GEOMETRY, status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["blame"], "Give one port"),
        (["blame", "a.ptx", "--port=b.ptx"], "Give one port"),
        (["check", "a.ptx", "--port=b.ptx"], "Give one port"),
        (["blame", "a.ptx", "--include=ptx"], "needs --report"),
        (["why", "--element=arg0"], "not an output and an index"),
        (["why", "--element=arg9[0]"], "arg0"),
        (["check", "--block=0,0", "--all-blocks"], "not both"),
    ],
)
def test_misuse_is_named(run, capture, words, message):
    assert message in run(words[0], capture, *words[1:], status=2)


def test_why_explains_the_worst_element_or_a_named_one(run, capture, folder):
    wrong = ["--port", write_port(folder, 5), *GEOMETRY]
    found = run("why", capture, *wrong, "--follow=conditions", "--json", status=1)["explanation"]
    assert (found["block"], found["thread"], found["chain"][0]["value"]) == ([2, 0, 0], 1, 16)
    assert [link["register"] for link in found["links"] if link["via"] == "condition"] == ["%wrong"]
    assert run("why", capture, *wrong[1:], "--json", status=1)["explanation"]["block"] == [2, 0, 0]
    assert "arg0[5] = 15" in run("why", capture, "--element", "arg0[5]")
    assert run("why", capture, "--json")["explanation"] is None


def test_check_has_the_status_of_its_findings(run, capture, folder):
    assert len(run("check", capture, "--all-blocks", "--json")["blocks"]) == 2
    found = run("check", capture, "--port", write_port(folder), "--port-grid=99", "--json", status=1)
    assert {each["kind"] for each in found["findings"]} == {"out of range"}
    assert run("check", capture, write_port(folder), "--port-grid=99", "--json", status=1) == found
    launch_of("AGAIN: bra AGAIN;", np.zeros(32, np.uint32)).save(folder / "endless")
    assert "could not judge" in run("check", folder / "endless", "--max-steps=100", status=2)


@pytest.mark.parametrize("name", ["compare", "replay"])
def test_a_port_that_fails_gets_a_command_that_works(run, capture, folder, name):
    assert "blame" not in run(name, capture, "--port", write_port(folder), *GEOMETRY).replace(str(folder), "")
    words = advised(run(name, capture, "--port", write_port(folder, 5), *GEOMETRY, "--no-fuse", "--atol=.5", status=1))
    assert words[-4:] == ["--port-grid=4", "--port-block=2", "--no-fuse", "--atol=.5"]
    assert run(*words, "--json", status=1)["suspects"][0]["line"] == 9


def test_an_output_folder_is_passed_on_as_observed(run, capture, folder):
    run("replay", capture, "--port", write_port(folder, 5), *GEOMETRY, "--out", folder / "out", status=1)
    words = advised(run("compare", capture, folder / "out", status=1))
    words[words.index("FILE")] = write_port(folder)
    assert "wrong on the device" in run(*words, status=1)


def test_a_comparison_shows_a_call_that_works(capture, folder):
    launch = rrlab.open_capture(capture).launch()
    port = rrlab.open_port(launch, write_port(folder, 5))
    found = advised_call(rrlab.compare(launch, port, atol=0.5), launch=launch, port=port)
    assert (found.suspects[0].line, found.comparison.tolerance.atol) == (9, 0.5)
    assert FIND_THE_LINE not in repr(rrlab.compare(launch, port, atol=1))


def test_a_stage_that_fails_points_to_blame(run, folder):
    shader = shutil.copytree(BLUR / "glsl/bug-4", folder / "port") / "port.spv"
    options = ["--grid=4,3", "--device=rrlab", "--atol=0.001", "--out", folder / "out"]
    printed = run("stage", BLUR / "capture", "blur", 1, shader, *options, status=1)
    assert printed.splitlines()[-1] == "DIFFERENT"
    assert run(*advised(printed), "--json", status=1)["suspects"][0]["place"] == CLAMP
    launch = rrlab.open_capture(BLUR / "capture").launch()
    diff = rrlab.compare(launch.recorded, rrlab.run_shader(launch, shader, grid=(4, 3), device="rrlab"), atol=0.001)
    assert advised_call(diff, launch=launch).suspects[0].place == CLAMP


@pytest.mark.parametrize("include", [(), ("values",), ("ptx",), ("ptx", "values")])
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_report_quotes_code_and_values_only_if_it_may(blamed, tmp_path, include, is_alone):
    subject, options = (blamed, {}) if is_alone else (blamed.comparison, {"blame": blamed})
    report, first = report_of(subject, tmp_path, include=include, **options), blamed.suspects[0]
    assert CLAMP in report.text
    assert blamed.comparison.verdict in report.text
    for code in ("clamp(sum, -2.0, 2.5)", "FClamp", "min.f32", *first.evidence):
        assert (code.encode() in report.everything) == ("ptx" in include)
    assert (first.message.encode() in report.everything) == (len(include) == 2)
    assert str(BLUR).encode() not in report.everything


def test_a_report_has_the_command_that_makes_it_again(run, capture, folder, monkeypatch):
    monkeypatch.chdir(folder)
    paths = {"CAPTURE": capture, "PORT": write_port(folder, 5)}
    launch = rrlab.open_capture(capture).launch()
    found = rrlab.blame(launch, rrlab.open_port(launch, paths["PORT"], grid=4, block=2), "arg0", 5, atol=0.5)
    words = filled_in(report_of(found, folder), paths)
    assert {"--element=arg0[5]", "--atol=0.5"} <= set(words)
    (folder / "report.html").unlink()
    assert run(*words, "--json", status=1)["verdict"] == found.verdict
    assert found.suspects[0].place in Report(folder / "report.html").text


def test_a_validation_that_fails_points_to_blame_with_its_own_arithmetic(run):
    capture = rrlab.example_capture("k_enc2")
    launch, code = capture.launch(), capture.path / "ptx"
    printed = run("validate", capture.path, "--port", code, "--port-grid=1", "--block=1,1", status=1)
    assert printed.splitlines()[-1].startswith("FAIL ")
    words = advised(printed)
    assert words[:4] == ["blame", str(capture.path), f"--port={code}", "--port-grid=1"]
    assert words[-3:] == ["--numerics=ideal", "--no-fuse", "--atol=0.001"]
    found = rrlab.validate(launch, rrlab.open_port(launch, code, grid=1), blocks=[(1, 1)])
    assert "rrlab.blame(launch, port, numerics='ideal', fuse=False, atol=0.001)" in repr(found)
