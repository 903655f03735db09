"""mma.sync and wmma: the recorded forms, the addresses that wmma takes, and what is refused."""

import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.kernels import run

FOUR, EIGHT = ("{" + ", ".join(f"%r{number}" for number in range(count)) + "}" for count in (4, 8))
ACCUMULATOR = "sync.aligned.{}.m16n16k16.global.f32"


@pytest.mark.parametrize("form", vectors.forms("matrices.npz"), ids=lambda form: form["name"])
def test_a_form_gives_the_cards_bytes(form):
    np.testing.assert_array_equal(vectors.replayed(form), vectors.recorded(form))


@pytest.mark.parametrize(("offset", "stride"), [(0, 20), (0, 18), (1, 17), (0, 0)])
def test_wmma_takes_any_stride_and_leaves_the_gaps_alone(offset, stride):
    data = np.arange(1, 401, dtype=np.uint32)
    body = f"""mov.u32 %r9, {stride}; wmma.load.c.{ACCUMULATOR.format("row")} {EIGHT}, [%in+{4 * offset}], %r9;
        wmma.store.d.{ACCUMULATOR.format("col")} [%out+{4 * offset}], {EIGHT}, {stride or 16};"""
    rows, columns = np.indices((16, 16))
    expected = np.zeros_like(data)
    expected[offset + columns * (stride or 16) + rows] = data[offset + rows * stride + columns]
    np.testing.assert_array_equal(run(body, data, words=400), expected)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"wmma.load.c.{ACCUMULATOR.format('row')} {EIGHT}, [%in], 32", "reads 16 bytes"),
        (f"wmma.store.d.{ACCUMULATOR.format('row')} [%out], {EIGHT}", "writes 16 bytes"),
        (f"wmma.load.c.{ACCUMULATOR.format('row')} {EIGHT}, [%in+2]", "align|multiple"),
        (f"wmma.load.c.{ACCUMULATOR.format('row')} {FOUR}, [%in]", "takes 8 registers, not 4"),
        (f"wmma.store.d.{ACCUMULATOR.format('row')} [%out], {FOUR}", "D takes 8 registers, not 4"),
        ("wmma.load.a.sync.aligned.col.m8n8k32.s4 {%r0}, [%in]", "A must be .row"),
        (f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {FOUR}, {FOUR}, {FOUR}, {FOUR}", "B takes 2 registers"),
        (f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f16 {FOUR}, {FOUR}, {FOUR}, {FOUR}", "the same type"),
        (f"mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f32 {FOUR}, {FOUR}, {FOUR}, {EIGHT}", "D must be f32"),
    ],
)
def test_a_bad_statement_is_named(statement, message):
    with pytest.raises(rrlab.Error, match=message):
        run(f"{statement};", np.zeros(300, np.uint32))
