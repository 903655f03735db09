import numpy as np
import pytest
from matplotlib.figure import Figure

import rrlab
from rrlab.cli.options import expected_result
from tests.support.captures import write_bridge
from tests.support.chains import chain
from tests.support.recordings import capture_path

CAPTURE = capture_path("window_f16")


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The recording as a port would write it, and the same with one binary16 value one step off."""
    root = tmp_path_factory.mktemp("outputs")
    recorded = rrlab.open_capture(CAPTURE).launch().recorded
    changed = np.array(recorded.buffers[1])
    changed[1000] ^= 1
    return recorded.save(root / "right"), recorded.replace(buffers={1: changed}).save(root / "wrong")


def test_verdicts_and_statuses(run, outputs):
    right, wrong = outputs
    assert "identical" in run("compare", CAPTURE, right)
    assert run("compare", CAPTURE, wrong, "--json", status=1)["comparison"]["figures"]["differing"] == 1
    assert "identical" in run("compare", CAPTURE, wrong, wrong)


@pytest.mark.parametrize(
    "option", [("--steps", 1), ("--atol", 0.1), ("--rtol", 0.01), ("--ignore", "alloc1:1000-1002")]
)
def test_what_makes_a_difference_pass(run, outputs, option):
    run("compare", CAPTURE, outputs[1], *option)


def test_the_map_is_a_png(run, outputs, tmp_path):
    run("compare", CAPTURE, outputs[1], "--map", tmp_path / "map.png", status=1)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert "absent" in run("compare", CAPTURE, outputs[1], "--map", tmp_path / "absent" / "map.png", status=2)


def test_unusable_input(run, outputs, tmp_path):
    assert "alloc-0.bin" in run("compare", CAPTURE, tmp_path, status=2)
    assert "--frame" in run("compare", capture_path("temporal_filter"), tmp_path, status=2)
    assert "at most two" in run("compare", CAPTURE, *outputs, tmp_path, status=2)


def test_two_captures(run, tmp_path):
    off, same = write_bridge(tmp_path / "off", chain(1)), write_bridge(tmp_path / "same", chain(2))
    on = write_bridge(tmp_path / "on", chain(3, faults={("mid", 2): 70}))
    assert "identical: 6 launches" in run("compare", off, same)
    assert "frame 2 of mid is the first" in run("compare", off, on, "--map", tmp_path / "map.png", status=1)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert run("compare", off, on, "--json", status=1)["captures"]["first"]["kernel"] == "mid"
    run("compare", off, on, "--kernel", "mid")
    last = run("compare", off, on, "--kernel", "end", "--frame", 2, "--json", status=1)["launch"]
    assert (last["outcome"], last["inputs"]["figures"]["differing"]) == ("inputs differ", 1)
    assert "never changes" in run("compare", off, on, "--map", on / "map.png", status=2)
    assert "not a folder" in run("compare", off, tmp_path / "misspelt", status=2)
    assert "--ignore" in run("compare", off, on, "--ignore", "alloc0", status=2)
    assert "nothing was compared" in run("compare", off, CAPTURE, status=2)


def test_a_damaged_recording_cannot_be_judged(run, outputs, tmp_path):
    capture = rrlab.open_capture(CAPTURE).launch().save(tmp_path / "capture")
    next(capture.glob("*/*/gpu-output/alloc-1.bin")).write_bytes(b"cut")
    assert "alloc-1.bin is too short" in run("compare", capture, outputs[0], "--map", tmp_path / "map.png", status=2)
    assert run("compare", capture, outputs[0], "--json", status=2)["comparison"]["status"] == "could not judge"
    assert "could not judge" in run("compare", CAPTURE, capture, status=2)
    assert "alloc-1.bin is too short" in run("info", capture)
    assert "only inputs" in run("compare", CAPTURE, outputs[1], "--ignore", "alloc1", status=2)
    everything = [f"--ignore=alloc{key}" for key in rrlab.open_capture(CAPTURE).launch().allocations]
    assert "nothing was" in run("compare", CAPTURE, outputs[1], *everything, "--map", tmp_path / "map.png", status=2)


def test_a_lost_recording_is_not_replaced_by_a_replay(tmp_path):
    capture = rrlab.open_capture(CAPTURE).launch().save(tmp_path / "capture")
    for file in capture.glob("*/*/gpu-output/*"):
        file.unlink()
    with pytest.raises(rrlab.Error, match=r"alloc-1\.bin is missing"):
        expected_result(rrlab.open_capture(capture).launch(), None)


def test_a_map_replaces_only_a_map(run, outputs, tmp_path):
    source, titled, foreign, earlier = (tmp_path / name for name in ("k.cu", "titled.png", "foreign.png", "old.png"))
    source.write_text("__global__ void k() {}")
    Figure().savefig(titled, metadata={"Title": "Mine"})
    Figure().savefig(foreign, metadata={"Software": "A camera"})
    for file in (source, titled, foreign):
        before = file.read_bytes()
        text = run("compare", CAPTURE, outputs[1], "--map", file, status=2)
        assert "left as it is" in text
        assert "differs" not in text
        assert file.read_bytes() == before
    Figure().savefig(earlier)
    for _ in range(2):
        run("compare", CAPTURE, outputs[1], "--map", earlier, status=1)
        assert b"rrlab error map" in earlier.read_bytes()
