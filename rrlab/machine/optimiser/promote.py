"""Keep local memory in registers, once unrolling has made all of its addresses constants. Both start as zeros."""

from rrlab.machine.operations.memory import loaded, stored
from rrlab.machine.optimiser.steps import Items, copy, is_access
from rrlab.machine.program import MemoryLayout, Step
from rrlab.machine.registers import Constant, Register


def promote(code: Items, memory: MemoryLayout) -> Items | None:
    """None if there is nothing to promote, or if some access to local memory must stay one."""
    held: dict[int, Register] = {}  # by address
    promoted: Items = []
    for step in code if memory.stack_start else ():
        if not (isinstance(step, Step) and _may_be_local(step)):
            promoted.append(step)
            continue
        if (places := _places(step, memory)) is None:
            return None
        for address, item in places:
            register = held.setdefault(address, Register(f"local {address:#x}", f"b{item.width}"))
            if register.width != item.width:
                return None
            if isinstance(item, Register) and step.results:
                promoted.append(copy(step, item, register, step.guard))
            else:
                promoted.append(copy(step, register, item, step.guard))
    covered = [byte for address, register in held.items() for byte in range(address, address + register.size)]
    return promoted if held and len(covered) == len(set(covered)) else None


def _may_be_local(step: Step) -> bool:
    effects = step.effects
    return (effects.reads or effects.writes) and effects.space in (None, "local") and effects.image is None


def _places(step: Step, memory: MemoryLayout) -> list[tuple[int, Register | Constant]] | None:
    """Of a plain load or store that cannot fault: each item, with its address."""
    if not (step.form and is_access(step) and step.effects.space and step.effects.flow in (loaded, stored)):
        return None
    base, offset, *values = step.sources
    if not (isinstance(base, Constant) and isinstance(offset, int)):
        return None
    items = [each for each in step.results or values if isinstance(each, Register | Constant)]
    width = step.form.operand("d" if step.results else "b").type.bits
    start, size = base.bits + offset, len(items) * width // 8
    if start % size or not 0 <= start <= memory.stack_start - size or any(each.width != width for each in items):
        return None
    return [(start + number * width // 8, item) for number, item in enumerate(items)]
