"""What a wave finds when it starts: its first registers, and the arguments that the runtime adds to its own."""

import struct

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.code_object import KernelDescriptor
from rrlab.machine.building import Scalar, operation_of
from rrlab.machine.effects import Lanewise
from rrlab.machine.program import Geometry
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES, WINDOWS
from rrlab.numerics.formats import PRED, U32
from rrlab.numerics.lanes import Value

HAS_WAVES_OF_32, HAS_DYNAMIC_STACK = 1 << 10, 1 << 11  # among a descriptor's properties

_PACKET_SIZE = 64
# In the order of their bits among the properties, with how many scalar registers each takes.
_USER_REGISTERS = {"scratch": 4, "packet": 2, "queue": 2, "arguments": 2, "dispatch": 2, "flat": 2, "private": 1}


def argument_segment(kernel: KernelDescriptor, launch: Launch) -> bytes:
    """The launch's arguments with the hidden ones, and after those the dispatch packet.

    Pointers to the runtime's own services, such as printf's buffer and the heap, are null.
    """
    dimensions = max(axis + 1 for axis in range(3) if axis == 0 or launch.grid[axis] * launch.block[axis] > 1)
    hidden = {
        **{f"hidden_block_count_{axis}": size for axis, size in zip("xyz", launch.grid, strict=True)},
        **{f"hidden_group_size_{axis}": size for axis, size in zip("xyz", launch.block, strict=True)},
        "hidden_grid_dims": dimensions,
        "hidden_dynamic_lds_size": launch.shared,
        "hidden_shared_base": WINDOWS["shared"] >> 32,
        "hidden_private_base": WINDOWS["local"] >> 32,
    }
    segment = bytearray(launch.args[: own_size(kernel)].ljust(_packet_offset(kernel), b"\0"))
    for kind, offset, size in kernel.arguments:
        if kind in hidden:
            segment[offset : offset + size] = (hidden[kind] % (1 << 8 * size)).to_bytes(size, "little")
    threads = (blocks * size % (1 << 32) for blocks, size in zip(launch.grid, launch.block, strict=True))
    sizes = kernel.private_size, kernel.shared_size + launch.shared
    packet = struct.pack("<2xH3H2x3I2I8xQ", dimensions, *launch.block, *threads, *sizes, WINDOWS["param"])
    return bytes(segment) + packet.ljust(_PACKET_SIZE, b"\0")


def own_size(kernel: KernelDescriptor) -> int:
    """Of the arguments that the kernel declares."""
    own = [offset + size for kind, offset, size in kernel.arguments if not kind.startswith("hidden_")]
    return max(own, default=0) if kernel.arguments else kernel.arguments_size


def _packet_offset(kernel: KernelDescriptor) -> int:
    """Compilers widen loads of arguments past their end."""
    return kernel.arguments_size + -kernel.arguments_size % _PACKET_SIZE + _PACKET_SIZE


def start_wave(code: WaveBuilder, kernel: KernelDescriptor) -> dict[Register, int]:
    """Add the steps that set the first registers. Returns those that hold the block's index, with their axes."""
    code.guard = None
    block = [Scalar(Register(f"workgroup_id_{axis}", "u32", is_visible=True), U32) for axis in "xyz"]
    _set_user_registers(code, kernel)
    if code.generation >= 12:
        code.assign("ttmp9", block[0])
        code.assign("ttmp7", code.apply(operation_of(_as_halves), U32, *block[1:]))
        code.assign("ttmp8", code.preset("wave_id", lambda geometry: geometry.thread // LANES << 25))
    enabled = [each for axis, each in enumerate(block) if kernel.resources_2 >> 7 + axis & 1]
    if kernel.resources_2 >> 10 & 1:
        enabled.append(code.preset("workgroup_info", _workgroup_info))
    for number, each in enumerate(enabled, kernel.resources_2 >> 1 & 31):
        code.assign(f"s{number}", each)

    axes = range(min(kernel.resources_2 >> 11 & 3, 2) + 1)
    code.assign("v0", code.preset("workitem_id", lambda at: sum(at.thread_index(axis) << 10 * axis for axis in axes)))
    exists = code.preset("is_workitem", lambda at: (at.thread < np.prod(at.block)).astype(int), is_visible=False)
    code.assign("exec_lo", code.apply(operation_of(_is_set), PRED, exists))
    code.finish()
    return {each.item: axis for axis, each in enumerate(block) if isinstance(each.item, Register)}


def _set_user_registers(code: WaveBuilder, kernel: KernelDescriptor) -> None:
    values = {
        "packet": WINDOWS["param"] + _packet_offset(kernel),
        "arguments": WINDOWS["param"],
        "private": kernel.private_size,
    }
    words = [
        values.get(name, 0) >> 32 * word
        for bit, (name, count) in enumerate(_USER_REGISTERS.items())
        for word in range(count if kernel.properties >> bit & 1 else 0)
    ]
    for number, word in enumerate(words):
        code.assign(f"s{number}", Scalar.of(word))


def _workgroup_info(geometry: Geometry) -> Lanewise:
    """The number of waves, this wave's number from bit 20, and a top bit in the first."""
    wave = geometry.thread // LANES
    return np.asarray(np.where(wave == 0, 1 << 31, wave << 20) + int(wave.max()) + 1)


def _as_halves(a: Value, b: Value) -> Value:
    return a | b << 16


def _is_set(a: Value) -> Value:
    return a != 0
