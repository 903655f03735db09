"""What cannot be judged is neither a pass nor a difference."""

import os
import shutil

import numpy as np
import pytest

import rrlab
from rrlab import Region, Result, compare
from tests.support.captures import Array, Buffer, Call, Pointer, Surface, Texture, write_bridge, write_hook
from tests.support.results import computed, make_launch, recording, shares

ZEROS, ONES, TWOS = (np.full(16, value, np.uint8) for value in range(3))
DAMAGE = {
    "too short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "too long": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    "missing": lambda path: path.unlink(),
}


@pytest.fixture
def capture(tmp_path):
    """Alloc 0 is an input, and the launch fills allocs 1 and 2."""
    launch = make_launch(ZEROS, ZEROS, ZEROS)
    return launch.save(tmp_path / "capture", recording(launch, ZEROS, ONES, TWOS))


def recorded_file(capture, key):
    return next(capture.glob(f"*/*/gpu-output/alloc-{key}.bin"))


def launch_in(capture, **options):
    return rrlab.open_capture(capture, **options).launch()


def replay_of(launch, second=ONES):
    return computed(launch, ZEROS, second, TWOS, wrote={1: shares(16, 1), 2: shares(16, 1)})


def assert_unjudged(diff, *causes):
    assert (diff.status, diff.passed, diff.identical) == ("could not judge", False, False)
    assert diff.summary()["status"] == "could not judge"
    assert diff.verdict.startswith("could not judge: ")
    for cause in causes:
        assert cause in diff.verdict


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_lost_output_of_the_recording(capture, fault):
    DAMAGE[fault](recorded_file(capture, 2))
    launch = launch_in(capture)
    lost = launch.recorded
    idle_port = recording(launch, ZEROS, ONES, ZEROS)
    for other in (replay_of(launch), recording(launch, ZEROS, ONES, TWOS), lost):
        assert_unjudged(compare(lost, other), f"alloc-2.bin is {fault}")
        assert_unjudged(compare(other, lost), f"alloc-2.bin is {fault}")
    assert_unjudged(compare(lost, idle_port), "alloc-2.bin")
    assert_unjudged(compare(lost.replace(buffers={1: ONES}), idle_port), "alloc-2.bin")
    assert_unjudged(compare(lost, {"alloc 2": TWOS}), "alloc-2.bin")
    assert_unjudged(compare(lost, replay_of(launch), ignore="alloc2:0-15"), "alloc-2.bin")

    assert compare(lost, replay_of(launch), ignore="alloc2").identical
    assert compare(lost, {"alloc 1": ONES}).identical
    wrong = compare(lost, replay_of(launch, second=TWOS))
    assert wrong.status == "failed"
    assert wrong.verdict.startswith("different: 16 bytes")
    assert "alloc-2.bin" in wrong.verdict


def test_a_recording_may_leave_out_what_is_known_to_be_an_input(capture):
    recorded_file(capture, 0).unlink()
    launch = launch_in(capture)
    port = recording(launch, ZEROS, ONES, TWOS)
    assert compare(launch.recorded, replay_of(launch)).identical
    assert compare(launch.recorded, port, owners=replay_of(launch)).identical
    assert_unjudged(compare(launch.recorded, port), "alloc-0.bin is missing")

    recorded_file(capture, 1).with_name("alloc-0.bin").write_bytes(b"cut")
    assert_unjudged(compare(launch_in(capture).recorded, replay_of(launch)), "alloc-0.bin is too short")


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_loaded_port_keeps_its_bytes(capture, tmp_path, fault):
    launch = launch_in(capture)
    folder = recording(launch, ZEROS, ONES, ONES).save(tmp_path / "port")
    port = rrlab.load_result(launch, folder)
    DAMAGE[fault](folder / "alloc-2.bin")
    assert compare(launch.recorded, port).figures["differing"] == 16


def test_a_recording_that_changes_after_it_was_opened(capture):
    launch = launch_in(capture)
    earlier = launch.recorded
    recorded_file(capture, 2).write_bytes(ONES.tobytes())
    for recorded in (earlier, launch.recorded):
        assert_unjudged(compare(recorded, replay_of(launch)), "alloc-2.bin has changed")


def test_a_gap_is_not_hidden_by_a_tolerance():
    values = np.ones(4, np.float32)
    launch = make_launch(values * 0, ZEROS, regions=[Region("out", 0, "f32", 4)])
    diff = compare(recording(launch, values, ONES), recording(launch, values * 2, None), atol=2)
    assert_unjudged(diff, "the actual side lacks alloc 1")
    assert diff.tolerance_needed == {}


def test_inputs_alone_prove_nothing():
    launch = make_launch(ONES, ZEROS)
    after = np.concatenate([TWOS[:8], ZEROS[:8]])
    run, port = computed(launch, ONES, after, wrote={1: shares(8, 1)}), recording(launch, ONES, after)
    for diff in (
        compare(run, port, ignore="alloc1"),
        compare(run, port, ignore="alloc1:0-8"),
        compare(port, port, ignore="alloc1:0-8"),
        compare(run, {"alloc 0": ONES}),
        compare(Result.from_arrays(launch), Result.from_arrays(launch)),
    ):
        assert_unjudged(diff, "only inputs")
    assert compare(run, port, ignore="alloc1:0-7").identical
    assert compare(run, port).outputs["alloc 0"].identical
    assert compare(run, {"alloc 0": TWOS}).status == "failed"


def test_a_list_of_writes_shows_what_unchanged_memory_cannot():
    launch = make_launch(ONES)
    assert compare(computed(launch, ONES, wrote={0: shares(16, 1)}), recording(launch, ONES)).identical
    idle = compare(computed(launch, ONES, wrote={}), recording(launch, ONES))
    assert idle.identical
    assert idle.notes == ("The kernel writes no memory in this launch.",)


def call(kernel="k", after=b"bbbb"):
    return Call(kernel, {0: Pointer(Buffer(1 << 40, 4, b"aaaa", after))})


def test_a_lost_recording_differs_from_none(capture, tmp_path):
    for key in range(3):
        recorded_file(capture, key).unlink()
    launch = launch_in(capture)
    assert (launch.has_recording, launch.expects_recording) == (False, True)
    assert "alloc-1.bin is missing" in repr(launch)
    assert not launch_in(make_launch(ZEROS).save(tmp_path / "bare")).expects_recording
    assert not launch.replace(grid=2).expects_recording


@pytest.mark.parametrize(
    ("second", "keeps_log", "is_lost"), [("k", False, True), ("other", True, True), ("other", False, False)]
)
def test_a_dump_without_a_launch_has_lost_it_unless_a_filter_explains_that(tmp_path, second, keeps_log, is_lost):
    root = write_bridge(tmp_path, [call(), call(second)])
    for file in root.glob("dump/launch-002-*"):
        file.unlink()
    if not keeps_log:
        shutil.rmtree(root / "run")
    assert rrlab.open_capture(root).launches[1].expects_recording == is_lost
    assert rrlab.open_capture(root, dump="dump").launches[1].expects_recording


@pytest.mark.parametrize("write", [write_bridge, write_hook])
@pytest.mark.parametrize("fault", DAMAGE)
def test_each_lost_file_of_a_second_capture(tmp_path, write, fault):
    texture = Array(2, 2, 1, 32, np.float32([1, 2, 3, 4]))
    surface = Array(2, 2, 1, 32, np.zeros(4, np.float32), np.float32([5, 6, 7, 8]))
    calls = [Call("k", {**call().args, 8: Surface(1 << 41, surface)}), call()]
    if fault != "missing":  # recorders leave out textures that they cannot read
        calls[0].args[16] = Texture(1 << 42, texture)
    options = {"images": True} if write is write_hook else {}
    whole = rrlab.open_capture(write(tmp_path / "whole", calls, **options))
    assert compare(whole, whole).identical
    # The hook's other allocations are the objects behind handles, which nothing reads.
    patterns = "dump/*", "**/alloc-0.bin", "**/gpu-output/image-0.bin"
    files = [file for pattern in patterns for file in whole.path.glob(pattern)]
    assert len(files) >= 4
    for number, file in enumerate(files):
        root = shutil.copytree(whole.path, tmp_path / str(number))
        DAMAGE[fault](root / file.relative_to(whole.path))
        other = rrlab.open_capture(root)
        assert_unjudged(compare(whole, other))
        assert_unjudged(compare(other, whole))
        assert {compare(*pair).status for pair in zip(whole.launches, other.launches, strict=True)} == {
            "passed",
            "could not judge",
        }


def test_a_launch_that_differs_fails_two_captures_despite_a_gap(tmp_path):
    expected = rrlab.open_capture(write_bridge(tmp_path / "a", [call(), call()]))
    diff = compare(expected, rrlab.open_capture(write_bridge(tmp_path / "b", [call(after=b"cccc")])))
    assert diff.status == "failed"
    assert "1 launch not compared, namely frame 2 of k" in diff.verdict


def test_a_launch_that_changes_nothing_passes_only_among_others(tmp_path):
    mixed = rrlab.open_capture(write_bridge(tmp_path / "mixed", [call(after=b"aaaa"), call()]))
    diff = compare(mixed, mixed)
    assert diff.verdict == "identical: 1 launch, and 1 more that changed no memory"
    assert_unjudged(diff.launches[0], "Neither side changed")
    idle = rrlab.open_capture(write_bridge(tmp_path / "idle", [call(after=b"aaaa")]))
    assert_unjudged(compare(idle, idle), "Neither side changed")
