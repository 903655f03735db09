"""A comparison by block: the interactive error map, and the values of the block that is picked on it."""

from typing import Any

import numpy as np
import traitlets
import xarray as xr

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.excerpts import both_sides_text, excerpt, owner_of, pair_of
from rrlab.comparison.partition import Label
from rrlab.comparison.verdict import Status
from rrlab.display import count_text
from rrlab.errors import Error
from rrlab.widgets.base import SheetView, View, checks, one_of, script, stylesheet
from rrlab.widgets.error_map import Panel, check_is_drawable, default_metric, error_map, panels_of

_METRICS = ("max_abs", "max_steps", "rms", "psnr", "differing", "failing")
_MOST_OUTPUTS_OFFERED = 8
_CAVEAT = "Could not judge. This shows only what could be compared; the comparison's verdict says why."


class ErrorMap(View):
    """The figures of `diff.blocks` over the grid. `block` is the one that was clicked, and `output=None` shows all.

    `zoom` magnifies the part around that block, and follows the wheel.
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
        self.diff = _checked_comparison(diff)
        traits.setdefault("metric", default_metric(diff))
        super().__init__(_layers=_first_layers(diff), _caveat=_caveat_of(diff), **traits)

    def turn_to(self, diff: Comparison) -> None:
        """Show another comparison, with no block picked. A metric that the user chose stays."""
        layers, is_usual = _first_layers(_checked_comparison(diff)), self.metric == default_metric(self.diff)
        output, self.diff = self.output, diff
        with self.hold_sync():
            self.block = self.output = None
            self._layers, self._caveat = layers, _caveat_of(diff)
            self.metric = default_metric(diff) if is_usual else self.metric
            self.output = output if output in diff.outputs else None

    @checks("block")
    def _check_block(self, value: Any) -> Label | None:
        return _checked_block(self.diff, value)

    @checks("output")
    def _check_output(self, value: Any) -> Any:
        if all(layer["output"] != value for layer in self._layers):
            self._layers = [*self._layers, _layer(self.diff, value)]
        return value

    def _picture(self) -> bytes:
        scale = "log" if self.scale == "log" and self.metric != "psnr" else "linear"
        picture: bytes = error_map(self.diff, self.metric, output=self.output, scale=scale)._repr_png_()  # type: ignore[attr-defined,arg-type]
        return picture


def _checked_comparison(diff: object) -> Comparison:
    if not isinstance(diff, Comparison):
        raise Error(f"This view takes a Comparison, such as one from rrlab.compare, not a {type(diff).__name__}.")
    check_is_drawable(diff)
    return diff


def _first_layers(diff: Comparison) -> list[dict[str, Any]]:
    differing = [name for name, each in diff.outputs.items() if not each.identical]
    offered = differing[:_MOST_OUTPUTS_OFFERED] if len(differing) > 1 else []
    return [_layer(diff, output) for output in (None, *offered)]


def _caveat_of(diff: Comparison) -> str:
    return _CAVEAT if diff.status is Status.UNJUDGED else ""  # or the map would look like a pass


def _checked_block(diff: Comparison, block: object) -> Label | None:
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


class BlockDetail(SheetView):
    """The elements of `output` that `block` wrote, by position and channel. `element` is the index that was clicked.

    `block` is by default the worst. Picking one turns to the output of its worst element. `values` has what is drawn.
    """

    block = traitlets.Any(None)
    output = traitlets.Unicode().tag(sync=True)
    values: xr.Dataset

    def __init__(self, diff: Comparison, block: Label | None = None, **traits: Any) -> None:
        self.diff = _checked_comparison(diff)
        chosen = {name: traits.pop(name) for name in ("output", "element") if name in traits}
        super().__init__(**traits)
        self.turn_to(diff, block)
        for name, value in chosen.items():
            setattr(self, name, value)

    def turn_to(self, diff: Comparison, block: Label | None = None) -> None:
        """Show a block of another comparison, by default its worst."""
        worst = next(iter(_checked_comparison(diff).worst_blocks(1)), diff.partition.label(0))
        block, self.diff = _checked_block(diff, worst if block is None else block), diff
        with self.hold_sync():
            if block == self.block:
                self._turn_to_block()
            self.block = block

    @checks("block")
    def _check_block(self, value: Any) -> Label | None:
        return _checked_block(self.diff, () if value is None else value)

    @checks("output")
    def _check_output(self, value: Any) -> Any:
        return one_of("output", value, self.diff.outputs)

    @checks("element")
    def _check_element(self, index: Any) -> tuple[int, ...] | None:
        if index is None:
            return None
        if (owner := owner_of(self.diff, self.output, index)) != self.block:
            raise Error(f"{self.output}{list(index)} belongs to {owner or 'no block'}, and {self.block} is picked.")
        return tuple(map(int, index))

    @traitlets.observe("block")
    def _turn_to_block(self, _: object = None) -> None:
        owned = (name for name in self.diff.outputs if self._count(name, "elements"))
        worst = self.diff.differences(self.block, limit=1)
        output = worst[0].output if worst else next(owned, next(iter(self.diff.outputs)))
        if output == self.output:
            self._redraw()
        self.output = output

    @traitlets.observe("output")
    def _redraw(self, _: object = None) -> None:
        with self.hold_sync():
            self.element = None
            differs = self._count(self.output, "differing")
            worst = self.diff.outputs[self.output].differences(self.block, limit=1) if differs else []
            self._draw(worst[0].index if worst else None)

    @traitlets.observe("element")
    def _describe(self, _: object) -> None:
        if self.element is None:
            self._readout = ""
            return
        pair = pair_of(self.diff, self.output)
        if np.ravel_multi_index(self.element, pair.layout.shape) not in self.values["flat"].values:
            self._draw(self.element)
        self._readout = f"{self.output}{list(self.element)}: {both_sides_text(pair, self.element)}"

    def _count(self, output: str, figure: str) -> int:
        pair, number = pair_of(self.diff, output), self.diff.partition.number(self.block)
        parts = self.diff.partition.parts_of(pair)
        return int(self.diff.tally_of(pair)[figure][number - parts.start]) if parts.start <= number < parts.stop else 0

    def _draw(self, around: tuple[int, ...] | None) -> None:
        counts = {name: self._count(name, "differing") for name in self.diff.outputs}
        self._offer(output={name: f"{name}: {count:,} differ" if count else name for name, count in counts.items()})
        self.values = excerpt(self.diff, self.block, self.output, around)
        title = f"{self.diff.partition.noun} {self.block}"
        shown, total = int((self.values["flat"] >= 0).sum()), self.values.attrs["total"]
        if not total:
            self._sheet = {"caption": f"{title} owns nothing of this output"}
            return
        layout = pair_of(self.diff, self.output).layout
        *outer, last = layout.dims
        axes = (", ".join(outer), last) if outer else ("position at the left", "offset in the row")
        amount = (f"{shown:,} of its " if shown < total else "") + count_text(total, "element")
        self._show(self.output, layout.shape, self.values, axes, f"{title}, {amount}")

    def _picture(self) -> str:
        return self.diff.differences(self.block, limit=5)._repr_html_()
