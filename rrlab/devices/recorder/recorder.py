"""`record`, and what the recorder does at each call of the driver."""

import _thread
import atexit
import errno
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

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
from rrlab.devices.recorder.request import DEFAULT_MAX_BYTES, Request, Unrecordable
from rrlab.devices.recorder.snapshot import Snapshot
from rrlab.devices.recorder.sources import (
    LOADS,
    FrameworkCall,
    Modules,
    Source,
    framework_call,
    is_autotuning,
    regions_of,
)
from rrlab.errors import Error, PtxError
from rrlab.files import PathLike
from rrlab.languages.ptx.sources import Kernel, load_kernel
from rrlab.model.defaults import Defaults, ModuleText
from rrlab.model.memory import checked_geometry
from rrlab.numerics.profiles import profile_of_architecture

_GRAPH_LAUNCH = "cuGraphLaunch"
_BEGIN_CAPTURE, _END_CAPTURE = ("cuStreamBeginCapture", "cuStreamBeginCaptureToGraph"), "cuStreamEndCapture"
_NEW_TEXTURE = "cuTexObjectCreate"
_FUNCTIONS = (*LAUNCHES, *LOADS, _NEW_TEXTURE, _GRAPH_LAUNCH, *_BEGIN_CAPTURE, _END_CAPTURE)

_IN_GRAPH = "Kernels in a CUDA graph are not recorded. Run the program without graphs."
_INTERRUPT_DELAY = 0.05  # seconds, in which the callback returns


@contextmanager
def record(
    folder: PathLike, *, kernel: str = "", skip: int = 0, limit: int | None = None, max_bytes: int = DEFAULT_MAX_BYTES
) -> Iterator[None]:
    """Record the CUDA launches inside a `with` block to a new or empty folder, for `open_capture`.

    Of the kernels whose name contains `kernel`, the first `skip` launches are passed over and the next `limit` are
    kept. A launch that would take the folder past `max_bytes` is left out; `Capture.unrecorded` lists those and others.
    """
    request = Request("", kernel, skip, limit, max_bytes)
    Driver().initialise()
    cupti = find_cupti()
    root = new_folder(folder)
    try:
        subscription = start(replace(request, folder=str(root)), cupti)
        try:
            yield
        finally:
            subscription.cancel()
    finally:
        journal = Folder(root).close()
    if not journal.recorded:
        warnings.warn("\n".join(["Nothing was recorded.", *journal.lines()]), stacklevel=3)


def start(request: Request, cupti: str) -> Subscription:
    subscription = Subscription(cupti, _FUNCTIONS, Recorder(request, Driver()).listen)
    atexit.register(subscription.cancel)  # the driver is still called after Python has ended
    return subscription


@dataclass
class _RunningLaunch:
    """A launch between the two callbacks."""

    number: int
    launch: Launch
    snapshot: Snapshot


class _OfThread(threading.local):
    is_busy = False  # so the driver's caller is the recorder itself
    running: _RunningLaunch | None = None


class Recorder:
    def __init__(self, request: Request, driver: Driver) -> None:
        self._request = request
        self._driver = driver
        self._folder = Folder(Path(request.folder))
        self._modules = Modules(driver)
        self._thread = _OfThread()
        self._turn = threading.Lock()  # held through a launch, so that no other thread's changes its memory
        self._borders: dict[int, tuple[float, ...]] = {}  # by handle: the driver does not give these back
        self._graph_captures = 0
        self._is_done = False

    def listen(self, call: DriverCall) -> None:
        """Never raises: the program must go on as it would have."""
        if self._thread.is_busy or (self._is_done and self._thread.running is None):
            return
        self._thread.is_busy = True
        try:
            self._handle(call)
        except KeyboardInterrupt:  # it cannot pass through the driver
            self._is_done = True
            threading.Timer(_INTERRUPT_DELAY, _thread.interrupt_main).start()
        except Exception as error:
            self._is_done = True
            os.write(2, f"rrlab stops recording: {_reason(error)}\n".encode(errors="replace"))
        finally:
            self._thread.is_busy = False

    def _handle(self, call: DriverCall) -> None:
        if call.function in LAUNCHES:
            if call.status is None and not is_autotuning():  # recording its trials would change an autotuner's choice
                self._before(kernel_call(call))
            elif call.status is not None and (running := self._thread.running):
                try:
                    self._after(running, call.status)
                finally:
                    self._thread.running = None
                    self._turn.release()
        elif call.function == _END_CAPTURE and call.status is not None:
            self._graph_captures = max(self._graph_captures - 1, 0)
        elif call.status != 0:
            return
        elif call.function in LOADS:
            self._modules.note(call)
        elif call.function == _NEW_TEXTURE:
            handle, border = new_texture(call)
            self._borders[handle] = border
        elif call.function in _BEGIN_CAPTURE:
            self._graph_captures += 1
        else:
            self._list("a CUDA graph", _IN_GRAPH)

    def _before(self, call: KernelCall) -> None:
        driver = self._driver
        function = call.function
        if (module := driver.find("cuFuncGetModule", function)) is None:
            function = driver.find("cuKernelGetFunction", function) or 0
            if (module := driver.find("cuFuncGetModule", function)) is None:
                return  # the launch is about to fail
        name = driver.kernel_name(function)
        if self._request.kernel not in name or (claim := self._claim()) is None:
            return
        number, room = claim
        self._turn.acquire()
        try:
            self._thread.running = self._start(number, call._replace(function=function), name, module, room)
        except Exception as error:
            self._give_up(number, name, _reason(error))
        finally:
            if self._thread.running is None:
                self._turn.release()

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

    def _start(self, number: int, call: KernelCall, name: str, module: int, room: int) -> _RunningLaunch:
        driver = self._driver
        if self._graph_captures or driver.is_capturing(call.stream):
            raise Unrecordable(_IN_GRAPH)
        if call.cluster_size > 1:
            raise Unrecordable("Launches in clusters are not implemented.")
        device, parameters = driver.device(), driver.parameters(call.function)
        args = argument_block(call, parameters)
        known = _known_call(name, args, parameters)
        source = known.source or self._source(known, module, name, device.architecture)
        kernel, notes = _parsed(source, name)
        geometry = checked_geometry(call.geometry[:3], call.geometry[3:6], call.geometry[6])

        driver.call("cuCtxSynchronize")
        snapshot = Snapshot(driver, self._borders, room // 2)  # the other half is for the memory afterwards
        offsets = [offset for offset, _ in parameters]
        launch = snapshot.before(Launch(name, *geometry, args, {}, {}), kernel, module, offsets)
        profile = profile_of_architecture(device.architecture)
        defaults = Defaults(None, profile, source.fuse, device.name, (*source.notes, *notes, *snapshot.notes))
        launch = replace(launch, defaults=defaults, declared_regions=tuple(regions_of(known.tensors, launch)))
        self._count(self._folder.write_before(number, launch, source.ptx, device.driver))
        return _RunningLaunch(number, launch, snapshot)

    def _source(self, known: FrameworkCall, module: int, name: str, architecture: int) -> Source:
        try:
            return self._modules.source(module, name, architecture)
        except Unrecordable:
            if known.fallback is None:
                raise
            return known.fallback()

    def _after(self, running: _RunningLaunch, status: int) -> None:
        number, launch = running.number, running.launch
        if status:
            self._give_up(number, launch.kernel, f"The launch failed with {self._driver.error_name(status)}.")
            return
        try:
            self._driver.call("cuCtxSynchronize")
        except CudaError:  # the kernel faulted, and what went before is all the more worth keeping
            return
        self._count(self._folder.write_after(number, running.snapshot.after(launch)))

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


def _known_call(kernel: str, args: bytes, parameters: list[tuple[int, int]]) -> FrameworkCall:
    try:
        return framework_call(kernel, args, parameters)
    except (AttributeError, LookupError, TypeError):  # another version of a framework; the module may still have PTX
        return FrameworkCall()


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
