"""The flows of operations in which the lanes of a warp exchange their operand `a`."""

from collections.abc import Iterator

import numpy as np

from rrlab.machine.effects import LANE, Execution, Numbers, Relation, Wire, results, whole


def from_lanes(run: Execution, lanes: Numbers) -> Wire:
    """Each lane's `d` is the `a` of another. One that takes no part gives nothing."""
    return Wire(Relation.COPY, whole(run, "d"), whole(run, "a")._replace(lane=lanes), run.members[lanes])


def from_members(run: Execution, masks: Numbers) -> Iterator[Wire]:
    """Each lane's results depend on the `a` of all lanes of its mask that take part."""
    for other in LANE[run.members].tolist():
        source, is_named = whole(run, "a")._replace(lane=other), np.equal(masks >> other & 1, 1)
        yield from (Wire(Relation.COMPUTE, target, source, is_named) for target in results(run))
