import dataclasses
import hashlib
import struct

import numpy as np
import pytest

import rrlab
from tests.support.digest_cases import CASES, write_case
from tests.support.layers import layer_launch


def with_args(launch, offset, *numbers):
    args = bytearray(launch.args)
    struct.pack_into(f"<{len(numbers)}i", args, offset, *numbers)
    return dataclasses.replace(launch, args=bytes(args))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['layer']}-{case['seed']}")
def test_every_variant_gives_the_bytes_of_d4rs_model(case, tmp_path):
    launch = rrlab.open_capture(write_case(case, tmp_path)).launches[0]
    for variant, digests in case["outputs"].items():
        buffers = rrlab.reference(launch, variant).buffers
        assert {key: hashlib.sha256(buffers[int(key)].tobytes()).hexdigest() for key in digests} == digests
        for key in (0, 1):
            np.testing.assert_array_equal(buffers[key], launch.allocations[key].read())


@pytest.mark.parametrize("name", ["k-enc2", "m-enc1"])
def test_each_element_belongs_to_the_block_of_its_token(name):
    model = rrlab.reference(layer_launch(name, size=(22, 14), shift=(6, 2)), threads=3)
    written = 0
    for output, scale in (("output", 1), ("merged", 2)):
        placement = model.launch.regions[output].place(model.launch)
        y, x, channel = np.indices(placement.region.shape)
        owners = model.writes.of_buffer(placement.allocation).owners(placement.offsets((y, x, channel)))
        np.testing.assert_array_equal(owners, (scale * x + 6) // 8 + 4 * ((scale * y + 2) // 8))
        written += placement.stop - placement.start
    assert sum(ranges.size for ranges in model.writes.buffers.values()) == written


def test_chosen_blocks_write_only_their_own_tokens():
    launch = layer_launch("k-dec2")
    part, whole = (rrlab.reference(launch, blocks=blocks).view("output") for blocks in ([(1, 0)], None))
    own = {"y": slice(0, 6), "x": slice(4, 12)}
    np.testing.assert_array_equal(part[own], whole[own])
    assert part.count() == part[own].size


def test_a_token_of_zeros_spreads_nan_unless_clamps_drop_it():
    launch = layer_launch("k-enc2", shift=(0, 0))
    tokens = launch.view("input").values.copy()
    tokens[3, 2] = 0
    launch = launch.replace({"input": tokens})
    kept, dropped = (rrlab.stages(launch, (0, 0), variant) for variant in ("fragment", "vendor"))
    assert kept.exponentials[:, :, 26].isnull().all()
    assert (dropped.exponentials[:, :, 26] == np.uint16(0x6130).view(np.float16)).all()  # as for a score of 30
    assert rrlab.reference(launch).view("output")[:8, :8].isnull().all()


def test_a_sum_that_overflows_stays_infinite():
    launch = layer_launch("k-enc0", shift=(0, 0))
    launch = launch.replace({"input": np.full(launch.view("input").shape, 60000.0)})
    weights, x0 = rrlab.weights(launch), rrlab.stages(launch, (0, 0)).x0[0]
    exact = 60000 * weights.We.astype(float).sum("input_channel") + weights.be
    assert np.isinf(x0).any()
    np.testing.assert_array_equal(np.isinf(x0), exact >= 65520)


@pytest.mark.parametrize(
    ("name", "change", "options", "message"),
    [
        ("k-dec5", (56, 8, 0), {}, "defined for 0 to 7"),
        ("k-enc2", (56, 3, 2), {}, "needs even"),
        ("k-dec5", (0, 2, 12), {}, "too small"),
        ("k-dec2", (0, 5, 12), {}, "too small"),
        ("k-dec5", (0, 40, 12), {}, "its grid is"),
        ("m-dec1", (0, 0, 0), {"variant": "legacy"}, "variants are clamp, noclamp"),
        ("k-enc2", (0,), {"layer": "enc3"}, "kernel is dltss_pwin_enc2_layer"),
        ("k-enc2", (0,), {"layer": "m-enc2"}, "rrlite_enc2_4x4"),
        ("k-enc2", (0,), {"layer": "enc9"}, "Unknown layer"),
    ],
)
def test_what_the_model_does_not_define_is_refused(name, change, options, message):
    launch = layer_launch(name)
    with pytest.raises(rrlab.Error, match=message):
        rrlab.reference(launch if options else with_args(launch, *change), **options)


def test_weights_that_are_too_short_are_refused(tmp_path):
    weights, manifest = write_case(CASES[2], tmp_path) / "alloc-0.bin", tmp_path / "manifest.txt"
    size = weights.stat().st_size
    weights.write_bytes(weights.read_bytes()[:-257])
    with pytest.raises(rrlab.Error, match=r"alloc-0\.bin"):
        rrlab.reference(rrlab.open_capture(tmp_path).launches[0])
    manifest.write_text(manifest.read_text().replace(f" {size}\n", f" {size - 257}\n"))
    with pytest.raises(rrlab.Error, match=r"k-enc2: Region 'weights'.*165056"):
        rrlab.reference(rrlab.open_capture(tmp_path).launches[0])


def test_a_renamed_kernel_needs_its_layer_named():
    launch = layer_launch("m-dec1")
    renamed = dataclasses.replace(launch, kernel="my_port")
    with pytest.raises(rrlab.Error, match="no reference model of my_port"):
        rrlab.reference(renamed)
    np.testing.assert_array_equal(*(rrlab.reference(each, layer="m-dec1").view("output") for each in (launch, renamed)))
