"""The descriptor's layout against the driver's bytes, TensorMap, and the regions of a launch's maps."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import rrlab
from rrlab.model import descriptors as layout
from rrlab.model.descriptors import EncodedMap, descriptors_in
from tests.hardware.record_tensor_maps import SIZES
from tests.support import tensor_maps

CASES = tensor_maps.cases()
DTYPES = {"u8": "u1", "u16": "u2", "u32": "u4", "s32": "i4", "u64": "u8", "s64": "i8", "f16": "f2", "f32": "f4"}
DTYPES |= {"f64": "f8", "bf16": ml_dtypes.bfloat16, "tf32": "f4"}
MATRIX = np.arange(40 * 128, dtype=np.float32).reshape(40, 128)


def launch_with(*args):
    return rrlab.Launch.from_arrays(None, "k", args, 1, 1)


def without_regions(launch, folder):
    (launch.save(folder) / "regions.json").unlink()
    return rrlab.open_capture(folder).launches[0]


def test_the_fields_hold_what_the_driver_was_given():
    for case in CASES:
        held, rank = EncodedMap.of(case["descriptor"]), len(case["shape"])
        lengths, strides = zip(*held.axes[-rank:], strict=True)
        assert (list(lengths), list(strides[1:])) == (case["shape"], case["strides"])
        assert [held[each] + 1 for each in layout.STEPS[:rank]] == case["steps"]
        assert [held[each] + 1 for each in layout.BOX[: len(case["box"])]] == case["box"]
        modes = layout.INTERLEAVE, layout.SWIZZLE, layout.FILLS_NAN, layout.IS_IM2COL
        assert [held[each] for each in modes] == [case["interleave"], case["swizzle"], case["fill"], "pixels" in case]
        assert (held.element_size, held[layout.ROUNDS_TO_TF32]) == (SIZES[case["type"]], "tf32" in case["type"])
        assert held.is_plausible
        if "pixels" in case:
            assert held[layout.PIXELS] + 1 == case["pixels"]
            bits = layout.CORNER_BITS[rank]
            for field, corner in ((layout.LOWER_CORNER, case["lower"]), (layout.UPPER_CORNER, case["upper"])):
                assert held[field] == sum(each % (1 << bits) << bits * axis for axis, each in enumerate(corner))


def test_a_tensor_map_has_the_bytes_of_the_drivers():
    """But for the hints: L2 promotion, and the sizes from byte 64 on, which no copy reads."""
    plain = [each for each in CASES if each["type"] in DTYPES and not each["interleave"] and "pixels" not in each]
    plain = [each for each in plain if each["does"] == "load" and max(each["shape"]) < 1 << 16 and all(each["strides"])]
    assert len(plain) > 50
    for case in plain:
        strides = [*case["strides"][::-1], SIZES[case["type"]]]
        array = as_strided(np.zeros(1 << 16, DTYPES[case["type"]]), case["shape"][::-1], strides)
        made = rrlab.TensorMap(
            array,
            case["box"][::-1],
            swizzle=(0, 32, 64, 128)[case["swizzle"]],
            steps=case["steps"][::-1],
            fill="nan" if case["fill"] else "zero",
            tf32=case["type"] == "tf32",
        )
        expected = case["descriptor"][:64].copy()
        expected[10] &= 1
        assert launch_with(made).args[-128:][8:64] == expected[8:].tobytes()


def test_a_view_becomes_a_region_and_shares_its_memory_with_other_arguments():
    launch = launch_with(rrlab.TensorMap(MATRIX[8:, 4:101], (8, 32)), MATRIX)
    assert len(launch.allocations) == 1
    np.testing.assert_array_equal(launch.view("arg0"), MATRIX[8:, 4:101])
    assert EncodedMap.of(launch.args[48:]).address == launch.allocations[0].base + 4 * (8 * 128 + 4)


def test_the_maps_of_a_capture_give_regions(tmp_path):
    maps = [rrlab.TensorMap(array, (8, 16)) for array in (MATRIX[:, :100], MATRIX[:, :100], MATRIX.astype("f2"))]
    launch = without_regions(launch_with(*maps), tmp_path)
    assert [(name, each.dtype, each.shape, each.strides) for name, each in launch.regions.items()] == [
        ("map48", "f32", (40, 100), (128, 1)),
        ("map304", "f16", (40, 128), None),
    ]


def test_a_map_in_memory_gives_a_region_that_is_saved_and_compared(tmp_path):
    arrays = launch_with(np.zeros(384, np.uint8), rrlab.TensorMap(MATRIX, (8, 16)))
    table = np.frombuffer(bytes(128) + arrays.args[-128:] + bytes(128), np.uint8)
    launch = without_regions(arrays.replace(buffers={0: table}, args={48: bytes(128)}), tmp_path / "first")
    assert launch.regions["map0_0"] == rrlab.Region("map0_0", 0, "f32", (40, 128), through=128)
    changed = launch.replace({"map0_0": MATRIX + 1})
    (saved,) = rrlab.open_capture(changed.save(tmp_path / "second")).launches
    np.testing.assert_array_equal(saved.view("map0_0"), MATRIX + 1)
    assert "through 0" in repr(saved)
    with pytest.raises(rrlab.Error, match="byte 0 of alloc 0 holds 0x0, which does not point to captured memory"):
        launch.view(rrlab.Region("x", 0, "f32", 4, through=0))


def test_other_data_are_not_taken_for_maps():
    random = np.random.default_rng(0)
    pointers = np.where(random.random(1 << 16) < 0.1, 0x7F00_0000_0000 + 256 * np.arange(1 << 16), 0)
    sparse = np.where(random.random(1 << 16) < 0.05, random.normal(size=1 << 16), 0).astype(np.float32)
    for data in (pointers, sparse, random.integers(256, size=1 << 16, dtype=np.uint8), np.zeros(15, np.uint8)):
        assert list(descriptors_in(data.view(np.uint8))) == []


@pytest.mark.parametrize(
    ("array", "box", "options", "message"),
    [
        (MATRIX.T, (8, 8), {}, "The last must be one element"),
        (MATRIX[:, :3].copy(), (8, 4), {}, "multiples of 16. Pad the rows"),
        (MATRIX, (8,), {}, "box takes a whole number from 1 to 256 for each dimension"),
        (MATRIX, (257, 4), {}, "box takes"),
        (MATRIX, (8, 4), {"steps": (9, 1)}, "steps takes a whole number from 1 to 8"),
        (MATRIX, (8, 3), {}, "a row of the box has 12 bytes"),
        (MATRIX, (8, 32), {"swizzle": 64}, "no more than a swizzle"),
        (MATRIX, (8, 32), {"swizzle": 3}, "swizzle is one of"),
        (MATRIX.astype(np.int32), (8, 32), {"fill": "nan"}, "needs floats"),
        (np.zeros((1,) * 6, np.float32), (1,) * 6, {}, "1 to 5 dimensions"),
    ],
)
def test_what_the_driver_would_refuse_is_explained(array, box, options, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.TensorMap(array, box, **options)
