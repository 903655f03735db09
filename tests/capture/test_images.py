"""Formats, samplers, aliases and start states of textures and surfaces."""

import numpy as np
import pytest

from rrlab.api.opening import open_capture
from rrlab.errors import CaptureError
from rrlab.numerics.sampler import Sampler
from tests.support.captures import Array, Call, Surface, Texture, texture_created, write_bridge, write_hook


def pixel(value, before=0):
    return Array(1, 1, 1, 1, bytes([before]), bytes([value]))


def sampling(*log):
    return Call("k", {0: Texture(5, pixel(1))}, log_before=log)


def filters(root):
    return [(sampler := launch.images[0].sampler) and sampler.filter for launch in open_capture(root).launches]


@pytest.mark.parametrize(
    ("code", "channels", "dtype", "elements"),
    [
        (1, 4, "u1", 4),
        (2, 2, "u2", 2),
        (3, 1, "u4", 1),
        (8, 2, "i1", 2),
        (9, 1, "i2", 1),
        (10, 4, "i4", 4),
        (16, 2, "f2", 2),
        (32, 4, "f4", 4),
        (80, 4, "u4", 1),
        (192, 1, "u1", 1),
        (194, 4, "u1", 4),
        (196, 2, "u2", 2),
        (200, 4, "i1", 4),
        (203, 4, "i2", 4),
    ],
)
def test_array_formats(tmp_path, code, channels, dtype, elements):
    texels = np.arange(6 * elements, dtype=dtype).reshape(2, 3, elements)
    write_bridge(tmp_path, [Call("k", {0: Texture(5, Array(3, 2, channels, code, texels))})])
    image = open_capture(tmp_path).launch().images[0]
    np.testing.assert_array_equal(image.read(), texels, strict=True)
    assert (image.handle, image.shape, image.format.code) == (5, texels.shape, code)


@pytest.mark.parametrize("write", [write_bridge, lambda *args: write_hook(*args, images=True)])
def test_an_unknown_format_is_refused_by_name_when_read(tmp_path, write):
    launch = open_capture(write(tmp_path, [Call("k", {0: Texture(5, Array(1, 1, 4, 145, bytes(8)))})])).launch()
    with pytest.raises(CaptureError, match="format 145 is not implemented"):
        launch.images[0].read()


def test_image_hook_shows_aliases_original_formats_and_lost_images(tmp_path):
    array = Array(1, 1, 4, 32, np.ones(4, "f4"), np.full(4, 0.5, "f4"), original=80)
    args = {0: Texture(0x1000, array), 8: Surface(0x2000, array), 16: Texture(0x3000, pixel(1)), 24: b"\7" + bytes(7)}
    folder = write_hook(tmp_path, [Call("k", args)], images=True) / "replay-000001-k"
    (folder / "image-1.bin").unlink()
    with (folder / "manifest.txt").open("a") as manifest:
        manifest.write("image-unknown 24 0x7 zero-extent image\n")
    launch = open_capture(tmp_path).launch()
    texture, surface, lost, unresolved = launch.images.values()
    assert texture.id == surface.id != lost.id
    assert (surface.handle, surface.format.code, surface.texels.requested_format.code) == (0x2000, 32, 80)
    assert (launch.view(0).sum(), launch.recorded.view(0).sum()) == (4, 2)
    assert "image-1.bin is missing" in lost.problem
    assert "zero-extent image" in unresolved.problem


def test_bridge_aliases(tmp_path):
    log = [texture_created(1, array=0xA0), texture_created(2, array=0xA0), texture_created(3, array=0xB0)]
    args = {0: Texture(1, pixel(1)), 8: Texture(2, pixel(1)), 16: Texture(3, pixel(2)), 24: Surface(4, pixel(2))}
    launch = open_capture(write_bridge(tmp_path, [Call("k", args, log_before=log)])).launch()
    assert [image.id for image in launch.images.values()] == [0, 0, 1, 2]
    assert "offset 16 may be the surface at 24" in launch.notes[0]


def test_sampler_fields(tmp_path):
    line = texture_created(5, address="2,3").replace("flags=0x2", "flags=0x11")
    image = open_capture(write_bridge(tmp_path, [sampling(line)])).launch().images[0]
    assert image.sampler == Sampler(("mirror", "border"), "point", False, read_as_integer=True, srgb=True)


def test_the_latest_live_and_successful_sampler_counts(tmp_path):
    destroyed = "cuTexObjectDestroy object=0x5 result=0"
    calls = [
        sampling(texture_created(0x55)),
        sampling(texture_created(5)),
        sampling(texture_created(5, filtering=1, result=1), "cuTexObjectDestroy object=0x5 result=400"),
        sampling(destroyed, texture_created(5, filtering=1)),
        sampling(destroyed),
        sampling(texture_created(5, address="4294967295,4294967295")),
    ]
    assert filters(write_bridge(tmp_path, calls)) == [None, "point", "point", "linear", None, None]


@pytest.mark.parametrize(("second_run", "expected"), [([texture_created(5, filtering=1)], "linear"), ([], None)])
def test_an_appended_log_counts_by_its_last_run(tmp_path, second_run, expected):
    first = (write_bridge(tmp_path / "first", [sampling(texture_created(5))]) / "run/run.log").read_bytes()
    log = write_bridge(tmp_path / "second", [sampling(*second_run)]) / "run/run.log"
    log.write_bytes(first + log.read_bytes())
    assert filters(tmp_path / "second") == [expected]
    assert "2 runs" in open_capture(tmp_path / "second").launch().notes[0]


def test_the_first_log_with_bridge_lines_is_used(tmp_path):
    log = write_bridge(tmp_path, [sampling(texture_created(5))]) / "run/run.log"
    (tmp_path / "cuda.log").write_bytes(b"\xff\xc0 noise\n" + log.read_bytes().replace(b"[d4r nvcuda] ", b""))
    log.write_text("the game's own output\n")
    assert filters(tmp_path) == ["point"]


def test_without_a_dump_the_log_gives_a_texture_its_shape(tmp_path):
    created = "cuArrayCreate(v2) descriptor=000000000021F4A0 width=24 height=16 format=16 channels=4 result=0 array="
    write_bridge(tmp_path, [sampling(created + "000000000055D0C0", texture_created(5))], dump=False)
    image = open_capture(tmp_path).launch().images[0]
    assert image.shape == (16, 24, 4)
    with pytest.raises(CaptureError, match="not in the dump"):
        image.read()


def test_a_linear_texture_is_not_taken_for_an_image(tmp_path):
    registered = "d4rRegisterLinearTexture object=0x5 24x16 format=16 channels=4 stand-in array=0x55d2c0"
    (path,) = (write_bridge(tmp_path, [sampling(texture_created(5, kind=3), registered)]) / "dump").iterdir()
    path.rename(path.with_name("launch-001-k-arg000-buffer-base0x55d0c0+0x0-fmt-1.bin"))
    image = open_capture(tmp_path).launch().images[0]
    assert image.shape == (16, 24, 4)
    assert "linear memory" in image.problem


def test_a_surface_starts_from_the_latest_dump_of_its_handle(tmp_path):
    calls = [Call("k", {0: Surface(handle, pixel(10 * frame))}) for frame, handle in enumerate([6, 7, 6, 7, 6, 7], 1)]
    calls[4].log_before = ["cuSurfObjectDestroy object=0x6 result=0"]
    calls[5] = Call("k", {0: Surface(7, Array(2, 1, 1, 1, b"ab"))})
    surfaces = [launch.images[0] for launch in open_capture(write_bridge(tmp_path, calls)).launches]
    assert [surface.private_copy()[0, 0, 0] for surface in surfaces] == [0, 0, 10, 20, 0, 0]
    assert "zeros" in surfaces[0].origin
    assert "launch 1" in surfaces[2].origin
    assert open_capture(tmp_path / "replay/replay-000004-k").launch().images[0].read().item() == 20
