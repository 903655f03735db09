"""What the drawn error map says of each block: a state, and how bad it is."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from numpy.typing import NDArray

from rrlab.comparison.comparison import Comparison
from rrlab.errors import Error, suggestion
from rrlab.widgets.panels import NO_CELL

RAMP = ListedColormap(colormaps["Blues"](np.linspace(0.4, 1, 256)))

_NOT_METRICS = ("ran", "elements", "peak", "nonfinite_expected", "nonfinite_actual")


class State(IntEnum):
    """In rising order of what must stay visible when several blocks share a cell."""

    ABSENT = 0
    NOT_RUN = 1
    NO_OUTPUT = 2
    IDENTICAL = 3
    UNMEASURED = 4
    MEASURED = 5
    NONFINITE = 6


@dataclass(frozen=True)
class Field:
    """A state and a shade for each block, flat."""

    metric: str
    states: NDArray[np.intp]
    shades: NDArray[np.float64]  # from 0 to 1, which is the worst
    colours: ScalarMappable | None
    worst: int | None

    @classmethod
    def of(cls, diff: Comparison, metric: str, scale: str) -> "Field":
        blocks = diff.blocks
        metrics = [str(name) for name in blocks.data_vars if name not in _NOT_METRICS]
        if metric not in metrics:
            raise Error(
                f"Unknown metric {metric!r}.{suggestion(str(metric), metrics)} There are: {', '.join(metrics)}."
            )
        if metric == "psnr" and scale == "log":
            raise Error('PSNR is logarithmic already. Use scale="linear".')
        values = _flat(blocks, metric).astype(np.float64)
        differs, nonfinite = _flat(blocks, "differing") > 0, _flat(blocks, "nonfinite_differing") > 0
        measured = differs & ~nonfinite & np.isfinite(values) & ((values > 0) | (metric == "psnr"))
        conditions = {
            State.NONFINITE: nonfinite,
            State.MEASURED: measured,
            State.UNMEASURED: differs,
            State.IDENTICAL: _flat(blocks, "elements") > 0,
            State.NO_OUTPUT: _flat(blocks, "ran"),
        }
        states = np.select(list(conditions.values()), list(conditions), State.NOT_RUN)
        shades, colours = np.zeros(len(values)), None
        if measured.any():
            norm = _norm(values[measured], metric, scale)
            shades[measured] = 1 - norm(values[measured]) if metric == "psnr" else norm(values[measured])
            colours = ScalarMappable(norm, RAMP.reversed() if metric == "psnr" else RAMP)
        return cls(metric, states, shades, colours, _worst_number(diff))

    def severity(self, cells: NDArray[np.intp]) -> NDArray[np.float64]:
        """The state, plus half the shade: one number whose maximum is what a shared cell should show."""
        return np.where(cells == NO_CELL, State.ABSENT, self.states[cells] + self.shades[cells] / 2)


def _flat(blocks: xr.Dataset, name: str) -> NDArray[Any]:
    return blocks[name].values.ravel()


def _norm(values: NDArray[np.float64], metric: str, scale: str) -> Normalize:
    low, high = values.min(), values.max()
    if scale == "log":
        return LogNorm(min(low, high / 10), high)
    return Normalize(low, max(high, low + 1)) if metric == "psnr" else Normalize(0, high)


def _worst_number(diff: Comparison) -> int | None:
    for label in diff.worst_blocks(1):
        if isinstance(label, str):
            return int(np.argmax(_flat(diff.blocks, "tile") == label))
        return int(np.ravel_multi_index(label[::-1], diff.blocks["ran"].shape))
    return None
