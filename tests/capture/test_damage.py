"""Captures as full disks, crashes and long paths leave them."""

import dataclasses

import numpy as np
import pytest

from rrlab.api.opening import open_capture
from rrlab.errors import CaptureError
from rrlab.model.contents import InFile
from rrlab.model.launch import explain_address
from tests.support.captures import fnv1a, write_bridge

FOLDER = "replay/replay-000001-demo_layer"
STEM = "launch-001-demo_layer-arg"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("launch 3 2 1 32 1 2 128", "launch 3 2 1", "manifest.txt:2: Expected `launch GX"),
        ("launch 3 2 1", "launch 0 2 1", "grid must be"),
        ("launch 3 2 1 32 1 2 128\n", "", "no `launch` line"),
        ("args 64", "args 72", "has 64 bytes, and should have 72"),
        ("args 64", "kernel other", "second `kernel`"),
        ("alloc 1 ", "alloc ../../x ", "Expected `alloc ID"),
        ("alloc 1 ", "alloc 0 ", "second, different alloc 0"),
        ("0x7f3a10200000 1024", "0x7f3a10200000 -1", "Expected `alloc ID"),
        ("0x7f3a10200000", "0x7f3a10000100", "overlap"),
        ("pointer 16 0 2048", "pointer 16 0 204", "args.bin holds 0x7f3a10000800"),
        ("pointer 16 0 2048", "pointer 16 0 9999", "which has 4096"),
        ("texture 48", "texture 60", "outside args.bin"),
        ("texture 48", "image-bind 3 48 tex", "no `image` line"),
        ("texture 48", "image 0 tex 0x1 0x1 0x0 5 7 1 0x01 4 194 20 141 0", "make 140"),
    ],
)
def test_a_bad_manifest_breaks_only_its_launch(tmp_path, layer, old, new, message):
    edit(write_bridge(tmp_path, [layer, layer]) / FOLDER / "manifest.txt", old, new)
    capture = open_capture(tmp_path)
    assert message in capture.broken[0].reason
    assert [launch.path.name for launch in capture.launches] == ["replay-000002-demo_layer"]


def test_a_broken_launch_keeps_its_frame(tmp_path, layer):
    write_bridge(tmp_path, [layer] * 3)
    (tmp_path / FOLDER / "manifest.txt").unlink()
    (tmp_path / "replay/replay-000003-demo_layer/manifest.txt").write_text("")
    capture = open_capture(tmp_path)
    assert capture.launch(frame=2).path.name == "replay-000002-demo_layer"
    assert len(capture.broken) == 2
    assert "manifest.txt is missing" in repr(capture)
    with pytest.raises(CaptureError, match="Frame 1 of demo_layer is broken"):
        capture.launch()
    with pytest.raises(CaptureError, match=r"manifest\.txt is missing"):
        open_capture(tmp_path / FOLDER)


def test_what_is_not_a_capture(tmp_path):
    (tmp_path / "file").touch()
    for name, message in [("absent", "does not exist"), ("file", "is a file"), ("", "holds no launch")]:
        with pytest.raises(CaptureError, match=message):
            open_capture(tmp_path / name)


def test_missing_and_short_allocations_fail_when_read(tmp_path, layer):
    write_bridge(tmp_path, [layer])
    (tmp_path / FOLDER / "alloc-0.bin").unlink()
    (tmp_path / FOLDER / "alloc-1.bin").write_bytes(b"abc")
    launch = open_capture(tmp_path).launch()
    with pytest.raises(CaptureError, match=r"alloc-0\.bin is missing"):
        launch.allocations[0].read()
    with pytest.raises(CaptureError, match="has 3 bytes, and should have 1,024"):
        launch.allocations[1].private_copy()
    assert "alloc-0.bin is missing" in explain_address(launch, 0x7F3A10000010)
    assert "too short" in repr(launch)


def test_addresses_that_the_recorder_lost_are_explained(tmp_path, layer):
    unlisted = dataclasses.replace(layer, args={**layer.args, 32: (0x7F3B00000000).to_bytes(8, "little")})
    edit(write_bridge(tmp_path, [unlisted]) / FOLDER / "manifest.txt", "alloc 0 0x7f3a10000000 4096\n", "")
    launch = open_capture(tmp_path).launch()
    assert list(launch.pointers) == [40]
    assert "alloc 0 at 0x7f3a10000000, which the recorder failed" in explain_address(launch, 0x7F3A10000004)
    assert "offset 32" in explain_address(launch, 0x7F3B00000040)
    assert [explain_address(launch, address) for address in (0, 0x7F3A10200000, 0x7F3A10200400)] == [None] * 3


def test_buffers_are_matched_by_base_and_not_by_offset(tmp_path, layer):
    path = next((write_bridge(tmp_path, [layer]) / "dump").glob("*arg040*"))
    path.rename(path.with_name(path.name.replace("arg040", "arg1000")))
    assert open_capture(tmp_path).launch().recorded.buffers[1].view(np.float32)[9] == 9


def test_the_dump_of_another_kernel_with_the_same_number_is_not_used(tmp_path, layer):
    for path in list((write_bridge(tmp_path, [layer]) / "dump").iterdir()):
        path.rename(path.with_name(path.name.replace("demo_layer", "other")))
    assert not open_capture(tmp_path).launch().has_recording


def test_a_short_dump_file_is_left_out_with_a_note(tmp_path, layer):
    next((write_bridge(tmp_path, [layer]) / "dump").glob("*arg040*")).write_bytes(b"abc")
    recorded = open_capture(tmp_path).launch().recorded
    assert list(recorded.buffers) == [0]
    assert recorded.notes[-1].startswith("Alloc 1 is left out")
    with pytest.raises(CaptureError, match="too short"):
        recorded.buffers[1]


def test_without_settings_the_device_is_unknown(tmp_path, layer):
    recorded = open_capture(write_bridge(tmp_path, [layer])).launch().recorded
    assert recorded.notes == ("The device that made the recording is unknown: no rrlab.json names it.",)


def test_a_kernel_that_faulted_has_no_recording(tmp_path, layer):
    edit(write_bridge(tmp_path, [layer], dump=False) / "run/run.log", "synchronize result=0", "synchronize result=700")
    (tmp_path / "dump").mkdir()
    with pytest.raises(CaptureError, match="CUDA error 700"):
        _ = open_capture(tmp_path).launch().recorded


@pytest.mark.parametrize("kept", ["048-texture-3x2x4-fmt16.bi", "048-texture-3x2x4-fmt1", "048-te", "048"])
def test_the_log_restores_truncated_names(tmp_path, layer, kept):
    launch = open_capture(write_bridge(tmp_path, [layer], name_limit=len(STEM + kept))).launch()
    assert launch.images[48].read().dtype == np.float16
    assert launch.recorded.buffers[1].view(np.float32)[9] == 9
    assert launch.recorded.surfaces[56][1, 4, 0] == 9
    assert all("truncated" in note for note in launch.recorded.notes[:-1])


def test_without_the_log_a_truncated_name_serves_only_a_buffer(tmp_path, layer):
    write_bridge(tmp_path, [layer], statistics=False, name_limit=len(STEM + "048-texture-3x2x4-fmt1"))
    launch = open_capture(tmp_path).launch()
    assert launch.recorded.buffers[1].view(np.float32)[9] == 9
    assert launch.images[48].shape is None
    assert any("fmt1 is truncated" in note and "not used" in note for note in launch.recorded.notes[:-1])


def test_of_names_that_collide_the_last_is_left_and_its_hash_is_checked(tmp_path, layer):
    recorded = open_capture(write_bridge(tmp_path, [layer], name_limit=len(STEM))).launch().recorded
    assert not recorded.buffers
    assert recorded.surfaces[56][1, 4, 0] == 9
    (tmp_path / "dump" / STEM).write_bytes(bytes(40))
    with pytest.raises(CaptureError, match="hash"):
        open_capture(tmp_path).launch().recorded.surfaces[56]


def test_names_that_collide_are_not_used_without_the_log(tmp_path, layer):
    launch = open_capture(write_bridge(tmp_path, [layer], statistics=False, name_limit=len(STEM))).launch()
    with pytest.raises(CaptureError, match="259 characters"):
        _ = launch.recorded


def test_a_kernel_name_that_may_be_cut_is_noted(tmp_path, layer):
    edit(write_bridge(tmp_path, [layer]) / FOLDER / "manifest.txt", "demo_layer", "k" * 127)
    assert "127 characters" in open_capture(tmp_path).launch().notes[0]


def test_checksum_of_the_documented_example(tmp_path):
    (tmp_path / "file").write_bytes(b"\x00\x3c")
    assert InFile(tmp_path / "file", 2, 0x9A691F00C548CD5F).read().tolist() == [0x00, 0x3C]


@pytest.mark.parametrize("size", [0, 1, 300, 65536, 140001])
def test_checksum_equals_the_byte_loop(tmp_path, size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    data.tofile(tmp_path / "file")
    assert np.array_equal(InFile(tmp_path / "file", size, fnv1a(data.tobytes())).read(), data)
