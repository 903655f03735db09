"""What the fuzzer drives: each reader of files, as far as a user's first calls go, with sound inputs to start from."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rrlab
from rrlab.capture.ptx import search_bytes
from rrlab.languages.ptx.parse import parse
from rrlab.model.defaults import ModuleText
from tests.support import fatbins
from tests.support.captures import (
    Array,
    Buffer,
    Call,
    Pointer,
    Surface,
    Texture,
    texture_created,
    write_bridge,
    write_hook,
)

GRAMMAR = """.version 8.7 .target sm_89, debug .address_size 64 .file 1 "k.cu", 7, 8 // a comment
.const .v2 .u32 c[][1] = {{{1, 2}}}; .global .u8 g[] = {0xFF(generic(c) + 4), 1 ? 2 : (.s64) 3 << 1, ~7 % 0b11};
.extern .shared .align 16 .b8 d[]; .global .f64 e[3] = {1.5e3 / -2., 0d3FF0000000000000, 0f3F800000};
.global .attribute(.managed) .samplerref m = {filter_mode = nearest}; .tex .u64 old;
.func (.reg .b32 r) f(.param .align 4 .b8 a[4], .reg .v2 .b16 b) .noreturn;
.visible .entry k(.param .u64 .ptr .global p) .maxntid 1, 2 .pragma "nounroll"; {
.reg .pred %p<2>; .reg .v2 .b32 v; .shared .b32 s<2>; .loc 1 2 3, function_name n+1, inlined_at 1 2 3
t: .branchtargets L, L<1>; q: .callprototype _ (.param .b32 _); u: .calltargets f; /* another */
L: @!%p1 op.b32 {v.x, _}|%p0, [c + -4, {v.y}], g[1], g[%p0+1], s1, 1.5, !%p0, -v.x; { call (v.x), f, (1); }
L0: ld .global.u32 %p1.b0, [WARP_SZ].unified, %tid.x;
} .alias f, f; .section .debug { .b8 1 }"""
_REGIONS = [
    {"name": "a", "argument": 8, "dtype": "f16", "shape": [{"argument": 0, "divide": 2}, 4], "dims": ["y", "x"]},
    {"name": "b", "argument": 16, "dtype": "e4m3", "shape": [2, 8], "offset": 16, "planes": 4},
    {"name": "c", "argument": 40, "dtype": "f32", "shape": [3, 2], "strides": [1, {"argument": 4, "type": "u8"}]},
]
DOCUMENTS = {
    "rrlab.json": {"numerics": "sm_90", "fuse": True, "device": "a card", "driver": "580", "notes": ["a note"]},
    "regions.json": {"kernels": {"demo_*": _REGIONS}},
    "recording.json": {
        "seen": 3,
        "recorded": 2,
        "bytes": 9,
        "unrecorded": [{"kernel": "k", "launches": 1, "reason": "r"}],
    },
}


class Target(NamedTuple):
    read: Callable[[bytes], None]
    seeds: list[bytes]


def ptx(_: Path) -> Target:
    def read(data: bytes) -> None:
        module = ModuleText("fuzz.ptx", data)
        repr(module)
        parse(module.text, module.name)

    compiled = Path(__file__).parents[1] / "data/captures/transpose_tiles/ptx/transpose_tiles.ptx"
    return Target(read, [GRAMMAR.encode(), compiled.read_bytes(), fatbins.empty_module("k").encode("utf-16")])


def fatbin(_: Path) -> Target:
    def read(data: bytes) -> None:
        repr(search_bytes("fuzz.dll", data))

    text = fatbins.empty_module("k")
    mixed = fatbins.container(fatbins.entry("code", kind=fatbins.CUBIN), fatbins.entry(text, "plain", header_size=48))
    return Target(read, [fatbins.library([text] * 3), mixed, fatbins.cubin({b".nv_debug_ptx_txt": text.encode()})])


def manifest(folder: Path) -> Target:
    """The seeds of both layouts go to both, since some records mean most beside a dump and some beside image files."""
    roots = [write_bridge(folder / "bridge", [_call()]), write_hook(folder / "hook", [_call()], images=True)]
    files = [next(root.rglob("manifest.txt")) for root in roots]
    seeds = [file.read_bytes() for file in files]

    def read(data: bytes) -> None:
        files[which := len(data) % 2].write_bytes(data)
        use_capture(roots[which])

    return Target(read, [*seeds, seeds[0] + b"variable 1 table\nimage-unknown 32 0x5 not created here\n"])


def log(folder: Path) -> Target:
    """The dump's names are cut, so that the log's lines about files are read too."""
    root = write_bridge(folder, [_call(), _call()], name_limit=len("launch-001-demo_layer-arg048-te"))

    def read(data: bytes) -> None:
        (root / "run/run.log").write_bytes(data)
        use_capture(root)

    return Target(read, [(root / "run/run.log").read_bytes()])


def documents(folder: Path) -> Target:
    root = write_bridge(folder, [_call()])

    def read(data: bytes) -> None:
        name = "regions.json" if b"kernels" in data else "recording.json" if b"seen" in data else "rrlab.json"
        (root / name).write_bytes(data)
        try:
            use_capture(root)
        finally:
            (root / name).unlink()

    return Target(read, [json.dumps({"version": 1, **fields}).encode() for fields in DOCUMENTS.values()])


TARGETS = {target.__name__: target for target in (ptx, fatbin, manifest, log, documents)}


def use_capture(root: Path) -> None:
    capture = rrlab.open_capture(root)
    _show(capture)
    for launch in capture.launches:
        _show(launch)
        for memory in (*launch.allocations.values(), *launch.images.values()):
            with suppress(rrlab.Error):
                memory.private_copy()
        for region in launch.regions.values():
            placement = region.place(launch)
            placement.read(launch.allocations[placement.allocation].read())
        if launch.has_recording:  # a manifest of the other layout does not account for the recorded files
            _show(recorded := launch.recorded)
            dict(recorded.buffers), dict(recorded.surfaces)


def _show(shown: rrlab.Capture | rrlab.Launch | rrlab.Result) -> None:
    repr(shown).encode()
    shown._repr_html_().encode()


def _call() -> Call:
    arena, output = Buffer(0x7F3A10000000, 256, np.arange(128, dtype=np.uint16)), Buffer(0x7F3A10200000, 64)
    args = {
        0: np.array([6, 4], np.int32).tobytes(),
        8: Pointer(arena),
        16: Pointer(arena, 128),
        40: Pointer(output),
        48: Texture(0x7F3A20001000, Array(3, 2, 4, 16, np.arange(24, dtype=np.float16))),
        56: Surface(0x7F3A20002000, Array(5, 2, 1, 32, np.ones(10, np.float32), address=0x55D1C0)),
    }
    lines = [
        "cuArray3DCreate->v2 width=3 height=2 depth=0 format=16 channels=4 flags=0x2 result=0 array=0x55d0c0",
        "d4rRegisterLinearTexture object=0x7f3a20001000 3x2 format=16 channels=4",
        "cuTexObjectDestroy object=0x7f3a20001000 result=0",
        texture_created(0x7F3A20001000, filtering=1).replace(" result", f" border={'3f800000' * 4} result"),
        "cuSurfObjectDestroy object=0x7f3a20002008 result=0",
        "cuSurfObjectCreate descriptor=0x2ef39d40 result=0 object=0x7f3a20002008",
    ]
    return Call("demo_layer", args, (3, 2, 1), (32, 1, 2), 128, log_before=lines)
