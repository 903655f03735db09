"""`record`, and what the recorder does at each call of the driver."""

import atexit
import errno
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.launch import Launch
from rrlab.devices.cuda.driver import CudaError, Driver
from rrlab.devices.recorder.cupti import (
    LAUNCHES,
    DriverCall,
    KernelCall,
    Subscription,
    argument_block,
    find_cupti,
    kernel_call,
    new_texture,
)
from rrlab.devices.recorder.folder import Folder, new_folder
from rrlab.devices.recorder.gate import Gate, GateClosed
from rrlab.devices.recorder.graphs import GRAPH_CHANGES, GRAPH_LAUNCH, Graphs
from rrlab.devices.recorder.modules import LOADS, Modules
from rrlab.devices.recorder.request import DEFAULT_MAX_BYTES, Request, Unrecordable
from rrlab.devices.recorder.snapshot import Snapshot
from rrlab.devices.recorder.sources import (
    Block,
    FrameworkCall,
    Source,
    block_at,
    framework_call,
    is_autotuning,
    pytorch_blocks,
    regions_of,
)
from rrlab.devices.recorder.turns import PATIENCE, GpuWaiter, Turns
from rrlab.errors import Error, PtxError
from rrlab.files import PathLike
from rrlab.languages.ptx.sources import Kernel, load_kernel
from rrlab.model.defaults import Defaults, ModuleText
from rrlab.model.memory import checked_cluster, checked_geometry, word_at
from rrlab.numerics.profiles import profile_of_architecture

# How the names of the driver's functions start.
_BEGIN_CAPTURE, _END_CAPTURE, _NEW_TEXTURE = "cuStreamBegin", "cuStreamEndCapture", "cuTexObjectCreate"
_WRITERS = (*LAUNCHES, GRAPH_LAUNCH, "cuMemcpy", "cuMemset")
_PREFIXES = (*_WRITERS, *LOADS, *GRAPH_CHANGES, _NEW_TEXTURE, _BEGIN_CAPTURE, _END_CAPTURE)
_DEFAULT_STREAMS = (0, 2)  # each of these may be the calling thread's own

_DURING_CAPTURE = "A CUDA graph was being captured, which waiting for the GPU would have spoilt."
_GPU_BUSY = f"Earlier work on the GPU did not end within {PATIENCE:g} seconds."
_ENDLESS = f"It did not end within {PATIENCE:g} seconds, and may wait for the host or for a later kernel."
_GIL_HELD = (
    "A thread called CUDA while another kept Python's GIL and may have been waiting for it. "
    "Release the GIL around native code that waits for threads."
)
_NO_CUBIN = "Its cubin was not kept: the recorder did not see its module being loaded."


@contextmanager
def record(
    folder: PathLike,
    *,
    kernel: str = "",
    skip: int = 0,
    limit: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    machine_code: bool = False,
) -> Iterator[None]:
    """Record the CUDA launches inside a `with` block to a new or empty folder, for `open_capture`.

    Of the kernels whose name contains `kernel`, the first `skip` launches are passed over and the next `limit` are
    kept. A launch that would take the folder past `max_bytes` is left out; `Capture.unrecorded` lists those and others.
    With `machine_code`, kernels without PTX are kept too. They can be compared, but not replayed.
    """
    request = Request("", kernel, skip, limit, max_bytes, machine_code)
    Driver().initialise()
    cupti = find_cupti()
    root = new_folder(folder)
    try:
        stop = start(replace(request, folder=str(root)), cupti)
        try:
            yield
        finally:
            stop()
    finally:
        journal = Folder(root).close()
    if not journal.recorded:
        warnings.warn("\n".join(["Nothing was recorded.", *journal.lines()]), stacklevel=3)


def start(request: Request, cupti: str, is_from_start: bool = False) -> Callable[[], None]:
    """Gives the function that stops it."""
    recorder = Recorder(request, Driver(), is_from_start)
    subscription = Subscription(cupti, _PREFIXES, recorder.gate, recorder.listen)

    def stop() -> None:
        atexit.unregister(stop)
        recorder.finish()
        subscription.cancel()

    atexit.register(stop)  # the driver is still called after Python has ended
    return stop


class _WantedLaunch(NamedTuple):
    """A launch as the program asked for it."""

    kernel: str
    call: KernelCall  # with a CUfunction
    parameters: list[tuple[int, int]]
    args: bytes


class _Known(NamedTuple):
    """What frameworks knew when a launch was made. For a kernel in a graph, that is when it was captured."""

    call: FrameworkCall
    blocks: Sequence[Block]


class _RunningLaunch(NamedTuple):
    number: int
    launch: Launch
    snapshot: Snapshot


class Recorder:
    """What belongs to a thread is kept by its number: Python forgets a native thread between two callbacks."""

    def __init__(self, request: Request, driver: Driver, is_from_start: bool = False) -> None:
        self.gate = Gate(lambda: self._stop(_GIL_HELD))
        self._request = request
        self._driver = driver
        self._folder = Folder(Path(request.folder))
        self._modules = Modules(driver, is_from_start)
        self._graphs = Graphs(driver)
        self._turns = Turns()
        self._gpu = GpuWaiter(driver)
        self._listening: set[int] = set()  # threads whose calls of the driver are the recorder's own
        self._running: dict[int, _RunningLaunch] = {}  # between their two callbacks, by thread
        self._captures: Counter[int] = Counter()  # of CUDA graphs, by the thread that began them
        self._captured: dict[tuple[int, bytes], _Known] = {}  # by function and arguments
        self._borders: dict[int, tuple[float, ...]] = {}  # by handle: the driver does not give these back
        self._endless: set[str] = set()  # kernels that are not waited for again
        self._is_done = False

    def listen(self, call: DriverCall) -> None:
        """Never raises: the program must go on as it would have."""
        if call.thread in self._listening or self._graphs.answer_test(call):
            return
        self._listening.add(listener := threading.get_ident())
        try:
            if call.context and listener != call.thread:
                self._driver.status("cuCtxSetCurrent", call.context)
            if call.status is None:
                self._before_call(call)
            else:
                self._after_call(call, call.status)
        except GateClosed:
            self._stop(_GIL_HELD)
        except Exception as error:
            self._stop(_reason(error))
        finally:
            self._listening.discard(listener)
            self._turns.set_in_driver(call.thread, True)
            if self._is_done and not self._turns.is_taken:
                self.gate.close()  # so that the program runs at its own speed again

    def finish(self) -> None:
        if self.gate.is_closed:
            self._stop(_GIL_HELD)
        self._is_done = True
        self.gate.close()

    def _stop(self, reason: str) -> None:
        if not self._is_done:
            self._is_done = True
            os.write(2, f"rrlab stops recording: {reason}\n".encode(errors="replace"))
            with suppress(OSError, Error):
                self._list("any later kernel", f"The recording stopped. {reason}")

    def _before_call(self, call: DriverCall) -> None:
        if self._is_done and not self._running:
            return
        if call.function.startswith((*_WRITERS, _BEGIN_CAPTURE)):
            self._turns.join(call.thread)
        if self._is_done:
            return
        # Recording its trials would change an autotuner's choice.
        if call.function in LAUNCHES and not is_autotuning(call.thread):
            self._launch(call.thread, kernel_call(call))
        elif call.function == GRAPH_LAUNCH and not is_autotuning(call.thread):
            self._launch_graph(call)

    def _after_call(self, call: DriverCall, status: int) -> None:
        try:
            if running := self._running.get(call.thread):
                self._turns.set_in_driver(call.thread, False)
                self._end(running, status)
            elif call.function.startswith(_END_CAPTURE):
                self._end_capture(call.thread)
            elif status == 0 and not self._is_done:
                self._follow(call)
        finally:
            self._running.pop(call.thread, None)
            self._turns.leave(call.thread)

    def _follow(self, call: DriverCall) -> None:
        if call.function in LOADS:
            self._modules.note(call)
        elif call.function == _NEW_TEXTURE:
            handle, border = new_texture(call)
            self._borders[handle] = border
        elif call.function.startswith(_BEGIN_CAPTURE):
            self._captures[call.thread] += 1
        elif call.function.startswith(GRAPH_CHANGES):
            with self.gate.holding_caller():
                self._graphs.note(call)

    def _end_capture(self, thread: int) -> None:
        """A relaxed capture may be ended by another thread."""
        self._captures -= Counter([thread if thread in self._captures else next(iter(self._captures), 0)])

    def _launch(self, thread: int, kernel: KernelCall) -> None:
        if (call := self._wanted(kernel)) is None:
            return

        def known() -> _Known:
            return _Known(framework_call(thread, call.kernel, call.args, call.parameters), pytorch_blocks())

        is_on_own_stream = kernel.stream in _DEFAULT_STREAMS
        if (is_on_own_stream and thread in self._captures) or self._driver.is_capturing(kernel.stream):
            self._captured[call.call.function, call.args] = _only_reached(known(), call.args)
        elif running := self._begin(thread, call, known):
            self._running[thread] = running

    def _launch_graph(self, call: DriverCall) -> None:
        driver, request = self._driver, self._request
        try:
            nodes = self._graphs.nodes(call)
            kernels = [self._wanted(kernel) if kernel else None for _, kernel in nodes]
            count = len(kernels) - kernels.count(None)
            with self._folder.journal() as journal:
                if not count or journal.seen + count <= request.skip:
                    journal.seen += count
                    return
            self._wait_for_turn(call.thread)
            with self.gate.holding_caller(), self._graphs.in_place_of(call, [graph for graph, _ in nodes]) as steps:
                executables, stream = steps
                for executable, kernel in zip(executables, kernels, strict=True):
                    self._step(call.thread, kernel, lambda: driver.status(GRAPH_LAUNCH, executable, stream))  # noqa: B023
        except (Unrecordable, CudaError) as error:
            self._list("a CUDA graph", str(error))

    def _step(self, thread: int, kernel: _WantedLaunch | None, launch: Callable[[], int]) -> None:
        """Launch a node of a graph, whatever becomes of its recording: the program's own call no longer will."""
        running = None
        try:
            if kernel and not self._is_done:
                known = self._captured.get((kernel.call.function, kernel.args), _Known(FrameworkCall(), ()))
                running = self._begin(thread, kernel, lambda: known)
        except Exception as error:
            self._stop(_reason(error))
        status = launch()
        try:
            if running:
                self._end(running, status)
        except Exception as error:
            self._stop(_reason(error))

    def _wanted(self, call: KernelCall) -> _WantedLaunch | None:
        """None for a kernel of another name, and for a launch that is about to fail."""
        driver = self._driver
        if (function := driver.loaded_function(call.function)) is None:
            return None
        if self._request.kernel not in (name := driver.kernel_name(function)):
            return None
        parameters = driver.parameters(function)
        try:
            return _WantedLaunch(name, call._replace(function=function), parameters, argument_block(call, parameters))
        except (Unrecordable, OSError):  # no arguments, or bad addresses of them, which the driver will report
            return None

    def _begin(self, thread: int, call: _WantedLaunch, known: Callable[[], _Known]) -> _RunningLaunch | None:
        if (claim := self._claim()) is None:
            return None
        try:
            return self._write_before(thread, call, known(), *claim)
        except Exception as error:
            self._give_up(claim[0], call.kernel, _reason(error))
            return None

    def _claim(self) -> tuple[int, int] | None:
        """The launch's number and the bytes that are left, or None when it is not wanted."""
        request = self._request
        with self._folder.journal() as journal:
            if journal.recorded == request.limit:
                self._is_done = True
                return None
            journal.seen += 1
            if journal.seen <= request.skip:
                return None
            journal.recorded += 1
            return journal.seen, request.max_bytes - journal.bytes

    def _write_before(self, thread: int, call: _WantedLaunch, known: _Known, number: int, room: int) -> _RunningLaunch:
        driver, name, function = self._driver, call.kernel, call.call.function
        if name in self._endless:
            raise Unrecordable(_ENDLESS)
        device = driver.device()
        code: str | bytes
        if source := self._modules.source(function, name, device.architecture, known.call):
            code, (kernel, notes) = source.ptx, _parsed(source, name)
        elif self._request.machine_code:
            code = self._modules.cubin(function, name, device.architecture)
            kernel, notes = None, [] if code else [_NO_CUBIN]
        else:
            raise Unrecordable(self._modules.why_no_ptx(function, name))
        geometry = checked_geometry(call.call.geometry[:3], call.call.geometry[3:6], call.call.geometry[6])
        launch = Launch(name, *geometry, call.args, {}, {}, cluster=checked_cluster(call.call.cluster))

        self._wait_for_turn(thread)
        # The other half of the room is for the memory afterwards.
        snapshot = Snapshot(driver, self._borders, room // 2, known.blocks, is_tight=source is None)
        offsets = [offset for offset, _ in call.parameters]
        launch = snapshot.before(launch, kernel, driver.get("cuFuncGetModule", function), offsets)
        defaults = Defaults(
            numerics=profile_of_architecture(device.architecture),
            fuse=source.fuse if source else None,
            device=device.name,
            notes=(*notes, *snapshot.notes),
            is_machine_code=source is None,
        )
        launch = replace(launch, defaults=defaults, declared_regions=tuple(regions_of(known.call.tensors, launch)))
        self.gate.check()
        self._count(self._folder.write_before(number, launch, code, device.driver))
        return _RunningLaunch(number, launch, snapshot)

    def _wait_for_turn(self, thread: int) -> None:
        self._turns.take(thread)
        self.gate.check()
        if self._captures:
            raise Unrecordable(_DURING_CAPTURE)
        if not self._gpu.finishes():
            raise Unrecordable(_GPU_BUSY)

    def _end(self, running: _RunningLaunch, status: int) -> None:
        number, launch = running.number, running.launch
        try:
            if status:
                raise Unrecordable(f"The launch failed with {self._driver.error_name(status)}.")
            self._turns.check_undisturbed()
            try:
                has_ended = self._gpu.finishes()
            except CudaError:  # the kernel faulted, and what went before is all the more worth keeping
                return
            if not has_ended:  # likewise, since a replay may show why it hangs
                self._endless.add(launch.kernel)
                self._list(launch.kernel, f"{_ENDLESS} Only the memory before it was kept.")
                return
            result = running.snapshot.after(launch)
            self.gate.check()
            self._count(self._folder.write_after(number, result))
        except Exception as error:
            self._give_up(number, launch.kernel, _reason(error))

    def _count(self, added: int) -> None:
        with self._folder.journal() as journal:
            journal.bytes += added

    def _give_up(self, number: int, kernel: str, reason: str) -> None:
        self._folder.remove(number, kernel)
        with self._folder.journal() as journal:
            journal.recorded -= 1
            journal.add_unrecorded(kernel, reason)

    def _list(self, kernel: str, reason: str) -> None:
        with self._folder.journal() as journal:
            journal.add_unrecorded(kernel, reason)


def _only_reached(known: _Known, args: bytes) -> _Known:
    """A graph may have thousands of kernels, and the allocator as many blocks."""
    words = {word_at(args, offset) for offset in range(0, len(args) - 7, 8)}
    reached = {block for word in words for byte in (word, word - 1) if (block := block_at(known.blocks, byte))}
    return known._replace(blocks=sorted(reached))


def _parsed(source: Source, name: str) -> tuple[Kernel | None, list[str]]:
    module = ModuleText("its PTX", source.ptx.encode())
    if name not in module.entries:
        raise Unrecordable("The PTX that its framework gives does not define it.")
    try:
        return load_kernel(module, name), []
    except PtxError as error:
        return None, [f"Its variables, textures and surfaces were not recorded: {error}"]


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The capture cannot be written: {error.strerror}."
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
