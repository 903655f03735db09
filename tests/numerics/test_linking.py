"""Routines call helpers that the process must supply, and each system has them in another place."""

import ctypes
import math

import numpy as np
import pytest

from rrlab.numerics.formats import F64, U32, U64
from rrlab.numerics.lanes import Buffer, constant, library_function, scratch
from rrlab.numerics.lanes.routines import Routine


def run(body, array):
    def returning(address):
        body(address)
        return constant(0, U32)

    ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p)(Routine(returning, [U64]).address)(array.ctypes.data)
    return array.tolist()


def test_the_c_librarys_functions():
    names = ["exp2", "log", "log2", "sin", "cos", "asin", "acos", "atan", "sinh", "cosh", "tanh"]

    def apply_each(address):
        numbers = Buffer(address, F64)
        for index, name in enumerate(names):
            numbers[index] = library_function(name, numbers[index])

    expected = [getattr(math, name)(0.3) for name in names]
    assert run(apply_each, np.full(len(names), 0.3)) == pytest.approx(expected, rel=1e-15)


def test_a_frame_of_many_pages_for_which_windows_calls_chkstk():
    def pass_through_the_stack(address):
        words, frame = Buffer(address, U32), scratch(U32, 50_000)
        frame[words[0]] = words[2]
        words[3] = frame[words[1]]

    assert run(pass_through_the_stack, np.array([5, 5, 77, 0], np.uint32))[3] == 77
