"""The notebook's widgets, with all that they would ask a kernel for worked out beforehand."""

import io

from matplotlib.figure import Figure

from rrlab.comparison.comparison import Comparison
from rrlab.reports.section import Baked, Picture
from rrlab.widgets.block_map import ErrorMap

_MOST_FIGURE_BYTES = 1_500_000  # so that the two maps of a 4K layer stay under 5 MB


def baked_map(title: str, diff: Comparison) -> Baked:
    """It holds figures of blocks, and no value of any element."""
    widget = ErrorMap(diff, block=next(iter(diff.worst_blocks(1)), None))
    traits = {name: getattr(widget, name) for name in ErrorMap.class_own_traits(sync=True)}
    widget.close()
    layers = traits["_layers"]
    if sum(len(figure) for layer in layers for figure in layer["figures"].values()) > _MOST_FIGURE_BYTES:
        traits["_layers"] = layers[:1]  # all outputs together
    return Baked(title, "block_map", "cells", traits)


def picture_of(title: str, figure: Figure) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return Picture(title, png.getvalue())
