"""From a launch and a user's options to a program that is ready to run."""

import math
from dataclasses import dataclass, replace

from rrlab.capture.defaults import choose_fuse, choose_ptx
from rrlab.capture.launch import Launch, check_is_launch
from rrlab.capture.samplers import Samplers, check_offsets, checked_samplers, with_samplers
from rrlab.errors import Error
from rrlab.languages.ptx.kernel import check_launch
from rrlab.languages.ptx.link import Captured
from rrlab.languages.ptx.module_text import PtxSource
from rrlab.languages.ptx.sources import load_kernel
from rrlab.machine import limits
from rrlab.machine.assemble import Program, assemble
from rrlab.machine.runtime.options import Options
from rrlab.machine.runtime.scheduler import run_blocks
from rrlab.numerics import native
from rrlab.numerics.profiles import choose_profile
from rrlab.options import positive
from rrlab.progress import announce

_COMPILED_UNNOTICED = 50  # handlers, which take about a second


@dataclass(frozen=True)
class Setup:
    launch: Launch  # with the user's samplers
    program: Program
    options: Options
    fuse: bool
    notes: tuple[str, ...]
    source: PtxSource


def set_up(
    launch: Launch,
    ptx: PtxSource | None,
    numerics: str | None,
    fuse: bool | None,
    samplers: Samplers | None,
    out_of_range: str,
    max_steps: int | None,
    keep_registers: bool = False,
) -> Setup:
    """`keep_registers` is for the debugger, which has tighter limits as it records every step."""
    check_is_launch(launch)
    if out_of_range not in ("error", "zero"):
        raise Error(f'out_of_range must be "error" or "zero", not {out_of_range!r}.')
    steps = positive("max_steps", max_steps, limits.RECORDED_STEPS if keep_registers else limits.BLOCK_STEPS)
    seconds = limits.RECORDING_SECONDS if keep_registers else limits.STALL_SECONDS
    if samplers := checked_samplers(samplers):
        check_offsets(samplers, {offset for offset, image in launch.images.items() if image.kind == "texture"})
        launch = replace(launch, images=with_samplers(launch.images, samplers))
    profile = choose_profile(numerics, launch.defaults.numerics)
    fuse = choose_fuse(fuse, launch.defaults)
    source = choose_ptx(ptx, launch.defaults, launch.kernel)
    kernel = load_kernel(source, launch.kernel)
    captured = (Captured(each.variable, each.base, each.size) for each in launch.allocations.values() if each.variable)
    program = assemble(kernel.module, kernel.entry, profile, fuse, keep_registers, tuple(captured))
    check_launch(launch, program)
    options = Options(None, out_of_range == "zero", steps, seconds if max_steps is None else math.inf, profile)
    return Setup(launch, program, options, fuse, kernel.notes, source)


def announce_compiling(program: Program) -> None:
    if program.uncompiled > _COMPILED_UNNOTICED or not native.is_compiled(run_blocks):
        announce(
            "Compiling this kernel's instructions for your processor. It takes a few seconds, only the first time."
        )
