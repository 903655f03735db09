"""`error_map`: a comparison's blocks, laid out as flat panels, shaded by how bad each is, and drawn by matplotlib."""

import io
import math
import re
import textwrap
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rrlab.comparison.comparison import Comparison
from rrlab.errors import Error, suggestion

NO_CELL = -1

_LONGEST_LINE = 50
_ALONG = "offset in the row"
RAMP = ListedColormap(colormaps["Blues"](np.linspace(0.35, 0.85, 256)))
_NOT_METRICS = ("ran", "elements", "peak", "nonfinite_expected", "nonfinite_actual")
_FOLDER_OF_DATA = re.compile(r"(?<!\w)(?:[A-Za-z]:)?[\\/](?:.*?[\\/])??(?=[\w.+-]+\.bin )")
# Blue against orange survives every kind of colour blindness. Hatching and crosses need no colour at all.
# The greys let the page through, so that they suit a dark one too.
_COLOURS = ["none", "none", "#808080a0", "#80808024", "#f0d442", "none", "#d55e00"]
INK = "#787878"  # as legible on black as on white
_HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": "#808080", "hatch": "///", "linewidth": 0}
_RING: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgecolor": "#e69f00", "linestyle": ""}
_CROSS: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": ""}
_UNCLIPPED: dict[str, Any] = {"clip_on": False, "in_layout": False}
_MOST_PANELS = 12
_MOST_CELLS_A_SIDE = 256  # a cell must cover a pixel, or the one bad block might not be drawn
_MOST_RULED = 64
_MOST_MARKS = 500
_WIDTH = 7.5  # inches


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


class BlockState(IntEnum):
    """In rising order of what must stay visible when several blocks share a cell."""

    ABSENT = 0
    NOT_RUN = 1
    NO_OUTPUT = 2
    IDENTICAL = 3
    UNMEASURED = 4
    MEASURED = 5
    NONFINITE = 6


@dataclass(frozen=True)
class Shading:
    """A state and a shade for each block, flat."""

    metric: str
    states: NDArray[np.intp]
    shades: NDArray[np.float64]  # from 0 to 1, which is the worst
    colours: ScalarMappable | None
    worst: int | None

    @classmethod
    def of(cls, diff: Comparison, metric: str, scale: str) -> "Shading":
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
            BlockState.NONFINITE: nonfinite,
            BlockState.MEASURED: measured,
            BlockState.UNMEASURED: differs,
            BlockState.IDENTICAL: _flat(blocks, "elements") > 0,
            BlockState.NO_OUTPUT: _flat(blocks, "ran"),
        }
        states = np.select(list(conditions.values()), list(conditions), BlockState.NOT_RUN)
        shades, colours = np.zeros(len(values)), None
        if measured.any():
            norm = _norm(values[measured], metric, scale)
            shades[measured] = 1 - norm(values[measured]) if metric == "psnr" else norm(values[measured])
            colours = ScalarMappable(norm, RAMP.reversed() if metric == "psnr" else RAMP)
        return cls(metric, states, shades, colours, _worst_number(diff))

    def severity(self, cells: NDArray[np.intp]) -> NDArray[np.float64]:
        """The state, plus half the shade: one number whose maximum is what a shared cell should show."""
        return np.where(cells == NO_CELL, BlockState.ABSENT, self.states[cells] + self.shades[cells] / 2)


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


def without_folders(verdict: str) -> str:
    """A verdict names the files that it could not use, and a saved picture holds no local path."""
    return _FOLDER_OF_DATA.sub("", verdict)


class NotebookFigure(Figure):
    """Shows in a notebook without pyplot, which would show it twice and keep it alive; and there has no background."""

    def suit_any_page(self) -> None:
        """To be called when all is drawn."""
        for text in self.findobj(Text):
            text.set_color(INK)
        for axes in self.axes:
            axes.tick_params(which="both", colors=INK)
            axes.spines[:].set_edgecolor(INK)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", transparent=True)
        return picture.getvalue()


def error_map(
    diff: Comparison,
    metric: str | None = None,
    *,
    output: str | None = None,
    scale: Literal["linear", "log"] = "linear",
) -> Figure:
    """Draw one figure of `diff.blocks` over the grid. Darker is worse.

    `metric` is by default "max_abs", or "differing" where bytes of unknown type differ. `output` picks one of
    `diff.outputs`. The matplotlib Figure shows in a notebook, and has `savefig`.
    """
    if not isinstance(diff, Comparison):
        raise Error(
            f"error_map takes a Comparison, such as diff.first.outputs for captures, not {type(diff).__name__}."
        )
    if scale not in ("linear", "log"):
        raise Error(f'scale must be "linear" or "log", not {scale!r}.')
    diff = diff if output is None else diff.outputs[output]
    check_is_drawable(diff)
    shading = Shading.of(diff, metric or default_metric(diff), scale)
    panels = panels_of(diff.blocks)
    shown = _worst_panels(panels, shading)

    verdict = without_folders(diff.verdict)
    title = textwrap.fill(f"{output}: {verdict}" if output else verdict, 80)
    if "tile" in diff.blocks.dims:
        title += "\n" + textwrap.shorten(f"Tiles: {diff.blocks.attrs['source']}", 85)
    if len(shown) < len(panels):
        title += f"\nShowing the worst {len(shown)} of {len(panels):,} panels"
    figure, axes = _frame(shown)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    for each, panel in zip(axes, shown, strict=True):
        _draw(each, panel, shading, _MOST_CELLS_A_SIDE // math.isqrt(len(shown) * 2 - 1))
    _explain(figure, axes, shading, diff)
    figure.suit_any_page()
    return figure


def check_is_drawable(diff: Comparison) -> None:
    if not diff.outputs:
        raise Error(" ".join(["Nothing was compared, so there is nothing to draw.", *diff.notes]))


def default_metric(diff: Comparison) -> str:
    return "differing" if diff.figures["untyped"] else "max_abs"


def _worst_panels(panels: list[Panel], shading: Shading) -> list[Panel]:
    ranked = sorted(range(len(panels)), key=lambda number: -shading.severity(panels[number].cells).max())
    return [panels[number] for number in sorted(ranked[:_MOST_PANELS])]


def _box_aspect(panel: Panel) -> float:
    """Square cells, unless that makes a sliver."""
    rows, columns = panel.cells.shape
    return float(np.clip(rows / columns, 0.12, 2))


def _frame(panels: list[Panel]) -> tuple[NotebookFigure, list[Axes]]:
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    height = float(np.clip((_WIDTH - 1.5) / columns * max(map(_box_aspect, panels)), 1.2, 4.2))
    engine = ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08, compress=True)
    figure = NotebookFigure((_WIDTH, rows * (height + 0.55) + 0.9), dpi=110, layout=engine)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(len(panels))]


def _draw(axes: Axes, panel: Panel, shading: Shading, most_cells: int) -> None:
    rows, columns = panel.cells.shape
    severity, strides = _pooled(shading.severity(panel.cells), most_cells)
    states = severity.astype(np.intp)
    picture = np.where(
        (states == BlockState.MEASURED)[..., None], RAMP(severity % 1 * 2), to_rgba_array(_COLOURS)[states]
    )
    if len(not_run := np.argwhere(states == BlockState.NOT_RUN)):
        squares = ((not_run[:, None] + [(0, 0), (0, 1), (1, 1), (1, 0)]) * strides - 0.5)[..., ::-1]
        axes.add_artist(PathPatch(Path.make_compound_path_from_polys(squares), **_HATCHED))
    bottom, right = np.multiply(states.shape, strides) - 0.5
    axes.imshow(picture, extent=(-0.5, right, bottom, -0.5), interpolation="nearest", aspect="auto")
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), box_aspect=_box_aspect(panel))
    axes.set(xlabel=panel.column_label, ylabel=panel.row_label)
    axes.set_title(panel.title, fontsize="medium", parse_math=False)
    axes.spines[:].set_visible(False)  # a frame would cover the outermost blocks of a large grid
    _set_ticks(axes.xaxis, panel.column_ticks)
    _set_ticks(axes.yaxis, panel.row_ticks)
    is_coarse = max(rows, columns) <= _MOST_RULED
    if is_coarse:
        axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, "#80808060", linewidth=0.6)
        axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, "#80808060", linewidth=0.6)

    def centres(chosen: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        row, column = ((np.argwhere(chosen) + 0.5) * strides - 0.5).T
        return column, row

    if (
        max(strides) > 1 and (differing := states > BlockState.IDENTICAL).sum() <= _MOST_MARKS
    ):  # single pixels are overlooked
        axes.scatter(*centres(differing), s=16, c=picture[differing], marker="s", linewidths=0, **_UNCLIPPED)
    if (nonfinite := states == BlockState.NONFINITE).sum() <= _MOST_MARKS:
        axes.plot(*centres(nonfinite), markersize=7 if is_coarse else 4, **_CROSS)
    if shading.worst is not None:
        axes.plot(
            *np.nonzero(panel.cells == shading.worst)[::-1], markersize=15, markeredgewidth=2, **_RING, **_UNCLIPPED
        )


def _pooled(severity: NDArray[np.float64], most: int) -> tuple[NDArray[np.float64], list[int]]:
    """At most `most` cells a side, each the worst of the blocks in it, and how many those are along each side."""
    strides = [math.ceil(length / most) for length in severity.shape]
    for axis, step in enumerate(strides):
        severity = np.maximum.reduceat(severity, np.arange(0, severity.shape[axis], step), axis)
    return severity, strides


def _set_ticks(axis: Axis, labels: NDArray[np.intp]) -> None:
    most = 5 if labels.max(initial=0) >= 1000 else 8
    places = MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]).tick_values(0, max(len(labels) - 1, 1))
    inside = [int(place) for place in places if 0 <= place < len(labels)]
    axis.set_ticks(inside, [f"{labels[place]:,}" for place in inside], fontsize="small")


def _explain(figure: Figure, axes: list[Axes], shading: Shading, diff: Comparison) -> None:
    if shading.colours:
        is_flat = len(axes) == 1 and (axes[0].get_box_aspect() or 1) < 0.3
        label = "psnr (dB)" if shading.metric == "psnr" else shading.metric
        is_count = shading.metric not in ("max_abs", "rms", "psnr") and not isinstance(shading.colours.norm, LogNorm)
        ticks = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]) if is_count else None
        location: Literal["bottom", "right"] = "bottom" if is_flat else "right"
        figure.colorbar(shading.colours, ax=axes, label=label, ticks=ticks, location=location, aspect=30)
    names = {
        BlockState.IDENTICAL: "identical",
        BlockState.NONFINITE: "NaN or infinity",
        BlockState.UNMEASURED: "within the tolerance"
        if shading.metric == "failing"
        else f"differs, but not in {shading.metric}",
        BlockState.NO_OUTPUT: "nothing compared",
        BlockState.NOT_RUN: "not run",
    }
    entries: dict[str, Any] = {name: _swatch(state) for state, name in names.items() if (shading.states == state).any()}
    for label in map(str, diff.worst_blocks(1)):
        entries[f"worst: {label}"] = Line2D([], [], markersize=9, markeredgewidth=2, **_RING)
    legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize="small")


def _swatch(state: BlockState) -> Artist | tuple[Artist, Artist]:
    if state == BlockState.NOT_RUN:
        return Patch(**_HATCHED)
    patch = Patch(facecolor=_COLOURS[state], edgecolor="#a0a0a0", linewidth=0.5)
    return (patch, Line2D([], [], **_CROSS)) if state == BlockState.NONFINITE else patch
