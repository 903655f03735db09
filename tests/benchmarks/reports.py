"""Size and time of reports on a 4K layer: python -m tests.benchmarks.reports"""

import tempfile
import time
from pathlib import Path

import numpy as np

import rrlab
from tests.benchmarks.compare import halves
from tests.support.browser import browser_page


def measure(grid, folder):
    run, port, bits = halves(grid[0] * grid[1] * 256, grid)
    bits ^= np.random.default_rng(1).integers(0, 64, bits.size, np.uint16)  # random figures compress worst
    diff = rrlab.compare(run, port)
    start = time.perf_counter()
    path = rrlab.report(diff, folder / "report.html")
    written = time.perf_counter() - start
    with browser_page(path.as_uri()) as page:
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".rr-readout").get_by_text("block").wait_for()
        drawn = time.perf_counter() - start
    print(
        f"{grid[0] * grid[1]:,} blocks that all differ: {path.stat().st_size / 1e6:.2f} MB, "
        f"written in {written:.2f} s, opened and drawn in {drawn:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for grid in (8, 6, 1), (241, 136, 1), (481, 271, 1):  # the last two: 8x8 windows at half of 4K, and at 4K
            measure(grid, Path(folder))
