"""The arrays of one running block, and reading them from Python while it is stopped."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Clusters
from rrlab.machine.program import Geometry, Item
from rrlab.machine.registers import Constant, Register
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.repeatability import reduction_rows
from rrlab.machine.state import (
    ALL_LANES,
    BLOCK,
    LANES,
    LOG_LENGTH,
    LOG_RESERVE,
    RANK_SHIFT,
    SEGMENT,
    WARP,
    WINDOWS,
    WRITE,
    Allows,
)

_LONGEST_STRING = 1 << 16


class Machine(NamedTuple):
    """It runs one block after another, or one cluster. See `state` for the records."""

    block: NDArray[np.void]  # one record
    warps: NDArray[np.void]
    registers: NDArray[np.uint32]  # [warp][word]
    shared: NDArray[np.uint8]
    local: NDArray[np.uint8]  # [thread][byte]
    segments: NDArray[np.void]
    log: NDArray[np.void]
    rows: NDArray[np.void]
    operands: NDArray[np.int32]
    runs: NDArray[np.int64]  # for each row, how often a warp ran it
    strays: NDArray[np.int64]  # for each row, how often it went out of range
    super_runs: NDArray[np.int64]  # and how often its superinstruction ran, for which the later rows count nothing
    grid: tuple[int, int, int]
    start: int  # the first row
    stack_start: int

    @property
    def size(self) -> int:
        """Without the log's reserve, whose pages few kernels ever touch."""
        arrays = (self.registers, self.shared, self.local, self.log[:-LOG_RESERVE], self.runs, self.strays)
        return sum(each.nbytes for each in arrays)


def build_machine(executable: Executable, launch: Launch, memory: Memory, tolerant: bool) -> Machine:
    program, layout = executable.program, executable.program.memory
    clusters = Clusters.of(program, launch)
    threads = clusters.warps * LANES if program.lane_mask else int(np.prod(launch.block))
    warps = _new_warps(clusters, threads)
    registers = _aligned_zeros(len(warps) * executable.slots.size).reshape(len(warps), -1)
    first_shared = layout.shared.start - layout.reserved_shared
    shared_size = layout.shared.stop + launch.shared - first_shared
    shared = _aligned_zeros(clusters.size * shared_size)
    stacks = (len(warps) - clusters.warps) * LANES + threads
    local = _aligned_zeros(stacks * layout.stack_size).reshape(stacks, layout.stack_size)
    rank, thread = np.divmod(np.arange(len(warps) * LANES).reshape(-1, LANES), clusters.warps * LANES)
    geometry = Geometry(thread, launch.block, launch.grid, launch.shared, len(layout.shared), rank, program.cluster)
    _preset(registers, executable, geometry)

    own = [
        (WINDOWS["shared"] + (number << RANK_SHIFT) + first_shared, shared_size, part.ctypes.data, 0, -1, Allows.WRITE)
        for number, part in enumerate(shared.reshape(clusters.size, shared_size))
    ]
    own.append((WINDOWS["local"], 0, local.ctypes.data, local.shape[1], -1, Allows.WRITE))
    segments = np.concatenate([memory.segments, np.array(own, SEGMENT)])
    segments = segments[np.argsort(segments["base"].view(np.uint64), kind="stable")]
    shared_at, local_at = (np.flatnonzero(segments["base"] == segment[0])[0] for segment in (own[0], own[-1]))
    log, block = np.empty(LOG_LENGTH, WRITE), np.zeros(1, BLOCK)
    for name, value in {
        "number": -1,
        "tolerant": tolerant,
        "only_reduces": bool(reduction_rows(program)),
        "blocks": clusters.size,
        "block_warps": clusters.warps,
        "threads": threads,
        "subgroup": executable.program.subgroup,
        "cleared_start": executable.slots.cleared.start,
        "cleared_stop": executable.slots.cleared.stop,
        "stack_headroom": layout.stack_headroom,
        "segments": segments.ctypes.data,
        "segment_count": len(segments),
        "shared_segments": segments[shared_at:].ctypes.data,
        "local_segment": segments[local_at:].ctypes.data,
        "images": memory.images.records.ctypes.data,
        "log": log.ctypes.data,
        "lock": memory.lock.ctypes.data,
    }.items():
        block[name] = value
    runs, strays, super_runs = np.zeros((3, len(executable.rows)), np.int64)
    return Machine(
        block,
        warps,
        registers.view(np.uint32),
        shared,
        local,
        segments,
        log,
        executable.rows,
        executable.operands,
        runs,
        strays,
        super_runs,
        launch.grid,
        executable.start,
        layout.stack_start,
    )


def _new_warps(clusters: Clusters, threads: int) -> NDArray[np.void]:
    warps = np.zeros(clusters.size * clusters.warps, WARP)
    ranks, numbers = np.divmod(np.arange(len(warps)), clusters.warps)
    warps["rank"], warps["distance"], warps["place"] = ranks, clusters.distances[ranks], clusters.places[ranks]
    warps["lanes"] = ALL_LANES >> np.maximum(LANES * (numbers + 1) - threads, 0)
    return warps


def _preset(registers: NDArray[np.uint8], executable: Executable, geometry: Geometry) -> None:
    """Fill the slots that no block changes."""
    constants = executable.slots.constants
    registers[:, : len(constants)] = constants
    for register, preset in executable.program.presets.items():
        size = 4 if register.width == 1 else register.width // 8  # a predicate's value is its mask of lanes
        offset = executable.slots.offsets[register]
        registers[:, offset : offset + LANES * register.width // 8].view(f"u{size}")[:] = preset(geometry)


def _aligned_zeros(size: int) -> NDArray[np.uint8]:
    """With cache lines of its own, so that no vector straddles two and no other thread shares one."""
    spare = np.zeros(size + 128, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size]


def register_lanes(machine: Machine, executable: Executable, warp: int, item: Item) -> NDArray[Any]:
    """A writable view of a register that is no predicate."""
    assert isinstance(item, Register | Constant)
    start, size = executable.slots.offsets[item], item.width // 8
    return machine.registers.view(np.uint8)[warp, start : start + LANES * size].view(f"u{size}")


def view_of(segment: np.void, thread: int = 0) -> NDArray[np.uint8]:
    """A segment's bytes, for as long as its machine and Memory live."""
    host = int(segment["host"]) + thread * int(segment["stride"])
    return np.asarray((ctypes.c_uint8 * int(segment["size"])).from_address(host), np.uint8)


def read_bytes(machine: Machine, thread: int, address: int, most: int) -> bytes:
    """Up to `most` bytes at a generic address: fewer, or none, where the memory ends."""
    for segment in machine.segments:
        offset = address - int(segment["base"]) % (1 << 64)
        if 0 <= offset < segment["size"]:
            return view_of(segment, thread)[offset : offset + most].tobytes()
    return b""


def read_string(machine: Machine, thread: int, address: int) -> str:
    if not address:
        return "(null)"
    return read_bytes(machine, thread, address, _LONGEST_STRING).partition(b"\0")[0].decode(errors="replace")
