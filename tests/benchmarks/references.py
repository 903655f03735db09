"""The speed of the reference models: python -m tests.benchmarks.references [--baseline SCRIPT]"""

import argparse
import functools
import math
import os
import tempfile
import tracemalloc
from pathlib import Path

import rrlab
from tests.benchmarks import baseline
from tests.benchmarks.timing import best_times
from tests.support.layers import layer_launch

# Tokens and shift of each launch of a 1080p frame.
K_FRAME = [
    (f"k-{side}{level}", (480 >> level, 288 >> level), (4, 4))
    for side, levels in (("enc", range(5)), ("dec", range(6)))
    for level in levels
]
M_FRAME = [
    ("m-enc1", (480, 272), (2, 2)),
    ("m-enc2", (240, 136), (2, 2)),
    *[("m-enc3_tube", (120, 68), (shift, shift)) for shift in (2, 0) * 3],
    ("m-dec2", (240, 136), (0, 0)),
    ("m-dec1", (480, 272), (0, 0)),
]


def frame_job(frame):
    launches = [layer_launch(name, size=size, shift=shift) for name, size, shift in frame]
    return lambda: [rrlab.reference(launch, progress=False) for launch in launches]


def main(script, folder):
    launch = layer_launch("k-enc2", size=(240, 136), shift=(4, 4))
    windows = {
        f"k-enc2, {numerics}, {threads} thread{'s' * (threads > 1)}": functools.partial(
            rrlab.reference, launch, numerics=numerics, threads=threads, progress=False
        )
        for numerics, threads in (("ideal", 1), ("ideal", os.cpu_count()), ("sm_90", 1))
    }
    frames = {"K": frame_job(K_FRAME), "M": frame_job(M_FRAME)}
    times = best_times(windows | frames | ({"baseline": baseline.one_window(script, folder)} if script else {}))
    if script:
        print(f"baseline: {times['baseline'] * 1e3:.1f} ms a window")
    for name in windows:
        window = times[name] / math.prod(launch.grid)
        print(f"{name}: {window * 1e3:.3f} ms a window" + (f", {times['baseline'] / window:.0f} x" if script else ""))
    for name in frames:
        print(f"all layers of a 1080p frame of {name}: {times[name]:.2f} s")

    large = layer_launch("k-enc0", size=(960, 544), shift=(4, 4))
    tracemalloc.start()
    rrlab.reference(large, progress=False)
    size = sum(each.size for each in large.allocations.values())
    print(f"k-enc0 at 4K: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at most, for {size / 1e6:.0f} MB of memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="d4r's NumPy reference of the K network, to print ratios")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().baseline, Path(scratch))
