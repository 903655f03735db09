"""What tests of Vulkan shaders share."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from rrlab import Error
from rrlab.devices.vulkan.client import list_devices
from rrlab.devices.vulkan.needs import choose


@functools.cache
def default_device():
    return choose(list_devices(timeout=60), None)


def missing_for_vulkan():
    """Why shaders cannot run here, or None. CI has no excuse: there the tests run, and fail."""
    if os.environ.get("CI"):
        return None
    if not shutil.which("glslangValidator"):
        return "needs glslangValidator (Debian: glslang-tools)"
    try:
        default_device()
    except Error as error:
        return str(error)
    return None


_missing = missing_for_vulkan()
needs_vulkan = pytest.mark.skipif(_missing is not None, reason=_missing or "")


@functools.cache
def compile_shader(glsl):
    """The .spv file of a compute shader's text. Tests share it, so copy it before putting a sidecar beside it."""
    folder = Path(tempfile.mkdtemp(prefix="rrlab-shader-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "shader.comp").write_text(glsl, encoding="utf-8")
    command = ["glslangValidator", "--target-env", "vulkan1.3", "shader.comp", "-o", "shader.spv"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "shader.spv"


def compute_shader(declarations, main, *, width=8, extensions=""):
    """A compiled shader in which `i` is the invocation's x in the grid. `extensions` go without their GL_."""
    lines = ["#version 460", *(f"#extension GL_{name} : require" for name in extensions.split())]
    lines += [f"layout(local_size_x = {width}) in;", declarations]
    return compile_shader("\n".join([*lines, f"void main() {{ uint i = gl_GlobalInvocationID.x; {main} }}\n"]))


def stored(path, values):
    """`path`, after the bytes of `values` are written there."""
    path.write_bytes(bytes(values) if isinstance(values, bytes) else values.tobytes())
    return path


def counting_shader():
    """Stores 3 i plus the first word of the parameters to word i of binding 1, for 8 words a workgroup."""
    buffers = "layout(binding = 0) buffer P { uint first; }; layout(binding = 1) buffer O { uint o[]; };"
    return compute_shader(buffers, "o[i] = first + 3 * i;")
