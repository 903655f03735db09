"""The functions that a driver provides. The text of printf and assert is put together outside the scheduler."""

from rrlab.languages.ptx.declare import Emitter, Modifiers, expansion, instruction
from rrlab.languages.ptx.special import HEAP_TOP
from rrlab.languages.ptx.syntax import Address, Operand
from rrlab.machine.state import Event, Fault
from rrlab.machine.warp import Warp
from rrlab.numerics.lanes import Value

HEAP_ALIGNMENT = 16

# For each function, the statement that does its work, and the types of its results and parameters.
SYSTEM_CALLS = {
    "vprintf": ("rrlab.vprintf", ["b32"], ["b64", "b64"]),
    "__assertfail": ("rrlab.assertfail", [], ["b64", "b64", "b32", "b64", "b64"]),
    "malloc": ("rrlab.malloc", ["b64"], ["b64"]),
    "free": ("rrlab.free", [], ["b64"]),
}


@instruction("rrlab.vprintf d:b32, pattern:b64, arguments:b64")
def vprintf(warp: Warp) -> Value:
    """The result is filled in together with the text."""
    warp.block["fault_value"] = warp.mask
    warp.signal(Event.PRINT)
    return warp.lane.like(0)


@instruction("rrlab.assertfail condition:b64, file:b64, line:b32, function:b64, character_size:b64")
def assertfail(warp: Warp) -> None:
    warp.fail_in(warp.mask, Fault.ASSERTION)


@expansion("rrlab.malloc d, size")
def malloc(code: Emitter, op: Modifiers, d: Operand, size: Operand) -> None:
    """Memory is handed out once. What lies beyond the heap is out of range, like any other such address."""
    code.emit("add.u64", d, size, HEAP_ALIGNMENT - 1)
    code.emit("and.b64", d, d, -HEAP_ALIGNMENT)
    code.emit("atom.global.add.u64", d, Address(None, HEAP_TOP), d)
    code.emit("add.u64", d, d, code.heap)


@instruction("rrlab.free address:b64")
def free() -> None:
    """Nothing is reused."""
