"""A frame runner's case file, the five files of f16 values that it writes for each frame, and how those differ."""

import hashlib
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.building import Ownership, compare_pairing
from rrlab.comparison.comparison import Comparison, SideNames
from rrlab.comparison.elements import ElementType, Tolerance, bits_of
from rrlab.comparison.pair import Pair, Side
from rrlab.comparison.pairing import Pairing
from rrlab.comparison.spans import Spans
from rrlab.errors import Error
from rrlab.files import read_text
from rrlab.model.regions import Region
from rrlab.numerics.formats import F16

_WORD = re.compile(r'"((?:\\.|[^"\\])*)"|(\S+)')
_FILE_WORDS = {"shape": slice(0, 1), "history": slice(0, 3), "image": slice(1, 2), "frame": slice(0, 3)}
Values: TypeAlias = NDArray[np.float16]
_KINDS = ("312", "288", "296", "304", "head")  # the image; colour, luma and feature history; the network's output
_CHANNELS = 4
_LEAST_VARIANCE = 1e-6
_CHUNK = 1 << 22  # values; the image of one 4K frame has 33 million


@dataclass(frozen=True)
class CaseFile:
    """What rrlab needs of it. Judging its other lines is left to the runner."""

    path: Path
    frames: int
    size: tuple[int, int] | None  # width and height, unless a geometry record holds them
    files: Mapping[str, Path]  # by the name that the case gives them


def read_case(path: Path, cwd: Path) -> CaseFile:
    frames, size, files = 0, None, {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        keyword, *words = _words(line) or [""]
        frames += keyword in ("frame", "frame_auto")
        if keyword == "output" and len(words) == 2 and all(re.fullmatch(r"[1-9][0-9]{0,5}", each) for each in words):
            size = int(words[0]), int(words[1])
        for name in words[_FILE_WORDS.get(keyword, slice(0))]:
            if not os.path.isfile(cwd / name):
                raise Error(f"Line {number} of {path} names {name}, which is not a file. Paths start from {cwd}.")
            files[name] = cwd / name
    if not frames:
        raise Error(f"{path} has no frame or frame_auto line, so there would be nothing to compare.")
    return CaseFile(path, frames, size, files)


def _words(line: str) -> list[str]:
    return [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in _WORD.findall(line)]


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


@dataclass(frozen=True)
class ProductDifference:
    """How far one product is from the baseline's. A Comparison would keep both files in memory."""

    elements: int
    differing: int
    max_abs: float
    max_ulps: float
    worst: tuple[int, ...]  # (y, x, channel), or (index,) in a product of unknown shape

    @classmethod
    def between(cls, expected: Values, actual: Values) -> Self:
        comparison = compare_products({"product": (expected, actual)}, "baseline", "build")
        figures, (worst,) = comparison.figures, comparison.differences(limit=1)
        return cls(expected.size, int(figures["differing"]), figures["max_abs"], figures["max_steps"], worst.index)


def compare_products(products: Mapping[str, tuple[Values, Values]], expected: str, actual: str) -> Comparison:
    """One output for each name, from its values in the two builds. They must agree in size."""
    pairs = []
    for name, (old, new) in products.items():
        layout = Region(name, 0, F16, old.shape, ("y", "x", "channel") if old.ndim == 3 else None)
        sides = Side(bits_of(old)), Side(bits_of(new))
        pairs.append(Pair(layout, ElementType.plain(F16), None, *sides, Spans.of(0, old.size)))
    ownership = Ownership((), "a runner does not say which block wrote what")
    return compare_pairing(SideNames(None, expected, actual), Pairing(pairs, []), (), Tolerance(), lambda _: ownership)


def are_comparable(expected: Path, actual: Path) -> bool:
    """Whether two files hold the same whole number of values."""
    size = expected.stat().st_size
    return size == actual.stat().st_size and size % F16.size == 0


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
