"""What was opened keeps its bytes, or says that its file changed."""

import os
import pickle
import shutil

import numpy as np
import psutil
import pytest

import rrlab
from rrlab.errors import CaptureError
from rrlab.model import contents
from rrlab.model.contents import InFile, kept
from tests.support.clocks import CoarseDisk

SMALL, LARGE = 1000, 9 << 20  # read into memory, and copied to a temporary file


def rewrite(path):
    with path.open("r+b") as file:
        file.write(b"\x02" * path.stat().st_size)


def rewrite_with_old_times(path):
    status = path.stat()
    rewrite(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace(path):
    shutil.copy2(path, other := path.with_name("other"))
    rewrite_with_old_times(other)
    other.replace(path)


def truncate(path):
    path.write_bytes(b"")


CHANGES = [rewrite, replace, truncate, os.unlink, *([rewrite_with_old_times] if os.name == "posix" else [])]


def opened(path, size):
    path.write_bytes(b"\x01" * size)
    return InFile(path, size)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("change", CHANGES)
def test_arrays_keep_their_bytes_and_a_new_read_names_the_change(tmp_path, size, change):
    file = opened(tmp_path / "alloc-0.bin", size)
    held = file.read(), file.private_copy()
    change(file.path)
    assert all((array == 1).all() for array in held)
    for each in (file, pickle.loads(pickle.dumps(file))):
        with pytest.raises(CaptureError, match=r"alloc-0\.bin.* has changed since it was opened"):
            each.read()


@pytest.mark.parametrize("tick", [0.01, 2])
@pytest.mark.parametrize("phase", [0, 0.5, 0.99])
def test_a_rewrite_within_one_tick_of_a_coarse_clock_is_seen(tmp_path, monkeypatch, tick, phase):
    disk = CoarseDisk(monkeypatch, tick, phase)
    file = InFile(disk.write(tmp_path / "file", b"old"), 3)
    assert file.problem() is None
    disk.write(file.path, b"new")
    assert "has changed" in file.problem()


@pytest.mark.parametrize("size", [3 << 20, LARGE])
@pytest.mark.parametrize("change", [rewrite, truncate])
def test_a_change_during_a_read_is_an_error(tmp_path, monkeypatch, size, change):
    file, fill = opened(tmp_path / "file", size), contents._fill

    def fill_then_change(piece, source, start):
        fill(piece, source, start)
        if start == 0:
            change(file.path)

    monkeypatch.setattr(contents, "_fill", fill_then_change)
    with pytest.raises(CaptureError, match="has changed"):
        file.read()


def test_the_file_is_neither_open_nor_mapped_while_its_bytes_are_held(tmp_path):
    file = opened(tmp_path / "file", LARGE)
    held, process = (file.read(), file.private_copy()), psutil.Process()
    maps = process.memory_maps() if hasattr(process, "memory_maps") else []
    assert str(file.path) not in [each.path for each in (*process.open_files(), *maps)]
    held[1][0] = 7
    assert held[0][0] == file.read()[0] == 1


@pytest.mark.parametrize("written", [100, LARGE])
@pytest.mark.parametrize("has_room", [True, False])
def test_holes_are_zeros_with_or_without_room_for_a_copy(tmp_path, monkeypatch, written, has_room):
    expected = np.zeros(40 << 20, np.uint8)
    with (tmp_path / "file").open("wb") as file:
        for start in (5_000_001, 25_000_003):
            expected[start : start + written] = np.random.default_rng(start).integers(0, 256, written, np.uint8)
            file.seek(start)
            file.write(expected[start : start + written])
        file.truncate(expected.size)
    if not has_room:
        usage = shutil.disk_usage(tmp_path)._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert np.array_equal(InFile(tmp_path / "file", expected.size).read(), expected)


def test_small_outputs_are_kept_at_once_and_others_once_read(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_KEPT_AT_ONCE", 2000)
    files = {key: opened(tmp_path / str(key), size) for key, size in enumerate([5000, 6000, 1000])}
    (outputs,) = kept(files)
    outputs[0].read()
    for file in files.values():
        rewrite(file.path)
    assert (outputs[0].read() == 1).all()
    assert (outputs[2].read() == 1).all()
    with pytest.raises(CaptureError, match="has changed"):
        outputs[1].read()


def test_a_launch_does_not_follow_its_capture(tmp_path):
    root = rrlab.Launch.from_arrays(None, "k", [np.ones(8, np.uint8)], 1, 1).save(tmp_path / "capture")
    launch = rrlab.open_capture(root).launch()
    view = launch.view("arg0")
    rewrite(launch.path / "alloc-0.bin")
    assert (view == 1).all()
    with pytest.raises(CaptureError, match="has changed"):
        launch.view("arg0")
    assert (rrlab.open_capture(root).launch().view("arg0") == 2).all()


def test_results_and_comparisons_do_not_follow_arrays():
    values = np.ones(4, np.float32)
    launch = rrlab.Launch.from_arrays(None, "k", [np.zeros(4, np.float32)], 1, 1)
    results = [
        rrlab.Result.from_arrays(launch, {"arg0": values}),
        rrlab.Result.from_arrays(launch, buffers={0: values}),
    ]
    results.append(rrlab.Result(launch, {0: values}, origin="mine"))
    other = values + 1
    comparisons = [rrlab.compare(values, other), rrlab.compare(results[0], other)]
    values[:] = other[:] = 9
    assert all((result.view("arg0") == 1).all() for result in results)
    assert [(each.differences()[0].expected, each.differences()[0].actual) for each in comparisons] == [(1, 2)] * 2


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_port_that_runs_again_differs_from_its_earlier_result(tmp_path, size):
    launch = rrlab.Launch.from_arrays(None, "k", [np.zeros(size, np.uint8)], 1, 1)
    (output := tmp_path / "alloc-0.bin").write_bytes(b"\x01" * size)
    before = rrlab.load_result(launch, tmp_path)
    rewrite(output)
    comparison = rrlab.compare(before, rrlab.load_result(launch, tmp_path))
    truncate(output)
    (first,) = comparison.differences(limit=1)
    assert (comparison.figures["differing"], first.expected, first.actual) == (size, 1, 2)
