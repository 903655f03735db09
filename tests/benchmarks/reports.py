"""Size and time of reports on a 4K layer: python -m tests.benchmarks.reports"""

import tempfile
import time
from pathlib import Path

import numpy as np

import rrlab
from rrlab.dlss.call import LayerCall
from tests.benchmarks.compare import halves
from tests.benchmarks.timing import print_head, print_row
from tests.support.browser import browser_page
from tests.support.layers import layer_launch
from tests.support.ports import edited


def noisy_comparison(grid):
    run, port, bits = halves(grid[0] * grid[1] * 256, grid)
    bits ^= np.random.default_rng(1).integers(0, 64, bits.size, np.uint16)  # random figures compress worst
    return rrlab.compare(run, port)


def noisy_validation(name, size):
    launch = layer_launch(name, size=size)
    port = rrlab.reference(launch, progress=False)
    for output in LayerCall.of(launch).outputs:
        port = edited(
            port, output, ..., lambda bits: bits ^ np.random.default_rng(1).integers(0, 8, bits.shape, bits.dtype)
        )
    return rrlab.validate(launch, port, progress=False)


def measure(diff, folder):
    start = time.perf_counter()
    path = rrlab.report(diff, folder / "report.html")
    written = time.perf_counter() - start
    with browser_page(path.as_uri()) as page:
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".rr-reading").get_by_text("block").wait_for()
        drawn = time.perf_counter() - start
    subject = f"a {type(diff).__name__} of {diff.blocks.ran.size:,} blocks that all differ"
    print_row(subject, f"{path.stat().st_size / 1e6:.2f} MB", f"{written:.2f} s", f"{drawn:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_head("Report of", "Size", "Written in", "Opened and drawn in")
        for grid in (8, 6, 1), (241, 136, 1), (481, 271, 1):  # larger than any layer at 4K, but for the first
            measure(noisy_comparison(grid), Path(folder))
        measure(noisy_validation("k-enc0", (960, 544)), Path(folder))
