import dataclasses

import pytest

import rrlab
from tests.support import captures
from tests.support.kernels import launch_of
from tests.support.recordings import capture_path


def settings(search):
    return {(trial.numerics, trial.fuse) for trial in search.matches}


@pytest.mark.parametrize(("dump", "fuse"), [("dump", False), ("dump-fused", True)])
def test_an_h100_recording_is_explained_by_chips_that_compute_alike(dump, fuse):
    search = rrlab.find_numerics(rrlab.open_capture(capture_path("window_fp8"), dump=dump).launches[0])
    assert settings(search) == {("sm_90", fuse), ("sm_100", fuse)}
    assert f'a tie: 2 settings give the recording: numerics="sm_90", fuse={fuse}; numerics="sm_100"' in repr(search)
    assert "no fp8 matrix instructions" in search._repr_html_()


def test_the_kernels_of_a_capture_settle_each_others_ties():
    capture = rrlab.open_capture(capture_path("mma_bf16_tf32_int8"))
    each = [settings(rrlab.find_numerics(launch)) for launch in capture.launches]
    together = settings(rrlab.find_numerics(capture))
    assert ("sm_90", False) in together == set.intersection(*each) < set.union(*each)
    with pytest.raises(rrlab.Error, match="belong to one launch"):
        rrlab.find_numerics(capture, blocks=[(0, 0)])


def test_a_capture_without_a_kernel_that_replays_says_why(tmp_path):
    launch = launch_of("st.global.u32 [%mine], 1;")
    capture = launch.save(tmp_path / "capture", rrlab.replay(launch))
    with pytest.raises(rrlab.Error, match=f"{launch.kernel} was left out"):
        rrlab.find_numerics(rrlab.open_capture(capture), ptx=capture_path("libm") / "ptx")


def test_a_large_grid_is_sampled_and_says_so():
    launch = dataclasses.replace(rrlab.example_capture().launches[0], grid=(80, 60, 1))
    search = rrlab.find_numerics(launch)
    assert ("sm_90", False) in settings(search)
    assert "8 of 4,800 blocks" in repr(search)


def test_a_result_that_no_arithmetic_explains():
    launch = launch_of("st.global.u32 [%mine], 1;")
    title = repr(rrlab.find_numerics(launch, rrlab.Result.from_arrays(launch))).splitlines()[0]
    assert "none matches the given result (arrays); all" in title
    assert "nearest" not in title


def test_another_result_is_not_called_the_recording():
    launch = launch_of("st.global.u32 [%mine], 1;")
    title = repr(rrlab.find_numerics(launch, rrlab.replay(launch))).splitlines()[0]
    assert "a tie: all" in title
    assert "recording" not in title


def test_a_recording_that_was_cut_short_matches_nothing(tmp_path):
    launch = launch_of("st.global.u32 [%mine], 1;")
    capture = launch.save(tmp_path / "capture", rrlab.replay(launch))
    (file := max(capture.glob("replay/*/gpu-output/*"))).write_bytes(b"\0")
    with pytest.raises(rrlab.Error, match=file.name):
        rrlab.find_numerics(rrlab.open_capture(capture).launch())


@pytest.mark.parametrize(("numerics", "basis"), [("ideal", "those of no chip"), ("sm_89", "published, not measured")])
def test_a_comparison_lists_what_its_profile_approximates(numerics, basis):
    launch = rrlab.example_capture().launches[0]
    notes = rrlab.compare(launch.recorded, rrlab.replay(launch, numerics=numerics, blocks=[(0, 0)])).notes
    assert any(basis in note and "mma.sync.aligned.m16n8k16" in note for note in notes)
    assert any("ex2.approx.f16x2, rcp.approx.ftz.f32" in note for note in notes)


def test_a_measured_profile_and_statements_that_did_not_run_are_not_listed():
    assert rrlab.replay(rrlab.example_capture().launches[0], blocks=[(0, 0)]).notes == ()
    assert rrlab.replay(launch_of("ret; ex2.approx.f32 %r1, %r1;"), numerics="ideal").notes == ()


@pytest.mark.parametrize("write", [captures.write_bridge, captures.write_hook])
def test_a_recording_says_what_it_was_made_on(write, tmp_path):
    call = captures.Call("k", {0: captures.Pointer(captures.Buffer(0x7F0000000000, 64))})
    launch = rrlab.open_capture(write(tmp_path / "d4r", [call])).launches[0]
    copy = rrlab.open_capture(launch.save(tmp_path / "copy")).launches[0]
    assert "device that made the recording is unknown" in repr(rrlab.compare(launch.recorded, launch.recorded))
    assert "Recorded on" not in repr(launch.recorded) + repr(copy.recorded)
    assert rrlab.example_capture().launches[0].recorded.notes == ("Recorded on an NVIDIA H100.",)
