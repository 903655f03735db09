"""Replays against compiled code, and the memory of scattered stores: python -m tests.benchmarks.compiled"""

import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import rrlab
from tests.benchmarks.replay import ALU_BLOCKS, ALU_LOOP, ALU_WARPS
from tests.benchmarks.timing import best_times, peak_memory, print_head, print_row, replay_job
from tests.support.kernels import launch_of

ALU_IN_C = """
#include <math.h>
void run(unsigned *out, int threads) {
    for (int first = 0; first < threads; first += 32) {
        unsigned bits[32];
        float sum[32];
        for (int lane = 0; lane < 32; lane++) sum[lane] = bits[lane] = first + lane;
        for (int turn = 0; turn < 4000; turn++)
            for (int lane = 0; lane < 32; lane++) {
                bits[lane] = bits[lane] * 1664525 + 1013904223;
                bits[lane] ^= bits[lane] >> 15;
                sum[lane] = fmaf(sum[lane], 0.5f, 1.0f) + 1.0f;
            }
        for (int lane = 0; lane < 32; lane++) {
            out[2 * (first + lane)] = bits[lane];
            ((float *) out)[2 * (first + lane) + 1] = sum[lane];
        }
    }
}
"""
_LOAD = "mad.wide.u32 %rd0, %i, 4, %in; ld.global.u32 %r3, [%rd0];"


def transpose(side):
    """Each thread moves one word, so that a warp's stores go down a column."""
    words = np.arange(side * side, dtype=np.uint32)
    place = f"and.b32 %r0, %i, {side - 1}; shr.u32 %r1, %i, {side.bit_length() - 1}; mad.lo.u32 %r0, %r0, {side}, %r1;"
    body = f"{_LOAD} {place} mad.wide.u32 %rd1, %r0, 4, %out; st.global.u32 [%rd1], %r3;"
    return launch_of(body, words, grid=side * side // 256, block=256), words.reshape(side, side)


def planar_to_rgb(pixels=3840 * 2160):
    planes = np.random.default_rng(0).integers(0, 1 << 32, 3 * pixels // 4, np.uint32)
    start = "cvt.u64.u32 %rd0, %i; add.u64 %rd0, %rd0, %in; mad.wide.u32 %rd1, %i, 3, %out;"
    moves = (f"ld.global.u8 %r0, [%rd0+{plane * pixels}]; st.global.u8 [%rd1+{plane}], %r0;" for plane in range(3))
    return launch_of(start + "".join(moves), planes, grid=pixels // 256, block=256, words=len(planes))


def histogram(count=1 << 23):
    words = np.random.default_rng(0).integers(0, 256, count, np.uint32)
    body = f"{_LOAD} mad.wide.u32 %rd1, %r3, 4, %out; atom.global.add.u32 %r4, [%rd1], 1;"
    return launch_of(body, words, grid=count // 256, block=256, words=256), words


def alu_loop_in_c(folder, out):
    library = Path(folder) / "alu_loop.so"
    command = ["gcc", "-O3", "-march=native", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=ALU_IN_C, text=True, check=True)
    run = ctypes.CDLL(str(library)).run
    return lambda: run(ctypes.c_void_p(out.ctypes.data), len(out) // 2)


def time_against(name, ours, theirs, yardstick):
    times = best_times({"ours": ours, "theirs": theirs})
    cells = (f"{times[each] * 1e3:.1f} ms" for each in ("ours", "theirs"))
    print_row(name, next(cells), f"{yardstick}: {next(cells)}", f"{times['ours'] / times['theirs']:.2f} x")


def require_equal(launch, expected):
    found = rrlab.replay(launch, progress=False).view("arg1").values.view(np.uint32)
    if not np.array_equal(found, expected.ravel()):
        sys.exit("The replay and its yardstick differ.")


def time_all(folder):
    print_head("Replay", "Time", "Yardstick", "Ratio")
    out = np.zeros(2 * 32 * ALU_WARPS * ALU_BLOCKS, np.uint32)
    alu = rrlab.Launch.from_arrays(ALU_LOOP, "k", [None, out], ALU_BLOCKS, 32 * ALU_WARPS)
    time_against("`alu_loop.ptx`, one thread", replay_job(alu), alu_loop_in_c(folder, out), "`gcc -O3 -march=native`")
    require_equal(alu, out)

    launch, matrix = transpose(2048)
    require_equal(launch, matrix.T)
    for name, threads in (("a transpose of 2048 x 2048 words", None), ("the same, one thread", 1)):
        time_against(name, replay_job(launch, threads=threads), matrix.T.copy, "NumPy")

    launch, words = histogram()
    require_equal(launch, np.bincount(words))
    time_against("a histogram of 8 million words", replay_job(launch, threads=None), replay_job(launch), "one thread")


def growth(name):
    """Of a new process, in bytes: what a replay writes, and how far it takes the peak beyond the launch's memory."""
    rrlab.replay(transpose(1024)[0], progress=False)  # to load the code
    launch = transpose(8192)[0] if name.startswith("a transpose") else planar_to_rgb()
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = psutil.Process().memory_info().rss
    result = rrlab.replay(launch, progress=False)
    return result.writes.of_buffer(1).size, peak_memory() - before


def measure_memory():
    print_head("Replay", "Writes", "Takes")
    for name in ("a transpose of 8192 x 8192 words", "three planes of 4K to RGB, byte by byte"):
        with ProcessPoolExecutor(1) as process:
            print_row(name, *(f"{each / 1e6:,.0f} MB" for each in process.submit(growth, name).result()))


if __name__ == "__main__":
    measure_memory()
    with tempfile.TemporaryDirectory() as scratch:
        time_all(scratch)
