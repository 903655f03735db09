"""Kernels without PTX: keeping them, and finding the first bad launch of a whole run."""

import numpy as np
import pytest

import rrlab
from tests.devices.recorder.test_recording import ADD, adding, assert_replays, launch_add
from tests.support.fake_gpu import FakeGpu
from tests.support.fatbins import CUBIN, container, cubin, entry

OPERATIONS = {"scale": np.multiply, "shift": np.add, "clip": np.minimum}
STEP = [("scale", 3), ("shift", 1), ("scale", 2), ("shift", 5), ("scale", 7), ("shift", 2)]


def machine_code(kernel, architecture=90):
    return cubin({f".text.{kernel}".encode(): bytes([architecture])})


def run(folder, step, seed, weight=1):
    """Every other kernel works in place. The arguments end in stale bytes, and the third reads a weight."""
    gpu = FakeGpu(folder, machine_code=True)
    kernels = {name: gpu.load(machine_code(name), name, [8] * 5) for name in OPERATIONS}
    values = np.arange(1, 33, dtype=np.uint32)
    address = gpu.allocate(values, 0x7000_0000_0000 + (seed << 36))
    for number, (name, operand) in enumerate(step):
        out = values if number % 2 else np.zeros_like(values)
        target = address if number % 2 else gpu.allocate(out)
        weights = np.uint32([weight if number == 2 else 1])
        arguments = np.uint64([address, target, gpu.allocate(weights), operand, seed])
        result = OPERATIONS[name](values, operand * weights)
        gpu.launch(kernels[name], arguments, 32, lambda: np.copyto(out, result))  # noqa: B023
        values, address = out, target
    return rrlab.open_capture(folder)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return run(tmp_path_factory.mktemp("good"), STEP, seed=1)


def test_its_memory_and_the_cubin_that_ran_are_kept_but_no_ptx_of_that_name_is_taken_for_it(tmp_path):
    gpu, with_ptx, base = adding(tmp_path / "capture", machine_code=True)
    entries = [entry(machine_code("add", each), kind=CUBIN, architecture=each) for each in (80, 90, 100)]
    launch_add(gpu, with_ptx, base)
    launch_add(gpu, gpu.load(container(*entries), "add", [8]), base)
    first, second = rrlab.open_capture(gpu.folder).launches
    assert_replays(first)
    for launch in (second, rrlab.open_capture(second.save(tmp_path / "copy")).launches[0]):
        assert (launch.path / "kernel.cubin").read_bytes() == machine_code("add")
        assert launch.recorded.view(0, "u32").to_numpy().tolist() == list(range(2, 34))
        with pytest.raises(rrlab.Error, match="only machine code"):
            rrlab.replay(launch)
    assert_replays(rrlab.open_capture(gpu.folder, ptx=ADD).launches[1])


def test_two_equal_runs_pass_whatever_their_addresses_and_stale_bytes(good, tmp_path):
    assert rrlab.compare(good, run(tmp_path, STEP, seed=2)).verdict == "identical: 6 launches"


@pytest.mark.parametrize(
    ("third", "weight", "outcome"),
    [([("scale", 4)], 1, "may diverge"), ([("clip", 2)], 1, "may diverge"), ([("scale", 2)], 9, "inputs differ")],
    ids=["another scalar", "another kernel", "another weight"],
)
def test_the_first_bad_launch_is_named(good, third, weight, outcome, tmp_path):
    diff = rrlab.compare(good, run(tmp_path, [*STEP[:2], *third, *STEP[3:]], seed=2, weight=weight))
    assert (diff.launches.index(diff.first), diff.first.outcome, len(diff.launches)) == (2, outcome, 6)
    assert diff.verdict.startswith("different: frame 2 of scale is the first launch whose")


def test_extra_launches_are_named_and_shift_no_others(good, tmp_path):
    diff = rrlab.compare(good, run(tmp_path, [*STEP[:2], ("clip", 9), ("shift", 1), *STEP[2:]], seed=2))
    assert [each.expected is None for each in diff.launches] == [False] * 2 + [True] * 2 + [False] * 4
    assert "such as frame 1 of clip: The expected capture has no launch in its place" in diff.verdict


def test_an_extra_launch_that_changes_what_follows_is_named(good, tmp_path):
    diff = rrlab.compare(good, run(tmp_path, [*STEP[:2], ("clip", 9), *STEP[2:]], seed=2))
    assert diff.first is diff.launches[3]
    assert "it follows frame 1 of clip, which has no partner" in diff.verdict


@pytest.mark.parametrize(("kernel", "words"), [("mine", "loaded before"), ("_ZN2at6native4fillEv", "has no PTX")])
def test_the_reason_for_a_module_that_was_not_seen(kernel, words, tmp_path):
    gpu, _, base = adding(tmp_path)
    unseen = gpu.load(b"", kernel, [8])
    gpu.report("cuModuleUnload", np.uint64(unseen).tobytes())
    launch_add(gpu, unseen, base)
    with pytest.raises(rrlab.Error, match=f"{words}.*--machine-code"):
        rrlab.open_capture(tmp_path)
