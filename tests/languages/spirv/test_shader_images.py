"""Images, against lavapipe through one manifest, and against NumPy for what a manifest cannot bind."""

import numpy as np
import pytest

import rrlab
from rrlab.capture.dispatch import read_manifest
from rrlab.runners.dispatching import run_dispatch
from tests.support.effects import broken_declarations
from tests.support.shaders import compiled, glsl, needs_compilers
from tests.support.vulkan import needs_vulkan

pytestmark = needs_compilers

# Invocations cover the images of 8 by 4 texels, and a rim around them.
PLACE = "ivec2 at = ivec2(i % 10, i / 10) - 1; vec2 uv = (vec2(at) + 0.25) / vec2(8, 4);"
READS = [
    "texelFetch(halves, at, 0)",
    "texelFetchOffset(bytes, at, 0, ivec2(1, -1))",
    "textureLod(halves, uv, 0)",
    "textureLodOffset(halves, uv, 2, ivec2(-2, 1))",
    "textureGrad(halves, uv, vec2(0), vec2(0))",
    "textureLod(bytes, uv, 0)",
    "textureLod(smooth_, uv, 0)",
    "textureGather(smooth_, uv)",
    "textureGather(smooth_, uv, 3)",
    "textureGatherOffset(halves, uv, ivec2(1, 2), 1)",
    "textureGatherOffsets(halves, uv, ivec2[](ivec2(0, 0), ivec2(1, 0), ivec2(-1, 2), ivec2(3, 1)), 2)",
    "vec4(textureSize(bytes, 0), imageSize(colour)) + textureQueryLevels(halves)",
    "imageLoad(colour, at)",
    "imageLoad(packed_, at)",
    "vec4(imageLoad(raw, at))",
]
EVERYTHING = glsl(
    """
    layout(binding = 1) uniform sampler2D halves;
    layout(binding = 2) uniform sampler2D bytes;
    layout(binding = 3) uniform sampler2D smooth_;
    layout(binding = 4, rgba16f) uniform image2D colour;
    layout(binding = 5, rgb10_a2) uniform image2D packed_;
    layout(binding = 6, r16ui) uniform uimage2D raw;
    layout(binding = 7) uniform writeonly image2D formatless;
    layout(binding = 8) buffer O { vec4 o[][60]; };
    """,
    PLACE
    + "".join(f"o[{row}][i] = {read};" for row, read in enumerate(READS))
    + """
    imageStore(colour, at, vec4(at, i, -0.5));
    imageStore(packed_, at, vec4(float(i) / 64 + 0.0001, 2, -1, float(i) / 50));
    imageStore(raw, at, uvec4(1000 * i));
    imageStore(formatless, at, vec4(float(i) / 61 - 0.3, 0.2, 9, 9));
    """,
    width=60,
)
LAYERS = rrlab.Surface(np.zeros((3, 2, 2), "f4"), geometry="a2d")
MANIFEST = f"""param halves
tex 0 halves 8 4 4 16 nearest
tex 8 bytes 8 4 2 8 nearest
tex 16 floats 8 4 1 32 linear
surf 24 8 4 4 16 halves colour
surf 32 8 4 4 10 words packed
surf 40 8 4 1 16 bytes raw
surf 48 8 4 2 9 - formatless
outbuf reads {len(READS) * 60 * 16}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    random.normal(size=(4, 8, 4)).astype(np.float16).tofile("halves")
    random.integers(0, 256, (4, 8, 2), np.uint8).tofile("bytes")
    random.integers(-99, 99, (4, 8)).astype(np.float32).tofile("floats")  # which every filter blends exactly
    random.integers(0, 1 << 32, (4, 8), np.uint32).tofile("words")
    (tmp_path / "manifest").write_text(MANIFEST)
    (tmp_path / "all.spv").write_bytes(compiled(EVERYTHING))
    return tmp_path


@needs_vulkan
def test_images_give_what_lavapipe_gives(folder):
    def outputs(device):
        run_dispatch(folder / "all.spv", read_manifest(folder / "manifest"), device=device)
        stored = {name: (folder / name).read_bytes() for name in ("colour", "packed", "raw", "formatless")}
        return np.fromfile("reads", np.float32).reshape(-1, 60, 4), stored

    (ours, stored), (theirs, expected) = outputs("rrlab"), outputs("llvmpipe")
    assert stored == expected
    for read, got, wanted in zip(READS, ours, theirs, strict=True):
        is_normalised = "bytes" in read or "packed_" in read  # lavapipe multiplies by a rounded reciprocal
        np.testing.assert_array_max_ulp(got, wanted, int(is_normalised))


def test_image_operations_keep_to_their_effects(folder):
    assert broken_declarations(rrlab.open_port("manifest", "all.spv")) == []


def opened(folder, declarations, main, bindings, arguments=()):
    (folder / "own.spv").write_bytes(compiled(glsl(declarations, main, width=4)))
    launch = rrlab.Launch.from_arrays(None, "original", list(arguments), 1, 1)
    return rrlab.open_port(launch, folder / "own.spv", bindings=bindings)


def test_samplers_of_their_own_arrays_of_images_and_atomics(tmp_path):
    declarations = """
        layout(binding = 0) uniform texture1D ramp;
        layout(binding = 1) uniform sampler wrapping;
        layout(binding = 2) uniform sampler blending;
        layout(binding = 3) uniform isampler2D several[2];
        layout(binding = 4, r32ui) uniform uimage2D counts;
        layout(binding = 5) buffer O { vec4 o[]; };
    """
    main = """
        o[i].x = textureLod(sampler1D(ramp, wrapping), 0.6 + 0.25 * i, 0).x;
        o[i].y = textureLod(sampler1D(ramp, blending), 0.25 * i, 0).x;
        o[i].zw = texelFetch(several[i & 1], ivec2(0), 0).xw;
        imageAtomicAdd(counts, ivec2(i & 1, 0), i);
    """
    bindings = {
        0: rrlab.Texture(np.float32([10, 20, 30, 40])),
        1: "point,wrap,normalized",
        2: "linear,clamp,normalized",
        3: [rrlab.Texture(np.int8([[-3]])), rrlab.Texture(np.int8([[7]]))],
        4: 0,
        5: np.zeros((4, 4), np.float32),
    }
    run = rrlab.replay(opened(tmp_path, declarations, main, bindings, [rrlab.Surface(np.uint32([[100, 200]]))]))
    assert run.view("binding 5").values.T.tolist() == [[30, 40, 10, 20], [10, 15, 25, 35], [-3, 7, -3, 7], [1] * 4]
    assert run.surfaces[0].ravel().tolist() == [102, 204]


@pytest.mark.parametrize(
    ("declaration", "bound", "message"),
    [
        ("layout(binding = 0, rgba8) uniform image2D", rrlab.Surface(np.zeros((2, 2), "f4")), "rgba8, but .* 1 x f32"),
        ("layout(binding = 0, r32f) uniform image2D", rrlab.Texture(np.zeros((2, 2), "f4")), "needs a surface"),
        ("layout(binding = 0, r32f) uniform image2D", np.zeros(4), "is an image, but"),
        ("layout(binding = 0, r32f) uniform image3D", rrlab.Surface(np.zeros((2, 2), "f4")), "needs a 3D image, but"),
        ("layout(binding = 0, r32f) uniform image2D", LAYERS, "but is bound to a layered 2D image"),
        ("layout(binding = 0, r32f) uniform imageCube", LAYERS, "six square layers"),
        ("layout(binding = 0, r32f) uniform imageBuffer", rrlab.Surface(np.zeros((2, 2), "f4")), "its image has two"),
        ("layout(binding = 0, r32f) uniform image2DMS", rrlab.Surface(np.zeros((2, 2), "f4")), "multisampled"),
    ],
)
def test_an_image_that_does_not_fit_is_refused(tmp_path, declaration, bound, message):
    port = opened(tmp_path, f"{declaration} image; shared int width;", "width = imageSize(image).x;", {0: bound})
    with pytest.raises(rrlab.Error, match=message):
        rrlab.replay(port)


def test_a_sampled_cube_is_refused(tmp_path):
    cube = rrlab.Texture(np.zeros((6, 2, 2), "f4"), "linear,clamp,normalized", geometry="a2d")
    declarations = "layout(binding = 0) uniform samplerCube sky; shared vec4 colour;"
    with pytest.raises(rrlab.Error, match="sampled cube"):
        rrlab.replay(opened(tmp_path, declarations, "colour = textureLod(sky, vec3(1), 0);", {0: cube}))
