"""One source, built by clang for RDNA 3, RDNA 4 and PTX, gives the same bytes on all three.

The PTX side is held to NVIDIA's cards elsewhere, and clang's authors hold it to Radeons.
"""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.benchmarks.planted import cases
from tests.support.portable import PTX, built
from tests.support.random_sources import RandomSource
from tests.support.rdna import TARGETS, needs_clang, on_both_targets

DATA = Path(__file__).parents[2] / "data"
EVERYDAY = DATA / "oracle" / "kernels.cu"
LEVELS = ("-O0", "-O1", "-O2", "-O3")
GEOMETRIES = {
    "tiled_product": ((2, 2), (16, 16)),
    "bitonic_sort": (2, 64, 512),
    "gravity": (2, 40),
    "mandelbrot": ((3, 2), (10, 7)),
    "chacha": (2, 33),
    "byte_counts": (3, 96),
    "half_layer_norm": (2, 64),
    "partition": (2, 64),
    "recursion": (1, 50),
    "stencil": ((2, 2, 2), (3, 5, 4)),
}


def swept(*values, unless):
    return pytest.param(*values, marks=() if unless else pytest.mark.sweep)


def everyday_launch(kernel):
    arguments = [np.random.default_rng(0).standard_normal(4096, np.float32), np.zeros(4096, np.uint32)]
    return rrlab.Launch.from_arrays(None, kernel, arguments, *GEOMETRIES[kernel])


def memory_after(port):
    buffers = rrlab.replay(port, fuse=False, progress=False).buffers
    return {f"arg{number}": buffers[number] for number in port.allocations}


def assert_all_agree(launch, source, *options):
    """Returns the memory that they agree on."""
    expected = memory_after(rrlab.open_port(launch, built(source, PTX, *options)))
    for target in TARGETS:
        for name, found in memory_after(rrlab.open_port(launch, built(source, target, *options))).items():
            np.testing.assert_array_equal(found, expected[name], f"{name} on {target}")
    return expected


@needs_clang
@pytest.mark.parametrize(
    ("seed", "level"), [swept(seed, LEVELS[seed % 4], unless=seed in (1, 2)) for seed in range(16)]
)
def test_a_random_program(seed, level):
    source = RandomSource(seed)
    launch = rrlab.Launch.from_arrays(None, "test", source.arguments(), source.grid, source.block)
    records = assert_all_agree(launch, source.text, level, "-fwrapv", "-fno-strict-aliasing")["arg3"]
    assert len(np.unique(records.view(np.uint64))) > 30


@needs_clang
@pytest.mark.parametrize(
    ("kernel", "level"),
    [swept(kernel, level, unless=level == "-O2") for level in LEVELS for kernel in GEOMETRIES],
)
def test_an_everyday_kernel(kernel, level):
    assert assert_all_agree(everyday_launch(kernel), EVERYDAY.read_text(), level)["arg1"].any()


@needs_clang
@on_both_targets
@pytest.mark.parametrize("kernel", [swept(each, unless=each in ("mandelbrot", "stencil")) for each in GEOMETRIES])
def test_check_is_silent_on_an_everyday_kernel(kernel, target):
    """Although compilers read registers of which they have written only a part."""
    port = rrlab.open_port(everyday_launch(kernel), built(EVERYDAY.read_text(), target, "-O2"))
    findings = rrlab.check(port, blocks=[(0, 0, 0)])
    assert (findings.passed, list(findings)) == (True, [])


@functools.cache
def originals():
    """In one source, which builds sooner than many."""
    texts = {case.name: (cases.HERE / case.name / "original.cu").read_text() for case in cases.CASES}
    return "\n".join(f"namespace of_{name} {{\n{text}}}" for name, text in texts.items())


@needs_clang
@pytest.mark.sweep
@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("level", LEVELS)
def test_a_kernel_gives_what_it_gives_when_nvcc_builds_it(case, level):
    launch = case.launch()
    np.testing.assert_equal(assert_all_agree(launch, originals(), level), memory_after(launch))


@on_both_targets
@needs_clang
@pytest.mark.parametrize("name", ["blur", "mlp"])
def test_a_good_port_gives_the_bytes_that_the_original_gave_on_a_card(name, target):
    case = json.loads((DATA / "ports" / "index.json").read_text())[name]
    launch = rrlab.open_capture(DATA / "ports" / name / "capture").launch()
    code = DATA / "ports" / name / target / "good" / "port.hsaco"
    result = rrlab.replay(rrlab.open_port(launch, code, grid=case["grid"], block=case["block"]), progress=False)
    recorded = launch.recorded
    assert any((recorded.buffers[number] != each.read()).any() for number, each in launch.allocations.items())
    np.testing.assert_equal(dict(result.buffers), dict(recorded.buffers))
