"""What the passes ask about a step, all of it from the declared effects."""

import functools
from typing import TypeAlias

from rrlab.machine.effects import Operand, lanewise
from rrlab.machine.operations.bits import MOVE
from rrlab.machine.program import Form, Operation, Step
from rrlab.machine.registers import TYPES, Constant, Label, Not, Register
from rrlab.machine.state import Kind

Items: TypeAlias = list[Step | Label]


def is_pure(step: Step) -> bool:
    return step.form is not None and _is_pure(step.form.operation)


@functools.cache
def _is_pure(operation: Operation) -> bool:
    """One with an aspect is noted if it runs."""
    effects = operation.effects
    return (
        _is_ordinary(operation)
        and (effects.flow is lanewise or effects.stays_in_lane)
        and not (effects.reads or effects.writes or effects.controls or effects.order or operation.aspect)
        and operation.needs_only_registers
    )


def is_access(step: Step) -> bool:
    """Whether it is a load or a store that uses the registers of the running lanes only."""
    return step.form is not None and _is_ordinary(step.form.operation) and (step.effects.reads or step.effects.writes)


def _is_ordinary(operation: Operation) -> bool:
    effects = operation.effects
    crosses_lanes = effects.product or effects.moves_matrix or effects.reads_other_half
    return operation.kind is Kind.COMPUTE and not (operation.polls or operation.in_place or crosses_lanes)


def is_copy(step: Step) -> bool:
    if step.form is None or step.form.operation is not MOVE or not len(step.results) == len(step.sources) == 1:
        return False
    target, source = step.form.operands
    return target.widths == (target.type.bits,) and source.widths == (source.type.bits,)


def copy(like: Step, target: Register, source: Register | Constant, guard: Register | Not | None = None) -> Step:
    """A move that is part of the same instruction as another step."""
    return Step(Kind.COMPUTE, like.origin, guard, [target], [source], _copying(target.width), role=like.role)


@functools.cache
def _copying(width: int) -> Form:
    kind = TYPES["pred" if width == 1 else f"b{width}"]
    return Form(MOVE, (Operand("d", kind, (width,), is_read=False, is_written=True), Operand("a", kind, (width,))))


def registers_read(step: Step) -> list[Register]:
    items = (*step.sources, step.predicate, step.target) if step.guard or step.target else step.sources
    return [item for item in items if type(item) is Register]


def target_of(item: Step | Label) -> Label | None:
    return item.target if type(item) is Step and type(item.target) is Label else None
