"""The flows of what a warp does together: exchanging the operand `a` among lanes, and moving matrices."""

import functools
from collections.abc import Iterator

import numpy as np

from rrlab.machine.effects import LANE, MEMORY, Bits, Execution, Matrix, Numbers, Relation, Wire, results, whole
from rrlab.machine.state import LANES
from rrlab.numerics.formats import Format
from rrlab.numerics.layouts import Layout


def from_lanes(run: Execution, lanes: Numbers) -> Wire:
    """Each lane's `d` is the `a` of another. One that takes no part gives nothing."""
    return Wire(Relation.COPY, whole(run, "d"), whole(run, "a")._replace(lane=lanes), run.members[lanes])


def from_members(run: Execution, masks: Numbers) -> Iterator[Wire]:
    """Each lane's results depend on the `a` of all lanes of its mask that take part."""
    for other in LANE[run.members].tolist():
        source, is_named = whole(run, "a")._replace(lane=other), np.equal(masks >> other & 1, 1)
        yield from (Wire(Relation.COMPUTE, target, source, is_named) for target in results(run))


@functools.cache
def in_registers(operand: str, layout: Layout, element: Format) -> Matrix:
    """Where a fragment holds an element several times, the first copy counts."""
    lane, item, low = np.zeros((3, *layout.extent), np.int64)
    for slot, position in reversed(layout.positions.items()):
        lane[position], item[position], low[position] = slot
    return Matrix(operand, item, lane, low, element)


def fragment_loaded(run: Execution, layout: Layout) -> tuple[Wire, ...]:
    """Into `d`. The layout's rows are those in memory, and the accesses cover them in order, in equal pieces."""
    return _through_memory(layout, run.accesses[0].size, "d") if run.accesses else ()


def fragment_stored(run: Execution, layout: Layout) -> tuple[Wire, ...]:
    """The same from `b`."""
    return _through_memory(layout, run.accesses[0].size, "b") if run.accesses else ()


def fragment_moved(target: Layout, source: Layout) -> Iterator[Wire]:
    """From `a` in one layout to `d` in another."""
    places, held = _slots(target), dict(zip(_slots(source)[3][::-1], _slots(source)[:3].T[::-1], strict=True))
    return _copies("d", places[:3], "a", np.array([held[number] for number in places[3]]).T, target.bits)


@functools.lru_cache(maxsize=256)
def _through_memory(layout: Layout, piece_size: int, operand: str) -> tuple[Wire, ...]:
    *slots, numbers = _slots(layout)
    pieces_at_once = min((numbers.max() + 1) * layout.bits // 8 // piece_size, LANES)
    piece, low = np.divmod(numbers * layout.bits, 8 * piece_size)
    access, lane = np.divmod(piece, pieces_at_once)
    held, stored = np.array(slots), np.array([lane, access, low])
    if operand == "d":
        return tuple(_copies(operand, held, MEMORY, stored, layout.bits))
    _, first_copies = np.unique(numbers, return_index=True)
    return tuple(_copies(MEMORY, stored[:, first_copies], operand, held[:, first_copies], layout.bits))


def _slots(layout: Layout) -> Numbers:
    """Rows of the lane, register and low bit of every slot, and of its element's number in row-major order."""
    numbers = np.ravel_multi_index(tuple(np.array(list(layout.positions.values())).T), layout.extent)
    return np.vstack([np.array(list(layout.positions)).T, numbers])


def _copies(target: str, targets: Numbers, source: str, sources: Numbers, width: int) -> Iterator[Wire]:
    """Both arrays have rows of lanes, items and low bits. Elements that differ only in their lanes share a wire."""
    keys = np.array([targets[1], targets[2], sources[1]]).T
    for key in np.unique(keys, axis=0):
        chosen, (item, low, source_item) = (keys == key).all(axis=1), key.tolist()
        lanes, places = np.zeros(LANES, np.bool_), np.zeros((3, LANES), np.int64)
        lanes[targets[0, chosen]], places[:, targets[0, chosen]] = True, sources[:, chosen]
        origin = Bits(source, source_item, places[2], width, places[0])
        yield Wire(Relation.COPY, Bits(target, item, low, width), origin, lanes)
