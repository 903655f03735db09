"""Cases, with the test in the runner's place."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.capture.dispatch import read_manifest
from tests.support.captures import Array, Call, Surface, Texture, texture_created, write_bridge
from tests.support.stages import INPUT, OUTPUT, PTX, SURFACE, TOTALS, WEIGHTS, command, write_capture


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "capture")


@pytest.fixture
def case(capture, tmp_path):
    """A case of the first frame, with the outputs of a correct shader: each pointer has its own copy."""
    launch = rrlab.open_capture(capture).launch()
    folder = rrlab.make_case(launch, tmp_path / "my case").folder
    after = launch.recorded
    copies = {INPUT: launch.allocations[0].read(), OUTPUT: after.buffers[0], TOTALS: after.buffers[1]}
    for offset, data in (copies | {WEIGHTS: after.buffers[2], SURFACE: after.surfaces[SURFACE]}).items():
        data.tofile(folder / f"out-{offset}.bin")
    return folder


def flip(file, position, bits=1):
    data = np.fromfile(file, np.uint8)
    data[position] ^= bits
    data.tofile(file)


def test_every_pointer_starts_from_the_state_before_the_launch(capture, tmp_path):
    assert "frame 2 counting from 1: replay-000002-demo" in command("case", "make", capture, "demo", 2, tmp_path / "c")
    buffers = read_manifest(tmp_path / "c" / "manifest").buffers
    assert [(each.offset, each.delta) for each in buffers] == [(INPUT, 64), (OUTPUT, 512), (TOTALS, 8), (WEIGHTS, 16)]
    assert buffers[2].file.read_bytes() == (capture / "replay" / "replay-000002-demo" / "alloc-1.bin").read_bytes()
    assert not list((tmp_path / "c").rglob("*.ptx"))


def test_ping_pong_surfaces_are_followed_by_handle_and_filters_come_from_the_log(tmp_path):
    def call(frame):
        texture = Texture(0x1000, Array(2, 1, 1, 1, bytes(2)))
        surface = Surface(0x2000 + frame % 2, Array(2, 1, 1, 1, bytes([frame, frame])))
        return Call("swap", {0: texture, 8: surface}, log_before=[texture_created(0x1000, filtering=1)])

    capture = rrlab.open_capture(write_bridge(tmp_path / "capture", [call(frame) for frame in (1, 2, 3)]))
    third = read_manifest(rrlab.make_case(capture.launch(frame=3), tmp_path / "case").manifest)
    assert third.surfaces[0].init.read_bytes() == bytes([1, 1])
    assert third.textures[0].filter == "linear"
    assert read_manifest(rrlab.make_case(capture.launch(frame=2), tmp_path / "case").manifest).surfaces[0].init is None


def test_correct_outputs(case):
    printed = command("case", "cmp", case)
    assert "replay-000001-demo" in printed
    assert f"Surface {SURFACE} starts as zeros" in printed
    assert printed.splitlines()[-1] == "BYTE-IDENTICAL"


@pytest.mark.parametrize("offset", [INPUT, OUTPUT, TOTALS, WEIGHTS, SURFACE])
def test_one_bit_in_any_output_is_a_difference(case, offset):
    flip(case / f"out-{offset}.bin", 100)
    assert command("case", "cmp", case, status=1).splitlines()[-1] == "DIFFERENT"


def test_a_difference_is_placed_in_its_block_while_the_ptx_is_there(case, capture, tmp_path):
    flip(case / f"out-{OUTPUT}.bin", 512 + 4 * 37)
    assert rrlab.compare_case(case).worst_blocks() == [(0, 1, 0)]
    assert rrlab.compare_case(case, ignore="alloc0:660-664").identical
    shutil.rmtree(capture)
    command("case", "cmp", case, "--map", tmp_path / "map.png", status=1)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_copies_that_contradict_each_other(case):
    shutil.copy(case / f"out-{OUTPUT}.bin", case / f"out-{INPUT}.bin")
    assert rrlab.compare_case(case).identical
    flip(case / f"out-{INPUT}.bin", 515, 0x80)
    flip(case / f"out-{OUTPUT}.bin", 515, 0x40)
    assert "two values to byte 0x203" in command("case", "cmp", case, status=2)


def test_a_short_output_or_a_lost_reference_gives_no_verdict(case):
    (reference,) = case.glob("launch/replay/*/gpu-output/alloc-1.bin")
    reference.write_bytes(bytes(8))
    assert rrlab.compare_case(case).status == "could not judge"
    reference.unlink()
    assert "alloc-1.bin is missing" in command("case", "cmp", case, status=2)
    (case / f"out-{SURFACE}.bin").write_bytes(bytes(8))
    assert "too short" in command("case", "cmp", case, status=2)


def test_a_case_with_everything_ignored_gives_no_verdict(case):
    ignored = [f"--ignore={each}" for each in ("alloc0", "alloc1", "alloc2", f"{SURFACE}:0")]
    assert command("case", "cmp", case, *ignored, "--json", status=2)["status"] == "could not judge"


def test_a_case_knows_its_frame_and_capture(capture, case, tmp_path):
    command("case", "make", capture, "demo", 2, second := tmp_path / "second")
    for file in case.glob("out-*.bin"):
        shutil.copy(file, second)
    diff = rrlab.compare_case(second)
    assert "replay-000002-demo, frame 2 of capture" in repr(diff)
    assert "replay-000001" not in rrlab.report(diff, tmp_path / "report.html").read_text("utf-8")
    (second / "case.json").write_text(
        '{"version": 1, "source": "replay-000002-demo", "expected": "recording", "ptx": null}'  # as first released
    )
    assert "(replay-000002-demo)" in repr(rrlab.compare_case(second))


@pytest.mark.parametrize("renames", [0, 3, 5])
def test_a_killed_make_does_not_block_the_next(capture, case, renames):
    script = f"""
import itertools, os, pathlib, sys, rrlab
rename, count = pathlib.Path.rename, itertools.count()
pathlib.Path.rename = lambda *paths: os._exit(9) if next(count) == {renames + 1} else rename(*paths)
rrlab.make_case(rrlab.open_capture(sys.argv[1]).launch(), sys.argv[2])
"""
    assert subprocess.run([sys.executable, "-c", script, capture, case], check=False).returncode == 9
    command("case", "cmp", case, status=2)
    command("case", "make", capture, "demo", 1, case)


def test_two_files_that_are_only_named_like_those_of_kcase_py_are_kept(capture, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    for name in ("manifest", "expect"):
        (folder / name).write_text("mine")
    assert "is in the way" in command("case", "make", capture, "demo", 1, folder, status=2)
    assert (folder / "expect").read_text() == "mine"


def test_old_outputs_never_pass_for_new_ones(case, capture, tmp_path):
    assert "writes to" in command("case", "cmp", shutil.copytree(case, tmp_path / "copy"), status=2)
    (case / "notes.txt").write_text("mine")
    command("case", "make", capture, "demo", 1, case)
    assert "is missing. Run the case first" in command("case", "cmp", case, status=2)
    assert (case / "notes.txt").read_text() == "mine"


def test_outputs_that_were_compared_before_are_called_old(case):
    assert "OLD OUTPUTS" not in command("case", "cmp", case)
    assert "OLD OUTPUTS: nothing has written any output" in command("case", "cmp", case)
    for offset in (INPUT, OUTPUT, TOTALS, WEIGHTS):  # a runner that dies before its last file
        os.utime(case / f"out-{offset}.bin", (1000, 1000))
    for _ in range(2):
        assert f"nothing has written out-{SURFACE}.bin since" in command("case", "cmp", case, status=2)
    for file in case.glob("out-*.bin"):
        os.utime(file, (2000, 2000))
    assert "OLD OUTPUTS" not in command("case", "cmp", case)
    (case / "compared.json").write_text("mine")
    command("case", "cmp", case)
    assert (case / "compared.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new"), [(f"out-{SURFACE}.bin", "picture.bin"), (f"bufout {TOTALS} ", f"# bufout {TOTALS} ")]
)
def test_an_output_that_the_manifest_no_longer_writes_gives_no_verdict(case, old, new):
    (case / "manifest").write_text((case / "manifest").read_text().replace(old, new))
    assert "could only be an old output" in command("case", "cmp", case, status=2)


def test_memory_that_no_argument_points_to_is_named_and_must_be_recorded(capture, tmp_path):
    root = rrlab.open_capture(capture).launch().save(tmp_path / "recording")
    (folder,) = (root / "replay").iterdir()
    with (folder / "manifest.txt").open("a") as manifest:
        manifest.write("alloc 3 0x7f0000300000 4\nvariable 3 calls\n")
    (folder / "alloc-3.bin").write_bytes(bytes(4))
    arguments = "case", "make", root, "demo", 1, tmp_path / "case"
    assert "lacks alloc 3" in command(*arguments, status=2)
    (folder / "gpu-output" / "alloc-3.bin").write_bytes(bytes(4))
    assert "Alloc 3 is the module's variable calls. A manifest cannot" in command(*arguments)


@pytest.mark.parametrize("name", ["launch/mine.txt", "case.json", "manifest", "out-8.bin"])
def test_making_a_case_destroys_nothing_else(capture, tmp_path, name):
    (file := tmp_path / "case" / name).parent.mkdir(parents=True)
    file.write_text("{}")
    command("case", "make", capture, "demo", 1, tmp_path / "case", status=2)
    assert file.read_text() == "{}"
    assert "never changes one" in command("case", "make", capture, "demo", 1, capture / "case", status=2)


def test_a_recording_with_a_gap_needs_a_replay(capture, tmp_path):
    next((capture / "dump").glob("launch-001-*arg008*")).unlink()
    arguments = "case", "make", capture, "demo", 1, tmp_path / "case"
    assert "lacks alloc 0" in command(*arguments, status=2)
    assert not (tmp_path / "case").exists()
    assert command(*arguments, "--against", "replay", "--json")["manifest"] == str(tmp_path / "case" / "manifest")


@pytest.mark.parametrize(
    ("code", "channels", "bits", "expected", "actual", "error"),
    [
        (194, 4, 8, np.uint8([128, 0, 0, 0]), np.uint8([255, 0, 0, 0]), 127 / 255),
        (1, 1, 8, np.uint8([128]), np.uint8([255]), None),
        (199, 2, 9, np.int8([-127, 0]), np.int8([127, 0]), 2),
        (80, 4, 10, np.uint32([1 << 30]), np.uint32([2 << 30]), 1 / 3),
        (16, 1, 16, np.float16([-0.0]), np.float16([0]), 0),
        (16, 1, 16, np.uint16([0x7E00]), np.uint16([0x7C01]), None),  # two NaNs
        (32, 1, 32, np.uint32([0x7FC00001]), np.uint32([0x7F800001]), None),
    ],
)
@pytest.mark.parametrize("made_by_kcase", [False, True])
def test_each_format_is_compared_as_what_it_is(tmp_path, code, channels, bits, expected, actual, error, made_by_kcase):
    call = Call("fill", {8: Surface(0x2000, Array(1, 1, channels, code, expected))})
    case = rrlab.make_case(rrlab.open_capture(write_bridge(tmp_path / "capture", [call])).launch(), tmp_path / "case")
    offset, reference, *code = (case.folder / "expect").read_text().split()
    assert (offset, Path(reference).read_bytes(), code) == ("8", expected.tobytes(), [str(channels), str(bits)])
    if made_by_kcase:
        (case.folder / "case.json").unlink()
    expected.tofile(case.folder / "out-8.bin")
    assert rrlab.compare_case(case.folder).identical
    actual.tofile(case.folder / "out-8.bin")
    figures = rrlab.compare_case(case.folder).figures
    assert (figures["elements"], figures["differing"]) == (channels, 1)
    assert error is None or figures["max_abs"] == pytest.approx(error)


def test_a_case_as_kcase_py_writes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("case").mkdir()
    Path("case/manifest").write_text("param args.bin\ngrid 1 1\nbuf 0 b.bin 0\nsurf 8 2 1 1 16 - case/out-8.bin\n")
    Path("case/expect").write_text("\n")
    assert "nothing to compare" in command("case", "cmp", "case", status=2)
    Path("case/expect").write_bytes(b"8 dumped.bin 1 16\r\n")
    for name in ("dumped.bin", "case/out-8.bin"):
        np.float16([1, 2]).tofile(name)
    assert "The buffers are not compared" in command("case", "cmp", "case")
    assert "could only be an old output" in command("case", "cmp", shutil.copytree("case", "copy"), status=2)
    np.float16([1, 2.5]).tofile("case/out-8.bin")
    assert command("case", "cmp", "case", status=1).splitlines()[-2:] == [
        "surface 8: 2 values, 1 differ (50.0000%), max |diff| 0.5, mean |ref| 1.5",
        "DIFFERENT",
    ]
    os.utime("case/out-8.bin", (1000, 1000))
    assert "older than its case" in command("case", "cmp", "case", status=2)
    Path("case/expect").write_text("8 dumped.bin 1 32\n")
    assert "disagree on surface 8" in command("case", "cmp", "case", status=2)
    Path("case/expect").write_text("8 dumped.bin\n")
    assert "expect:1" in command("case", "cmp", "case", status=2)


def test_a_format_without_a_code_is_refused(tmp_path):
    call = Call("fill", {8: Surface(0x2000, Array(1, 1, 1, 195, bytes(2)))})
    arguments = "case", "make", write_bridge(tmp_path / "capture", [call]), "fill"
    assert "format 195" in command(*arguments, 1, tmp_path / "case", status=2)
    assert "frames count from 1" in command(*arguments, 0, tmp_path / "case", status=2)


def test_the_case_of_a_port_is_that_of_its_original(capture, tmp_path):
    launch = rrlab.open_capture(capture).launch()
    small, whole = (rrlab.open_port(launch, PTX.replace("demo", "ported"), grid=grid) for grid in (1, None))
    assert read_manifest(rrlab.make_case(small, tmp_path / "a").manifest).grid == (2, 2)
    saved = rrlab.open_capture(rrlab.make_case(whole, tmp_path / "b", expected=rrlab.replay(whole)).folder / "launch")
    assert saved.launch().kernel == "demo"
    assert rrlab.compare(launch.recorded, saved.launch().recorded).identical
