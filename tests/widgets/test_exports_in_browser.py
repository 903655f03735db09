"""A notebook's HTML exports can be read offline, and a report that is opened in JupyterLab says how to trust it."""

import subprocess
import sys
from pathlib import Path

import nbformat

from tests.support.browser import browser_page

CELLS = [
    f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); import rrlab",
    """launch = rrlab.example_capture("temporal_filter").launch(frame=3)
launch""",
    """bindings = dict(enumerate(["args", 88, 24, 32, 40, 48, 56, 64, 72, 80]))
port = rrlab.open_port(launch, rrlab.example_port("temporal_filter") / "short.spv", bindings=bindings)
found = rrlab.blame(launch, port)
found""",
    "rrlab.explore(launch, 'recording', rrlab.replay(port))",
    "rrlab.widgets.FragmentViewer('mma.m16n8k16.f32.f16.f16.f32', 'A')",
    "rrlab.widgets.BlockPicker(launch)",
]
WORDS = ("temporal_filter", "fma(around.w, 0.2,", "confirmed", "rrlab.widgets.Explorer", "9,3", "Block (0, 0, 0) of")


def check_is_readable(file):
    """nbconvert's own page asks for scripts from the network, and gets none."""
    with browser_page(file.as_uri(), offline=True) as page:
        page.route(lambda url: url.startswith("https:"), lambda route: route.abort())
        page.goto(file.as_uri())
        text = "\n".join(page.locator(".jp-OutputArea").all_inner_texts())
        assert [each for each in WORDS if each not in text] == []
        assert [each for each in ("</", "style=", "px;", "base64") if each in text] == []
        [picture] = page.locator(".jp-OutputArea img").all()
        assert picture.is_visible()
        assert picture.evaluate("(image) => image.naturalWidth") > 100
        page.screenshot(path=file.with_suffix(".png"), full_page=True)


def test_the_export_of_jupyterlab_with_its_defaults(lab, tmp_path):
    for cell in CELLS:
        lab.run(cell)
    lab.page.get_by_label("Block x").last.wait_for()
    assert lab.page.locator(".jp-RenderedImage").is_hidden()  # the saved map, behind the live one
    # The menu's command opens a window on this address. Its dialog has "Sanitize HTML output" ticked.
    lab.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    lab.page.evaluate("() => { window.open = (address) => void (window.exported = address); }")
    lab.page.evaluate("() => void jupyterapp.commands.execute('notebook:export-to-format', { format: 'html' })")
    lab.page.locator(".jp-Dialog .jp-mod-accept").click()
    address = lab.page.wait_for_function("() => window.exported").json_value()
    assert "sanitize_html=true" in address
    file = tmp_path / "exported.html"
    file.write_text(lab.page.evaluate("async (address) => (await fetch(address)).text()", address), encoding="utf-8")
    check_is_readable(file)


def test_the_export_of_nbconvert_after_it_has_run_the_notebook(tmp_path):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS))), tmp_path / "run.ipynb")
    subprocess.run([sys.executable, "-m", "nbconvert", "--execute", "--to=html", "run.ipynb"], cwd=tmp_path, check=True)
    check_is_readable(tmp_path / "run.html")


def test_a_report_in_jupyterlab_says_how_to_trust_it_and_then_draws_its_map(lab):
    lab.run("""from tests.support.stepped import flip_launch
launch = flip_launch()
rrlab.report(rrlab.compare(rrlab.Result.from_arrays(launch), rrlab.replay(launch)), "report.html")""")
    lab.command("docmanager:open", path="report.html")
    try:
        report = lab.page.frame_locator(".jp-HTMLViewer iframe")
        advice = report.locator("noscript .note")
        assert "Trust HTML" in advice.inner_text(timeout=30_000)
        assert advice.is_visible()
        lab.page.get_by_text("Trust HTML").click()
        report.locator("canvas").first.wait_for(timeout=30_000)
        assert advice.is_hidden()
    finally:
        lab.command("application:close")
        lab.command("docmanager:open", path="test.ipynb")
