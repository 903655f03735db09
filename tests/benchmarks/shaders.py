"""Shaders against lavapipe, and from the file to the first result: python -m tests.benchmarks.shaders"""

import functools
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np

from rrlab.devices.vulkan.device import Device, find_adapters
from rrlab.devices.vulkan.execution import DevicePipeline, StorageBuffer
from rrlab.devices.vulkan.needs import choose
from rrlab.languages.spirv.module import SpirvModule
from tests.benchmarks.start_up import command
from tests.benchmarks.timing import best_times, print_head, print_row, replay_job
from tests.support.products import blocked, tiled
from tests.support.shaders import compiled, glsl, run_on_cpu, shader_launch

SIDE = 768
PRODUCTS = {
    "tiles of 16 x 16": tiled(SIDE),
    "tiles of 8 x 8": tiled(SIDE, 8),
    "tiles of 32 x 32": tiled(SIDE, 32),
    "tiles of 64 x 64, with 4 x 4 sums in each thread": blocked(SIDE),
}
_FIRST_REPLAY = """
import pathlib, sys, numpy
from tests.support.shaders import run_on_cpu
run_on_cpu(pathlib.Path(sys.argv[1]).read_bytes(), [numpy.ones(1 << 18, "f4")], int(sys.argv[2]))
"""


def lavapipe():
    adapters = find_adapters()
    chosen = choose([each.offer for each in adapters], "llvmpipe")
    return Device(next(each for each in adapters if each.offer is chosen))


def dispatch_job(device, module, arrays, grid, folder):
    """Only the dispatch: its buffers are filled and its pipeline is compiled beforehand."""
    buffers = [StorageBuffer(device, each.nbytes) for each in arrays]
    for buffer, array in zip(buffers, arrays, strict=True):
        array.tofile(folder / "buffer")
        buffer.fill(folder / "buffer")
    return DevicePipeline(device, module, dict(enumerate(buffers)), None, full=False).submission(grid, 1)


def print_products(folder):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, SIDE, SIDE)).astype(np.float32)
    arrays, device = [a, b, np.zeros_like(a)], lavapipe()
    print_head(f"An f32 product of {SIDE} cubed, on all cores", "rrlab", "lavapipe", "Ratio")
    for name, (text, grid) in PRODUCTS.items():
        module = compiled(text)
        assert np.array_equal(run_on_cpu(module, arrays, grid)[2], a @ b)  # small whole numbers sum exactly
        jobs = {
            "rrlab": replay_job(shader_launch(module, arrays, grid), threads=None),
            "lavapipe": dispatch_job(device, module, arrays, grid, folder),
        }
        ours, theirs = best_times(jobs, rounds=2).values()
        print_row(name, f"{ours * 1e3:,.0f} ms", f"{theirs * 1e3:,.0f} ms", f"{ours / theirs:.2f} x")


def long_shader(lines):
    """Arithmetic on vectors, loads, branches and short loops, with no two lines alike."""
    kinds = itertools.cycle(
        (
            "v = v * x[i + {0}] + w.yzwx;",
            "w = w * 0.5 + v * float(i ^ {0});",
            "if (v.x > {0}.0) v = w - v; else w.y += x[i * 2 + {0}];",
            "for (int k = 0; k < 4; k++) v.z += x[i + k + {0}] * w.x;",
        )
    )
    body = "\n".join(next(kinds).format(line) for line in range(lines))
    main = f"vec4 v = vec4(x[i]), w = v; {body} x[i] = v.x + v.y + v.z + v.w;"
    return compiled(glsl("layout(binding = 0) buffer X { float x[]; };", main))


def print_opening(folder):
    warm = functools.partial(command, "-c", _FIRST_REPLAY, cache=str(folder), bytecode=str(folder / "bytecode"))
    jobs = {}
    for lines, blocks in ((4, 1), (980, 1), (980, 128), (980, 2048)):  # the last has enough threads to be optimised
        module = long_shader(lines)
        count = len(SpirvModule("port.spv", module).instructions)
        (file := folder / f"{count}.spv").write_bytes(module)
        jobs[f"a shader of {count:,} instructions, {32 * blocks:,} threads"] = warm(file, str(blocks))
    times = best_times(jobs, rounds=8)
    print_head("From the start of a process to the first result", "Time", "Ratio")
    for name, seconds in times.items():
        print_row(name, f"{seconds:.2f} s", f"{seconds / min(times.values()):.1f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_products(Path(scratch))
        print_opening(Path(scratch))
    os._exit(0)  # a normal exit would unload the driver under its running threads
