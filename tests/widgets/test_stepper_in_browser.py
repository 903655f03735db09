"""The stepper in real JupyterLab, and in a page without a kernel."""

import json
import re

import pytest

import rrlab
from rrlab.widgets.base import script, stylesheet
from rrlab.widgets.stepper_data import excerpt
from tests.support.browser import browser_page
from tests.support.stepped import flip_launch, line_of

_STAND_IN = """async ([source, state]) => {
    const events = new EventTarget();
    const model = {
        get: (name) => state[name],
        set: (name, value) => ((state[name] = value), events.dispatchEvent(new Event(`change:${name}`))),
        on: (event, listener) => events.addEventListener(event, listener),
        off: (event, listener) => events.removeEventListener(event, listener),
        save_changes() {},
    };
    const module = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
    module.default.render({ model, el: document.body });
}"""


def line(view, text, marked=""):
    return view.locator(f".rr-listing .rr-line{marked}[data-line='{line_of(text)}']")


def lane_row(view, thread):
    return view.locator(".rr-lanes [role=row]", has_text=re.compile(rf"^ +{thread} [●○]"))


def test_from_an_infinity_back_to_its_load(lab):
    lab.run("from tests.support.stepped import flip_launch")
    view = lab.run("import rrlab; debugger = rrlab.debug(flip_launch()); debugger")
    keyboard, cells = lab.page.keyboard, lab.page.locator(".jp-Cell").count()

    line(view, "ld.global").locator(".rr-gutter").click()
    lab.wait_for(f"debugger.breakpoints == {{{line_of('ld.global')}}}")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "ArrowUp", "x", "a"):  # to JupyterLab: cut, and add a cell
        keyboard.press(key)
    lab.wait_for("debugger.step == 2")
    keyboard.press("c")
    line(view, "ld.global", ".rr-current.rr-breakpoint").wait_for()
    assert lab.page.locator(".jp-Cell").count() == cells
    assert view.locator("img").count() == 0

    view.get_by_role("button", name="First NaN").click()
    view.locator(".rr-lanes .rr-nonfinite").click()
    view.locator(".rr-chain tr", has_text="ld.global.f32").click()
    lab.wait_for(f"(debugger.line, debugger.warp, debugger.stepper.thread) == ({line_of('ld.global')}, 1, 60)")

    view.get_by_label("format").select_option("hex")
    lane_row(view, 61).get_by_role("cell", name="0x3f800000").wait_for()
    view.get_by_label("watch").fill("%nothing")
    keyboard.press("Enter")
    view.locator(".rr-error", has_text="no register '%nothing'").wait_for()

    view.get_by_role("tab", name="Memory").click()
    lab.value("debugger.goto(debugger.steps)")
    view.locator(".rr-bytes").get_by_role("cell", name="c2700000").wait_for()  # -60
    view.locator(".rr-timeline").click(position={"x": 1, "y": 10})
    lab.wait_for("debugger.step == 0")
    assert lab.errors == []


def test_a_statement_of_two_lines_has_one_breakpoint_and_the_step_box_keeps_to_the_block(lab):
    view = lab.run(
        "from tests.support.kernels import launch_of\n"
        'debugger = rrlab.debug(launch_of("add.u32 %r0, %t,\\n 12345;")); debugger'
    )
    second = view.locator(".rr-listing .rr-line", has_text="12345")
    second.locator(".rr-gutter").click()
    view.get_by_role("button", name="Continue").click()
    lab.wait_for("'12345' in debugger.statement")

    view.locator(".rr-listing .rr-current .rr-register", has_text="%t").hover()
    view.get_by_role("tooltip").get_by_text("%t = 0").wait_for()

    box = view.locator("[data-field=step]")
    for _ in range(2):  # the second time it is at the end already
        box.fill("999999")
        box.press("Enter")
        lab.wait_for("debugger.step == debugger.steps")
        assert box.input_value() == str(lab.value("debugger.steps"))


def test_a_step_shows_before_the_kernel_answers_and_no_key_is_lost(lab):
    lab.run("from tests.support.stepped import flip_launch")
    view = lab.run("debugger = rrlab.debug(flip_launch()); debugger.goto(3); debugger")
    root = view.locator(".rr-stepper[data-step='3']")
    line(view, "ld.global").dblclick(modifiers=["Shift"])
    view.get_by_text("does not run before this step").wait_for()
    lab.wait_for("debugger.stepper._neighbours")
    root.focus()

    # No message can arrive in the middle of a script.
    at_once = """(root) => {
        root.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown", bubbles: true }));
        const text = (selector) => root.querySelector(selector).textContent;
        return [root.dataset.step, text(".rr-body > :nth-child(2) [role=cell]").trim(), text(".rr-notice")];
    }"""
    assert root.evaluate(at_once) == ["4", "-59.0", ""]
    for key in ["ArrowDown"] * 12 + ["ArrowUp"] * 3:
        lab.page.keyboard.press(key)
    lab.wait_for("debugger.step == 13")
    view.locator(".rr-stepper[data-step='13']").wait_for()
    assert view.locator(".rr-statement > span").first.inner_text() == lab.value("debugger.statement")
    assert lab.errors == []


_KEYS_AND_CLICKS = """(root, actions) => {
    const press = (key) => root.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    for (const action of actions) action.startsWith("Arrow") ? press(action) : root.querySelector(action).click();
    return [root.querySelector("[data-field=thread]").value, root.querySelector(".rr-chosen")?.firstChild.textContent];
}"""


def test_a_click_explains_the_step_in_sight_wherever_the_kernel_is_by_then(lab):
    view = lab.run(
        "debugger = rrlab.debug(rrlab.example_capture().launches[0]); debugger.run_to(opcode='mma'); debugger"
    )
    expected = lab.value("float(debugger.matrices()['D'].values.reshape(16, 8)[3, 5])")
    lab.wait_for("debugger.stepper._neighbours")
    actions = ["ArrowDown", "ArrowUp", "[title^='D[3, 5] =']", "ArrowDown"]
    view.locator(".rr-stepper[data-step]").evaluate(_KEYS_AND_CLICKS, actions)
    lab.wait_for("debugger.stepper.explanation or debugger.stepper.error")
    assert lab.value("debugger.stepper.error") == ""
    assert lab.value("debugger.stepper.explanation.chain[0].value") == expected


def test_a_step_into_a_short_warp_names_its_thread_at_once(lab):
    view = lab.run(
        "from tests.support.kernels import launch_of\n"
        'debugger = rrlab.debug(launch_of("add.u32 %r0, %t, 1;", block=40))\n'
        "debugger.goto(debugger.steps // 2 - 1); debugger.stepper.thread = 20; debugger"
    )
    lab.wait_for("debugger.stepper._neighbours")
    box, row = view.locator(".rr-stepper[data-step]").evaluate(_KEYS_AND_CLICKS, ["ArrowDown"])
    assert (box, row.split()) == ("39", ["39", "●"])


def test_each_value_stands_below_its_heading_and_a_click_explains_that_value(lab):
    view = lab.run("debugger = rrlab.debug(rrlab.example_capture().launches[0]); debugger.stepper")
    assert lab.value("debugger.run_to(opcode='mma')")
    operands = view.locator(".rr-formula button")
    operands.nth(1).click()
    cell = view.locator(".rr-matrix [title^='B[3, 5] =']")
    cell.click()
    lab.wait_for("debugger.stepper.explanation")
    expected = lab.value("float(debugger.matrices()['B'].values.reshape(16, 8)[3, 5])")
    assert lab.value("debugger.stepper.explanation.chain[0].value") == expected
    assert float(cell.inner_text()) == pytest.approx(expected, rel=5e-3)

    view.get_by_label("by lane").check()
    for opcode in ("mma", "st.global"):  # the second table is made of the first one's elements
        assert lab.value(f"debugger.run_to(opcode={opcode!r})")
        view.locator(f".rr-stepper[data-step='{lab.value('debugger.step')}'] .rr-lane-table").wait_for()
        edges = "(cells) => cells.map((each) => each.getBoundingClientRect().left)"
        headings = view.locator(".rr-lanes .rr-label").evaluate_all(edges)
        assert len(headings) > 1
        thread = lab.value("32 * debugger.warp + 2")
        assert lane_row(view, thread).locator(".rr-opens").evaluate_all(edges) == pytest.approx(headings, abs=1)
    name = lab.value("debugger.operands()[0]")
    assert name in view.locator(".rr-lanes .rr-label").first.inner_text()
    lane_row(view, thread).get_by_role("cell").first.click()
    lab.wait_for(f"(link := debugger.stepper.explanation.chain[0]).thread == {thread} and link.where == {name!r}")
    assert lab.errors == []


def test_an_excerpt_steps_without_a_kernel():
    state = json.loads(json.dumps(excerpt(rrlab.debug(flip_launch()), range(2, 6))))
    with browser_page() as page:
        page.add_style_tag(content=stylesheet("stepper"))
        page.evaluate(_STAND_IN, [script("stepper"), state])
        line(page, "%tid.x", ".rr-current").click()
        for _ in range(2):
            page.keyboard.press("ArrowDown")
        line(page, "ld.global", ".rr-current").wait_for()
        assert lane_row(page, 1).get_by_role("cell").first.inner_text().strip() == "-59.0"
        assert page.get_by_role("button", name="Continue").count() == 0
        assert page.locator(".rr-error").is_hidden()
