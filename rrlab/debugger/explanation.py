"""Why a value is what it is: the instructions and values behind it, back to the loads."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from rrlab.capture.launch import Launch
from rrlab.comparison.elements import channel_type
from rrlab.debugger.cells import Cell, Held, Stored, TracedExecution, bits_of, matrix_cells, value_of
from rrlab.debugger.dependencies import Cause, cause_of, loaded_from, original_of
from rrlab.debugger.names import SourceLine, is_visible
from rrlab.debugger.player import Player
from rrlab.debugger.steering import Steering, Via
from rrlab.debugger.views import as_matrix
from rrlab.display import Displayed, Summary, Table, count_text, list_text
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import window_of
from rrlab.model.regions import Region
from rrlab.numerics.formats import Format, signed, unsigned
from rrlab.text import printable

_MOST_LINKS = 300
_LONGEST_CHAIN = 2000
_LONGEST_TEXT = 72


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
    element: str | None  # that place in memory as an element, such as "out[3, 7]" or "surface 72[17, 26, 2]"
    variable: str | None  # what the source calls the register or the place, such as "tile[3][1]"
    format: str
    bits: int
    value: float | int
    depth: int
    parent: int | None  # the index of the link whose value this one went into
    via: Via = "data"  # how: as "data", as an "address", or as a "condition"
    block: tuple[int, ...] = ()  # of the thread. It varies only in a cluster
    fraction: float | None = None  # what the code `value` of a normalised texel stands for

    @property
    def where(self) -> str:
        """The element, the variable, the place in memory or the register, as text."""
        if self.memory:
            return self.element or self.variable or self.memory
        return (self.variable or self.register or "") + (f" from bit {self.low_bit}" if self.low_bit else "")

    @property
    def shown(self) -> str:
        """The value and its bits, as text."""
        if self.fraction is not None:
            return f"{self.fraction:.5g} ({self.bits:#x})"
        return (
            f"{self.value:.9g} ({self.bits:#x})" if isinstance(self.value, float) else f"{self.value} ({self.bits:#x})"
        )


class Seen(NamedTuple):
    """A cell that users know of."""

    cell: Cell
    cause: Cause | None
    variable: str | None  # the first that its value was given to


def visible(player: Player, cell: Cell) -> Seen:
    """Pass over the registers that only rrlab's own steps know, and over a compiler's copies within a thread."""
    listing, variable = player.program.listing, None
    while True:
        cause = cause_of(player, cell)
        variable = _variable_of(player, cell) or variable
        if not (cause and cause.is_copy):
            return Seen(cell, cause, variable)
        source, origin = cause.inputs[0], player.trace.step_of(cause.entry).origin
        is_renamed = listing.only_renames(origin) and _is_private(cell) and _is_private(source)
        if not is_renamed and (isinstance(cell, Stored) or is_visible(cell.register)):
            return Seen(cell, cause, variable)
        cell = source


def _variable_of(player: Player, cell: Cell) -> str | None:
    if isinstance(cell, Stored):
        return player.variable_at(cell.address)
    return player.program.listing.variable_in(cell.register) if isinstance(cell.register, Register) else None


def _is_private(cell: Cell) -> bool:
    return window_of(cell.address) == "local" if isinstance(cell, Stored) else isinstance(cell.register, Register)


def link_of(
    player: Player,
    cell: Cell,
    cause: Cause | None,
    variable: str | None = None,
    depth: int = 0,
    parent: int | None = None,
) -> Link:
    trace = player.trace
    origin = cause and trace.step_of(cause.entry).origin
    made = trace.completion(cause.entry, cause.thread) + 1 if cause else cell.time
    bits = bits_of(player, cell._replace(time=made if isinstance(cell, Held) else cell.time))
    register = cell.register if isinstance(cell, Held) else None
    block, thread = player.thread_at(cause.thread if cause else cell.thread)
    element, fraction, shown_as = None, None, cell.format
    if isinstance(cell, Stored):
        element, fraction, shown_as = _element_at(player, cell, bits)
    return Link(
        step=cause and trace.step_number(cause.entry),
        line=origin.line if origin else None,
        statement=player.instruction(origin) if origin else _without_cause(player, cell),
        source=player.source_map.line_of(origin) if origin else None,
        thread=thread,
        register=register.name if isinstance(register, Register) else None,
        low_bit=cell.bit if register else cell.bit % 8,
        memory=str(player.place(cell.address)) if isinstance(cell, Stored) else None,
        element=element,
        variable=variable and printable(variable),
        format=shown_as.name,
        bits=bits,
        value=value_of(bits, shown_as),
        depth=depth,
        parent=parent,
        block=block,
        fraction=fraction,
    )


def _element_at(player: Player, cell: Stored, bits: int) -> tuple[str | None, float | None, Format]:
    """Its name, its value if it is one channel of a normalised texel, and the format to show it in."""
    for store in player.memory.images.writable:
        if 0 <= cell.address - store.address < store.rows.size:
            row, inside = divmod(cell.address - store.address, store.rows.shape[1])
            stored = store.texels.format.element
            column, channel = divmod(inside // stored.size, store.texels.shape[2])
            if store.texels.format.is_packed:
                return f"surface {store.surfaces[0]}{[row, column]}", None, cell.format
            kind = channel_type(store.texels)
            is_fraction = kind.full_scale and cell.format.bits == stored.bits
            fraction = kind.values(np.array([bits], f"u{stored.size}"), np.array([0])).item() if is_fraction else None
            return f"surface {store.surfaces[0]}{[row, column, channel]}", fraction, cell.format
    region, index = _region_at(player.setup.launch, cell.address)
    if region is None:
        return None, None, cell.format
    return f"{region.name}{index}", None, _signed_as_stored(region, cell)


def _signed_as_stored(region: Region, cell: Stored) -> Format:
    """Compilers load and store signed integers as unsigned ones, and only a region knows better."""
    is_signed = region.dtype == f"s{cell.format.bits}" and cell.bit % cell.format.bits == 0
    return signed(cell.format.bits) if is_signed and cell.format is unsigned(cell.format.bits) else cell.format


def _region_at(launch: Launch, address: int) -> tuple[Region | None, list[int]]:
    """With the index of the element there."""
    for region in launch.regions.values():
        placement = region.place(launch)
        offset = address - launch.allocations[placement.allocation].base
        if placement.start <= offset < placement.stop and (flat := int(placement.elements(offset))) >= 0:
            return region, [int(each) for each in np.unravel_index(flat, region.shape)]
    return None, []


def _without_cause(player: Player, cell: Cell) -> str:
    if isinstance(cell, Stored):
        is_own = player.place(cell.address).space in ("shared", "local")
        return "never written" if is_own else "as the block found it"
    if isinstance(cell.register, Constant):
        return "a constant"
    is_special = cell.register in player.program.predefined
    return player.program.listing.conventions.preset if is_special else "undefined"


_Debugger = TypeVar("_Debugger", covariant=True)  # which makes Explanations, and so lies above


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Displayed, Generic[_Debugger]):
    """`step` and `thread` made the value, in `block`."""

    debugger: _Debugger
    _player: Player
    _root: Cell
    _notes: tuple[str, ...] = ()
    _followed: frozenset[Via] = frozenset()  # besides data

    @property
    def block(self) -> tuple[int, ...]:
        return self._first.block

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
        pending: deque[tuple[Cell, int | None, Via]] = deque([(self._root, None, "data")])
        seen = set()
        while pending and len(links) < _MOST_LINKS:
            asked, parent, via = pending.popleft()
            cell, cause, _ = found = self._start if parent is None else visible(self._player, asked)
            if (identity := (cell._replace(time=cause.entry if cause else 0), via)) not in seen:
                seen.add(identity)
                pending += [(each, len(links), "data") for each in _inputs_but_constants(cause)]
                pending += [(each, len(links), how) for each, how in self._steering_of(asked, cell)]
                depth = 0 if parent is None else links[parent].depth + 1
                links.append(replace(link_of(self._player, *found, depth, parent), via=via))
        return tuple(links)

    def _steering_of(self, cell: Cell, source: Cell) -> Iterator[tuple[Cell, Via]]:
        """Of the step that made `source`, and of the copies that are passed over on the way from it to `cell`."""
        while self._followed and (cause := cause_of(self._player, cell)):
            for via in sorted(self._followed):
                yield from ((each, via) for each in self._steering.cells(via, cause.entry, cause.thread))
            if cell == source:
                return
            cell = cause.inputs[0]

    @cached_property
    def _steering(self) -> Steering:
        return Steering(self._player)

    @cached_property
    def chain(self) -> tuple[Link, ...]:
        """One path all the way back. It follows a NaN or infinity, or else the input computed last."""
        links: list[Link] = []
        found = self._start
        while len(links) < _LONGEST_CHAIN:
            link = link_of(self._player, *found, len(links), len(links) - 1 if links else None)
            is_temporary = isinstance(found.cell, Held) and not is_visible(found.cell.register)
            if not (is_temporary and links and link.step == links[-1].step):  # a statement stands once
                links.append(link)
            if not (inputs := _inputs_but_constants(found.cause)):
                break
            if not math.isfinite(link.value):
                inputs = [each for each in inputs if not self._is_finite(each)] or inputs
            # The cells of one register nearly always have the same past, so one stands for all.
            distinct = {each.register if isinstance(each, Held) else None: each for each in reversed(inputs)}
            found = visible(self._player, max(distinct.values(), key=self._when_computed))
        return tuple(links)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Who else writes the element, and whatever makes this another value than the one that was asked about."""
        if not isinstance(self._root, Stored):
            return self._notes
        return (*self._notes, *self._earlier_stores(self._root), *filter(None, [self._player.error]))

    def _earlier_stores(self, cell: Stored) -> list[str]:
        trace = self._player.trace
        earlier = trace.stores_to(cell.address, cell.thread, cell.size)[:-1]
        threads: dict[str, set[int]] = {}  # by line
        for access, lane in earlier:
            line = self._player.source_map.cited(trace.step_of(trace.accesses["entry"][access]).origin)
            threads.setdefault(line, set()).add(trace.thread_of(access, lane))
        if not threads:
            return []
        writers = "; ".join(f"{line} in {self._threads_text(each)}" for line, each in threads.items())
        unit = "block" if self._player.clusters.size == 1 else "cluster"
        return [f"This is the last of {count_text(len(earlier) + 1, 'store')} in its {unit}. Before it: {writers}."]

    def _threads_text(self, threads: set[int]) -> str:
        names = (self._thread_name(*self._player.thread_at(each)) for each in sorted(threads))
        return f"{'thread' if len(threads) == 1 else 'threads'} {list_text(names, most=8)}"

    def _thread_name(self, block: tuple[int, ...], thread: int) -> str:
        return str(thread) if block == self.block else f"{thread} of block {block}"

    @cached_property
    def _first(self) -> Link:
        return link_of(self._player, *self._start)

    @cached_property
    def _start(self) -> Seen:
        """It keeps the name that was asked about."""
        found = visible(self._player, self._root)
        return found._replace(variable=_variable_of(self._player, self._root) or found.variable)

    def describe(self) -> Summary:
        first, columns = self._first, ("step", "line", "thread", "where", "value", "statement")
        facts = [("block", self.block), ("thread", first.thread), ("made by", first.statement)]
        facts += [("source", first.source)] if first.source else []
        loads = [link for link in self.links if link.memory and link.step is None]
        compiled = (link for link in self.chain if link.source)
        by_line = [next(links) for _, links in itertools.groupby(compiled, lambda link: link.source)]
        tables = [
            Table(
                "By source line",
                ("step", "thread", "value", "source"),
                [(link.step, self._thread_of(link), _named_value(link), link.source) for link in by_line],
            ),
            Table("One path back", columns, [self._row(link) for link in self.chain]),
            Table(
                "Addresses and conditions",
                ("as", "for step", *columns),
                [self._steering_row(link) for link in self.links if link.via != "data"],
            ),
            Table("Nearest loads", ("where", "value"), [(link.where, link.shown) for link in loads]),
        ]
        return Summary("Explanation", f"{first.where} = {first.shown}", facts, tables, self.notes)

    def _thread_of(self, link: Link) -> int | str:
        return link.thread if link.block == self.block else self._thread_name(link.block, link.thread)

    def _row(self, link: Link) -> tuple[object, ...]:
        text = link.statement if len(link.statement) <= _LONGEST_TEXT else f"{link.statement[: _LONGEST_TEXT - 1]}…"
        step = "" if link.step is None else link.step
        return step, link.line or "", self._thread_of(link), link.where, link.shown, text

    def _steering_row(self, link: Link) -> tuple[object, ...]:
        assert link.parent is not None
        step, line, thread, where, value, statement = self._row(link)
        value = f"{link.bits:#x}" if link.via == "address" else value
        return link.via, self.links[link.parent].step, step, line, thread, where, value, link.source or statement

    def _is_finite(self, cell: Cell) -> bool:
        return math.isfinite(value_of(bits_of(self._player, cell), cell.format))

    def _when_computed(self, cell: Cell) -> int:
        """What was only loaded counts as older than anything computed, and an undefined register as the oldest."""
        original, cause = original_of(self._player, cell)
        return cause.entry if cause else -1 if isinstance(original, Stored) else -2


def operand_origins(run: TracedExecution, role: str) -> xr.Dataset:
    """Follow each element back through moves and conversions. One that was computed has -1 for both."""
    found = {position: loaded_from(run.player, cell) for position, cell in matrix_cells(run, role).items()}
    return xr.Dataset(
        {
            name: as_matrix(role, {position: place[number] for position, place in found.items()}, np.int64)
            for number, name in enumerate(("allocation", "offset"))
        }
    )


def _inputs_but_constants(cause: Cause | None) -> list[Cell]:
    return [
        each
        for each in (cause.inputs if cause else ())
        if isinstance(each, Stored) or isinstance(each.register, Register)
    ]


def _named_value(link: Link) -> str:
    return f"{link.where} = {link.shown}" if link.variable else link.shown
