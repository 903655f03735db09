"""The notebook's widgets, with all that they would ask a kernel for worked out beforehand."""

from rrlab.comparison import Comparison
from rrlab.reports.section import Baked
from rrlab.widgets.block_map import ErrorMap


def baked_map(title: str, diff: Comparison) -> Baked:
    """It holds figures of blocks, and no value of any element."""
    widget = ErrorMap(diff, block=next(iter(diff.worst_blocks(1)), None))
    traits = {name: getattr(widget, name) for name in ErrorMap.class_own_traits(sync=True)}
    widget.close()
    return Baked(title, "block_map", "cells", traits)
