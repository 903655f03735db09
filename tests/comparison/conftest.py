from types import SimpleNamespace

import numpy as np
import pytest

from rrlab import Region
from tests.support.results import computed, make_launch, recording, shares


@pytest.fixture
def case():
    """A 3x2 grid, in which block n writes row n of an f16 tensor that starts as -7. `port` is a copy to spoil."""
    before = np.full((6, 4), -7, np.float16)
    right = np.arange(1, 25, dtype=np.float16).reshape(6, 4)
    launch = make_launch(before, grid=(3, 2, 1), regions=[Region("out", 0, "f16", (6, 4))])
    values = right.copy()
    return SimpleNamespace(
        launch=launch,
        before=before,
        right=right,
        values=values,
        bits=values.view(np.uint16),
        run=computed(launch, right, wrote={0: shares(8, 6)}),
        port=recording(launch, values),
    )
