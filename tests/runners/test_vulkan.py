"""The built-in runner does what each line of a manifest says, on whichever device is there."""

import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from rrlab.capture.dispatch import BoundBuffer, BoundSurface, BoundTexture, Dispatch, InOut, Lut, OutBuf
from rrlab.runners.dispatching import run_dispatch
from tests.support.vulkan import compute_shader, counting_shader, default_device, needs_vulkan, stored

pytestmark = needs_vulkan

WIDTH, HEIGHT = 7, 3  # odd, so that rows which were padded would show
FORMATS = {
    f"{components}{suffix}": (len(components), bits)
    for components in ("r", "rg", "rgba")
    for suffix, bits in {"8": 8, "8_snorm": 9, "16f": 16, "32f": 32}.items()
} | {"rgb10_a2": (4, 10)}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / 'my "best" port é'.replace('"', "'" if os.name == "nt" else '"')).mkdir()
    return path


@pytest.fixture
def param(folder):
    return stored(folder / "the parameters", struct.pack("<I", 1000))


def words(path):
    return np.fromfile(path, "<u4").tolist()


def random_texels(channels, bits, seed):
    """Stored texels, and the values that the Vulkan specification gives them."""
    random, shape = np.random.default_rng(seed), (HEIGHT, WIDTH, channels)
    if bits == 10:
        fields = random.integers(0, [1024, 1024, 1024, 4], shape)
        return (fields << [0, 10, 20, 30]).sum(axis=2).astype("<u4"), fields / [1023, 1023, 1023, 3]
    if bits == 8:
        codes = random.integers(0, 256, shape, np.uint8)
        return codes, codes / 255
    if bits == 9:
        codes = random.integers(-127, 128, shape, np.int8)
        return codes, codes / 127
    values = random.normal(size=shape).astype(f"<f{bits // 8}")
    return values, values


def test_every_format_is_sampled_and_stored(folder, param):
    count = len(FORMATS)
    declarations = [f"layout(binding = {1 + 2 * count}) buffer O {{ vec4 o[{count}][{HEIGHT}][{WIDTH}]; }};"]
    main, textures, surfaces = ["ivec2 p = ivec2(gl_WorkGroupID);"], [], []
    for n, (name, code) in enumerate(FORMATS.items()):
        declarations.append(f"layout(binding = {1 + n}) uniform sampler2D t{n};")
        declarations.append(f"layout(binding = {1 + count + n}, {name}) uniform image2D s{n};")
        main.append(f"o[{n}][p.y][p.x] = texelFetch(t{n}, p, 0);")
        main.append(f"imageStore(s{n}, ivec2({WIDTH - 1} - p.x, p.y), texelFetch(t{n}, p, 0));")
        file = stored(folder / name, random_texels(*code, n)[0])
        textures.append(BoundTexture(8 * n, file, WIDTH, HEIGHT, *code))
        surfaces.append(BoundSurface(200 + 8 * n, WIDTH, HEIGHT, *code, None, folder / f"{name} out"))
    sampled = OutBuf(folder / "sampled", count * HEIGHT * WIDTH * 16)
    # Reversed, since it is the offsets that order them.
    dispatch = Dispatch(param, (WIDTH, HEIGHT), tuple(textures[::-1]), tuple(surfaces[::-1]), storage=(sampled,))

    run_dispatch(compute_shader("\n".join(declarations), "\n".join(main), width=1), dispatch)

    seen = np.fromfile(sampled.out, "<f4").reshape(count, HEIGHT, WIDTH, 4)
    for n, (name, (channels, bits)) in enumerate(FORMATS.items()):
        texels, values = random_texels(channels, bits, n)
        np.testing.assert_allclose(seen[n, ..., :channels], values, atol=1e-4 if bits < 16 else 0, err_msg=name)
        assert surfaces[n].out.read_bytes() == texels[:, ::-1].tobytes(), name


def test_filters_clamp_to_the_edge_of_normalised_coordinates(folder, param):
    shader = compute_shader(
        "layout(binding = 1) uniform sampler2D a; layout(binding = 2) uniform sampler2D b;"
        "layout(binding = 3) buffer O { vec2 o[]; };",
        "vec2 p = vec2(float[](-0.3, 0.375, 0.625, 1.3)[i], 0.5); o[i] = vec2(texture(a, p).x, texture(b, p).x);",
        width=4,
    )
    row = stored(folder / "row", np.array([8, 24], "<f2"))
    textures = BoundTexture(0, row, 2, 1, 1, 16, "linear"), BoundTexture(8, row, 2, 1, 1, 16, "point")
    run_dispatch(shader, Dispatch(param, textures=textures, storage=(OutBuf(folder / "o", 32),)))
    assert np.fromfile(folder / "o", "<f4").reshape(4, 2).T.tolist() == [[8, 12, 20, 24], [8, 8, 24, 24]]


def test_surfaces_keep_their_start_and_take_raw_bits(folder, param):
    shader = compute_shader(
        "layout(binding = 1, r16ui) uniform uimage2D s;",
        "imageStore(s, ivec2(1, 0), imageLoad(s, ivec2(0, 0)) + 0x7c00);",
        width=1,
    )
    start = stored(folder / "start", np.array([1, 2, 3], "<u2"))
    surfaces = [BoundSurface(8 * n, width, 1, 1, 16, start, folder / f"s{n}") for n, width in enumerate([3, 5, 2])]
    report = run_dispatch(shader, Dispatch(param, surfaces=tuple(surfaces)))
    assert [np.fromfile(each.out, "<u2").tolist() for each in surfaces] == [[1, 0x7C01, 3], [1, 2, 3, 0, 0], [1, 2]]
    assert report.notes == (
        f"{start} has 6 bytes and its image 10, so it was padded with zeros.",
        f"{start} has 6 bytes and its image 4, so it was cut.",
    )


def test_buffers_are_reached_by_address_and_each_is_a_copy(folder):
    shader = compute_shader(
        "layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };"
        "layout(binding = 0) buffer P { Words a; uint factor; Words b; };",
        "a.at[i] = factor * b.at[i];",
        width=2,
        extensions="EXT_buffer_reference",
    )
    param = stored(folder / "p", struct.pack("<QI4xQ", 0xDEAD, 10, 0xBEEF))
    data = stored(folder / "data", np.arange(1, 6, dtype="<u4"))
    report = run_dispatch(
        shader,
        Dispatch(param, buffers=(BoundBuffer(0, data, 4, folder / "a"), BoundBuffer(16, data, 12, folder / "b"))),
    )
    assert (words(folder / "a"), words(folder / "b")) == ([1, 40, 50, 4, 5], [1, 2, 3, 4, 5])
    assert "each have their own copy" in report.notes[0]
    assert param.read_bytes() == struct.pack("<QI4xQ", 0xDEAD, 10, 0xBEEF)


def test_storage_follows_the_bindings_and_keeps_odd_sizes(folder):
    shader = compute_shader(
        "layout(binding = 9) buffer P { uint8_t add; }; layout(binding = 4) buffer L { float16_t halves[]; };"
        "layout(binding = 0) buffer B { uint8_t bytes[]; }; layout(binding = 30) buffer O { uint64_t wide[]; };",
        "bytes[i] += add; wide[i] = uint64_t(uint(halves[i] * 2.0hf)) << 40;",
        width=5,
        extensions="EXT_shader_explicit_arithmetic_types",
    )
    storage = (
        Lut(stored(folder / "halves", np.array([0.5, 1, 1.5, 2, 100], "<f2"))),
        InOut(stored(folder / "bytes", b"abcde"), folder / "new folder" / "bytes"),
        OutBuf(folder / "wide", 48),
        InOut(stored(folder / "empty", b""), folder / "still empty"),
    )
    run_dispatch(shader, Dispatch(stored(folder / "p", b"\1"), storage=storage, bindings=(9, 4, 0, 30, 1)))
    assert storage[1].out.read_bytes() == b"bcdef"
    assert np.fromfile(folder / "wide", "<u8").tolist() == [value << 40 for value in (1, 2, 3, 4, 200, 0)]
    assert storage[3].out.read_bytes() == b""


@pytest.mark.parametrize(
    ("gap", "line"),
    [
        (None, r"(\S+) us per dispatch \(median of 9 submits of 5, min (\S+)\)"),
        ("10", r"(\S+) us per submitted dispatch with 10 us gaps \(median of 500, min (\S+)\)"),
    ],
    ids=["batched", "with gaps"],
)
def test_outputs_are_those_of_one_dispatch_however_many_are_timed(folder, param, monkeypatch, gap, line):
    if gap:
        monkeypatch.setenv("KVK_GAP_US", gap)
        monkeypatch.setenv("KVK_DISABLE_OPTIMIZATION", "1")
    shader = compute_shader("layout(binding = 1) buffer O { uint count; };", "atomicAdd(count, 1);")
    counter = stored(folder / "counter", struct.pack("<I", 100))
    report = run_dispatch(shader, Dispatch(param, (2, 3), storage=(InOut(counter, counter),)), repeats=5)
    assert words(counter) == [100 + 2 * 3 * 8]
    median, least = map(float, re.fullmatch(f"{re.escape(str(shader))}: {line}", report.timing).groups())
    assert 0 < least <= median


def test_the_shader_sees_the_subgroup_size_asked_for(folder, param):
    shader = compute_shader(
        "layout(binding = 1) buffer O { uint size, lanes; };",
        "size = gl_SubgroupSize; lanes = subgroupAdd(1);",
        width=128,
        extensions="KHR_shader_subgroup_arithmetic",
    )
    for size in default_device().subgroup_sizes:
        run_dispatch(shader, Dispatch(param, storage=(OutBuf(folder / "o", 8),)), subgroup=size)
        assert words(folder / "o") == [size, size]


def test_paths_are_relative_to_a_working_directory_that_runs_no_code(folder, param, monkeypatch):
    (folder / "vulkan.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(folder)
    dispatch = Dispatch(Path(param.name), storage=(OutBuf(Path("o"), 32), OutBuf(Path(os.devnull), 4)))
    report = run_dispatch(counting_shader(), dispatch, device=default_device().name[1:6].upper())
    assert words(folder / "o") == list(range(1000, 1024, 3))
    assert (report.device, report.timing, report.notes) == (default_device().name, None, ())
    assert sorted(os.listdir(folder)) == ["o", param.name, "vulkan.py"]
