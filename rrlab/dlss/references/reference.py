"""`reference`: what a launch should compute, by a model of its kernel."""

import math
import queue
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.dlss.call import LayerCall
from rrlab.dlss.references.custom import custom_reference
from rrlab.dlss.references.engine import Bytes, Engine, choose_variant, run_windows
from rrlab.executors import Executor, Task, block_ranges, check_executor, spread
from rrlab.model.launch import launch_inputs
from rrlab.model.memory import Lookup, block_numbers
from rrlab.model.writes import Patch
from rrlab.numerics.native import is_compiled
from rrlab.numerics.profiles import Profile, choose_profile, profile_named
from rrlab.options import core_count, positive
from rrlab.progress import announce, progress_bar

_LARGEST_BATCH = 64  # blocks; some tens of milliseconds at worst


def reference(
    launch: Launch,
    variant: str | None = None,
    numerics: str | None = None,
    blocks: Iterable[Sequence[int]] | None = None,
    threads: int | None = None,
    *,
    layer: str | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Result:
    """The memory after a launch of a K or M layer, or of a kernel given to `register_reference`.

    - `variant`: "fragment" (the default), "legacy" or "vendor" for K; "clamp" (the default) or "noclamp" for M.
    - `numerics`: the profile for matrix steps and functions; by default the capture's, or else "ideal".
    - `blocks`, `threads`, `progress`, `executor`: as for `replay`. A registered function always runs in this process.
    - `layer`: a name such as "k-enc2", for a kernel that has another name than the layer's.
    """
    check_executor(executor)
    shown = progress is not False
    if layer is None and isinstance(launch, Launch) and (own := custom_reference(launch, variant, numerics, blocks)):
        if executor is not None and shown:
            announce(f"The {own.origin} computes a whole launch at once, so it ran in this process.")
        return own
    call = LayerCall.of(launch, layer)
    variant, profile = choose_variant(call, variant), choose_profile(numerics, launch.defaults.numerics)
    everything = math.prod(launch.grid)
    numbers = np.arange(everything) if blocks is None else block_numbers(launch.grid, blocks)
    written = _output_buffers(call)
    if executor is None or len(numbers) == 1:
        _run(call, variant, profile, written, numbers, positive("threads", threads, core_count()), shown)
    else:
        _run_apart(call, variant, profile, written, numbers, positive("threads", threads, 1), shown, executor)
    unchanged = {key: each.read() for key, each in launch.allocations.items() if not (each.problem or key in written)}
    return Result(
        call.launch,
        Lookup("allocation", dict(sorted((unchanged | written).items()))),
        origin=f"{call.layer.name} reference ({variant})",
        numerics=profile.name,
        blocks=None if len(numbers) == everything else numbers,
        writes=call.writes(numbers),
    )


def _output_buffers(call: LayerCall) -> dict[int, Bytes]:
    keys = {each.allocation for each in call.outputs.values()}
    return {key: call.launch.allocations[key].private_copy() for key in keys}


def _run_apart(
    call: LayerCall,
    variant: str,
    profile: Profile,
    buffers: dict[int, Bytes],
    numbers: NDArray[np.int64],
    threads: int,
    shown: bool,
    executor: Executor,
) -> None:
    """A model reads only the memory before the launch, so its blocks can always run apart."""
    shares, inputs = [numbers[each] for each in block_ranges(executor, len(numbers))], launch_inputs(call.launch)
    work = partial(_patches, call.launch, call.layer.name, variant, profile.name, threads)
    with (
        spread(executor, (Task(partial(work, share), inputs) for share in shares)) as outcomes,
        progress_bar(call.layer.name, len(numbers), "block", shown) as report,
    ):
        done, finished = 0, {}
        for position, patches in outcomes:
            finished[position] = patches
            report(done := done + len(shares[position]))
    for _, patches in sorted(finished.items()):
        for key, patch in patches.items():
            patch.apply(buffers[key])


def _patches(
    launch: Launch, layer: str, variant: str, numerics: str, threads: int, numbers: NDArray[np.int64]
) -> dict[int, Patch]:
    call, numbers = LayerCall.of(launch, layer), np.array(numbers)  # Dask's may be read-only, another type to Numba
    buffers = _output_buffers(call)
    _run(call, variant, profile_named(numerics), buffers, numbers, threads, shown=False)
    return {key: Patch.cut(buffers[key], each.start, each.stop) for key, each in call.writes(numbers).buffers.items()}


def _run(
    call: LayerCall,
    variant: str,
    profile: Profile,
    buffers: dict[int, Bytes],
    numbers: NDArray[np.int64],
    threads: int,
    shown: bool,
) -> None:
    batches = np.array_split(numbers, max(min(len(numbers), 4 * threads), len(numbers) // _LARGEST_BATCH))
    idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()
    idle.put(first := Engine(call, variant, profile, buffers))
    if shown and not is_compiled(run_windows):
        announce("Compiling the reference model for your processor. It takes a few seconds, only the first time.")
    first.run(numbers[:0])

    def work(batch: NDArray[np.int64]) -> int:
        try:
            engine = idle.get_nowait()
        except queue.Empty:
            engine = Engine(call, variant, profile, buffers)
        engine.run(batch)
        idle.put(engine)
        return len(batch)

    pool, done = ThreadPoolExecutor(threads, "rrlab"), 0
    try:
        with progress_bar(call.layer.name, len(numbers), "block", shown) as report:
            for count in pool.map(work, batches):
                report(done := done + count)
    finally:
        pool.shutdown(cancel_futures=True)  # `with` would run all batches after a Ctrl-C within `map`
