"""A port is a Launch: what changes, saves or shows one does right by its original too."""

import pickle

import numpy as np
import pytest

import rrlab

DOUBLE = """
.version 8.0
.target sm_80
.address_size 64
.entry {name}(.param .u64 data{more}) {{
  .reg .b32 i, x;
  .reg .b64 p, step;
  ld.param.u64 p, [data];
  mov.u32 i, {index};
  mul.wide.u32 step, i, 4;
  add.s64 p, p, step;
  ld.global.u32 x, [p];
  add.s32 x, x, x;
  st.global.u32 [p], x;
  ret;
}}
"""
ORIGINAL = DOUBLE.format(name="by_thread", more="", index="%tid.x")
PORT = DOUBLE.format(name="by_block", more=", .param .u64 scratch", index="%ctaid.x")


def ints(*values):
    return np.array(values, np.int32)


def values(source):
    return source.view("arg0").values.tolist()


@pytest.fixture
def launch(tmp_path):
    made = rrlab.Launch.from_arrays(ORIGINAL, "by_thread", [ints(1, 2, 3)], 1, 3)
    recorded = rrlab.Result.from_arrays(made, {"arg0": ints(2, 4, 6)})
    return rrlab.open_capture(made.save(tmp_path / "original", recorded)).launch()


@pytest.fixture
def port(launch):
    return rrlab.open_port(launch, PORT, grid=3, block=1)


@pytest.mark.parametrize(
    "change", [{"regions": {"arg0": ints(5, 6, 7)}}, {"buffers": {0: ints(5, 6, 7)}}, {"args": {0: ints(5, 6, 7)}}]
)
def test_new_memory_reaches_the_original_and_drops_the_recording(launch, port, change):
    changed = port.replace(**change)
    assert (changed.kernel, changed.grid, changed.original.grid) == ("by_block", (3, 1, 1), (1, 1, 1))
    assert len(changed.original.args) == len(launch.args) < len(changed.args)
    assert values(changed) == values(changed.original) == [5, 6, 7]
    assert values(rrlab.replay(changed)) == values(rrlab.replay(changed.original)) == [10, 12, 14]
    assert not changed.has_recording
    with pytest.raises(rrlab.Error, match="It was changed"):
        _ = changed.recorded


def test_a_new_geometry_is_the_ports_own(launch, port):
    changed = port.replace(grid=2)
    assert changed.original is launch
    assert changed.has_recording
    assert (values(changed.recorded), values(rrlab.replay(changed))) == ([2, 4, 6], [2, 4, 3])
    assert port.replace(grid=3) is port


def test_a_saved_port_replays_the_port_against_the_originals_recording(port, tmp_path):
    saved = rrlab.open_capture(port.replace(grid=2).save(tmp_path / "port")).launch()
    assert (saved.kernel, saved.grid, saved.block) == ("by_block", (2, 1, 1), (1, 1, 1))
    assert (values(saved.recorded), values(rrlab.replay(saved))) == ([2, 4, 6], [2, 4, 3])
    assert "The recording is the original's" in repr(saved)


def test_a_port_can_be_saved_with_its_own_result(port, tmp_path):
    own = rrlab.Result.from_arrays(port, {"arg0": ints(9, 9, 9)})
    saved = rrlab.open_capture(port.save(tmp_path / "port", own)).launch()
    assert values(saved.recorded) == [9, 9, 9]
    assert "original's" not in repr(saved)


def test_a_port_shows_pickles_and_loads_results(port, tmp_path):
    copy = pickle.loads(pickle.dumps(port))
    assert "by_block, a port of by_thread" in repr(copy)
    loaded = rrlab.load_result(copy, copy.recorded.save(tmp_path / "out"))
    assert values(loaded) == [2, 4, 6]
    assert {type(each) for each in (copy, copy.original, copy.replace(grid=1))} == {rrlab.Launch}
    results = loaded, loaded.replace(), pickle.loads(pickle.dumps(loaded)), rrlab.Result.from_arrays(port)
    assert {type(each) for each in results} == {rrlab.Result}
