"""With every sequence compiled as one, a replay gives what it gives step by step, in each language."""

from dataclasses import replace

import numpy as np
import pytest

import rrlab
from rrlab.languages.replaying import ReplayOptions
from rrlab.machine import superinstructions
from rrlab.machine.runtime import workers
from rrlab.machine.runtime.workers import Run
from rrlab.machine.state import Kind
from tests.support.kernels import launch_of, output
from tests.support.portable import PTX, built
from tests.support.random_programs import Program
from tests.support.random_shaders import WORDS, random_shader
from tests.support.random_sources import RandomSource
from tests.support.rdna import TARGETS, needs_clang
from tests.support.shaders import compiled, needs_compilers, shader_launch

LOOP = """
    ld.global.u32 %r2, [%in]; shr.u32 %r3, %t, {lanes_alike}; add.u32 %r2, %r2, %r3; mov.u32 %r0, %i;
AGAIN: mad.lo.u32 %r0, %r0, 5, %r1; add.u32 %r1, %r1, 1; setp.{test}.u32 %p0, %r1, %r2; @{guard} bra AGAIN;
    st.global.u32 [%mine], %r0;
"""


def seeds(count):
    return [pytest.param(seed, marks=pytest.mark.sweep if seed else ()) for seed in range(count)]


def memory_and_counts(launch):
    setup = replace(ReplayOptions().set_up(launch), threads=1)
    run = Run(setup, setup.executable(), None)
    run.execute(lambda _: None)
    table = superinstructions.superinstructions_of(setup.executable()).table
    return run.memory.buffers, run.totals().runs, np.count_nonzero(table.rows["kind"] == Kind.SUPER)


@pytest.fixture
def assert_same_when_compiled(monkeypatch):
    def check(launch):
        *plain, sequences = memory_and_counts(launch)
        assert sequences == 0
        for name in ("_TO_FIND_FOR_A_STEP", "_TO_COMPILE", "_TO_COMPILE_FOR_A_STEP"):
            monkeypatch.setattr(superinstructions, name, 0)
        *quick, sequences = memory_and_counts(launch)
        assert sequences > 0
        np.testing.assert_equal(quick, plain)
        for name in ("_FIRST_BUDGET", "_MOST_BUDGET", "_MOST_OF_HEAVY"):
            monkeypatch.setattr(workers, name, 71)
        np.testing.assert_equal(memory_and_counts(launch)[:2], plain)

    yield check
    superinstructions.superinstructions_of.cache_clear()


@pytest.mark.parametrize("seed", seeds(8))
def test_a_random_program_of_ptx(seed, assert_same_when_compiled):
    assert_same_when_compiled(Program(seed).launch())


@needs_compilers
@pytest.mark.parametrize("seed", seeds(4))
def test_a_random_shader(seed, assert_same_when_compiled):
    words = np.random.default_rng(seed).integers(0, 1 << 32, (96, WORDS), np.uint32)
    assert_same_when_compiled(shader_launch(compiled(random_shader(seed)), [words], 2))


@needs_clang
@pytest.mark.sweep
@pytest.mark.parametrize(("seed", "target"), list(enumerate([*TARGETS, PTX])))
def test_a_random_source_that_clang_has_optimised(seed, target, assert_same_when_compiled):
    source = RandomSource(seed)
    launch = rrlab.Launch.from_arrays(None, "test", source.arguments(), source.grid, source.block)
    code = built(source.text, target, "-O2", "-fwrapv", "-fno-strict-aliasing")
    assert_same_when_compiled(rrlab.open_port(launch, code))


@pytest.mark.parametrize(("lanes_alike", "test", "guard"), [(5, "lt", "%p0"), (2, "ge", "!%p0")])
def test_a_loop_that_lanes_leave_together_or_apart(lanes_alike, test, guard, assert_same_when_compiled):
    """It is longer than a turn, and the last warp is not whole."""
    turns, threads = 70_000, np.arange(80, dtype=np.uint32)
    launch = launch_of(LOOP.format(lanes_alike=lanes_alike, test=test, guard=guard), [turns], block=80)
    assert_same_when_compiled(launch)
    expected = threads.copy()
    for turn in range(turns + 80):
        np.copyto(expected, expected * 5 + turn, where=turn < turns + (threads >> lanes_alike))
    np.testing.assert_array_equal(output(rrlab.replay(launch)), expected)


def test_a_compiled_loop_stops_at_max_steps(assert_same_when_compiled):
    launch = launch_of(LOOP.format(lanes_alike=5, test="lt", guard="%p0"), [1000])
    assert_same_when_compiled(launch)
    assert rrlab.replay(launch, max_steps=4100).statements > 3000
    with pytest.raises(rrlab.Error, match="still running after 3,900"):
        rrlab.replay(launch, max_steps=3900)
