"""The blocks that d4r's scripts look at."""

import random

from rrlab.model.memory import Dim3


def sample_blocks(grid: Dim3, count: int) -> list[Dim3]:
    """The corners and the middles of the edges, however small `count` is, and then blocks at random."""
    width, height, _ = grid
    left, right, top, bottom = 0, width - 1, 0, height - 1
    chosen = {(x, y) for x in (left, width // 2, right) for y in (top, bottom)}
    chosen |= {(left, height // 2), (right, height // 2)}
    generator = random.Random(1)
    while len(chosen) < min(count, width * height):
        chosen.add((generator.randrange(width), generator.randrange(height)))
    return [(x, y, 0) for x, y in sorted(chosen)]
