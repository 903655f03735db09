"""One block's expected and actual values, and their difference."""

from typing import Any

import numpy as np
import traitlets
import xarray as xr

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.excerpts import excerpt, owner_of, pair_of, position_of, values_at
from rrlab.comparison.partition import Label
from rrlab.errors import Error
from rrlab.widgets.block_map import checked_block, checked_comparison
from rrlab.widgets.menus import checks, one_of
from rrlab.widgets.sheets import SheetView


class BlockDetail(SheetView):
    """The elements of `output` that `block` wrote, by position and channel. `element` is the index that was clicked.

    `block` is by default the worst. Picking one turns to the output of its worst element. `values` has what is drawn.
    """

    block = traitlets.Any(None)
    output = traitlets.Unicode().tag(sync=True)
    values: xr.Dataset

    def __init__(self, diff: Comparison, block: Label | None = None, **traits: Any) -> None:
        self.diff = checked_comparison(diff)
        chosen = {name: traits.pop(name) for name in ("output", "element") if name in traits}
        super().__init__(**traits)
        self.block = next(iter(diff.worst_blocks(1)), diff.partition.label(0)) if block is None else block
        for name, value in chosen.items():
            setattr(self, name, value)

    @checks("block")
    def _check_block(self, value: Any) -> Label | None:
        return checked_block(self.diff, () if value is None else value)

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
    def _turn_to_block(self, _: object) -> None:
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
        at = position_of(pair, self.element)
        sides = zip(("expected", "actual"), values_at(pair, np.array([at])), (pair.expected, pair.actual), strict=True)
        texts = [f"{name} {value[0]:.9g} (0x{side.bits[at]:0{2 * side.bits.itemsize}x})" for name, value, side in sides]
        self._readout = f"{self.output}{list(self.element)}: {', '.join(texts)}"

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
        amount = f"{shown:,} of its {total:,}" if shown < total else f"{total:,}"
        self._show(self.output, layout.shape, self.values, axes, f"{title}, {amount} elements")

    def _picture(self) -> str:
        return self.diff.differences(self.block, limit=5)._repr_html_()
