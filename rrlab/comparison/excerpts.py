"""The elements that one block owns, equal ones too, and the way from an element to its block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.pair import Chunk, Pair, chunks
from rrlab.comparison.partition import Label
from rrlab.comparison.spans import NOBODY, Indices
from rrlab.comparison.tally import Runs, element_text
from rrlab.errors import Error
from rrlab.model.regions import Placement

_MOST_GATHERED = 1 << 18
_MOST_SHOWN = 1 << 14
_MOST_CHANNELS = 256
_LINE = 32  # elements of a flat output in one row


def pair_of(diff: Comparison, output: str) -> Pair:
    return diff.outputs[output].pairing.pairs[0]


def position_of(pair: Pair, index: Sequence[int]) -> int:
    """Where an element lies in memory, counted in elements."""
    shape = pair.layout.shape
    if not isinstance(index, tuple | list) or not all(isinstance(each, int | np.integer) for each in index):
        raise Error(f"An element of {pair.name} is a tuple of {len(shape)} whole numbers, not {index!r}.")
    return int(Placement(pair.layout, 0, 0).offsets(index)) // pair.layout.format.size


def owner_of(diff: Comparison, output: str, index: Sequence[int]) -> Label | None:
    """The block or tile that an element counts in, if any."""
    pair, partition = pair_of(diff, output), diff.partition
    position = position_of(pair, index)
    owner = int(Runs.of(Chunk(pair, position, position + 1), partition).owner[0])
    return None if owner == NOBODY else partition.label(partition.parts_of(pair).start + owner)


def values_at(pair: Pair, positions: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The expected and the actual values. Bytes of unknown type stand for themselves."""
    expected, actual = (
        pair.element.values(bits, positions) if pair.element else bits.astype(np.float64)
        for bits in (pair.expected.bits[positions], pair.actual.bits[positions])
    )
    return expected, actual


def both_sides_text(pair: Pair, index: Sequence[int]) -> str:
    """An element's values and bits."""
    position = position_of(pair, index)
    expected, actual = (element_text(pair.element, side.bits, position) for side in (pair.expected, pair.actual))
    return f"{expected} on both sides" if expected == actual else f"expected {expected}, actual {actual}"


def excerpt(diff: Comparison, block: Label, output: str, around: Sequence[int] | None = None) -> xr.Dataset:
    """`expected`, `actual`, `difference` and `differs`, over the last dimension and all the others.

    `flat` is each element's number in C order, or -1 in a cell that the block does not own. Of a large share, only the
    part that holds the element `around` is given, and `attrs["total"]` counts all.
    """
    pair, shape = pair_of(diff, output), pair_of(diff, output).layout.shape
    focus = 0 if around is None else position_of(pair, around)
    positions, total = _owned(diff, pair, block, focus)
    flat = Placement(pair.layout, 0, 0).elements(positions * pair.layout.format.size)
    line = shape[-1] if len(shape) > 1 else _LINE
    (rows, row), (columns, column) = (np.unique(each, return_inverse=True) for each in np.divmod(flat, line))

    nearest = np.abs(positions - focus).argmin() if len(positions) else None
    kept_columns = _page(column, nearest, _MOST_CHANNELS)
    kept_rows = _page(row, nearest, _MOST_SHOWN // max(len(columns[kept_columns]), _LINE))
    kept = (kept_rows.start <= row) & (row < kept_rows.stop)
    kept &= (kept_columns.start <= column) & (column < kept_columns.stop)
    rows, columns, positions = rows[kept_rows], columns[kept_columns], positions[kept]

    def spread(values: NDArray[Any], absent: float) -> tuple[tuple[str, str], NDArray[Any]]:
        cells = np.full((len(rows), len(columns)), absent, values.dtype)
        cells[row[kept] - kept_rows.start, column[kept] - kept_columns.start] = values
        return ("position", "channel"), cells

    expected, actual = values_at(pair, positions)
    differs = pair.expected.bits[positions] != pair.actual.bits[positions]
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.where(differs, actual - expected, 0)
    values = {"expected": expected, "actual": actual, "difference": difference}
    variables = {name: spread(each, np.nan) for name, each in values.items()}
    variables |= {"differs": spread(differs, False), "flat": spread(flat[kept], -1)}
    outer = np.unravel_index(rows, shape[:-1]) if len(shape) > 1 else (rows * _LINE,)
    labels = [", ".join(map(str, each)) for each in zip(*outer, strict=True)]
    return xr.Dataset(variables, {"position": labels, "channel": columns}, {"output": output, "total": total})


def _owned(diff: Comparison, pair: Pair, block: Label, focus: int) -> tuple[Indices, int]:
    """Positions that the block owns, those nearest to `focus` if there are too many, and how many it owns."""
    partition = diff.partition
    part = partition.number(block) - partition.parts_of(pair).start
    found, total = [np.zeros(0, np.int64)], 0
    for chunk in sorted(chunks(pair), key=lambda each: max(each.low - focus, focus + 1 - each.high)):
        runs = Runs.of(chunk, partition)
        if part >= 0 and part in runs.owner:
            owned = np.repeat(runs.owner == part, runs.lengths(len(chunk)))
            positions = np.flatnonzero(owned if chunk.compared is None else owned & chunk.compared)
            if total < _MOST_GATHERED:
                found.append(positions + chunk.low)
            total += len(positions)
    return np.concatenate(found), total


def _page(places: NDArray[np.intp], at: np.intp | None, size: int) -> slice:
    start = 0 if at is None else int(places[at]) // size * size
    return slice(start, start + size)
