"""Assemble a Program into the table that the scheduler runs."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error
from rrlab.machine import limits
from rrlab.machine.allocate import Slots, allocate
from rrlab.machine.emit import emit_handler
from rrlab.machine.program import Form, Item, Program, Refusal, Step
from rrlab.machine.registers import Label, Not
from rrlab.machine.state import ALL_LANES, ALWAYS, ROW
from rrlab.numerics.lanes import Routine
from rrlab.numerics.profiles import Profile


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

    @property
    def uncompiled(self) -> int:
        """How many of its handlers the cache lacks."""
        return sum(not routine.is_compiled for routine in self._routines.values())

    @functools.cached_property
    def rows(self) -> NDArray[np.void]:
        """Asking for them compiles the handlers that the cache lacks."""
        addresses = {form: routine.address for form, routine in self._routines.items()}
        rows = self._unlinked_rows.copy()
        rows["handler"] = [addresses[step.form] if step.form else 0 for step in self.program.steps]
        return rows


@functools.lru_cache(maxsize=32)
def assemble(program: Program, profile: Profile, keep_registers: bool) -> Executable:
    """With `keep_registers`, no two registers share a slot. A Refusal lists all that cannot run."""
    routines, refused = {}, list(program.refused)
    for form, origin in program.forms.items():
        try:
            routines[form] = _handler(form, profile)
        except Error as refusal:
            refused.append((origin, str(refusal)))
    if refused:
        raise Refusal(program.listing.refusals(refused))
    slots = allocate(program, keep_registers)
    for what, size, limit in (
        ("registers of a warp", slots.size, limits.REGISTER_FILE_BYTES),
        ("local variables of a thread", program.memory.stack_size, limits.LOCAL_BYTES),
    ):
        if size > limit:
            where = f"{program.listing.name}:{program.line}"
            raise Refusal(f"{where}: the {what} take {size:,} bytes, and the limit is {limit:,}.")

    numbers: dict[object, int] = {**slots.offsets, **_label_rows(program.code)}  # type: ignore[dict-item]
    rows, operands = _tabulate(program.steps, lambda item: item if type(item) is int else numbers[item])
    return Executable(program, profile, slots, numbers[program.start], operands, routines, rows)


_handler = functools.lru_cache(maxsize=2048)(emit_handler)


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
