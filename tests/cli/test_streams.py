"""The exit status does not depend on whether anyone reads the output."""

import os
import subprocess
import sys

import pytest

from tests.support.recordings import capture_path

CAPTURE = capture_path("mma_f16")
REPLAY = ("replay", CAPTURE, "--numerics")


def rrlab(*arguments, **streams):
    return subprocess.run([sys.executable, "-m", "rrlab", *arguments], text=True, **streams)


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize(
    ("arguments", "status"), [((*REPLAY, "sm_90"), 0), ((*REPLAY, "ideal", "--json"), 1), (("--help",), 0)]
)
def test_a_closed_standard_output(arguments, status, closed_pipe):
    done = rrlab(*arguments, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert done.returncode == status
    assert "Error" not in done.stderr


@pytest.mark.parametrize("arguments", [("info", "no-such-capture", "--json"), ("replay", "--no-such-option")])
def test_a_closed_standard_error(arguments, closed_pipe):
    assert rrlab(*arguments, stdout=closed_pipe, stderr=closed_pipe).returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [("info", CAPTURE, "--json"), ("--help",)])
def test_output_that_is_lost_to_a_full_disk_is_an_error(arguments):
    with open("/dev/full", "w") as full:
        done = rrlab(*arguments, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, "Error: Standard output cannot be written: No space left on device.\n")
