"""Time large comparisons and maps: python -m tests.benchmarks.compare"""

import numpy as np

from rrlab import Region, compare, error_map
from tests.benchmarks.timing import best_times, print_head, print_row, time_and_memory
from tests.support.results import computed, make_launch, recording, shares

SIZE = 1 << 30


def halves(size, grid):
    """A Result of random f16 values, a port that equals it, and the port's bits."""
    right = np.resize(np.random.default_rng(0).normal(size=1 << 20).astype(np.float16), size // 2)
    launch = make_launch(np.zeros(size, np.uint8), grid=grid, regions=[Region("out", 0, "f16", size // 2)])
    blocks, bits = grid[0] * grid[1], right.view(np.uint16).copy()
    return computed(launch, right, wrote={0: shares(size // blocks, blocks)}), recording(launch, bits), bits


def cost(job):
    seconds, added = time_and_memory(job)
    return f"{seconds:.2f} s, {added / 1e6:.0f} MB"


def costs(grid):
    run, port, bits = halves(SIZE, grid)
    compare(*halves(1 << 20, (4, 4, 1))[:2]).summary()  # imports
    found = {"identical: `identical`": cost(lambda: compare(run, port).identical)}
    found["identical: `summary()`"] = cost(lambda: compare(run, port).summary())
    bits[-1] ^= 1
    found["one bit differs"] = cost(lambda: compare(run, port).summary())
    bits ^= 2
    found["every element differs"] = cost(lambda: compare(run, port).summary())
    run, port, bits = halves(grid[0] * grid[1] * 16, grid)
    bits[::7] ^= 1
    diff = compare(run, port)
    seconds = best_times({0: lambda: error_map(diff)._repr_png_()}, rounds=2)[0]
    return found | {"an error map, as a PNG": f"{seconds:.2f} s"}


if __name__ == "__main__":
    few, many = costs((128, 128, 1)), costs((1024, 1024, 1))
    print_head("Case", "16,384 blocks", "1,048,576 blocks")
    for case in few:
        print_row(case, few[case], many[case])
