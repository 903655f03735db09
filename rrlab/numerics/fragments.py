"""Between the fragment registers of mma.sync and the tiles that rrlab.numerics.tensor_core works on."""

from collections.abc import Sequence

from rrlab.numerics.formats import U32, Format
from rrlab.numerics.lanes import Value, concatenate, interleave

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
