"""Laying out a grid of any shape, or tiles, as flat pictures."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

NO_CELL = -1

_LONGEST_LINE = 50
_ALONG = "offset in the row"


@dataclass(frozen=True)
class Panel:
    title: str
    cells: NDArray[np.intp]  # by row and column: a flat index into the Dataset, or NO_CELL
    row_ticks: NDArray[np.intp]
    column_ticks: NDArray[np.intp]
    row_label: str
    column_label: str


def panels_of(blocks: xr.Dataset) -> list[Panel]:
    if "tile" in blocks.dims:
        return [_tiles(blocks, name) for name in dict.fromkeys(blocks["output"].values.tolist())]
    dims = [dim for dim in ("z", "y", "x") if blocks.sizes[dim] > 1] or ["x"]
    cells = np.arange(blocks["ran"].size).reshape([blocks.sizes[dim] for dim in dims])
    if len(dims) == 1:
        return [_line(len(cells), dims[0])]
    rows, columns = map(np.arange, cells.shape[-2:])
    planes = {"": cells} if len(dims) == 2 else {f"z = {z}": plane for z, plane in enumerate(cells)}
    labels = f"block {dims[-2]}", f"block {dims[-1]}"
    return [Panel(title, plane, rows, columns, *labels) for title, plane in planes.items()]


def _line(length: int, dim: str) -> Panel:
    """A long line is wrapped at a round number, so that a block is the sum of its two ticks."""
    if length <= _LONGEST_LINE:
        return Panel("", np.arange(length)[None], np.arange(0), np.arange(length), "", f"block {dim}")
    width = next(each * 10**power for power in range(1, 6) for each in (1, 2, 5) if (each * 10**power) ** 2 >= length)
    cells = np.arange(-(-length // width) * width).reshape(-1, width)
    return Panel(
        "", np.where(cells < length, cells, NO_CELL), cells[:, 0], cells[0], f"block {dim} at the left", _ALONG
    )


def _tiles(blocks: xr.Dataset, output: str) -> Panel:
    numbers = np.flatnonzero(blocks["output"].values == output)
    tops, row = np.unique(blocks["top"].values[numbers], return_inverse=True)
    lefts, column = np.unique(blocks["left"].values[numbers], return_inverse=True)
    cells = np.full((len(tops), len(lefts)), NO_CELL)
    cells[row, column] = numbers
    is_picture = "," in str(blocks["tile"].values[numbers[0]]).removeprefix(output)
    return Panel(output, cells, tops, lefts, *(("row", "column") if is_picture else ("position at the left", _ALONG)))
