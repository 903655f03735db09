"""A capture shaped like those of a game: large, without PTX, and with everything in one arena."""

import struct

import numpy as np
import pytest

import rrlab
from tests.support import captures, fatbins
from tests.support.recordings import CASES, capture_path

ARENA_BASE, ARENA_SIZE = 0x7F4000000000, 45 << 20
REPEATS = 3


def recorded_launches():
    cases = [case for case, tier in CASES.items() if tier in ("core", "approx")]
    return [launch for case in cases for launch in rrlab.open_capture(capture_path(case)).launches]


def moved_into_arena(launch):
    """The same call, with its allocations spread over the arena."""
    places = {key: (3 + 7 * key) << 20 for key in launch.allocations}
    before = {places[key]: each.read() for key, each in launch.allocations.items()}
    arena = captures.Buffer(
        ARENA_BASE, ARENA_SIZE, before, {places[key]: launch.recorded.buffers[key] for key in places}
    )
    args = {offset: launch.args[offset : offset + 8] for offset in range(0, len(launch.args), 8)}
    args |= {at: captures.Pointer(arena, places[each.allocation] + each.delta) for at, each in launch.pointers.items()}
    return captures.Call(launch.kernel, args, launch.grid, launch.block, launch.shared)


def undefined_register_call():
    text = fatbins.empty_module("stores_undefined").replace("()", "(.param .u64 out, .param .u32 x)")
    body = ".reg .b64 %out; .reg .b32 %r<2>; ld.param.u64 %out, [out]; ld.param.u32 %r0, [x];"
    text = text.replace("ret;", body + "st.global.v2.u32 [%out], {%r0, %r1};")
    arena = captures.Buffer(ARENA_BASE, ARENA_SIZE, {64: b"\xff" * 8}, {64: struct.pack("<2I", 9, 0)})
    return text, captures.Call("stores_undefined", {0: captures.Pointer(arena, 64), 8: struct.pack("<I", 9)})


@pytest.mark.parametrize("writer", ["bridge", "hook"])
def test_every_launch_replays_to_its_recording(writer, tmp_path):
    launches = recorded_launches()
    text, undefined = undefined_register_call()
    modules = [text, *(rrlab.find_modules(launch.defaults.ptx, launch.kernel)[-1].text for launch in launches)]
    modules += [fatbins.empty_module(f"filler_{number}") for number in range(200 - len(modules))]
    (tmp_path / "nvngx.dll").write_bytes(fatbins.library(modules))
    calls, root = [undefined, *map(moved_into_arena, launches)], tmp_path / "capture"
    if writer == "bridge":
        captures.write_bridge(root, calls * REPEATS)
        whole = next((root / "dump").glob("launch-002-*"))
        whole.rename(whole.with_name(whole.name[:-7]))
    else:
        captures.write_hook(root, calls * REPEATS)
    assert sum(file.stat().st_size for file in root.rglob("*")) > 5e9

    capture = rrlab.open_capture(root, ptx=tmp_path / "nvngx.dll", numerics="sm_90")
    assert len(capture.launches) == REPEATS * len(calls)
    for call in calls:
        launch = capture.launch(call.kernel, frame=1)
        run = rrlab.replay(launch)
        assert rrlab.compare(launch.recorded, run).identical
        assert not np.array_equal(run.buffers[0], launch.allocations[0].read())
