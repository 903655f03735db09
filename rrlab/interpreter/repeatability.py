"""Where a card may give other bits than a replay: the order of blocks, the card's state, and its arithmetic."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from rrlab.interpreter.access import state_space
from rrlab.interpreter.compiler.assemble import Program
from rrlab.interpreter.special import UNREPEATABLE
from rrlab.interpreter.steps import Step
from rrlab.numerics.profiles import Aspect, Profile

_COMMUTING = ("add", "min", "max", "and", "or", "xor")


def order_dependent_row(program: Program) -> int | None:
    """The first global atomic operation whose effect depends on the order in which blocks run."""
    atomics = {row: step for row, step in enumerate(program.steps) if _is_global_atomic(step)}
    if not atomics:
        return None
    used = {id(source) for step in program.steps for source in step.sources}
    for row, step in atomics.items():
        assert step.form
        op = step.form.op
        if op.operation not in _COMMUTING or op.element().is_float or any(id(each) in used for each in step.results):
            return row
    return None


def first_global_atomic(program: Program) -> int | None:
    """The row of the first atomic operation on memory that other blocks may see, a surface's included."""
    for row, step in enumerate(program.steps):
        if _is_global_atomic(step) or (step.form and step.form.op.mnemonic == "sured"):
            return row
    return None


def repeatability_notes(program: Program, runs: NDArray[np.int64], threads: int) -> list[str]:
    notes = list(program.linked.notes)
    if (row := order_dependent_row(program)) is not None and runs[row]:
        order = "Blocks ran in rising order" if threads == 1 else f"Blocks ran on {threads} threads in no fixed order"
        notes.append(f"{program.where(row)} may depend on the order of threads. {order}; a card's order varies.")
    if read := sorted(UNREPEATABLE & program.lowered.machine.keys()):
        notes.append(f"The kernel reads {', '.join(read)}. A card's values vary, and those of a replay are made up.")
    return notes


def approximation_notes(program: Program, runs: NDArray[np.int64], profile: Profile) -> list[str]:
    """List the executed instructions whose bits come from a rule that was not measured."""
    ran = {(step.form.op.definition, step.statement.opcode) for step in compress(program.steps, runs) if step.form}
    notes = []
    for aspect in Aspect:
        opcodes = sorted({opcode for definition, opcode in ran if aspect in definition.traits})
        if opcodes and (evidence := profile.evidence(aspect)) != "measured":
            basis = "are those of no chip" if evidence == "defined" else f"are {evidence}, not measured"
            notes.append(
                f"The {aspect.value} of {profile.name} {basis}, so these are approximated: {', '.join(opcodes)}."
            )
    return notes


def _is_global_atomic(step: Step) -> bool:
    if not step.form:
        return False
    op = step.form.op
    is_scalar = op.mnemonic in ("atom", "red") and "async" not in op.words
    return (is_scalar or (op.mnemonic == "cp" and "reduce" in op.words)) and state_space(op.space) != "shared"
