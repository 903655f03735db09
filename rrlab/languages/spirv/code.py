"""The front end as a whole: a module and its pipeline, as the machine runs them."""

import atexit
import functools
import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rrlab.capture.launch import Launch
from rrlab.executors import Inputs
from rrlab.languages.spirv.lower import MALFORMED, block_of, entry_point, lower
from rrlab.languages.spirv.module import SpirvError, SpirvModule
from rrlab.languages.spirv.pipeline import LaunchImage, Pipeline
from rrlab.machine.assemble import Executable, assemble
from rrlab.machine.program import Program, Refusal
from rrlab.machine.setup import Setup, check_launch

_Addresses = tuple[tuple[int, int], ...]
_Images = tuple[tuple[int, LaunchImage], ...]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A long shader makes many lasting objects, which Python would search for cycles again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass(frozen=True)
class SpirvCode:
    """It holds the module's bytes, so a file that is built again changes no port that is open."""

    name: str
    data: bytes = field(repr=False)
    pipeline: Pipeline = field(default_factory=Pipeline)
    notes: tuple[str, ...] = ()
    noun = "shader"

    @property
    def inputs(self) -> Inputs:
        return Inputs.of([])

    @property
    def module(self) -> SpirvModule:
        return _module(self.name, self.data)

    @property
    def entry(self) -> str:
        return entry_point(self.module, self.pipeline.entry).name

    @property
    def block(self) -> tuple[int, int, int]:
        return _block(self.module, self.pipeline)

    @_collector_paused()
    def executable(self, setup: Setup, keep_registers: bool) -> Executable:
        launch, profile, fuse = setup.launch, setup.profile, setup.fuse
        addresses = tuple((key, each.base) for key, each in launch.allocations.items())
        images = tuple(
            (offset, LaunchImage(each.handle, each.kind, each.texels, each.sampler))
            for offset, each in launch.images.items()
        )
        program = _lowered(self.module, self.pipeline, fuse, addresses, images)
        try:
            executable = assemble(program, profile, keep_registers, optimises=_repays_optimising(program, launch))
            executable.verify()
        except Refusal as refusal:
            raise SpirvError(str(refusal)) from None
        except (*MALFORMED, RuntimeError) as error:
            raise SpirvError(f"{self.name} has operands of the wrong types. Check it with spirv-val.") from error
        misfit = f"has blocks of {launch.block} threads, and the shader's are {self.block}"
        check_launch(launch, executable, None if launch.block == self.block else misfit)
        return executable


def _repays_optimising(program: Program, launch: Launch) -> bool:
    """Optimising a step takes as long as some thousand warps take to run it, which shows in a long shader."""
    return len(program.steps) <= 10_000 or math.prod((*launch.grid, *launch.block)) >= 1 << 16


_block = functools.lru_cache(maxsize=32)(block_of)


@functools.lru_cache(maxsize=32)
@_collector_paused()
def _module(name: str, data: bytes) -> SpirvModule:
    return SpirvModule(name, data)


@functools.lru_cache(maxsize=32)
def _lowered(module: SpirvModule, pipeline: Pipeline, fuse: bool, addresses: _Addresses, images: _Images) -> Program:
    return lower(module, pipeline, fuse, dict(addresses), dict(images))


@atexit.register
def _forget_shaders() -> None:
    """Python would search these for cycles several times as it ends, which takes as long as lowering them did."""
    for cached in (assemble, _lowered, _block, _module):
        cached.cache_clear()
