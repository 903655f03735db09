"""The stepper without a browser. `set_state` is how a browser's changes arrive."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest

import rrlab
from rrlab.widgets.stepper import Stepper
from rrlab.widgets.stepper_data import excerpt
from tests.support.kernels import FIRST_LINE, launch_of
from tests.support.recordings import capture_path
from tests.support.stepped import PTX, flip_launch, line_of


def shown(debugger, **traits):
    stepper = Stepper(debugger, **traits)
    stepper.set_state({"_shown": True})
    return stepper


@pytest.fixture
def stepper():
    return shown(rrlab.debug(flip_launch()))


def command(stepper, name, *values):
    stepper.set_state({"_commands": [[random.random(), name, *values]]})


def columns(stepper, title):
    groups = [group for group in stepper._scene["groups"] if group["title"] == title]
    return {each["name"]: each["values"] for group in groups for each in group["registers"]}


def test_the_stepper_and_the_debugger_follow_each_other(stepper):
    debugger = stepper.debugger
    stepper.step = 3
    assert debugger.step == 3
    stepper.thread = 5
    debugger.run_to(line_of("ld.global"), thread=32)
    assert (stepper.step, stepper.thread, stepper._scene["line"]) == (debugger.step, 37, line_of("ld.global"))
    stepper.close()
    assert debugger.cursor.listeners == []


def test_a_scene_has_the_registers_around_the_step(stepper):
    stepper.debugger.run_to(line_of("rcp"), thread=0)
    assert columns(stepper, "reads")["%y"][:5] == [["3.0"], ["2.0"], ["1.0"], ["0.0"], ["-1.0"]]
    assert columns(stepper, "will write")["%z"][:4] == [["0.33333334"], ["0.5"], ["1.0"], ["inf"]]
    assert list(columns(stepper, "last step wrote")) == ["%y"]
    assert stepper._scene["place"] == {"file": "flip.cu", "line": 9}


@pytest.mark.parametrize(
    ("format", "three"),
    [("hex", ["0x40400000"]), ("s32", ["1077936128"]), ("bf16", ["0", "3"]), ("f16", ["0", "2.125"]), ("f64", ["3.0"])],
)
def test_formats(stepper, format, three):
    stepper.debugger.run_to(line_of("rcp"), thread=0)
    stepper.format = format
    assert columns(stepper, "reads")["%y"][0] == three


def test_the_mask_leaves_out_lanes_whose_guard_is_false(stepper):
    stepper.debugger.run_to(line_of("st.global"), thread=32)
    assert stepper._scene["active"] == 0xFF
    assert columns(stepper, "reads")["%p"][7:9] == [["true"], ["false"]]
    stepper.thread, stepper.watched = 0, ["%t"]
    assert (stepper._scene["active"], columns(stepper, "watched")["%t"][31]) == (0, ["31"])


@pytest.mark.parametrize("direction", [1, -1])
def test_the_scene_that_is_sent_ahead_is_the_one_that_a_leap_there_gives(direction):
    view = {"space": "shared", "format": "f32", "start": "0"}
    stepper = shown(rrlab.debug(flip_launch()), watched=["%t"], _memory_view=view)
    first, *others = range(stepper.debugger.steps + 1)[::direction]
    stepper.step, stepper.thread = first, 5
    command(stepper, "send_neighbours")
    for step in others:
        (ahead,) = (each for each in stepper._neighbours if each["step"] == step)
        stepper.set_state({"step": step})
        fresh = shown(stepper.debugger.twin_at(step), watched=["%t"], _memory_view=view, thread=stepper.thread)
        assert ahead == fresh._scene == stepper._scene
        assert ahead["thread"] == 32 * stepper.debugger.warp + 5


@pytest.mark.parametrize(
    "change",
    [
        {"step": 9},
        {"thread": 1},
        {"format": "hex"},
        {"watched": ["%t"]},
        {"_by_lane": True},
        {"_memory_view": {"space": "shared", "format": "f32", "start": "0"}},
    ],
)
def test_scenes_that_were_sent_ahead_are_taken_back_once_they_are_outdated(stepper, change):
    stepper.set_state({"step": 1})
    assert [each["step"] for each in stepper._neighbours] == [0, 2, 3, 4, 5]
    stepper.set_state(change)
    assert stepper._neighbours == []


def test_no_scene_of_another_source_file_is_sent_ahead():
    ptx = PTX.replace(".loc 1 9 0", ".loc 2 9 0").replace(".entry", '.file 2 "other.cu"\n.entry')
    stepper = shown(rrlab.debug(rrlab.Launch.from_arrays(ptx, "flip", [np.ones(64, "f4"), np.zeros(64, "f4")], 1, 32)))
    stepper.debugger.run_to(opcode="rcp")
    stepper.step -= 2
    command(stepper, "send_neighbours")
    assert [each["step"] - stepper.step for each in stepper._neighbours] == [-1, 1]


@pytest.mark.parametrize(
    ("case", "opcode", "is_sent"), [("mma_f16", "mma", True), ("triton_attention_wgmma", "wgmma.mma_async", False)]
)
def test_only_a_small_product_is_sent_ahead(case, opcode, is_sent):
    stepper = shown(rrlab.debug(rrlab.open_capture(capture_path(case)).launches[0]))
    assert stepper.debugger.run_to(opcode=opcode)
    stepper.step -= 1
    assert any(each["step"] == stepper.step + 1 for each in stepper._neighbours) == is_sent


def test_breakpoints_from_both_sides_are_kept(stepper):
    stepper.debugger.breakpoints.add(line_of("rcp"))
    stepper.set_state({"breakpoints": [*stepper.breakpoints, line_of("ld.global")]})
    command(stepper, "resume", False)
    assert stepper.debugger.line == line_of("ld.global")
    assert stepper.breakpoints == [line_of("ld.global"), line_of("rcp")]
    stepper.breakpoints = []
    assert stepper.debugger.breakpoints == set()


def test_the_first_infinity_is_found_from_anywhere_and_explained(stepper):
    stepper.step = stepper.debugger.steps
    command(stepper, "find_nonfinite")
    assert (stepper.debugger.line, stepper.debugger.warp) == (line_of("rcp"), 0)
    command(stepper, "explain", "%z", 3, 0, stepper.step + 1)
    for branching in (False, True):
        stepper.set_state({"_branching": branching})
        links = stepper._chain["links"]
        assert (links[0]["value"], links[-1]["where"]) == ("inf", "arg0[60]")
        assert (line_of("st.shared"), 60) in [(link["line"], link["thread"]) for link in links]


def test_memory_is_shown_as_it_is_at_the_step(stepper):
    stepper.set_state({"_memory_view": {"space": "alloc 1", "format": "f32", "start": "0x4"}})
    assert stepper._scene["memory"]["rows"][0][:4] == ["0x4", "0.0", "0.0", "0.0"]
    stepper.step = stepper.debugger.steps
    assert stepper._scene["memory"]["rows"][0][:4] == ["0x4", "0.5", "1.0", "inf"]
    stepper.set_state({"_memory_view": {"space": "shared", "format": "hex", "start": "ten"}})
    assert "'ten' is not an offset" in stepper._error


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("step", 10**6, "no step 1000000"),
        ("thread", 64, "no thread 64"),
        ("format", "fp16", "Did you mean f16"),
        ("watched", ["%w"], "no register '%w'"),
    ],
)
def test_a_bad_value_is_raised_to_code_and_shown_to_a_browser(stepper, name, value, message):
    before = getattr(stepper, name)
    with pytest.raises(rrlab.Error, match=message):
        setattr(stepper, name, value)
    stepper.set_state({name: value})
    assert message in stepper._error
    assert getattr(stepper, name) == before


def test_a_misspelt_keyword_and_a_foreign_explanation_are_refused(stepper):
    with pytest.raises(rrlab.Error, match="Did you mean thread"):
        Stepper(stepper.debugger, thraed=1)
    with pytest.raises(rrlab.Error, match="another run"):
        stepper.explanation = rrlab.debug(flip_launch()).why("%t", 0)


def test_an_error_in_a_users_callback_is_shown(stepper):
    stepper.observe(lambda _: 1 / 0, "thread")
    stepper.set_state({"thread": 1})
    assert stepper._error.startswith("ZeroDivisionError")


def test_every_step_of_a_faulting_block_with_a_short_warp_is_drawn():
    stepper = shown(rrlab.debug(launch_of("ld.global.u32 %r0, [%in+4096];", block=40)), thread=31)
    for step in range(stepper.debugger.steps + 1):
        stepper.step = step
        assert stepper._error == ""
    assert (stepper._scene["line"], stepper._scene["ending"]) == (FIRST_LINE, stepper.debugger.error)


def test_a_saved_notebook_gets_no_ptx_and_no_path():
    debugger = rrlab.debug(flip_launch())
    debugger.run_to(line_of("rcp"))
    bundle, _ = debugger._repr_mimebundle_()
    saved = repr([bundle, debugger.stepper.get_state()])
    assert "flip" in bundle["text/html"]
    assert [text for text in ("rcp.rn", "secret") if text in saved] == []


def test_an_excerpt_is_json_without_paths_and_moves_nothing(stepper):
    state = json.loads(text := json.dumps(excerpt(stepper.debugger, range(2, 6))))
    assert (list(state["_scenes"]), state["step"], stepper.step) == (["2", "3", "4", "5"], 2, 0)
    assert "ld.global" in text
    assert "secret" not in text


def test_a_debugger_loads_no_widget_library_until_it_is_shown():
    code = "import sys, rrlab; rrlab.widgets, rrlab.debug; print(*{'ipywidgets', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_breakpoints_from_code_show_at_once_and_keep_the_thread(stepper):
    stepper.thread = 40
    stepper.debugger.breakpoints.add(12)
    assert (stepper.breakpoints, stepper.thread) == ([12], 40)
    stepper.debugger.breakpoints |= {3}
    assert stepper.breakpoints == [3, 12]
    stepper.debugger.breakpoints = {5}
    assert stepper.breakpoints == [5]
    with pytest.raises(rrlab.Error, match="number of a line"):
        stepper.debugger.breakpoints.add("mma")


def test_the_source_is_shown_and_its_lines_can_be_run_to(tmp_path):
    (tmp_path / "flip.cu").write_text("".join(f"line {number}\n" for number in range(1, 20)))
    stepper = shown(rrlab.debug(flip_launch(), sources=tmp_path))
    assert (stepper._source["name"], stepper._source["text"].split("\n")[6]) == ("flip.cu", "line 7")
    assert stepper._source["runs"] == {7: 2 * 7, 9: 2 * 5}  # two warps
    command(stepper, "visit", "flip.cu:9", False)
    assert stepper.debugger.line == line_of("rcp")
    assert "line 9" not in json.dumps(excerpt(stepper.debugger, range(stepper.step + 1)))
