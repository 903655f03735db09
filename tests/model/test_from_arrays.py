"""Launches made from NumPy values. ctypes is the judge of C's layout."""

import ctypes

import numpy as np
import pytest

from rrlab.capture.launch import Launch
from rrlab.errors import Error

PTX = ".version 8.0\n"


def launch_of(*args):
    return Launch.from_arrays(PTX, "k", args, 1, 32)


def structure(*types):
    fields = [(f"field{position}", each) for position, each in enumerate(types)]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


def test_arguments_are_packed_as_in_c():
    pair = structure(ctypes.c_int16, ctypes.c_float)
    block = structure(ctypes.c_int8, ctypes.c_uint64, ctypes.c_int16, pair, ctypes.c_uint64, ctypes.c_double)
    by_value = np.zeros((), np.dtype("i2,f4", align=True))
    by_value["f0"], by_value["f1"] = 4, 0.5
    launch = launch_of(np.int8(-1), np.zeros(3), np.int16(3), by_value[()], None, np.float64(2.5))
    unpacked = block.from_buffer_copy(launch.args)
    assert len(launch.args) == ctypes.sizeof(block)
    assert (unpacked.field0, unpacked.field1, unpacked.field2) == (-1, launch.allocations[0].base, 3)
    assert (unpacked.field3.field0, unpacked.field3.field1, unpacked.field4, unpacked.field5) == (4, 0.5, 0, 2.5)
    assert launch_of(np.int8(1), b"abcd").args == b"\1\0\0\0abcd"


def test_arrays_are_copied_and_become_regions():
    rows, columns = np.arange(6, dtype=np.float16).reshape(2, 3), np.arange(6).reshape(2, 3).copy(order="F")
    launch = launch_of(rows, np.int32(0), columns, np.zeros(0, np.float32))
    rows[:] = 0
    launch.allocations[0].private_copy()[:] = 0
    assert launch.view("arg0").values.tolist() == launch.view("arg2").values.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert launch.allocations[1].read().view(columns.dtype).tolist() == [0, 3, 1, 4, 2, 5]
    assert launch.view("arg3").size == 0


def test_views_that_overlap_share_an_allocation():
    base = np.arange(64, dtype=np.uint8)
    launch = launch_of(base[4:12].view(np.uint32), np.zeros(2), base[1:9], base[1:9])
    first, other, second, third = launch.pointers.values()
    assert first.allocation == second.allocation != other.allocation
    assert (first.delta - second.delta, first.delta % 4, second) == (3, 0, third)
    assert launch.view("arg2").values.tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        (3, r"np\.int32\(3\)"),
        (0.5, r"np\.float32\(0\.5\)"),
        ([1, 2], "is a list"),
        (np.arange(8)[::2], "not contiguous"),
        (np.array(3), "no dimensions"),
        (np.zeros(2, ">f4"), "little-endian"),
        (np.array([None]), "dtype object"),
        (np.zeros((), "i1,f4")[()], "align=True"),
    ],
)
def test_values_without_one_meaning_are_refused(arg, message):
    with pytest.raises(Error, match=message):
        launch_of(arg)


def test_geometry():
    launch = Launch.from_arrays(PTX, "k", [], (2, np.int64(3)), 64, shared=16)
    assert (launch.grid, launch.block, launch.shared, launch.defaults.ptx) == ((2, 3, 1), (64, 1, 1), 16, PTX)
    for grid in (0, (1, 1, 1, 1), (), 1.5, "8", 1 << 32):
        with pytest.raises(Error, match="grid must be"):
            Launch.from_arrays(PTX, "k", [], grid, 1)
