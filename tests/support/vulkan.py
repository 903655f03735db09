"""What tests of Vulkan shaders share."""

import atexit
import ctypes.util
import functools
import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def missing_for_vulkan():
    """Why shaders cannot run here, or None. CI has no excuse: there the tests run, and fail."""
    if os.environ.get("CI"):
        return None
    if not importlib.util.find_spec("vulkan"):
        return "needs the vulkan package: pip install 'rrlab[vulkan]'"
    if not shutil.which("glslangValidator"):
        return "needs glslangValidator (Debian: glslang-tools)"
    if not ctypes.util.find_library("vulkan") or not any(Path("/usr/share/vulkan/icd.d").glob("*.json")):
        return "needs a Vulkan driver (Debian: mesa-vulkan-drivers)"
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
