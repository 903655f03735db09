"""Reports opened from file://, with every other request blocked."""

from contextlib import contextmanager

import numpy as np

import rrlab
from tests.support.browser import browser_page
from tests.support.reports import Report
from tests.support.stepped import flip_launch

HOSTILE = "</script><img/src=x/onerror=document.title='markup'><!--\"&amp;"


@contextmanager
def opened(path):
    problems = []
    with browser_page(path.as_uri(), offline=True) as page:
        page.set_default_timeout(30_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.goto(path.as_uri())
        yield page
    assert problems == []


def test_the_map_answers_to_hover_click_and_menus(tmp_path):
    run = rrlab.replay(rrlab.example_capture().launches[0])
    out = run.view("out").copy()
    out[20:28, 28:36] += 1  # the window of block (4, 3)
    out[0, 0, 0] += 4
    with opened(rrlab.report(rrlab.compare(run, run.replace({"out": out})), tmp_path / "report.html")) as page:
        readout, canvas = page.locator(".rr-reading"), page.locator("canvas").first
        readout.get_by_text("block (0, 0").wait_for()
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + box["width"] * 4.5 / 8, box["y"] + box["height"] * 3.5 / 6)
        page.get_by_text("differing: 4,096").wait_for()
        assert "block (0, 0" in readout.inner_text()
        page.mouse.down()
        page.mouse.up()
        readout.get_by_text("block (4, 3").wait_for()
        page.get_by_label("Metric").select_option(label="differing")
        page.locator(".rr-legend").get_by_text("4,096").wait_for()


def test_hostile_text_stays_text_and_an_excerpt_steps(tmp_path):
    launch = rrlab.Launch.from_arrays(None, HOSTILE, [np.zeros(4, np.float32)], 1, 1)
    before = rrlab.Result.from_arrays(launch, origin=HOSTILE)
    after = before.replace({"arg0": np.ones(4)})
    diff = rrlab.compare(before, after, regions=rrlab.Region(HOSTILE, 0, "f32", 4))
    debugger = rrlab.debug(flip_launch(), (0, 0))
    path = rrlab.report(diff, tmp_path / "report.html", include=["ptx", "values"], excerpt=debugger)
    assert b"secret" not in Report(path).everything  # the folder in the PTX's .file line
    with opened(path) as page:
        page.locator(".rr-reading").get_by_text(HOSTILE).wait_for()
        assert page.title() == page.locator("h1").inner_text() == HOSTILE
        page.get_by_role("button", name="Step", exact=True).click()
        page.locator(".rr-current").get_by_text("[out]").wait_for()
        page.locator(".rr-listing").get_by_text("<img src=x").wait_for()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
