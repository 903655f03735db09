import os
import subprocess
import sys

import numpy as np
import pytest

import rrlab
from rrlab.dlss.validate import CaptureValidation, Row
from rrlab.testing import assert_identical, assert_passed
from tests.support.kernels import launch_of

ONES = np.ones(4, np.float32)


def test_equal_sides_pass():
    assert assert_identical(ONES, ONES.copy()) is None
    assert assert_identical(rrlab.compare(ONES, ONES.copy())) is None


def test_a_failure_holds_the_summary():
    with pytest.raises(AssertionError) as failure:
        assert_identical(ONES, ONES + 1)
    assert repr(rrlab.compare(ONES, ONES + 1)) in str(failure.value)


def test_a_tolerance_passes_but_is_not_identical():
    assert_passed(rrlab.compare(ONES, ONES + 1, atol=1))
    with pytest.raises(AssertionError, match="not identical, though within the tolerance"):
        assert_identical(ONES, ONES + 1, atol=1)


def test_what_could_not_be_judged_fails():
    run = rrlab.replay(launch_of("st.global.u32 [%mine], 1;"))
    with pytest.raises(AssertionError, match="could not judge"):
        assert_identical(run, run, ignore=[f"alloc{key}" for key in run.buffers])


def test_no_row_is_left_out():
    table = CaptureValidation([Row(f"launch-{number}", "k", "error", "lost") for number in range(40)])
    with pytest.raises(AssertionError, match="launch-39  error"):
        assert_passed(table)


@pytest.mark.parametrize(
    "call",
    [
        lambda: assert_passed(True),
        lambda: assert_passed(None),
        lambda: assert_identical(ONES),
        lambda: assert_identical(rrlab.compare(ONES, ONES), None),
        lambda: assert_identical(rrlab.compare(ONES, ONES), atol=1),
    ],
)
def test_misuse_is_no_pass(call):
    with pytest.raises(rrlab.Error):
        call()


def test_in_a_user_s_suite_without_assertions(tmp_path):
    (tmp_path / "test_port.py").write_text(
        "import numpy as np\nfrom rrlab.testing import assert_identical\n"
        "def test_port():\n    assert_identical(np.zeros(2), np.ones(2))\n"
    )
    command, environment = [sys.executable, "-O", "-m", "pytest"], os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "rrlab.Comparison" in done.stdout
    assert "testing.py" not in done.stdout
