"""Record texture and surface instructions on an NVIDIA card.

usage: python -m tests.hardware.record_images images.npz|volumes.npz [THREADS]

A case that the card refuses ends its process, so the cases run in a child that is started again after each.
"""

import functools
import json
import multiprocessing
import struct
import sys
from ctypes import addressof, byref, c_uint64, c_void_p

import numpy as np

from tests.hardware.image_cases import all_cases
from tests.hardware.volume_cases import volume_cases
from tests.support import record_on_gpu as driver
from tests.support.image_kernels import kernel_text

_HOST, _ARRAY = 1, 3  # kinds of memory
_LINEAR = 2  # a kind of resource
_LAYERED, _SURFACE_ACCESS = 1, 2  # flags of an array
_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")


def _copy(array, texels, to_device):
    """Through a CUDA_MEMCPY3D."""
    depth, height = (1, *texels.shape)[-4:-2]
    row = texels.nbytes // (depth * height)
    host = struct.pack("<11Q", 0, 0, 0, 0, _HOST, texels.ctypes.data, 0, 0, 0, row, height)
    device = struct.pack("<11Q", 0, 0, 0, 0, _ARRAY, 0, 0, array.value, 0, 0, 0)
    ends = host + device if to_device else device + host
    driver.call("cuMemcpy3D_v2", ends + struct.pack("<3Q", row, height, depth))


def _handle(case, array, texels):
    handle, resource = c_uint64(), struct.pack("<2Q", 0, array.value).ljust(144, b"\0")
    if case.get("is_linear"):
        fields = _LINEAR, driver.upload(texels.tobytes()).value, case["code"], texels.shape[2], texels.nbytes
        resource = struct.pack("<2Q2IQ", *fields).ljust(144, b"\0")
    if sampler := case.get("sampler"):
        x, y, z = map(_ADDRESS_MODES.index, (sampler["address"] * 2)[:3])
        flags = sampler["read_as_integer"] | sampler["normalized_coordinates"] << 1
        description = struct.pack(
            "<7I7f", x, y, z, sampler["filter"] == "linear", flags, 0, 0, 0, 0, 0, *sampler["border"]
        )
        driver.call("cuTexObjectCreate", byref(handle), resource, description.ljust(104, b"\0"), None)
    else:
        driver.call("cuSurfObjectCreate", byref(handle), resource)
    return handle


@functools.cache
def _kernel(statement):
    return driver.load_kernel(kernel_text(statement).encode(), "k")


def run(case, texels, operands):
    """The threads' results, and the texels afterwards."""
    array, texels = c_void_p(), texels.copy()
    depth, height, width, channels = (0, *texels.shape)[-4:]
    shape = width, 0 if case["is_1d"] else height, depth, case["code"], 4 if case["code"] == 80 else channels
    flags = (0 if "sampler" in case else _SURFACE_ACCESS) | (_LAYERED if case.get("geometry") in ("a1d", "a2d") else 0)
    driver.call("cuArray3DCreate_v2", byref(array), struct.pack("<3Q4I", *shape, flags, 0))
    _copy(array, texels, to_device=True)
    values = _handle(case, array, texels), driver.upload(operands.tobytes()), driver.upload(bytes(16 * len(operands)))
    arguments = (c_void_p * 3)(*map(addressof, values))
    driver.call(
        "cuLaunchKernel", _kernel(case["statement"]), len(operands) // 32, 1, 1, 32, 1, 1, 0, None, arguments, None
    )
    driver.call("cuCtxSynchronize")
    _copy(array, texels, to_device=False)
    return np.frombuffer(driver.download(values[2], 16 * len(operands)), np.uint32).reshape(-1, 4), texels


def _work(cases, pipe):
    driver.open_device()
    for case in cases:
        try:
            pipe.send(run(*case))
        except SystemExit as failure:
            pipe.send(str(failure))
            if "Synchronize" in str(failure):
                return


def outcomes(cases):
    while cases:
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.Process(target=_work, args=(cases, theirs))
        child.start()
        theirs.close()
        outcome = ""
        while cases and not (isinstance(outcome, str) and "Synchronize" in outcome):
            outcome, cases = ours.recv(), cases[1:]
            yield outcome
        child.join()


def record(path, cases):
    """All bytes are in one array, in which the index has each part's start and stop. Equal parts are kept once."""
    index, data, places = [], bytearray(), {}

    def place(array):
        if (part := array.tobytes()) not in places:
            places[part] = len(data), len(data) + len(part)
            data.extend(part)
        return places[part]

    for (case, texels, operands), outcome in zip(cases, outcomes(cases), strict=True):
        entry = case | {
            "shape": texels.shape,
            "dtype": texels.dtype.name,
            "texels": place(texels),
            "in": place(operands),
        }
        if isinstance(outcome, str):
            index.append(entry | {"failure": outcome})
        else:
            index.append(entry | {"out": place(outcome[0]), "after": place(outcome[1])})
    np.savez_compressed(path, index=json.dumps(index), data=np.frombuffer(data, np.uint8))


if __name__ == "__main__":
    chosen = volume_cases if sys.argv[1].endswith("volumes.npz") else all_cases
    record(sys.argv[1], list(chosen(*map(int, sys.argv[2:]))))
