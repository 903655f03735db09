"""The speed of the interpreter: python -m tests.benchmarks.replay [--baseline SCRIPT]"""

import dataclasses
import math
import sys
import tempfile
from pathlib import Path

import numpy as np

import rrlab
from tests.benchmarks import baseline
from tests.benchmarks.timing import best_times, print_head, print_row, replay_job
from tests.support.recordings import capture_path

GRID = (24, 18, 1)  # the window kernels repeat their work on a larger grid
ALU_LOOP = next((Path(__file__).parents[2] / "data.example").rglob("alu_loop.ptx"))
ALU_BLOCKS, ALU_WARPS, ALU_STATEMENTS = 64, 8, 4000 * 8


def window_launch(case):
    launch = dataclasses.replace(rrlab.open_capture(capture_path(case)).launches[0], grid=GRID)
    if not rrlab.compare(launch.recorded, replay_job(launch, threads=2)()).identical:
        sys.exit(f"{case} does not give the H100's bytes")
    return launch


def main(script, folder):
    f16, fp8 = window_launch("window_f16"), window_launch("window_fp8")
    out = np.zeros(2 * 32 * ALU_WARPS * ALU_BLOCKS, np.uint32)
    alu = rrlab.Launch.from_arrays(ALU_LOOP, "k", [None, out], ALU_BLOCKS, 32 * ALU_WARPS)
    windows = {
        "a block of `window_f16`, `sm_90`, one thread": replay_job(f16),
        "the same, two threads": replay_job(f16, threads=2),
        "the same, `ideal`, one thread": replay_job(f16, "ideal"),
    }
    others = {"fp8": replay_job(fp8), "alu": replay_job(alu)}
    times = best_times(windows | others | ({"unit": baseline.one_window(script, folder)} if script else {}))

    unit = times.get("unit")
    print_head("Work", "Time", "Ratio")
    if unit:
        print_row("the yardstick", f"{unit * 1e3:.1f} ms", "")
    for name in windows:
        block = times[name] / math.prod(GRID)
        ratio = f"{round(unit * baseline.PTXSIM_BLOCK / block, -2):,.0f} x `ptxsim.py`" if unit else ""
        print_row(name, f"{block * 1e3:.2f} ms", ratio)
    print_row("a block of `window_fp8`, `sm_90`, one thread", f"{times['fp8'] / math.prod(GRID) * 1e3:.2f} ms", "")
    rate = ALU_BLOCKS * ALU_WARPS * ALU_STATEMENTS / times["alu"]
    ratio = f"{rate * unit / baseline.OCELOT_INSTRUCTIONS:,.0f} x GPU Ocelot" if unit else ""
    print_row("`alu_loop.ptx`, one thread", f"{rate / 1e6:,.0f} million warp instructions a second", ratio)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(baseline.script_option(__doc__), Path(scratch))
