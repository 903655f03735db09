"""printf."""

from rrlab.machine.effects import Effects
from rrlab.machine.program import Operation
from rrlab.machine.state import Signal
from rrlab.machine.warp import Warp
from rrlab.numerics.lanes import Value


def printed(warp: Warp) -> Value:
    """The operands are the addresses of the pattern and the arguments. The result is filled in with the text."""
    warp.block["fault_value"] = warp.mask
    warp.signal(Signal.PRINT)
    return warp.lane.like(0)


PRINT = Operation(printed, Effects(reads=True))
