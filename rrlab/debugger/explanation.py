"""Why a value is what it is: the statements and values behind it, back to the loads."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from rrlab.debugger.cells import Cell, Held, Stored, bits_of, matrix_cells, value_of
from rrlab.debugger.dependencies import Cause, cause_of, loaded_from, original_of
from rrlab.debugger.player import Player
from rrlab.debugger.views import as_matrix
from rrlab.display import Summary, Table
from rrlab.interpreter.steps import Constant
from rrlab.ptx.syntax import Register

if TYPE_CHECKING:
    from rrlab.debugger.debugger import Debugger

_MOST_LINKS = 300
_LONGEST_CHAIN = 2000
_LONGEST_TEXT = 72


@dataclass(frozen=True)
class Link:
    """A value, and the step that made it. For a value that the block found there, `step` and `line` are None."""

    step: int | None
    line: int | None
    statement: str
    thread: int
    register: str | None  # where the value is: in a register, from bit `low_bit`, or in memory
    low_bit: int
    memory: str | None
    format: str
    bits: int
    value: float | int
    depth: int
    parent: int | None  # the index of the link whose value this one went into


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """`step` and `thread` made the value, in `debugger`'s block."""

    debugger: Debugger
    _root: Cell = field(repr=False)

    @property
    def block(self) -> tuple[int, ...]:
        return self.debugger.block

    @property
    def step(self) -> int | None:
        return self._first.step

    @property
    def thread(self) -> int:
        return self._first.thread

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The nearest few hundred values that went into it, breadth first."""
        links: list[Link] = []
        pending: deque[tuple[Cell, int | None]] = deque([(self._root, None)])
        seen = set()
        while pending and len(links) < _MOST_LINKS:
            cell, parent = pending.popleft()
            cell, cause = self._visible(cell)
            if (identity := cell._replace(time=cause.entry if cause else 0)) not in seen:
                seen.add(identity)
                pending += [(each, len(links)) for each in _variables(cause)]
                links.append(self._link(cell, cause, 0 if parent is None else links[parent].depth + 1, parent))
        return tuple(links)

    @cached_property
    def chain(self) -> tuple[Link, ...]:
        """One path all the way back. It follows a NaN or infinity, or else the input computed last."""
        links: list[Link] = []
        cell, cause = self._visible(self._root)
        while len(links) < _LONGEST_CHAIN:
            links.append(self._link(cell, cause, len(links), len(links) - 1 if links else None))
            if not (inputs := _variables(cause)):
                break
            if not math.isfinite(links[-1].value):
                inputs = [each for each in inputs if not self._is_finite(each)] or inputs
            # The cells of one register nearly always have the same past, so one stands for all.
            distinct = {each.register if isinstance(each, Held) else None: each for each in reversed(inputs)}
            cell, cause = self._visible(max(distinct.values(), key=self._when_computed))
        return tuple(links)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    @cached_property
    def _first(self) -> Link:
        return self._link(*self._visible(self._root), 0, None)

    def _summary(self) -> Summary:
        first, columns = self._first, ("step", "line", "thread", "where", "value", "statement")
        facts = [("block", self.block), ("thread", first.thread), ("made by", first.statement)]
        loads = [link for link in self.links if link.memory and link.step is None]
        tables = [
            Table("One path back", columns, [_row(link) for link in self.chain]),
            Table("Nearest loads", ("where", "value"), [_row(link)[3:5] for link in loads]),
        ]
        return Summary("Explanation", "{} = {}".format(*_row(first)[3:5]), facts, tables)

    def _visible(self, cell: Cell) -> tuple[Cell, Cause | None]:
        """Pass over the registers that only rrlab's own steps know."""
        while True:
            cause = cause_of(self.debugger._player, cell)
            if (
                isinstance(cell, Stored)
                or self.debugger._names.is_visible(cell.register)
                or not (cause and cause.is_copy)
            ):
                return cell, cause
            cell = cause.inputs[0]

    def _is_finite(self, cell: Cell) -> bool:
        return math.isfinite(value_of(bits_of(self.debugger._player, cell), cell.format))

    def _when_computed(self, cell: Cell) -> int:
        """What was only loaded counts as older than anything computed, and an undefined register as the oldest."""
        original, cause = original_of(self.debugger._player, cell)
        return cause.entry if cause else -1 if isinstance(original, Stored) else -2

    def _link(self, cell: Cell, cause: Cause | None, depth: int, parent: int | None) -> Link:
        player, trace = self.debugger._player, self.debugger._trace
        statement = cause and trace.step_of(cause.entry).statement
        made = trace.completion(cause.entry, cause.thread) + 1 if cause else cell.time
        bits = bits_of(player, cell._replace(time=made if isinstance(cell, Held) else cell.time))
        register = cell.register if isinstance(cell, Held) else None
        return Link(
            step=cause and trace.step_number(cause.entry),
            line=statement and statement.line,
            statement=self.debugger._names.text(statement) if statement else self._without_cause(cell),
            thread=cause.thread if cause else cell.thread,
            register=register.name if isinstance(register, Register) else None,
            low_bit=cell.bit if register else cell.bit % 8,
            memory=player.diagnosis.place(cell.address) if isinstance(cell, Stored) else None,
            format=cell.format.name,
            bits=bits,
            value=value_of(bits, cell.format),
            depth=depth,
            parent=parent,
        )

    def _without_cause(self, cell: Cell) -> str:
        if isinstance(cell, Stored):
            is_own = self.debugger._player.diagnosis.place(cell.address).startswith(("shared", "local"))
            return "never written" if is_own else "as the block found it"
        if isinstance(cell.register, Constant):
            return "a constant"
        return (
            "a special register"
            if cell.register in self.debugger._player.program.lowered.machine.values()
            else "undefined"
        )


def operand_origins(player: Player, entry: int, role: str) -> xr.Dataset:
    """Follow each element back through moves and conversions. One that was computed has -1 for both."""
    found = {position: loaded_from(player, cell) for position, cell in matrix_cells(player.trace, entry, role).items()}
    return xr.Dataset(
        {
            name: as_matrix(role, {position: place[number] for position, place in found.items()}, np.int64)
            for number, name in enumerate(("allocation", "offset"))
        }
    )


def _variables(cause: Cause | None) -> list[Cell]:
    return [
        each
        for each in (cause.inputs if cause else ())
        if isinstance(each, Stored) or isinstance(each.register, Register)
    ]


def _row(link: Link) -> tuple[object, ...]:
    where = link.memory or (link.register or "") + (f" from bit {link.low_bit}" if link.low_bit else "")
    value = f"{link.value:.9g}" if isinstance(link.value, float) else f"{link.value}"
    text = link.statement if len(link.statement) <= _LONGEST_TEXT else f"{link.statement[: _LONGEST_TEXT - 1]}…"
    return (
        "" if link.step is None else link.step,
        link.line or "",
        link.thread,
        where,
        f"{value} ({link.bits:#x})",
        text,
    )
