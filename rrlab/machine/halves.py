"""Keep the two warps of a subgroup of 64 in step, by the meetings that they need.

Between meetings a half touches only what is its own, so nobody can tell that it ran ahead. With a meeting before each
backward branch, the halves are in the same iteration of every loop, and a meeting's row names one dynamic instance.
"""

from collections.abc import Iterable
from dataclasses import replace

from rrlab.machine.effects import Order
from rrlab.machine.program import Program, Role, Step
from rrlab.machine.registers import Label
from rrlab.machine.state import LANES, Kind

_PRIVATE = ("local", "const")


def with_meetings(program: Program) -> Program:
    return replace(program, code=_paced(program.code)) if program.subgroup > LANES else program


def _paced(code: Iterable[Step | Label]) -> list[Step | Label]:
    paced: list[Step | Label] = []
    behind: set[Label] = set()
    may_read = False  # the halves have met, and since then nothing was written and no lane has joined

    def meet(at: Step) -> None:
        if not (paced and isinstance(paced[-1], Step) and paced[-1].kind is Kind.MEET):
            paced.append(Step(Kind.MEET, at.origin, None, (), (), role=Role.FRAME))

    for item in code:
        if isinstance(item, Label):
            behind.add(item)
            paced.append(item)
            may_read = False
            continue
        effects = item.effects
        is_joint = effects.reads_other_half or Order.MEETS in effects.order
        is_visible = effects.space not in _PRIVATE and (effects.writes or (effects.reads and not may_read))
        if is_joint or is_visible or (item.kind is Kind.BRANCH and item.target in behind):
            meet(item)
            may_read = not effects.writes
        paced.append(item)
        if is_joint:  # neither half may change a register that the other has yet to read
            meet(item)
    return paced
