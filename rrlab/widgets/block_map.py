"""The interactive error map of a comparison."""

from typing import Any

import numpy as np
import traitlets
import xarray as xr

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.partition import Label
from rrlab.errors import Error
from rrlab.widgets.base import View, script, stylesheet
from rrlab.widgets.captions import caveat
from rrlab.widgets.error_map import error_map
from rrlab.widgets.menus import checks
from rrlab.widgets.panels import Panel, panels_of

_METRICS = ("max_abs", "max_steps", "rms", "psnr", "differing", "failing")
_MOST_OUTPUTS_OFFERED = 8


class ErrorMap(View):
    """The figures of `diff.blocks` over the grid. `block` is the one that was clicked, and `output=None` shows all.

    `zoom` magnifies the part around that block.
    """

    _esm = script("block_map")
    _css = stylesheet("cells")

    block = traitlets.Any(None).tag(sync=True)
    metric = traitlets.Enum(_METRICS, "max_abs").tag(sync=True)
    output = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    scale = traitlets.Enum(("linear", "log"), "linear").tag(sync=True)
    zoom = traitlets.Int(1, min=1).tag(sync=True)
    _caveat = traitlets.Unicode().tag(sync=True)
    _layers: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)

    def __init__(self, diff: Comparison, **traits: Any) -> None:
        self.diff = checked_comparison(diff)
        differing = [name for name, each in diff.outputs.items() if not each.identical]
        offered = differing[:_MOST_OUTPUTS_OFFERED] if len(differing) > 1 else []
        traits.setdefault("metric", "differing" if diff.figures["untyped"] else "max_abs")
        super().__init__(_layers=[_layer(diff, output) for output in (None, *offered)], _caveat=caveat(diff), **traits)

    @checks("block")
    def _check_block(self, value: Any) -> Label | None:
        return checked_block(self.diff, value)

    @checks("output")
    def _check_output(self, value: Any) -> Any:
        if all(layer["output"] != value for layer in self._layers):
            self._layers = [*self._layers, _layer(self.diff, value)]
        return value

    def _picture(self) -> bytes:
        scale = "log" if self.scale == "log" and self.metric != "psnr" else "linear"
        picture: bytes = error_map(self.diff, self.metric, output=self.output, scale=scale)._repr_png_()  # type: ignore[attr-defined,arg-type]
        return picture


def checked_comparison(diff: object) -> Comparison:
    if not isinstance(diff, Comparison):
        raise Error(f"This view takes a Comparison, such as one from rrlab.compare, not a {type(diff).__name__}.")
    if not diff.outputs:
        raise Error(" ".join(["Nothing was compared, so there is nothing to draw.", *diff.notes]))
    return diff


def checked_block(diff: Comparison, block: object) -> Label | None:
    """A block of the comparison as (x, y, z), or the label of a tile."""
    return None if block is None else diff.partition.label(diff.partition.number(block))


def _layer(diff: Comparison, output: str | None) -> dict[str, Any]:
    """What block_map.js needs of one output, or of all. Only blocks that differ have figures."""
    diff = diff if output is None else diff.outputs[output]
    blocks = diff.blocks
    differs = blocks["differing"].values > 0
    states = np.select(
        [blocks["nonfinite_differing"] > 0, differs, blocks["elements"] > 0, blocks["ran"]], [4, 3, 2, 1], 0
    )
    limit = np.finfo(np.float32)
    figures = {}
    for name in _METRICS:
        values = blocks[name].values[differs].astype(np.float64)
        narrowed = np.copysign(np.clip(np.abs(values), limit.tiny, limit.max), values)  # no error may round to 0
        figures[name] = np.where(np.isfinite(values) & (values != 0), narrowed, values).astype("<f4").tobytes()
    has_tiles = "tile" in blocks.dims
    return {
        "output": output,
        "grid": None if has_tiles else differs.shape[::-1],
        "tiles": blocks["tile"].values.tolist() if has_tiles else None,
        "worst": next(iter(diff.worst_blocks(1)), None),
        "panels": [_panel(panel, blocks) for panel in panels_of(blocks)],
        "states": states.astype(np.uint8).tobytes(),
        "figures": figures,
    }


def _panel(panel: Panel, blocks: xr.Dataset) -> dict[str, Any]:
    cells = panel.cells.ravel()
    return {
        "title": panel.title,
        "rows": panel.cells.shape[0],
        "columns": panel.cells.shape[1],
        "first": int(cells[0]),  # a grid's blocks are consecutive
        "cells": cells.tolist() if "tile" in blocks.dims else None,
        "differing": int(np.count_nonzero(blocks["differing"].values.ravel()[cells[cells >= 0]])),
        "rowTicks": panel.row_ticks.tolist(),
        "columnTicks": panel.column_ticks.tolist(),
        "axes": f"→ {panel.column_label}" + (f", ↓ {panel.row_label}" if panel.row_label else ""),
    }
