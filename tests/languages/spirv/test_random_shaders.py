"""Random shaders give lavapipe's bytes, as glslang writes them and as spirv-opt rewrites them."""

import subprocess

import numpy as np
import pytest

from tests.support.random_shaders import WORDS, random_shader
from tests.support.shaders import compiled, needs_compilers, run_on_cpu, run_on_device
from tests.support.vulkan import needs_vulkan

pytestmark = [needs_compilers, needs_vulkan]


def optimised(module):
    return subprocess.run(["spirv-opt", "-O", "-", "-o", "-"], input=module, capture_output=True, check=True).stdout


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(2, 8))])
def test_a_random_shader_gives_lavapipes_bytes(seed):
    module = compiled(random_shader(seed))
    words = np.random.default_rng(seed).integers(0, 1 << 32, (96, WORDS), np.uint32)
    (expected,) = run_on_device(compiled(random_shader(seed, do_while=False)), [words], 2)
    assert (expected != words).any(axis=1).all()
    for build in (module, optimised(module)):
        np.testing.assert_array_equal(run_on_cpu(build, [words], 2)[0], expected)
