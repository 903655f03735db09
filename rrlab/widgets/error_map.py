"""The per-block error map of a comparison."""

import io
import math
import textwrap
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rrlab.comparison.comparison import Comparison
from rrlab.errors import Error
from rrlab.widgets.captions import without_folders
from rrlab.widgets.panels import Panel, panels_of
from rrlab.widgets.shading import RAMP, Field, State

# Blue against orange survives every kind of colour blindness. Hatching and crosses need no colour at all.
_COLOURS = ["white", "none", "#b0b0b0", "#eeeeee", "#f0d442", "none", "#d55e00"]
_HATCHED: dict[str, Any] = {"facecolor": "white", "edgecolor": "#a0a0a0", "hatch": "////", "linewidth": 0}
_RING: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgecolor": "#e69f00", "linestyle": ""}
_CROSS: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": ""}
_UNCLIPPED: dict[str, Any] = {"clip_on": False, "in_layout": False}

_MOST_PANELS = 12
_MOST_CELLS_A_SIDE = 256  # a cell must cover a pixel, or the one bad block might not be drawn
_MOST_RULED = 64
_MOST_MARKS = 500
_WIDTH = 7.5  # inches


class _MapFigure(Figure):
    """Shows in a notebook without pyplot, which would show it twice and keep it alive."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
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
    if not diff.outputs:
        raise Error(" ".join(["Nothing was compared, so there is nothing to draw.", *diff.notes]))
    field = Field.of(diff, metric or ("differing" if diff.figures["untyped"] else "max_abs"), scale)
    panels = panels_of(diff.blocks)
    shown = _worst_panels(panels, field)

    verdict = without_folders(diff.verdict)
    title = textwrap.fill(f"{output}: {verdict}" if output else verdict, 80)
    if "tile" in diff.blocks.dims:
        title += "\n" + textwrap.shorten(f"Tiles: {diff.blocks.attrs['source']}", 85)
    if len(shown) < len(panels):
        title += f"\nShowing the worst {len(shown)} of {len(panels):,} panels"
    figure, axes = _frame(shown)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    for each, panel in zip(axes, shown, strict=True):
        _draw(each, panel, field, _MOST_CELLS_A_SIDE // math.isqrt(len(shown) * 2 - 1))
    _explain(figure, axes, field, diff)
    return figure


def _worst_panels(panels: list[Panel], field: Field) -> list[Panel]:
    ranked = sorted(range(len(panels)), key=lambda number: -field.severity(panels[number].cells).max())
    return [panels[number] for number in sorted(ranked[:_MOST_PANELS])]


def _box_aspect(panel: Panel) -> float:
    """Square cells, unless that makes a sliver."""
    rows, columns = panel.cells.shape
    return float(np.clip(rows / columns, 0.12, 2))


def _frame(panels: list[Panel]) -> tuple[Figure, list[Axes]]:
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    height = float(np.clip((_WIDTH - 1.5) / columns * max(map(_box_aspect, panels)), 1.2, 4.2))
    engine = ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08, compress=True)
    figure = _MapFigure((_WIDTH, rows * (height + 0.55) + 0.9), dpi=110, layout=engine)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(len(panels))]


def _draw(axes: Axes, panel: Panel, field: Field, most_cells: int) -> None:
    rows, columns = panel.cells.shape
    severity, steps = _pooled(field.severity(panel.cells), most_cells)
    states = severity.astype(np.intp)
    picture = np.where((states == State.MEASURED)[..., None], RAMP(severity % 1 * 2), to_rgba_array(_COLOURS)[states])
    if (states == State.NOT_RUN).any():
        axes.add_patch(Rectangle((0, 0), 1, 1, transform=axes.transAxes, zorder=-1, **_HATCHED))
    bottom, right = np.multiply(states.shape, steps) - 0.5
    axes.imshow(picture, extent=(-0.5, right, bottom, -0.5), interpolation="nearest", aspect="auto")
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), box_aspect=_box_aspect(panel))
    axes.set(xlabel=panel.column_label, ylabel=panel.row_label)
    axes.set_title(panel.title, fontsize="medium", parse_math=False)
    axes.spines[:].set_visible(False)  # a frame would cover the outermost blocks of a large grid
    _set_ticks(axes.xaxis, panel.column_ticks)
    _set_ticks(axes.yaxis, panel.row_ticks)
    is_coarse = max(rows, columns) <= _MOST_RULED
    if is_coarse:
        axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, "white", linewidth=0.6)
        axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, "white", linewidth=0.6)

    def centres(chosen: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        row, column = ((np.argwhere(chosen) + 0.5) * steps - 0.5).T
        return column, row

    if max(steps) > 1 and (differing := states > State.IDENTICAL).sum() <= _MOST_MARKS:  # single pixels are overlooked
        axes.scatter(*centres(differing), s=16, c=picture[differing], marker="s", linewidths=0, **_UNCLIPPED)
    if (nonfinite := states == State.NONFINITE).sum() <= _MOST_MARKS:
        axes.plot(*centres(nonfinite), markersize=7 if is_coarse else 4, **_CROSS)
    if field.worst is not None:
        axes.plot(
            *np.nonzero(panel.cells == field.worst)[::-1], markersize=15, markeredgewidth=2, **_RING, **_UNCLIPPED
        )


def _pooled(severity: NDArray[np.float64], most: int) -> tuple[NDArray[np.float64], list[int]]:
    """At most `most` cells a side, each the worst of the blocks in it, and how many those are along each side."""
    steps = [math.ceil(length / most) for length in severity.shape]
    for axis, step in enumerate(steps):
        severity = np.maximum.reduceat(severity, np.arange(0, severity.shape[axis], step), axis)
    return severity, steps


def _set_ticks(axis: Axis, labels: NDArray[np.intp]) -> None:
    most = 5 if labels.max(initial=0) >= 1000 else 8
    places = MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]).tick_values(0, max(len(labels) - 1, 1))
    inside = [int(place) for place in places if 0 <= place < len(labels)]
    axis.set_ticks(inside, [f"{labels[place]:,}" for place in inside], fontsize="small")


def _explain(figure: Figure, axes: list[Axes], field: Field, diff: Comparison) -> None:
    if field.colours:
        is_flat = len(axes) == 1 and (axes[0].get_box_aspect() or 1) < 0.3
        label = "psnr (dB)" if field.metric == "psnr" else field.metric
        is_count = field.metric not in ("max_abs", "rms", "psnr") and not isinstance(field.colours.norm, LogNorm)
        ticks = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]) if is_count else None
        location: Literal["bottom", "right"] = "bottom" if is_flat else "right"
        figure.colorbar(field.colours, ax=axes, label=label, ticks=ticks, location=location, aspect=30)
    names = {
        State.IDENTICAL: "identical",
        State.NONFINITE: "NaN or infinity",
        State.UNMEASURED: "within the tolerance"
        if field.metric == "failing"
        else f"differs, but not in {field.metric}",
        State.NO_OUTPUT: "nothing compared",
        State.NOT_RUN: "not run",
    }
    entries: dict[str, Any] = {name: _swatch(state) for state, name in names.items() if (field.states == state).any()}
    for label in map(str, diff.worst_blocks(1)):
        entries[f"worst: {label}"] = Line2D([], [], markersize=9, markeredgewidth=2, **_RING)
    legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize="small")


def _swatch(state: State) -> Artist | tuple[Artist, Artist]:
    if state == State.NOT_RUN:
        return Patch(**_HATCHED)
    patch = Patch(facecolor=_COLOURS[state], edgecolor="#a0a0a0", linewidth=0.5)
    return (patch, Line2D([], [], **_CROSS)) if state == State.NONFINITE else patch
