"""The debugger keeps every step, so an endless loop must end before memory or patience does."""

import pytest

import rrlab
from rrlab.machine import limits
from tests.support.endless import endless_launch
from tests.support.kernels import launch_of


@pytest.mark.parametrize(
    ("limit", "value", "loop"), [("RECORDED_BYTES", 1 << 20, "wgmma"), ("RECORDING_SECONDS", 0.01, "printf")]
)
def test_a_heavy_loop_ends_long_before_the_limit_on_steps(limit, value, loop, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    debugger = rrlab.debug(endless_launch(loop))
    assert "set max_steps" in debugger.error
    assert debugger.steps < 100_000


def test_all_blocks_of_a_huge_grid_are_refused():
    launch = launch_of("ret;", grid=2**31 - 1, words=1)
    with pytest.raises(rrlab.Error, match="a check takes 1,048,576 at most"):
        rrlab.check(launch, "all")
    with pytest.raises(rrlab.Error, match="blocks to run, and the limit is"):
        rrlab.debug(launch, (2**31 - 2, 0), earlier_first=True)
    assert len(rrlab.check(launch).blocks) == 3


def test_a_check_ends_with_its_first_endless_block(monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(limits, "RECORDED_STEPS", 1000)
    findings = rrlab.check(endless_launch("every block of a large grid"))
    assert list(findings.blocks) == [(0, 0, 0)]
    assert "is not checked" in "".join(findings.notes)
