"""The repository's small kernels with a few tokens changed, mostly in ways that still assemble."""

import dataclasses
import functools
import json
import random
import re

import numpy as np

import rrlab
from rrlab.languages.ptx.declare import DEFINITIONS
from rrlab.languages.ptx.special import PRESETS
from rrlab.machine.state import WINDOWS
from rrlab.model.images import ARRAY_FORMATS
from rrlab.numerics.sampler import Sampler
from tests.support import kernels, random_programs, system_calls, vectors
from tests.support.image_kernels import image_launch
from tests.support.recordings import capture_path

_CAPTURES = ("calls_tables", "histogram", "block_scan", "bulk_reverse", "wmma_gemm", "transpose_tiles", "wide_maths")
_NUMBER = re.compile(r"(?<![\w.%$])(0[xX][0-9a-fA-F]+|0[fFdD][0-9a-fA-F]+|\d+)(?![\w.])")
_REGISTER = re.compile(r"\.reg\s*\.\w*?(pred|16|32|64|128)\s+([^;()]+);")
_NAME = re.compile(r"(?<![\w.%$])[%$A-Za-z_][\w$]*(?![\w.:<])")
_OPCODE = re.compile(r"(?<![\w.%$])[a-z]\w*(\.[\w:]+)+")
_POWERS = [1 << bit for bit in (0, 2, 4, 5, 6, 8, 10, 16, 20, 31, 32, 62, 63)]
_EDGES = [
    *(sign * power + step for power in _POWERS for sign in (1, -1) for step in (-1, 0)),
    *(start + offset for start in WINDOWS.values() for offset in (-4, 0, 16, 1024, (1 << 32) - 16)),
    *(0x7F800000, 0xFF800000, 0x7FC00000, 0x4F000000, 0xCF000000, 0x7F7FFFFF, 3, 17, 33, 48),
]  # fmt: skip


def mutant(number):
    """A launch, options for it, and the way to run it."""
    rng = random.Random(number)
    launch = rng.choice(_SOURCES)(rng)
    text = rrlab.find_modules(launch.defaults.ptx, launch.kernel)[-1].text
    header, body = re.sub(r"//.*", "", text).split(".address_size 64")
    for _ in range(rng.choice([1, 1, 2, 3, 5])):
        body = rng.choice(_MUTATIONS)(body, rng)
    launch = dataclasses.replace(
        launch,
        defaults=_with_text(f"{header}.address_size 64{body}"),
        grid=(min(launch.grid[0], 3), 1, 1),
        block=(rng.choice([1, 20, 33, 128, 1024]), 1, 1) if rng.random() < 0.1 else launch.block,
    )
    options = {
        "numerics": rng.choice(["sm_90", "sm_90", "ideal"]),
        "fuse": rng.random() < 0.2,
        "out_of_range": rng.choice(["error", "zero"]),
    }
    return launch, options, rng.choices(["block", "grid", "debug", "check"], [10, 6, 3, 1])[0]


def _with_text(text):
    return rrlab.Launch.from_arrays(text, "k", [], 1, 1).defaults


def _recorded(file):
    forms = functools.cache(lambda: vectors.forms(file))

    def choose(rng):
        form = rng.choice(forms())
        given = _scrambled(vectors.given(form), rng) if rng.random() < 0.2 else vectors.given(form)
        arguments = [given, np.zeros_like(vectors.recorded(form))]
        return rrlab.Launch.from_arrays(form["ptx"], "k", arguments, form["grid"], form["block"], form.get("shared", 0))

    return choose


def _captured(rng):
    return rrlab.open_capture(capture_path(rng.choice(_CAPTURES))).launches[0]


def _system_calls(rng):
    return kernels.launch_of(system_calls.EVERYTHING, declarations=system_calls.DECLARATIONS, grid=2)


def _random_program(rng):
    return random_programs.Program(rng.randrange(1000)).launch()


@functools.cache
def _image_cases():
    return json.loads(str(np.load(vectors.DATA / "images.npz")["index"]))


def _image(rng):
    case = rng.choice(_image_cases())
    shape = [rng.choice([1, 2, 3, 16]) if rng.random() < 0.5 else size for size in case["shape"][:2]] + case["shape"][
        2:
    ]
    texels, name = _scrambled(np.zeros(shape, case["dtype"]), rng), ARRAY_FORMATS[case["code"]].name
    image = rrlab.Surface(texels, format=name)
    if fields := case.get("sampler"):
        address = tuple(rng.choices(["wrap", "clamp", "mirror", "border"], k=2))
        sampler = Sampler(**fields | {"address": address, "border": tuple(fields["border"])})
        image = rrlab.Texture(texels, sampler, format=name)
    operands = np.array(rng.choices(_EDGES, k=256), object) % (1 << 32)
    return image_launch(case["statement"], image, _scrambled(operands.astype(np.uint32).reshape(32, 8), rng, 0.3))


def _scrambled(array, rng, share=1.0):
    generator = np.random.default_rng(rng.getrandbits(32))
    noise = np.frombuffer(generator.bytes(array.nbytes), array.dtype).reshape(array.shape)
    return np.where(generator.random(array.shape) < share, noise, array)


def _replace(pattern, text, rng, new):
    if not (places := list(pattern.finditer(text))):
        return text
    found = rng.choice(places)
    return text[: found.start()] + str(new(found[0])) + text[found.end() :]


def _registers(text):
    """The width of each that is used."""
    used, widths = set(_NAME.findall(text)), {}
    for width, names in _REGISTER.findall(text):
        for name, count in re.findall(r"([%$\w]+)(<\d+>)?", names):
            widths |= {each: width for each in sorted(used) if each.rstrip("0123456789" * bool(count)) == name}
    return widths


def _change_number(text, rng):
    return _replace(_NUMBER, text, rng, lambda old: rng.choice([*_EDGES, *[f"({old}+1)", f"({old}*2)"] * 9]))


def _change_operand(text, rng):
    widths = _registers(text)

    def other(old):
        alike = [name for name, width in widths.items() if width == widths.get(old)]
        if alike and rng.random() < 0.8:
            return rng.choice(alike)
        return rng.choice(
            [rng.choice(_EDGES), rng.choice(_NAME.findall(text)), rng.choice([*PRESETS, "%clock64", "_"])]
        )

    return _replace(re.compile(rf"(?<=[,\[(]) ?{_NAME.pattern}"), text, rng, lambda old: other(old.strip()))


def _change_shape(text, rng):
    """Of an operand, into one that the parser knows and the instruction may not expect."""
    names = _NAME.findall(text)
    shapes = ("[X]", "[X+8]", "[X, {X, Y}]", "{X}", "{X, Y}", "{X, _}", "{X, X, X}", "(X)", "(X, Y)", "()", "X|Y", "!X")
    shapes += ("-X", "X.b1", "X+4", "X[1]", "X[Y]", "X, Y", "Y", "1.5", "0f7FC00000", "[16]", "generic(X)")
    operand = re.compile(rf"(?<=[,\w] ){_NAME.pattern}(?=[,;])|(?<=\t)%\w+(?=,)|\[[^\]]*\](?=[,;])")
    return _replace(
        operand, text, rng, lambda old: rng.choice(shapes).replace("Y", rng.choice(names)).replace("X", old)
    )


def _change_declaration(text, rng):
    spaces, types = (
        ("reg", "param", "local", "shared", "const", "global"),
        ("pred", "b8", "f16", "b128", "v2.b32", "texref"),
    )
    word = re.compile(rf"(?<=[\s(]\.)({'|'.join(spaces)}|[bsuf]\d+|pred)(?=\s)")
    return _replace(word, text, rng, lambda old: rng.choice(spaces if old in spaces else types))


def _change_modifier(text, rng):
    def other(old):
        mnemonic, *words = old.split(".")
        places = [place.words for definition in DEFINITIONS.get(mnemonic, ()) for place in definition.places]
        index = rng.randrange(len(words))
        alike = [each for each in places if words[index] in each]
        if alike and rng.random() < 0.7:
            words[index] = rng.choice(sorted(rng.choice(alike)))
        else:
            words[index : index + rng.randrange(2)] = [
                rng.choice(sorted(each)) for each in places[:99] if rng.random() < 0.1
            ][:1]
        return ".".join([mnemonic, *words])

    return _replace(_OPCODE, text, rng, other)


def _spoil_register(text, rng):
    """Just before a statement reads it, in all lanes or in some."""
    widths = _registers(text)

    def before(statement):
        if not (names := [name for name in _NAME.findall(statement) if name in widths]):
            return statement
        name, value = rng.choice(names[1:] or names), rng.choice(_EDGES)
        if (width := widths[name]) in ("pred", "128"):
            spoiling = f"setp.lt.u32 {name}, %laneid, {rng.randrange(33)}"
        else:
            spoiling = rng.choice([f"mov.b{width} {name}, {value}", f"add.s{width} {name}, {name}, {value}"])
        guard = f"setp.lt.u32 few, %laneid, {rng.randrange(33)}; @few" * rng.randrange(2)
        return f"{{ .reg .pred few; {guard} {spoiling}; }} {statement}"

    return _replace(re.compile(r"(?<=;)\s*[@a-z][^;]*[\[,][^;]*;"), text, rng, before)


def _move_statement(text, rng):
    statement = re.compile(r"(?<=;)\s*[@a-z][^;:]*(::[^;:]*)*;")
    others = ["", "exit;", "bar.sync 0;", *(found[0] for found in statement.finditer(text))]
    some_lanes = f"{{ .reg .pred few; setp.lt.u32 few, %tid.x, {rng.choice([1, 16, 32, 40])}; @few"
    return _replace(
        statement, text, rng, lambda old: rng.choice(["", 2 * old, rng.choice(others) + old, f"{some_lanes} {old} }}"])
    )


_MUTATIONS = (
    *(_change_number, _change_operand, _change_shape, _change_modifier, _change_declaration),
    *(_spoil_register, _spoil_register, _move_statement),
)
_SOURCES = (
    *map(_recorded, ("asynchronous.npz", "asynchronous.npz", "control.npz", "semantics.npz")),
    *map(_recorded, ("instructions.npz", "matrices.npz")),
    *(_captured, _system_calls, _random_program, _image, _image),
)
