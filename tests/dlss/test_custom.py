import numpy as np
import pytest

import rrlab
from rrlab.dlss import custom
from tests.support.captures import Array, Buffer, Call, Pointer, Surface, write_bridge, write_hook
from tests.support.chains import COUNT, PTX, REGIONS, chain


@pytest.fixture(autouse=True)
def _no_registrations(monkeypatch):
    monkeypatch.setattr(custom, "_models", {})


@pytest.fixture
def root(tmp_path):
    return write_bridge(tmp_path, chain(1, arena=True, faults={("mid", 1): 70}))


@pytest.fixture
def launch(root):
    return rrlab.open_capture(root, ptx=PTX, regions=REGIONS).launch("mid")


def add_one(launch):
    return {"out": launch.view("in") + 1}


def test_a_fault_is_placed_in_its_block_or_its_tile(root, launch):
    assert rrlab.register_reference("mid")(add_one) is add_one
    diff = rrlab.compare(rrlab.reference(launch), launch.recorded)
    assert (diff.figures["differing"], diff.worst_blocks()) == (1, [(2, 0, 0)])
    assert "reference add_one" in repr(diff)
    assert rrlab.compare(rrlab.reference(launch, blocks=[(1, 0)]), launch.recorded).identical
    without_ptx = rrlab.open_capture(root, regions=REGIONS).launch("mid")
    assert rrlab.compare(rrlab.reference(without_ptx), without_ptx.recorded).worst_blocks() == ["out[64:72]"]


def test_the_latest_registration_that_matches_counts(launch):
    rrlab.register_reference("mi", add_one)
    assert custom.custom_reference(launch) is None
    for value, pattern in enumerate(["mid", "m*", "mid"]):
        rrlab.register_reference(pattern, lambda _, value=value: {"out": np.full(COUNT, value)})
        assert (rrlab.reference(launch).view("out") == value).all()


def test_options_reach_the_function_or_are_refused(launch):
    rrlab.register_reference("mid", lambda _, variant="1": {"out": np.full(COUNT, int(variant))})
    assert (rrlab.reference(launch, variant="7").view("out") == 7).all()
    with pytest.raises(rrlab.Error, match=r"cannot be called with .*numerics='sm_90'"):
        rrlab.reference(launch, numerics="sm_90")


def test_surfaces_and_whole_allocations(tmp_path):
    surface = Surface(7 << 40, Array(2, 1, 1, 32, np.float32([0, 0]), np.float32([1, 2])))
    call = Call("k", {0: Pointer(Buffer(1 << 40, 4, b"aaaa", b"bbbb")), 8: surface})
    launch = rrlab.open_capture(write_hook(tmp_path, [call], images=True)).launch()
    rrlab.register_reference("k", lambda _: {"alloc 0": b"bbbb", "surface 8": [[[1], [2]]]})
    assert rrlab.compare(launch.recorded, rrlab.reference(launch)).identical


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (None, "returned nothing. The regions are: 'in', 'out'"),
        ({}, "returned nothing"),
        (np.zeros(COUNT), "returned a ndarray"),
        ({"ou": np.zeros(COUNT)}, "Did you mean out"),
        ({"out": np.zeros(3)}, "shape"),
        ({"out": np.full(COUNT, 0.5)}, "0.5 does not fit in u32"),
    ],
)
def test_unusable_results(launch, returned, cause):
    rrlab.register_reference("mid", lambda _: returned)
    with pytest.raises(rrlab.Error, match=cause):
        rrlab.reference(launch)


def test_bad_registrations():
    with pytest.raises(rrlab.Error, match="name of a kernel first"):
        rrlab.register_reference(add_one)
    with pytest.raises(rrlab.Error, match="must be a function"):
        rrlab.register_reference("mid", 3)


def test_a_port_has_the_reference_of_its_original(launch):
    port = rrlab.open_port(launch, PTX.replace("mid", "ported"), kernel="ported", grid=1)
    rrlab.register_reference("mid", add_one)
    assert custom.has_custom_reference(port)
    assert rrlab.compare(rrlab.reference(launch), rrlab.reference(port)).identical
