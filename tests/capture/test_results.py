"""Making, editing, saving and loading results, and saving captures."""

import numpy as np
import pytest

from rrlab.api.opening import open_capture
from rrlab.capture.launch import Launch, Result, load_result
from rrlab.errors import CaptureError, Error
from rrlab.model.regions import Region
from rrlab.model.writes import Writes
from tests.support.captures import write_bridge, write_hook

PTX = ".version 8.0\n"


@pytest.fixture
def launch(tmp_path, layer):
    regions = [Region("output", 40, "f32", (16, 16)), Region("counts", 16, "u16", 4)]
    return open_capture(write_bridge(tmp_path / "capture", [layer]), regions=regions, numerics="sm_90").launch()


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def memory_of(result):
    return [{key: array.tobytes() for key, array in each.items()} for each in (result.buffers, result.surfaces)]


def test_replace_changes_only_what_it_is_given(launch):
    values = launch.recorded.view("output").copy()
    values[2, 3] = -1
    edited = launch.recorded.replace({"output": values}, surfaces={56: np.ones((2, 5, 1))})
    assert np.flatnonzero(edited.buffers[1].view("f4") != launch.recorded.buffers[1].view("f4")).tolist() == [35]
    assert edited.buffers[0].tobytes() == launch.recorded.buffers[0].tobytes()
    assert (edited.surfaces[56].dtype, edited.surfaces[56].sum(), edited.origin) == ("f4", 10, "edited recording")


@pytest.mark.parametrize(("dtype", "bits"), [("f16", 16), ("bf16", 16), ("e4m3", 8), ("e5m2", 8)])
def test_every_bit_pattern_survives_a_view_and_a_replace(tmp_path, dtype, bits):
    patterns = np.arange(1 << bits).astype(f"u{bits // 8}")
    Launch.from_arrays(PTX, "k", [patterns], 1, 1).save(tmp_path)
    launch = open_capture(tmp_path, regions=Region("t", 0, dtype, 1 << bits)).launch()
    assert Result.from_arrays(launch, {"t": launch.view("t")}).buffers[0].tobytes() == patterns.tobytes()


def test_from_arrays_starts_from_the_memory_before(launch):
    result = Result.from_arrays(launch, {"counts": [9, 8, 7, 6]}, origin="mine")
    assert result.buffers[0].view("u2")[1023:1029].tolist() == [1023, 9, 8, 7, 6, 1028]
    assert result.buffers[1].tobytes() == b"\xcd" * 1024


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": {"outptu": 0}}, "Did you mean output"),
        ({"regions": {"counts": [1, 2]}}, r"shape \(4,\)"),
        ({"regions": {"counts": [1, 2, 3, 70000]}}, "70000 does not fit in u16"),
        ({"regions": {"counts": [1, 2, 3, 0.5]}}, "does not fit in u16"),
        ({"regions": {"output": np.full((16, 16), 1e300)}}, "does not fit in f32"),
        ({"buffers": {1: np.zeros(256)}}, "has 1,024 bytes, but its array has 2,048"),
        ({"buffers": {7: b""}}, "no allocation 7"),
        ({"surfaces": {48: 0}}, "no surface at argument offset 48"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(launch, options, message):
    with pytest.raises(Error, match=message):
        launch.recorded.replace(**options)


def test_a_saved_result_loads_again(launch, tmp_path):
    folder = tmp_path / "new" / "out"
    Result.from_arrays(launch).save(folder)
    (folder / "mine.txt").touch()
    launch.recorded.save(folder)
    assert sorted(files_in(folder)) == ["alloc-0.bin", "alloc-1.bin", "mine.txt", "surface-56.bin"]
    assert (folder / "alloc-1.bin").read_bytes() == np.arange(256, dtype="f4").tobytes()
    assert memory_of(load_result(launch, folder)) == memory_of(launch.recorded)


def test_runs_of_zeros_are_saved(tmp_path):
    data = np.zeros(5 << 20, np.uint8)
    data[2 << 20] = 1
    Result.from_arrays(Launch.from_arrays(PTX, "k", [data], 1, 1)).save(tmp_path)
    assert (tmp_path / "alloc-0.bin").read_bytes() == data.tobytes()


def test_load_result_names_every_bad_file(launch, tmp_path):
    folder = launch.recorded.save(tmp_path / "out")
    (folder / "surface-56.bin").unlink()
    assert "no surface-56.bin" in load_result(launch, folder).notes[0]
    (folder / "alloc-0.bin").unlink()
    (folder / "alloc-1.bin").write_bytes(b"abc")
    with pytest.raises(CaptureError, match=r"alloc-0\.bin is missing.*\n.*alloc-1\.bin is too short"):
        load_result(launch, folder)
    with pytest.raises(CaptureError, match="before the launch"):
        load_result(launch, launch.path)
    with pytest.raises(CaptureError, match="not a folder"):
        load_result(launch, tmp_path / "absent")


def test_the_hooks_output_is_a_result_folder(tmp_path, layer):
    launch = open_capture(write_hook(tmp_path, [layer], images=True)).launch()
    assert load_result(launch, launch.path / "gpu-output").surfaces[56][1, 4, 0] == 9


@pytest.mark.parametrize(
    "target",
    ["capture", "capture/out", "other", "other/dump", "other/replay/replay-000001-demo_layer/gpu-output"],
)
def test_nothing_is_saved_into_a_capture(launch, tmp_path, layer, target):
    write_bridge(tmp_path / "other", [layer])
    before = files_in(tmp_path)
    for save in (launch.recorded.save, launch.save):
        with pytest.raises(CaptureError, match="never changes"):
            save(tmp_path / target)
    assert files_in(tmp_path) == before


def test_a_failed_save_loses_nothing(launch, tmp_path):
    folder = Result.from_arrays(launch).save(tmp_path / "out")
    before, recorded = files_in(folder), launch.recorded
    next((tmp_path / "capture/dump").glob("*arg040*")).unlink()
    for target in (folder, tmp_path / "new"):
        with pytest.raises(CaptureError, match="is missing"):
            recorded.save(target)
    with pytest.raises(CaptureError, match="mix two results"):
        launch.recorded.save(folder)
    with pytest.raises(CaptureError, match="not empty"):
        launch.save(folder)
    with pytest.raises(CaptureError, match="not a folder"):
        recorded.save(folder / "alloc-0.bin")
    assert files_in(folder) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["capture", "out"]


def test_a_captured_launch_is_saved_whole(launch, tmp_path):
    again = open_capture(launch.save(tmp_path / "copy")).launch()
    for name in ("kernel", "grid", "block", "shared", "args", "pointers", "regions", "defaults", "notes"):
        assert getattr(again, name) == getattr(launch, name)
    assert again.images[48].sampler == launch.images[48].sampler
    assert again.view(48).equals(launch.view(48))
    assert memory_of(Result.from_arrays(again)) == memory_of(Result.from_arrays(launch))
    assert memory_of(again.recorded) == memory_of(launch.recorded)


def test_a_launch_from_arrays_is_saved_with_its_ptx(tmp_path):
    launch = Launch.from_arrays(PTX, "../a$[b]", [np.zeros(24, np.float32)], 2, 32)
    result = Result.from_arrays(launch, {"arg0": np.arange(24)})
    again = open_capture(launch.save(tmp_path / "first", result)).launch()
    assert (again.kernel, again.recorded.view("arg0").sum(), again.notes) == ("../a$[b]", 276, ())
    assert files_in(again.save(tmp_path / "second") / "ptx") == {"___a__b_.ptx": PTX.encode()}


def test_only_a_whole_result_of_the_launch_can_be_its_recording(launch, tmp_path):
    with pytest.raises(CaptureError, match="only some blocks"):
        launch.save(tmp_path / "copy", Result(launch, {}, origin="replay", blocks=[0]))
    with pytest.raises(CaptureError, match="another launch"):
        Launch.from_arrays(PTX, "k", [], 1, 1).save(tmp_path / "copy", launch.recorded)


def test_reprs_show_what_ran_and_keep_text_as_text(tmp_path):
    launch = Launch.from_arrays(PTX, "<img/src=x>", [np.zeros(8, np.uint8)], 4, 1)
    writes = Writes.from_ranges({0: ([0, 4], [2, 6], [0, 1])})
    result = Result(launch, {0: np.ones(8, np.uint8)}, origin="replay", blocks=[0, 1], writes=writes, notes=["<img>"])
    assert "2 of 4" in repr(result)
    assert " 4 B\n" in repr(result)
    for each in (launch, result, open_capture(launch.save(tmp_path))):
        assert "<img/src=x>" in repr(each)
        assert "&lt;img/src=x&gt;" in each._repr_html_()
        assert "<img" not in each._repr_html_()
