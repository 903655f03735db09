"""What record_images.py asks a card: each case is a description, the texels, and the threads' operands."""

import itertools

import numpy as np

from tests.support.image_kernels import operands_of

_PLAIN = {1: "u1", 2: "u2", 3: "u4", 8: "i1", 9: "i2", 10: "i4", 16: "f2", 32: "f4"}
_NORMALISED = {192: "u1", 195: "u2", 198: "i1", 201: "i2"}
_PACKED = 80
FORMATS = [
    *((code, dtype, channels) for code, dtype in _PLAIN.items() for channels in (1, 4)),
    *((code + step, dtype, 1 << step) for code, dtype in _NORMALISED.items() for step in (1, 2)),
    (_PACKED, "u4", 1),
]
_MODES = ("wrap", "clamp", "mirror", "border")
_F32, _WIDTH, _HEIGHT = (32, "f4", 1), 7, 5
_TO = "{a,b,c,d}, [h, {x,y}]"


def image_case(statement, image_format, operands, width=_WIDTH, height=_HEIGHT, **sampler):
    """A height of 0 makes a 1D array."""
    code, dtype, channels = image_format
    random, shape = np.random.default_rng(code), (max(height, 1), width, channels)
    raw = random.integers(0, 256, (*shape, int(dtype[1])), np.uint8).view(dtype).reshape(shape)
    texels = random.normal(size=shape).astype(dtype) if dtype[0] == "f" else raw
    case = {"statement": statement, "code": code, "is_1d": height == 0}
    if not statement.startswith("su"):
        usual = {"filter": "linear", "address": ("clamp", "clamp"), "normalized_coordinates": False}
        case["sampler"] = (
            usual
            | {"read_as_integer": False, "border": (1, 0, 1.7, 1) if code == _PACKED else (0.3, -0.7, 1.7, 0.123456)}
            | sampler
        )
    return case, texels, operands


def _points(threads, normalized=False, reach=8):
    random = np.random.default_rng(1)
    x, y = random.uniform(-0.4, 1.4, (2, threads)) * [[1 if normalized else _WIDTH], [1 if normalized else _HEIGHT]]
    u, v = random.integers(-reach, reach, (2, threads))
    return operands_of(x=x, y=y, u=u, v=v)


def _indices(threads):
    x, y, u, v = np.random.default_rng(2).integers(-2, 8, (4, threads))
    return operands_of(x=x, y=y, u=u - 3, v=v - 3, a=np.arange(threads) % 4 - 1)


def _format_cases(threads):
    points, edge = _points(threads), {"address": ("border", "border")}
    for each in FORMATS:
        for is_integer in (False, True):
            read = {"read_as_integer": is_integer, "filter": "point"}
            yield image_case(f"tex.2d.v4.{'u32' if is_integer else 'f32'}.f32 {_TO}", each, points, **read, **edge)
            yield image_case(f"tld4.{'a' if is_integer else 'g'}.2d.v4.s32.f32 {_TO}", each, points, **read)
            yield image_case(f"tex.2d.v4.{'f32' if is_integer else 's32'}.s32 {_TO}", each, _indices(threads), **read)
            yield image_case("tex.2d.v2.f16x2.f32 {a,b}, [h, {x,y}]", each, points, **read)
        if each[1] not in ("u4", "i4") or each[0] == _PACKED:
            yield image_case(f"tex.2d.v4.f32.f32 {_TO}", each, points, **edge)
        yield image_case(f"tex.2d.v4.f32.s32 {_TO}", each, _indices(threads))
    for statement in (f"tex.2d.v4.f32.f32 {_TO}", f"tld4.r.2d.v4.f32.f32 {_TO}", f"tld4.b.2d.v4.f32.f32 {_TO}"):
        for mode in ("point", "linear"):
            yield image_case(
                statement,
                (_PACKED, "u4", 1),
                _points(4 * threads, True),
                32,
                8,
                filter=mode,
                normalized_coordinates=True,
            )


def _coordinate_cases(threads):
    for address, normalized in itertools.product(zip(_MODES, _MODES[1:] + _MODES[:1], strict=True), (False, True)):
        sampler = {"address": address, "normalized_coordinates": normalized}
        for mode, reach in itertools.product(("point", "linear"), (8, 100)):
            yield image_case(
                f"tex.2d.v4.f32.f32 {_TO}, {{u,v}}", _F32, _points(threads, normalized, reach), filter=mode, **sampler
            )
        yield image_case(f"tld4.r.2d.v4.f32.f32 {_TO}, {{u,v}}", _F32, _points(threads, normalized, 100), **sampler)
        for statement in (f"tex.base.2d.v4.f32.s32 {_TO}", f"tex.level.2d.v4.f32.s32 {_TO}, 0"):
            yield image_case(f"{statement}, {{u,v}}", _F32, _indices(threads), **sampler)
    for address, height, mode in itertools.product(_MODES, (0, 1, _HEIGHT), ("point", "linear")):
        sampler = {"address": (address, address), "normalized_coordinates": True, "filter": mode, "height": height}
        yield image_case("tex.1d.v4.f32.f32 {a,b,c,d}, [h, {x}], {u}", _F32, _points(threads, True, 3000), **sampler)
        yield image_case(f"tex.2d.v4.f32.f32 {_TO}", _F32, _points(threads, True), **sampler)
    for statement in ("tex.1d.v4.f32.f32 {a,b,c,d}, [h, {x}], {-3}", f"tex.2d.v4.f32.f32 {_TO}, {{-3,7}}"):
        yield image_case(statement, _F32, _points(threads), address=("border", "border"))
    yield image_case(f"tld4.r.2d.v4.f32.f32 {_TO}, {{-3,2}}", _F32, _points(threads))
    yield image_case("tex.2d.v4.f16.s32 {ha,hb,hc,hd}, [h, {x,y}], {1,-1}", (16, "f2", 4), _indices(threads))
    for statement in (
        f"tex.2d.v4.f32.f32 {_TO}",
        f"tld4.r.2d.v4.f32.f32 {_TO}",
        "tex.2d.v2.f16x2.f32 {a,b}, [h, {x,y}]",
    ):
        for each, mode in itertools.product(((16, "f2", 4), (32, "f4", 4)), ("point", "linear")):
            case, texels, operands = image_case(statement, each, _points(threads), filter=mode)
            bits = np.random.default_rng(5).integers(0, 256, texels.nbytes, np.uint8).view(texels.dtype)
            extremes = bits.view(f"u{bits.itemsize}")
            extremes[::3] |= np.array(np.inf, bits.dtype).view(extremes.dtype)
            extremes[1::3] &= ~np.array(np.inf, bits.dtype).view(extremes.dtype)
            yield case, bits.reshape(texels.shape), operands
    for form, each in itertools.product(("tex", "tex.base"), (_F32, (1, "u1", 4), (16, "f2", 2))):
        case, *arrays = image_case(
            f"{form}.1d.v4.f32.s32 {{a,b,c,d}}, [h, {{x}}]", each, _indices(threads), height=0, filter="point"
        )
        yield case | {"is_linear": True}, *arrays
    yield image_case("tex.1d.v4.f32.s32 {a,b,c,d}, [h, {x}]", _F32, _indices(threads))
    for height in (0, 1, _HEIGHT):
        yield image_case(f"tex.2d.v4.f32.s32 {_TO}", _F32, _indices(threads), height=height)
    for mode in ("point", "linear"):
        yield image_case(f"tex.level.2d.v4.f32.s32 {_TO}, a", _F32, _indices(threads), filter=mode)
        yield image_case(f"cvt.rn.f32.s32 u, u; tex.level.2d.v4.f32.f32 {_TO}, u", _F32, _points(threads), filter=mode)
        yield image_case(f"tex.grad.2d.v4.f32.f32 {_TO}, {{x,y}}, {{y,y}}", _F32, _points(threads), filter=mode)
    yield image_case("tex.base.2d.v4.f32.f32 {a,b,c,d}|p, [h, {x,y}]; selp.b32 d, 1, 0, p", _F32, _points(threads))


def _stores(threads, step, width, skew=0):
    """Distinct places in and around an image, but only one beyond each edge, so that clamped stores do not race."""
    inner = [(x, y) for y in range(1, 4) for x in range(1, width - 1)]
    places = [(-3, 1), (width, 2), (width + 5, 3), (1, -2), (2, _HEIGHT), (-1, -1), (1 << 24, 1 << 24), *inner]
    x, y = np.array(places + places[-1:] * threads)[:threads].T
    a, b, c, d = np.random.default_rng(3).integers(0, 1 << 32, (4, threads))[
        :, np.minimum(range(threads), len(places) - 1)
    ]
    return operands_of(x=x * step + skew, y=y, a=a, b=b, c=c, d=d)


def _raw_cases(threads):
    registers = {8: ("ha", "hb", "hc", "hd"), 16: ("ha", "hb", "hc", "hd"), 32: "abcd", 64: ("ab", "cd")}
    for bits, count, mode in itertools.product(registers, (1, 2, 4), ("clamp", "zero")):
        if (size := bits * count // 8) > 16:
            continue
        form, values = f"b.2d{f'.v{count}' * (count > 1)}.b{bits}.{mode}", ",".join(registers[bits][:count])
        for each, width in (((16, "f2", 1), 43), ((32, "f4", 4), 5)):
            operands = _stores(32, size, width * int(each[1][1]) * each[2] // size)
            yield image_case(f"suld.{form} {{{values}}}, [h, {{x,y}}]", each, operands, width)
            yield image_case(f"sust.{form} [h, {{x,y}}], {{{values}}}", each, operands, width)
    for mode, height in itertools.product(("clamp", "zero"), (0, _HEIGHT)):
        yield image_case(f"suld.b.1d.b32.{mode} {{a}}, [h, {{x}}]", _F32, _stores(32, 4, _WIDTH), height=height)
        yield image_case(
            f"sust.p.1d.b32.{mode} [h, {{x}}], {{x}}", _F32, operands_of(x=np.arange(32) * 2 + 1), 64, height
        )
    reductions = "add.u32 add.s32 min.u32 min.s32 max.s32 and.b32 or.b32 add.u64 min.s64 max.u64"
    for (operation, kind), mode in itertools.product(
        (each.split(".") for each in reductions.split()), ("clamp", "zero")
    ):
        size, value = (8, "ab") if "64" in kind else (4, "a")
        yield image_case(
            f"sured.b.{operation}.2d.{kind}.{mode} [h, {{x,y}}], {value}",
            (3, "u4", size // 4),
            _stores(threads, size, _WIDTH),
        )
    for operation, code, size in itertools.product(("add", "min"), (3, 10), (4, 8)):
        statement = f"sured.p.{operation}.2d.b{8 * size}.zero [h, {{x,y}}], {'ab' if size == 8 else 'a'}"
        if (operation, size) != ("add", 8):
            yield image_case(statement, (code, _PLAIN[code], size // 4), _stores(threads, 1, _WIDTH))


def _formatted_cases(threads):
    random = np.random.default_rng(4)
    for each in FORMATS:
        count = threads * (4 if each[0] == _PACKED else 1)
        floats = random.uniform(-1.1, 1.1, (4, count))
        floats[:, :8] = 0.5, 1 / 6, 5 / 6, np.nan, np.inf, -np.inf, -0.0, 1e-40
        integers = random.integers(-(1 << 31), 1 << 31, (4, count)) >> random.integers(0, 31, (4, count))
        values = dict(zip("abcd", integers if each[0] < 16 else floats, strict=True))
        operands = operands_of(x=np.arange(count), **values)
        yield image_case("sust.p.2d.v4.b32.trap [h, {x,y}], {a,b,c,d}", each, operands, count, 1)
        if each[2] == 4 or each[0] == _PACKED:
            yield image_case("sust.p.2d.v2.b32.zero [h, {x,y}], {a,b}", each, operands[:32], 30, 1)
    steps = np.array([191.5, 511.5, 831.5]) / 1023 + np.linspace(-2e-4, 2e-4, threads)[:, None]
    operands = operands_of(x=np.arange(steps.size), a=steps.ravel(), d=steps.ravel())
    yield image_case("sust.p.2d.v4.b32.trap [h, {x,y}], {a,b,c,d}", (_PACKED, "u4", 1), operands, steps.size, 1)
    yield image_case("sust.p.2d.b32.clamp [h, {x,y}], {a}", (32, "f4", 4), _stores(32, 1, _WIDTH))


def _query_cases():
    nothing = np.zeros((32, 8), np.uint32)
    for mnemonic, height in (("txq", 0), ("txq", 1), ("txq", _HEIGHT), ("suq", 1), ("suq", _HEIGHT)):
        statement = f"{mnemonic}.width.b32 a, [h]; {mnemonic}.height.b32 b, [h]; {mnemonic}.depth.b32 c, [h]"
        yield image_case(statement, _F32, nothing, height=height)
    levels = "txq.level.width.b32 b, [h], a; txq.level.height.b32 c, [h], a; txq.level.depth.b32 d, [h], a"
    yield image_case(levels, _F32, _indices(32))


def _fault_cases():
    inside = operands_of(x=np.zeros(32, int), a=7)
    null = "setp.eq.u32 p, x, 0; selp.b64 h, 0, h, p"
    for statement in (
        f"tex.2d.v4.f32.f32 {_TO}",
        f"tex.2d.v4.f32.s32 {_TO}",
        f"tld4.a.2d.v4.f32.f32 {_TO}",
        "txq.width.b32 a, [h]",
    ):
        yield image_case(f"{null}; {statement}", _F32, inside)
    for mode in ("zero", "clamp", "trap"):
        yield image_case(f"suld.b.2d.b32.{mode} {{a}}, [h, {{x,y}}]", _F32, operands_of(x=np.full(32, 6)))
    yield image_case("suld.b.2d.b32.trap {a}, [h, {x,y}]", _F32, _stores(32, 4, _WIDTH))
    yield image_case("suld.b.2d.v4.b32.clamp {a,b,c,d}, [h, {x,y}]", _F32, inside, 3)
    for statement in (
        "suld.b.2d.b32.zero {a}, [h, {x,y}]",
        "sust.b.2d.b32.zero [h, {x,y}], {a}",
        "sust.b.2d.b32.trap [h, {x,y}], {a}",
    ):
        yield image_case(f"suq.width.b32 b, [h]; {null}; {statement}", _F32, inside)


def all_cases(threads=32):
    for cases in (_format_cases, _coordinate_cases, _raw_cases, _formatted_cases):
        yield from cases(threads)
    yield from _query_cases()
    yield from _fault_cases()
