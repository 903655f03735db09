"""The kernels of tests/data/mistakes, as nvcc compiles them, against what compute-sanitizer said of them on a card."""

import json

import numpy as np
import pytest

import rrlab
from tests.hardware.record_sanitizer import ELEMENTS, FOLDER, INPUT, KERNELS, ptx

PTX = ptx()
SANITIZER = json.loads((FOLDER / "sanitizer.json").read_text())
FRESH = 3  # the allocation that nothing has written


def launch_of(name):
    arrays = [np.array(INPUT, "f4"), *(np.zeros(ELEMENTS, each) for each in ("f4", "i4", "f4"))]
    return rrlab.Launch.from_arrays(PTX, name, arrays, KERNELS[name].blocks, KERNELS[name].threads)


def alarms(name):
    return [each for each in rrlab.check(launch_of(name), unwritten=[FRESH], sources=FOLDER) if each.severity != "note"]


@pytest.mark.parametrize("name", KERNELS)
def test_a_mistake_is_one_finding_of_its_kind_and_a_right_kernel_has_none(name):
    statements = 2 if name == "dynamic_shared_not_given" else 1  # both its store and its load are out of range
    assert [each.kind for each in alarms(name)] == [KERNELS[name].kind] * statements * bool(KERNELS[name].kind)


def test_the_sanitizer_ran_on_all_and_has_one_false_alarm():
    assert list(SANITIZER) == list(KERNELS)
    assert not any("did not finish" in each.values() for each in SANITIZER.values())
    alarming = [name for name, each in SANITIZER.items() if any(each.values()) and not KERNELS[name].kind]
    assert alarming == ["producer_and_consumer"]


def test_a_race_names_both_lines_of_source_and_a_step_of_the_debugger():
    (found,) = alarms("product_refills_tiles_early")
    assert found.source.text.startswith(("a[y][x] =", "b[y][x] ="))
    assert "sum += a[y][j] * b[j][x]" in found.other_source.text
    assert found.further_lines
    debugger = rrlab.debug(launch_of("product_refills_tiles_early"), found.block)
    debugger.goto(found.step)
    assert (debugger.line, debugger.warp) == (found.line, found.thread // 32)


def test_a_comparison_names_a_race_before_arithmetic():
    launch = launch_of("sum_without_atomics")
    replayed = rrlab.replay(launch, threads=1)
    lost_updates = rrlab.Result(launch, {1: np.ones(ELEMENTS, "f4").view(np.uint8)}, origin="recording")
    first, *others = rrlab.compare(lost_updates, replayed).notes
    assert first.startswith("Look at this before the arithmetic: race on line")
    assert any("Other arithmetic" in each for each in others)


def test_a_comparison_of_a_right_kernel_names_no_race():
    launch = launch_of("split_sums")
    other = rrlab.Result(launch, {1: np.ones(ELEMENTS, "f4").view(np.uint8)}, origin="recording")
    diff = rrlab.compare(other, rrlab.replay(launch))
    assert not diff.passed
    assert not any("race" in each for each in diff.notes)
