"""The port against the model."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest

import rrlab
from rrlab.model.memory import Pointer
from tests.support.layers import SHAPES, layer_launch
from tests.support.ports import edited, tokens_of, with_byte


@pytest.fixture(params=["k-enc2", "m-enc1"])
def model(request):
    return rrlab.reference(layer_launch(request.param, size=(44, 30)))  # 6 x 4 blocks


@pytest.mark.parametrize("name", SHAPES)
def test_a_correct_port_of_every_layer_passes(name, tmp_path):
    launch = layer_launch(name)
    validation = rrlab.validate(launch, rrlab.reference(launch).save(tmp_path / "port"))
    assert (validation.passed, validation.at_fault, validation.worst_blocks()) == (True, (), [])
    assert validation.verdict == "passed against the model: 6 of 6 blocks checked, all byte-identical"


@pytest.mark.parametrize(("name", "size"), [("k-enc2", (120, 72)), ("k-enc0", (480, 288)), ("m-enc1", (480, 272))])
def test_one_flipped_bit_of_a_1080p_layer_is_placed_in_its_block(name, size):
    model, random = rrlab.reference(layer_launch(name, size=size, shift=(4, 4))), np.random.default_rng(1)
    for output, scale, bit in (("output", 1, 0), ("merged", 2, 6)):
        y, x, channel = (int(random.integers(length)) for length in model.launch.regions[output].shape)
        port = edited(model, output, (y, x, channel), lambda bits, bit=bit: bits ^ (1 << bit))
        validation = rrlab.validate(model.launch, port)
        block = ((scale * x + 4) // 8, (scale * y + 4) // 8, 0)
        assert validation.worst_blocks() == [block]
        assert [(each.output, each.index) for each in validation.comparison.differences(block)] == [
            (output, (y, x, channel))
        ]
        assert validation.verdict.endswith("1 not byte-identical" if validation.passed else "the port fails in 1")
        assert name.startswith("k-") or not validation.passed


def test_a_bad_block_does_not_hide_in_the_pooled_psnr():
    model = rrlab.reference(layer_launch("m-enc1", size=(240, 136)))
    port = edited(model, "output", tokens_of((7, 5)), lambda bits: bits ^ 1)
    validation = rrlab.validate(model.launch, port, real_capture=True)
    pooled = validation.comparison.outputs["output"].figures
    assert pooled["max_steps"] == 1
    assert pooled["psnr"] > 50
    assert not validation.passed
    assert np.argwhere(validation.blocks.failed.values).tolist() == [[0, 5, 7]]


@pytest.mark.parametrize(
    ("name", "expected", "actual", "strict", "real"),
    [
        ("k-enc2", 0x3C00, 0x3C01, True, True),  # 1 and 1.00098
        ("k-enc2", 0x3C00, 0x3C02, False, True),
        ("k-enc2", 0x3C00, 0x3D00, False, False),  # 1.25 is beyond 0.005 of any peak below 50
        ("m-enc1", 0x00, 0x80, True, True),  # the two zeros
        ("m-enc1", 0x20, 0x21, False, True),
        ("m-enc1", 0x01, 0x81, False, False),  # two steps, across zero
    ],
)
def test_the_limits(name, expected, actual, strict, real):
    model = rrlab.reference(layer_launch(name, size=(44, 30)))
    place = model.launch.regions["output"].place(model.launch)
    values = place.read(model.buffers[place.allocation])
    index = tuple(np.argwhere(values.view(f"u{values.itemsize}") == expected)[0])
    port = edited(model, "output", index, lambda _: actual)
    for real_capture, passes in ((False, strict), (True, real)):
        validation = rrlab.validate(model.launch, port, real_capture=real_capture)
        assert validation.passed == passes
        assert validation.verdict.endswith("24 of 24 blocks checked, 1 not byte-identical") == passes


@pytest.mark.parametrize("coverage", [{}, {"sample": 1}, {"blocks": [(0, 0)]}])
@pytest.mark.parametrize("where", ["weights", "input", "margin"])
def test_a_stray_store_fails_however_little_is_sampled(model, where, coverage):
    start = model.launch.regions["input"].place(model.launch).start
    allocation, offset = {"weights": (0, 300), "input": (1, start + 20_001), "margin": (1, 255)}[where]
    port = with_byte(model, allocation, offset, model.buffers[allocation][offset] ^ 1)
    validation = rrlab.validate(model.launch, port, real_capture=True, **coverage)
    assert validation.at_fault == ("port",)
    assert f"1 byte from alloc {allocation} + {offset:#x}" in validation.lines()[-1]


def test_a_missing_store_fails(model):
    port = edited(model, "merged", (5, 9), lambda bits: np.iinfo(bits.dtype).max)
    validation = rrlab.validate(model.launch, port, real_capture=True)
    assert validation.worst_blocks() == [(2, 1, 0)]
    assert "1 token left unchanged by the port" in validation.lines()[-1]


def test_a_missing_store_fails_though_the_stale_value_is_within_the_limits(model):
    stale = edited(model, "output", (9, 17, 3), lambda bits: bits ^ 1)
    assert rrlab.validate(model.launch, stale, real_capture=True).passed
    launch = model.launch.replace(buffers={1: stale.buffers[1]})
    validation = rrlab.validate(launch, rrlab.Result.from_arrays(launch), real_capture=True)
    assert not validation.passed
    assert int(validation.blocks.untouched.sel(x=2, y=1, z=0)) == 1


def test_a_nan_fails_even_where_the_model_has_the_same():
    launch = rrlab.reference(layer_launch("k-enc2")).launch
    inputs = launch.view("input").values.copy()
    inputs[8, 8] = 0  # the norm has no epsilon
    launch = launch.replace({"input": inputs})
    validation = rrlab.validate(launch, rrlab.reference(launch))
    assert validation.comparison.identical
    assert (1, 1, 0) in validation.worst_blocks()
    assert [line.split()[:2] for line in validation.lines()] == [["FAIL", "K_REPLAY"]]
    assert "NaN or infinite in the model" in validation.lines()[0]


@pytest.mark.parametrize(("at", "value", "passes"), [(32, 1, True), (32, 2, False), (33, 1, False), (192, 1, False)])
def test_the_tube_may_raise_its_outgoing_flags_and_nothing_else(at, value, passes):
    launch = layer_launch("m-enc3_tube")
    args = launch.args[:80] + struct.pack("<Q", launch.allocations[1].base)  # the margin before the first tensor
    launch = replace(launch, args=args, pointers={**launch.pointers, 80: Pointer(1, 0)})
    assert rrlab.validate(launch, with_byte(rrlab.reference(launch), 1, at, value)).passed == passes


def test_a_failure_names_the_variant_that_would_pass():
    launch = layer_launch("k-enc2")
    port = rrlab.reference(launch, "legacy")
    assert ['variant="legacy"' in note for note in rrlab.validate(launch, port).notes] == [True]
    assert rrlab.validate(launch, port, variant="legacy").comparison.identical


def test_the_summary_is_strict_json_and_text_stays_text(model):
    port = edited(model, "output", (0, 0, 0), lambda bits: np.iinfo(bits.dtype).max).replace(origin="<b>port")
    validation = rrlab.validate(model.launch, port)
    summary = json.loads(json.dumps(validation.summary(), allow_nan=False))
    assert summary["blocks"] == {"total": 24, "checked": 24, "failed": 1, "differing": 1, "worst": [[0, 0, 0]]}
    assert "&lt;b&gt;port" in validation._repr_html_()
    with pytest.raises(rrlab.Error, match="passed"):
        bool(validation)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"layer": "enc3"}, "kernel is dltss_pwin_enc2_layer"),
        ({"layer": "m-enc2"}, "rrlite_enc2_4x4"),
        ({"variant": "noclamp"}, "no variant 'noclamp'"),
        ({"blocks": [(3, 0)]}, "outside the grid"),
        ({"blocks": []}, "empty"),
        ({"blocks": [(0, 0)], "sample": 3}, "not both"),
        ({"sample": 0}, "sample must be a positive"),
        ({"worst": 2}, "no PTX"),
        ({"real_capture": "no"}, "True or False"),
        ({"architecture": "gfx 12"}, "one word"),
    ],
)
def test_bad_keywords_are_refused(keywords, cause):
    launch = layer_launch("k-enc2")
    with pytest.raises(rrlab.Error, match=cause):
        rrlab.validate(launch, rrlab.Result.from_arrays(launch), **keywords)


def test_a_result_that_cannot_stand_for_the_port_is_refused():
    launch = layer_launch("k-enc2")
    ports = {
        "another launch": rrlab.Result.from_arrays(layer_launch("k-enc2", shift=(2, 2))),
        "only some blocks": rrlab.reference(launch, blocks=[(0, 0)]),
        "lacks alloc 1": rrlab.Result(launch, {0: launch.allocations[0].read()}, origin="recording"),
    }
    for cause, port in ports.items():
        with pytest.raises(rrlab.Error, match=cause):
            rrlab.validate(launch, port)


def test_a_damaged_file_outside_the_outputs_is_no_pass(tmp_path):
    launch = layer_launch("m-enc1")
    capture = launch.save(tmp_path / "capture", rrlab.reference(launch))
    (weights := min(capture.glob("replay/*/gpu-output/*"))).write_bytes(b"short")
    launch = rrlab.open_capture(capture).launch()
    validation = rrlab.validate(launch, launch.recorded)
    assert (validation.status, validation.passed, validation.at_fault) == ("could not judge", False, ())
    assert validation.verdict.startswith(f"could not judge: {weights}")
    assert validation.lines()[-1].startswith("FAIL M_REPLAY could not judge")


def test_a_validation_outlives_the_next_run_of_the_port(tmp_path):
    launch = layer_launch("m-enc1")
    validation = rrlab.validate(launch, rrlab.reference(launch).save(tmp_path / "port"))
    rrlab.Result.from_arrays(launch).save(tmp_path / "port")
    assert validation.passed
    assert not rrlab.validate(launch, tmp_path / "port").passed
