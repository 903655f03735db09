"""The speed of the interpreter: python -m tests.benchmarks.replay [--baseline SCRIPT]"""

import argparse
import dataclasses
import functools
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rrlab
from rrlab.ptx.parse import parse
from tests.benchmarks import baseline
from tests.benchmarks.timing import best_times
from tests.support.recordings import capture_path

GRID = (24, 18, 1)  # the window kernels repeat their work on a larger grid
ALU_LOOP = next((Path(__file__).parents[2] / "data.example").rglob("alu_loop.ptx"))
ALU_BLOCKS, ALU_WARPS, ALU_STATEMENTS = 64, 8, 4000 * 8


def replay_job(launch, numerics, threads):
    return functools.partial(rrlab.replay, launch, numerics=numerics, threads=threads, progress=False)


def window_jobs():
    jobs = {}
    for case in ("window_f16", "window_fp8"):
        launch = dataclasses.replace(rrlab.open_capture(capture_path(case)).launches[0], grid=GRID)
        if not rrlab.compare(launch.recorded, replay_job(launch, "sm_90", None)()).identical:
            sys.exit(f"{case} does not give the H100's bytes")
        for numerics, threads in (("sm_90", 1), ("sm_90", os.cpu_count()), ("ideal", 1)):
            jobs[f"{case}, {numerics}, {threads} thread{'s' * (threads > 1)}"] = replay_job(launch, numerics, threads)
    return jobs


def report_throughput(script, folder):
    out = np.zeros(2 * 32 * ALU_WARPS * ALU_BLOCKS, np.uint32)
    alu = rrlab.Launch.from_arrays(ALU_LOOP, "k", [None, out], ALU_BLOCKS, 32 * ALU_WARPS)
    text = (capture_path("window_f16") / "ptx" / "window_f16.ptx").read_text()
    windows = window_jobs()
    others = {"alu": replay_job(alu, "sm_90", 1), "parse": lambda: parse(text, "window_f16.ptx")}
    times = best_times(windows | others | ({"baseline": baseline.one_window(script, folder)} if script else {}))

    unit = times.get("baseline")
    if unit:
        print(
            f"baseline: {unit * 1e3:.1f} ms a window, so ptxsim.py takes {unit * baseline.PTXSIM_BLOCK:.2f} s a block"
        )
    for name in windows:
        block = times[name] / math.prod(GRID)
        ratio = f", {unit * baseline.PTXSIM_BLOCK / block:,.0f} x ptxsim.py" if unit and "f16" in name else ""
        print(f"{name}: {block * 1e3:.3f} ms a block{ratio}")
    rate = ALU_BLOCKS * ALU_WARPS * ALU_STATEMENTS / times["alu"]
    ratio = f", {rate * unit / baseline.OCELOT_INSTRUCTIONS:,.0f} x GPU Ocelot" if unit else ""
    print(f"alu_loop, 1 thread: {rate / 1e6:,.0f} million warp instructions a second{ratio}")
    print(f"parsing window_f16: {times['parse']:.2f} s")


def report_start_up(folder):
    def run(cache):
        command = [sys.executable, "-m", "rrlab", "replay", capture_path("window_f16"), "--numerics", "sm_90"]
        subprocess.run(command, env=os.environ | {"RRLAB_CACHE_DIR": str(cache)}, check=True, capture_output=True)

    times = best_times(
        {"an empty": lambda: run(tempfile.mkdtemp(dir=folder)), "a warm": lambda: run(folder / "warm")}, 3
    )
    for name, seconds in times.items():
        print(f"rrlab replay of window_f16 with {name} compile cache: {seconds:.1f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="d4r's NumPy reference of the K network, to print ratios")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report_throughput(options.baseline, Path(scratch))
        report_start_up(Path(scratch))
