"""Ports with planted bugs, to measure how well a wrong line is found.

Each case is a folder: `original.cu` and its `original.ptx` (`nvcc -ptx -arch=sm_80 --fmad=false`), the shader
`port.comp`, for some cases the CUDA port `port.cu`, and `bugs.toml`. A bug replaces one line of a port. The language
`hip` is the CUDA port with its bugs, built at -O2 for RDNA 3 and RDNA 4 in turn.

Under `replay`, a good port gives the original's bytes, and each bug gives others or faults. Sums are of integers, of
values that add exactly, or in the original's order. The `unseen` cases are for scoring only: do not tune on them.
"""

import hashlib
import itertools
import json
import subprocess
import tomllib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rrlab
from tests.support import portable

HERE = Path(__file__).parent
SOURCES = {"glsl": "port.comp", "cuda": "port.cu", "hip": "port.cu"}
BINARIES = {"glsl": "port.spv", "cuda": "port.ptx"}
RADEONS = ("gfx1100", "gfx1201")
COMPILERS = {
    "glsl": ["glslang", "-g", "--target-env", "vulkan1.3"],
    "cuda": ["nvcc", "-ptx", "-arch=sm_80", "--fmad=false", "-lineinfo"],
}


class Geometry(NamedTuple):
    grid: int | tuple[int, int]
    block: int | tuple[int, int] | None = None  # a shader declares its own


@dataclass(frozen=True)
class Case:
    """`arguments` takes a random generator, and gives the kernel's inputs, outputs and scalars, in that order."""

    name: str
    family: str
    arguments: Callable
    original: Geometry
    glsl: Geometry
    cuda: Geometry | None = None
    unseen: bool = False

    @property
    def ports(self):
        return {"glsl": self.glsl, "cuda": self.cuda, "hip": self.cuda} if self.cuda else {"glsl": self.glsl}

    def seeded_arguments(self):
        return self.arguments(np.random.default_rng(zlib.crc32(self.name.encode())))

    def launch(self):
        inputs, outputs, scalars = self.seeded_arguments()
        scalars = [np.int32(each) if isinstance(each, int) else np.float32(each) for each in scalars]
        ptx = HERE / self.name / "original.ptx"
        return rrlab.Launch.from_arrays(ptx, self.name, [*inputs, *outputs, *scalars], *self.original)

    def sidecar(self):
        inputs, outputs, _ = self.seeded_arguments()
        offsets = [8 * position for position in range(len(inputs) + len(outputs))]
        return {"textures": [], "surfaces": [], "buffers": offsets, "written_buffers": offsets[len(inputs) :]}


class Variant(NamedTuple):
    """A port with one bug. For the good port, `bug`, `kind` and `line` are None. Lines count from 1."""

    case: Case
    language: str
    bug: str | None
    kind: str | None
    line: int | None
    original: rrlab.Launch
    port: rrlab.Launch


def eighths(rng, shape, limit, dtype=np.float32):
    """Multiples of 1/8 within ±limit, whose sums and products are exact in any order."""
    return (rng.integers(-8 * limit, 8 * limit + 1, shape) / 8).astype(dtype)


def integers(rng, shape, low, high):
    return rng.integers(low, high, shape, dtype=np.int32)


def normal(rng, shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def blank(shape, dtype=np.float32):
    """An output. It does not start as zeros, so that a missing store of zero shows."""
    return np.full(shape, 77, dtype)


def rms_norm(rng):
    return [eighths(rng, (7, 160), 4), normal(rng, 150)], [blank((7, 150))], [7, 150, 160, 1e-3]


def arg_max(rng):
    scores = eighths(rng, (22, 77), 2) - integers(rng, (22, 1), 0, 5).astype(np.float32)
    scores[3, 76] = scores[8, 0] = 9
    return [scores], [blank(22, np.int32), blank(22)], [22, 77]


def histogram(rng):
    return [normal(rng, (5, 203), 1.5), integers(rng, 203, 1, 9)], [blank((5, 24), np.int32)], [203, -2.5, 4.75]


def prefix_sum(rng):
    return [integers(rng, (5, 300), -50, 100)], [blank((5, 300), np.int32), blank(5, np.int32)], [5, 300]


def compact(rng):
    outputs = [blank((6, 64), np.int32), blank((6, 64)), blank(6, np.int32)]
    return [eighths(rng, (6, 171), 2)], outputs, [6, 171, 64, 1.375]


def segmented_sum(rng):
    heads = np.packbits(rng.random((6, 128)) < 0.06, axis=1, bitorder="little").view(np.uint32)
    return [eighths(rng, (6, 109), 8), heads], [blank((6, 109))], [6, 109]


def softmax(rng):
    lengths = np.array([90, 1, 33, 64, 75, 17, 89], np.int32)
    logits = normal(rng, (7, 90), 6) - integers(rng, (7, 1), 0, 30).astype(np.float32)
    return [logits, lengths], [blank((7, 90))], [7, 90, 0.7]


def causal_attention(rng):
    return [eighths(rng, (2, 21, 8), 2) for _ in "qkv"], [blank((2, 21, 8))], [21, 0.35]


def window_attention(rng):
    inputs = [eighths(rng, (45, 8), 2, np.float16) for _ in "qkv"]
    return [*inputs, normal(rng, 7)], [blank((45, 8), np.float16)], [45]


def int8_rows(rng):
    values = normal(rng, (6, 148), 3)
    values[2] = np.abs(values[2]) + 1
    values[4] = integers(rng, 148, -200, 311) / 2  # with a step of 1, half of these are ties
    values[4, :2] = -100, 155
    return [values], [blank((6, 148), np.uint8), blank(6), blank(6, np.int32)], [6, 148]


def int4_blocks(rng):
    values = normal(rng, (19, 32), 2)
    values[5] = 0
    return [values], [blank((19, 4), np.uint32), blank(19)], [19]


def fp8_cast(rng):
    values = normal(rng, (9, 52)) * np.exp2(integers(rng, (9, 52), -11, 10)).astype(np.float32)
    values[0] = integers(rng, 52, -64, 64) / 2  # many are ties
    scales = np.array([1, 0.5, 3, 1.7, 0.11, 2, 0.9, 5, 0.3], np.float32)
    return [values, scales], [blank((9, 52), np.uint8)], [9, 52]


def sobel(rng):
    return [integers(rng, (19, 32), 0, 256)], [blank((19, 27), np.int32)], [27, 19, 32]


def resize(rng):
    return [normal(rng, (11, 14, 2))], [blank((18, 25, 2))], [14, 11, 25, 18]


def unsharp(rng):
    return [rng.integers(0, 256, (14, 37, 4), dtype=np.uint8)], [blank((14, 37), np.int32)], [37, 14, 23]


def column_moments(rng):
    return [eighths(rng, (45, 44), 4) + eighths(rng, 44, 3), normal(rng, 41)], [blank(41), blank(41)], [45, 41, 44, 0.1]


def sparse_matvec(rng):
    counts = integers(rng, 43, 0, 14)
    counts[[6, 29]] = 0
    starts = np.cumsum([0, *counts], dtype=np.int32)
    matrix = [starts, rng.integers(0, 300, 600, dtype=np.uint16), eighths(rng, 600, 4)]
    return [*matrix, eighths(rng, 300, 4), normal(rng, 43)], [blank(43)], [43, 300, 0.7, -1.3]


def summed_area(rng):
    return [rng.integers(0, 256, (3, 13, 48), dtype=np.uint8)], [blank((3, 14, 46), np.int32)], [45, 13, 48]


def advantages(rng):
    inputs = [normal(rng, (39, 10), 1.5), normal(rng, (40, 10), 2), (rng.random((39, 10)) < 0.08).astype(np.int32)]
    return inputs, [blank((39, 10)), blank((39, 10))], [39, 10, 0.99, 0.95]


def paged_attention(rng):
    cache = [eighths(rng, (48, 2, 4, 8), 2, np.float16) for _ in "kv"]
    pages, lengths = rng.permutation(48).astype(np.int32), np.array([45, 3, 32, 18], np.int32)
    return [eighths(rng, (4, 4, 8), 2), *cache, pages, lengths], [blank((4, 4, 8))], [12, 1.9]


def requantise(rng):
    per_channel = [integers(rng, 20, -300, 300), integers(rng, 20, 1 << 30, (1 << 31) - 1), integers(rng, 20, 2, 6)]
    return [integers(rng, (20, 37), -1500, 1500), *per_channel], [blank((37, 20), np.int8)], [20, 37, -9]


def fir_decimate(rng):
    sound = rng.integers(-30000, 30000, (431, 2), dtype=np.int16)
    return [sound, normal(rng, 19, 0.2)], [blank((144, 2), np.int16)], [431, 19, 1.2]


G = Geometry
CASES = [
    Case("rms_norm", "reductions", rms_norm, G(2, 4), glsl=G(7), cuda=G(4, (32, 2))),
    Case("arg_max", "reductions", arg_max, G(3, 8), glsl=G(6)),
    Case("histogram", "reductions", histogram, G(5, 32), glsl=G(5)),
    Case("prefix_sum", "scans", prefix_sum, G(2, 4), glsl=G(5), cuda=G(5, 64)),
    Case("compact", "scans", compact, G(2, 4), glsl=G(6)),
    Case("segmented_sum", "scans", segmented_sum, G(2, 4), glsl=G(3)),
    Case("softmax", "attention", softmax, G(7, 96), glsl=G(4), cuda=G(7, 64)),
    Case("causal_attention", "attention", causal_attention, G(2, 32), glsl=G((3, 2))),
    Case("window_attention", "attention", window_attention, G(6, 64), glsl=G(3), cuda=G(2, 32)),
    Case("int8_rows", "quantisers", int8_rows, G(6, 160), glsl=G(3)),
    Case("int4_blocks", "quantisers", int4_blocks, G(3, 8), glsl=G(5), cuda=G(2, 64)),
    Case("fp8_cast", "quantisers", fp8_cast, G(9, 64), glsl=G((2, 3))),
    Case("sobel", "filters", sobel, G((1, 5), (32, 4)), glsl=G((4, 3))),
    Case("resize", "filters", resize, G(8, 64), glsl=G((2, 3))),
    Case("unsharp", "filters", unsharp, G((2, 4), (32, 4)), glsl=G((3, 2)), cuda=G((2, 3), 32)),
    Case("column_moments", "reductions", column_moments, G(2, 32), glsl=G(3), cuda=G(3, 64), unseen=True),
    Case("sparse_matvec", "reductions", sparse_matvec, G(2, 32), glsl=G(3), unseen=True),
    Case("summed_area", "scans", summed_area, G(3, 64), glsl=G(3), cuda=G(3, 128), unseen=True),
    Case("advantages", "scans", advantages, G(2, 8), glsl=G(3), unseen=True),
    Case("paged_attention", "attention", paged_attention, G(4, 32), G((4, 4)), G((2, 4), (32, 2)), unseen=True),
    Case("requantise", "quantisers", requantise, G(6, 128), glsl=G((3, 3)), cuda=G(3, 64), unseen=True),
    Case("fir_decimate", "filters", fir_decimate, G(3, 128), glsl=G(3), unseen=True),
]


def plant(source, bug):
    """The source with the bug in it, and the number of the changed line."""
    lines = source.splitlines(keepends=True)
    found = [index for index, line in enumerate(lines) if line.strip() == bug["old"]]
    if len(found) != 1:
        raise ValueError(f"Bug {bug['name']} must match one line, but {len(found)} read {bug['old']!r}.")
    (index,) = found
    lines[index] = lines[index].replace(bug["old"], bug["new"])
    return "".join(lines), index + 1


def sources(case, language):
    """(bug name, kind, planted line, source) of the good port, and then of each bug."""
    folder = HERE / case.name
    good = (folder / SOURCES[language]).read_text()
    yield None, None, None, good
    for bug in tomllib.loads((folder / "bugs.toml").read_text())["cuda" if language == "hip" else language]:
        source, line = plant(good, bug)
        yield bug["name"], bug["kind"], line, source


def folder_in(cache, case, language, command, source):
    """It is named by a hash, so it tells nothing of the bug."""
    digest = hashlib.sha256(repr((command, source)).encode()).hexdigest()[:12]
    return Path(cache) / case.name / f"{language}-{digest}"


def build_hip(case, target, source, cache):
    options = ("-O2", "-gline-tables-only")
    folder = folder_in(cache, case, "hip", [*portable.command(target), *options], source)
    binary = folder / portable.binary_name(target)
    return binary if binary.exists() else portable.build_in(folder, source, target, *options)


def build(case, language, source, cache):
    """The path of the compiled source."""
    command = [*COMPILERS[language], SOURCES[language], "-o", BINARIES[language]]
    folder = folder_in(cache, case, language, command, source)
    binary = folder / BINARIES[language]
    if not binary.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SOURCES[language]).write_text(source)
        if language == "glsl":
            (folder / "port.json").write_text(json.dumps(case.sidecar()))
        compiler = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if compiler.returncode:
            raise RuntimeError(f"{command[0]} failed in {folder}:\n{compiler.stdout}{compiler.stderr}")
    return binary


def variants(cache, cases=CASES, languages=("glsl", "cuda")):
    """Each port of the cases: first good, then with each bug. What `cache` lacks needs its compiler on PATH."""
    for case in cases:
        original, targets = case.launch(), itertools.cycle(RADEONS)
        for language, geometry in case.ports.items():
            if language not in languages:
                continue
            for bug, kind, line, source in sources(case, language):
                if language == "hip":
                    binary = build_hip(case, next(targets), source, cache)
                else:
                    binary = build(case, language, source, cache)
                port = rrlab.open_port(original, binary, grid=geometry.grid, block=geometry.block)
                yield Variant(case, language, bug, kind, line, original, port)


def replay(launch):
    """A replay with the numerics under which the good ports are identical."""
    return rrlab.replay(launch, numerics="sm_90", fuse=False, progress=False)
