"""Assemble a Program into the table that the scheduler runs.

An unrolled kernel names tens of thousands of registers, nearly all of them written and last read between the same two
labels. Those share slots, which keeps the file in the processor's cache. All others last: each has its own slot, which
is cleared when a block starts, so that an undefined register reads as 0.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error
from rrlab.machine import limits
from rrlab.machine.emit import emit_handler
from rrlab.machine.halves import with_meetings
from rrlab.machine.optimiser import optimise
from rrlab.machine.optimiser.folding import ConstantFolder
from rrlab.machine.program import Form, Item, Program, Refusal, Step
from rrlab.machine.registers import Constant, Label, Not, Register
from rrlab.machine.state import ALL_LANES, ALWAYS, BLOCK_INDEX, FIRST_FREE_SLOT, LANES, ROW, WARPS
from rrlab.numerics.lanes import Routine
from rrlab.numerics.profiles import Profile

_CACHE_LINE = 64
handler_of = functools.lru_cache(maxsize=2048)(emit_handler)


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

    @functools.cached_property
    def constants(self) -> NDArray[np.uint8]:
        """The start of a warp's registers, up to the last constant, with zeros in the other slots."""
        filled = {ALWAYS: ALL_LANES.to_bytes(4, "little")}
        for item, offset in self.offsets.items():
            if isinstance(item, Constant):
                size, times = (4, 1) if item.width == 1 else (item.width // 8, LANES)
                filled[offset] = item.bits.to_bytes(size, "little") * times
        data = bytearray(max(offset + len(lanes) for offset, lanes in filled.items()))
        for offset, lanes in filled.items():
            data[offset : offset + len(lanes)] = lanes
        return np.frombuffer(data, np.uint8)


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
    items = (*step.sources, step.predicate) if step.guard else step.sources
    return [item for item in items if type(item) is Register]


def _registers(step: Step) -> list[Register]:
    return [*_read(step), *step.results]


@dataclass(frozen=True, eq=False)
class Executable:
    """A Program that is ready to run under one profile."""

    program: Program
    profile: Profile
    slots: Slots
    start: int
    operands: NDArray[np.int32]
    _routines: Mapping[Form, Routine]
    _unlinked_rows: NDArray[np.void]
    is_optimised: bool  # its steps may not be those that the debugger shows

    @property
    def uncompiled(self) -> int:
        """How many of its handlers the cache lacks."""
        return sum(not routine.is_compiled for routine in self._routines.values())

    def verify(self) -> None:
        """For a front end that has not checked the types of all operands."""
        for routine in self._routines.values():
            routine.verify()

    @functools.cached_property
    def rows(self) -> NDArray[np.void]:
        """Asking for them compiles the handlers that the cache lacks."""
        forms = {id(step.form): step.form for step in self.program.steps if step.form}  # hashing a form is slow
        addresses = {key: self._routines[form].address for key, form in forms.items()}
        rows = self._unlinked_rows.copy()
        rows["handler"] = [addresses[id(step.form)] if step.form else 0 for step in self.program.steps]
        return rows


@functools.lru_cache(maxsize=32)
def assemble(program: Program, profile: Profile, keep_registers: bool, optimises: bool = False) -> Executable:
    """With `keep_registers`, no two registers share a slot, and no step changes. A Refusal lists all that cannot run.

    `optimises` is for code that its compiler has left for a driver to optimise.
    """
    routines, refused = {}, list(program.refused)
    for form, origin in program.forms.items():
        try:
            routines[form] = handler_of(form, profile)
        except Error as refusal:
            refused.append((origin, str(refusal)))
    if refused:
        raise Refusal(program.listing.refusals(refused))
    if is_optimised := optimises and not keep_registers:
        program, slots = _optimised(program, profile)
        routines = {form: handler_of(form, profile) for form in program.forms}
    else:
        slots = allocate(program, keep_registers)
    for what, size, limit in (
        ("registers of a warp", slots.size, limits.REGISTER_FILE_BYTES),
        ("local variables of a thread", program.memory.stack_size, limits.LOCAL_BYTES),
    ):
        if size > limit:
            where = f"{program.listing.name}:{program.line}"
            raise Refusal(f"{where}: the {what} take {size:,} bytes, and the limit is {limit:,}.")

    program = with_meetings(program)
    numbers: dict[object, int] = {**slots.offsets, **_label_rows(program.code)}  # type: ignore[dict-item]
    rows, operands = _tabulate(program.steps, lambda item: item if type(item) is int else numbers[item])
    return Executable(program, profile, slots, numbers[program.start], operands, routines, rows, is_optimised)


def _optimised(program: Program, profile: Profile) -> tuple[Program, Slots]:
    """Unrolling takes registers, and must not bring a program over a limit."""
    quicker = optimise(program, ConstantFolder(lambda form: handler_of(form, profile)))
    slots = allocate(quicker, keep_all=False)
    block_bytes = WARPS * (slots.size + LANES * program.memory.stack_size)
    if slots.size <= limits.REGISTER_FILE_BYTES and block_bytes <= limits.BLOCK_BYTES:
        return quicker, slots
    return program, allocate(program, keep_all=False)


def _label_rows(code: Iterable[Step | Label]) -> dict[Label, int]:
    rows: dict[Label, int] = {}
    for position, item in enumerate(code):
        if isinstance(item, Label):
            rows[item] = position - len(rows)
    return rows


def _tabulate(steps: list[Step], number: Callable[[Item], int]) -> tuple[NDArray[np.void], NDArray[np.int32]]:
    rows, operands = [], [0]
    families: dict[object, int] = {}
    for step in steps:
        guard, flip = (step.guard.predicate, ALL_LANES) if isinstance(step.guard, Not) else (step.guard, 0)
        family = families.setdefault(step.form and step.form.operation, len(families))
        rows.append(
            (0, len(operands), number(guard) if guard else ALWAYS, flip, step.kind, number(step.target), family)
        )
        operands += map(number, step.results)
        operands += map(number, step.sources)
    return np.array(rows, ROW), np.array(operands, np.int32)
