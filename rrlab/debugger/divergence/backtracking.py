"""Compare runs of kernels with other statements: follow the first differing output back through both."""

from collections import Counter
from typing import NamedTuple

from rrlab.debugger.cells import Cell, bits_of
from rrlab.debugger.dependencies import Cause, cause_of, original_of
from rrlab.debugger.divergence.common import (
    Divergence,
    Relocation,
    bytes_at,
    divergence_at,
    is_in,
    stored_bytes,
    stored_element,
    storing_entries,
)
from rrlab.debugger.explanation import Link, link_of
from rrlab.debugger.player import Player
from rrlab.errors import Error

_METHOD = (
    "The kernels have other statements, so the first output that differs was followed back for as long as both compute "
    "it alike. Other values may differ earlier."
)


class _Value(NamedTuple):
    player: Player
    cell: Cell
    cause: Cause | None

    @property
    def link(self) -> Link:
        return link_of(*self)

    @property
    def operation(self) -> object:
        """What two values must share for their inputs to correspond."""
        if self.cause is None:
            return None
        origin = self.player.trace.step_of(self.cause.entry).origin
        return origin.name, self.cause.thread, len(self.cause.inputs)


def from_outputs(a: Player, b: Player) -> Divergence | None:
    """None if both leave the same in all that either writes to global memory and surfaces."""
    for name, player in (("a", a), ("b", b)):
        if player.error:
            raise Error(
                "Could not judge: the kernels have other statements, so both must run to the end. "
                f"In {name}: {player.error}"
            )
    if output := _first_unlike_output(a, b):
        ours, theirs = output
    elif output := _first_unlike_output(b, a):
        theirs, ours = output
    else:
        return None
    while (inputs := _unlike_inputs(ours, theirs)) and (alike := next(filter(_are_made_alike, inputs), None)):
        ours, theirs = alike
    return _divergence(ours, theirs, inputs[0] if inputs else ())


def _first_unlike_output(one: Player, other: Player) -> tuple[_Value, _Value] | None:
    end, other_end, relocation = len(one.trace), len(other.trace), Relocation(one, other)
    for entry in storing_entries(one):
        stored = stored_bytes(one, [entry], end)
        moved = relocation.stored(stored)
        differs = (moved["byte"] != bytes_at(other, moved["address"], other_end)) & ~is_in("shared", stored["address"])
        if differs.any():
            cell = stored_element(one, end, int(stored["address"][differs.argmax()]))
            twin = relocation.cell(cell, other_end)
            return _Value(one, cell, cause_of(one, cell)), _Value(other, twin, cause_of(other, twin))
    return None


def _unlike_inputs(ours: _Value, theirs: _Value) -> list[tuple[_Value, _Value]]:
    """Each as it was first computed. A compiler may swap operands, but not the elements of a matrix."""
    if ours.cause is None or theirs.cause is None:
        return []
    a, b = ours.player, theirs.player
    own, others = (
        [(bits_of(player, cell), cell) for cell in cause.inputs]
        for player, cause in ((a, ours.cause), (b, theirs.cause))
    )
    if not a.trace.step_of(ours.cause.entry).effects.product:
        own, others = _without(own, others), _without(others, own)
    return [
        (_Value(a, *original_of(a, cell)), _Value(b, *original_of(b, other)))
        for (bits, cell), (other_bits, other) in zip(own, others, strict=False)
        if bits != other_bits
    ]


def _without(inputs: list[tuple[int, Cell]], others: list[tuple[int, Cell]]) -> list[tuple[int, Cell]]:
    unmatched, left = Counter(bits for bits, _ in others), []
    for bits, cell in inputs:
        unmatched[bits] -= 1
        if unmatched[bits] < 0:
            left.append((bits, cell))
    return left


def _are_made_alike(pair: tuple[_Value, _Value]) -> bool:
    ours, theirs = pair
    return ours.operation is not None and ours.operation == theirs.operation and ours.link.bits != theirs.link.bits


def _divergence(ours: _Value, theirs: _Value, inputs: tuple[_Value, ...]) -> Divergence:
    """A run that never writes the output stands at its last step."""
    links = ours.link, theirs.link
    step, other_step = (
        len(value.player.trace.starts) - 2 if link.step is None else link.step
        for value, link in zip((ours, theirs), links, strict=True)
    )
    maker = ours if ours.cause else theirs
    thread = maker.player.cluster_thread(maker.link.block, maker.link.thread)
    found = divergence_at(ours.player, step, other_step, thread, links)
    facts = [
        (f"in {name}", _maker(link)) for name, link in zip("ab", links, strict=True) if name == "b" or link.step is None
    ]
    facts += [
        (f"{name} takes", f"{each.link.shown}, {_maker(each.link)}") for name, each in zip("ab", inputs, strict=False)
    ]
    return found.with_details(facts, _METHOD)


def _maker(link: Link) -> str:
    if link.step is None:
        return ": ".join(filter(None, (link.where, link.statement)))
    source = f" ({link.source.place})" if link.source else ""
    return f"thread {link.thread}, step {link.step:,}, line {link.line}{source}: {link.statement}"
