"""The metadata of sparse products: for each element that A stores, the k of B that it multiplies."""

import numpy as np

from rrlab.languages.ptx.declare import Modifiers
from rrlab.machine.effects import LANE, Execution, Flags, Matrix, Numbers, Undefined
from rrlab.machine.operations.warps import in_registers
from rrlab.machine.program import require
from rrlab.numerics.formats import U8, U32, unsigned
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Value, constant
from rrlab.numerics.layouts import ELEMENT_BITS, Shape, metadata_layout

_ROWS = 16  # of one warp
_TF32_CODES = (0b0100, 0b1110)  # the two halves of the first element of a pair, and of the second


def is_sparse(op: Modifiers) -> bool:
    return any(word.partition("::")[0] == "sp" for word in op.words)


def picks(op: Modifiers, e: Value, selector: int) -> list[Value]:
    """In tiles like A's. Of a tile that is only four deep, the rest pick the k after B's last."""
    lanes, shifts, firsts, mask = _places(op, selector)
    if missing := -lanes.shape[1] % SIDE:
        lanes, shifts = (np.pad(each, ((0, 0), (0, missing))) for each in (lanes, shifts))
        firsts = np.pad(firsts, ((0, 0), (0, missing)), constant_values=Shape.named(op.shape).k)
    tiles = []
    for k in range(0, lanes.shape[1], SIDE):
        lane, shift, first = (each[:, k : k + SIDE].ravel() for each in (lanes, shifts, firsts))
        held = e.view(U8)[(U32.size * lane + shift // 8).tolist()]
        tiles.append((held >> constant(shift % 8, U8) & mask) + constant(first, U8))
    return tiles


def traced_picks(op: Modifiers, run: Execution) -> Numbers:
    """The same for the debugger, as a Product has them."""
    lanes, shifts, firsts, mask = _places(op, _selector(run))
    found = (run.values("e")[lanes] >> shifts & mask) + firsts
    if ELEMENT_BITS[op.atype] == 4:
        found = (2 * found[:, :, None] + np.arange(2)).reshape(_ROWS, -1)
    return np.asarray(found[None])


def undefined(op: Modifiers) -> Undefined:
    """A nibble holds two positions, which must differ, and for .ordered_metadata must rise."""

    def lanes(run: Execution) -> Flags:
        nibbles = run.values("e")[:, None] >> np.arange(0, 32, 4) & 15
        first, second = nibbles & 3, nibbles >> 2
        is_valid = first != second if "sp" in op.words else first < second
        if op.atype == "tf32":
            is_valid = np.isin(nibbles, _TF32_CODES)
        return np.isin(LANE, _metadata(op).lane[_selector(run)]) & ~is_valid.all(axis=1)

    return Undefined("has sparsity metadata that PTX does not define", lanes)


def _selector(run: Execution) -> int:
    return run.operands["selector"].value or 0


def _metadata(op: Modifiers) -> Matrix:
    layout = metadata_layout(Shape.named(op.shape)._replace(m=_ROWS), op.atype)
    return in_registers("e", layout, unsigned(layout.bits))


def _places(op: Modifiers, selector: int) -> tuple[Numbers, Numbers, Numbers, int]:
    """Over [row][stored element]: the lane and the bit at which its position is, and the first k of its group.

    Last comes the mask of a position. Elements of 4 bits count in pairs.
    """
    held = _metadata(op)
    require(0 <= selector < len(held.lane), f"its selector must be below {len(held.lane)}")
    lanes, lows = held.lane[selector], held.low[selector]
    stored = np.indices(lanes.shape)[1]
    return (lanes, lows + 1, 2 * stored, 1) if op.atype == "tf32" else (lanes, lows, stored // 2 * 4, 3)
