"""Each recorder's layout opens, and launches are found by name and frame."""

import codecs
import dataclasses
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rrlab.api.opening import open_capture
from rrlab.errors import CaptureError, Error
from tests.support.captures import Buffer, Call, Pointer, write_bridge, write_hook

FOLDER = "replay/replay-000001-demo_layer"


def tagged(kernel, tag, number=None):
    return Call(kernel, {0: Pointer(Buffer(0x7F0000000000, 1, bytes([tag]), bytes([tag + 100])))}, number=number)


def tag_of(launch):
    return launch.allocations[0].read()[0]


def check_layer(launch):
    assert (launch.kernel, launch.grid, launch.block, launch.shared) == ("demo_layer", (3, 2, 1), (32, 1, 2), 128)
    assert launch.pointers == {8: (0, 0), 16: (0, 2048), 40: (1, 0)}
    assert [(each.base, each.size) for each in launch.allocations.values()] == [
        (0x7F3A10000000, 4096),
        (0x7F3A10200000, 1024),
    ]
    assert launch.allocations[1].read().tobytes() == b"\xcd" * 1024
    assert launch.recorded.buffers[1].view(np.float32).tolist() == list(range(256))
    assert launch.recorded.surfaces[56].tolist() == np.arange(10).reshape(2, 5, 1).tolist()
    assert launch.images[48].read().tolist() == np.arange(24).reshape(2, 3, 4).tolist()


@pytest.mark.parametrize("part", ["", "replay", FOLDER])
def test_bridge_opens_from_any_level(tmp_path, layer, part):
    launch = open_capture(write_bridge(tmp_path, [layer]) / part).launch()
    check_layer(launch)
    assert launch.args == layer.packed()
    assert launch.images[48].sampler.filter == "linear"


def test_image_hook_binding_wins_over_the_pointer_at_its_offset(tmp_path, layer):
    launch = open_capture(write_hook(tmp_path, [layer], images=True)).launch()
    check_layer(launch)
    assert (launch.images[56].read() == 7).all()
    assert launch.images[48].sampler is None


def test_plain_hook_can_only_hint_at_handles(tmp_path, layer):
    launch = open_capture(write_hook(tmp_path, [layer])).launch()
    assert not launch.images
    assert launch.recorded.buffers[1].view(np.float32)[5] == 5
    assert [note.split(":")[0] for note in launch.notes] == [
        "Argument 48 may be a texture handle",
        "Argument 56 may be a surface handle",
    ]


def test_fixture_has_any_name_bare_hex_and_no_args_line(tmp_path):
    (tmp_path / "args.bin").write_bytes((0x1000000004).to_bytes(8, "little") + (0x2000000000).to_bytes(8, "little"))
    (tmp_path / "manifest.txt").write_bytes(
        b"kernel k\r\nlaunch 1 1 1 32 1 1 0\r\nalloc 0 0000001000000000 8\r\nalloc 1 0000002000000000 0\r\n"
        b"\r\nfuture 1 2\r\npointer 8 1 0\r\npointer\t0  0 4\r\n"
    )
    (tmp_path / "alloc-0.bin").write_bytes(b"abcdefgh")
    (tmp_path / "alloc-1.bin").touch()
    launch = open_capture(tmp_path).launch()
    assert launch.allocations[0].base == 0x1000000000
    assert launch.pointers == {0: (0, 4), 8: (1, 0)}
    assert launch.allocations[1].private_copy().size == 0
    assert not launch.has_recording
    with pytest.raises(CaptureError, match="D4R_CUDA_LAUNCH_DUMP_DIR"):
        _ = launch.recorded


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_windows_text_accents_and_stray_files(tmp_path, layer, mark, encoding):
    root = write_bridge(tmp_path / "ma capture é", [layer])
    for path in (root / FOLDER / "manifest.txt", root / "run/run.log"):
        path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode(encoding))
    for folder in ("", "replay", "dump", FOLDER):
        (root / folder / ".DS_Store").write_bytes(b"\0")
    (root / "replay/notes").mkdir()
    capture = open_capture(root)
    check_layer(capture.launch())
    assert capture.launch().images[48].sampler.filter == "linear"
    assert not capture.broken


def test_launches_sort_numerically_and_join_the_dump_by_number(tmp_path):
    numbers = [101, 1000, 999999, 1000000]
    write_bridge(tmp_path, [tagged("k", tag, number) for tag, number in enumerate([7, *numbers])])
    shutil.rmtree(tmp_path / "replay/replay-000007-k")
    next((tmp_path / "dump").glob("launch-1000-*")).unlink()
    launches = open_capture(tmp_path).launches
    assert [tag_of(launch) for launch in launches] == [1, 2, 3, 4]
    assert [launch.recorded.buffers[0][0] for launch in launches if launch.has_recording] == [101, 103, 104]
    assert [tag_of(launch) for launch in launches[-2:]] == [3, 4]


def test_hook_numbers_each_kernel_apart(tmp_path):
    capture = open_capture(write_hook(tmp_path, [tagged("b", 0), tagged("a", 1), tagged("b", 2)]))
    assert [tag_of(capture.launch(*key)) for key in [("b", 1), ("a", 1), ("b", 2)]] == [0, 1, 2]
    assert "order across kernels is unknown" in repr(capture)


def test_choosing_a_kernel(tmp_path):
    kernels = ["dec0_4x4_folded", "dec0_4x4", "enc0_kernel", "enc0_kernel"]
    capture = open_capture(write_bridge(tmp_path, [tagged(kernel, tag) for tag, kernel in enumerate(kernels)]))
    assert tag_of(capture.launch("dec0_4x4")) == 1
    assert tag_of(capture.launch("folded")) == 0
    assert capture.launch("enc", frame=2) is capture.launches[3]
    for name, frame, message in [
        ("dec0", 1, "dec0_4x4_folded, dec0_4x4"),
        (None, 1, "several kernels"),
        ("enc0_kernal", 1, "Did you mean enc0_kernel"),
        ("enc", 0, "count from 1"),
        ("enc", 3, "has 2 launches"),
        (0, 1, "by name"),
    ]:
        with pytest.raises(Error, match=message):
            capture.launch(name, frame)


def test_defaults_come_from_arguments_then_from_the_capture(tmp_path, layer, monkeypatch):
    root = write_bridge(tmp_path / "capture", [layer])
    assert dataclasses.astuple(open_capture(root).launch().defaults)[:3] == (None, None, None)
    (root / "ptx").mkdir()
    (root / "rrlab.json").write_text('{"version": 1, "numerics": "sm_90", "fuse": true}')
    assert dataclasses.astuple(open_capture(root / FOLDER).launch().defaults)[:3] == (root / "ptx", "sm_90", True)
    (tmp_path / "a.dll").touch()
    monkeypatch.chdir(tmp_path)
    launch = open_capture("capture", ptx="a.dll", numerics="ideal", fuse=False).launch()
    assert dataclasses.astuple(launch.defaults)[:3] == (tmp_path / "a.dll", "ideal", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ptx": "absent.dll"}, "absent.dll"),
        ({"numerics": "sm90"}, "Did you mean sm_90"),
        ({"fuse": "no"}, "True, False or None"),
        ({"log": "absent.log"}, "not a file"),
        ({"dump": "absent"}, "not a folder"),
    ],
)
def test_bad_options_are_refused(tmp_path, layer, options, message):
    with pytest.raises(Error, match=message):
        open_capture(write_bridge(tmp_path, [layer]), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "version 2"),
        ("[]", "JSON object"),
        ("{", "not valid JSON"),
        ('{"version": 1, "numeric": "ideal"}', "Did you mean numerics"),
        ('{"version": 1, "fuse": "no"}', "true or false"),
    ],
)
def test_bad_settings_are_refused(tmp_path, layer, text, message):
    (write_bridge(tmp_path, [layer]) / "rrlab.json").write_text(text)
    with pytest.raises(CaptureError, match=message):
        open_capture(tmp_path)


def test_dump_and_log_can_be_named(tmp_path, layer):
    root = write_bridge(tmp_path / "capture", [layer])
    (root / "dump").rename(root / "dump-fused")
    (root / "run/run.log").rename(tmp_path / "trace.txt")
    launch = open_capture(root, dump="dump-fused", log=tmp_path / "trace.txt").launch()
    check_layer(launch)
    assert launch.images[48].sampler.filter == "linear"


def test_a_large_allocation_is_read_on_demand_and_its_file_never_changes(tmp_path):
    size = 64 << 20
    write_bridge(tmp_path, [Call("k", {0: Pointer(Buffer(0x7F0000000000, size, {size - 1: b"\x05"}))})])
    launch = open_capture(tmp_path).launch()
    copy = launch.allocations[0].private_copy()
    assert (type(copy), copy[-1]) == (np.ndarray, 5)
    copy[-1] = 9
    assert launch.allocations[0].read()[-1] == 5
    assert not launch.allocations[0].read().flags.writeable
    assert len(pickle.dumps((launch, launch.recorded))) < 4000


def test_launches_and_recordings_survive_pickling(tmp_path, layer):
    recorded = pickle.loads(pickle.dumps(open_capture(write_bridge(tmp_path, [layer])).launch().recorded))
    check_layer(recorded.launch)
    assert recorded.surfaces[56][1, 4, 0] == 9


def test_opening_and_printing_read_no_bulk_data_and_import_nothing_slow(tmp_path, layer):
    script = """
import sys
from rrlab import open_capture
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append((str(args[0]), args[1])))
capture = open_capture(sys.argv[1])
for each in (capture, capture.launch(), capture.launch().recorded):
    repr(each), each._repr_html_()
inside = [(path, mode) for path, mode in opened if path.startswith(sys.argv[1])]
assert {mode for _, mode in inside} == {"r"}, inside
assert all(path.endswith(("manifest.txt", "args.bin", "run.log")) for path, _ in inside), inside
assert not {"xarray", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, write_bridge(tmp_path, [layer])], check=True)
