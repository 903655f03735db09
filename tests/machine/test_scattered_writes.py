"""A replay knows what was written and by which block, whether it kept ranges or only bits."""

import pickle

import numpy as np
import pytest

import rrlab
from rrlab.machine.runtime import workers, writes
from rrlab.model.writes import Ranges
from tests.support.kernels import launch_of, output

BLOCKS, THREADS = 70, 64


@pytest.fixture
def only_bits(monkeypatch):
    monkeypatch.setattr(writes, "_FEW_RANGES", 0)
    monkeypatch.setattr(writes, "_STEPS_A_RANGE", 1 << 40)


def scattering(size, places):
    """Thread i stores `size` bytes at the offset places[i]."""
    store = f"ld.global.u32 %r0, [%rd0]; mad.wide.u32 %rd1, %r0, 1, %out; st.global.u{8 * size} [%rd1], 1;"
    body = f"mad.wide.u32 %rd0, %i, 4, %in; {store}"
    return launch_of(body, places.astype(np.uint32), grid=BLOCKS, block=THREADS, words=3001)


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("threads", [1, 3])
def test_each_byte_has_its_lowest_writer(size, threads, only_bits):
    places = size * np.random.default_rng(size).integers(0, 4 * 3001 // size, BLOCKS * THREADS)
    places[:2] = 0, 4 * 3001 - size
    expected = np.full(4 * 3001, -1)
    for thread in reversed(range(len(places))):
        expected[places[thread] :][:size] = thread // THREADS

    result = pickle.loads(pickle.dumps(rrlab.replay(scattering(size, places), threads=threads)))
    written = result.writes.of_buffer(1)
    assert not isinstance(written, Ranges)
    assert (list(result.writes.buffers), written.size) == ([1], np.count_nonzero(expected >= 0))
    extent = written.extent()
    np.testing.assert_array_equal(extent.owners(np.arange(len(expected))) >= 0, expected >= 0)
    np.testing.assert_array_equal(written.owners(np.arange(len(expected))), expected)
    np.testing.assert_array_equal(written.owners(np.arange(1001, 1999)), expected[1001:1999])


def test_an_error_map_knows_its_blocks(only_bits):
    places = 4 * np.random.default_rng(0).permutation(3001)
    run = rrlab.replay(scattering(4, np.resize(places, BLOCKS * THREADS)))
    spoilt = output(run).copy()
    spoilt[places[[5 * THREADS + 3, 41 * THREADS]] // 4] = 9
    assert sorted(rrlab.compare(run, run.replace({"arg1": spoilt})).worst_blocks()) == [(5, 0, 0), (41, 0, 0)]


def test_surfaces_count_without_their_padding(monkeypatch):
    launch = rrlab.example_capture("temporal_filter").launches[0]
    with_ranges = rrlab.replay(launch).writes
    monkeypatch.setattr(writes.ThriftyLog, "_is_large_with", lambda *_: True)
    with_bits = rrlab.replay(launch).writes
    assert with_ranges.surfaces.keys() == with_bits.surfaces.keys() != set()
    for offset, expected in with_ranges.surfaces.items():
        found, places = with_bits.of_surface(offset), np.arange(launch.images[offset].texels.size)
        assert (isinstance(found, Ranges), found.size) == (False, expected.size)
        np.testing.assert_array_equal(found.owners(places), expected.owners(places))


@pytest.mark.parametrize("writer", [0, 299], ids=["the first block", "the last block"])
def test_a_borrowed_array_is_never_changed(writer, monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_BORROWED", 1)
    body = f"setp.eq.u32 %p0, %b, {writer}; @%p0 st.global.u32 [%in], 7; red.global.add.u32 [%mine], 1;"
    launch = launch_of(body, [1, 2], grid=300)
    result = rrlab.replay(launch)
    assert (result.view("arg0").values.tolist(), launch.view("arg0").values.tolist()) == ([7, 2], [1, 2])
    assert (output(result) == 1).all()


def test_a_result_owns_an_array_that_was_only_read(monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_BORROWED", 1)
    launch = launch_of("ld.global.u32 %r0, [%in]; st.global.u32 [%mine], %r0;", [5], grid=300)
    result = rrlab.replay(launch)
    result.buffers[0][0] = 6
    assert (result.buffers[0][0], launch.view("arg0").item()) == (6, 5)
    assert (output(result) == 5).all()


@pytest.mark.parametrize("cluster", [None, 4])
def test_each_bin_of_a_histogram_has_its_lowest_block(cluster):
    bins = np.random.default_rng(0).integers(0, 5000, (64, 96), np.uint32)
    body = """mad.wide.u32 %rd0, %i, 4, %in; ld.global.u32 %r0, [%rd0];
    mad.wide.u32 %rd1, %r0, 4, %out; red.global.add.u32 [%rd1], 1;"""
    launch = launch_of(body, bins.ravel(), grid=64, block=96, words=5000)
    result = rrlab.replay(launch.replace(cluster=cluster) if cluster else launch, threads=3)
    expected = np.full(5000, 64)
    np.minimum.at(expected, bins, np.arange(64)[:, None])
    owners = result.writes.of_buffer(1).owners(4 * np.arange(5000))
    np.testing.assert_array_equal(owners, np.where(expected < 64, expected, -1))
