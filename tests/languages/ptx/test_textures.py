"""Handles, samplers, write tracking and refusals of textures and surfaces."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import rrlab
from rrlab.cli import main
from rrlab.model.images import ARRAY_FORMATS
from tests.support.image_kernels import image_launch, kernel_text, operands_of, results
from tests.support.recordings import capture_path

SAMPLE = "tex.2d.v4.f32.f32 {a,b,c,d}, [h, {x,y}]"
FETCH = "tex.2d.v4.f32.s32 {a,b,c,d}, [h, {x,y}]"
STORE = "sust.p.2d.v4.b32.trap [h, {x,y}], {a,b,c,d}"
RAMP = np.arange(12, dtype=np.float32).reshape(3, 4)
LINEAR = "linear,clamp,unnormalized"
ORIGIN = operands_of(x=[0])


def _red(statement, image, operands, **options):
    return results(rrlab.replay(image_launch(statement, image, operands), **options)).view(np.float32)[:, 0]


def _with_second_image(statement, first, second, operands):
    """The statement has the second handle as `g`."""
    text = kernel_text(f".reg .b64 g; ld.param.u64 g, [other]; {statement}")
    text = text.replace(".u64 out)", ".u64 out, .param .u64 other)")
    return rrlab.Launch.from_arrays(text, "k", [first, operands, np.zeros((32, 4), np.uint32), second], 1, 32)


def _retyped(launch, **changes):
    image = launch.images[0]
    return replace(launch, images={0: replace(image, texels=replace(image.texels, **changes))})


@pytest.mark.parametrize("numerics", ["ideal", "zluda"])
def test_exact_filtering_reproduces_a_plane(numerics):
    x, y = np.random.default_rng(0).uniform(0.5, 2.5, (2, 64)).astype(np.float32)
    plane = (x - 0.5).astype(np.float64) + 4 * (y - 0.5)
    sampled = _red(SAMPLE, rrlab.Texture(RAMP, LINEAR), operands_of(x=x, y=y), numerics=numerics)
    np.testing.assert_array_equal(sampled, plane.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "name", "value", "ideal", "sm_90", "zluda"),
    [
        (np.uint8, "unorm8", 0.5, 128, 127, 128),
        (np.int8, "snorm8", -0.5, -64, -63, -64),
        (np.uint8, "unorm8", np.nan, 0, 0, 0),
        (np.float16, None, 1 + 0.75 / 1024, 1 + 1 / 1024, 1, 1),
        (np.float16, None, 1e6, np.inf, 65504, 65504),
    ],
)
def test_each_profile_rounds_a_store_its_way(dtype, name, value, ideal, sm_90, zluda):
    launch = image_launch(STORE, rrlab.Surface(np.ones(1, dtype), format=name), operands_of(a=[value]))
    stored = [rrlab.replay(launch, numerics=each).surfaces[0].item() for each in ("ideal", "sm_90", "zluda")]
    assert stored == [ideal, sm_90, zluda]


def test_lanes_may_have_different_handles_or_none():
    choose = "setp.eq.u32 p, u, 1; selp.b64 h, g, h, p; setp.eq.u32 p, u, 2; selp.b64 h, 0, h, p"
    textures = rrlab.Texture(RAMP), rrlab.Texture(np.full((2, 2), -7, np.float16))
    launch = _with_second_image(f"{choose}; {FETCH}", *textures, operands_of(x=1, y=1, u=np.arange(32) % 3, a=9))
    assert results(rrlab.replay(launch)).view(np.float32)[:, 0].tolist() == ([5, -7, 0] * 11)[:32]


def test_a_texture_sees_what_a_surface_over_its_array_stored():
    statement = f"sust.b.2d.b32.trap [g, {{u,y}}], {{a}}; {FETCH}"
    texels = np.zeros((1, 33), np.float32)
    operands = operands_of(x=np.arange(32)[::-1], u=4 * np.arange(32), a=np.arange(32.0))
    run = rrlab.replay(_with_second_image(statement, rrlab.Texture(texels), rrlab.Surface(texels), operands))
    np.testing.assert_array_equal(results(run).view(np.float32)[:, 0], np.arange(32)[::-1])
    assert not texels.any()


def test_writes_belong_to_their_blocks_and_a_saved_launch_replays(tmp_path):
    y, x = np.divmod(np.arange(64), 7)
    launch = image_launch(STORE, rrlab.Surface(np.zeros((11, 7), np.float16)), operands_of(x=x, y=y, a=1.0))
    run = rrlab.replay(launch)
    assert run.writes.of_surface(0).owners(2 * np.arange(77)).tolist() == [0] * 32 + [1] * 32 + [-1] * 13
    again = rrlab.open_capture(launch.save(tmp_path / "saved", run)).launch()
    assert rrlab.compare(again.recorded, rrlab.replay(again, blocks=[(1, 0)])).identical


def test_a_saved_texture_keeps_its_format_and_sampler(tmp_path):
    texture = rrlab.Texture(np.ones((2, 2), np.int8), "point border normalized border=-1/0/0/0", format="snorm8")
    again = rrlab.open_capture(image_launch(SAMPLE, texture, operands_of(x=[0.5, 2.0])).save(tmp_path / "s")).launch()
    assert results(rrlab.replay(again)).view(np.float32)[:2, 0].tolist() == [np.float32(1 / 127), -1]


def test_the_hooks_stand_in_formats_are_read_as_the_requested_ones():
    signed = image_launch(FETCH, rrlab.Texture(np.full((1, 1, 4), -127, np.int8)), ORIGIN)
    assert results(rrlab.replay(_retyped(signed, requested_format=ARRAY_FORMATS[200]))).view(np.float32)[0, 0] == -1
    floats = image_launch(FETCH, rrlab.Texture(np.full((1, 1, 4), 0.3, np.float32)), ORIGIN)
    run = rrlab.replay(_retyped(floats, requested_format=ARRAY_FORMATS[80]))
    assert results(run).view(np.float32)[0, 3] == np.float32(0.3)


@pytest.mark.parametrize("address", ["wrap", "clamp", "mirror", "border"])
@pytest.mark.parametrize("numerics", ["ideal", "sm_90"])
def test_wild_coordinates_stay_inside_the_image(address, numerics):
    x, y = np.random.default_rng(0).integers(0, 1 << 32, (2, 4096))
    texture = rrlab.Texture(np.full((3, 5), 2, np.float32), f"linear {address} normalized border=2/2/2/2")
    assert set(_red(SAMPLE, texture, operands_of(x=x, y=y), numerics=numerics)) == {2}


def test_an_unknown_sampler_must_be_given_where_it_matters():
    texture, middle = rrlab.Texture(RAMP), operands_of(x=[1.0], y=[0.5])
    assert _red(FETCH, texture, operands_of(x=[3]))[0] == 3
    with pytest.raises(rrlab.Error, match=r"(?s)texture at argument offset 0.*samplers=\{0: .*--sampler 0="):
        _red(SAMPLE, texture, middle)
    assert _red(SAMPLE, texture, middle, samplers={0: LINEAR})[0] == 0.5
    assert _red(SAMPLE, rrlab.Texture(RAMP, LINEAR), middle, samplers={0: "point"})[0] == 1


def test_samplers_can_stand_in_for_a_lost_log(tmp_path):
    root = shutil.copytree(capture_path("temporal_filter"), tmp_path / "c", ignore=shutil.ignore_patterns("run"))
    samplers = {"unknown": "point,clamp,normalized", 48: "linear,clamp,normalized", 56: "linear,clamp,normalized"}
    launch = rrlab.open_capture(root, samplers=samplers).launch(frame=3)
    run = rrlab.replay(launch)
    assert rrlab.compare(launch.recorded, run).identical
    assert "The start state of surface 64 is the dump of launch 1, the latest with this handle." in run.notes
    options = [f"--sampler={key}={words}" for key, words in samplers.items()]
    assert CliRunner().invoke(main, ["replay", str(root), *options]).exit_code == 0
    assert "sampler is unknown" in CliRunner().invoke(main, ["replay", str(root)]).output


def test_an_unrecorded_border_colour_is_stated():
    launch = image_launch(SAMPLE, rrlab.Texture(RAMP, "point,border,normalized"), ORIGIN)
    assert any("border colour of texture 0" in note for note in rrlab.replay(launch).notes)


@pytest.mark.parametrize(
    ("samplers", "message"),
    [
        ("linear", "takes a dict"),
        ({8: LINEAR}, "offset 8, where no texture is"),
        ({0: "linear"}, "must also say wrap"),
        ({0: "linaer"}, "Did you mean"),
        ({0: "point,linear"}, "contradicts"),
        ({0: "border=1"}, "not a border colour"),
    ],
)
def test_a_bad_sampler_is_refused(samplers, message):
    with pytest.raises(rrlab.Error, match=message):
        _red(SAMPLE, rrlab.Texture(RAMP), ORIGIN, samplers=samplers)


@pytest.mark.parametrize(
    ("statement", "image", "message"),
    [
        (
            "tex.3d.v4.f32.f32 {a,b,c,d}, [h, {x,y,u,v}]",
            rrlab.Texture(RAMP, LINEAR),
            "needs a 3D image, and .* is a 1D or 2D",
        ),
        (SAMPLE, rrlab.Texture(RAMP[None], LINEAR, geometry="3d"), "needs a 1D or 2D image, and .* is a 3D"),
        ("tex.cube.v4.f32.f32 {a,b,c,d}, [h, {x,y,u,v}]", rrlab.Texture(RAMP), r"modifier \.cube"),
        (FETCH, rrlab.Texture(RAMP, geometry="a2d"), r"shape \(D, H, W\) or \(D, H, W, C\)"),
        (STORE, rrlab.Surface(RAMP, geometry="linear"), "can be 2d, 3d, a1d, a2d, but not 'linear'"),
        (
            "mov.b32 u, 1; suld.b.3d.b32.trap {a}, [h, {x,y,u,u}]",
            rrlab.Surface(RAMP[None], geometry="3d"),
            "x = 0, y = 0, z = 1, which is outside",
        ),
        (f"add.u64 h, h, 76; {FETCH}", rrlab.Texture(RAMP), "unknown texture handle 0x4d"),
        (FETCH, rrlab.Surface(RAMP), "needs a texture"),
        (FETCH, rrlab.Texture(np.zeros(4, np.uint8)), "sampler is unknown"),
        (SAMPLE, rrlab.Texture(np.zeros(4, np.uint8), f"{LINEAR},integer"), "cannot filter"),
        (f"mov.b32 x, 4; {STORE}", rrlab.Surface(RAMP), "x = 4, y = 0, which is outside"),
        (FETCH, rrlab.Texture(np.zeros((2, 2, 3), np.float32)), "1, 2 or 4"),
        (FETCH, rrlab.Texture(RAMP, format="unorm8"), "can be f32"),
    ],
)
def test_what_cannot_run_is_refused_by_name(statement, image, message):
    with pytest.raises(rrlab.Error, match=message):
        _red(statement, image, ORIGIN)


def test_srgb_slices_and_untyped_memory_are_refused():
    launch = image_launch(SAMPLE, rrlab.Texture(np.zeros((2, 4), np.uint8), LINEAR), ORIGIN)
    with pytest.raises(rrlab.Error, match="sRGB"):
        rrlab.replay(launch, samplers={0: replace(launch.images[0].sampler, srgb=True)})
    with pytest.raises(rrlab.Error, match="whether it is 3D or layered"):
        rrlab.replay(_retyped(launch, height=1, depth=2))
    with pytest.raises(rrlab.Error, match="linear memory"):
        rrlab.replay(_retyped(launch, is_untyped=True))


def test_a_saved_volume_keeps_its_geometry_and_its_third_address_mode(tmp_path):
    cells = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    volume = rrlab.Texture(cells, "point,clamp/clamp/wrap,normalized", geometry="3d")
    operands = operands_of(x=1.25, y=1.25, u=[1.25, 1.75])
    image_launch("tex.3d.v4.f32.f32 {a,b,c,d}, [h, {x,y,u,u}]", volume, operands).save(tmp_path / "capture")
    run = rrlab.replay(rrlab.open_capture(tmp_path / "capture").launches[0])
    assert results(run)[:2, 0].view(np.float32).tolist() == [cells[0, 1, 1], cells[1, 1, 1]]


@pytest.mark.parametrize(("depth", "has_note"), [(2049, False), (2500, True), (3000, False)])
def test_a_depth_between_those_measured_gets_a_note(depth, has_note):
    volume = rrlab.Texture(np.zeros((depth, 1, 1), np.float32), "linear,clamp,normalized", geometry="3d")
    run = rrlab.replay(image_launch("tex.3d.v4.f32.f32 {a,b,c,d}, [h, {x,y,u,u}]", volume, ORIGIN), numerics="sm_90")
    assert any("is not measured" in note for note in run.notes) == has_note


def test_a_trapping_store_can_be_tolerated():
    launch = image_launch(STORE, rrlab.Surface(RAMP), operands_of(x=[3, 4], a=-1.0))
    run = rrlab.replay(launch, out_of_range="zero")
    assert run.surfaces[0].ravel().tolist() == [0, 1, 2, -1, *range(4, 12)]
    assert any("x = 4, y = 0" in note for note in run.notes)


def test_a_wrong_sampler_shows_in_the_comparison():
    launch = rrlab.open_capture(capture_path("temporal_filter")).launch(frame=2)
    assert not rrlab.compare(launch.recorded, rrlab.replay(launch, samplers={56: "point"})).identical
