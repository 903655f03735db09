"""A save loses no file of the user's, and one that was killed does not block the next."""

import itertools
import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import rrlab
from rrlab.devices.recorder.folder import new_folder
from rrlab.errors import CaptureError
from rrlab.files import atomic_folder, list_folder, write_file

# It ends without any cleaning up, just before its n-th rename.
KILLED = """
import itertools, os, pathlib, sys
import numpy as np
import rrlab
count, rename = itertools.count(), pathlib.Path.rename
pathlib.Path.rename = lambda *paths: os._exit(9) if next(count) == int(sys.argv[2]) else rename(*paths)
launch = rrlab.Launch.from_arrays(None, "k", [np.full(4, 7, np.uint8), np.full(4, 7, np.uint8)], 1, 1)
{}.save(sys.argv[1])
"""


def is_killed(what, folder, step):
    code = subprocess.run([sys.executable, "-c", KILLED.format(what), folder, str(step)], check=False).returncode
    assert code in (0, 9)
    return code == 9


@pytest.fixture
def launch():
    return rrlab.Launch.from_arrays(None, "k", [np.ones(4, np.uint8), np.ones(4, np.uint8)], 1, 1)


@pytest.mark.parametrize(("exists", "renames"), [(True, 3), (False, 1)])
def test_a_launch_can_be_saved_after_a_kill_at_any_step(tmp_path, launch, exists, renames):
    for step in itertools.count():
        folder = tmp_path / str(step) / "capture"
        (folder if exists else folder.parent).mkdir(parents=True)
        if not is_killed("launch", folder, step):
            break
        with pytest.raises(CaptureError):
            rrlab.open_capture(folder)
        assert (rrlab.open_capture(launch.save(folder)).launch().view("arg0") == 1).all()
        assert not list(folder.parent.rglob(".rrlab-*"))
    assert step == renames


@pytest.mark.parametrize("step", [1, 3])
def test_the_files_that_a_killed_save_moved_aside_come_back(tmp_path, launch, step):
    rrlab.Result.from_arrays(launch).save(tmp_path)
    assert is_killed("rrlab.Result.from_arrays(launch)", tmp_path, step)
    with pytest.raises(CaptureError, match="missing"):
        rrlab.load_result(launch, tmp_path)
    with atomic_folder(tmp_path):
        pass
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        "alloc-0.bin": b"\1" * 4,
        "alloc-1.bin": b"\1" * 4,
    }


def test_files_written_after_a_kill_are_left_alone(tmp_path, launch):
    rrlab.Result.from_arrays(launch).save(tmp_path)
    assert is_killed("rrlab.Result.from_arrays(launch)", tmp_path, 3)
    (tmp_path / "alloc-0.bin").write_bytes(b"newer")
    with atomic_folder(tmp_path):
        pass
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"alloc-0.bin": b"newer"}


def test_a_save_in_progress_is_hidden_and_not_cleared(tmp_path):
    with atomic_folder(tmp_path) as first:
        (first / "first").touch()
        with atomic_folder(tmp_path) as second:
            (second / "second").touch()
        assert [entry.name for entry in list_folder(tmp_path)] == ["second"]
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_a_recording_that_was_killed_before_its_first_launch_frees_its_folder(tmp_path):
    start = "import sys; from rrlab.devices.recorder.folder import new_folder; new_folder(sys.argv[1])"
    subprocess.run([sys.executable, "-c", start, tmp_path], check=True)
    (tmp_path / "ptx").mkdir()
    (tmp_path / "ptx/k-0123456789ab.ptx").touch()
    (mine := tmp_path / "ptx/mine.ptx").touch()
    with pytest.raises(CaptureError, match="not empty"):
        new_folder(tmp_path)
    mine.unlink()
    assert not (new_folder(tmp_path) / "ptx").exists()
    with pytest.raises(CaptureError, match="not empty"):  # this process is now recording there
        new_folder(tmp_path)


def test_a_recording_does_not_replace_a_foreign_journal(tmp_path):
    (tmp_path / "recording.json").write_text('{"song": 1}')
    with pytest.raises(CaptureError, match=r"recording\.json"):
        new_folder(tmp_path)
    assert (tmp_path / "recording.json").read_text() == '{"song": 1}'


@pytest.mark.parametrize(
    ("name", "content"), [("alloc-1.bin", b"my notes\n"), ("alloc-0.bin", b"\x93NUMPY\1\0"), ("manifest.txt", b"k")]
)
def test_a_result_does_not_replace_another_kind_of_file(tmp_path, launch, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CaptureError, match=name):
        rrlab.Result.from_arrays(launch).save(tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: content}


def test_a_result_replaces_one_that_was_cut_short(tmp_path, launch):
    (tmp_path / "alloc-0.bin").write_bytes(b"\7\7")
    assert (rrlab.Result.from_arrays(launch).save(tmp_path) / "alloc-0.bin").read_bytes() == b"\1" * 4


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_plain_error(tmp_path, launch, monkeypatch):
    monkeypatch.setattr("rrlab.capture.launch.write_array", lambda *_: type(tmp_path)("/dev/full").write_bytes(b"1"))
    for save in (launch.save, rrlab.Result.from_arrays(launch).save):
        with pytest.raises(CaptureError, match="cannot be written: No space left"):
            save(tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_a_file_is_replaced_whole_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "new" / "folder" / "file"
    write_file(path, b"first")
    with path.open("rb") if os.name == "posix" else nullcontext() as reader:
        write_file(path, b"second")
        assert reader is None or reader.read() == b"first"
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"second", ["file"])
    with pytest.raises(CaptureError, match="is not a folder"):
        write_file(path / "inside", b"")
