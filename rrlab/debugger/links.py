"""A cell as users see it: its value, and the statement that made it."""

from dataclasses import dataclass

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.debugger.cells import Cell, Held, Stored, bits_of, value_of
from rrlab.debugger.dependencies import Cause, cause_of
from rrlab.debugger.player import Player
from rrlab.debugger.registers import is_visible
from rrlab.debugger.source_map import SourceLine
from rrlab.machine.registers import Constant, Register


@dataclass(frozen=True)
class Link:
    """A value, and the step that made it. For a value that the block found there, `step` and `line` are None."""

    step: int | None
    line: int | None
    statement: str
    source: SourceLine | None
    thread: int
    register: str | None  # where the value is: in a register, from bit `low_bit`, or in memory
    low_bit: int
    memory: str | None
    element: str | None  # that place in memory as an element of a region, such as "out[3, 7]"
    format: str
    bits: int
    value: float | int
    depth: int
    parent: int | None  # the index of the link whose value this one went into

    @property
    def where(self) -> str:
        """The register, the element or the place in memory, as text."""
        return (
            self.element or self.memory or (self.register or "") + (f" from bit {self.low_bit}" if self.low_bit else "")
        )

    @property
    def shown(self) -> str:
        """The value and its bits, as text."""
        return (
            f"{self.value:.9g} ({self.bits:#x})" if isinstance(self.value, float) else f"{self.value} ({self.bits:#x})"
        )


def visible(player: Player, cell: Cell) -> tuple[Cell, Cause | None]:
    """Pass over the registers that only rrlab's own steps know."""
    while True:
        cause = cause_of(player, cell)
        if isinstance(cell, Stored) or is_visible(cell.register) or not (cause and cause.is_copy):
            return cell, cause
        cell = cause.inputs[0]


def link_of(player: Player, cell: Cell, cause: Cause | None, depth: int = 0, parent: int | None = None) -> Link:
    trace = player.trace
    origin = cause and trace.step_of(cause.entry).origin
    made = trace.completion(cause.entry, cause.thread) + 1 if cause else cell.time
    bits = bits_of(player, cell._replace(time=made if isinstance(cell, Held) else cell.time))
    register = cell.register if isinstance(cell, Held) else None
    return Link(
        step=cause and trace.step_number(cause.entry),
        line=origin.line if origin else None,
        statement=player.instruction(origin) if origin else _without_cause(player, cell),
        source=player.source_map.line_of(origin) if origin else None,
        thread=cause.thread if cause else cell.thread,
        register=register.name if isinstance(register, Register) else None,
        low_bit=cell.bit if register else cell.bit % 8,
        memory=str(player.place(cell.address)) if isinstance(cell, Stored) else None,
        element=_element_at(player.setup.launch, cell.address) if isinstance(cell, Stored) else None,
        format=cell.format.name,
        bits=bits,
        value=value_of(bits, cell.format),
        depth=depth,
        parent=parent,
    )


def _element_at(launch: Launch, address: int) -> str | None:
    for name, region in launch.regions.items():
        placement = region.place(launch)
        offset = address - launch.allocations[placement.allocation].base
        if placement.start <= offset < placement.stop and (flat := int(placement.elements(offset))) >= 0:
            return f"{name}{[int(each) for each in np.unravel_index(flat, region.shape)]}"
    return None


def _without_cause(player: Player, cell: Cell) -> str:
    if isinstance(cell, Stored):
        is_own = player.place(cell.address).space in ("shared", "local")
        return "never written" if is_own else "as the block found it"
    if isinstance(cell.register, Constant):
        return "a constant"
    is_special = cell.register in player.program.predefined
    return "a special register" if is_special else "undefined"
