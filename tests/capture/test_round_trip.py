"""Whatever launch is saved, the capture gives it back."""

import dataclasses
import tempfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import rrlab

DTYPES = st.sampled_from(["u1", "i2", "u4", "i8", "f2", "f4", "f8"]).map(np.dtype)
NAMES = st.text("Zk_$%09", min_size=1, max_size=140)
FORMATS = [("u1", None), ("i2", None), ("f2", None), ("f4", None), ("u1", "unorm8"), ("i2", "snorm16")]
MODES = st.sampled_from(["wrap", "clamp", "mirror", "border"])
SAMPLERS = st.builds(
    "{},{}/{},{}{}".format,
    st.sampled_from(["point", "linear"]),
    MODES,
    MODES,
    st.sampled_from(["normalized", "unnormalized"]),
    st.sampled_from(["", ",integer", ",border=0.1/-2/0/1"]),
)
SIZES = st.lists(st.integers(1, 2**32 - 1), min_size=1, max_size=3)


def noise(rng, size):
    return rng.integers(0, 256, size, np.uint8)


@st.composite
def windows(draw, arena):
    """Arrays that may be empty, transposed, and overlap each other."""
    dtype, shape = draw(DTYPES), draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
    array = np.ndarray(shape, dtype, arena, draw(st.integers(0, 16)) * dtype.itemsize)
    return array.T if draw(st.booleans()) else array


@st.composite
def arguments(draw):
    rng = np.random.default_rng(draw(st.integers(0, 255)))
    dtype, format = draw(st.sampled_from(FORMATS))
    shape = draw(st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 2, 4])))
    texels = st.sampled_from([np.ndarray(shape, dtype, noise(rng, 144)) for _ in range(2)])
    kinds = st.one_of(
        windows(noise(rng, 512)),
        DTYPES.map(lambda dtype: noise(rng, dtype.itemsize).view(dtype)[0]),
        st.builds(rrlab.Texture, texels, st.none() | SAMPLERS, format=st.just(format)),
        st.builds(rrlab.Surface, texels, format=st.just(format)),
        st.binary(min_size=1, max_size=12),
        st.none(),
    )
    return draw(st.lists(kinds, max_size=8)), rng


def described(launch):
    allocations = [(each.id, each.base, each.variable, each.read().tobytes()) for each in launch.allocations.values()]
    images = {
        offset: (each.id, each.kind, each.handle, each.texels, each.sampler, each.read().tobytes())
        for offset, each in launch.images.items()
    }
    call = launch.kernel, launch.grid, launch.block, launch.shared, launch.args
    return call, allocations, dict(launch.pointers), images, dict(launch.regions)


def memory(result):
    return [{key: array.tobytes() for key, array in each.items()} for each in (result.buffers, result.surfaces)]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(NAMES, arguments(), SIZES, SIZES, st.integers(0, 2**32 - 1), st.lists(NAMES, unique=True, max_size=2))
def test_a_saved_launch_opens_as_it_was(kernel, drawn, grid, block, shared, variables):
    args, rng = drawn
    launch = rrlab.Launch.from_arrays(None, kernel, args, grid, block, shared)
    named = {
        key: dataclasses.replace(launch.allocations[key], variable=name)
        for key, name in zip(launch.allocations, variables, strict=False)
    }
    launch = dataclasses.replace(launch, allocations={**launch.allocations, **named})
    after = {each.id: noise(rng, each.read().nbytes).view(each.read().dtype) for each in launch.images.values()}
    result = rrlab.Result(
        launch,
        {key: noise(rng, each.size) for key, each in launch.allocations.items()},
        {at: after[each.id].reshape(each.shape) for at, each in launch.images.items() if each.kind == "surface"},
        origin="noise",
    )
    with tempfile.TemporaryDirectory() as folder:
        opened = rrlab.open_capture(launch.save(f"{folder}/capture", result)).launch()
        assert described(opened) == described(launch)
        for position, given_array in enumerate(args):
            if isinstance(given_array, np.ndarray):
                place = opened.regions[f"arg{position}"].place(opened)
                assert place.read(opened.allocations[place.allocation].read()).tobytes() == given_array.tobytes()
        if result.buffers or result.surfaces:
            assert memory(opened.recorded) == memory(result)
        assert memory(rrlab.load_result(opened, result.save(f"{folder}/result"))) == memory(result)
