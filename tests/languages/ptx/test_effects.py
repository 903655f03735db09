"""A bit that an instruction is declared not to depend on cannot change its result."""

import numpy as np
import pytest

import rrlab
from rrlab.debugger import cells
from tests.languages.ptx.test_sweep import FORMS
from tests.support import recordings, sweep, vectors
from tests.support.effects import broken_declarations
from tests.support.kernels import launch_of

SEEN = set()  # most kernels share their loads and their address arithmetic
RECORDED = [
    form for name in ("instructions", "matrices", "asynchronous", "semantics") for form in vectors.forms(f"{name}.npz")
]


def of_scalar_forms(batch):
    arrays = [sweep.operands(tuple(batch[0][2]))[::13][:32].copy(), np.zeros(len(batch) * sweep.THREADS * 16, np.uint8)]
    return broken_declarations(
        rrlab.Launch.from_arrays(sweep.kernel(batch), "k", arrays, 1, 32), SEEN, numerics="sm_90"
    )


def test_a_sample_of_scalar_forms():
    assert [name for batch in sweep.batches(FORMS[::12]) for name in of_scalar_forms(batch)] == []


def test_a_sample_of_recorded_instructions():
    assert [name for form in RECORDED[::16] for name in broken_declarations(vectors.launch_of(form), SEEN)] == []


@pytest.mark.parametrize("case", recordings.CASES)
def test_a_whole_kernel(case):
    assert broken_declarations(rrlab.open_capture(recordings.capture_path(case)).launches[0], SEEN) == []


@pytest.mark.sweep
def test_every_scalar_form():
    assert [name for batch in sweep.batches(FORMS) for name in of_scalar_forms(batch)] == []


@pytest.mark.sweep
def test_every_recorded_instruction():
    assert [name for form in RECORDED for name in broken_declarations(vectors.launch_of(form), SEEN)] == []


@pytest.mark.parametrize(
    "spoil",
    [lambda wires: wires[1:], lambda wires: [each._replace(source=each.source._replace(low=1)) for each in wires]],
    ids=["a wire is missing", "a wire starts elsewhere"],
)
def test_a_wrong_declaration_is_noticed(monkeypatch, spoil):
    launch = launch_of("mul.lo.u32 %r0, %t, 0x9E3779B1; shr.u32 %r1, %r0, 3; st.global.u32 [%mine], %r1;")
    assert broken_declarations(launch) == []
    declared = cells.wires_of
    monkeypatch.setattr(
        cells, "wires_of", lambda run: spoil(declared(run)) if run.step.origin.name == "shr" else declared(run)
    )
    assert broken_declarations(launch) == ["shr.u32"]
