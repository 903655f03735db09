"""What views of values as heat maps share."""

from collections.abc import Sequence

import numpy as np
import traitlets
import xarray as xr

from rrlab.widgets.base import script, stylesheet
from rrlab.widgets.menus import MenuView

_FEW_CHANNELS = 4


class SheetView(MenuView):
    _esm = script("sheets")
    _css = stylesheet("cells")

    element = traitlets.Any(None).tag(sync=True)
    _sheet = traitlets.Dict().tag(sync=True)
    _readout = traitlets.Unicode().tag(sync=True)

    def _show(self, name: str, shape: Sequence[int], cells: xr.Dataset, axes: Sequence[str], caption: str) -> None:
        """`cells` has `flat`, `differs` and `expected` over two dimensions, and perhaps `actual` and `difference`."""
        dims, (down, across) = cells["flat"].dims, axes
        if cells.sizes[dims[1]] <= _FEW_CHANNELS < cells.sizes[dims[0]]:  # a strip is better lying down
            dims, down, across = dims[::-1], across, down
        cells = cells.transpose(*dims)
        names = [each for each in ("expected", "actual", "difference") if each in cells]
        self._sheet = {
            "name": name,
            "shape": list(shape),
            "caption": f"{caption} · → {across}" + (f", ↓ {down}" if down else ""),
            "rowTicks": cells[dims[0]].values.tolist(),
            "columnTicks": cells[dims[1]].values.tolist(),
            "flat": cells["flat"].values.astype("<f8").tobytes(),
            "differs": cells["differs"].values.astype(np.uint8).tobytes(),
            "values": {each: cells[each].values.astype("<f8").tobytes() for each in names},
        }
