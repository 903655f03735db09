"""Reads and writes 3D and layered images, and fetches from linear memory, through the driver alone."""

import zlib

import numpy as np

from tests.hardware.image_cases import image_case
from tests.hardware.record_images import run
from tests.hardware.volume_cases import PLACES, points, read, volume_case
from tests.support.image_kernels import operands_of
from tests.support.record_on_gpu import open_device

HALVES, LANE = (16, "f2", 2), np.arange(32)


def cases():
    sampler = {"address": ("wrap", "mirror", "border"), "normalized_coordinates": True}
    for geometry in ("3d", "a1d", "a2d"):
        yield volume_case(read("tex", geometry), geometry, HALVES, points(32, geometry, normalized=True), **sampler)
        store = f"sust.b.{geometry}.b32.zero [h, {PLACES[geometry]}], {{a}}"
        yield volume_case(store, geometry, HALVES, operands_of(x=LANE // 4 * 4, y=LANE % 5, u=LANE % 4, a=LANE))
    case, *arrays = image_case(
        read("tex", "1d", "f32.s32"), HALVES, operands_of(x=LANE * 9 - 1), 200, 0, filter="point"
    )
    yield case | {"is_linear": True}, *arrays


if __name__ == "__main__":
    open_device()
    for each in cases():
        print([zlib.crc32(array.tobytes()) for array in run(*each)])
