"""Thousands of scalar forms against a card's digests, and the approximate functions against its checksums."""

import re

import numpy as np
import pytest

import rrlab
from tests.support import checksums, sweep

# The scalar video forms in which an H100 departs from the manual.
_REFUSED = re.compile(r"v[a-z]+\.\S*(\.(min|max) |\.sat\S* d\.| d\.h1)|vshl\S*\.sat")
DIGESTS = {form[0]: digest for form, digest in sweep.recorded_digests()}
FORMS = [form for form, _ in sweep.recorded_digests() if not _REFUSED.match(form[0])]


def wrong(batch):
    pairs = zip(batch, sweep.results(batch), strict=True)
    return [form[0] for form, results in pairs if sweep.digest(results) != DIGESTS[form[0]]]


def test_a_sample_of_scalar_forms():
    assert [name for batch in sweep.batches(FORMS[::12]) for name in wrong(batch)] == []


@pytest.mark.sweep
@pytest.mark.parametrize("batch", list(sweep.batches(FORMS)), ids=lambda batch: batch[0][0])
def test_every_scalar_form(batch):
    assert wrong(batch) == []


def test_video_forms_that_depart_from_the_manual_are_refused():
    batch = [["vadd.u32.u32.u32 d.h1, a, b, c", ["u32"], ["u32"] * 3]]
    with pytest.raises(rrlab.Error, match="departs from the manual"):
        sweep.results(batch)


@pytest.mark.parametrize("opcode", checksums.RECORDED)
def test_approximate_functions_on_whole_binades(opcode):
    groups = [0, 126, 127, 133, 253, 255, 256 + 120, 256 + 133]
    np.testing.assert_array_equal(checksums.checksums(opcode, groups), checksums.RECORDED[opcode][groups])
