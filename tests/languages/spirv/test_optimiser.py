"""An optimised replay gives the bits and the faults of the steps as they were lowered, which the debugger runs."""

import gc

import numpy as np
import pytest

import rrlab
from rrlab.errors import Error, ReplayError
from rrlab.machine.setup import Setup
from tests.support.products import blocked, tiled
from tests.support.random_shaders import WORDS, random_shader
from tests.support.shaders import compiled, glsl, needs_compilers, run_on_cpu, shader_launch

pytestmark = needs_compilers

DECLARATIONS = """
layout(binding = 0) buffer X { uint x[]; };
shared uint tile[128];
uint mixed(inout uint a, uint b) { if (a < b) return a + 3; a ^= b * 5; return a; }
"""
BODIES = {
    "swaps": "for (uint k = 0; k < (x[i] & 7); k++) { uint t = a; a = b; b = t + c; c = t; }",
    "reuse across branches": "if (a < b) c = a * b; else b = a * c; c += a * b + a * c;",
    "exits": "for (uint k = 0; k < 9; k++) { if ((a >> k & 3) == 0) continue; if ((b >> k & 7) == 0) break; c += k; }",
    "a counter that some lanes move": "for (uint k = 0; k < 9; k++) { if ((a >> k & 1) == 0) k++; c = c * 3 + k; }",
    "a test at the end": "uint k = 0; do { c = c * 3 + a * b; if (c < a) b++; } while (++k < 5); c += k;",
    "nested": "for (uint k = 0; k < 3; k++) for (uint n = k; n < (a & 3) + 2; n++) c = c * 5 + k * a + mixed(b, c);",
    "a value from the turn before": "uint t; for (uint k = 0; k < (a & 7); k++) { c += t; t = a * b; }",
    "never entered": "uint t = 1; for (uint k = 0; k < (a & 1); k++) t = a * b; c += t;",
    "a switch": "for (uint k = 0; k < 4; k++) switch (a + k & 3) { case 0: b++; case 1: c += b; break; default: a++; }",
    "an array in registers": "uint v[4]; for (uint k = 0; k < 4; k++) if (a < b + k) v[k] = a + k; c = v[1] ^ v[3];",
    "an array in memory": "uint v[4]; for (uint k = 0; k < 4; k++) v[k] = a + k; v[b & 3] = 1; c = v[1] * v[2];",
    "offsets that wrap": "tile[i] = a; barrier(); uint j = i - 70; for (uint k = 70; k < 73; k++) c += tile[j + k];",
    "an index that moves on": "tile[i] = a; barrier(); uint j = i + 1, n = j + 1; j = b & 7; c = tile[n] + tile[j];",
    "an early return": "for (uint k = 0; k < 4; k++) { x[i] = c += k; if ((a >> k & 3) == 0) return; }",
}


def shader(body, *flags):
    main = f"uint a = x[i], b = x[i + 64], c = 7; {body} x[i] = c; x[i + 64] = a ^ b * 3;"
    return compiled(glsl(DECLARATIONS, main, width=64), *flags)


@pytest.fixture
def plainly(monkeypatch):
    """Calls a function while replays use the debugger's program."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            original = Setup.executable
            patch.setattr(Setup, "executable", lambda setup: original(setup, keep_registers=True))
            return function(*arguments)

    return call


@pytest.mark.parametrize("flags", [(), ("-Os",)], ids=["variables", "phis"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_an_optimised_replay_has_the_same_bits(body, flags, plainly):
    module, arrays = shader(body, *flags), [np.random.default_rng(0).integers(1 << 32, size=128, dtype=np.uint32)]
    np.testing.assert_array_equal(run_on_cpu(module, arrays), plainly(run_on_cpu, module, arrays))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(3))
def test_an_optimised_replay_of_a_random_shader_has_the_same_bits(seed, plainly):
    module = compiled(random_shader(seed))
    arrays = [np.random.default_rng(seed).integers(0, 1 << 32, (96, WORDS), np.uint32)]
    np.testing.assert_array_equal(run_on_cpu(module, arrays, 2), plainly(run_on_cpu, module, arrays, 2))


@pytest.mark.parametrize(
    "body",
    [
        "for (uint k = 60; k < 70; k++) c += tile[i + k];",
        "for (uint k = 0; k < 3; k++) c += tile[i - k];",
        "for (uint k = 60; k < 70; k++) tile[i + k] = k;",
        "uint unused = x[i + 100];",
        "uint v[4]; for (uint k = 0; k < 5; k++) v[k] = a; c = v[0];",
    ],
)
def test_an_optimised_replay_has_the_same_fault(body, plainly):
    def fault():
        with pytest.raises(ReplayError) as caught:
            run_on_cpu(shader(body), [np.zeros(128, np.uint32)])
        return str(caught.value)

    assert fault() == plainly(fault)


@pytest.mark.parametrize(
    "product", [tiled(64), tiled(64, 8), tiled(64, 4), blocked(64)], ids=["16", "8", "4", "blocked"]
)
def test_a_tiled_product_is_right(product):
    (text, grid), (a, b) = product, np.random.default_rng(0).integers(-4, 5, (2, 64, 64)).astype(np.float32)
    np.testing.assert_array_equal(run_on_cpu(compiled(text), [a, b, np.zeros_like(a)], grid)[2], a @ b)


def test_little_but_loads_and_sums_is_left_of_a_product(monkeypatch):
    programs, original = [], Setup.executable
    monkeypatch.setattr(Setup, "executable", lambda setup: programs.append(original(setup)) or programs[-1])
    text, grid = blocked(64)
    rrlab.replay(shader_launch(compiled(text), [np.zeros((64, 64), np.float32)] * 3, grid), progress=False)
    steps = programs[0].program.steps
    assert not any(step.effects.space == "local" for step in steps)
    assert len(steps) < 1.5 * 16 * (8 + 2 * 16)  # for each of 16 terms: 8 loads, 16 products and 16 sums


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        run_on_cpu(shader(""), [np.zeros(128, np.uint32)])
        assert gc.isenabled() == is_enabled
        with pytest.raises(Error, match="nothing is bound"):
            run_on_cpu(shader(""), [])
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
