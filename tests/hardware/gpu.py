"""Run a kernel k(in, out) on an NVIDIA card. It needs only the driver, which compiles the PTX."""

import functools
from ctypes import addressof, c_void_p

import numpy as np

from tests.support import record_on_gpu as driver

_open_device = functools.cache(driver.open_device)


def run_on_gpu(ptx, data, size, grid, block, shared=0):
    """The `size` bytes of `out`, which start as zeros."""
    _open_device()
    pointers = [driver.upload(data.tobytes()), driver.upload(bytes(size))]
    arguments = (c_void_p * 2)(*map(addressof, pointers))
    kernel = driver.load_kernel(ptx.encode(), "k")
    driver.call("cuLaunchKernel", kernel, grid, 1, 1, block, 1, 1, shared, None, arguments, None)
    driver.call("cuCtxSynchronize")
    out = np.frombuffer(driver.download(pointers[1], size), np.uint8)
    for pointer in pointers:
        driver.call("cuMemFree_v2", pointer)
    return out
