"""The workbench in real JupyterLab: click, and then ask Python."""

from pathlib import Path

import pytest

from tests.support.browser import jupyter_lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab"), size=(1280, 2000)) as lab:
        lab.run("import numpy as np, rrlab")
        yield lab


def place(canvas, row, column):
    box = canvas.bounding_box()
    rows, columns = (int(canvas.get_attribute(f"data-{name}")) for name in ("rows", "columns"))
    return {"x": (column + 0.5) * box["width"] / columns, "y": (row + 0.5) * box["height"] / rows}


def click(canvas, row, column):
    canvas.click(position=place(canvas, row, column))


def test_from_a_bad_block_to_its_store_and_the_fragments(lab):
    shown = lab.run(
        'capture, port = rrlab.example_capture("k_enc2"), rrlab.example_port("k_enc2")\n'
        'bench = rrlab.explore(capture, "replay ideal", port, variant="vendor")\n'
        "bench"
    )
    error_map = shown.get_by_role("img", name="Error map")
    click(error_map, 0, 0)
    lab.wait_for("bench.detail.block == (0, 0, 0)")
    error_map.hover(position=place(error_map, 1, 2))
    assert "differing: 153" in shown.get_by_role("tooltip").inner_text()
    click(error_map, 1, 2)
    lab.wait_for("bench.detail.block == bench.blocks.block == (2, 1, 0)")
    shown.get_by_text("block (2, 1, 0), ").wait_for()

    row, column = lab.value("np.argwhere(bench.detail.values.differs.values)[0].tolist()")
    click(shown.get_by_role("img", name="difference"), row, column)
    lab.wait_for("bench.explanation is not None")
    assert lab.value("bench.detail.element in [each.index for each in bench.diff.differences((2, 1), limit=200)]")
    assert lab.value("bench.debugger.block") == (2, 1, 0)
    assert "st.global" in lab.value("bench.debugger.statement")
    store = lab.value("bench.debugger.step")
    shown.get_by_text("It gives the expected value.").wait_for()

    shown.get_by_role("button", name="Back").click()
    lab.wait_for(f"bench.stepper.step == bench.debugger.step == {store - 1}")
    shown.get_by_role("tab", name="Fragments").click()
    shown.get_by_role("button", name="Previous").click()
    lab.wait_for("bench.debugger.statement.startswith(bench.fragments.instruction)")
    assert lab.value("bench.stepper.step") < store

    shown.get_by_role("tab", name="Stages").click()
    shown.get_by_label("Stage", exact=True).select_option("scores")
    lab.wait_for("bench.stages.stage == 'scores' and bench.stages.block == (2, 1, 0)")
    assert shown.locator(".rr-error:visible").all_inner_texts() == lab.errors == []


def test_from_a_pixel_of_another_frame_and_profile(lab):
    shown = lab.run('bench = rrlab.explore(rrlab.example_capture("temporal_filter")); bench')
    shown.get_by_label("Frame", exact=True).select_option("2")
    lab.wait_for("bench.launches.frame == 2 and bench.diff.identical")
    shown.get_by_label("Actual", exact=True).first.select_option("replay ideal")
    lab.wait_for("not bench.diff.identical")
    shown.get_by_label("Metric").select_option("differing")
    lab.wait_for("bench.map.metric == 'differing'")
    shown.get_by_role("tab", name="Images").click()
    y, x = lab.value("np.argwhere(bench.images.values)[-1, :2].tolist()")
    click(shown.get_by_role("img", name="Picture"), y, x)
    lab.wait_for(f"bench.images.pixel == ({y}, {x}) and bench.explanation is not None")
    assert lab.value("bench.map.block") == (x // 16, y // 8, 0)
    assert "sust" in lab.value("bench.debugger.statement")
    assert shown.locator(".rr-error:visible").all_inner_texts() == lab.errors == []

    folder = shown.get_by_placeholder("a port's output folder")
    folder.fill("<b>nowhere")
    folder.press("Enter")
    shown.get_by_text("<b>nowhere is not a folder").wait_for()


def test_a_zoomed_map_follows_the_picked_block(lab):
    shown = lab.run(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
        "from tests.support.kernels import launch_of\n"
        'run = rrlab.replay(launch_of("st.global.u32 [%mine], 1;", grid=10_000, block=1))\n'
        'out = run.view("arg1").values.copy(); out[6050] = 2\n'
        'view = rrlab.widgets.ErrorMap(rrlab.compare(run, run.replace({"arg1": out}))); view'
    )
    error_map = shown.get_by_role("img", name="Error map")
    shown.get_by_label("Zoom").select_option("4×")  # noqa: RUF001
    lab.wait_for("view.zoom == 4")
    click(error_map, 12, 12)  # the middle of 25 by 25
    lab.wait_for("view.block == (6050, 0, 0)")
    click(error_map, 12, 24)
    lab.wait_for("view.block == (6062, 0, 0)")
    click(error_map, 11, 12)
    lab.wait_for("view.block == (5962, 0, 0)")
    assert shown.locator(".rr-error:visible").all_inner_texts() == lab.errors == []
