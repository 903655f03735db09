"""Ports: whose blocks a comparison has, and that a port is never judged by the original's recording alone."""

import dataclasses

import numpy as np
import pytest

import rrlab
from rrlab import Region, compare, replay
from rrlab.testing import assert_identical
from tests.support.kernels import launch_of
from tests.support.results import computed, make_launch, recording, shares

STORE = "st.global.u32 [%mine], %i;"
WRONG_AT_70 = f"setp.eq.u32 %p1, %i, 70; @%p1 mov.u32 %i, 1; {STORE}"
MISSING_70 = f"setp.ne.u32 %p1, %i, 70; @%p1 {STORE}"


@pytest.fixture
def launch():
    """Two blocks of 64 threads, which store their numbers."""
    return launch_of(STORE, grid=2, block=64)


def port_of(launch, body, grid=4):
    return rrlab.open_port(launch, launch_of(body).defaults.ptx, grid=grid, block=128 // grid)


def right(launch):
    return rrlab.Result.from_arrays(launch, buffers={1: np.arange(128, dtype=np.uint32)})


@pytest.mark.parametrize("other", [right, replay])
@pytest.mark.parametrize("order", [1, -1])
def test_blocks_are_the_ports_on_either_side(launch, other, order):
    diff = compare(*[other(launch), replay(port_of(launch, WRONG_AT_70))][::order])
    assert (diff.worst_blocks(), diff.blocks.sizes["x"]) == ([(2, 0, 0)], 4)
    assert "the port k" in diff.blocks.source


def test_of_two_ports_the_actual_one_gives_the_blocks(launch):
    good, bad = port_of(launch, STORE, grid=8), port_of(launch, WRONG_AT_70)
    assert compare(good, bad).worst_blocks() == [(2, 0, 0)]
    assert compare(bad, good).worst_blocks() == [(4, 0, 0)]


@pytest.mark.parametrize("grid", [2, 4])
def test_a_missing_store_is_in_no_block_of_the_port(launch, grid):
    diff = compare(launch, port_of(launch, MISSING_70, grid))
    assert diff.status == "failed"
    assert (diff.figures["missing"], diff.figures["unowned"], diff.worst_blocks()) == (1, 1, [])


def test_a_partial_run_is_compared_in_its_own_blocks(launch):
    port = port_of(launch, WRONG_AT_70)
    assert compare(replay(launch), replay(port, blocks=[(3, 0)])).verdict.endswith(
        "128 bytes, written by 1 of 4 blocks"
    )
    assert compare(replay(launch), replay(port, blocks=[(2, 0)])).worst_blocks() == [(2, 0, 0)]
    diff = compare(replay(launch, blocks=[(1, 0)]), replay(port))
    assert diff.worst_blocks() == [(1, 0, 0)]
    assert "the original k" in diff.blocks.source


def test_two_partial_runs_are_compared_where_both_wrote(launch):
    second_half, port = replay(launch, blocks=[(1, 0)]), port_of(launch, STORE)
    assert compare(second_half, replay(port, blocks=[(1, 0), (2, 0)])).verdict.startswith("identical: 128 bytes")
    assert compare(second_half, replay(port, blocks=[(1, 0)])).status == "could not judge"


def test_a_port_is_replayed_and_judged_by_the_recording():
    launch = rrlab.example_capture().launches[0]
    assert_identical(launch, rrlab.open_port(launch, launch.defaults.ptx))
    idle = rrlab.open_port(launch, launch.defaults.ptx, grid=1)
    assert compare(launch, idle).summary()["expected"] == "recording"
    with pytest.raises(AssertionError, match="never stored by the actual side"):
        assert_identical(launch, idle)


def test_a_port_of_another_launch_is_refused(launch):
    with pytest.raises(rrlab.Error, match="memory of another launch"):
        compare(launch_of(STORE, grid=2, block=64), port_of(launch, STORE))


def test_that_a_port_leaves_lost_memory_alone_proves_nothing():
    zeros, ones = np.zeros(8, np.uint8), np.ones(8, np.uint8)
    launch = make_launch(zeros, zeros, regions=[Region("out", 0, "u8", (8,))])
    port = dataclasses.replace(launch, original=launch)
    lost = dataclasses.replace(launch, lost_pointers={16: launch.pointers[0]})
    run = {"wrote": {0: shares(8, 1)}}
    assert compare(recording(lost, ones, zeros), computed(launch, ones, zeros, **run)).identical
    assert compare(recording(lost, ones, zeros), computed(port, ones, zeros, **run)).status == "could not judge"


def test_find_numerics_replays_the_port(launch):
    assert rrlab.find_numerics(port_of(launch, STORE), right(launch)).matches
    search = rrlab.find_numerics(port_of(launch, WRONG_AT_70), right(launch))
    assert (search.matches, search.coverage) == ((), "4 of 4 blocks")
