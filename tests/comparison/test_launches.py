"""Two runs of a chain of kernels, each with its own addresses and its own rubbish between the tensors."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import rrlab
from rrlab.model.contents import InMemory
from rrlab.model.memory import Allocation
from tests.support.captures import Array, Buffer, Call, Pointer, Surface, Texture, write_bridge, write_hook
from tests.support.chains import COUNT, KERNELS, PTX, REGIONS, chain
from tests.support.layers import layer_launch

NOTHING = "could not judge: nothing was compared"
FAULT = {("mid", 2): 70}


def opened(root, calls, write=write_bridge, **options):
    return rrlab.open_capture(write(root, calls), **options)


def compared(tmp_path, expected, actual, write=write_bridge, tolerance=(), **options):
    sides = (opened(tmp_path / name, calls, write, **options) for name, calls in (("a", expected), ("b", actual)))
    return rrlab.compare(*sides, **dict(tolerance))


def outcomes(diff):
    return [launch.outcome for launch in diff.launches]


def one_call(base, before, after, scalar=b"\0\0\0\0"):
    return [Call("k", {0: Pointer(Buffer(base, len(before), before, after)), 8: scalar})]


@pytest.mark.parametrize("write", [write_bridge, write_hook])
@pytest.mark.parametrize("regions", [None, REGIONS])
@pytest.mark.parametrize("arena", [False, True])
def test_addresses_and_unrelated_bytes_do_not_count(tmp_path, arena, regions, write):
    diff = compared(tmp_path, chain(1, arena), chain(2, arena), write, regions=regions)
    assert diff.identical
    assert diff.first is None
    assert len(diff.launches) == 6
    assert ("only in the bytes that changed" in diff.verdict) == (arena and not regions)


@pytest.mark.parametrize(("arena", "regions"), [(False, None), (False, REGIONS), (True, REGIONS)])
def test_the_first_launch_with_equal_inputs_is_named(tmp_path, arena, regions):
    diff = compared(tmp_path, chain(1, arena), chain(2, arena, FAULT), regions=regions)
    assert outcomes(diff) == ["identical"] * 4 + ["diverges", "inputs differ"]
    assert diff.verdict == "different: frame 2 of mid is the first launch whose inputs agree and whose outputs differ"
    assert diff.first.inputs.identical
    assert not diff.passed
    (found,) = diff.first.outputs.differences()
    assert (found.output, found.index) == (("out", (70,)) if regions else ("argument 8", (280,)))
    assert list(diff.launches[5].inputs.outputs) == ["in" if regions else "argument 0"]


def test_an_arena_without_regions_leaves_a_doubt(tmp_path):
    diff = compared(tmp_path, chain(1, True), chain(2, True, FAULT))
    assert (diff.first.kernel, diff.first.frame, diff.first.outcome) == ("mid", 2, "may diverge")
    assert "known inputs" in diff.verdict
    assert f"argument 0 + {4 * COUNT}" in diff.first.reason
    assert diff.first.outputs.figures["differing"] == 1


def test_a_replay_settles_the_doubt_and_gives_blocks(tmp_path):
    diff = compared(tmp_path, chain(1, True), chain(2, True, FAULT), ptx=PTX)
    assert diff.first.outcome == "diverges"
    assert diff.first.outputs.worst_blocks() == [(70 // 32, 0, 0)]
    later = diff.launches[5]
    assert rrlab.compare(later.expected, later.actual).outcome == "inputs differ"


def test_tolerances(tmp_path):
    diff = compared(tmp_path, chain(1, True), chain(2, True, FAULT), tolerance={"atol": 1}, regions=REGIONS)
    assert outcomes(diff)[3:] == ["identical", "within tolerance", "within tolerance"]
    assert diff.passed
    assert not diff.identical


def test_hook_numbers_are_no_order(tmp_path):
    diff = compared(tmp_path, chain(1), chain(2, faults=FAULT), write_hook)
    assert (diff.first.kernel, diff.first.frame) == ("mid", 2)
    assert "the first" not in diff.verdict
    assert "order of launches is unknown" in diff.verdict
    mixed = rrlab.compare(diff.expected, opened(tmp_path / "c", chain(2, faults=FAULT)))
    assert [launch.kernel for launch in mixed.launches] == [*KERNELS] * 2
    assert "the first" in mixed.verdict


def test_launches_without_a_partner_or_a_recording(tmp_path):
    expected, root = opened(tmp_path / "a", chain(1)), write_bridge(tmp_path / "b", chain(2)[:5])
    (root / "replay/replay-000001-top/manifest.txt").unlink()
    for file in root.glob("dump/launch-002-*"):
        file.unlink()
    next(root.glob("dump/launch-003-*arg008*")).unlink()
    diff = rrlab.compare(expected, rrlab.open_capture(root))
    assert outcomes(diff) == ["not compared"] * 3 + ["identical"] * 2 + ["not compared"]
    assert diff.verdict.startswith("could not judge: 4 launches not compared")
    assert not diff.passed
    for index, cause in {0: "broken", 1: "no recorded result", 2: "lacks alloc 1", 5: "has 1 launch of"}.items():
        assert cause in diff.launches[index].reason
    assert not diff.launches[2].outputs.identical
    with pytest.raises(rrlab.Error, match="nothing to compare"):
        _ = diff.launches[5].outputs
    shutil.rmtree(root / "dump")
    assert rrlab.compare(expected, rrlab.open_capture(root)).verdict.startswith(NOTHING)


@pytest.mark.parametrize(
    ("expected", "actual", "outcome"),
    [
        ((b"aaaa", b"bbbb"), (b"cccc", b"bbbb"), "identical"),
        ((b"aaaa", b"bbbb"), (b"aaaa", b"bbba"), "diverges"),  # a missing store
        ((b"aaaa", b"bbbb"), (b"cccc", b"dddd"), "may diverge"),  # perhaps in place
        ((b"aaaa", b"aaaa"), (b"cccc", b"cccc"), "inputs differ"),  # each stored what was there
        ((b"aaaa", b"baaa"), (b"aaac", b"baac"), "inputs differ"),
        ((b"aaaa", b"bbbb"), (b"aaaa", b"cccc", b"\1\0\0\0"), "inputs differ"),
        ((b"aaaa", b"bbbb"), (b"aaaaaa", b"bbbbab"), "not compared"),  # a store beyond the shorter buffer
    ],
)
def test_outcomes(tmp_path, expected, actual, outcome):
    assert outcomes(compared(tmp_path, one_call(1 << 40, *expected), one_call(2 << 40, *actual))) == [outcome]


@pytest.mark.parametrize("regions", [None, REGIONS])
def test_a_stray_store_anywhere_in_an_arena_is_seen(tmp_path, regions):
    expected = opened(tmp_path / "a", chain(1, True)[:1], regions=regions)
    for position in range(0, chain(2, True)[0].args[0].buffer.size, 97):
        call = chain(2, True)[0]
        call.args[0].buffer.after[position] ^= 1
        assert not rrlab.compare(expected, opened(tmp_path / str(position), [call], regions=regions)).passed


def test_images(tmp_path):
    def run(handle, texel, painted):
        texture = Array(2, 2, 1, 32, np.float32([1, 2, 3, texel]))
        surface = Array(2, 2, 1, 32, np.zeros(4, np.float32), np.float32([5, 6, painted, 8]))
        calls = [Call("k", {0: Texture(handle, texture), 8: Surface(handle + 4096, surface)})]
        return rrlab.open_capture(write_hook(tmp_path / str(handle), calls, images=True))

    expected = run(1 << 40, 4, 7)
    assert rrlab.compare(expected, run(2 << 40, 4, 7)).identical
    (found,) = rrlab.compare(expected, run(3 << 40, 4, 9)).first.outputs.differences()
    assert (found.output, found.index, found.actual) == ("surface 8", (1, 0, 0), 9)
    (launch,) = rrlab.compare(expected, run(4 << 40, 5, 9)).launches
    assert launch.outcome == "inputs differ"
    assert "texture 0" in repr(launch)


def test_handles_that_look_like_pointers_are_no_inputs(tmp_path):
    def run(seed):
        handle = Pointer(Buffer(seed << 41, 272, bytes([seed])))
        return [Call("k", {0: handle, 8: Pointer(Buffer(1 << 40, 4, b"aaaa", b"bbbb"))})]

    assert compared(tmp_path, run(1), run(2), write_hook).identical


def test_reprs_and_json(tmp_path):
    diff = compared(tmp_path / "<i>", chain(1, True), chain(2, True, FAULT), regions=REGIONS)
    for shown in (diff, *diff.launches):
        assert "<i>" in repr(shown)
        assert "<i>" not in shown._repr_html_()
        with pytest.raises(rrlab.Error, match="neither true nor false"):
            bool(shown)
    summary = json.loads(json.dumps(diff.summary(), allow_nan=False))
    assert (summary["first"]["kernel"], summary["first"]["outputs"]["figures"]["differing"]) == ("mid", 1)


def test_what_cannot_be_compared(tmp_path):
    capture = opened(tmp_path, chain(1))
    with pytest.raises(rrlab.Error, match="Launch cannot be compared with a Result"):
        rrlab.compare(capture.launches[0], capture.launches[0].recorded)
    with pytest.raises(rrlab.Error, match="are for Results"):
        rrlab.compare(capture, capture, ignore="alloc0")
    other = rrlab.open_capture(tmp_path, regions={"*": [rrlab.Region("out", 8, "f32", 4)]})
    diff = rrlab.compare(rrlab.open_capture(tmp_path, regions=REGIONS), other)
    assert diff.verdict.startswith(NOTHING)
    assert "f32 4 on the other" in diff.launches[0].reason


def test_a_layer_has_blocks_without_ptx(tmp_path):
    launch = layer_launch("k-enc2", size=(18, 12), shift=(0, 0))
    for name, value in (("a", 1), ("b", 2)):
        output = np.ones(launch.regions["output"].shape)
        output[9, 17, 5] = value
        launch.save(tmp_path / name, rrlab.Result.from_arrays(launch, {"output": output}))
    diff = rrlab.compare(rrlab.open_capture(tmp_path / "a"), rrlab.open_capture(tmp_path / "b"))
    assert diff.first.outputs.worst_blocks() == [(17 // 8, 9 // 8, 0)]


SCALING = """.version 8.0
.target sm_90
.address_size 64
.global .u32 scale;
.entry k(.param .u64 out) {
    .reg .u32 %r; .reg .u64 %rd;
    ld.param.u64 %rd, [out]; ld.global.u32 %r, [scale]; st.global.u32 [%rd], %r;
}"""


def with_hidden_memory(folder, base, before, output, after=None, variable="scale", ptx=None):
    """A launch with an output, and with four bytes at `base` that no argument points to."""
    launch = rrlab.Launch.from_arrays(ptx, "k", [np.zeros(1, np.uint32)], 1, 1)
    hidden = Allocation(1, base, 4, InMemory(np.uint32([before]).view(np.uint8)), variable)
    launch = dataclasses.replace(launch, allocations={**launch.allocations, 1: hidden})
    buffers = {0: np.uint32([output]), 1: np.uint32([before if after is None else after])}
    return rrlab.open_capture(launch.save(folder, rrlab.Result.from_arrays(launch, buffers=buffers)))


@pytest.mark.parametrize(
    ("actual", "outcome"),
    [
        ({"before": 2, "output": 2}, "identical"),
        ({"before": 2, "output": 3}, "diverges"),
        ({"before": 3, "output": 2}, "identical"),  # another kernel of the module may be the one that reads it
        ({"before": 3, "output": 3}, "may diverge"),
        ({"before": 2, "output": 2, "after": 9}, "diverges"),
    ],
)
@pytest.mark.parametrize(("variable", "base"), [("scale", 2 << 40), (None, 1 << 40)])
def test_memory_that_no_argument_points_to_counts(tmp_path, variable, base, actual, outcome):
    expected = with_hidden_memory(tmp_path / "a", 1 << 40, 2, 2, variable=variable)
    diff = rrlab.compare(expected, with_hidden_memory(tmp_path / "b", base, variable=variable, **actual))
    assert outcomes(diff) == [outcome]


def test_a_kernel_is_not_blamed_for_a_variable_that_the_host_set_otherwise(tmp_path):
    runs = (with_hidden_memory(tmp_path / str(each), each << 40, each, each, ptx=SCALING) for each in (2, 3))
    diff = rrlab.compare(*runs)
    assert (outcomes(diff), diff.first) == (["inputs differ"], None)
