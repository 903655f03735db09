"""Replays against what cards gave."""

import dataclasses

import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.recordings import CASES, capture_path

FORMS = [
    form
    for file in ("instructions.npz", "control.npz", "semantics.npz")
    for form in vectors.forms(file)
    if form["family"] != "fusion"
]


@pytest.mark.parametrize("case", CASES)
def test_a_launch_gives_the_cards_bytes(case):
    for launch in rrlab.open_capture(capture_path(case), numerics="sm_90").launches:
        run = rrlab.replay(launch)
        for key, recorded in launch.recorded.buffers.items():
            np.testing.assert_array_equal(run.buffers[key], recorded)
        for key, recorded in launch.recorded.surfaces.items():
            assert run.surfaces[key].tobytes() == recorded.tobytes()
        assert rrlab.compare(launch.recorded, run).identical


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form["name"])
def test_an_instruction_gives_the_cards_bytes(form):
    np.testing.assert_array_equal(vectors.replayed(form), vectors.recorded(form))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_blocks_that_repeat_others_leave_their_bytes_to_the_lowest(threads):
    launch = rrlab.example_capture().launches[0]
    own, larger = rrlab.replay(launch).writes.of_buffer(1), dataclasses.replace(launch, grid=(8, 12, 1))
    run = rrlab.replay(larger, threads=threads)
    np.testing.assert_array_equal(run.buffers[1], launch.recorded.buffers[1])
    np.testing.assert_array_equal(run.writes.of_buffer(1).block, own.block)
