"""What splitting costs and gains on two worker processes: python -m tests.benchmarks.scaling"""

import dataclasses
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import rrlab
from tests.benchmarks.timing import best_times, print_head, print_row
from tests.support.scaling import small_cluster

GRID = (48, 36, 1)  # the window kernel repeats its work on a larger grid


def main():
    launch = dataclasses.replace(rrlab.example_capture().launches[0], grid=GRID)
    replay = partial(rrlab.replay, launch, threads=1, progress=False)
    with tempfile.TemporaryDirectory() as folder, small_cluster(folder) as client, ThreadPoolExecutor(1) as pool:
        jobs = {
            "one thread": replay,
            "two threads": partial(replay, threads=2),
            "split, on one thread": partial(replay, executor=pool),
            "split, on two Dask workers": partial(replay, executor=client),
        }
        times = best_times(jobs, rounds=2)
    print_head(f"{GRID[0] * GRID[1]:,} blocks of `window_f16`", "Time", "Against one thread")
    for name, seconds in times.items():
        print_row(name, f"{seconds:.2f} s", f"{seconds / times['one thread']:.2f} x")


if __name__ == "__main__":
    main()
