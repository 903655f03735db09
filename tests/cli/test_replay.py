import pytest

import rrlab
from tests.support.fatbins import empty_module, library
from tests.support.kernels import launch_of
from tests.support.recordings import capture_path

CAPTURE = capture_path("transpose_tiles")


def outcomes(document):
    return [launch["outcome"] for launch in document["launches"]]


def test_a_saved_replay_equals_the_recording(run, tmp_path):
    assert "identical" in run("replay", CAPTURE, "--out", tmp_path / "out")
    run("compare", CAPTURE, tmp_path / "out")


def test_every_launch_is_replayed_into_a_folder_of_its_own(run, tmp_path):
    capture = capture_path("mma_f16")
    assert "2 launches: 2 identical" in run("replay", capture, "--numerics", "sm_90", "--out", tmp_path)
    assert {each.name for each in tmp_path.iterdir()} == {each.name for each in (capture / "replay").iterdir()}
    assert outcomes(run("replay", capture, "--kernel", "f16_f32", "--numerics", "ideal", "--json", status=1)) == [
        "different"
    ]


def test_some_blocks(run):
    assert "2 of 12 blocks" in run("replay", CAPTURE, "--block", "0,1", "--block", "2,1,1", "--threads", 1)


def test_choosing_a_module_of_a_library(run, tmp_path):
    text = (CAPTURE / "ptx" / "transpose_tiles.ptx").read_text()
    dll = tmp_path / "lib.dll"
    dll.write_bytes(library([text, text.replace("st.global", "// st.global")]))
    assert "lib.dll#2" in run("replay", CAPTURE, "--ptx", dll, status=1)
    run("replay", CAPTURE, "--ptx", f"{dll}#1")


def test_a_broken_launch_does_not_hide_the_others(run, half_broken):
    document = run("replay", half_broken, "--numerics", "sm_90", "--json", status=2)
    assert sorted(outcomes(document)) == ["error", "identical"]


def test_a_failed_replay_does_not_hide_the_others(run):
    capture = capture_path("mma_f16")
    ptx = capture / "ptx" / "gemm_f16_f16.ptx"
    document = run("replay", capture, "--numerics", "sm_90", "--ptx", ptx, "--json", status=2)
    assert sorted(outcomes(document)) == ["error", "identical"]


def test_without_a_recording(run, tmp_path):
    capture = launch_of("st.global.u32 [%mine], 1;").save(tmp_path / "capture")
    assert "Nothing was compared" in run("replay", capture)
    document = run("replay", capture, "--json")
    assert (document["status"], outcomes(document)) == ("could not judge", ["not compared"])
    assert "Could not judge" in run("scan", capture, status=2)


@pytest.mark.parametrize("command", ["replay", "scan"])
def test_with_everything_ignored(command, run, tmp_path):
    launch = launch_of("st.global.u32 [%mine], 1;")
    capture = launch.save(tmp_path / "capture", rrlab.replay(launch))
    assert run(command, capture, "--json")["status"] == "passed"
    ignored = [f"--ignore=alloc{key}" for key in launch.allocations]
    assert run(command, capture, *ignored, "--json", status=2)["status"] == "could not judge"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--block", "1;2"), "X,Y"),
        (("--block", "9,9"), "9, 9"),
        (("--numerics", "sm90"), "sm_90"),
        (("--frame", 2), "no frame 2"),
        (("--max-steps", 5), "transpose_tiles.ptx:"),
        (("--out", CAPTURE / "dump"), "never changes"),
        (("--map", CAPTURE / "dump" / "map.png"), "never changes"),
    ],
)
def test_unusable_options(run, options, message):
    assert message in run("replay", CAPTURE, *options, status=2)


def test_ptx_of_another_kernel(run, tmp_path):
    (tmp_path / "other.ptx").write_text(empty_module("other"))
    assert "has no kernel transpose_tiles" in run("replay", CAPTURE, "--ptx", tmp_path, status=2)
