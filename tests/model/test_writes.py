import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rrlab.model.writes import Writes

RANGE = st.tuples(st.integers(0, 150), st.integers(0, 3) | st.integers(0, 90), st.integers(0, 5))


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(RANGE, max_size=60), st.sampled_from([1, 4, 13]))
def test_ranges_equal_an_owner_for_every_byte(written, unit):
    """A unit of 13 leaves the ranges sparse, and the others mostly dense."""
    expected = np.full(4096, -1)
    start, length, block = (np.array(written, np.int64).reshape(-1, 3) * [unit, unit, 1] + [3, 0, 0]).T
    for each in np.argsort(-block):
        expected[start[each] : start[each] + length[each]] = block[each]
    ranges = Writes.from_ranges({3: (start, start + length, block)}).of_buffer(3)
    assert ranges.owners(np.arange(4096)).tolist() == expected.tolist()
    assert ranges.size == (expected >= 0).sum()
    assert len(ranges) == ((expected >= 0) & (np.diff(expected, prepend=-1) != 0)).sum()


def test_unsorted_ranges_beyond_4_gib():
    far = 1 << 40
    writes = Writes.from_ranges({0: ([], [], [])}, {56: ([far, 0, 4], [far + 1, 4, 8], [1, 2, 2])})
    ranges = writes.surfaces[56]
    assert (ranges.start.tolist(), ranges.stop.tolist(), ranges.block.tolist()) == ([0, far], [8, far + 1], [2, 1])
    assert not writes.buffers
    assert writes.of_surface(64).owners([0]).tolist() == [-1]
