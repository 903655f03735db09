"""Between fragment registers and the tiles that rrlab.numerics.tensor_core works on.

Read across all lanes, a register of most layouts is already a matrix of 8 rows of 16 bytes, so `a_tiles`, `b_tiles`
and `accumulator` hardly move anything. `elements_at` and `registers_of` follow any Layout.
"""

from collections.abc import Sequence

from rrlab.numerics.formats import U8, U32, Format, unsigned
from rrlab.numerics.lanes import Value, concatenate, interleave
from rrlab.numerics.layouts import Layout, Position

SIDE = 8


def transposed(tile: Value) -> Value:
    return tile[[SIDE * column + row for row in range(SIDE) for column in range(SIDE)]]


def a_tiles(registers: Sequence[Value], element: Format, rows: int) -> list[Value]:
    """Successive registers go down the rows first, eight at a time, and then along k."""
    bands = rows // SIDE
    by_band = [b_tiles(registers[band::bands], element) for band in range(bands)]
    return [concatenate(tiles) for tiles in zip(*by_band, strict=True)]


def b_tiles(registers: Sequence[Value], element: Format) -> list[Value]:
    """Successive registers go along k. A last tile that is only four deep is filled with zeros."""
    parts = [register.view(element) for register in registers]
    depth = len(parts[0]) // SIDE
    if depth == SIDE:
        return parts
    if depth > SIDE:
        first_tile = [depth * row + k for row in range(SIDE) for k in range(SIDE)]
        return [part[[index + first for index in first_tile]] for part in parts for first in range(0, depth, SIDE)]
    parts += [parts[0].like(0)] * (len(parts) % 2)
    order = [len(parts[0]) * side + depth * row + k for row in range(SIDE) for side in (0, 1) for k in range(depth)]
    return [concatenate(parts[first : first + 2])[order] for first in range(0, len(parts), 2)]


def accumulator(registers: Sequence[Value], element: Format) -> Value:
    """C as rows of eight. A lane holds two neighbours of a row: in one register for f16, and else in two."""
    parts = [register.view(element) for register in registers]
    if element.bits > 16:
        parts = [interleave(parts[first : first + 2]) for first in range(0, len(parts), 2)]
    return concatenate(parts)


def accumulator_registers(matrix: Value) -> list[Value]:
    """The inverse of `accumulator`."""
    bands = [matrix[first : first + SIDE * SIDE] for first in range(0, len(matrix), SIDE * SIDE)]
    if matrix.format.bits == 16:
        return [band.view(U32) for band in bands]
    return [register.bits for band in bands for register in band.split(2)]


def nibbles_as_bytes(registers: Sequence[Value], element: Format) -> list[Value]:
    """Twice as many registers, of s8 or u8. That reorders k, in A and B alike."""
    pairs = [register.view(U8) for register in registers]
    return [(half.view(element) >> 4).view(U32) for half in [*(pair << 4 for pair in pairs), *pairs]]


def elements_at(registers: Sequence[Value], layout: Layout, element: Format, positions: Sequence[Position]) -> Value:
    """Of copies the first, and zero for a position outside the matrices."""
    held = concatenate(registers).view(element)
    numbers = {position: number for number, position in reversed(list(enumerate(layout.positions.values())))}
    return concatenate([held, held.like(0)])[[numbers.get(position, len(held)) for position in positions]]


def registers_of(elements: Value, layout: Layout, positions: Sequence[Position]) -> list[Value]:
    """The inverse of `elements_at`."""
    numbers = {position: number for number, position in enumerate(positions)}
    held = elements[[numbers[position] for position in layout.positions.values()]]
    held = held.view(unsigned(layout.bits * layout.per_register))
    return [held[first : first + layout.lanes] for first in range(0, len(held), layout.lanes)]
