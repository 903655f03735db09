"""`reference`: what a launch should compute, by a model of its kernel. An Engine runs a layer's plan for blocks."""

import math
import queue
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.dlss.call import LayerCall
from rrlab.dlss.custom import custom_reference
from rrlab.dlss.layers import WINDOW, LayerTensor
from rrlab.dlss.networks import VARIANTS, plan_layer
from rrlab.dlss.plan import Matrix, Plan, new_matrix
from rrlab.errors import Error, suggestion
from rrlab.executors import Executor, Task, block_ranges, check_executor, spread
from rrlab.model.launch import launch_inputs
from rrlab.model.memory import Lookup, block_numbers
from rrlab.model.writes import Patch
from rrlab.numerics.lanes.routines import address_of, call_routine
from rrlab.numerics.native import check_float_mode, is_compiled, native, native_entry
from rrlab.numerics.profiles import Profile, choose_profile, profile_named
from rrlab.options import core_count, positive
from rrlab.progress import announce, progress_bar

_LARGEST_BATCH = 64  # blocks; some tens of milliseconds at worst
Bytes = NDArray[np.uint8]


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

    For a port it is that of the original, and `blocks` are the original's.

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
    launch = call.launch
    everything = math.prod(launch.grid)
    numbers = np.arange(everything) if blocks is None else block_numbers(launch.grid, blocks)
    written = _output_buffers(call)
    if executor is None or len(numbers) == 1:
        _run(call, variant, profile, written, numbers, positive("threads", threads, core_count()), shown)
    else:
        _run_apart(call, variant, profile, written, numbers, positive("threads", threads, 1), shown, executor)
    unchanged = {key: each.read() for key, each in launch.allocations.items() if not (each.problem or key in written)}
    return Result(
        launch,
        Lookup("allocation", dict(sorted((unchanged | written).items()))),
        origin=f"{call.layer.name} reference ({variant})",
        numerics=profile.name,
        blocks=None if len(numbers) == everything else numbers,
        writes=call.writes(numbers),
    )


def choose_variant(call: LayerCall, variant: str | None) -> str:
    known = VARIANTS[call.layer.network]
    if variant is not None and variant not in known:
        advice = suggestion(str(variant), known)
        raise Error(f"{call.layer.name} has no variant {variant!r}.{advice} Its variants are {', '.join(known)}.")
    return variant or known[0]


class _Transfer(NamedTuple):
    """Between a tensor and a block's matrix."""

    tensor: Bytes  # [plane][y][x][byte]
    matrix: Bytes  # [row][byte]
    places: NDArray[np.int64]  # [row][x, y]
    halved: int


class Engine:
    """One thread's plan for a call. It writes to `buffers`, the allocations of the outputs, if they are given."""

    def __init__(self, call: LayerCall, variant: str, profile: Profile, buffers: Mapping[int, Bytes] | None) -> None:
        self._call, self.plan, layer = call, Plan(profile), call.layer
        weights = call.weights()
        for weight in weights.values():
            weight.flags.writeable = False
        sources = [tensor for tensor in layer.tensors if not tensor.is_output]
        inputs = {
            tensor.name: new_matrix((len(layer.places(tensor.is_half_size)), tensor.channels), layer.format)
            for tensor in sources
        }
        outputs = plan_layer(self.plan, layer, variant, weights, inputs)
        before = {
            key: call.launch.allocations[key].read() for key in {call.regions[each].allocation for each in inputs}
        }
        self._reads = [self._transfer(tensor, inputs[tensor.name], before) for tensor in sources]
        self._writes = [self._transfer(each, outputs[each.name], buffers) for each in layer.outputs if buffers]

    def run(self, blocks: NDArray[np.int64]) -> None:
        check_float_mode()
        reads, writes = _pair(self._reads, writable=False), _pair(self._writes, writable=True)
        run_windows(self.plan.table, reads, writes, blocks, self._call.launch.grid[0], self._call.shift)

    def _transfer(self, tensor: LayerTensor, matrix: Matrix, buffers: Mapping[int, Bytes]) -> _Transfer:
        placement = self._call.regions[tensor.name]
        height, width, channels = placement.region.shape
        planes = channels // (placement.region.planes or channels)
        data = buffers[placement.allocation][placement.start : placement.stop]
        rows = np.lib.stride_tricks.as_strided(matrix.view(np.uint8), (len(matrix), matrix.strides[0]))
        places = np.array(self._call.layer.places(tensor.is_half_size))
        return _Transfer(data.reshape(planes, height, width, -1), rows, places, int(tensor.is_half_size))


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
    written = {key: each.extent() for key, each in call.writes(numbers).buffers.items()}
    return {key: Patch.cut(buffers[key], each.start, each.stop) for key, each in written.items()}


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


def _pair(transfers: list[_Transfer], writable: bool) -> tuple[_Transfer, ...]:
    """Always two of the same types, so that Numba compiles once."""
    nothing = _Transfer(np.zeros((0, 0, 0, 0), np.uint8), np.zeros((0, 0), np.uint8), np.zeros((0, 2), np.int64), 0)
    pair = tuple(each._replace(tensor=np.asarray(each.tensor).view()) for each in (*transfers, nothing, nothing)[:2])
    for each in pair:
        each.tensor.flags.writeable = writable
    return pair


@native_entry
def run_windows(calls: Any, reads: Any, writes: Any, blocks: Any, grid_width: int, shift: Any) -> None:
    for block in blocks:
        left, top = WINDOW * (block % grid_width) - shift[0], WINDOW * (block // grid_width) - shift[1]
        for tensor, matrix, places, halved in reads:
            planes, height, width, size = tensor.shape
            for row in range(len(places)):
                x = _reflect((left >> halved) + places[row, 0], width)
                y = _reflect((top >> halved) + places[row, 1], height)
                for plane in range(planes):
                    _copy(matrix[row, plane * size :], tensor[plane, y, x], size)

        for number in range(len(calls)):
            call_routine(calls[number].routine, address_of(calls) + number * calls.itemsize, 0, 0, 0, 0)

        for tensor, matrix, places, halved in writes:
            planes, height, width, size = tensor.shape
            for row in range(len(places)):
                x, y = (left >> halved) + places[row, 0], (top >> halved) + places[row, 1]
                if 0 <= x < width and 0 <= y < height:
                    for plane in range(planes):
                        _copy(tensor[plane, y, x], matrix[row, plane * size :], size)


@native
def _reflect(position: int, length: int) -> int:
    return min(abs(position), 2 * length - 2 - abs(position))


@native
def _copy(target: Any, source: Any, size: int) -> None:
    for index in range(size):
        target[index] = source[index]
