"""Move bytes, or anything kept for each byte, as the matrix instructions and vector accesses move them.

A fragment is an array [register][lane][byte]. An image is what a statement's accesses cover, one after the other.
"""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.operands import matrix_layout, matrix_type
from rrlab.languages.ptx.declare import Modifiers
from rrlab.machine.state import LANES
from rrlab.numerics.layouts import Layout, Shape, mma_layout

Bytes: TypeAlias = NDArray[Any]


class _Map(NamedTuple):
    """For each byte of a fragment, its element, and its offset in a dense image."""

    matrix: NDArray[np.intp]
    row: NDArray[np.intp]
    column: NDArray[np.intp]
    offset: NDArray[np.intp]


def loaded(layout: Layout, image: Bytes) -> Bytes:
    return image.ravel()[_map(layout).offset]


def stored(layout: Layout, fragment: Bytes) -> Bytes:
    offsets = _map(layout).offset
    image = np.zeros(offsets.max() + 1, fragment.dtype)
    image[offsets] = fragment
    return image


def product_layouts(op: Modifiers) -> list[Layout]:
    """Of A, B, C and D. For wgmma they are those of one warp and eight columns."""
    if op.mnemonic != "wgmma":
        return [matrix_layout(op, role) for role in "abcd"]
    shape = Shape(16, 8, Shape.named(op.named["shape"]).k)
    return [mma_layout(shape, role, matrix_type(op, role)) for role in "abcd"]


def through_product(layouts: list[Layout], a: Bytes, b: Bytes, c: Bytes) -> Bytes:
    """The union, for each element of D, over its row of A, its column of B and its element of C."""
    of_a, of_b, of_c, of_d = map(_map, layouts)
    matrices, height, width = layouts[3].extent
    rows, columns, addends = (np.zeros((matrices, *rest), object) for rest in ((height,), (width,), (height, width)))
    np.bitwise_or.at(rows, (of_a.matrix, of_a.row), a)
    np.bitwise_or.at(columns, (of_b.matrix, of_b.column), b)
    np.bitwise_or.at(addends, of_c[:3], c)
    union: Bytes = (rows[:, :, None] | columns[:, None, :] | addends)[of_d[:3]]
    return union


@functools.cache
def _map(layout: Layout) -> _Map:
    width = layout.bits * layout.per_register // 8
    shape = (layout.registers, LANES, width)
    positions = [
        layout.position(lane, (register * width + byte) * 8 // layout.bits)
        for register, lane, byte in np.ndindex(shape)
    ]
    matrix, row, column = np.array(positions).T.reshape(3, *shape)
    _, height, length = layout.extent
    offset = ((matrix * height + row) * length + column) * layout.bits // 8 + np.arange(width) % -(-layout.bits // 8)
    return _Map(matrix, row, column, offset)
