"""Refuse a launch that a card would refuse, or that does not belong to the kernel."""

import math

from rrlab.capture.launch import Launch
from rrlab.errors import CaptureError
from rrlab.machine import limits
from rrlab.machine.assemble import Program
from rrlab.machine.state import LANES, SHARED_START


def check_launch(launch: Launch, program: Program) -> None:
    if problem := _problem(launch, program):
        entry = program.linked.entry
        where = f"the launch in {launch.path}" if launch.path else "the launch"
        raise CaptureError(f"{program.module.name}:{entry.line}: {entry.name} cannot run: {where} {problem}.")


def _problem(launch: Launch, program: Program) -> str | None:
    directives, sizes = program.linked.entry.directives, program.linked.sizes
    threads, shared = math.prod(launch.block), sizes["shared"] - SHARED_START + launch.shared
    most_threads = min(limits.BLOCK_THREADS, math.prod(directives.get("maxntid", (limits.BLOCK_THREADS,))))
    required = (*directives["reqntid"], 1, 1)[:3] if "reqntid" in directives else launch.block
    if threads > most_threads:
        return f"has {threads:,} threads in a block, and the limit is {most_threads:,}"
    if required != launch.block:
        return f"has blocks of {launch.block} threads, and the kernel requires {required}"
    if any(size > limit for size, limit in zip(launch.grid, limits.GRID, strict=True)):
        return f"has a grid of {launch.grid} blocks, and the limit is {limits.GRID}"
    if shared > limits.SHARED_BYTES:
        return f"takes {shared:,} bytes of shared memory, and the limit is {limits.SHARED_BYTES:,}"
    if (size := -(-threads // LANES) * program.slots.size + threads * program.lowered.stack_size) > limits.BLOCK_BYTES:
        return f"takes {size:,} bytes of registers and local memory in a block, and the limit is {limits.BLOCK_BYTES:,}"
    if len(launch.args) < sizes["param"]:
        return f"has {len(launch.args)} bytes of arguments, and the kernel takes {sizes['param']}. Is this its PTX?"
    if math.prod(directives.get("reqnctapercluster", ())) > 1 or (
        "explicitcluster" in directives and "reqnctapercluster" not in directives
    ):
        return "runs in clusters, which rrlab does not implement"
    return None
