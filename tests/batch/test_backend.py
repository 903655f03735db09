"""`xr.open_datatree(path, engine="rrlab")`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import rrlab
from rrlab.model.contents import InFile
from tests.support.scaling import mixed_capture


@pytest.mark.parametrize("name", ["temporal_filter", "k_enc2", "m_enc1"])
def test_the_tree_has_what_views_have(name):
    capture = rrlab.example_capture(name)
    launch = capture.launches[0]
    node = xr.open_datatree(capture.path, engine="rrlab")[launch.path.name]
    assert (node.attrs["kernel"], node.attrs["grid"]) == (launch.kernel, launch.grid)
    assert launch.regions or launch.images
    for region in launch.regions:
        np.testing.assert_array_equal(node["before"][region], launch.view(region))
        np.testing.assert_array_equal(node["after"][region][::-2, [2, 0]], launch.recorded.view(region)[::-2, [2, 0]])
    for offset, image in launch.images.items():
        np.testing.assert_array_equal(node["before"][f"{image.kind}_{offset}"], launch.view(offset))
        if image.kind == "surface":
            np.testing.assert_array_equal(node["after"][f"surface_{offset}"], launch.recorded.view(offset))
    for key in launch.allocations:
        assert node["before"][f"alloc_{key}"].values.tobytes() == (launch.path / f"alloc-{key}.bin").read_bytes()


def test_opening_and_printing_read_no_data(tmp_path, monkeypatch):
    root, _ = mixed_capture(tmp_path)
    monkeypatch.setattr(InFile, "_load", lambda *_: pytest.fail("It read a file."))
    tree = xr.open_datatree(root, engine="rrlab")
    assert "alloc_0" in repr(tree)
    assert [each.attrs["frame"] for each in tree.children.values()] == [1, 1, 1, 2]


def test_arrays_can_be_pickled_and_read_from_threads(pool):
    capture = rrlab.example_capture("k_enc2")
    launch = capture.launches[0]
    name = next(iter(launch.regions))
    packed = pickle.dumps(xr.open_dataset(capture.path, engine="rrlab", group=f"{launch.path.name}/before")[name])
    assert len(packed) < 5000
    array = pickle.loads(packed)
    rows = pool.map(lambda y: array[y].values, range(len(array)))
    np.testing.assert_array_equal(list(rows), launch.view(name))
    assert array[1, 2, 3].item() == launch.view(name)[1, 2, 3]


def test_clashing_names_and_missing_files_keep_the_rest_readable(tmp_path):
    launch = rrlab.Launch.from_arrays(None, "k", [np.arange(12, dtype=np.int32), np.zeros(4)], 1, 1)
    root = launch.save(tmp_path / "capture")
    next(root.glob("replay/*/alloc-1.bin")).unlink()
    with next(root.glob("replay/*/manifest.txt")).open("a") as manifest:
        manifest.write("variable 0 table\n")
    assert xr.open_dataset(root, engine="rrlab", group="replay-000001-k/before")["alloc_0"].attrs["variable"] == "table"
    regions = [
        rrlab.Region("x", 0, "s32", (3, 4), ("y", "x")),
        rrlab.Region("a/b", 0, "s32", (2, 6), ("y", "x")),
        rrlab.Region("alloc_0", 0, "s32", 2),
    ]
    (node,) = xr.open_datatree(root, engine="rrlab", regions=regions, drop_variables="alloc_0").children.values()
    assert list(node.children) == ["before"]
    assert {name: each.dims for name, each in node["before"].data_vars.items()} == {
        "x": ("y", "x_x"),
        "a_b": ("a_b_y", "a_b_x"),
        "alloc_0_": ("alloc_0_byte",),
    }
    assert node["before"]["a_b"].values[1, 0] == 6
    assert "alloc-1.bin is missing" in node["before"].attrs["notes"]
    with pytest.raises(rrlab.Error, match="There is no launch folder 'other'"):
        xr.open_dataset(root, engine="rrlab", group="other")


def test_opening_other_files_loads_nothing_heavy():
    code = "import sys, xarray as xr; xr.backends.list_engines()['rrlab']; "
    code += "print(*{'numba', 'llvmlite', 'rrlab.capture', 'ipywidgets'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []
