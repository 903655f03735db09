"""Loops: finding them, counting their turns, peeling those off, and hoisting what they do not change.

A loop is the code from a label, its header, to the last branch back to it.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from rrlab.machine.optimiser.folding import ConstantFolder
from rrlab.machine.optimiser.steps import Items, is_copy, is_pure, registers_read, target_of
from rrlab.machine.program import Item, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import Kind

_DEEPEST = 32  # a pass takes time for each level


def loop_ends(code: Sequence[Step | Label]) -> dict[Label, int]:
    """For each header, the position after its loop."""
    seen, ends = set(), {}
    for position, item in enumerate(code):
        if isinstance(item, Label):
            seen.add(item)
        elif (target := target_of(item)) and target in seen:
            ends[target] = position + 1
    return ends


def has_plain_loops(code: Sequence[Step | Label]) -> bool:
    """Whether all jumps are branches, and loops nest and are entered at their headers only."""
    ends = loop_ends(code)
    around = [range(-1, len(code) + 1)]
    loops: dict[Label, range] = {}  # the one around each label, not counting its own
    for position, item in enumerate(code):
        while position not in around[-1]:
            around.pop()
        if isinstance(item, Label):
            loops[item] = around[-1]
            if item in ends:
                if ends[item] > around[-1].stop or len(around) > _DEEPEST:
                    return False
                around.append(range(position, ends[item]))
        elif item.kind is Kind.SWITCH:
            return False
    jumps = ((position, target) for position, item in enumerate(code) if (target := target_of(item)))
    return all(position in loops.get(target, ()) for position, target in jumps)


def count_turns(loop: Items, start: Mapping[Register, Constant], folder: ConstantFolder, most: int) -> int:
    """How often the header is reached at most, if constants decide that and it is no more than `most`. Else 0."""
    header, inside, inner = loop[0], {each for each in loop if isinstance(each, Label)}, loop_ends(loop)
    if sum(target_of(each) is header for each in loop) > 1:
        return 0  # lanes would meet elsewhere once it is peeled
    known: dict[Register, Constant] = dict(start)
    for turn in range(1, most + 1):
        skipped_to: set[Label] = set()  # while there are any, a thread may be elsewhere
        repeats_until, is_tested = 0, False
        for position, step in enumerate(loop[1:], 1):
            if isinstance(step, Label):
                skipped_to.discard(step)
                repeats_until = max(repeats_until, inner.get(step, 0))
                continue
            is_certain = not skipped_to and position >= repeats_until
            if target := target_of(step):
                test = known.get(step.predicate) if step.predicate and is_certain else None
                if test and (target is header or target not in inside):
                    is_tested, is_taken = True, bool(test.bits) != isinstance(step.guard, Not)
                    if is_taken != (target is header):
                        return turn
                elif target in inside and target not in inner:
                    skipped_to.add(target)
            elif is_certain and (value := _constant_result(step, known, folder)):
                known[step.results[0]] = value
            else:
                for register in step.results:
                    known.pop(register, None)
        if not is_tested:
            break
    return 0


def _constant_result(step: Step, known: Mapping[Register, Constant], folder: ConstantFolder) -> Constant | None:
    sources = [known.get(each) if isinstance(each, Register) else each for each in step.sources]
    constants = [each for each in sources if isinstance(each, Constant)]
    if len(constants) < len(sources) or step.guard or not step.form or len(step.results) != 1 or not is_pure(step):
        return None
    return constants[0] if is_copy(step) else folder.result(step.form, constants, step.results[0].width)


def relabelled(loop: Items) -> Items:
    """A copy with labels of its own."""
    labels: dict[Item, Label] = {each: Label(each.name) for each in loop if isinstance(each, Label)}

    def copied(item: Step | Label) -> Step | Label:
        if isinstance(item, Label):
            return labels[item]
        return replace(item, target=labels[item.target]) if item.target in labels else item

    return [copied(each) for each in loop]


def peeled(loop: Items, end: Label) -> Items:
    """One turn. It runs on into what follows where the loop would repeat, and goes to `end` where that runs out."""
    _, *body, back = relabelled(loop)
    assert isinstance(back, Step)
    if back.guard is None:
        return body
    opposite = back.guard.predicate if isinstance(back.guard, Not) else Not(back.guard)
    return [*body, replace(back, guard=opposite, target=end)]


def hoist(code: Items, temporaries: Container[Register]) -> Items:
    """Put a pure step before the outermost loop that writes none of its sources.

    Only back branches may lead to a header, and a temporary is written once, on every way to where it is read.
    """
    ends = loop_ends(code)
    hoisted: Items = []
    position = 0
    while position < len(code):
        header = code[position]
        if not (isinstance(header, Label) and header in ends):
            hoisted.append(header)
            position += 1
            continue
        body = code[position + 1 : ends[header]]
        changing = {register for step in body if isinstance(step, Step) for register in step.results}
        staying: Items = []
        for step in body:
            if (
                isinstance(step, Step)
                and is_pure(step)
                and all(each in temporaries for each in step.results)
                and changing.isdisjoint(registers_read(step))
            ):
                changing.difference_update(step.results)
                hoisted.append(step)
            else:
                staying.append(step)
        hoisted += [header, *hoist(staying, temporaries)]
        position = ends[header]
    return hoisted
