import subprocess
import sys

import pytest

import rrlab
from tests.support.recordings import capture_path


def test_a_capture_and_a_launch(run):
    capture = capture_path("temporal_filter")
    assert "3, of 1 kernel" in run("info", capture)
    assert "replay-000002" in run("info", capture, "--frame", 2)
    launches = run("info", capture, "--json")["launches"]
    assert [(each["grid"], each["block"]) for each in launches] == [([2, 3, 1], [16, 8, 1])] * 3


def test_a_broken_launch_is_listed_beside_the_others(run, half_broken):
    document = run("info", half_broken, "--json")
    assert (len(document["launches"]), len(document["broken"])) == (1, 1)


def test_python_dash_m_gives_status_2_and_no_traceback(tmp_path):
    done = subprocess.run([sys.executable, "-m", "rrlab", "info", tmp_path / "absent"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "absent" in done.stderr


@pytest.mark.parametrize(
    ("failure", "status"), [(KeyboardInterrupt(), 130), (MemoryError(), 2), (PermissionError(13, "Denied", "x"), 2)]
)
def test_no_failure_looks_like_a_difference(run, monkeypatch, failure, status):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(rrlab, "open_capture", fail)
    run("info", "capture", status=status)
