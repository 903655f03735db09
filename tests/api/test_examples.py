import pytest

import rrlab
from rrlab.bundled import EXAMPLE_CAPTURES


@pytest.mark.parametrize("name", ["window_f16", "window_fp8", "temporal_filter", "k_enc2", "m_enc1"])
def test_an_example_needs_nothing_else(name):
    launch = rrlab.example_capture(name).launches[0]
    assert launch.has_recording
    assert launch.defaults.numerics == "sm_90"
    assert len(rrlab.find_modules(launch.defaults.ptx, launch.kernel)) == 1


def test_a_misspelt_example():
    with pytest.raises(rrlab.Error, match="Did you mean window_f16"):
        rrlab.example_capture("window_16")


def test_an_example_without_a_port():
    with pytest.raises(rrlab.Error, match=r"no example port 'window_f16'.*There are: k_enc2, m_enc1"):
        rrlab.example_port("window_f16")


def test_the_example_data_stays_small():
    assert sum(file.stat().st_size for file in EXAMPLE_CAPTURES.parent.rglob("*") if file.is_file()) < 6_000_000
