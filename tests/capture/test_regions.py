"""Regions, their file, and the labelled views that they give."""

import json

import numpy as np
import pytest

from rrlab.api.opening import open_capture
from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.model.regions import Region
from tests.support.captures import Call, write_bridge

PTX = ".version 8.0\n"


def launch_of(*args):
    return Launch.from_arrays(PTX, "k", args, 1, 32)


def regions_file(folder, *entries, kernel="demo_*"):
    (path := folder / "regions.json").write_text(json.dumps({"version": 1, "kernels": {kernel: entries}}))
    return path


@pytest.mark.parametrize(
    ("options", "element_offset"),
    [
        ({}, lambda y, x, c: (y * 5 + x) * 64 + c),
        ({"planes": 32}, lambda y, x, c: 32 * ((c // 32 * 3 + y) * 5 + x) + c % 32),
        ({"strides": (2, 7, 40)}, lambda y, x, c: 2 * y + 7 * x + 40 * c),
    ],
)
def test_layouts_map_indices_to_offsets_and_back(options, element_offset):
    launch = launch_of(np.arange(4000, dtype=np.uint16))
    region = Region("t", 0, "u16", (3, 5, 64), ("y", "x", "channel"), offset=10, **options)
    placement, index = region.place(launch), np.indices(region.shape)
    offsets = 10 + 2 * element_offset(*index)
    np.testing.assert_array_equal(placement.offsets(index), offsets)
    np.testing.assert_array_equal(launch.view(region), offsets // 2)
    assert placement.stop == offsets.max() + 2
    elements = np.full(8000, -1)
    elements[offsets] = elements[offsets + 1] = np.arange(offsets.size).reshape(offsets.shape)
    np.testing.assert_array_equal(placement.elements(np.arange(8000)), elements)
    buffer = np.zeros(8000, np.uint8)
    placement.write(buffer, np.full(region.shape, 0x0101, np.uint16))
    np.testing.assert_array_equal(buffer, elements >= 0)
    with pytest.raises(Error, match="no element"):
        placement.offsets((3, 0, 0))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dtype": "e4m4"}, "Did you mean e4m3"),
        ({"dtype": complex}, "not an element type"),
        ({"dtype": None}, "not an element type"),
        ({"shape": (2, -4)}, "whole numbers"),
        ({"shape": ()}, "dimensions"),
        ({"dims": ("x", "x")}, "different names"),
        ({"planes": 3}, "planes of 3"),
        ({"planes": 2, "strides": (4, 1)}, "not both"),
        ({"strides": (1,)}, "1 strides for 2"),
        ({"strides": (2, 1)}, "overlap"),
        ({"offset": 1}, "takes bytes 1 to 17 of alloc 0, which has 16"),
        ({"argument": 8}, "The pointers are at: 0"),
    ],
)
def test_bad_regions_are_refused(fields, message):
    launch = launch_of(np.zeros(16, np.uint8), np.int64(3))
    with pytest.raises(Error, match=message):
        Region(**{"name": "t", "argument": 0, "dtype": "f16", "shape": (2, 4), **fields}).place(launch)


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [
        ("e4m3", np.array([0x7E, 0x7E, 0x01, 0xB8], "u1"), [448, 448, 2**-9, -1]),
        ("e5m2", np.array([0x7B, 0x3C], "u1"), [57344, 1]),
        ("bf16", np.array([0x3F80, 0xC040], "u2"), [1, -3]),
        ("f16", np.array([0x7BFF, 0x7BFF], "u2"), [65504, 65504]),
        ("u8", np.array([0x0201], "u2"), [1, 2]),
        ("int8", np.array([0xFF], "u1"), [-1]),
        (np.float64, np.array([0x3FF0000000000001], "u8"), [1 + 2**-52]),
    ],
)
def test_views_decode_and_sum(dtype, stored, values):
    view = launch_of(stored).view(0, dtype)
    assert view.values.tolist() == values
    assert view.sum() == sum(values)


def test_views_start_at_the_pointer_and_are_labelled(tmp_path, layer):
    launch = open_capture(write_bridge(tmp_path, [layer])).launch()
    view = launch.view(16, "u16", (-1, 8), ("row", "column"))
    assert view.sizes == {"row": 128, "column": 8}
    assert view.isel(row=slice(2, 4)).sel(row=2, column=3) == 1024 + 19
    assert launch.recorded.view(56).sel(y=1, x=2, channel=0) == 7
    assert launch.recorded.view(48).sel(y=1, x=0, channel=1) == 13
    for args, message in [
        ((16,), "is unknown"),
        ((0, "u8"), "no pointer"),
        ((48, "u8"), "its own"),
        (("x",), "region"),
    ]:
        with pytest.raises(Error, match=message):
            launch.view(*args)


def test_a_regions_file_reads_sizes_from_the_arguments(tmp_path, layer):
    shape = [{"argument": 4}, {"argument": 0, "type": "u32", "divide": 2}, 8]
    output = {"name": "output", "argument": 40, "dtype": "f32", "shape": shape, "dims": ["y", "x", "channel"]}
    path = regions_file(tmp_path, output, {**output, "name": "optional", "argument": 24})
    root = write_bridge(tmp_path / "capture", [layer, Call("other", layer.args)])
    capture = open_capture(root, regions=path)
    launch = capture.launch("demo")
    assert launch.regions == {"output": Region("output", 40, "f32", (4, 3, 8), ("y", "x", "channel"))}
    assert launch.recorded.view("output").sel(y=1, x=2, channel=3) == 43
    assert not capture.launch("other").regions
    with pytest.raises(Error, match="is null"):
        launch.view("optional")
    path.rename(root / "regions.json")
    assert open_capture(root).launch("demo").regions == launch.regions


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stride": [1]}, "Did you mean strides"),
        ({"shape": [{"argument": 62}]}, "no s32 at offset 62"),
        ({"shape": [{"argument": 0, "type": "f32"}]}, '"type" must be'),
        ({"shape": [{"argument": 0, "divide": 0}]}, '"divide" must be'),
        ({"shape": [{"argument": "0"}]}, "byte offset"),
        ({"shape": [{}]}, "'argument' is missing"),
        ({"shape": [257]}, "which has 1,024"),
        ({"dtype": ["f32"]}, "not an element type"),
        ({"name": "first"}, "two regions named"),
    ],
)
def test_bad_regions_files_are_refused(tmp_path, layer, fields, message):
    entry = {"name": "first", "argument": 40, "dtype": "f32", "shape": [4]}
    regions_file(write_bridge(tmp_path, [layer]), entry, {**entry, "name": "second", **fields})
    with pytest.raises(Error, match=message):
        _ = open_capture(tmp_path).launch().regions


def test_region_objects_must_say_which_kernel(tmp_path, layer):
    write_bridge(tmp_path, [layer, Call("other", layer.args)])
    region = Region("output", 40, "f32", 257)
    with pytest.raises(Error, match="several kernels"):
        open_capture(tmp_path, regions=[region])
    with pytest.raises(Error, match="a pattern"):
        open_capture(tmp_path, regions={"demo": [region]})
    assert "which has 1,024" in repr(open_capture(tmp_path, regions={"other": [region]}).launch("other"))
