"""Nothing in a capture makes rrlab wait, read outside it, write over one, or control a terminal."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.capture.layout import TRUSTED_FOLDERS
from rrlab.files import atomic_folder
from tests.fuzz.reader_targets import DOCUMENTS, use_capture
from tests.support.captures import write_bridge, write_hook
from tests.support.fatbins import empty_module

posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links, pipes, and any byte in a name")

LAUNCH = "replay/replay-000001-demo_layer"
PARTS = [
    *("replay", LAUNCH, f"{LAUNCH}/manifest.txt", f"{LAUNCH}/args.bin", f"{LAUNCH}/alloc-0.bin"),
    *("dump", "dump/*arg040*", "ptx", "ptx/k.ptx", "run", "run/run.log", *DOCUMENTS),
]
CODES = "\x1b]0;title\x07\x9b2J\u202e"


@pytest.fixture
def root(tmp_path, layer, monkeypatch):
    monkeypatch.delenv(TRUSTED_FOLDERS, raising=False)
    root = write_bridge(tmp_path / "capture", [layer])
    (root / "ptx").mkdir()
    (root / "ptx/k.ptx").write_text(empty_module("demo_layer"))
    for name, fields in DOCUMENTS.items():
        (root / name).write_text(json.dumps({"version": 1, **fields}))
    return root


def link_away(part, folder):
    folder.mkdir(exist_ok=True)
    part.symlink_to(part.rename(folder / part.name))
    return folder / part.name


@posix
@pytest.mark.parametrize("part", PARTS)
def test_a_link_out_is_followed_only_to_a_trusted_folder(root, tmp_path, monkeypatch, part):
    link_away(next(root.glob(part)), tmp_path / "disk")
    monkeypatch.setenv(TRUSTED_FOLDERS, str(tmp_path / "dis"))
    with pytest.raises(rrlab.Error, match=f"leads out of the capture.*set {TRUSTED_FOLDERS}"):
        rrlab.open_capture(root)
    monkeypatch.setenv(TRUSTED_FOLDERS, os.pathsep.join(["", str(tmp_path / "other"), str(tmp_path / "disk")]))
    use_capture(root)


@posix
@pytest.mark.parametrize("part", ["image-0.bin", "gpu-output", "gpu-output/alloc-1.bin", "ptx/k.ptx", "rrlab.json"])
def test_a_link_out_of_one_launch_breaks_only_that(root, tmp_path, layer, part):
    folder = write_hook(tmp_path / "hook", [layer, layer], images=True) / "replay-000001-demo_layer"
    shutil.copytree(root / "ptx", folder / "ptx")
    shutil.copy(root / "rrlab.json", folder)
    link_away(folder / part, tmp_path / "disk")
    capture = rrlab.open_capture(folder.parent)
    assert [(each.path, "leads out" in each.reason) for each in capture.broken] == [(folder, True)]
    assert len(capture.launches) == 1


@posix
@pytest.mark.parametrize(
    ("keyword", "part"), [("dump", "dump"), ("ptx", "ptx"), ("log", "run/run.log"), ("regions", "regions.json")]
)
def test_a_linked_part_is_used_once_the_user_names_it(root, tmp_path, keyword, part):
    link_away(root / part, tmp_path / "disk")
    with pytest.raises(rrlab.Error, match=f"name it with {keyword}="):
        rrlab.open_capture(root)
    launch = rrlab.open_capture(root, **{keyword: root / part}).launch()
    assert launch.recorded.view("c")[1, 0] == 1
    assert launch.images[48].sampler.filter == "linear"


@posix
def test_a_named_dump_does_not_vouch_for_the_links_in_it(root, tmp_path):
    link_away(next(root.glob("dump/*arg040*")), tmp_path / "disk")
    with pytest.raises(rrlab.Error, match="leads out"):
        rrlab.open_capture(root, dump="dump")


@posix
def test_a_folder_called_replay_does_not_make_its_parent_part_of_the_capture(root):
    link_away(root / LAUNCH / "alloc-0.bin", root / "private")
    use_capture(root)
    with pytest.raises(rrlab.Error, match="leads out"):
        rrlab.open_capture(root / "replay")


@posix
def test_links_to_a_capture_and_beside_its_parts_are_no_concern(root, tmp_path):
    (tmp_path / "latest").symlink_to(root)
    (root / "results").symlink_to(tmp_path.parent)
    (root / "replay/loop").symlink_to("loop")
    for path in ("latest", "latest/replay", f"latest/{LAUNCH}"):
        use_capture(tmp_path / path)


@posix
@pytest.mark.parametrize("part", [part for part in PARTS if "." in part or "*" in part])
@pytest.mark.parametrize("make", [getattr(os, "mkfifo", None), os.mkdir], ids=["pipe", "folder"])
def test_what_is_not_a_file_is_not_opened(root, part, make):
    (path := next(root.glob(part))).unlink()
    make(path)

    def read():
        launch = rrlab.open_capture(root).launch()
        use_capture(root)
        return launch.recorded.buffers[1], rrlab.find_modules(launch.defaults.ptx), launch.images[48].sampler

    if part == "run/run.log":
        assert read()[2] is None
    else:
        with pytest.raises(rrlab.Error, match=r"is not a file|holds no PTX"):
            read()


@pytest.mark.parametrize("kernel", ["../../escaped", "/escaped", "C:\\escaped", "$(touch${IFS}escaped)"])
def test_a_kernel_name_is_never_a_path(tmp_path, kernel):
    launch = rrlab.Launch.from_arrays(empty_module("k"), kernel, [np.zeros(4, np.uint8)], 1, 1)
    assert rrlab.open_capture(launch.save(tmp_path / "a/b/capture")).launch().kernel == kernel
    assert [file for file in tmp_path.rglob("*") if file.is_file() and "a/b/capture/" not in file.as_posix()] == []
    assert not list(tmp_path.rglob("escaped*"))


def shown_as_text(text):
    return "\\x1b]0;title\\x07" in text and not {*"\x1b\x07\x9b\u202e"} & {*text}


def test_control_codes_in_notes_are_shown_as_text(root):
    note = f"{CODES}\ud800\nIDENTICAL"
    (root / "rrlab.json").write_text(json.dumps({"version": 1, "device": note, "notes": [note]}))
    unrecorded = [{"kernel": CODES, "launches": 1, "reason": note}]
    (root / "recording.json").write_text(
        json.dumps({"version": 1, **DOCUMENTS["recording.json"], "unrecorded": unrecorded})
    )
    capture = rrlab.open_capture(root)
    launch = capture.launch()
    for text in (repr(capture), capture._repr_html_(), repr(launch), launch.notes[0], repr(launch.recorded)):
        assert shown_as_text(text.encode().decode())
        assert "\nIDENTICAL" not in text


@pytest.mark.parametrize(
    ("part", "old"), [(f"{LAUNCH}/manifest.txt", "demo_layer"), ("regions.json", '"a'), ("regions.json", '"y')]
)
def test_control_codes_in_names_are_refused(root, part, old):
    codes = json.dumps(CODES)[1:-1] if part.endswith("json") else CODES
    (root / part).write_text((root / part).read_text().replace(old, old + codes, 1), "utf-8")
    with pytest.raises(rrlab.Error, match=r"printable|different names") as caught:
        use_capture(root)
    assert str(caught.value).replace("\n", "").isprintable()


@posix
def test_control_codes_in_the_names_of_files_are_shown_as_text(root):
    folder = (root / LAUNCH).rename(root / (LAUNCH + CODES))
    (root / "ptx/k.ptx").rename(root / f"ptx/{CODES}.ptx")
    (folder / "alloc-0.bin").unlink()
    launch = rrlab.open_capture(root).launch()
    with pytest.raises(rrlab.Error) as caught:
        launch.allocations[0].read()
    assert all(map(shown_as_text, (repr(launch), repr(rrlab.find_modules(root / "ptx")), str(caught.value))))


@pytest.mark.parametrize("part", ["", "replay/new", LAUNCH, "dump", "DUMP", "ptx/k.ptx", "run/run.log", *DOCUMENTS])
def test_nothing_is_saved_over_the_parts_of_another_capture(root, part):
    result = rrlab.Result.from_arrays(rrlab.Launch.from_arrays(None, "k", [np.zeros(4, np.uint8)], 1, 1))
    with pytest.raises(rrlab.Error, match="part of a capture"):
        result.save(root / part)
    assert result.save(root / "results").is_dir()


@posix
def test_nor_through_a_link(root, tmp_path):
    result = rrlab.Result.from_arrays(rrlab.Launch.from_arrays(None, "k", [np.zeros(4, np.uint8)], 1, 1))
    link_away(root / "dump", tmp_path / "disk")
    (tmp_path / "out").symlink_to(root / "replay")
    for folder in (root / "dump/new", tmp_path / "out/new"):
        with pytest.raises(rrlab.Error, match="part of a capture"):
            result.save(folder)


def test_the_results_of_several_launches_are_not_taken_for_a_capture(root, tmp_path):
    for _ in range(2):
        saved = rrlab.open_capture(root).launch().recorded.save(tmp_path / "work" / LAUNCH)
    assert (saved / "alloc-0.bin").is_file()


@pytest.mark.parametrize("stop", range(5))
def test_an_interrupted_save_leaves_the_old_files(tmp_path, monkeypatch, stop):
    old, rename, renamed = {"a": "old", "b": "old"}, Path.rename, []
    for name, text in old.items():
        (tmp_path / name).write_text(text)

    def interrupted(source, target):
        renamed.append(rename(source, target))
        assert len({file.read_text() for file in tmp_path.glob("?")}) <= 1, "A kill here would leave a mixture."
        if len(renamed) == stop + 1:
            raise KeyboardInterrupt

    def save():
        with atomic_folder(tmp_path) as staging:
            for name in "abc":
                (staging / name).write_text("new")

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == old


def test_a_folder_in_the_way_of_a_file_is_kept(root, tmp_path):
    (precious := tmp_path / "out/alloc-1.bin/precious").mkdir(parents=True)
    with pytest.raises(rrlab.Error, match="in the way"):
        rrlab.open_capture(root).launch().recorded.save(tmp_path / "out")
    assert list((tmp_path / "out").rglob("*")) == [precious.parent, precious]
