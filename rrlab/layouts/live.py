"""What a fragment holds in a block that is stopped on its instruction."""

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import Cell, Held, TracedExecution, bits_of, matrix_cells, value_of
from rrlab.debugger.cursor import steps_with
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.dependencies import loaded_from
from rrlab.debugger.names import results_of, sources_of
from rrlab.languages.ptx.instructions.matrix import element_named
from rrlab.layouts.fragment import Fragment, Numbers
from rrlab.machine.program import Step
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES


def opcode(debugger: Debugger) -> str | None:
    """Of the matrix instruction that a whole warp is about to run, if any, as `fragments` takes it."""
    cursor = debugger.cursor
    step, is_running = cursor.trace.step_of(cursor.entries[-1]), cursor.step < cursor.steps and cursor.is_whole_warp
    return _name_of(step) if is_running and _has_fragments(step) else None


def own_opcodes(debugger: Debugger) -> list[str]:
    """Of the matrix instructions that the block runs: products before moves, and then the nearest in time first."""
    trace = debugger.cursor.trace
    rows = trace.entries["row"]
    steps = {row: step for row, step in enumerate(trace.program.steps) if _has_fragments(step)}
    entries = np.flatnonzero(np.isin(rows, list(steps)) & (trace.entries["active"] != 0))
    nearest = dict.fromkeys(rows[entries[np.abs(entries - debugger.cursor.time).argsort(kind="stable")]].tolist())
    ordered = sorted((steps[row] for row in nearest), key=lambda step: step.effects.product is None)
    return list(dict.fromkeys(map(_name_of, ordered)))


def run_to_matrix(debugger: Debugger, *, backwards: bool) -> bool:
    cursor = debugger.cursor
    return cursor.search(steps_with(cursor.trace, _has_fragments), lambda: opcode(debugger), backwards=backwards)


class LiveFragment:
    """Results are as the step leaves them. If several warps hold it, `span` numbers the current warp's elements."""

    def __init__(self, debugger: Debugger, fragment: Fragment) -> None:
        cursor = debugger.cursor
        self._player, trace, entry = cursor.player, cursor.trace, cursor.entries[-1]
        step, role = trace.step_of(entry), fragment.matrix.lower()
        sources, results = sources_of(step), results_of(step)
        is_result = bool(results) and (role == "d" or (step.effects.moves_matrix and step.effects.reads))
        operand = results["d"] if is_result else sources.get("b" if step.effects.writes else role)
        if operand is None and role == "c":  # the product accumulates in place
            operand = sources.get("d")
        items = operand.items if operand else ()
        self.registers = [item.name if isinstance(item, Register) else "constant" for item in items]

        self.cells: list[Cell]
        if step.effects.product and role != "e":
            self.cells = [cell for _, cell in sorted(matrix_cells(TracedExecution(self._player, entry), role).items())]
        else:
            # A move does not say what its 16 bits mean, so go by the statements that use the register.
            used = self._player.names.format_of(items[0]) if isinstance(items[0], Register) else None
            named = element_named(fragment.type)
            element = used if used and fragment.type == "b16" and used.bits == 16 else named
            first = fragment.slots.isel(copy=0, missing_dims="ignore")
            held = [first[name].data.ravel().tolist() for name in ("lane", "register", "low_bit")]
            slots = [slot for slot in zip(*held, strict=True) if slot[0] < LANES]  # all warps hold theirs alike
            moment = entry + 1 if is_result else entry
            self.cells = [
                Held(moment, LANES * trace.warp_of(entry) + lane, items[register], bit, element)
                for lane, register, bit in slots
            ]
        warps = fragment.elements.sizes["lane"] // LANES
        start = debugger.warp % warps * len(self.cells)
        self.span = start, start + len(self.cells)

    def values(self) -> NDArray[np.float64]:
        return np.array([value_of(bits_of(self._player, cell), cell.format) for cell in self.cells], np.float64)

    def origins(self) -> Numbers:
        """A row of allocations and a row of offsets, as in `Debugger.origins`."""
        return np.array([loaded_from(self._player, cell) for cell in self.cells]).T


def _name_of(step: Step) -> str:
    return step.effects.fragments or step.origin.opcode


def _has_fragments(step: Step) -> bool:
    return step.effects.moves_matrix or step.effects.product is not None
