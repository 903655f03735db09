"""Where a card may give other bits than a replay: the order of blocks, and its arithmetic."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.effects import Effects, Strength
from rrlab.machine.program import Program
from rrlab.numerics.profiles import Aspect, Profile


def signalling_rows(program: Program) -> list[int]:
    """The rows by which one block may tell another something. Once one has run, the order of blocks can matter.

    Even sums of integers count: what else touches their bytes is not known before the run.
    """
    listens = program.rows_where(lambda effects: _is_coherent(effects) and effects.reads)
    return program.rows_where(
        lambda effects: _is_atomic(effects) or (listens and _is_coherent(effects) and effects.writes)
    )


def first_global_atomic(program: Program) -> int | None:
    return min(program.rows_where(_is_atomic), default=None)


def repeatability_notes(program: Program, runs: NDArray[np.int64], threads: int) -> list[str]:
    if (row := next((each for each in signalling_rows(program) if runs[each]), None)) is None:
        return []
    order = "Blocks ran in rising order" if threads == 1 else f"Blocks ran on {threads} threads in no fixed order"
    return [f"{program.where(row)} may depend on the order of threads. {order}; a card's order varies."]


def approximation_notes(program: Program, runs: NDArray[np.int64], profile: Profile) -> list[str]:
    """List the executed instructions whose bits come from a rule that was not measured."""
    ran = {(step.form.operation.aspect, step.origin.opcode) for step in compress(program.steps, runs) if step.form}
    notes = []
    for aspect in Aspect:
        opcodes = sorted({opcode for own, opcode in ran if own is aspect})
        if opcodes and (evidence := profile.evidence(aspect)) != "measured":
            basis = "are those of no chip" if evidence == "defined" else f"are {evidence}, not measured"
            notes.append(
                f"The {aspect.value} of {profile.name} {basis}, so these are approximated: {', '.join(opcodes)}."
            )
    return notes


def _is_atomic(effects: Effects) -> bool:
    """On memory that other blocks may see, a surface's included."""
    return effects.strength is Strength.ATOMIC and effects.space in (None, "global")


def _is_coherent(effects: Effects) -> bool:
    return effects.strength in (Strength.VOLATILE, Strength.COHERENT) and effects.space in (None, "global")
