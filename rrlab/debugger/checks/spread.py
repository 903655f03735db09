"""Carry marks forwards through one execution, along the wires that its operation declares.

Marks are arrays [lane][byte] of sets, kept as the bits of Python integers.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import TracedExecution
from rrlab.machine.effects import LANE, MEMORY, Lanewise, Matrix, Product, Relation, Wire
from rrlab.machine.state import LANES

Marks: TypeAlias = NDArray[Any]
Marked: TypeAlias = dict[tuple[str, int], Marks]  # by operand and item; those without marks are left out


def union(marks: Marks, axis: int = -1) -> Marks:
    return np.bitwise_or.reduce(marks, axis=axis, keepdims=True)


def no_marks(size: int) -> Marks:
    return np.zeros((LANES, size), object)


def spread(run: TracedExecution, sources: Marked) -> Marked:
    """The marks of the results and of the memory that is written."""
    targets: Marked = {}
    if run.product:
        _through_product(run, run.product, sources, targets)
    for wire in run.wires:
        if (marks := sources.get(wire.source[:2])) is not None and wire.lanes.any():
            target = _marks_of(run, targets, *wire.target[:2])
            target[wire.lanes] |= _carried(wire, marks, target.shape[1])
    for wire in run.wires:
        if wire.absorbing is not None and wire.target[:2] in targets:
            targets[wire.target[:2]][_settled(run, wire, sources)] = 0
    return targets


def _marks_of(run: TracedExecution, targets: Marked, operand: str, item: int) -> Marks:
    if (operand, item) not in targets:
        size = run.accesses[item].size if operand == MEMORY else run.results[operand].items[item].size
        targets[operand, item] = no_marks(size)
    return targets[operand, item]


def _carried(wire: Wire, marks: Marks, size: int) -> Marks:
    """For each lane of the wire, and each byte of its target's item."""

    def column(numbers: Lanewise) -> NDArray[np.int64]:
        return np.broadcast_to(numbers, LANES)[wire.lanes, None]

    target, source = wire.target, wire.source
    marks = marks[column(LANE if source.lane is None else source.lane)[:, 0] % LANES]
    starts = 8 * np.arange(size)
    low = np.maximum(starts, column(target.low))
    stop = np.minimum(starts + 8, column(target.low + target.width))
    if wire.relation in (Relation.COPY, Relation.BITWISE):  # a byte of the target lies in at most two of the source
        shift, last = column(source.low - target.low), marks.shape[1] - 1
        lower, upper = (np.take_along_axis(marks, ((bit + shift) // 8).clip(0, last), 1) for bit in (low, stop - 1))
        return np.where(low < stop, lower | upper, 0)
    starts = 8 * np.arange(marks.shape[1])
    is_read = (starts + 8 > column(source.low)) & (starts < column(source.low + source.width))
    return np.where(low < stop, union(np.where(is_read, marks, 0)), 0)


def _settled(run: TracedExecution, wire: Wire, sources: Marked) -> NDArray[np.bool_]:
    """The bytes that a wire decides alone, from a source without marks, as zeros decide an and."""
    item = run.sources[wire.source.operand].items[wire.source.item]
    held = run.player.register_bytes(item, run.entry, run.warp)
    decisive = (1 << min(item.width, 8)) - 1 if wire.absorbing else 0
    return np.asarray((held == decisive) & (sources.get(wire.source[:2], 0) == 0))


def _through_product(run: TracedExecution, product: Product, sources: Marked, targets: Marked) -> None:
    """Each element of D gets the union over its row of A, its column of B and its element of C."""
    of_b = _elements(product.b, sources)
    of_b = union(of_b, axis=1) if product.picks is None else union(of_b[0][product.picks[0]], axis=1).swapaxes(0, 1)
    marks = union(_elements(product.a, sources), axis=2) | of_b
    if product.adds:
        marks = marks | _elements(product.c, sources)
    d = product.d
    for item in np.unique(d.item).tolist():
        chosen = d.item == item
        for byte in range(d.format.size):
            _marks_of(run, targets, d.operand, item)[d.lane[chosen], d.low[chosen] // 8 + byte] = marks[chosen]


def _elements(matrix: Matrix, sources: Mapping[tuple[str, int], Marks]) -> Marks:
    elements = np.zeros(matrix.item.shape, object)
    for (operand, item), marks in sources.items():
        if operand == matrix.operand:
            chosen = matrix.item == item
            for byte in range(max(matrix.format.size, 1)):
                elements[chosen] |= marks[matrix.lane[chosen], matrix.low[chosen] // 8 + byte]
    return elements
