"""The five files of binary16 values that a runner writes for each frame."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.runners.candidates.case_file import CaseFile

Values: TypeAlias = NDArray[np.float16]

_KINDS = ("312", "288", "296", "304", "head")  # the image; colour, luma and feature history; the network's output
_CHANNELS = 4
_LEAST_VARIANCE = 1e-6
_CHUNK = 1 << 22  # values; the image of one 4K frame has 33 million


def products_of_frame(frame: int) -> list[str]:
    return [f"frame-{frame}.{kind}.bin" for kind in _KINDS]


def expected_products(case: CaseFile) -> list[str]:
    return [name for frame in range(case.frames) for name in products_of_frame(frame)]


def is_image(name: str) -> bool:
    return name.endswith(".312.bin")


def products_in(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(folder.glob("frame-*.bin")) if _is_own_file(path)}


def delete_products(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if _is_own_file(folder / name):
            (folder / name).unlink()


def read_product(path: Path, case: CaseFile) -> Values:
    """As (y, x, channel) when the case's size accounts for the file's, and otherwise flat."""
    values = np.fromfile(path, "<f2")
    shape = _shape(path.name, case)
    return values.reshape(shape) if shape and math.prod(shape) == values.size else values


def is_finite(values: Values) -> bool:
    return not any(((chunk.view(np.uint16) & 0x7C00) == 0x7C00).any() for chunk in _chunks(values))


def is_uniform(image: Values) -> bool:
    """Each channel is measured from its own mean, or opaque black would count as varied."""
    channels = math.gcd(image.size, _CHANNELS)
    means = image.reshape(-1, channels).mean(0, dtype=np.float64)
    squares = sum(np.square(chunk.reshape(-1, channels) - means).sum() for chunk in _chunks(image))
    return bool(squares / image.size <= _LEAST_VARIANCE)


def _chunks(values: Values) -> Iterator[Values]:
    flat = values.reshape(-1)
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


def _shape(name: str, case: CaseFile) -> tuple[int, int, int] | None:
    if case.size is None:
        return None
    width, height = case.size
    across, down = (max(256, math.ceil(side / 128) * 32) for side in case.size)  # a token for each 4x4 pixels
    image = (height, width, _CHANNELS)
    shapes = [image, image, (2 * height, 2 * width, 1), (down, across, 4), (down, across, 40)]
    return dict(zip(_KINDS, shapes, strict=True))[name.split(".")[1]]


def _is_own_file(path: Path) -> bool:
    """The output folder is given by its real path, so any link on the way was left by the runner."""
    return os.path.isfile(path) and Path(os.path.realpath(path)) == path
