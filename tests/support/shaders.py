"""Compile a shader, and run it on the interpreter or on lavapipe with array i at binding i."""

import atexit
import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.languages.spirv.code import SpirvCode
from rrlab.languages.spirv.pipeline import AllocationPart, Descriptor, Pipeline


def _has_compilers():
    """Debian 12's glslang has no cooperative matrices."""
    if not (shutil.which("glslang") and shutil.which("spirv-as")):
        return False
    return int(subprocess.check_output(["glslang", "--version"], text=True).split(":")[2].split(".")[0]) >= 16


needs_compilers = pytest.mark.skipif(
    not (os.environ.get("CI") or _has_compilers()), reason="needs glslang 16 and spirv-tools (conda-forge has both)"
)


def _built(name, text, *command):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        done = subprocess.run([*command, name, "-o", "shader.spv"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return Path(folder, "shader.spv").read_bytes()


@functools.cache
def compiled(glsl, *flags, target="vulkan1.3"):
    return _built("port.comp", glsl, "glslang", "--target-env", target, *flags)


@functools.cache
def assembled(text, target="vulkan1.3"):
    return _built("port.spvasm", text, "spirv-as", "--target-env", target)


def glsl(declarations, main, *, width=32, extensions=""):
    """The text of a shader in which `i` is the invocation's x in the grid. `extensions` go without their GL_."""
    lines = ["#version 460", *(f"#extension GL_{name} : require" for name in extensions.split())]
    lines += [f"layout(local_size_x = {width}) in;", declarations]
    return "\n".join([*lines, "void main() {", "uint i = gl_GlobalInvocationID.x;", main, "}\n"])


def shader_launch(module, arrays, grid=1, **pipeline):
    """Array i is also the region `arg{i}`. The keywords are those of Pipeline."""
    launch = rrlab.Launch.from_arrays(None, "main", arrays, grid, 1)
    parts = [
        AllocationPart(each.allocation, each.delta, array.nbytes)
        for each, array in zip(launch.pointers.values(), arrays, strict=True)
    ]
    bindings = tuple((Descriptor(0, number), (part,)) for number, part in enumerate(parts))
    code = SpirvCode("port.spv", module, Pipeline(bindings, **pipeline))
    return replace(launch, code=code, block=code.block)


def run_on_cpu(module, arrays, grid=1, numerics="ideal", **pipeline):
    """The arrays afterwards."""
    launch = shader_launch(module, arrays, grid, **pipeline)
    buffers = rrlab.replay(launch, numerics=numerics, progress=False).buffers
    places = zip(launch.pointers.values(), arrays, strict=True)
    return [
        np.frombuffer(buffers[at.allocation], array.dtype, array.size, at.delta).reshape(array.shape)
        for at, array in places
    ]


@functools.cache
def _device_server(device):
    command = [sys.executable, "-m", "tests.support.device_server", device]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])
    atexit.register(server.communicate)
    return server


def run_on_device(module, arrays, grid=1, *, subgroup=None, device="llvmpipe", images=None):
    """The arrays afterwards, from storage buffers. `grid` has one or two axes. Nothing checks the device's features.

    `images` makes images of some, by binding. Each has `texels` of shape (D, H, W, C), a `sampler` or None, and a
    `view`, which is BUFFER or the end of the name of a VkImageViewType.

    Mark the test with `tests.support.vulkan.needs_vulkan`.
    """
    server, axes = _device_server(device), (grid, 1) if isinstance(grid, int) else (*grid, 1)[:2]
    pickle.dump((module, [array.tobytes() for array in arrays], axes, subgroup, images or {}), server.stdin)
    server.stdin.flush()
    if not server.stdout.peek():
        _device_server.cache_clear()
        raise RuntimeError(f"{device} ended with status {server.wait()}")
    contents = zip(pickle.load(server.stdout), arrays, strict=True)
    return [np.frombuffer(data, array.dtype).reshape(array.shape) for data, array in contents]
