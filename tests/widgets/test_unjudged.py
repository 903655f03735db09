"""Views of what could not be compared, and of files that change."""

import numpy as np
import pytest

import rrlab
from rrlab.errors import CaptureError
from rrlab.widgets.error_map import without_folders
from tests.support.kernels import launch_of

BODY = "st.global.u32 [%mine], %t; mad.wide.u32 %rd1, %t, 4, %in; st.global.u32 [%rd1], 9;"


@pytest.fixture
def launch():
    return launch_of(BODY, np.zeros(32, np.uint32))


@pytest.fixture
def port(launch, tmp_path):
    return rrlab.replay(launch).save(tmp_path / "my port")


def test_a_port_with_a_short_file_is_not_judged(launch, port):
    (port / "alloc-1.bin").write_bytes(b"12")
    sides = rrlab.explore(launch, "replay", port).sides
    assert sides._verdict.startswith("could not judge")
    assert "alloc-1.bin is too short" in sides._error


def test_a_short_recording_is_neither_identical_nor_different(launch, tmp_path):
    folder = launch.save(tmp_path / "my capture", recorded=rrlab.replay(launch))
    short = rrlab.open_capture(folder).launches[0].recording.buffers[1].path
    short.write_bytes(b"12")
    bench = rrlab.explore(rrlab.open_capture(folder))
    assert bench.sides._verdict.startswith("could not judge")
    assert bench.map._caveat.startswith("Could not judge")
    for saved in (repr(bench), bench.sides._picture(), rrlab.error_map(bench.diff).get_suptitle()):
        assert "could not judge" in saved
        assert short.name in saved
        assert tmp_path.name not in saved


@pytest.mark.parametrize("folder", ["/", "/home/a b/c.bin/", "C:\\Users\\a b\\", "\\\\server\\share\\"])
def test_a_saved_verdict_keeps_the_names_of_files(folder):
    text = "lacks alloc 1 ({0}alloc-1.bin is missing); lacks surface 8 ({0}surface-8.bin is missing)"
    assert without_folders(text.format(folder)) == text.format("")


def test_a_lost_recording_is_not_passed_over(launch, tmp_path):
    folder = launch.save(tmp_path / "capture", recorded=rrlab.replay(launch))
    for each in rrlab.open_capture(folder).launches[0].recording.buffers.values():
        each.path.unlink()
    sides = rrlab.explore(rrlab.open_capture(folder)).sides
    assert sides.expected == "recording"
    assert sides.diff is None or sides.diff.status == "could not judge"
    assert "missing" in sides._error + sides._verdict


def test_typing_a_folder_again_reads_what_the_port_has_written_since(launch, port):
    bench = rrlab.explore(launch, "replay", port)
    assert bench.diff.identical
    assert not bench.map._caveat
    (port / "alloc-1.bin").write_bytes(bytes([1] * 128))
    bench.sides.set_state({"_commands": [[1, "open", str(port)]]})
    assert bench.diff.status == "failed"


def test_a_file_that_changes_before_it_is_drawn_gives_a_message(launch, port, monkeypatch):
    def changed(*_):
        raise CaptureError("alloc-1.bin has changed since it was opened.")

    bench = rrlab.explore(launch, "replay", port)
    with monkeypatch.context() as patch:
        patch.setattr(bench.detail, "turn_to", changed)
        bench.sides.expected = "replay sm_90"
    assert (bench.map, list(bench._panes)) == (None, ["sides"])
    assert "has changed" in bench.sides._error
    bench.sides.expected = "replay"
    assert bench._panes["map"] == {"view": bench.map.model_id}


def test_an_input_that_changes_under_the_workbench_gives_a_message(tmp_path):
    launch = launch_of("ld.global.u32 %r1, [%in]; st.global.u32 [%mine], %r1;", [7])
    folder = launch.save(tmp_path / "capture", recorded=rrlab.replay(launch))
    bench = rrlab.explore(rrlab.open_capture(folder))
    (bench.launch.path / "alloc-0.bin").write_bytes(b"")
    bench.detail.output, bench.detail.element = "arg1", (3,)
    assert bench.explanation is None
    assert "alloc-0.bin" in bench._note
