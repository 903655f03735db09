"""Make a Program quicker to replay, with the same bits in memory and the same faults.

Each pass reasons about one thread, which is sound because it only moves or drops steps that are pure: their results
depend on their own lane's operands alone. All other steps keep their order and their origins.
"""

from dataclasses import replace

from rrlab.machine.optimiser.folding import ConstantFolder
from rrlab.machine.optimiser.loops import has_plain_loops, hoist
from rrlab.machine.optimiser.promote import promote
from rrlab.machine.optimiser.propagate import Propagation
from rrlab.machine.optimiser.prune import coalesce, prune
from rrlab.machine.program import Program


def optimise(program: Program, folder: ConstantFolder) -> Program:
    """A program whose control flow is not structured stays as it is."""
    if program.code[0] is not program.start or not has_plain_loops(program.code):
        return program
    # Warps change turns after some number of backward branches, and an atomic operation could tell.
    unrolls = not any(form.operation.polls or form.operation.effects.is_strong for form in program.forms)
    propagation = Propagation(folder, unrolls)
    code = prune(propagation.run(program.code[1:]))
    if promoted := promote(code, program.memory):
        propagation = Propagation(folder, unrolls=False)
        code = prune(propagation.run(promoted))
    return replace(program, code=[program.start, *coalesce(hoist(code, propagation.temporaries))])
