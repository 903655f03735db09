"""A launch with its code and the options of its replay: all that the machine and the debugger start from."""

import math
from dataclasses import dataclass
from typing import Protocol

from rrlab.capture.launch import Launch
from rrlab.errors import CaptureError
from rrlab.executors import Inputs
from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Clusters
from rrlab.machine.runtime.scheduler import run_blocks
from rrlab.machine.state import RANKS
from rrlab.numerics import native
from rrlab.numerics.profiles import Profile
from rrlab.progress import announce

_COMPILED_UNNOTICED = 50  # handlers, which take about a second


class Code(Protocol):
    """A kernel as a front end holds it. It can be pickled, so that another process can lower it again."""

    @property
    def inputs(self) -> Inputs:
        """The files that it is read from."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should hear of how it was chosen."""

    def executable(self, setup: "Setup", keep_registers: bool) -> Executable:
        """Refuses what is not implemented, and a launch that does not fit."""


@dataclass(frozen=True)
class Setup:
    launch: Launch  # with the user's samplers
    code: Code
    profile: Profile
    fuse: bool = False
    tolerant: bool = False  # of accesses that are out of range
    max_steps: int | None = None  # of one block. Without it, time limits a run
    threads: int | None = None  # None: every core, for as long as the order of blocks cannot matter

    def executable(self, keep_registers: bool = False) -> Executable:
        """The debugger keeps every register in a slot of its own."""
        return self.code.executable(self, keep_registers)


def check_launch(launch: Launch, executable: Executable, problem: str | None = None) -> None:
    """Refuse a launch that has a problem which the front end found, or that passes a limit of the machine."""
    if problem := problem or _passed_limit(launch, executable):
        program, where = executable.program, f"the launch in {launch.path}" if launch.path else "the launch"
        raise CaptureError(f"{program.listing.name}:{program.line}: {launch.kernel} cannot run: {where} {problem}.")


def announce_compiling(executable: Executable) -> None:
    if executable.uncompiled > _COMPILED_UNNOTICED or not native.is_compiled(run_blocks):
        announce(
            "Compiling this kernel's instructions for your processor. It takes a few seconds, only the first time."
        )


def _passed_limit(launch: Launch, executable: Executable) -> str | None:
    memory, threads = executable.program.memory, math.prod(launch.block)
    if threads > limits.BLOCK_THREADS:
        return f"has {threads:,} threads in a block, and the limit is {limits.BLOCK_THREADS:,}"
    if any(size > limit for size, limit in zip(launch.grid, limits.GRID, strict=True)):
        return f"has a grid of {launch.grid} blocks, and the limit is {limits.GRID}"
    if (shared := len(memory.shared) + launch.shared) > limits.SHARED_BYTES:
        return f"takes {shared:,} bytes of shared memory, and the limit is {limits.SHARED_BYTES:,}"
    clusters = Clusters.of(executable.program, launch)
    if clusters.size > RANKS:
        return f"has {clusters.size:,} blocks in a cluster, and the limit is {RANKS}"
    if any(size % step for size, step in zip(launch.grid, clusters.shape, strict=True)):
        return f"has a grid of {launch.grid} blocks, which clusters of {clusters.shape} do not divide"
    size = clusters.size * (clusters.warps * executable.slots.size + threads * memory.stack_size)
    if size > limits.BLOCK_BYTES:
        unit = "block" if clusters.size == 1 else "cluster"
        return (
            f"takes {size:,} bytes of registers and local memory in a {unit}, and the limit is {limits.BLOCK_BYTES:,}"
        )
    return None
