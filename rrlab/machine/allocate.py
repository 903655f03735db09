"""Give every register and constant a slot in the register file.

An unrolled kernel names tens of thousands of registers, nearly all of them written and last read between the same two
labels. Those share slots, which keeps the file in the processor's cache. All others last: each has its own slot, which
is cleared when a block starts, so that an undefined register reads as 0.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rrlab.machine.program import Program, Step
from rrlab.machine.registers import Constant, Label, Register
from rrlab.machine.state import BLOCK_INDEX, FIRST_FREE_SLOT, LANES

_CACHE_LINE = 64


@dataclass
class Slots:
    offsets: dict[Register | Constant, int] = field(default_factory=dict)
    size: int = FIRST_FREE_SLOT
    cleared: range = range(0)

    def reserve(self, width: int) -> int:
        size = LANES * width // 8
        start = self.size + -self.size % min(size, _CACHE_LINE)
        self.size = start + size
        return start

    def place(self, items: Iterable[Register | Constant]) -> None:
        for item in sorted(items, key=lambda each: each.width):
            if item not in self.offsets:
                self.offsets[item] = self.reserve(item.width)
        self.size += -self.size % _CACHE_LINE


def allocate(program: Program, keep_all: bool) -> Slots:
    steps = program.steps
    slots = Slots({register: BLOCK_INDEX + 4 * LANES * axis for register, axis in program.block_indices.items()})
    slots.place(program.presets)
    slots.place({item: None for step in steps for item in (*step.sources, step.target) if type(item) is Constant})
    start = slots.size
    lasting = (
        [register for step in steps for register in _registers(step)] if keep_all else lasting_registers(program.code)
    )
    slots.place([*lasting, *program.zeroed])
    slots.cleared = range(start, slots.size)

    last_uses = {register: step for step in steps for register in _registers(step) if register not in slots.offsets}
    freed_by: dict[Step, list[Register]] = defaultdict(list)
    for register, step in last_uses.items():
        freed_by[step].append(register)
    free: dict[int, list[int]] = defaultdict(list)
    for step in steps:
        for register in step.results:
            if register not in slots.offsets:
                width = register.width
                slots.offsets[register] = free[width].pop() if free[width] else slots.reserve(width)
        for register in freed_by.get(step, ()):
            free[register.width].append(slots.offsets[register])
    slots.place(())
    return slots


def lasting_registers(code: Iterable[Step | Label]) -> list[Register]:
    """Those that are used on both sides of a label, or that some lane may read before it has written them."""
    lasting: dict[Register, None] = {}
    stretches: dict[Register, Label | None] = {}  # in which each was first written
    stretch = None
    for step in code:
        if isinstance(step, Label):
            stretch = step
            continue
        for register in _read(step):
            if stretches.get(register, register) is not stretch:
                lasting[register] = None
        for register in step.results:
            if (step.guard and register not in stretches) or stretches.setdefault(register, stretch) is not stretch:
                lasting[register] = None
    return list(lasting)


def _read(step: Step) -> list[Register]:
    return [item for item in (*step.sources, step.predicate) if type(item) is Register]


def _registers(step: Step) -> list[Register]:
    return [*_read(step), *step.results]
