"""The recorder, on a stand-in for the driver. What a kernel does to memory is worked out with NumPy."""

import errno
from unittest.mock import Mock

import numpy as np
import pytest

import rrlab
from rrlab.devices.recorder.folder import Folder, new_folder
from tests.support.fake_gpu import ILLEGAL_ADDRESS, INVALID_VALUE, FakeGpu

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
ADD = f"""{HEAD}.entry add(.param .u64 data) {{
    .reg .b64 p, o; .reg .b32 v;
    ld.param.u64 p, [data]; mov.u32 v, %tid.x; mul.wide.u32 o, v, 4; add.u64 p, p, o;
    ld.global.u32 v, [p]; add.u32 v, v, 1; st.global.u32 [p], v;
}}"""


def launch_add(gpu, kernel, base, step=1, **options):
    def effect():
        gpu.memory[base].view(np.uint32)[:32] += step

    gpu.launch(kernel, [np.uint64(base)], 32, **{"effect": effect, **options})


def adding(folder, size=32, **options):
    gpu = FakeGpu(folder, **options)
    return gpu, gpu.load(ADD.encode(), "add", [8]), gpu.allocate(np.arange(size, dtype=np.uint32))


def assert_replays(launch):
    assert not rrlab.compare(launch.recorded, rrlab.Result.from_arrays(launch)).identical
    assert rrlab.compare(launch.recorded, rrlab.replay(launch)).identical


def test_a_recording_needs_no_options_and_stores_equal_files_once(tmp_path):
    gpu, kernel, base = adding(tmp_path / "a capture")
    launch_add(gpu, kernel, base)
    launch_add(gpu, kernel, base)
    first, second = rrlab.open_capture(gpu.folder).launches
    assert (first.defaults.numerics, first.defaults.fuse) == ("sm_90", True)
    assert first.recorded.notes == ("Recorded on Stand-in, with a driver for CUDA 12.4.",)
    assert_replays(second)
    assert (first.path / "gpu-output/alloc-0.bin").samefile(second.path / "alloc-0.bin")


def test_two_builds_with_one_name_each_keep_their_ptx(tmp_path):
    gpu, kernel, base = adding(tmp_path)
    other = gpu.load(ADD.replace("v, v, 1", "v, v, 5").encode(), "add", [8])
    launch_add(gpu, other, base, step=5)
    launch_add(gpu, kernel, base)
    for launch in rrlab.open_capture(tmp_path).launches:
        assert_replays(launch)
        assert_replays(rrlab.open_capture(launch.path).launches[0])
    given = rrlab.open_capture(tmp_path, ptx=ADD, numerics="ideal", fuse=False).launches[0]
    assert (given.defaults.ptx, given.defaults.numerics, given.defaults.fuse) == (ADD, "ideal", False)


def test_the_filter_the_skip_and_the_limit(tmp_path):
    gpu, kernel, base = adding(tmp_path, kernel="ad", skip=1, limit=2)
    other = gpu.load(ADD.replace("add(", "sum(").encode(), "sum", [8])
    for each in (other, kernel, kernel, other, kernel, kernel):
        launch_add(gpu, each, base)
    launches = rrlab.open_capture(tmp_path).launches
    assert [(each.path.name, int(each.view(0, "u32")[0])) for each in launches] == [
        ("replay-000002-add", 2),
        ("replay-000003-add", 4),
    ]


def test_variables_and_stored_addresses_are_followed(tmp_path):
    ptx = f"""{HEAD}.global .u32 total = 1; .const .u32 step; .global .u32 unused;
    .entry k(.param .u64 table) {{
        .reg .b64 p; .reg .b32 a, b;
        ld.param.u64 p, [table]; ld.global.u64 p, [p]; ld.global.u32 a, [p];
        ld.const.u32 b, [step]; mul.lo.u32 a, a, b; ld.global.u32 b, [total]; add.u32 a, a, b; st.global.u32 [total], a;
    }}"""
    gpu, total = FakeGpu(tmp_path / "capture"), np.uint32([100])
    gpu.variables = {
        "total": gpu.allocate(total),
        "step": gpu.allocate(np.uint32([3])),
        "unused": gpu.allocate(np.uint32([0])),
    }
    table = gpu.allocate(np.uint64([gpu.allocate(np.uint32([0, 7])) + 4]))
    gpu.launch(gpu.load(ptx.encode(), "k", [8]), [np.uint64(table)], 1, lambda: total.fill(121))
    launch = rrlab.open_capture(gpu.folder).launches[0]
    assert [each.variable for each in launch.allocations.values()] == ["total", "step", None, None]
    assert_replays(launch)
    assert_replays(rrlab.open_capture(launch.save(tmp_path / "copy")).launches[0])
    with pytest.raises(rrlab.Error, match="total has 8 bytes, but the capture holds 4"):
        rrlab.replay(launch, ptx.replace(".u32 total", ".u64 total"))


def test_a_number_that_equals_a_handle_is_not_taken_for_one(tmp_path):
    ptx = f"""{HEAD}.entry k(.param .u64 count, .param .u64 image, .param .u64 out) {{
        .reg .b64 t, p; .reg .f32 v<4>;
        ld.param.u64 t, [image]; ld.param.u64 p, [out];
        tex.2d.v4.f32.f32 {{v0, v1, v2, v3}}, [t, {{9.5, 0.5}}]; st.global.f32 [p], v0;
    }}"""
    gpu, out = FakeGpu(tmp_path), np.float32([0])
    gpu.add_texture(1, np.float32([[1, 2], [4, 5]]), border=(3, 0, 0, 0))
    gpu.launch(gpu.load(ptx.encode(), "k", [8] * 3), np.uint64([1, 1, gpu.allocate(out)]), 1, lambda: out.fill(3))
    launch = rrlab.open_capture(tmp_path).launches[0]
    assert {offset: each.sampler.address for offset, each in launch.images.items()} == {8: ("border", "clamp")}
    assert_replays(launch)


def test_what_cannot_be_recorded_is_listed_with_the_reason(tmp_path):
    gpu, kernel, base = adding(tmp_path, max_bytes=1 << 16)
    without_ptx = gpu.load(ADD.replace("sm_90", "sm_120").encode(), "add", [8])
    launch_add(gpu, without_ptx, base)
    launch_add(gpu, without_ptx, base)
    launch_add(gpu, kernel, gpu.allocate(np.zeros(1 << 16, np.uint32)))
    launch_add(gpu, kernel, base, status=INVALID_VALUE)
    gpu.report("cuStreamBeginCapture")
    launch_add(gpu, kernel, base)
    gpu.report("cuStreamEndCapture")
    gpu.report("cuGraphLaunch", bytes(16))
    with pytest.raises(rrlab.Error, match="Not recorded: 2 launches of add"):
        rrlab.open_capture(tmp_path)
    launch_add(gpu, kernel, base)
    capture = rrlab.open_capture(tmp_path)
    assert (len(capture.launches), capture.broken) == (1, ())
    expected = [(2, "no PTX"), (1, "size limit"), (1, "failed with ERROR_1"), (1, "before the recording")]
    for each, (launches, words) in zip(capture.unrecorded, expected, strict=True):
        assert (each.launches, words in each.reason, words in repr(capture)) == (launches, True, True)


def test_a_launch_is_on_disk_before_it_runs_and_stays_when_it_faults(tmp_path):
    gpu, kernel, base = adding(tmp_path)
    during = []

    def fault():
        during.extend(rrlab.open_capture(tmp_path).launches)
        gpu.fault = ILLEGAL_ADDRESS

    launch_add(gpu, kernel, base, effect=fault)
    for launch in (*during, *rrlab.open_capture(tmp_path).launches):
        assert rrlab.replay(launch).view(0, "u32").to_numpy().tolist() == list(range(1, 33))
        with pytest.raises(rrlab.Error, match="faulted, or the program was stopped"):
            _ = launch.recorded
    assert len(during) == 1


def test_a_recording_needs_an_empty_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rrlab.Error, match="not empty"):
        FakeGpu(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_the_folder_of_an_attempt_that_recorded_nothing_can_be_used_again(tmp_path):
    assert "launched no kernel" in Folder(new_folder(tmp_path)).close().lines()[0]
    gpu, kernel, base = adding(tmp_path)
    launch_add(gpu, kernel, base)
    assert len(rrlab.open_capture(tmp_path).launches) == 1


def test_a_full_disk_does_not_stop_the_program(tmp_path, monkeypatch):
    gpu, kernel, base = adding(tmp_path)
    launch_add(gpu, kernel, base)
    with monkeypatch.context() as patch:
        patch.setattr(
            "rrlab.devices.recorder.folder.write_array", Mock(side_effect=OSError(errno.ENOSPC, "No space left"))
        )
        launch_add(gpu, kernel, gpu.allocate(np.ones(32, np.uint32)))
    capture = rrlab.open_capture(tmp_path)
    assert (len(capture.launches), capture.broken) == (1, ())
    assert "No space left" in capture.unrecorded[0].reason
