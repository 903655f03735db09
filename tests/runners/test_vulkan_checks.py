"""What is refused before a driver sees it."""

import random
import re
import struct
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rrlab import Error
from rrlab.capture.dispatch import BoundBuffer, BoundSurface, BoundTexture, Dispatch, OutBuf
from rrlab.devices.vulkan.needs import Offer, can_require, check_needs, choose
from rrlab.devices.vulkan.spirv import read_shader
from rrlab.runners.dispatching import run_dispatch
from tests.support.vulkan import compile_shader, compute_shader, counting_shader, needs_vulkan, stored

pytestmark = needs_vulkan

BARE = Offer("Bare", "CPU", "", [1, 3], [8, 16], [], defaultdict(lambda: 1024), [])
OUT = "layout(binding = 3) buffer O { float o; };"


@pytest.fixture
def dispatch(tmp_path):
    """The parameters at binding 0, a texture at 1, a surface at 2 and a buffer at 3."""
    data = stored(tmp_path / "data", bytes(16))
    images = (
        (BoundTexture(0, data, 1, 1, 4, 32, "linear"),),
        (BoundSurface(8, 1, 1, 4, 16, None, tmp_path / "surface"),),
    )
    return Dispatch(data, (1, 1), *images, storage=(OutBuf(tmp_path / "out", 4),))


def demanding_shader():
    return compute_shader(
        f"{OUT} shared u8vec4 a[200]; shared struct {{ int64_t x; vec2 y; }} b[20]; shared uint unused[999];",
        "o = subgroupShuffle(float(a[i].x) + float(b[i].x + 1), 1);",
        width=24,
        extensions="EXT_shader_explicit_arithmetic_types KHR_shader_subgroup_shuffle",
    )


def test_all_that_a_device_lacks_is_named_at_once(dispatch):
    dispatch = replace(dispatch, grid=(1, 2000), buffers=(BoundBuffer(0, dispatch.param),))
    with pytest.raises(Error) as raised:
        check_needs(BARE, read_shader(demanding_shader()), dispatch, 32)
    assert str(raised.value) == (
        "Bare lacks what this dispatch needs: shaderInt64; shaderInt8; subgroup basic; subgroup shuffle; "
        "bufferDeviceAddress; filtered R32G32B32A32_SFLOAT; storage R16G16B16A16_SFLOAT; "
        "subgroups of 32 (it has 8, 16; see --subgroup); a maxComputeWorkGroupCount[1] of 2,000 (it has 1,024); "
        "a maxComputeSharedMemorySize of 1,120 (it has 1,024)."
    )


def test_the_subgroup_size_matters_only_to_a_shader_that_can_see_it(dispatch):
    dispatch = Dispatch(dispatch.param)
    plain = read_shader(counting_shader())
    shuffling, offer = replace(plain, capabilities=frozenset({65})), replace(BARE, features=["subgroup shuffle"])
    assert check_needs(offer, plain, dispatch, 32) == check_needs(offer, shuffling, dispatch, 8) == []
    assert "subgroups may be partial" in check_needs(offer, shuffling, dispatch, 16)[0]
    with pytest.raises(Error, match="it claims them, but runs 16 lanes"):
        check_needs(replace(offer, name="llvmpipe (1024 bits)", subgroup_sizes=[32]), shuffling, dispatch, 32)


def test_fp8_matrices_and_old_devices_are_refused_and_unknown_capabilities_noted(dispatch):
    dispatch, plain = Dispatch(dispatch.param), read_shader(counting_shader())
    with pytest.raises(Error, match="needs: shaderFloat8; shaderFloat8CooperativeMatrix; cooperativeMatrix"):
        check_needs(BARE, replace(plain, capabilities=frozenset({4212, 4213, 6022})), dispatch, 8)
    with pytest.raises(Error, match=r"has Vulkan 1\.2"):
        check_needs(replace(BARE, version=[1, 2]), plain, dispatch, 8)
    assert "capability 5055" in check_needs(BARE, replace(plain, capabilities=frozenset({5055})), dispatch, 8)[0]


def test_the_last_discrete_gpu_is_chosen_unless_one_is_named():
    kinds = {"soft": "CPU", "inner": "integrated GPU", "Card 1": "discrete GPU", "Card 2": "discrete GPU"}
    offers = [replace(BARE, name=name, kind=kind) for name, kind in kinds.items()]
    assert [choose(offers[:count], None).name for count in (1, 2, 4)] == ["soft", "inner", "Card 2"]
    assert choose(offers, "card 1").name == "Card 1"
    with pytest.raises(Error, match="There is: soft; inner; Card 1; Card 2"):
        choose(offers, "other")


def test_a_layered_driver_does_not_shadow_the_card():
    card = replace(BARE, name="Card", kind="discrete GPU")
    dozen = replace(card, name="Microsoft Direct3D12 (Card)", version=[1, 2])
    assert [choose([card, dozen], name) for name in (None, "card", "ard", "direct3d")] == [card, card, card, dozen]
    assert choose([card, replace(card, name="Card XT")], "Card") is card
    assert choose([dozen, BARE], None) is BARE


def test_a_workgroup_may_hold_only_so_many_subgroups(tmp_path):
    dispatch = Dispatch(stored(tmp_path / "data", bytes(4)))
    shader = replace(read_shader(counting_shader()), capabilities=frozenset({61}), block=(36, 2, 1))
    offer = replace(BARE, features=["subgroup basic"], limits=BARE.limits | {"maxComputeWorkgroupSubgroups": 8})
    check_needs(offer, shader, dispatch, 16)
    with pytest.raises(Error, match=r"maxComputeWorkgroupSubgroups of 9 \(it has 8\)"):
        check_needs(offer, shader, dispatch, 8)
    check_needs(offer, replace(shader, capabilities=frozenset()), dispatch, 8)
    assert [can_require(offer, shader, size) for size in (8, 16, 32)] == [False, True, False]


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        ("layout(binding = 7) buffer B { float x; };", "x", "binding 7 as a storage buffer, but nothing is there"),
        ("layout(binding = 0) uniform B { float x; };", "x", "as a uniform buffer, but a storage buffer is there"),
        ("layout(set = 1, binding = 0) buffer B { float x; };", "x", "descriptor set 1"),
        ("layout(push_constant) uniform B { float x; };", "x", "push constants"),
        ("layout(binding = 2) uniform sampler2D t;", "textureSize(t, 0).x", "as a sampler2D, but an image2D is there"),
        ("layout(binding = 1) uniform sampler2D t[2];", "textureSize(t[1], 0).x", "as an array of descriptors"),
        ("layout(binding = 1) uniform sampler3D t;", "textureSize(t, 0).x", "as another kind of image"),
        ("layout(binding = 1) uniform usampler2D t;", "textureSize(t, 0).x", "of integers, but the image is rgba32f"),
        ("layout(binding = 2, rgba8) uniform image2D s;", "imageSize(s).x", "as rgba8, but the image is rgba16f"),
    ],
)
def test_a_shader_must_fit_what_is_bound(dispatch, declaration, value, message):
    unused = "layout(binding = 9) uniform sampler3D unused;"
    with pytest.raises(Error, match=f"does not fit what is bound: [^;]*{message}[^;]*$"):
        run_dispatch(compute_shader(declaration + OUT + unused, f"o = {value};"), dispatch)


def test_the_workgroup_size_takes_the_defaults_of_specialisation_constants():
    glsl = "#version 460\nlayout(local_size_x = 64, local_size_y = 3, local_size_x_id = 0) in; void main() {}"
    assert read_shader(compile_shader(glsl)).block == (64, 3, 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda code: b"#version 460\n", "is not SPIR-V"),
        (lambda code: code.replace(b"main", b"side"), "no compute entry point called `main`"),
        (lambda code: code[:4] + struct.pack("<I", 0x10700) + code[8:], "is SPIR-V 1.7"),
        (lambda code: code[:20] + bytes(4) + code[24:], "is damaged at byte 20"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    with pytest.raises(Error, match=f"bad.spv .*{message}"):
        read_shader(stored(tmp_path / "bad.spv", spoil(counting_shader().read_bytes())))


def test_a_file_is_refused_wherever_it_is_cut(tmp_path):
    code = counting_shader().read_bytes()
    for length in range(4, len(code), 2):
        with pytest.raises(Error, match="is cut short"):
            read_shader(stored(tmp_path / "cut.spv", code[:length]))


def test_damage_raises_nothing_but_an_error(tmp_path):
    code, chance, refused = demanding_shader().read_bytes(), random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(code)
        for _ in range(4):
            damaged[chance.randrange(0, len(code), 2)] = chance.randrange(64)
        try:
            read_shader(stored(tmp_path / "damaged.spv", bytes(damaged)))
        except Error:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: {"param": Path("none")}, "The input none is missing"),
        (lambda file: {"grid": (0, 4)}, "nothing would run"),
        (lambda file: {"textures": (BoundTexture(0, file, 0, 1, 4, 16),)}, "is 0 by 1"),
        (lambda file: {"textures": (BoundTexture(0, file, 1, 1, 3, 16),)}, "no image format with 3 channels"),
        (lambda file: {"buffers": (BoundBuffer(12, file),)}, "outside the parameter block"),
        (lambda file: {"buffers": (BoundBuffer(0, file), BoundBuffer(4, file))}, "over that of `buf 0`"),
        (lambda file: {"buffers": (BoundBuffer(0, file, 17),)}, "past its end"),
        (lambda file: {"storage": (OutBuf(file.parent / "surface", 4),)}, "Two outputs go to"),
        (lambda file: {"storage": (OutBuf(file.parent, 4),)}, "exists and is not a file"),
        (lambda file: {"storage": (OutBuf(counting_shader(), 4),)}, "is the shader"),
    ],
)
def test_a_dispatch_that_cannot_be_right_is_refused(dispatch, change, message):
    with pytest.raises(Error, match=re.escape(message)):
        run_dispatch(counting_shader(), replace(dispatch, **change(dispatch.param)))


@pytest.mark.parametrize(
    "options",
    [{"repeats": 0}, {"subgroup": 24}, {"timeout": float("nan")}, {"device": 0}, {"device": "a", "kvk": Path("b")}],
)
def test_a_bad_option_is_named(dispatch, options):
    with pytest.raises(Error, match=next(iter(options))):
        run_dispatch(counting_shader(), dispatch, **options)


def test_fp8_is_switched_on_where_a_driver_offers_it(monkeypatch):
    """The driver is a stand-in. The structure's type and layout are those of vulkan_core.h 1.4.341."""
    import vulkan

    from rrlab.devices.vulkan.device import Features

    def fp8_flags(head):
        link = vulkan.ffi.cast("VkBaseOutStructure *", head)
        while link and link.sType != 1000567000:
            link = link.pNext
        return vulkan.ffi.cast("uint32_t *", vulkan.ffi.cast("char *", link) + 16) if link else None

    def report_features(_, head):
        if flags := fp8_flags(head):
            flags[0], flags[1] = 1, 0

    monkeypatch.setattr(vulkan, "lib", SimpleNamespace(vkGetPhysicalDeviceFeatures2=report_features))
    features = Features(None, {"VK_EXT_shader_float8", "VK_KHR_cooperative_matrix", "VK_KHR_swapchain"})
    assert features.extensions == ["VK_KHR_cooperative_matrix", "VK_EXT_shader_float8"]
    assert (features.present(), fp8_flags(features.head)[0]) == (["shaderFloat8"], 1)
    assert fp8_flags(Features(None, set()).head) is None
