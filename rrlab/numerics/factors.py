"""The operands of a matrix product, decoded for its sums. They come as tiles: see rrlab.numerics.tensor_core.

A vector holds one row's products for eight columns and two neighbouring k, so that the row's operand is a single load
repeated, and B needs only its pairs transposed.
"""

from collections.abc import Sequence

from rrlab.numerics.floats import widen
from rrlab.numerics.formats import Format, unsigned
from rrlab.numerics.fragments import SIDE
from rrlab.numerics.lanes import Buffer, Value, concatenate, constant, fused_multiply_add

STRIP = 2 * SIDE  # the results of two rows
_PAIRS_TRANSPOSED = [SIDE // 2 * column + pair for pair in range(SIDE // 2) for column in range(SIDE)]

Tiles = Sequence[Value]


class Factors:
    """A and B in the order in which the sums read them."""

    def __init__(self, a: Tiles, b: Tiles, element: Format) -> None:
        self._tile_length = len(a[0])
        self._a = Buffer.holding(*(widen(tile, element) for tile in a))
        pairs = (tile.view(unsigned(2 * tile.format.bits))[_PAIRS_TRANSPOSED].view(tile.format) for tile in b)
        wide = [widen(tile, element) for tile in pairs]
        self._b = [tile[first : first + STRIP] for tile in wide for first in range(0, len(tile), STRIP)]

    def of_row(self, start: Value, depths: range) -> list[tuple[Value, Value]]:
        """The factors of the row that starts at element `start`, for each pair of k."""
        return [
            (self._a.read(start + (k // SIDE * self._tile_length + k % SIDE), 2).tile(SIDE), self._b[k // 2])
            for k in depths[::2]
        ]

    def plain_sums(self, start: Value, depths: range, negated: bool = False) -> Value:
        """The sums of two rows in ordinary arithmetic."""

        def row_sum(row: int) -> Value:
            total = constant(0, self._a.format, STRIP)
            for a, b in self.of_row(start + SIDE * row, depths):
                total = fused_multiply_add(-a if negated else a, b, total)
            return total

        even, odd = concatenate([row_sum(0), row_sum(1)]).split(2)
        return even + odd
