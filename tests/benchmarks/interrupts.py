"""The longest that Ctrl-C takes to end each long call, over several moments. It needs a POSIX system.

python -m tests.benchmarks.interrupts [CALL...]
"""

import dataclasses
import os
import signal
import sys
import tempfile
import time
from functools import partial

import numpy as np

import rrlab
from tests.support.endless import endless_launch
from tests.support.kernels import launch_of
from tests.support.layers import layer_launch

_MOMENTS = (0.1, 0.3, 0.7, 1.5, 3.0)
_COUNTING = "AGAIN: add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1; setp.lt.u32 %p1, %r1, 1000000; @%p1 bra AGAIN;"


def _frame():
    return layer_launch("k-enc2", size=(1920, 1080))


def _validate():
    launch = _frame()
    return partial(rrlab.validate, launch, rrlab.reference(launch), ptx=False)


def _compare():
    one, other = (
        rrlab.replay(
            rrlab.Launch.from_arrays(launch_of("").defaults.ptx, "k", [None, np.full(1 << 28, value, "f2")], 1, 1)
        )
        for value in (1, 2)
    )
    return partial(rrlab.compare, one, other)


def _search():
    launch = dataclasses.replace(rrlab.example_capture("window_f16").launches[0], grid=(4, 3, 1000))
    return partial(rrlab.find_numerics, launch, rrlab.replay(launch, blocks=[(0, 0)]))


# Each makes a call. The first two need a process that has compiled nothing.
CALLS = {
    "compile for a replay": lambda: partial(rrlab.replay, rrlab.example_capture("window_fp8").launches[0]),
    "compile for a reference": lambda: partial(rrlab.reference, layer_launch("k-enc2")),
    **{
        f"replay of {name}": lambda name=name: partial(rrlab.replay, endless_launch(name), numerics="sm_90", threads=4)
        for name in (
            "every block of a large grid",
            "polling in a large grid",
            "scattered stores",
            "wgmma",
            "bulk copies",
        )
    },
    "reference": lambda: partial(rrlab.reference, _frame()),
    "validate": _validate,
    "compare": _compare,
    "debug": lambda: partial(rrlab.debug, endless_launch("scattered stores")),
    "check": lambda: partial(rrlab.check, launch_of(_COUNTING)),
    "why": lambda: partial(rrlab.why, launch_of(_COUNTING), "arg1", 0),
    "find_numerics": _search,
}


def delay_of(call, moment):
    """None if the call ended first."""
    due = time.monotonic() + moment
    try:
        signal.setitimer(signal.ITIMER_REAL, moment)
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return time.monotonic() - due
    return None


def main(*names):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for name in rrlab.__all__:
        getattr(rrlab, name)
    with tempfile.TemporaryDirectory() as os.environ["RRLAB_CACHE_DIR"]:
        for name in names or CALLS:
            call = CALLS[name]()
            delays = [delay for moment in _MOMENTS if (delay := delay_of(call, moment)) is not None]
            print(f"{name:<40}{max(delays, default=np.nan):.2f} s, of {len(delays)} interruptions", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
