"""A program without races gives the same bytes however it is run."""

import numpy as np
import pytest

import rrlab
from rrlab.machine.runtime import workers
from tests.support.kernels import output
from tests.support.random_programs import Program


@pytest.mark.parametrize("seed", range(40))
def test_fast_threaded_interrupted_and_debugged_runs_give_the_models_bytes(seed, monkeypatch):
    program = Program(seed)
    launch, expected = program.launch(), program.expected()
    for threads in (1, 2, 7):
        np.testing.assert_array_equal(output(rrlab.replay(launch, threads=threads)), expected.ravel())

    last = program.grid - 1
    debugged = rrlab.debug(launch, (last, 0)).result
    np.testing.assert_array_equal(output(debugged).reshape(expected.shape)[last], expected[last])

    for name in ("_FIRST_BUDGET", "_MOST_BUDGET"):
        monkeypatch.setattr(workers, name, 61 + seed)
    np.testing.assert_array_equal(output(rrlab.replay(launch)), expected.ravel())
