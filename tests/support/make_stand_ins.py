"""Rebuild the stand-in examples from their CUDA sources. It needs nvcc.

usage: python -m tests.support.make_stand_ins

A capture keeps its dump/ only while its PTX and memory stay the same. Otherwise record it with record_on_gpu.py.
"""

import dataclasses
import math
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rrlab
from rrlab.bundled import EXAMPLE_CAPTURES, EXAMPLE_PORTS
from rrlab.model.contents import Zeros
from rrlab.model.defaults import Defaults
from rrlab.model.memory import Allocation, Pointer
from tests.support.layers import layer_launch

SOURCES = EXAMPLE_CAPTURES.parent / "stand_ins"
SIZE, SHIFT = (24, 18), (4, 2)
BAD_BLOCK = (2, 1)  # the worst of both ports


class Example(NamedTuple):
    """The seed and drive are such that only inner blocks reach the clamp that the faulty build lacks."""

    name: str
    seed: int
    drive: float
    keys: int  # that a query attends to
    trace_argument: int  # the offset of `traces` in the kernel's parameters


EXAMPLES = (
    Example("k_enc2", 34, 0.7, keys=64, trace_argument=16),
    Example("m_enc1", 26, 0.65, keys=16, trace_argument=32),
)


def compile_ptx(name: str, *macros: str) -> str:
    command = ["nvcc", "-ptx", "-arch=sm_89", *(f"-D{macro}" for macro in macros), f"{name}.cu", "-o", "-"]
    return subprocess.run(command, cwd=SOURCES, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_capture(launch: rrlab.Launch, name: str) -> None:
    target = EXAMPLE_CAPTURES / name
    with tempfile.TemporaryDirectory() as scratch:
        fresh = dataclasses.replace(launch, defaults=Defaults(compile_ptx(name), "sm_90")).save(scratch + "/capture")
        (fresh / "regions.json").unlink(missing_ok=True)  # a layer's tensors are known from its kernel's name
        if not all(is_same(file, target / file.relative_to(fresh)) for file in fresh.rglob("*.*")):
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(fresh, target)
            print(f"{name} has changed, and needs recording.")


def is_same(file: Path, other: Path) -> bool:
    return other.is_file() and file.read_bytes() == other.read_bytes()


def write_port(launch: rrlab.Launch, example: Example) -> None:
    folder = rrlab.replay(launch, compile_ptx(example.name, "FAULT"), numerics="ideal").save(
        EXAMPLE_PORTS / example.name
    )
    np.savez_compressed(folder / "stages-{}-{}.npz".format(*BAD_BLOCK), **traced_stages(launch, example))


def traced_stages(launch: rrlab.Launch, example: Example) -> dict[str, Any]:
    """What the faulty build computes on its way through the bad block. See `Trace` in tiles.cuh."""
    (width, height, _), (x, y) = launch.grid, BAD_BLOCK
    shape = (height, width, 7, 64, 128)
    traced = with_buffer(launch, example.trace_argument, 2 * math.prod(shape))
    run = rrlab.replay(traced, compile_ptx(example.name, "FAULT", "TRACE"), numerics="ideal")
    traces = run.buffers[len(launch.allocations)].view(np.float16).reshape(shape)
    norm, scores, probabilities, attended, projection, mlp, merge = traces[y, x]
    return {
        "norm": norm[:, :64],
        "scores": by_head(scores, example.keys),
        "probabilities": by_head(probabilities, example.keys),
        "O": by_head(attended, 32),
        "projection": projection[:, :64],
        "mlp": mlp[:, :64],
        "merge": merge[:16, :96],
    }


def by_head(rows: NDArray[np.float16], width: int) -> NDArray[np.float16]:
    return np.stack([rows[:, :width], rows[:, width : 2 * width]])


def with_buffer(launch: rrlab.Launch, argument: int, size: int) -> rrlab.Launch:
    """The launch with one more allocation, of zeros, and a pointer to it."""
    extra = Allocation(len(launch.allocations), 0x7F80_0000_0000, size, Zeros(size))
    return dataclasses.replace(
        launch,
        args=launch.args[:argument] + extra.base.to_bytes(8, "little") + launch.args[argument + 8 :],
        allocations={**launch.allocations, extra.id: extra},
        pointers={**launch.pointers, argument: Pointer(extra.id, 0)},
    )


if __name__ == "__main__":
    for example in EXAMPLES:
        launch = layer_launch(example.name.replace("_", "-"), example.seed, SIZE, SHIFT, example.drive)
        write_capture(launch, example.name)
        write_port(launch, example)
