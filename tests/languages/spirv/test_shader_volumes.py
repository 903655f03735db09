"""3D, layered, cube and buffer images, against lavapipe."""

from types import SimpleNamespace

import numpy as np
import pytest

import rrlab
from rrlab.model.images import sampler_from
from tests.support.effects import broken_declarations
from tests.support.shaders import compiled, glsl, needs_compilers, run_on_device
from tests.support.vulkan import needs_vulkan

pytestmark = [needs_compilers, needs_vulkan]

# By Vulkan's view type: GLSL's suffix, rrlab's geometry, (D, H, W), and the members of a place that it takes.
VIEWS = {
    "3D": ("3D", "3d", (2, 4, 8), "xyz"),
    "2D_ARRAY": ("2DArray", "a2d", (3, 4, 8), "xyz"),
    "1D_ARRAY": ("1DArray", "a1d", (3, 1, 8), "xz"),
    "BUFFER": ("Buffer", "2d", (1, 1, 8), "x"),
    "CUBE": ("Cube", "a2d", (6, 4, 4), "xyz"),
    "CUBE_ARRAY": ("CubeArray", "a2d", (12, 4, 4), "xyz"),
}
OFFSETS = {"3D": "ivec3(-2, 1, 1)", "2D_ARRAY": "ivec2(-2, 1)", "1D_ARRAY": "3"}
GROUPS, WIDTH = 8, 60  # 10 by 6 by 8 places, which cover an image and a rim around it
PLACE = "ivec3 at = ivec3(i % 10, i / 10 % 6, i / 60) - 1;"


def image_of(view, dtype, channels, words=None):
    """Of small integers, which every filter blends exactly."""
    texels = np.random.default_rng(0).integers(0, 99, (*VIEWS[view][2], channels)).astype(dtype)
    return SimpleNamespace(view=view, texels=texels, sampler=words and sampler_from(words))


def both(folder, image, declaration, reads, main=""):
    """The port, after checking that it reads and leaves what lavapipe does."""
    declarations = f"{declaration}; layout(binding = 1) buffer O {{ vec4 o[][{GROUPS * WIDTH}]; }};"
    body = PLACE + "".join(f"o[{row}][i] = vec4({read});" for row, read in enumerate(reads)) + main
    (folder / "port.spv").write_bytes(module := compiled(glsl(declarations, body, width=WIDTH)))
    out = np.zeros((len(reads), GROUPS * WIDTH, 4), np.float32)
    texels, expected = run_on_device(module, [image.texels, out], GROUPS, images={0: image})

    geometry = VIEWS[image.view][1]
    array = image.texels.squeeze(1) if geometry in ("a1d", "2d") else image.texels
    bound = rrlab.Surface(array, geometry=geometry)
    if image.sampler:
        bound = rrlab.Texture(array, image.sampler, geometry=geometry)
    launch = rrlab.Launch.from_arrays(None, "original", [bound], GROUPS, WIDTH)
    port = rrlab.open_port(launch, folder / "port.spv", bindings={0: 0, 1: out})
    run = rrlab.replay(port, numerics="ideal", progress=False)
    for read, got, wanted in zip(reads, run.view("binding 1").values, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, read)
    assert run.surfaces.get(0, image.texels).tobytes() == texels.tobytes()
    return port


@pytest.mark.parametrize(
    "address", ["wrap/mirror/border", "mirror/border/clamp", "border/clamp/wrap", "clamp/wrap/mirror"]
)
@pytest.mark.parametrize("blending", ["point", "linear"])
@pytest.mark.parametrize("view", OFFSETS)
def test_samples(tmp_path, view, blending, address):
    suffix, _, _, members = VIEWS[view]
    z = "(at.z - 1.625) / 2" if view == "3D" else "at.z * 0.75 - 0.25"  # which has layers half-way
    place = f"vec3((at.xy * 1.5 - vec2(0.625, 0.875)) / vec2(8, 4), {z}).{members}"
    reads = [f"textureLod(t, {place}, 0)", f"textureLodOffset(t, {place}, 0, {OFFSETS[view]})"]
    if view == "2D_ARRAY":
        reads += [
            f"textureGather(t, {place}, 2)",
            f"textureGatherOffset(t, {place}, ivec2(1, -2))",
            f"textureGatherOffsets(t, {place}, ivec2[](ivec2(0, 0), ivec2(1, 0), ivec2(-1, 2), ivec2(3, 1)), 1)",
        ]
    image = image_of(view, "f4", 4, f"{blending},{address},normalized")
    both(tmp_path, image, f"layout(binding = 0) uniform sampler{suffix} t", reads)


@pytest.mark.parametrize("view", [*OFFSETS, "BUFFER"])
def test_fetches_and_sizes(tmp_path, view):
    suffix, _, _, members = VIEWS[view]
    level = "" if view == "BUFFER" else ", 0"
    reads = [f"texelFetch(t, at.{members}{level})", f"textureSize(t{level}){', 0' * (4 - len(members))}"]
    if view in OFFSETS:
        reads.append(f"texelFetchOffset(t, at.{members}, 0, {OFFSETS[view]})")
    image = image_of(view, "f2", 4, "point,clamp,normalized")
    port = both(tmp_path, image, f"layout(binding = 0) uniform sampler{suffix} t", reads)
    assert broken_declarations(port) == []


@pytest.mark.parametrize("view", VIEWS)
def test_loads_stores_and_sizes(tmp_path, view):
    suffix, _, _, members = VIEWS[view]
    is_own = " && ".join(["true", *(f"at.{axis} == 0" for axis in "xyz" if axis not in members)])
    sides = 2 if view == "CUBE" else len(members)
    reads = [f"{is_own} ? imageLoad(t, at.{members}) : vec4(0)", f"imageSize(t){', 0' * (4 - sides)}"]
    main = f"if ({is_own}) imageStore(t, at.{members}, vec4(at, i));"
    port = both(tmp_path, image_of(view, "f2", 4), f"layout(binding = 0, rgba16f) uniform image{suffix} t", reads, main)
    assert broken_declarations(port) == []


@pytest.mark.parametrize("view", VIEWS)
def test_atomics(tmp_path, view):
    suffix, _, (depth, height, width), members = VIEWS[view]
    main = f"imageAtomicAdd(t, ((at + 1) % ivec3({width}, {height}, {depth})).{members}, i);"
    both(tmp_path, image_of(view, "u4", 1), f"layout(binding = 0, r32ui) uniform uimage{suffix} t", ["0"], main)
