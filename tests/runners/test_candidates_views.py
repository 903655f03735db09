"""The command, the plot and the report of candidate builds."""

import json
import shutil

import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from rrlab.widgets.timing_plot import timing_plot
from tests.support.browser import browser_page
from tests.support.candidates import FLIP, RUNNER, Bench
from tests.support.reports import Report, report_of


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def command(bench, *words):
    paths = {"runner": RUNNER, "model": bench.model, "case": bench.case, "output": bench.output, "cwd": bench.root}
    options = [f"--{name}={path}" for name, path in paths.items()]
    return CliRunner().invoke(main, ["candidates", *options, "--rounds=1", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    ("baseline", "code", "status", "text"),
    [
        ("", "pass", 0, "passed: 1 of 1"),
        ("", FLIP, 1, "differs in frame-1.288.bin"),
        ("", "raise SystemExit(3)", 1, "exited with status 3"),
        ("raise SystemExit(3)", "pass", 2, "without a sound baseline"),
    ],
)
def test_the_exit_status(bench, baseline, code, status, text):
    bench.baseline(baseline)
    result = command(bench, f"--candidate=new={bench.objects('a=b', code)}")
    assert result.exit_code == status
    assert text in result.stdout


def test_the_last_lines_are_those_of_d4rs_script(bench):
    result = command(bench, f"--candidate=bad={bench.objects('bad', FLIP + '; median = None')}")
    assert result.stdout.splitlines()[-2:] == [
        "baseline: exact=True differing=0 median_us=100.0",
        "bad: exact=False differing=1 median_us=None",
    ]


def test_json_and_a_report_from_the_command(bench):
    result = command(bench, "--json", "--report", "--hip")
    assert json.loads(result.stdout)["summary"] == bench.summary
    assert bench.calls[0]["words"][-1] == "hip"
    assert "the baseline repeats itself" in Report(bench.output / "report.html").text


@pytest.mark.parametrize("word", ["new", "new="])
def test_a_label_without_a_folder_is_not_the_baseline_again(bench, word):
    result = command(bench, f"--candidate={word}")
    assert (result.exit_code, result.stderr) == (2, "Error: The candidate new names no folder.\n")


def test_the_plot_has_a_bar_to_each_median_and_a_mark_for_each_round(bench):
    builds = bench.run({"fast": "median = [50, 70, 51][run - 1]", "bad": FLIP, "dead": "1 / 0"}, rounds=3)
    (axes,) = timing_plot(builds).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == ["baseline (exact)", "fast (exact)", "bad (different)", "dead (crashed)"]
    bars = [(bar.get_width(), bool(bar.get_hatch())) for (bar,) in axes.containers]
    assert bars == [(100, False), (51, False), (100, True)]
    assert list(axes.lines[1].get_xdata()) == [50, 51, 70]


def test_without_timings_there_is_no_plot_but_still_a_report(bench, tmp_path):
    bench.baseline("median = None")
    builds = bench.run()
    with pytest.raises(rrlab.Error, match="nothing to draw"):
        timing_plot(builds)
    assert "img" not in report_of(builds, tmp_path).tags


def test_a_report_keeps_paths_and_values_private_and_a_runners_words_as_text(bench, tmp_path):
    builds = bench.run({"bad": FLIP, "rude": "raise SystemExit(f'<marquee> in {model}')"})
    report = report_of(builds, tmp_path)
    assert "<marquee> in …/model" in report.text
    assert "marquee" not in report.tags
    assert "<marquee>" not in builds._repr_html_()
    assert tmp_path.name.encode() not in report.everything
    assert "0x4f01" not in report.text
    assert "0x4f01" in report_of(builds, tmp_path, include="values").text
    assert bench.summary["runnerSha256"] in report.text
    shutil.rmtree(bench.output)
    assert "changed or removed" in report_of(builds, tmp_path).text


def test_a_report_shows_its_plot_and_map_offline(bench, tmp_path):
    address = rrlab.report(bench.run({"bad": FLIP}), tmp_path / "report.html").as_uri()
    with browser_page(address, offline=True) as page:
        page.goto(address)
        page.locator(".rr-reading").get_by_text("frame-1.288.bin").wait_for(timeout=30_000)
        assert page.get_by_alt_text("Timings").evaluate("image => image.naturalWidth") > 0
