"""`replay`, and how any call finds the front end for a launch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from rrlab.capture.launch import Launch, check_is_launch
from rrlab.errors import Error
from rrlab.executors import Executor, check_executor
from rrlab.languages.ptx.kernel import PtxCode
from rrlab.machine.replay import Replay, run_replay
from rrlab.machine.setup import Code, Setup
from rrlab.model.defaults import PtxSource, choose_fuse, choose_ptx
from rrlab.model.images import Samplers, check_offsets, checked_samplers, with_samplers
from rrlab.numerics.profiles import choose_profile
from rrlab.options import positive, remembered


@dataclass(frozen=True)
class ReplayOptions:
    """The keywords of `replay` that decide what a block computes. None stands for the capture's own."""

    ptx: PtxSource | None = None
    numerics: str | None = None
    fuse: bool | None = None
    samplers: Samplers | None = None
    out_of_range: str = "error"
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.out_of_range not in ("error", "zero"):
            raise Error(f'out_of_range must be "error" or "zero", not {self.out_of_range!r}.')
        positive("max_steps", self.max_steps, 1)

    def set_up(self, launch: Launch) -> Setup:
        check_is_launch(launch)
        max_steps = None if self.max_steps is None else int(self.max_steps)
        if samplers := checked_samplers(self.samplers):
            check_offsets(samplers, {offset for offset, image in launch.images.items() if image.kind == "texture"})
            launch = replace(launch, images=with_samplers(launch.images, samplers))
        profile, fuse = choose_profile(self.numerics, launch.defaults.numerics), choose_fuse(self.fuse, launch.defaults)
        code = self._code_of(launch)
        return Setup(launch, code, profile, fuse, tolerant=self.out_of_range == "zero", max_steps=max_steps)

    def _code_of(self, launch: Launch) -> Code:
        if launch.code is None:
            return PtxCode(choose_ptx(self.ptx, launch.defaults, launch.kernel), launch.kernel)
        if self.ptx is not None:
            raise Error(f"This launch runs {launch.code.name}, so ptx= does not apply. Use open_port for other code.")
        return cast(Code, launch.code)


@remembered
def replay(
    launch: Launch,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
    threads: int | None = None,
    *,
    samplers: Samplers | None = None,
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Replay:
    """Run the launch's kernel on the CPU, and return the memory afterwards.

    - `ptx`, `numerics`, `fuse`: by default the capture's. Without one there, the profile is "ideal".
    - `blocks`: (x, y) or (x, y, z) tuples; by default the whole grid. They see memory as it was before the launch.
    - `threads`: by default every core, or one if blocks signal to each other, as with atomic operations.
    - `samplers`: those of textures, by argument offset, as {48: "linear,clamp,normalized"}; by default the log's.
    - `out_of_range`: with "zero", such a load gives zeros and such a store is dropped; the Result's notes list them.
    - `max_steps`: how many statements the warps of one block may run. By default a loop counts as endless when no
      block has finished for 25 seconds.
    - `progress`: False keeps quiet. Otherwise compiling is announced, and a run of over a second shows a bar.
    - `executor`: a concurrent.futures executor or a Dask client, whose workers run ranges of blocks, each on one thread
      unless `threads` is given. If blocks communicate through memory, that is announced and all of them run here.
    """
    check_executor(executor)
    setup = ReplayOptions(ptx, numerics, fuse, samplers, out_of_range, max_steps).set_up(launch)
    return run_replay(replace(setup, threads=threads), blocks, progress is not False, executor)
