"""What record_images.py asks a card about 3D and layered images. The third coordinate, or the layer, is in u."""

import itertools

import numpy as np

from tests.hardware.image_cases import FORMATS, image_case
from tests.support.image_kernels import operands_of

_MODES = ("wrap", "clamp", "mirror", "border")
_F32, _U32 = (32, "f4", 1), (3, "u4", 1)
_WIDTH, _HEIGHT, _DEPTH = 7, 5, 3
PLACES = {"1d": "{x}", "2d": "{x,y}", "3d": "{x,y,u,u}", "a1d": "{u,x}", "a2d": "{u,x,y,y}"}
_OFFSETS = {"3d": "{a,b,c,c}", "a1d": "{a}", "a2d": "{a,b}"}
_FAR_LAYERS = 65535, 65536, 65537, 1 << 31, 2048, 2049


def volume_case(statement, geometry, image_format, operands, sides=(_WIDTH, _HEIGHT, _DEPTH), **sampler):
    width, height, depth = sides
    height = 1 if geometry == "a1d" else height
    sampler = {"address": ("clamp",) * 3} | sampler
    case, texels, _ = image_case(statement, image_format, operands, width, height * depth, **sampler)
    return case | {"geometry": geometry, "is_1d": geometry == "a1d"}, texels.reshape(depth, height, width, -1), operands


def read(form, geometry, types="f32.f32"):
    return f"{form}.{geometry}.v4.{types} {{a,b,c,d}}, [h, {PLACES[geometry]}]"


def points(threads, geometry, normalized=False, reach=8, beyond=0.4):
    random = np.random.default_rng(1)
    sides = np.array([[_WIDTH], [_HEIGHT], [_DEPTH]])
    x, y, z = random.uniform(-beyond, 1 + beyond, (3, threads)) * (1 if normalized else sides)
    a, b, c = random.integers(-reach, reach, (3, threads))
    return operands_of(x=x, y=y, u=z if geometry == "3d" else _layers(threads), a=a, b=b, c=c)


def _layers(threads):
    return np.array([*_FAR_LAYERS, *np.arange(threads - len(_FAR_LAYERS)) % (_DEPTH + 2) - 1])


def _indices(threads):
    random = np.random.default_rng(2)
    x, y = random.integers(-1, [[_WIDTH + 1], [_HEIGHT + 1]], (2, threads))
    a, b, c = random.integers(-1, 2, (3, threads))
    return operands_of(x=x, y=y, u=_layers(threads), a=a, b=b, c=c, d=np.arange(threads) % 8 // 7)


def _format_cases(threads):
    for geometry, each in itertools.product(("3d", "a2d"), FORMATS):
        if each[1] not in ("u4", "i4") or each[0] == 80:
            operands = points(threads, geometry, beyond=0.1)
            yield volume_case(read("tex", geometry), geometry, each, operands, address=("border",) * 3)
    for each in ((16, "f2", 4), (32, "f4", 4)):
        operands = points(8 * threads, "3d", beyond=0)
        operands[::2, :3] &= 0xFFE00000  # so that some weights are 0
        case, texels, _ = volume_case(read("tex", "3d"), "3d", each, operands)
        bits = np.random.default_rng(5).integers(0, 256, texels.nbytes, np.uint8).view(f"u{texels.itemsize}")
        infinity = np.array(np.inf, texels.dtype).view(bits.dtype)
        bits[::23], bits[7::31] = infinity, bits[7::31] | infinity
        bits[1::4] &= ~infinity
        yield case, bits.view(texels.dtype).reshape(texels.shape), operands


def _coordinate_cases(threads):
    for geometry, turn, normalized in itertools.product(_OFFSETS, range(4), (False, True)):
        sampler = {"address": (_MODES * 2)[turn : turn + 3], "normalized_coordinates": normalized}
        operands, offsets = points(threads, geometry, normalized, 100), _OFFSETS[geometry]
        for mode in ("point", "linear"):
            yield volume_case(f"{read('tex', geometry)}, {offsets}", geometry, _F32, operands, filter=mode, **sampler)
        if geometry == "a2d":
            yield volume_case(f"{read('tld4.r', geometry)}, {offsets}", geometry, _F32, operands, **sampler)
    for geometry, offsets in _OFFSETS.items():
        fetch, level = (read(form, geometry, "f32.s32") for form in ("tex", "tex.level"))
        for statement in (fetch, f"{fetch}, {offsets}", f"{level}, d", f"{level}, 0, {offsets}"):
            yield volume_case(statement, geometry, _F32, _indices(threads))
        for statement in (f"{read('tex.level', geometry)}, x", f"{read('tex.grad', geometry)}, {offsets}, {offsets}"):
            yield volume_case(statement, geometry, _F32, points(threads, geometry))
    for geometry in ("3d", "a2d"):
        yield volume_case(read("tex", geometry), geometry, _F32, points(threads, geometry), (_WIDTH, _HEIGHT, 1))


def _long_cases(threads):
    """A longer side makes a normalised coordinate keep more bits."""
    operands = points(4 * threads, "3d", normalized=True, beyond=0)
    for length, axis in itertools.product((2048, 2049, 4096, 4097, 8192, 8193), range(3)):
        sides = [length if each == axis else 1 for each in range(3)]
        yield volume_case(read("tex", "3d"), "3d", (1, "u1", 1), operands, sides, normalized_coordinates=True)


def _stores(step):
    """Places in and around an image that stay distinct when they are clamped, and then the last again."""
    outside = [(-3, 1, 1), (_WIDTH, 2, 1), (1, -2, 1), (2, _HEIGHT, 1), (3, 1, -1), (4, 1, _DEPTH), (5, 3, 65537)]
    places = [*outside, *((x, 2 + x % 2, z) for x in (1, 2) for z in (0, 2)), (3, 3, 1)]
    chosen = np.minimum(range(32), len(places) - 1)
    x, y, z = np.array(places)[chosen].T
    return operands_of(x=x * step, y=y, u=z, a=np.random.default_rng(3).integers(0, 1 << 32, 32)[chosen])


def _surface_cases():
    for geometry, mode in itertools.product(_OFFSETS, ("clamp", "zero")):
        place = f"[h, {PLACES[geometry]}]"
        yield volume_case(f"suld.b.{geometry}.b32.{mode} {{a}}, {place}", geometry, _U32, _stores(4))
        yield volume_case(f"sust.b.{geometry}.b32.{mode} {place}, {{a}}", geometry, _U32, _stores(4))
        yield volume_case(f"sust.p.{geometry}.b32.{mode} {place}, {{a}}", geometry, (16, "f2", 2), _stores(1))
        if geometry == "3d":
            yield volume_case(f"sured.b.add.3d.u32.{mode} {place}, a", geometry, _U32, _stores(4))
            yield volume_case(f"sured.p.min.3d.b32.{mode} {place}, a", geometry, (10, "i4", 1), _stores(1))
    for geometry in ("3d", "a2d"):
        statement = f"suld.b.{geometry}.b32.trap {{a}}, [h, {PLACES[geometry]}]"
        yield volume_case(statement, geometry, _U32, operands_of(u=np.full(32, _DEPTH)))


def _query_cases():
    for mnemonic, geometry, depth in itertools.product(("txq", "suq"), _OFFSETS, (1, _DEPTH)):
        statement = f"{mnemonic}.width.b32 a, [h]; {mnemonic}.height.b32 b, [h]; {mnemonic}.depth.b32 c, [h]"
        yield volume_case(statement, geometry, _F32, np.zeros((32, 8), np.uint32), (_WIDTH, _HEIGHT, depth))


def volume_cases(threads=32):
    yield from _format_cases(threads)
    yield from _coordinate_cases(threads)
    yield from _long_cases(threads)
    yield from _surface_cases()
    yield from _query_cases()
