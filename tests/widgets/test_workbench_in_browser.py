"""The workbench in real JupyterLab: click, and then ask Python."""

import json

import numpy as np

import rrlab
from tests.support.rdna import compiled, needs_clang

LEAKY_PTX = """.version 8.0
.target sm_80
.address_size 64
.entry leaky(.param .u64 x, .param .u64 y) {
  .reg .b32 %i, %b; .reg .b64 %x, %y; .reg .f32 %v, %leak;
  mov.u32 %i, %ctaid.y; mov.u32 %b, %ctaid.x; mad.lo.u32 %b, %i, 4, %b;
  mov.u32 %i, %tid.x; mad.lo.u32 %i, %b, 32, %i;
  ld.param.u64 %x, [x]; mad.wide.u32 %x, %i, 4, %x;
  ld.param.u64 %y, [y]; mad.wide.u32 %y, %i, 4, %y;
  ld.global.f32 %v, [%x];
  mul.rn.f32 %leak, %v, 0.25;
  max.f32 %v, %v, %leak;
  st.global.f32 [%y], %v;
}"""
LEAKY_HIP = """extern "C" __attribute__((global)) void leaky(const float *x, float *y) {
  int block = 4 * __builtin_amdgcn_workgroup_id_y() + __builtin_amdgcn_workgroup_id_x();
  int i = 32 * block + __builtin_amdgcn_workitem_id_x();
  float value = x[i];
  float leak = 0.2f * value;
  y[i] = __builtin_fmaxf(value, leak);
}
"""
K_ENC2 = 'capture, port = rrlab.example_capture("k_enc2"), rrlab.example_port("k_enc2")\n'
FILTER = 'bench = rrlab.explore(rrlab.example_capture("temporal_filter"), actual="replay ideal"); bench'


def sight_of(canvas):
    return json.loads(canvas.and_(canvas.page.locator("[data-sight]")).get_attribute("data-sight"))


def place(canvas, row, column):
    canvas.page.evaluate(
        "async () => { for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame); }"
    )
    sight = sight_of(canvas)
    return {"x": (column + 0.5 - sight["left"]) * sight["across"], "y": (row + 0.5 - sight["top"]) * sight["down"]}


def click(canvas, row, column):
    canvas.click(position=place(canvas, row, column))


def click_worst_element(lab, shown):
    errors = np.abs(lab.value("bench.detail.values.difference.fillna(0).values.tolist()"))
    click(shown.get_by_role("img", name="difference"), *divmod(int(errors.argmax()), errors.shape[1]))


def assert_no_errors(lab):
    assert lab.page.locator(".rr-error:visible").all_inner_texts() == lab.errors == []


def assert_menus_are_whole(shown):
    """A menu that is cut short hides its end, which is where the count or the number of the head stands."""
    cut_short = """(menus) => menus.filter((menu) => {
        const width = menu.offsetWidth;
        menu.style.minWidth = "max-content";
        const needed = menu.offsetWidth;
        menu.style.minWidth = "";
        return width < needed;
    }).map((menu) => menu.title)"""
    assert shown.locator(".rr-plot select:visible").evaluate_all(cut_short) == []


def assert_two_clicks_mark(lab, shown, source, line):
    from playwright.sync_api import expect

    error_map = shown.get_by_role("img", name="Error map")
    click(error_map, 1, 3)
    shown.get_by_text("block (3, 1, 0), ").first.wait_for()
    click_worst_element(lab, shown)

    shown.get_by_role("option", name=f"{source}:{line} ", selected=True).wait_for()
    marked = shown.locator(f"[data-pane=stepper] .rr-source .rr-current.rr-landmark[data-line='{line}']")
    match = shown.locator("[data-pane=original] .rr-listing .rr-current.rr-landmark")
    for part in (error_map, marked.locator(".rr-gutter"), match.locator(".rr-gutter")):
        expect(part).to_be_in_viewport(ratio=0.99, timeout=30_000)
    assert_no_errors(lab)
    return marked


def test_two_clicks_lead_from_a_faulty_shader_to_its_line(lab):
    line = (rrlab.example_port("k_enc2") / "k_enc2.comp").read_text().splitlines().index("#ifdef FAULT") + 2
    shown = lab.run(f'{K_ENC2}bench = rrlab.explore(capture, port=port / "faulty.spv"); bench')
    marked = assert_two_clicks_mark(lab, shown, "k_enc2.comp", line)

    marked.get_by_text("i", exact=True).hover()
    value = lab.value("int(bench.debugger.variable('i').values[bench.stepper.thread])")
    shown.get_by_role("tooltip").get_by_text(f"i = {value}").wait_for()
    shown.locator(".rr-variables [data-name='i']", has_text=str(value)).wait_for()


@needs_clang
def test_two_clicks_lead_from_a_faulty_hip_port_that_is_typed_in_to_its_line(lab):
    shown = lab.run(
        "arrays = [np.random.default_rng(0).normal(size=256).astype(np.float32), np.zeros(256, np.float32)]\n"
        f"bench = rrlab.explore(rrlab.Launch.from_arrays({LEAKY_PTX!r}, 'leaky', arrays, (4, 2), 32)); bench"
    )
    field = shown.get_by_label("Port", exact=True)
    field.fill(str(compiled(LEAKY_HIP, "gfx1100", "-O2", "-g")))
    field.press("Enter")
    shown.get_by_text("elements differ in 8 of 8 blocks").first.wait_for()
    assert_two_clicks_mark(lab, shown, "port.cu", 5)
    assert shown.get_by_role("tab", name="Fragments").count() == 0  # the kernel has no matrices


def test_from_a_bad_block_to_its_store_and_the_fragments(lab):
    shown = lab.run(f'{K_ENC2}bench = rrlab.explore(capture, "replay ideal", port, variant="vendor"); bench')
    error_map = shown.get_by_role("img", name="Error map")
    click(error_map, 0, 0)
    lab.wait_for("bench.detail.block == (0, 0, 0)")
    error_map.hover(position=place(error_map, 1, 2))
    assert "differing: 153" in shown.get_by_role("tooltip").inner_text()
    click(error_map, 1, 2)
    lab.wait_for("bench.detail.block == bench.blocks.block == (2, 1, 0)")
    shown.get_by_text("block (2, 1, 0), ").first.wait_for()

    click_worst_element(lab, shown)
    lab.wait_for("bench.explanation is not None")
    assert lab.value("bench.detail.element in [each.index for each in bench.diff.differences((2, 1), limit=200)]")
    assert lab.value("bench.debugger.block") == (2, 1, 0)
    assert "st.global" in lab.value("bench.debugger.statement")
    store = lab.value("bench.debugger.step")
    account = shown.get_by_text("It gives the expected value.")
    account.wait_for()

    shown.get_by_role("button", name="Back", exact=True).click()
    lab.wait_for(f"bench.stepper.step == bench.debugger.step == {store - 1}")
    account.wait_for(state="hidden")
    click_worst_element(lab, shown)  # which is picked already
    account.wait_for()
    assert lab.value("bench.debugger.step") == store

    shown.get_by_role("tab", name="Fragments").click()
    field = shown.get_by_label("Instruction", exact=True)
    field.wait_for()
    assert field.input_value() in lab.value("bench.debugger.text")
    shown.get_by_role("button", name="Previous").click()
    lab.wait_for("bench.debugger.statement.startswith(bench.fragments.instruction)")
    assert lab.value("bench.stepper.step") < store
    assert_no_errors(lab)

    field.fill("rdna4")
    field.press("Enter")
    error = shown.get_by_text("rdna4 names no instruction").bounding_box()
    assert 0 <= error["y"] - field.bounding_box()["y"] < 40


def test_stages_follow_the_sides_and_lead_to_a_step(lab):
    dumps = 'dumps={(2, 1): np.load(port / "stages-2-1.npz")}'
    shown = lab.run(f'{K_ENC2}bench = rrlab.explore(capture, "replay ideal", port, variant="vendor", {dumps}); bench')
    shown.get_by_role("tab", name="Stages").click()
    menu = shown.get_by_label("Stage", exact=True)
    counted = menu.get_by_text("differ").first
    counted.wait_for(state="attached")
    assert_menus_are_whole(shown)
    shown.get_by_label("Actual", exact=True).select_option("reference ideal")
    counted.wait_for(state="detached")

    menu.select_option("scores")
    shown.get_by_text("→ key").first.wait_for()
    click(shown.locator("[data-pane=Stages]").get_by_role("img", name="expected"), 38, 20)
    shown.get_by_text("makes scores[").wait_for()
    assert lab.value("bench.stages.element[1:]") == (38, 20)
    value = lab.value("bench.stages.stages.scores.values[bench.stages.element].item()")
    assert lab.value(f"bench.debugger.matrices().D.values[{38 % 16}, {20 % 16}].item()") == value
    assert_no_errors(lab)


def test_keys_go_to_the_stepper_after_the_click_that_opens_it_and_breakpoints_outlast_the_block(lab):
    shown = lab.run(FILTER)
    cells = lab.page.locator(".jp-Cell").count()
    shown.get_by_role("button", name="Step through this block").click()
    shown.locator(".rr-listing .rr-current").wait_for()
    lab.page.keyboard.press("b")
    marked = shown.locator(".rr-current.rr-breakpoint")
    marked.wait_for()
    assert lab.page.locator(".jp-Cell").count() == cells

    line = lab.value("bench.debugger.line")
    click(shown.get_by_role("img", name="Error map"), 2, 1)
    shown.get_by_text("temporal_filter, block (1, 2, 0)").wait_for()
    marked.wait_for()
    assert lab.value("list(bench.debugger.breakpoints)") == [line]


def test_images_keep_their_place_and_name_their_texels(lab):
    shown = lab.run(FILTER)
    shown.get_by_role("tab", name="Images").click()
    picture = shown.get_by_role("img", name="Picture")
    for surface in (72, 64):  # the same pixel of each
        shown.get_by_role("option", name=f"surface {surface} actual").click()
        shown.get_by_text(f"surface {surface} · actual after the launch").wait_for()
        click(picture, 17, 26)
        shown.get_by_text(f"stores surface {surface}[17, 26, ").wait_for()
        shown.locator(".rr-chain").get_by_text(f"surface {surface}[17, 26, ").wait_for()

    thumbnail = shown.get_by_role("option", name="texture 48 before")
    thumbnail.click()
    thumbnail.locator("[style*='data:image/png']").wait_for()
    shown.get_by_text("texture 48 · before the launch · unorm8").wait_for()
    models = lab.value("len(ipywidgets.widgets.widget._instances)")
    shown.get_by_label("Frame", exact=True).select_option("2")
    lab.wait_for("bench.launches.frame == 2")
    assert lab.value("bench.images.image, len(ipywidgets.widgets.widget._instances)") == ("texture 48", models)
    picture.hover(position=place(picture, 3, 4))
    code = lab.value("int(bench.launch.images[48].read()[3, 4, 1])")
    shown.get_by_role("tooltip").get_by_text(f"texture 48[3, 4, 1]: {code / 255:.3g} ({code:#04x})").wait_for()
    assert_no_errors(lab)


def test_the_workbench_outlasts_a_reload_and_can_fill_the_window_or_a_panel(lab):
    lab.run(FILTER).get_by_role("img", name="Error map").wait_for()
    lab.reload()
    page = lab.page
    page.get_by_role("tab", name="Images").click()
    click(page.get_by_role("img", name="Picture"), 17, 26)
    page.get_by_text("stores surface 72[17, 26, ").wait_for()

    page.get_by_role("button", name="Maximise").click()
    assert page.locator(".rr-screen").bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 720}
    page.get_by_role("button", name="Open in a panel").click()
    page.locator(".rr-own-panel").get_by_text("stores surface 72[17, 26, ").wait_for()
    assert_no_errors(lab)
    lab.close_panels()

    saved = page.locator("[class*=rr-still]").get_by_text("surface 72[17, 26, ")
    saved.wait_for(state="attached")
    assert saved.is_hidden()
    lab.reload(keep_kernel=False)
    saved.wait_for()
    complaint = page.get_by_text("model not found")
    complaint.wait_for(state="attached")
    assert complaint.is_hidden()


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

    folder = shown.get_by_label("Port", exact=True)
    folder.fill("<b>nowhere")
    folder.press("Enter")
    shown.get_by_text("no file or folder <b>nowhere").wait_for()


def test_a_zoomed_map_follows_the_picked_block_and_can_be_dragged(lab):
    shown = lab.run(
        "from tests.support.kernels import launch_of\n"
        'run = rrlab.replay(launch_of("st.global.u32 [%mine], 1;", grid=10_000, block=1))\n'
        'out = run.view("arg1").values.copy(); out[6050] = 2\n'
        'diff = rrlab.compare(run, run.replace({"arg1": out}))\n'
        "view = rrlab.widgets.ErrorMap(diff, zoom=4); view"
    )
    error_map = shown.get_by_role("img", name="Error map")
    error_map.click()  # its middle
    lab.wait_for("view.block == (6050, 0, 0)")
    shown.get_by_role("button", name="Zoom in").click()
    lab.wait_for("view.zoom == 8")

    error_map.drag_to(error_map, source_position=place(error_map, 60, 50), target_position=place(error_map, 62, 47))
    error_map.click()
    lab.wait_for("view.block == (5853, 0, 0)")
    lab.page.keyboard.press("0")
    lab.wait_for("view.zoom == 1")
    assert_no_errors(lab)


def test_a_large_image_shows_its_own_pixels_when_zoomed(lab):
    shown = lab.run(
        "values = np.zeros((1500, 3000), np.float32); values[700, 2000] = 1\n"
        "view = rrlab.widgets.ImageViewer(values); view"
    )
    picture = shown.get_by_role("img", name="Picture")
    click(picture, 702, 2003)  # which the screen cannot tell from the bright one
    lab.wait_for("view.pixel == (700, 2000)")
    for _ in range(6):
        lab.page.keyboard.press("+")
    bright = """(canvas, [x, y]) => canvas.getContext("2d").getImageData(x, y, 1, 1).data[0]"""
    for column, level in ((1999, 0), (2000, 255)):  # the overview draws the two as one
        point = list(place(picture, 700, column).values())
        lab.page.wait_for_function(
            f"([canvas, point]) => ({bright})(canvas, point) === {level}", arg=[picture.element_handle(), point]
        )
    assert_no_errors(lab)


def test_the_static_map_follows_the_dark_theme(lab, tmp_path):
    from matplotlib.image import imread

    figure = lab.run(
        'launch = rrlab.example_capture("temporal_filter").launches[0]\n'
        "rrlab.error_map(rrlab.compare(launch.recorded, launch.recorded))"
    ).locator("img")
    for theme, is_white in (("dark", False), ("light", True)):
        lab.screenshot(tmp_path / "map.png", figure, theme)
        assert (imread(tmp_path / "map.png")[3, 3, 0] > 0.5) == is_white
