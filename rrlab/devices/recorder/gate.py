"""The way from a thread of the program into the recorder's Python, on which that thread cannot get stuck.

A thread that calls the driver without the GIL must not simply wait for it: its holder may be waiting for that thread,
or for a lock that the thread has. So a new thread does the recorder's work, and the caller waits in native code. Every
second it tries whether the GIL can still be had. If not, it closes the gate for good, and goes on unrecorded.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import CFUNCTYPE, Structure, c_int64, c_void_p
from functools import cache

import llvmlite.binding as llvm

from rrlab.devices.recorder.host import word
from rrlab.errors import Error

_PATIENCE = 5  # seconds

_NATIVE = """
%State = type { i64, i64, i64, ptr, ptr }
%Job = type { i64, i64, ptr }

declare i32 @PyGILState_Check()
declare i64 @pthread_self()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_timedjoin_np(i64, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @clock_gettime(i32, ptr)

; Gives the new thread, or 0.
define internal i64 @spawn(ptr %function, ptr %argument) {
  %place = alloca i64
  %error = call i32 @pthread_create(ptr %place, ptr null, ptr %function, ptr %argument)
  %failed = icmp ne i32 %error, 0
  %made = load i64, ptr %place
  %thread = select i1 %failed, i64 0, i64 %made
  ret i64 %thread
}

define internal i1 @ends_within(i64 %thread, i64 %seconds) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %now = load i64, ptr %time
  %deadline = add i64 %now, %seconds
  store i64 %deadline, ptr %time
  %error = call i32 @pthread_timedjoin_np(i64 %thread, ptr null, ptr %time)
  %ended = icmp eq i32 %error, 0
  ret i1 %ended
}

; A CUpti_CallbackFunc.
define void @enter(ptr %state, i32 %domain, i32 %number, ptr %data) {
  %job = alloca %Job
  %patience.place = getelementptr %State, ptr %state, i32 0, i32 1
  %holds.place = getelementptr %State, ptr %state, i32 0, i32 2
  %work.place = getelementptr %State, ptr %state, i32 0, i32 3
  %probe.place = getelementptr %State, ptr %state, i32 0, i32 4
  %closed = load volatile i64, ptr %state
  %is_open = icmp eq i64 %closed, 0
  br i1 %is_open, label %describe, label %leave

describe:
  %caller = call i64 @pthread_self()
  %wide = zext i32 %number to i64
  %with_caller = insertvalue %Job undef, i64 %caller, 0
  %with_number = insertvalue %Job %with_caller, i64 %wide, 1
  %whole = insertvalue %Job %with_number, ptr %data, 2
  store %Job %whole, ptr %job
  %work = load ptr, ptr %work.place
  %gil = call i32 @PyGILState_Check()
  %has_gil = icmp ne i32 %gil, 0
  br i1 %has_gil, label %work_here, label %hand_over

work_here:
  call void %work(ptr %job)
  ret void

hand_over:
  %worker = call i64 @spawn(ptr %work, ptr %job)
  %has_worker = icmp ne i64 %worker, 0
  br i1 %has_worker, label %wait, label %close

wait:
  %is_done = call i1 @ends_within(i64 %worker, i64 1)
  br i1 %is_done, label %leave, label %start_probe

start_probe:
  %probe = load ptr, ptr %probe.place
  %prober = call i64 @spawn(ptr %probe, ptr null)
  %has_prober = icmp ne i64 %prober, 0
  br i1 %has_prober, label %await_probe, label %wait

await_probe:
  %patience = load i64, ptr %patience.place
  %got_gil = call i1 @ends_within(i64 %prober, i64 %patience)
  br i1 %got_gil, label %wait, label %stuck

stuck:
  call i32 @pthread_detach(i64 %prober)
  %holds = load volatile i64, ptr %holds.place
  %is_held = icmp ne i64 %holds, 0
  br i1 %is_held, label %wait, label %abandon

abandon:
  call i32 @pthread_detach(i64 %worker)
  br label %close

close:
  store volatile i64 1, ptr %state
  br label %leave

leave:
  ret void
}
"""

_Entry = CFUNCTYPE(None, c_void_p)


class _State(Structure):
    _fields_ = (("closed", c_int64), ("patience", c_int64), ("holds", c_int64), ("work", _Entry), ("probe", _Entry))


class GateClosed(Error):
    """The caller no longer waits, so what it passed may be gone, and its launch may have run."""


class Gate:
    """`on_closed` is called, perhaps more than once, when the GIL is free again after a caller has given up."""

    def __init__(self, on_closed: Callable[[], None], patience: int = _PATIENCE) -> None:
        self._on_closed = on_closed
        self._state = _State(patience=patience)

    @property
    def is_closed(self) -> bool:
        return bool(self._state.closed)

    def close(self) -> None:
        self._state.closed = 1

    def check(self) -> None:
        if self.is_closed:
            raise GateClosed("The recording stopped during it.")

    @contextmanager
    def holding_caller(self) -> Iterator[None]:
        """For work that would harm the program if its caller went on."""
        self._state.holds += 1
        try:
            self.check()
            yield
        finally:
            self._state.holds -= 1

    def callback(self, relay: Callable[[int, int, int], None]) -> tuple[int, int]:
        """The function and the user data for CUPTI. `relay` gets the calling thread, the callback's id and its data."""

        def work(job: int) -> None:
            with suppress(OSError, KeyError):  # from reading the stack of a caller that has left
                described = [word(job, index) for index in range(3)]
                if not self.is_closed:
                    relay(*described)

        def probe(_: object) -> None:
            if self.is_closed:
                self._on_closed()

        self._state.work, self._state.probe = _Entry(work), _Entry(probe)
        _keep(self)
        return _entrance(), ctypes.addressof(self._state)


@cache
def _entrance() -> int:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    _keep(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(_NATIVE), machine))
    engine.finalize_object()
    return int(engine.get_function_address("enter"))


def _keep(value: object) -> None:
    """For ever, since a thread may be in the gate even as Python ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
