"""Where a card may give other bits than a replay: the order of blocks, the card's state, and its arithmetic."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.special import UNREPEATABLE
from rrlab.machine.assemble import Program
from rrlab.numerics.profiles import Aspect, Profile

_COHERENT = frozenset(("volatile", "relaxed", "acquire", "release"))


def signalling_rows(program: Program) -> list[int]:
    """The rows by which one block may tell another something. Once one has run, the order of blocks can matter.

    Even sums of integers count: what else touches their bytes is not known before the run.
    """
    ops = {form.op for form in program.routines}
    listens = any(_is_coherent(op, "ld") for op in ops)
    return _rows_of(program, {op for op in ops if _is_atomic(op) or (listens and _is_coherent(op, "st"))})


def first_global_atomic(program: Program) -> int | None:
    return min(_rows_of(program, {form.op for form in program.routines if _is_atomic(form.op)}), default=None)


def repeatability_notes(program: Program, runs: NDArray[np.int64], threads: int) -> list[str]:
    notes = list(program.linked.notes)
    if (row := next((each for each in signalling_rows(program) if runs[each]), None)) is not None:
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


def _rows_of(program: Program, ops: set[Modifiers]) -> list[int]:
    return [row for row, step in enumerate(program.steps) if step.form and step.form.op in ops] if ops else []


def _is_atomic(op: Modifiers) -> bool:
    """On memory that other blocks may see, a surface's included."""
    return op.mnemonic == "sured" or ((op.mnemonic in ("atom", "red") or "reduce" in op.words) and _may_be_global(op))


def _is_coherent(op: Modifiers, mnemonic: str) -> bool:
    return op.mnemonic == mnemonic and not _COHERENT.isdisjoint(op.words) and _may_be_global(op)


def _may_be_global(op: Modifiers) -> bool:
    """The generic addresses of st.async and red.async must point to shared memory."""
    return op.space == "global" or (op.space is None and "async" not in op.words)
