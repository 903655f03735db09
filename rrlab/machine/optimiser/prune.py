"""The backward passes: drop pure steps whose results are not read, and copies that their source's step can make."""

from collections import Counter
from itertools import chain

from rrlab.machine.optimiser.steps import Items, is_access, is_copy, is_pure, registers_read
from rrlab.machine.program import Step
from rrlab.machine.registers import Label, Register
from rrlab.machine.state import Kind


def _reads(code: Items) -> tuple[dict[Step, list[Register]], dict[Register, int]]:
    """The registers that each step reads, and how often each register is read."""
    read_by = {step: registers_read(step) for step in code if isinstance(step, Step)}
    return read_by, dict(Counter(chain.from_iterable(read_by.values())))


def prune(code: Items) -> Items:
    read_by, reads = _reads(code)
    overwritten: set[Register] = set()  # further on, before any read or branch
    kept: Items = []
    for step in reversed(code):
        if isinstance(step, Step):
            is_removable = is_pure(step)
            if is_removable and overwritten.issuperset([each for each in step.results if reads.get(each)]):
                for register in read_by[step]:
                    reads[register] -= 1
                continue
            if step.kind is not Kind.COMPUTE:
                overwritten.clear()
            elif is_removable and not step.guard:
                overwritten.update(step.results)
            overwritten.difference_update(read_by[step])
        kept.append(step)
    return kept[::-1]


def coalesce(code: Items) -> Items:
    """`t = a + b; x = t` becomes `x = a + b`, if nothing else reads t and nothing between them uses x."""
    read_by, reads = _reads(code)
    writers: dict[Register, int] = {}  # since the last label or branch, as positions in `kept`
    last_uses: dict[Register, int] = {}
    kept: Items = []
    for step in code:
        if isinstance(step, Label) or step.kind is not Kind.COMPUTE:
            writers.clear()
            kept.append(step)
            continue
        source = step.sources[0] if is_copy(step) and not step.guard else None
        if isinstance(source, Register) and reads[source] == 1 and source in writers:
            (target,), position = step.results, writers[source]
            writer = kept[position]
            assert isinstance(writer, Step)
            if last_uses.get(target, -1) <= position and target not in writer.results:
                writer.results = [target if each is source else each for each in writer.results]
                writers[target] = last_uses[target] = position
                continue
        for register in read_by[step]:
            last_uses[register] = len(kept)
        for register in step.results:
            last_uses[register] = len(kept)
            if not step.guard and (is_pure(step) or is_access(step)):
                writers[register] = len(kept)
            else:
                writers.pop(register, None)
        kept.append(step)
    return kept
