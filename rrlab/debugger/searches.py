"""Find steps in a trace."""

from collections.abc import Callable, Iterable
from numbers import Integral

import numpy as np

from rrlab.debugger.operands import results_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import Indices, Trace, lane_flags
from rrlab.errors import Error
from rrlab.machine.program import Step
from rrlab.machine.state import LANES


def steps_with(trace: Trace, holds: Callable[[Step], object], thread: int | None = None) -> Indices:
    """Those in which some lane, or that thread, runs a row of which something holds."""
    rows = np.array([bool(holds(step)) for step in trace.program.steps])
    entries = np.flatnonzero(rows[trace.entries["row"]] & (trace.entries["active"] != 0))
    return _steps_of(trace, entries if thread is None else entries[trace.involves(entries, thread)])


def matching_steps(
    trace: Trace, line: int | Iterable[int] | None, opcode: str | None, address: int | None, thread: int | None
) -> Indices:
    if not isinstance(opcode, str | None) or not isinstance(line, Integral | Iterable | None) or isinstance(line, str):
        raise Error('run_to takes line= as a number and opcode= as text, such as run_to(opcode="mma").')
    lines = None if line is None else set(line) if isinstance(line, Iterable) else {line}

    def matches(step: Step) -> bool:
        return (lines is None or step.origin.line in lines) and (not opcode or step.origin.matches(opcode))

    steps = steps_with(trace, matches, thread)
    if address is None:
        return steps
    stores = [each for each in trace.stores_to(address, thread or 0) if thread in (None, trace.thread_of(*each))]
    return np.intersect1d(steps, _steps_of(trace, trace.accesses["entry"][[access for access, _ in stores]]))


def steps_making_floats(trace: Trace) -> Indices:
    """Moves are left out: they make nothing, or only a constant such as the -inf that a maximum starts from."""
    made = {form: _makes_floats(step) for form, step in {step.form: step for step in trace.program.steps}.items()}
    return steps_with(trace, lambda step: made[step.form])


def makes_nonfinite(player: Player, entries: range, infinities: bool) -> bool:
    record = player.trace.entries[entries[-1]]
    for items, element in results_of(player.trace.step_of(entries[-1])).values():
        for item in items if element.is_float else ():
            lanes = player.register(item, entries.stop)[record["warp"]].view(f"u{element.size}")
            found = lanes & element.sign_bit - 1 > (element.largest if infinities else element.infinity)
            if found.any() and found.reshape(LANES, -1)[lane_flags(record["active"])].any():
                return True
    return False


def _makes_floats(step: Step) -> bool:
    return not step.effects.only_moves and any(result.format.is_float for result in results_of(step).values())


def _steps_of(trace: Trace, entries: Indices) -> Indices:
    return np.unique(np.searchsorted(trace.starts, entries, side="right") - 1)
