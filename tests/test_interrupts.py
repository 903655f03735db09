"""Ctrl-C ends a long call, and the same call works afterwards. tests/benchmarks/interrupts.py has the delays."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import rrlab
from tests.support.endless import endless_launch
from tests.support.kernels import launch_of, output
from tests.support.layers import layer_launch
from tests.support.recordings import capture_path


@pytest.fixture(autouse=True)
def heard():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt(call, delay=0.15):
    """The call is repeated until the interrupt comes."""
    timer = threading.Timer(delay, _thread.interrupt_main)

    def repeat():
        timer.start()
        while True:
            call()

    with pytest.raises(KeyboardInterrupt):
        repeat()
    timer.join()


def assert_no_work_goes_on():
    for thread in threading.enumerate():
        if thread.name.startswith("rrlab"):
            thread.join(120)
            assert not thread.is_alive()


@pytest.mark.parametrize("loop", ["every block of a large grid", "polling and storing in a large grid", "printf"])
def test_the_workers_of_a_replay_stop(loop):
    launch, finite = endless_launch(loop), launch_of("st.global.u32 [%mine], 1;", grid=9)
    rrlab.replay(finite)
    interrupt(lambda: rrlab.replay(launch, threads=3, max_steps=1 << 60), delay=0.5)
    assert_no_work_goes_on()
    assert output(rrlab.replay(finite, threads=3)).all()


CALLS = {
    "reference": lambda layer, _: rrlab.reference(layer, threads=3).buffers[0].tobytes(),
    "validate": lambda layer, _: rrlab.validate(layer, rrlab.reference(layer), ptx=False).verdict,
    "compare": lambda _, launch: repr(rrlab.compare(launch.recorded, rrlab.replay(launch, numerics="ideal"))),
    "debug": lambda _, launch: rrlab.debug(launch).steps,
    "check": lambda _, launch: repr(rrlab.check(launch, [(0, 0)])),
    "why": lambda *_: repr(rrlab.why(launch_of("st.global.u32 [%mine], %i;", grid=9), "arg1", 99)),
    "find_numerics": lambda _, launch: repr(rrlab.find_numerics(launch)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_what_it_gave_before(name):
    launches = layer_launch("k-enc2"), rrlab.open_capture(capture_path("mma_f16")).launches[0]
    before = CALLS[name](*launches)
    for delay in (0.003, 0.02, 0.1):
        interrupt(lambda: CALLS[name](*launches), delay)
    assert_no_work_goes_on()
    assert CALLS[name](*launches) == before


COLD = """
import _thread, threading, rrlab
launch, replay = rrlab.example_capture("temporal_filter").launches[0], rrlab.replay
for interruptions in range(1000):
    timer = threading.Timer(0.05, _thread.interrupt_main)
    try:
        timer.start()
        run = replay(launch, numerics="sm_90")
        timer.cancel()
        timer.join()
        break
    except KeyboardInterrupt:
        pass
print(interruptions > 3, rrlab.compare(launch.recorded, replay(launch, numerics="sm_90")).identical)
"""


@pytest.mark.sweep
def test_compiling_survives_interrupts_at_any_moment(tmp_path):
    environment = os.environ | {"RRLAB_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", COLD], env=environment, capture_output=True, text=True)
    assert done.stdout == "True True\n", done.stderr
