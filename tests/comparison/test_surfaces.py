"""Surfaces: their formats, ignored channels, and unknown start states."""

import dataclasses

import numpy as np
import pytest

import rrlab
from rrlab import compare
from tests.support.captures import Array, Call, Surface, write_bridge, write_hook
from tests.support.results import computed, recording, shares


def bridge_launch(folder, after, code, channels=None):
    array = Array(after.shape[1], after.shape[0], channels or after.shape[2], code, np.zeros_like(after), after)
    return rrlab.open_capture(write_bridge(folder, [Call("paint", {56: Surface(5, array)}, grid=(2, 1, 1))])).launches[
        0
    ]


def port(launch, texels):
    return recording(launch, surfaces={56: texels})


@pytest.mark.parametrize(
    ("code", "dtype", "old", "new", "error", "steps"),
    [
        (1, np.uint8, 128, 255, 127, 127),
        (194, np.uint8, 128, 255, 127 / 255, 127),
        (8, np.int8, -1, 1, 2, 2),
        (200, np.int8, -128, 127, 2, 255),
        (197, np.uint16, 0, 0x7FFF, 0x7FFF / 0xFFFF, 0x7FFF),
        (16, np.float16, 1, 1.5, 0.5, 512),
        (32, np.float32, 1, 2, 1, 1 << 23),
    ],
)
def test_a_surface_is_compared_as_its_format(tmp_path, code, dtype, old, new, error, steps):
    texels = np.full((2, 2, 4), old, dtype)
    launch = bridge_launch(tmp_path, texels, code)
    texels[1, 0, 2] = new
    diff = compare(launch.recorded, port(launch, texels))
    (found,) = diff.differences()
    assert (diff.figures["elements"], found.index, found.steps) == (16, (1, 0, 2), steps)
    assert found.error == pytest.approx(error)


def test_a_packed_texel_has_four_channels(tmp_path):
    texels = np.zeros((1, 2, 1), np.uint32)
    launch = bridge_launch(tmp_path, texels, 80, channels=4)
    texels[0, 1] = 1 << 30 | 5 << 10
    run = computed(launch, wrote={}, surfaces={56: texels}, painted={56: ([0, 4], [4, 8], [0, 1])})
    found = [(each.index, each.actual, each.block) for each in compare(launch.recorded, run).differences()]
    assert found == [((0, 1, 3), 1 / 3, (1, 0, 0)), ((0, 1, 1), 5 / 1023, (1, 0, 0))]
    assert compare(launch.recorded, run, ignore=["56:1", "56:3"]).identical


@pytest.mark.parametrize("ignore", ["56:3", (56, 3), [(56, 3)]])
def test_an_ignored_channel_is_left_out_and_named(tmp_path, ignore):
    texels = np.ones((3, 5, 4), np.float16)
    launch = bridge_launch(tmp_path, texels, 16)
    texels[..., 3] = np.nan
    diff = compare(launch.recorded, port(launch, texels), ignore=ignore)
    assert (diff.verdict, diff.figures["nonfinite_actual"]) == ("identical: 90 bytes", 0)
    assert "Channel 3 of surface 56 is ignored." in diff.notes
    texels[2, 4, 2] = 0
    assert not compare(launch.recorded, port(launch, texels), ignore=ignore).identical
    with pytest.raises(rrlab.Error, match="has channels 0 to 3"):
        compare(launch.recorded, launch.recorded, ignore="56:4")


def test_old_texels_are_left_out_only_when_the_start_is_unknown(tmp_path):
    after, replayed = np.full((2, 3, 1), 9, np.float32), np.zeros((2, 3, 1), np.float32)
    after[0] = replayed[0] = 1

    def against_replay(launch):
        return compare(
            launch.recorded, computed(launch, wrote={}, surfaces={56: replayed}, painted={56: shares(12, 1)})
        )

    unknown = against_replay(bridge_launch(tmp_path / "bridge", after, 32))
    assert unknown.verdict == "identical: 12 bytes"
    assert "left out: 3 texels" in unknown.notes[0]

    call = Call("paint", {56: Surface(0x7000, Array(3, 2, 1, 32, np.zeros_like(after), after))})
    known = against_replay(rrlab.open_capture(write_hook(tmp_path / "hook", [call], images=True)).launches[0])
    assert known.figures["missing"] == 3


def test_texels_that_a_port_fails_to_write_are_not_left_out(tmp_path):
    after = np.ones((2, 3, 1), np.float32)
    launch, half = bridge_launch(tmp_path, after, 32), after.copy()
    half[1] = 0
    ported = dataclasses.replace(launch, original=launch)
    run = computed(ported, wrote={}, surfaces={56: half}, painted={56: shares(12, 1)})
    original = computed(launch, wrote={}, surfaces={56: after}, painted={56: shares(12, 2)})
    for owners in (None, original):
        assert compare(launch.recorded, run, owners=owners).figures["differing"] == 3


def test_a_surface_that_the_actual_side_lacks_does_not_pass(tmp_path):
    launch = bridge_launch(tmp_path, np.ones((1, 1, 1), np.float32), 32)
    diff = compare(launch.recorded, recording(launch))
    assert (diff.identical, diff.passed) == (False, False)
    assert "The actual side lacks surface 56, so it is left out." in diff.notes


def test_a_saved_launch_still_knows_that_its_start_was_assumed(tmp_path):
    after, replayed = np.full((2, 3, 1), 9, np.float32), np.zeros((2, 3, 1), np.float32)
    after[0] = replayed[0] = 1
    launch = rrlab.open_capture(bridge_launch(tmp_path / "bridge", after, 32).save(tmp_path / "saved")).launch()
    diff = compare(launch.recorded, computed(launch, wrote={}, surfaces={56: replayed}, painted={56: shares(12, 1)}))
    assert diff.verdict == "identical: 12 bytes"
    assert not launch.images[56].read().any()


@pytest.mark.parametrize("offset", [0, 8])
def test_new_texels_count_through_any_argument_of_their_surface(offset):
    surface = rrlab.Surface(np.zeros((2, 2, 1), np.float32))
    launch, ones = rrlab.Launch.from_arrays(None, "k", [surface, surface], 1, 1), np.ones((2, 2, 1))
    painted = rrlab.Result.from_arrays(launch, surfaces={0: ones, 8: ones})
    assert compare(painted, painted.replace(surfaces={offset: 2 * ones})).figures["differing"] == 4
    with pytest.raises(rrlab.Error, match="Surfaces 0 and 8 are one image"):
        painted.replace(surfaces={0: ones, 8: 2 * ones})
