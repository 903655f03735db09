"""No false alarms in kernels that are right, and no silence when their barriers are taken out."""

import re
import tarfile
from pathlib import Path

import pytest

import rrlab
from tests.languages.ptx import test_producers
from tests.languages.ptx.test_producers import captures  # noqa: F401
from tests.support.recordings import CASES, capture_path


def alarms(launch):
    findings = rrlab.check(launch)
    assert findings.passed, findings
    return {each.kind for each in findings if each.severity != "note"}


@pytest.mark.parametrize("case", CASES)
def test_what_compute_sanitizer_passes_has_no_errors(case):
    leaves_early = case == "collatz_rounds"  # as it was written to
    for launch in rrlab.open_capture(capture_path(case)).launches:
        assert alarms(launch) == ({"early exit"} if leaves_early else set())


@pytest.mark.parametrize("case", test_producers.CASES)
def test_compilers_kernels_are_clean(captures, case):  # noqa: F811
    (launch,) = rrlab.open_capture(captures / case, numerics="sm_90").launches
    assert alarms(launch) == set()


@pytest.mark.parametrize("case", ["triton-matmul-device-specialised", "triton-attention-device-specialised"])
@pytest.mark.sweep
def test_specialised_warps_that_make_their_own_tensor_maps_are_clean(case, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "data" / "recorded_hopper.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert alarms(rrlab.open_capture(tmp_path / case).launches[-1]) == set()


@pytest.mark.parametrize(
    ("case", "opcode"),
    [
        ("transpose_tiles", "bar.sync"),
        ("block_scan", "bar.sync"),
        ("histogram", "bar.sync"),
        ("triton_matmul_mma", "bar.sync"),
        ("triton_matmul_mma", "cp.async.wait_group"),
        ("triton_attention_wgmma", "bar.sync"),
    ],
)
def test_a_kernel_without_its_waits_has_races(case, opcode):
    launch = rrlab.open_capture(capture_path(case)).launches[0]
    broken = re.sub(rf"{opcode}\s+\w+;", "", rrlab.debug(launch).text)
    assert "race" in {each.kind for each in rrlab.check(launch, [(0,)], ptx=broken)}
