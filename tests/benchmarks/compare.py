"""Time large comparisons and maps: python -m tests.benchmarks.compare"""

import timeit
import tracemalloc

import numpy as np

from rrlab import Region, compare, error_map
from tests.support.results import computed, make_launch, recording, shares

SIZE = 1 << 30


def halves(size, grid):
    """A Result of random f16 values, a port that equals it, and the port's bits."""
    right = np.resize(np.random.default_rng(0).normal(size=1 << 20).astype(np.float16), size // 2)
    launch = make_launch(np.zeros(size, np.uint8), grid=grid, regions=[Region("out", 0, "f16", size // 2)])
    blocks, bits = grid[0] * grid[1], right.view(np.uint16).copy()
    return computed(launch, right, wrote={0: shares(size // blocks, blocks)}), recording(launch, bits), bits


def report(name, work, rounds=3):
    seconds = min(timeit.repeat(work, number=1, repeat=rounds))
    tracemalloc.start()
    work()
    print(f"{name:<46}{seconds:6.2f} s {tracemalloc.get_traced_memory()[1] / 1e6:6.0f} MB extra", flush=True)
    tracemalloc.stop()


def time_gigabyte(grid):
    print(f"1 GiB of f16 in {grid[0] * grid[1]:,} blocks")
    run, port, bits = halves(SIZE, grid)
    report("  identical: the verdict", lambda: compare(run, port).identical)
    report("  identical: with every figure", lambda: compare(run, port).summary())
    bits[-1] ^= 1
    report("  one bit differs", lambda: compare(run, port).summary())
    bits ^= 2
    report("  every element differs", lambda: compare(run, port).summary(), rounds=1)


def time_map(grid):
    run, port, bits = halves(grid[0] * grid[1] * 16, grid)
    bits[::7] ^= 1
    diff = compare(run, port)
    report(f"a map of {grid[0] * grid[1]:,} blocks, as PNG", lambda: error_map(diff)._repr_png_())


if __name__ == "__main__":
    time_gigabyte((128, 128, 1))
    time_gigabyte((1024, 1024, 1))
    time_map((150, 100, 1))
    time_map((1000, 1000, 1))
