"""The speed of the reference models: python -m tests.benchmarks.references [--baseline SCRIPT]"""

import functools
import math
import tempfile
from pathlib import Path

import rrlab
from tests.benchmarks import baseline
from tests.benchmarks.timing import best_times, print_head, print_row, time_and_memory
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
    return lambda: [rrlab.reference(launch, threads=2, progress=False) for launch in launches]


def main(script, folder):
    launch = layer_launch("k-enc2", size=(240, 136), shift=(4, 4))
    reference = functools.partial(rrlab.reference, launch, progress=False)
    windows = {
        "a `k-enc2` window, `ideal`, one thread": functools.partial(reference, numerics="ideal", threads=1),
        "the same, two threads": functools.partial(reference, numerics="ideal", threads=2),
        "the same, `sm_90`, one thread": functools.partial(reference, numerics="sm_90", threads=1),
    }
    times = best_times(windows | ({"unit": baseline.one_window(script, folder)} if script else {}))
    print_head("Work", "Time", "Ratio")
    if script:
        print_row("the yardstick", f"{times['unit'] * 1e3:.1f} ms", "")
    for name in windows:
        window = times[name] / math.prod(launch.grid)
        print_row(name, f"{window * 1e3:.3f} ms", f"{times['unit'] / window:.0f} x" if script else "")
    for name, seconds in best_times({"K": frame_job(K_FRAME), "M": frame_job(M_FRAME)}, rounds=3).items():
        print_row(f"all layers of a 1080p frame of {name}, two threads", f"{seconds:.2f} s", "")

    large = layer_launch("k-enc0", size=(960, 544), shift=(4, 4))
    seconds, added = time_and_memory(lambda: rrlab.reference(large, threads=2, progress=False))
    size = sum(each.size for each in large.allocations.values())
    print_row(f"`k-enc0` at 4K, with {size / 1e6:.0f} MB of allocations", f"{seconds:.2f} s, {added / 1e6:.0f} MB", "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(baseline.script_option(__doc__), Path(scratch))
