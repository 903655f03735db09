"""Files as people have them give what clean ones do."""

import json
import os
import shutil

import numpy as np
import pytest

import rrlab
from rrlab.bundled import EXAMPLE_CAPTURES
from tests.fuzz.reader_targets import DOCUMENTS
from tests.support.fatbins import empty_module
from tests.support.saved_text import FORMS, save_again

APPLE_DOUBLE = b"\0\5\26\7\0\2\0\0Mac OS X        "


def copy_of_example(folder):
    root = shutil.copytree(EXAMPLE_CAPTURES / "temporal_filter", folder)
    counter = {"name": "counter", "argument": 88, "dtype": "u32", "shape": [3]}
    (root / "regions.json").write_text(json.dumps({"version": 1, "kernels": {"*": [counter]}}, indent=1))
    (root / "recording.json").write_text(json.dumps({"version": 1, **DOCUMENTS["recording.json"]}, indent=1))
    return root


def all_that_is_read(root):
    capture = rrlab.open_capture(root)
    (module,) = rrlab.find_modules(capture.defaults.ptx)
    launches = [
        (
            (each.kernel, each.grid, each.block, each.args, each.notes, dict(each.pointers), dict(each.regions)),
            [(image.sampler, image.origin, image.read().tobytes()) for image in each.images.values()],
            [array.tobytes() for array in (*each.recorded.buffers.values(), *each.recorded.surfaces.values())],
        )
        for each in capture.launches
    ]
    settings = {**vars(capture.defaults), "ptx": module.text.split()}
    return launches, settings, capture.unrecorded, capture.broken


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return all_that_is_read(copy_of_example(tmp_path_factory.mktemp("clean") / "capture"))


@pytest.fixture
def root(tmp_path):
    return copy_of_example(tmp_path / "Zoë's [1] #2 日本" / "my capture")


@pytest.mark.parametrize("form", FORMS)
def test_every_text_file_in_another_form(root, clean, form):
    files = [save_again(file, form) for file in root.rglob("*.*") if file.suffix != ".bin"]
    assert {file.name for file in files} == {"manifest.txt", "run.log", "temporal_filter.ptx", *DOCUMENTS}
    assert all_that_is_read(root) == clean


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["k.ptx", "k.txt"])
def test_ptx_by_itself_in_another_form(tmp_path, form, name):
    (file := tmp_path / name).write_text(empty_module("k"))
    (module,) = rrlab.find_modules(save_again(file, form), "k")
    assert module.text.split() == empty_module("k").split()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: "C:\\Users\\Zoë\n".encode("cp1252") + log.replace(b"cuSurf", b"\xff\xfe\x80 cuSurf"),
        lambda log: log[: len(log) // 2] + log[len(log) // 2 :].decode().encode("utf-16-le"),
        lambda log: "Starting\r\n".encode("utf-16") + log,
        lambda log: bytes(4096) + log,
        lambda log: b"".join(b"0124:\x1b[32m" + line + b"\x1b[0m\n" for line in log.splitlines()),
    ],
    ids=["not UTF-8", "UTF-16 appended", "appended to UTF-16", "rotated", "coloured"],
)
def test_a_log_that_several_programs_wrote(root, clean, spoil):
    (root / "run/run.log").write_bytes(spoil((root / "run/run.log").read_bytes()))
    assert all_that_is_read(root) == clean


def test_stray_files(root, clean):
    for path in list(root.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
        if path.is_dir():
            for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
                (path / name).write_bytes(APPLE_DOUBLE)
        elif os.name == "posix":  # as WSL shows what Windows downloaded
            path.with_name(f"{path.name}:Zone.Identifier").write_text("[ZoneTransfer]\nZoneId=3\n")
    shutil.copytree(root / "ptx", root / "ptx/.ipynb_checkpoints")
    (root / "replay/__MACOSX/replay-000001-temporal_filter").mkdir(parents=True)
    assert all_that_is_read(root) == clean


def test_a_folder_with_only_stray_files_is_empty(tmp_path):
    (tmp_path / ".DS_Store").write_bytes(APPLE_DOUBLE)
    rrlab.Launch.from_arrays(None, "k", [np.int32(1)], 1, 1).save(tmp_path)
    assert rrlab.open_capture(tmp_path).launch().args == b"\1\0\0\0"


def test_a_read_only_capture_is_left_as_it_is(root, clean):
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = [path.stat().st_mtime_ns for path in paths]  # which shows a write even by a user whom modes do not stop
    try:
        assert all_that_is_read(root) == clean
        launch = rrlab.open_capture(root).launches[0]
        assert rrlab.compare(launch.recorded, rrlab.replay(launch)).identical
        assert [path.stat().st_mtime_ns for path in paths] == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_nuls_amid_a_manifest_do_not_hide_a_record(root):
    manifest = min(root.rglob("manifest.txt"))
    manifest.write_bytes(manifest.read_bytes().replace(b"pointer", b"\0\0\0\0ter"))
    assert "NUL bytes" in rrlab.open_capture(root).broken[0].reason
