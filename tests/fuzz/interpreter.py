"""Run mutated kernels, or with `shaders` first, damaged shaders. Nothing but rrlab.Error may come of it.

    python -m tests.fuzz.interpreter [shaders] [SECONDS [FIRST]]
    python -m tests.fuzz.interpreter [shaders] --show NUMBER

A mutant follows from its number. They run in a child process, whose buffers end at pages that cannot be touched, so
that a stray access is a crash, and a crash is seen. It needs a POSIX system.
"""

import contextlib
import ctypes
import faulthandler
import itertools
import mmap
import subprocess
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import rrlab
from rrlab.errors import ReplayError
from rrlab.machine.runtime import block as machine
from rrlab.model.memory import Allocation
from tests.fuzz import mutants, shader_mutants

_MUTANTS = {"kernels": mutants.mutant, "shaders": shader_mutants.mutant}
_MAX_STEPS = 20_000
_HANG_SECONDS = 120


def guarded_zeros(size):
    """Bytes that end just before a forbidden page, as nearly as alignment lets them."""
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    data = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + pages):
        address = ctypes.c_void_p(data.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return data[(mmap.PAGESIZE + pages - size) // 4 * 4 :][:size]


def guarded_copy(allocation):
    copy = guarded_zeros(allocation.size)
    copy[:] = allocation.read()
    return copy


def outcome_of(number, kind="kernels"):
    try:
        launch, options, way = _MUTANTS[kind](number)
        if way == "check":
            rrlab.check(launch, [(0, 0)], numerics=options["numerics"], max_steps=_MAX_STEPS // 10, progress=False)
            return "ran"
        first = rrlab.replay(launch, blocks=[(0, 0)], max_steps=_MAX_STEPS, progress=False, **options)
        if way == "debug":
            second = rrlab.debug(launch, max_steps=2 * _MAX_STEPS, **options).result
            assert all(np.array_equal(data, second.buffers[key]) for key, data in first.buffers.items()), "two results"
        elif way == "grid":
            rrlab.replay(launch, threads=2, max_steps=_MAX_STEPS, progress=False, **options)
    except ReplayError:
        return "stopped"
    except rrlab.Error:
        return "refused"
    return "ran"


def _child(numbers, seconds, kind):
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    end = time.monotonic() + seconds
    with (
        mock.patch.object(Allocation, "private_copy", guarded_copy),
        mock.patch.object(machine, "_aligned_zeros", guarded_zeros),
    ):
        for number in itertools.takewhile(lambda _: time.monotonic() < end, numbers):
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            try:
                print(outcome_of(number, kind), flush=True)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"FAULT {type(error).__name__} in {place.name}, line {place.lineno}", flush=True)


def fuzz(seconds, numbers, kind="kernels"):
    """How often each outcome came. The first mutant of each kind of fault is printed."""
    outcomes, end = Counter(), time.monotonic() + seconds

    def count(outcome):
        if outcome.startswith("FAULT") and outcome not in outcomes:
            print(f"{numbers[outcomes.total()]}: {outcome}", flush=True)
        outcomes[outcome] += 1

    while (left := end - time.monotonic()) > 0 and (rest := numbers[outcomes.total() :]):
        command = [sys.executable, "-m", __spec__.name, kind, "--child", str(rest.start), str(rest.stop), str(left)]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                count(line.strip())
        if child.returncode:
            count(f"FAULT the process ended with status {child.returncode} at {numbers[outcomes.total()]}")
    return outcomes


if __name__ == "__main__":
    kind, *words = sys.argv[1:] if sys.argv[1:2] in (["kernels"], ["shaders"]) else ["kernels", *sys.argv[1:]]
    match words:
        case ["--child", first, stop, seconds]:
            _child(range(int(first), int(stop)), float(seconds), kind)
        case ["--show", number]:
            launch, *choices = _MUTANTS[kind](int(number))
            with contextlib.suppress(rrlab.Error):
                print(
                    shader_mutants.listing(launch.code)
                    if launch.code
                    else rrlab.find_modules(launch.defaults.ptx)[0].text
                )
            print(launch.grid, launch.block, *choices)
            print(outcome_of(int(number), kind))
        case arguments:
            seconds, first = map(int, [*arguments, *[600, 0][len(arguments) :]])
            outcomes = fuzz(seconds, range(first, sys.maxsize), kind)
            print(f"{outcomes.total():,} mutants:", dict(outcomes))
            sys.exit(any(outcome.startswith("FAULT") for outcome in outcomes))
