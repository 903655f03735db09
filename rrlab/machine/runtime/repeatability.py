"""Where a card may give other bits than a replay: the order of blocks, and its arithmetic."""

import functools
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from rrlab.machine.effects import Effects, Strength
from rrlab.machine.optimiser.steps import registers_read
from rrlab.machine.program import Program
from rrlab.machine.state import Reduction
from rrlab.numerics.profiles import Aspect, Profile

_MAY_RACE = (
    "Blocks ran on {threads} threads, and may touch what others write. If they race, the bytes vary from run to run: "
    "rrlab.check tells whether they do, and threads=1 gives one fixed order."
)


def signalling_rows(program: Program) -> list[int]:
    """The rows by which one block may tell another something. Once one has run, the order of blocks can matter.

    Reductions count too: what else touches their bytes is not known before the run.
    """
    listens = program.rows_where(lambda effects: _is_coherent(effects) and effects.reads)
    return program.rows_where(
        lambda effects: _is_atomic(effects) or (listens and _is_coherent(effects) and effects.writes)
    )


@functools.lru_cache(maxsize=32)
def reduction_rows(program: Program) -> dict[int, Reduction]:
    """Empty unless blocks have no other means of telling each other something."""
    steps = {row: program.steps[row] for row in signalling_rows(program)}
    read = {register for step in program.steps for register in registers_read(step)} if steps else set()
    found = {}
    for row, step in steps.items():
        assert step.form
        update = step.effects.update
        kind = Reduction.of(update, step.form.operand("b").type.element) if update else None
        if kind is None or not read.isdisjoint(step.results):
            return {}
        found[row] = kind
    return found


def first_global_atomic(program: Program) -> int | None:
    return min(program.rows_where(_is_atomic), default=None)


def repeatability_notes(
    program: Program, signals: list[int], runs: NDArray[np.int64], threads: int, may_race: bool
) -> list[str]:
    """`may_race` is whether blocks that ran at once may have touched the same bytes."""
    if (row := next((each for each in signals if runs[each]), None)) is None:
        return [_MAY_RACE.format(threads=threads)] if may_race else []
    order = "Blocks ran in rising order" if threads == 1 else f"Blocks ran on {threads} threads in no fixed order"
    return [f"{program.where(row)} may depend on the order of threads. {order}; a card's order varies."]


def approximation_notes(program: Program, runs: NDArray[np.int64], profile: Profile) -> list[str]:
    """List the executed instructions whose bits come from a rule that was not measured."""
    ran = [kind for kind, rows in _rows_with_aspects(program).items() if runs[rows].any()]
    notes = []
    for aspect in Aspect:
        opcodes = sorted({opcode for own, opcode in ran if own is aspect})
        if opcodes and (doubt := _doubt(program, profile, aspect)):
            notes.append(f"{doubt}, so these are approximated: {', '.join(opcodes)}.")
    return notes


@functools.lru_cache(maxsize=32)
def _rows_with_aspects(program: Program) -> dict[tuple[Aspect, str], NDArray[np.intp]]:
    """By aspect and opcode."""
    found = defaultdict(list)
    for row, step in enumerate(program.steps):
        if step.form and (aspect := step.form.operation.aspect):
            found[aspect, step.origin.opcode].append(row)
    return {kind: np.array(rows) for kind, rows in found.items()}


def _doubt(program: Program, profile: Profile, aspect: Aspect) -> str | None:
    rules = f"{aspect.value} of {profile.name}"
    if program.unmeasured_chip:
        return f"No {program.unmeasured_chip} was measured, and the replay has the {rules}"
    if (evidence := profile.evidence(aspect)) == "measured":
        return None
    return f"The {rules} are " + ("those of no chip" if evidence == "defined" else f"{evidence}, not measured")


def _is_atomic(effects: Effects) -> bool:
    """On memory that other blocks may see, a surface's included."""
    return effects.strength is Strength.ATOMIC and effects.space in (None, "global")


def _is_coherent(effects: Effects) -> bool:
    return effects.strength in (Strength.VOLATILE, Strength.COHERENT) and effects.space in (None, "global")
