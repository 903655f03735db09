"""--port replays other code on a launch's memory."""

import pytest

import rrlab
from tests.cli.counting import write_capture, write_port
from tests.support.reports import Report, reproduced

GEOMETRY = ("--port-grid", "4", "--port-block", "2")


@pytest.fixture(params=[True, False], ids=["recorded", "unrecorded"])
def capture(request, tmp_path):
    return write_capture(tmp_path / "capture", is_recorded=request.param)


@pytest.mark.parametrize("name", ["replay", "compare", "report"])
@pytest.mark.parametrize(("wrong_at", "status"), [(None, 0), (5, 1)])
def test_a_port_is_judged(run, capture, tmp_path, name, wrong_at, status):
    out = ["--out", tmp_path / "report.html"] if name == "report" else []
    found = run(name, capture, "--port", write_port(tmp_path, wrong_at), *GEOMETRY, *out, "--json", status=status)
    assert found["status"] == ["passed", "failed"][status]


def test_a_port_that_covers_too_little_fails(run, capture, tmp_path):
    run("replay", capture, "--port", write_port(tmp_path), "--port-grid=3", "--port-block=2", status=1)


def test_a_folder_takes_the_place_of_the_recording(run, capture, tmp_path):
    port = ["--port", write_port(tmp_path, 5), *GEOMETRY]
    run("replay", capture, *port, "--out", tmp_path / "out", status=1)
    run("compare", capture, tmp_path / "out", *port)


def test_info_describes_the_port(run, capture, tmp_path):
    (port,) = run("info", capture, "--port", write_port(tmp_path), *GEOMETRY, "--json")["launches"]
    assert (port["kernel"], port["original"], port["grid"], port["block"]) == ("ported", "count", [4, 1, 1], [2, 1, 1])


@pytest.mark.parametrize("name", ["info", "replay", "compare", "report", "validate"])
def test_a_port_is_of_one_launch(run, half_broken, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert "has several launches" in run(name, half_broken, "--port", write_port(tmp_path), status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replay", "--port-grid=4"], "need --port FILE"),
        (["replay", "--port=port.ptx", "--port-grid=4x2"], "is not X, X,Y or X,Y,Z"),
        (["compare"], "Missing argument ACTUAL"),
        (["compare", "a", "b", "--port=port.ptx"], "at most one folder"),
        (["validate", "a", "--port=port.ptx"], "CAPTURE --port FILE"),
        (["report", "--port=port.ptx", "--whole-capture"], "do not apply: --whole-capture"),
    ],
)
def test_misuse_is_named(run, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    write_port(tmp_path)
    assert message in run(words[0], write_capture(tmp_path / "capture"), *words[1:], status=2)


def test_a_layers_own_code_validates_as_its_port(run, tmp_path):
    folder = rrlab.example_capture("k_enc2").path
    words = [folder, "--port", folder / "ptx", "--block=0,0", "--variant=vendor", "--json"]
    assert run("validate", *words)["status"] == "passed"
    found = run("report", *words, "--validate", "--out", tmp_path / "report.html")
    report = Report(tmp_path / "report.html")
    assert "the port's PTX" in report.text
    assert reproduced(report, tmp_path, 0, CAPTURE=folder, PORT=folder / "ptx") == found["verdict"]
