import struct

import numpy as np
import pytest

import rrlab
from tests.support.captures import Array, Buffer, Call, Pointer, Texture, write_bridge, write_hook
from tests.support.chains import COUNT, PTX, REGIONS, chain
from tests.support.fatbins import empty_module, library


@pytest.fixture
def capture(tmp_path):
    return rrlab.open_capture(write_bridge(tmp_path / "capture", chain(1, arena=True)), ptx=PTX, regions=REGIONS)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_output_feeds_the_next_launch(capture):
    files, (first, second) = files_in(capture.path), capture.launches[:2]
    values = np.arange(COUNT)
    fed = second.replace({"in": rrlab.replay(first.replace({"in": values})).view("out")})
    values[:] = 0  # the launch has its own copy
    assert (rrlab.replay(fed).view("out") == np.arange(COUNT) + 2).all()
    assert rrlab.compare(second.recorded, rrlab.replay(second)).identical
    assert files_in(capture.path) == files
    with pytest.raises(rrlab.Error, match="It was changed"):
        _ = fed.recorded
    with pytest.raises(rrlab.Error, match="never changes"):
        fed.save(capture.path / "fed")


def test_no_change_keeps_the_recording(capture):
    first, second = capture.launches[:2]
    same = second.replace(
        {"in": first.recorded.view("out")},
        args={0: second.args[:8]},
        buffers={0: second.allocations[0].read()},
        grid=3,
    )
    assert same.has_recording


def test_a_larger_grid_with_new_arrays_can_be_saved(capture, tmp_path):
    values = np.arange(320, dtype=np.uint32)
    launch = capture.launches[0].replace(args={0: values, 8: np.zeros_like(values)}, grid=10)
    again = rrlab.open_capture(launch.save(tmp_path / "larger")).launch()
    assert (rrlab.replay(again).view(8, "u32") == values + 1).all()


def test_changed_words_are_classified_again(tmp_path):
    texture = Texture(7 << 40, Array(1, 1, 1, 32, np.float32([1])))
    call = Call("k", {0: Pointer(Buffer(1 << 40, 64)), 8: texture, 16: bytes(8)})
    launch = rrlab.open_capture(write_hook(tmp_path, [call], images=True)).launch()
    changed = launch.replace(args={0: None, 8: np.uint64((1 << 40) + 16), 16: np.uint64(7 << 40)})
    assert changed.args == struct.pack("<3Q", 0, (1 << 40) + 16, 7 << 40)
    assert (dict(changed.pointers), list(changed.images)) == ({8: (0, 16)}, [16])
    assert list(launch.replace(args={4: np.int32(0)}).pointers) == []


def test_unsigned_integers_as_wide_as_a_float_are_its_bits():
    launch = rrlab.Launch.from_arrays(PTX, "top", [np.zeros(2, np.float16)], 1, 1)
    assert launch.replace({"arg0": np.uint16([0x3C00, 0xC000])}).view("arg0").values.tolist() == [1, -2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"regions": {"inn": 0}}, "Did you mean in"),
        ({"regions": {"in": np.zeros(3)}}, r"shape \(96,\)"),
        ({"regions": {"in": np.full(COUNT, -1)}}, "'in': -1 does not fit"),
        ({"regions": np.zeros(COUNT)}, "takes a dict"),
        ({"args": {0: 5}}, "width is unknown"),
        ({"args": {1: np.int32(5)}}, "byte offsets"),
        ({"args": {16: np.int32(5)}}, "do not fit"),
        ({"args": {"in": None}}, "byte offset"),
        ({"buffers": {0: b"short"}}, "its array has 5"),
        ({"grid": 0}, "grid must be"),
    ],
)
def test_bad_changes(capture, change, cause):
    with pytest.raises(rrlab.Error, match=cause):
        capture.launches[0].replace(**change)


@pytest.mark.parametrize("suffix", ["", "#2"])
def test_saving_keeps_only_the_kernels_module_of_a_library(capture, tmp_path, suffix):
    (tmp_path / "a.dll").write_bytes(library([empty_module("secret"), PTX, empty_module("other")]))
    saved = rrlab.open_capture(capture.path, ptx=f"{tmp_path / 'a.dll'}{suffix}").launches[0].save(tmp_path / "saved")
    assert list(files_in(saved / "ptx").values()) == [PTX.encode()]


def test_labelled_arrays_are_matched_by_their_dimensions():
    launch = rrlab.Launch.from_arrays(PTX, "top", [np.arange(9.0).reshape(3, 3)], 1, 1)
    result, turned = rrlab.Result.from_arrays(launch), launch.view("arg0").T
    assert (launch.replace({"arg0": turned}).view("arg0").values == np.arange(9).reshape(3, 3)).all()
    assert rrlab.compare(result.replace({"arg0": turned + 1}), turned + 1).identical
    assert rrlab.compare(turned, launch.view("arg0")).identical
    assert not rrlab.compare(result, turned.values).identical


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda launch: launch.view([8]), "argument offset"),
        (lambda launch: launch.view(8, "f16", (-1, "a")), "whole numbers"),
        (lambda launch: launch.save(launch.path.parents[2] / "new", np.zeros(3)), "takes a Result"),
        (lambda launch: launch.recorded.replace([1]), "takes a dict"),
        (lambda launch: launch.replace({"in": [[1], [1, 2]]}), "not an array"),
        (lambda launch: rrlab.load_result(launch.path, launch), "takes a Launch first"),
        (lambda launch: rrlab.open_capture(launch.path, ptx=PTX.encode()), "not a bytes"),
    ],
)
def test_arguments_of_the_wrong_kind(capture, call, cause):
    with pytest.raises(rrlab.Error, match=cause):
        call(capture.launches[0])
