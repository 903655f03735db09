"""Arenas of several types, layouts, ignored bytes, and a check against a plain loop."""

import math

import ml_dtypes
import numpy as np
import pytest

import rrlab
from rrlab import Region, compare
from rrlab.comparison import pair as pair_module
from tests.support.results import computed, make_launch, recording, shares

ARENA = [Region("half", 0, "f16", 4), Region("fp8", 0, "e4m3", 8, offset=8), Region("count", 0, "s32", 2, offset=24)]


@pytest.fixture
def arena():
    right = np.full(32, 0x38, np.uint8)
    launch = make_launch(np.zeros(32, np.uint8), grid=(4, 1, 1), regions=ARENA)
    port = right.copy()
    return computed(launch, right, wrote={0: shares(8, 4)}), recording(launch, port), port


def test_each_region_is_read_as_its_own_type(arena):
    run, port, data = arena
    data[[0, 8, 16, 25]] += 1
    diff = compare(run, port)
    errors = {name: each.figures["max_abs"] for name, each in diff.outputs.items()}
    assert errors == pytest.approx({"half": 2**-11, "fp8": 0.125, "count": 256, "alloc 0": math.nan}, nan_ok=True)
    assert diff.outputs["fp8"].blocks.differing.values.ravel().tolist() == [0, 1, 0, 0]
    assert diff.worst_blocks() == [(3, 0, 0), (1, 0, 0), (0, 0, 0), (2, 0, 0)]


def test_bytes_of_unknown_type_are_counted_and_pass_no_tolerance(arena):
    run, port, data = arena
    data[16:19] += 1
    diff = compare(run, port, atol=1e9)
    assert (diff.passed, diff.figures["untyped"], diff.tolerance_needed) == (False, 3, {})
    assert math.isnan(diff.figures["psnr"])
    assert "3 bytes differ" in diff.verdict
    assert "dB" not in repr(diff)


def test_given_regions_displace_those_of_the_launch(arena):
    run, port, _ = arena
    diff = compare(run, port, regions=[Region("wide", 0, "f32", 4)])
    assert (list(diff.outputs), diff.figures["elements"]) == (["wide", "count", "alloc 0"], 4 + 2 + 8)


def test_either_side_can_bring_regions(arena):
    run, _, data = arena
    bare = recording(make_launch(np.zeros(32, np.uint8), grid=(4, 1, 1)), data)
    assert list(compare(bare, run).outputs) == ["half", "fp8", "count", "alloc 0"]


def test_a_region_cannot_take_the_name_of_other_memory(arena):
    with pytest.raises(rrlab.Error, match="cannot be named 'alloc 0'"):
        compare(*arena[:2], regions=Region("alloc 0", 0, "u8", 1))


@pytest.mark.parametrize(
    ("layout", "position"),
    [({}, (1 * 3 + 2) * 4 + 3), ({"planes": 2}, ((1 * 2 + 1) * 3 + 2) * 2 + 1), ({"strides": (20, 1, 4)}, 20 + 2 + 12)],
)
def test_an_element_is_reported_by_its_index(layout, position):
    zeros = np.zeros(40, ml_dtypes.bfloat16)
    launch = make_launch(zeros, regions=[Region("t", 0, "bf16", (2, 3, 4), **layout)])
    spoilt, values = zeros.copy(), np.zeros((2, 3, 4), np.float32)
    spoilt[position] = values[1, 2, 3] = 1.5
    diff = compare(recording(launch, zeros), recording(launch, spoilt))
    (found,) = diff.differences()
    assert (found.index, found.actual, found.actual_bits) == ((1, 2, 3), 1.5, "0x3fc0")
    assert [each.figures["elements"] for each in diff.outputs.values()] == [24, 32]
    assert compare(values, recording(launch, spoilt)).identical


@pytest.mark.parametrize(
    "ignore", ["alloc0:4-18", "alloc 0: 0x4-0x12", (0, range(4, 18)), ["alloc0:4-9", "alloc0:8-18"]]
)
def test_ignored_bytes_are_left_out_and_named(arena, ignore):
    run, port, data = arena
    data[4:18] = 0
    diff = compare(run, port, ignore=ignore)
    assert diff.verdict == "identical: 18 bytes"
    assert "0x12 of alloc 0 are ignored" in diff.notes[-1]
    data[18] = 0
    assert not compare(run, port, ignore=ignore).identical


@pytest.mark.parametrize(
    ("ignore", "message"),
    [
        ("alloc0:1-4", "cuts an element of 'half'"),
        ("alloc0:0-33", "inside the 32 bytes"),
        ("alloc1", "no allocation 1"),
        ("8:0", "no texture or surface"),
        ("half", "Give a surface's argument offset"),
        (3, "Cannot ignore 3"),
    ],
)
def test_an_unusable_ignore_is_refused(arena, ignore, message):
    with pytest.raises(rrlab.Error, match=message):
        compare(*arena[:2], ignore=ignore)


def test_one_flipped_bit_is_found_wherever_it_is(monkeypatch):
    monkeypatch.setattr(pair_module, "_CHUNK_ELEMENTS", 8)
    zeros = np.zeros(131, np.uint8)
    regions = [
        Region("odd", 0, "f32", 9, offset=3),
        Region("pitched", 0, "f16", (3, 5), offset=40, strides=(7, 1)),
        Region("planar", 0, "e4m3", (2, 3, 4), offset=90, planes=2),
    ]
    launch = make_launch(zeros, regions=regions)
    for byte in range(len(zeros)):
        spoilt = zeros.copy()
        spoilt[byte] = 1 << byte % 8
        diff = compare(recording(launch, zeros), recording(launch, spoilt))
        assert (diff.identical, diff.figures["differing"], len(diff.worst_blocks())) == (False, 1, 1)


@pytest.mark.parametrize("seed", range(8))
def test_block_figures_equal_those_of_a_plain_loop(monkeypatch, seed):
    monkeypatch.setattr(pair_module, "_CHUNK_ELEMENTS", 37)
    random, count = np.random.default_rng(seed), 400
    expected = random.normal(0, 9, count).astype(np.float16)
    actual = np.where(random.random(count) < 0.4, expected + np.float16(0.3), expected)
    owner = np.repeat(random.integers(-1, 12, count // 5), 5)
    ran = list(range(12)) if seed % 2 else random.permutation(12)[:7].tolist()
    written = np.flatnonzero(np.isin(owner, ran))
    launch = make_launch(np.zeros(count, np.float16), grid=(3, 2, 2), regions=[Region("t", 0, "f16", count)])
    run = computed(launch, expected, wrote={0: (2 * written, 2 * written + 2, owner[written])}, blocks=ran)
    diff = compare(run, recording(launch, actual), ignore=(0, range(100, 300)))

    for number in range(12):
        mine = [at for at in written if owner[at] == number and not 50 <= at < 150]
        errors = [abs(float(actual[at]) - float(expected[at])) for at in mine]
        place = number % 3, number // 3 % 2, number // 6
        block = diff.blocks.sel(dict(zip("xyz", place, strict=True)))
        assert (block.elements, block.differing) == (len(mine), np.count_nonzero(errors))
        assert [each.error for each in diff.differences(place)] == sorted(filter(None, errors), reverse=True)
        if mine:
            assert (block.max_abs, block.peak) == (max(errors), max(1, *(abs(expected[at]) for at in mine)))
            assert block.rms == pytest.approx(math.sqrt(sum(error**2 for error in errors) / len(mine)))


def test_every_allocation_is_compared_and_searched_for_nans():
    ones, spoilt = np.ones(4, np.float16), np.float16([1, 1, np.nan, 1])
    launch = make_launch(np.ones(64, np.float16), ones, regions=[Region("weights", 8, "f16", 4)])
    arena = np.zeros(64, np.float16)
    diff = compare(recording(launch, arena, ones), recording(launch, arena, spoilt))
    assert (diff.outputs["alloc 0"].identical, diff.identical, diff.figures["nonfinite_actual"]) == (True, False, 1)


def test_empty_regions_and_allocations_are_harmless():
    empty, ones = np.zeros(0, np.uint8), np.ones(4, np.uint8)
    launch = make_launch(empty, ones, regions=[Region("none", 8, "f16", (0, 3), offset=2)])
    assert compare(recording(launch, empty, -ones), recording(launch, empty, -ones)).verdict == "identical: 4 bytes"
