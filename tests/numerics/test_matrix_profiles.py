"""Every profile's matrix products against a model in rational arithmetic, which is itself held against a card."""

import numpy as np
import pytest

import rrlab
from tests.support import matrix_model, vectors
from tests.support.fragments import product_of


def floating(file, prefix):
    forms = [form for form in vectors.forms(file) if form["name"].startswith(prefix)]
    return [form for form in forms if form["matrix"]["c"] in ("f16", "f32")]


def name_of(form):
    return form["name"]


def is_fp8(form):
    return form["matrix"]["a"] in ("e4m3", "e5m2")


MMA = floating("instructions.npz", "mma.")
OTHERS = floating("matrices.npz", ("mma.sync.aligned.m8n8k4.row.col", "wmma.mma.sync.aligned.row.col"))


def assert_as_modelled(form, profile, output):
    """In one tile of each kind of operands, and two columns of each row."""
    product = product_of(form)
    a, b, c, d = (*map(product.operand, "abc"), product.decoded("d", output))
    places = [place for place in np.ndindex(d[:8].shape) if (place[3] - place[2]) % (d.shape[3] // 2) == 0]
    expected = [
        matrix_model.product(profile, a[t, m, i].tolist(), b[t, m, :, j].tolist(), float(c[t, m, i, j]), product.types)
        for t, m, i, j in places
    ]
    assert [float(d[place]).hex() for place in places] == [each.hex() for each in expected]


@pytest.mark.parametrize("form", MMA, ids=name_of)
def test_the_model_gives_the_cards_bits(form):
    assert_as_modelled(form, "sm_90", vectors.recorded(form))


@pytest.mark.parametrize("profile", ["sm_80", "sm_89", "sm_100", "sm_120", "zluda"])
@pytest.mark.parametrize("form", MMA, ids=name_of)
def test_a_profile_follows_its_rules(form, profile):
    if profile == "sm_80" and is_fp8(form):
        with pytest.raises(rrlab.Error, match="no fp8 matrix instructions"):
            vectors.replayed(form, numerics=profile)
    else:
        assert_as_modelled(form, profile, vectors.replayed(form, numerics=profile))


@pytest.mark.parametrize("form", OTHERS, ids=name_of)
def test_the_ideal_sum_is_rounded_once_where_a_card_takes_several_steps(form):
    assert_as_modelled(form, "ideal", vectors.replayed(form, numerics="ideal"))
