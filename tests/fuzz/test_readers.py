"""A short, seeded run of what `python -m tests.fuzz.readers` does at length. It does not need atheris."""

import random

import pytest

import rrlab
from tests.fuzz.mutation import mutated
from tests.fuzz.reader_targets import TARGETS

RUNS = 200


@pytest.mark.parametrize("reader", TARGETS)
def test_damaged_input_is_read_or_refused(tmp_path, reader):
    target, rng = TARGETS[reader](tmp_path), random.Random(reader)
    for seed in target.seeds:
        target.read(seed)
    refused = 0
    for _ in range(RUNS):
        data = rng.choice(target.seeds)
        for _ in range(rng.randint(1, 3)):
            data = mutated(data, rng)
        try:
            target.read(data)
        except rrlab.Error:
            refused += 1
    assert refused < RUNS, "No input got past the first checks."
