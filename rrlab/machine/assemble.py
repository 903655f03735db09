"""Assemble a kernel into the table that the scheduler runs."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error, PtxError
from rrlab.languages.ptx.fusion.rewrite import Assembler
from rrlab.languages.ptx.link import Captured, Linked, link
from rrlab.languages.ptx.lower import Lowered, lower
from rrlab.languages.ptx.syntax import Function, Label, Module, Not, Statement
from rrlab.machine import limits
from rrlab.machine.allocate import Slots, allocate
from rrlab.machine.emit import emit_handler
from rrlab.machine.program import Form, Item, Step
from rrlab.machine.state import ALL_LANES, ALWAYS, ROW
from rrlab.numerics.lanes import Routine
from rrlab.numerics.profiles import Profile

_LISTED_REFUSALS = 50


@dataclass(frozen=True, eq=False)
class Program:
    """A kernel that is ready to run, for any launch of it."""

    module: Module
    linked: Linked
    lowered: Lowered
    slots: Slots
    steps: list[Step]  # one for each row
    start: int
    operands: NDArray[np.int32]
    routines: Mapping[Form, Routine]
    _unlinked_rows: NDArray[np.void]

    @property
    def uncompiled(self) -> int:
        """How many of its handlers the cache lacks."""
        return sum(not routine.is_compiled for routine in self.routines.values())

    @functools.cached_property
    def rows(self) -> NDArray[np.void]:
        """Asking for them compiles the handlers that the cache lacks."""
        addresses = {form: routine.address for form, routine in self.routines.items()}
        rows = self._unlinked_rows.copy()
        rows["handler"] = [addresses[step.form] if step.form else 0 for step in self.steps]
        return rows

    def where(self, row: int) -> str:
        """The start of a message about a row: its file, line and opcode."""
        statement = self.steps[row].statement
        return f"{self.module.name}:{statement.line}: {statement.opcode}"


@functools.lru_cache(maxsize=32)
def assemble(
    module: Module,
    entry: Function,
    profile: Profile,
    fuse: bool = False,
    keep_registers: bool = False,
    captured: tuple[Captured, ...] = (),
) -> Program:
    """ptxas contracts nothing in a debug build. With `keep_registers`, no two registers share a slot."""
    if module.address_size != 64:
        raise PtxError(f"{module.name}: rrlab runs only modules with .address_size 64.")
    linked = link(module, entry, captured)
    lowered = lower(linked, Assembler(fuse and "debug" not in module.target, profile.interpolated_functions))
    steps = [step for step in lowered.code if isinstance(step, Step)]
    routines = _emit_handlers(steps, profile, lowered.refusals)
    if lowered.refusals:
        raise PtxError(_list_refusals(module, lowered.refusals))
    slots = allocate(lowered.code, lowered.machine, keep_registers)
    for what, size, limit in (
        ("registers of a warp", slots.size, limits.REGISTER_FILE_BYTES),
        ("local variables of a thread", lowered.stack_size, limits.LOCAL_BYTES),
    ):
        if size > limit:
            raise PtxError(f"{module.name}:{entry.line}: the {what} take {size:,} bytes, and the limit is {limit:,}.")

    numbers: dict[object, int] = {**slots.offsets, **_label_rows(lowered.code)}  # type: ignore[dict-item]
    rows, operands = _tabulate(steps, lambda item: item if type(item) is int else numbers[item])
    return Program(module, linked, lowered, slots, steps, numbers[lowered.start], operands, routines, rows)


_handler = functools.lru_cache(maxsize=2048)(emit_handler)


def _emit_handlers(steps: list[Step], profile: Profile, refusals: list[tuple[Statement, str]]) -> dict[Form, Routine]:
    routines = {}
    for form, statement in {step.form: step.statement for step in reversed(steps) if step.form}.items():
        try:
            routines[form] = _handler(form, profile)
        except Error as refusal:
            refusals.append((statement, str(refusal)))
    return routines


def _list_refusals(module: Module, refusals: list[tuple[Statement, str]]) -> str:
    lines: dict[tuple[str, str], list[int]] = {}
    for statement, reason in sorted(refusals, key=lambda refusal: refusal[0].line):
        lines.setdefault((statement.opcode, reason if reason[-1] in ".?" else f"{reason}."), []).append(statement.line)
    listed = [
        f"{module.name}:{first}: {opcode}: {reason}" + (f" The same on {len(more):,} more lines." if more else "")
        for (opcode, reason), (first, *more) in lines.items()
    ]
    if len(listed) > _LISTED_REFUSALS:
        listed[_LISTED_REFUSALS:] = [f"... and {len(listed) - _LISTED_REFUSALS:,} more."]
    return "\n".join(listed)


def _label_rows(code: list[Step | Label]) -> dict[Label, int]:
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
        family = families.setdefault(step.form and step.form.op, len(families))
        rows.append(
            (0, len(operands), number(guard) if guard else ALWAYS, flip, step.kind, number(step.target), family)
        )
        operands += map(number, step.results)
        operands += map(number, step.sources)
    return np.array(rows, ROW), np.array(operands, np.int32)
