"""A report names a port, and its command runs that port again."""

import pytest

import rrlab
from tests.cli.counting import write_capture, write_port
from tests.support.reports import report_of, reproduced


def opened(folder, is_recorded=True):
    paths = {"CAPTURE": write_capture(folder / "capture", is_recorded), "PORT": write_port(folder, wrong_at=5)}
    launch = rrlab.open_capture(paths["CAPTURE"]).launch()
    return launch, rrlab.open_port(launch, paths["PORT"], grid=4, block=2), paths


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_port_and_a_comparison_with_its_replay(tmp_path, is_recorded):
    launch, port, paths = opened(tmp_path, is_recorded)
    diff = rrlab.compare(launch.recorded if is_recorded else rrlab.replay(launch), rrlab.replay(port))
    for subject in (port, diff):
        report = report_of(subject, tmp_path)
        assert "ported, from …/port.ptx" in report.text
        assert "4x1x1 blocks of 2x1x1 threads" in report.text
        assert "the port's PTX" in report.text
        assert diff.verdict in report.text
        assert reproduced(report, tmp_path, 1, **paths) == diff.verdict


def test_a_port_given_as_text_stays_private(tmp_path):
    launch, _, paths = opened(tmp_path)
    report = report_of(rrlab.open_port(launch, paths["PORT"].read_text()), tmp_path)
    assert b"mad.wide" not in report.everything
    assert reproduced(report, tmp_path, 1, **paths) in report.text


def test_no_command_is_given_where_it_would_run_something_else(tmp_path):
    launch, port, _ = opened(tmp_path)
    for diff in (
        rrlab.compare(rrlab.replay(port), launch.recorded),
        rrlab.compare(rrlab.replay(launch, numerics="sm_90"), rrlab.replay(port, numerics="ideal")),
    ):
        assert "No command reproduces this report" in report_of(diff, tmp_path).text
