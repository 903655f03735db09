"""Native threads in the recorder's callback. They are real ones, whose start routine is the gate itself."""

import ctypes
import sys
import threading
from ctypes import byref, c_ulong, c_void_p

import pytest

from rrlab.devices.recorder.gate import Gate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The recorder is for Linux.")


def call_from_native_thread(callback, joiner):
    """A PyDLL keeps the GIL during its calls."""
    joiner.pthread_create(byref(thread := c_ulong()), None, *map(c_void_p, callback))
    joiner.pthread_join(thread, None)
    return thread.value


def test_a_native_thread_waits_for_the_recorder_and_is_known_by_its_number():
    seen, gate = [], Gate(lambda: None)
    thread = call_from_native_thread(gate.callback(lambda caller, *_: seen.append(caller)), ctypes.CDLL(None))
    assert (seen, gate.is_closed) == ([thread], False)


def test_a_thread_that_has_the_gil_does_the_work_itself():
    seen = []
    entrance, state = Gate(lambda: None).callback(lambda *given: seen.append((*given, threading.get_ident())))
    ctypes.PYFUNCTYPE(None, c_void_p, ctypes.c_int, ctypes.c_int, c_void_p)(entrance)(state, 1, 307, 4096)
    assert seen == [(threading.get_ident(), 307, 4096, threading.get_ident())]


def test_a_thread_goes_on_unrecorded_when_the_holder_of_the_gil_waits_for_it():
    told, libc = threading.Event(), ctypes.PyDLL(None)
    gate = Gate(told.set, patience=1)
    callback = gate.callback(lambda *_: told.wait(60))
    call_from_native_thread(callback, libc)
    assert gate.is_closed
    assert told.wait(60)
    call_from_native_thread(callback, libc)
